"""Every test runs on the default backend, under strict promotion, with x64 off unless it asks."""

import collections
import gc
import importlib.metadata
import os
import zlib

os.environ["XLA_FLAGS"] = " ".join(
    [
        "--xla_force_host_platform_device_count=8",
        # The workers fill the cores already. XLA aborts on a flag that it does not know.
        "--xla_cpu_parallel_codegen_split_count=1"
        if importlib.metadata.version("jaxlib").startswith(("0.10.", "0.12."))
        else "",
        os.environ.get("XLA_FLAGS", ""),
    ]
)
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # workers share a GPU

import jax
import numpy as np
import pytest
from jax.experimental.compilation_cache import compilation_cache

from tests.support import JAX_VERSION, x64

jax.config.update("jax_enable_x64", False)
jax.config.update("jax_numpy_dtype_promotion", "strict")
jax.config.update("jax_numpy_rank_promotion", "raise")

gc.set_threshold(100_000)  # tracing makes many small objects, and few cycles


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    seen = collections.Counter()
    for item in items:
        marks = {mark.name: mark for mark in item.iter_markers()}
        if "one_in" in marks and not marks.keys() & {"slow", "exhaustive"}:
            if seen[item.function] % marks["one_in"].args[0]:
                item.add_marker("slow")
            seen[item.function] += 1
        if zlib.crc32(item.nodeid.encode()) % 8 == 0:
            item.add_marker("sample")
    _leave_some_to_the_weekly_run(items)


def _leave_some_to_the_weekly_run(items):
    """Two in three of a slow test's cases, if it has many. Each rule and each page stays in CI."""
    cases = collections.defaultdict(list)
    for item in items:
        if item.get_closest_marker("slow") and not item.get_closest_marker("exhaustive"):
            cases[item.nodeid.partition("[")[0]].append(item)
    for test, own in cases.items():
        if len(own) > 5 and not test.startswith(("tests/conformance", "tests/project")):
            own.sort(key=lambda item: zlib.crc32(item.nodeid.encode()))
            for item in own[len(own) // 3 :]:
                item.add_marker("weekly")


@pytest.fixture(autouse=True, scope="session")
def _compile_each_program_once(tmp_path_factory):
    """The workers share a cache, which lasts for one run."""
    own = tmp_path_factory.getbasetemp()
    folder = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
    if JAX_VERSION >= (0, 10):
        jax.config.update("jax_compilation_cache_dir", str(folder / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        compilation_cache.reset_cache()


@pytest.fixture
def rng():
    return np.random.default_rng(20110)


@pytest.fixture
def x64_on():
    with x64(True):
        yield


@pytest.fixture(params=[False, True], ids=["x32", "x64"])
def either_x64(request):
    with x64(request.param):
        yield request.param


@pytest.fixture(autouse=True)
def _x64_for_64_bit_parameters(request):
    """A test with a 64-bit `dtype` parameter, or such a `row`, runs with x64 on."""
    params = getattr(getattr(request.node, "callspec", None), "params", {})
    dtype = params["row"].dtype if "row" in params else params.get("dtype")
    with x64(dtype is not None and np.dtype(dtype).name in ("float64", "complex128", "int64")):
        yield


@pytest.fixture(autouse=True, scope="module")
def _release_compiled_code():
    yield
    jax.clear_caches()
