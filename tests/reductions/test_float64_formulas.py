"""Float64 values and gradients of the compound formulas, against JAX's functions in mpmath."""

import operator
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import safenum
from safenum._arithmetic import levels
from safenum._tracing.kernel import Formula
from safenum._tracing.primitive import evaluate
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
    "numpy.prod": (lambda f, x: f(x, 1), [(2, 12)]),
    "numpy.std": (lambda f, x: f(x, 1), [(2, 12)]),
    "numpy.average": (lambda f, x, w: f(x, 1, w), [(2, 12), (2, 12)]),
    "numpy.vecdot": (lambda f, a, b: f(a, b), [(2, 12), (2, 12)]),
    "numpy.convolve": (lambda f, a, b: f(a, b), [(9,), (3,)]),
    "numpy.linalg.norm": (lambda f, x: f(x, ord=2.5, axis=1), [(2, 12)]),
    "numpy.linalg.vector_norm": (lambda f, x: f(x, ord=3), [(12,)]),
}
QUICK = ("numpy.cross", "numpy.trapezoid")


def value_and_gradients(fun, operands, cotangent):
    value, pull_back = jax.vjp(fun, *operands)
    return value, *pull_back(cotangent)


def norm(x, ord, axis=None):
    """JAX's rounds 1 / ord to a double."""
    return jnp.exp(jnp.log((abs(x) ** ord).sum(axis)) / ord)


def both(path):
    call, shapes = FORMULAS[path]
    ours, stock = (operator.attrgetter(path)(root) for root in (safenum, jax))
    return partial(call, ours), partial(call, norm if path.endswith("norm") else stock), shapes


def each(paths):
    marked = [pytest.param(p, marks=() if p in QUICK else pytest.mark.slow) for p in paths]
    return pytest.mark.parametrize("path", marked)


@pytest.mark.usefixtures("x64_on")
@each(FORMULAS)
def test_values_and_gradients_are_rounded_once(path, rng):
    ours, stock, shapes = both(path)
    compiled = jax.jit(partial(value_and_gradients, ours))
    for offset in (0, 1e4):  # with an offset, the differences cancel
        operands = [offset + rng.standard_normal(shape) for shape in shapes]
        with standard_promotion():
            cotangent = rng.standard_normal(jax.eval_shape(stock, *operands).shape)
            exact = in_mpmath(partial(value_and_gradients, stock))(operands, cotangent)
        for got, want in zip(compiled(operands, cotangent), exact, strict=True):
            assert_max_ulp(got, want, BOUND)


# Where one factor, a square, a cube or a sum of them nears an end of the range.
EXPONENTS = [-1010, -990, -960, -900, -760, -540, -515, -490, -450, -345, 0, 345, 515, 990, 1019]


@pytest.mark.usefixtures("x64_on")
@each(p for p in FORMULAS if p != "numpy.cumprod")  # whose gradient has float64's range
def test_no_scale_of_the_operands_costs_a_digit(path, rng):
    """The CPU's first attempt has no exponents, and must notice wherever it needs them."""
    ours, stock, shapes = both(path)
    compiled, info, count = jax.jit(partial(value_and_gradients, ours)), np.finfo(float), 0

    def draw(shape, exponent):
        return np.ldexp(rng.uniform(1, 2, shape) * rng.choice([-1, 1], shape), exponent)

    for exponent in EXPONENTS * 3:
        operands = [
            draw(shapes[0], exponent),
            *(draw(s, rng.choice(EXPONENTS)) for s in shapes[1:]),
        ]
        with standard_promotion():
            cotangent = draw(jax.eval_shape(stock, *operands).shape, rng.choice(EXPONENTS))
            exact = in_mpmath(partial(value_and_gradients, stock))(operands, cotangent)
        for got, want in zip(compiled(operands, cotangent), exact, strict=True):
            want = np.asarray(want, object)
            is_normal = np.asarray((abs(want) >= info.tiny) & (abs(want) <= info.max), bool)
            count += is_normal.sum()
            assert_max_ulp(np.asarray(got)[is_normal], want[is_normal], BOUND)
    assert count > 50


@pytest.mark.usefixtures("x64_on")
def test_a_comparison_does_not_hide_a_fault_of_the_first_attempt():
    def pick(x, y):
        return jnp.where(x * x > y * y, x, y)

    run = partial(evaluate, Formula(pick), level=levels.TWICE, dtype=float)
    x, y = np.array([3e-200, 3e200, 3.0]), np.array([2e-200, 2e200, 2.0])
    assert (jax.jit(run)(x, y) == x).all()


@pytest.mark.usefixtures("x64_on")
@pytest.mark.parametrize(
    ("formula", "size", "exact"),
    [
        (lambda x: (x * x).sum(), 2.0**-480, 2.0**-958),
        (lambda x: jax.lax.rsqrt(x.sum() * x.sum()), 2.0**600, 2.0**-602),
    ],
    ids=["tiny terms", "overflow before a function"],
)
def test_the_first_attempt_gives_up(formula, size, exact):
    run = partial(evaluate, Formula(formula), level=levels.TWICE, dtype=float)
    assert jax.jit(run)(np.full(4, size)) == exact


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_derivatives_of_a_product_at_zeros_and_infinities(dtype):
    specials = np.array([0, -0.0, np.inf, -np.inf, np.nan, 2, -3], dtype)
    x = np.stack(np.meshgrid(*[specials] * 3), -1).reshape(-1, 3)
    slopes = jax.grad(lambda x: safenum.prod(x, 1).sum())(x)
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(slopes, x[:, [1, 0, 0]] * x[:, [2, 2, 1]])
    finite = x[np.isfinite(x).all(1)]
    hessians = (jax.vmap(jax.hessian(m.prod))(finite) for m in (safenum, jnp))
    np.testing.assert_array_equal(*hessians)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_product_beyond_every_range_spoils_no_other_gradient(dtype):
    x = np.array([[2.0] * 1100, [1.0] * 1100], dtype)
    assert (jax.grad(lambda x: safenum.prod(x, 1)[1])(x) == np.array([[0], [1]], dtype)).all()
