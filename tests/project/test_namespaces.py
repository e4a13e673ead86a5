"""The public modules offer all of JAX's names, and importing them does nothing else."""

import ast
import importlib
import sys
import typing
from pathlib import Path

import jax
import pytest

import safenum
from safenum._api.forward import forward
from tests.released import public_objects
from tests.support import DROP_INS, run_python

SOURCE = Path(__file__).parents[2] / "safenum"


@pytest.mark.parametrize(
    ("ours", "theirs"), [*((f"safenum.{p}", p) for p in DROP_INS), ("safenum", "numpy")]
)
def test_every_public_name_is_offered(ours, theirs):
    module, stock = importlib.import_module(ours), importlib.import_module(f"jax.{theirs}")
    starred = {}
    exec(f"from {ours} import *", starred)
    for name in getattr(stock, "__all__", None) or [n for n in dir(stock) if n[0] != "_"]:
        value = getattr(module, name)
        origin = getattr(value, "__module__", None) or getattr(value, "__name__", "")
        assert value is getattr(stock, name) or origin.startswith("safenum."), name
        assert name in dir(module)
        assert starred[name] is value


@pytest.mark.skipif(not hasattr(jax.numpy, "__array_api_version__"), reason="this JAX lacks them")
@pytest.mark.parametrize("module", [safenum, safenum.numpy], ids=lambda module: module.__name__)
def test_the_dunder_names_of_the_array_api_are_offered(module):
    for name in ("__array_api_version__", "__array_namespace_info__"):
        assert getattr(module, name) is getattr(jax.numpy, name)
        assert name in dir(module)


def test_a_module_does_not_take_the_path_of_jaxs_package():
    namespace = {"__name__": "stand_in"}
    forward(namespace, jax.numpy)
    with pytest.raises(AttributeError):
        namespace["__getattr__"]("__path__")


def test_top_level_falls_through_to_numpy_and_not_to_jax():
    assert safenum.fft is safenum.numpy.fft
    assert safenum.zeros is jax.numpy.zeros
    with pytest.raises(AttributeError, match="'safenum' has no attribute 'jit'"):
        safenum.jit  # noqa: B018


@pytest.mark.parametrize("path", ["ndimage", "optimize", "sparse.linalg", "stats.uniform"])
def test_other_scipy_modules_import_as_jaxs(path):
    ours = importlib.import_module(f"safenum.scipy.{path}")
    assert ours is importlib.import_module(f"jax.scipy.{path}")
    assert ours.__name__ == f"jax.scipy.{path}"


def test_importing_has_no_side_effects():
    script = """
import logging, sys, jax, jax.numpy as jnp
def state():
    return dict(jax.config.values), [dict(vars(m)) for m in (jnp, jnp.fft, jax.random)]
jax.config.update("jax_platforms", "none_such")  # so that starting a backend raises
before = state()
import safenum, safenum.numpy.fft, safenum.scipy.fft, safenum.random
assert state() == before
assert not {"mpmath", "optax"} & set(sys.modules)
assert safenum.reference.fft and "mpmath" in sys.modules
"""
    assert run_python("-c", script).returncode == 0


def imports(folder, without=None):
    for path in (path for path in (SOURCE / folder).rglob("*.py") if path.name != without):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from (f"{node.module}.{alias.name}" for alias in node.names)


LAYERS = [
    "_compat",
    "_guards",
    "_tracing",
    "_numbers",
    "_arithmetic",
    "_programs",
    "_kernels",
    "_api",
]


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_from_those_below_it(layer):
    allowed = tuple(f"safenum.{name}." for name in LAYERS[: LAYERS.index(layer) + 1])
    ours = [name for name in imports(layer) if name.startswith(("safenum", "mpmath"))]
    assert [name for name in ours if not name.startswith(allowed)] == []


def test_every_private_folder_is_a_layer():
    assert {path.parent.name for path in SOURCE.glob("_*/__init__.py")} == set(LAYERS)


def test_the_oracle_shares_no_code_with_jax_or_the_kernels():
    watched = [name for name in imports("reference") if name.startswith(("safenum", "jax"))]
    assert watched
    assert [name for name in watched if not name.startswith("safenum.reference")] == []


def test_in_mpmath_shares_no_code_with_what_it_checks():
    """`worst_input` alone uses `accurate`, and only the package's face imports it."""
    ours = [name for name in imports("testing", "_worst_input.py") if name.startswith("safenum")]
    assert sum("_worst_input" in name for name in ours) == 1
    assert ours
    allowed = ("safenum.testing.", "safenum.reference.")
    assert [name for name in ours if not name.startswith(allowed)] == []


def test_no_test_module_imports_another():
    assert [name for name in imports("../tests") if name.startswith("tests.test_")] == []


def test_public_objects_report_a_public_module_that_has_them():
    for name, thing in public_objects().items():
        assert "._" not in thing.__module__, name
        assert getattr(sys.modules[thing.__module__], thing.__name__) is thing


def test_type_hints_resolve_and_promise_arrays():
    hints = {name: typing.get_type_hints(thing) for name, thing in public_objects().items()}
    assert hints["safenum.numpy.sum"]["return"] is jax.Array


def test_no_private_jax_imports():
    assert [name for name in imports(".") if name.startswith("jax._")] == []
