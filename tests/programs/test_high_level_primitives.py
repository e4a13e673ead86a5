"""Functions that JAX traces as one high-level primitive, and expands only when it lowers them."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.scipy.sparse.linalg import cg

import safenum
from tests.programs.twins import assert_rounded_once, in_float64
from tests.support import assert_same, slow, standard_promotion

X = np.array([0.1, 0.5, 0.9], "f4")
MATRIX = [[2, 1, 0], [1, 3, 1], [0, 1, 4]]


def root(x):
    def newton(f, y):
        return lax.while_loop(lambda y: abs(f(y)).max() > 1e-6, lambda y: y - f(y) / (2 * y), y)

    return lax.custom_root(lambda y: y * y - x, x, newton, lambda g, y: y / g(jnp.ones_like(y)))


PROGRAMS = {
    "interp": lambda x: jnp.interp(x * 0.75, x, x * x),
    "ldexp": lambda x: jnp.ldexp(x, np.arange(3, dtype="i4")),
    "custom_root": root,
    "searchsorted": lambda x: x * jnp.searchsorted(x, x * 0.75),
    "unique": lambda x: jnp.unique(x, size=3),
    "nonzero": lambda x: x[jnp.nonzero(x - 0.5, size=2)],
    "frexp": lambda x: jnp.frexp(x)[0],
    "expm": lambda x: jax.scipy.linalg.expm(jnp.asarray(MATRIX, x.dtype) * x / 64),
    "cg": lambda x: cg(jnp.asarray(MATRIX, x.dtype), x + 1, tol=1e-7)[0],
    "histogram": lambda x: safenum.histogram(x, 2, (0, 1), weights=x)[0],
}


@pytest.mark.parametrize("name", [*list(PROGRAMS)[:3], *slow(*list(PROGRAMS)[3:])])
@pytest.mark.one_in(3)
def test_accurate_and_diagnose_run_it(name):
    def with_derivative(fun):
        return jax.jit(lambda x: (fun(x), jax.jacrev(fun)(x)))

    with standard_promotion():
        got = with_derivative(safenum.accurate(PROGRAMS[name]))(X)
        assert_rounded_once(got, in_float64(with_derivative(PROGRAMS[name]), X))
        assert safenum.diagnose(PROGRAMS[name])(X).error < 1e-5


def test_a_weighted_choice_keeps_its_draws():
    def fun(x):
        return jax.random.choice(np.array([0, 7], "u4"), x, (99,), p=x)

    assert_same(safenum.accurate(fun)(X), fun(X))


def test_it_is_expanded_under_the_x64_flag_of_its_trace():
    base = getattr(pytest.importorskip("jax.experimental.hijax"), "HiPrim", None)
    if base is None:
        pytest.skip("this JAX has no such primitives")

    class Floor(base):
        def __init__(self, aval):
            self.in_avals, self.out_aval, self.params = (aval,), aval, {}
            super().__init__()

        def expand(self, x):
            return jnp.maximum(x, float(jnp.finfo(jnp.result_type(float)).eps))

    assert safenum.accurate(lambda x: Floor(jax.typeof(x))(x * 0))(X)[0] == 2.0**-23


@pytest.fixture
def scan3():
    if not hasattr(jax.config, "jax_scan3"):
        pytest.skip("this JAX has no such flag")
    before = jax.config.jax_scan3
    jax.config.update("jax_scan3", True)
    yield
    jax.config.update("jax_scan3", before)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_loop_that_declares_no_effect_still_runs(dtype, scan3):
    assert safenum.polyval(np.ones(20, dtype), 2.0) == 2**20 - 1
    assert safenum.polyval(np.array([1, 2, 3], dtype), 2.0) == 11


@pytest.mark.slow
def test_so_does_one_in_pairs(scan3, x64_on):
    turn = np.array([[0, 7.5], [-7.5, 0]])
    assert safenum.scipy.linalg.expm(turn, accuracy="highest")[0, 0] == math.cos(7.5)
