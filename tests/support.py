"""Helpers that several test files share."""

import contextlib
import subprocess
import sys

import jax
import jax.experimental
import jax.export
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh

from safenum._api import distributions

FLOATS = ["bfloat16", "float16", "float32", "float64"]
ON_CPU = jax.default_backend() == "cpu"
JAX_VERSION = jax.__version_info__

DROP_INS = [
    "numpy",
    "numpy.fft",
    "numpy.linalg",
    "scipy",
    "scipy.fft",
    "scipy.integrate",
    "scipy.linalg",
    "scipy.signal",
    "scipy.special",
    "scipy.stats",
    *(f"scipy.stats.{name}" for name in distributions.NAMES),
    "nn",
    "random",
    "ops",
]

# Correctly rounded, but for a result within 2^-10 ulp of halfway.
ROUNDED_ONCE = 0.501

x64 = jax.enable_x64 if hasattr(jax, "enable_x64") else jax.experimental.enable_x64

if hasattr(jax, "shard_map"):
    shard_map = jax.shard_map
else:
    from jax.experimental.shard_map import shard_map  # noqa: F401

needs_explicit_sharding = pytest.mark.skipif(
    not hasattr(jax, "set_mesh"), reason="this JAX has no explicit sharding"
)


def stock_bug(last=(0, 12, 2)):
    """Whether to assert that JAX itself has a bug: only up to the `last` version seen with it."""
    return last >= JAX_VERSION


def slow(*values):
    """Parameters that `pytest -m slow` adds."""
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]


def mesh(explicit=False):
    devices = np.array(jax.devices()[:8])
    if explicit:
        return Mesh(devices, ("d",), axis_types=(jax.sharding.AxisType.Explicit,))
    return Mesh(devices, ("d",))


@contextlib.contextmanager
def standard_promotion():
    """For stock JAX, some of whose functions break under its own strict modes."""
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        yield


def draw(rng, shape, dtype):
    """Standard normal numbers of any float or complex dtype, or small integers."""
    x = rng.standard_normal(shape)
    if np.dtype(dtype).kind == "c":
        x = x + 1j * rng.standard_normal(shape)
    return np.asarray(np.abs(x * 9) if np.dtype(dtype).kind in "iub" else x).astype(dtype)


def any_floats(rng, size, dtype):
    """Uniform bit patterns: every exponent, with subnormals, Inf and NaN."""
    return np.frombuffer(rng.bytes(size * np.dtype(dtype).itemsize), dtype).copy()


def assert_same(actual, expected):
    """Equal dtype, shape and bits, except that any NaN matches any other."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if actual.dtype.kind == "c":
        assert_same(actual.real, expected.real)
        assert_same(actual.imag, expected.imag)
    elif actual.dtype.kind in "iub":
        np.testing.assert_array_equal(actual, expected)
    else:
        with np.errstate(invalid="ignore"):
            got, want = actual.astype(np.float64), expected.astype(np.float64)
        np.testing.assert_array_equal(got, want)
        np.testing.assert_array_equal(
            np.signbit(got) | np.isnan(got), np.signbit(want) | np.isnan(want)
        )


def assert_all_same(actual, expected):
    for got, want in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert_same(got, want)


def export(fun, *specs, platforms=None):
    keyword = "lowering_platforms" if JAX_VERSION < (0, 4, 36) else "platforms"
    return jax.export.export(jax.jit(fun), **{keyword: platforms})(*specs)


def run_python(*arguments, cwd=None, env=None, check=True, timeout=300):
    done = subprocess.run(
        [sys.executable, *arguments],
        capture_output=True,
        text=True,
        cwd=cwd,
        env=env,
        timeout=timeout,
    )
    assert done.returncode == 0 or not check, done.stdout + done.stderr
    return done


def on_transposed_constants(fun, *operands):
    """`fun` in a loop, of operands that the compiler has folded into an unusual layout."""

    def transposed(x):
        y = jnp.asarray(np.asarray(x).T)
        return jnp.where(y == 1, jnp.ones_like(y), y).T  # JAX would fold a bare transpose itself

    @jax.jit
    def run(count):
        xs = list(map(transposed, operands))
        start = jax.tree.map(jnp.zeros_like, jax.eval_shape(fun, *xs))
        return jax.lax.fori_loop(0, count, lambda *_: fun(*xs), start)

    return run(1)
