"""Float64 values and gradients of the compound formulas, against JAX's functions in mpmath."""

import operator
from functools import partial

import jax
import numpy as np
import pytest

import safenum
from safenum.testing import assert_max_ulp, in_mpmath
from tests.support import standard_promotion

BOUND = 0.51

# By path: how to call it, and the shapes of its operands.
FORMULAS = {
    "numpy.cross": (lambda f, a, b: f(a, b), [(8, 3), (8, 3)]),
    "numpy.cov": (lambda f, x: f(x), [(3, 7)]),
    "numpy.corrcoef": (lambda f, x: f(x)[np.triu_indices(3, 1)], [(3, 7)]),
    "numpy.trapezoid": (lambda f, y, x: f(y, x), [(4, 9), (4, 9)]),
    "nn.standardize": (lambda f, x: f(x), [(3, 7)]),
    "numpy.linalg.multi_dot": (lambda f, *xs: f(xs), [(3, 5), (5, 4), (4, 3)]),
    "numpy.cumprod": (lambda f, x: f(x, 1), [(2, 12)]),
}
QUICK = ("numpy.cross", "numpy.trapezoid")


def value_and_gradients(fun, operands, cotangent):
    value, pull_back = jax.vjp(fun, *operands)
    return value, *pull_back(cotangent)


@pytest.mark.usefixtures("x64_on")
@pytest.mark.parametrize(
    "path", [pytest.param(p, marks=() if p in QUICK else pytest.mark.slow) for p in FORMULAS]
)
def test_values_and_gradients_are_rounded_once(path, rng):
    call, shapes = FORMULAS[path]
    ours, stock = (partial(call, operator.attrgetter(path)(root)) for root in (safenum, jax))
    compiled = jax.jit(partial(value_and_gradients, ours))
    for offset in (0, 1e4):  # with an offset, the differences cancel
        operands = [offset + rng.standard_normal(shape) for shape in shapes]
        with standard_promotion():
            cotangent = rng.standard_normal(jax.eval_shape(stock, *operands).shape)
            exact = in_mpmath(partial(value_and_gradients, stock))(operands, cotangent)
        for got, want in zip(compiled(operands, cotangent), exact, strict=True):
            assert_max_ulp(got, want, BOUND)
