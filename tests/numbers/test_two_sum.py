"""Error-free transforms against exact arithmetic."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import safenum
from safenum import reference
from safenum.report.error_free import textbook_two_sum
from safenum.testing import assert_max_ulp, ulp_error
from tests.support import (
    FLOATS,
    JAX_VERSION,
    ON_CPU,
    any_floats,
    assert_same,
    draw,
    standard_promotion,
)

every_float = pytest.mark.parametrize("dtype", FLOATS)
both_forms = pytest.mark.parametrize("two_sum", [safenum.two_sum, safenum.fast_two_sum])


def assert_exact(result, a, b):
    for got, want in zip(result, reference.two_sum(*np.broadcast_arrays(a, b)), strict=True):
        assert_max_ulp(got, want, 0)


def ordered(a, b):
    swap = np.abs(a) < np.abs(b)
    return np.where(swap, b, a), np.where(swap, a, b)


def spread(rng, dtype, low, high, size=1000):
    exponents = rng.integers(low, high, (2, size), endpoint=True)
    signs = rng.choice([-1, 1], (2, size))
    with np.errstate(over="ignore"):
        return np.ldexp(signs * rng.uniform(1, 2, (2, size)), exponents).astype(dtype)


@both_forms
@every_float
def test_exact_across_the_range(two_sum, dtype, rng):
    info = jnp.finfo(dtype)
    lowest, top = info.minexp + info.nmant, info.maxexp - 1
    ranges = (lowest, top), (lowest, lowest + 4), (-4, 14), (top - 3, top)
    a, b = np.concatenate([spread(rng, dtype, *r, 400) for r in ranges], -1)
    a[-200:] = np.where(a[-200:] > 0, info.max, -info.max)  # where Knuth's form overflows
    a, b = ordered(a, b) if two_sum is safenum.fast_two_sum else (b, a)
    assert_exact(jax.jit(two_sum)(a, b), a, b)


@every_float
def test_exact_near_underflow_unless_a_subnormal_is_flushed(dtype, rng):
    info = jnp.finfo(dtype)
    a, b = spread(rng, dtype, info.minexp - 3, info.minexp + info.nmant + 3, 3000)
    s, e = map(np.asarray, safenum.two_sum(a, b))
    exact_s, exact_e = reference.two_sum(a, b)
    values = np.abs(np.array([reference.exact(x) for x in (a, b, exact_s, exact_e)]))
    clear = ((values == 0) | (values >= float(info.tiny))).all(0) | (dtype == "float16")
    assert clear.sum() > 100
    assert_exact((s[clear], e[clear]), a[clear], b[clear])
    lost = reference.exact(s) - reference.exact(exact_s) + reference.exact(e) - exact_e
    assert (np.abs(lost) < 2 * float(info.tiny)).all()


@both_forms
@every_float
@pytest.mark.guard
def test_constant_and_computed_operands(two_sum, dtype, rng):
    a, b, c = (1 + rng.random((3, 300))).astype(dtype)
    k, small = rng.integers(1, 99, 300, dtype=np.int32), (c / 1024).astype(dtype)
    wide = (1 + rng.random(300)).astype("float64" if dtype == "float64" else "float32")
    one = np.ones((), dtype)

    def operands(a, b, k, small, wide):
        return [
            (one, small),
            (a, one * one),
            (a * b, small),
            (a + b, b * small),
            (k.astype(dtype) * a, small),
            (wide.astype(dtype), small),
            (one, small[0] * one),
        ]

    results = jax.jit(lambda *xs: [two_sum(*pair) for pair in operands(*xs)])(a, b, k, small, wide)
    for result, pair in zip(results, operands(a, b, k, small, wide), strict=True):
        assert_exact(result, *pair)


@every_float
def test_result_stays_rounded_when_widened(dtype, rng):
    a, b = draw(rng, (2, 300), dtype)
    wider = "float64" if dtype == "float64" else "float32"
    widened = jax.jit(lambda a, b: [x.astype(wider) for x in safenum.two_sum(a, b)])(a, b)
    assert_exact(widened, a, b)


@pytest.mark.skipif(not ON_CPU or JAX_VERSION > (0, 4, 30), reason="a bug of JAX 0.4.30 on CPU")
@pytest.mark.guard
def test_stock_jax_loses_the_bfloat16_error(rng):
    a, b = draw(rng, (2, 1000), "bfloat16")
    exact = reference.two_sum(a, b)[1]
    assert (ulp_error(jax.jit(textbook_two_sum)(a, b)[1], exact) > 0).mean() > 0.25
    assert_max_ulp(jax.jit(safenum.two_sum)(a, b)[1], exact, 0)


@both_forms
@every_float
def test_a_sum_that_is_not_finite_has_error_zero(two_sum, dtype):
    top = float(jnp.finfo(dtype).max)
    a = np.array([np.inf, -np.inf, top, -top, np.inf, np.nan], dtype)
    b = np.array([1, -np.inf, top, -top, -np.inf, 1], dtype)
    s, e = two_sum(a, b)
    assert_same(s, np.array([np.inf, -np.inf, np.inf, -np.inf, np.nan, np.nan], dtype))
    assert_same(e, np.zeros(6, dtype))


def test_float16_is_exact_for_any_bits(rng):
    a, b = any_floats(rng, 8000, "float16").reshape(2, -1)
    assert_exact(safenum.two_sum(a, b), a, b)


def test_complex_goes_by_parts(rng):
    a, b = draw(rng, (2, 99), "complex64")
    s, e = safenum.two_sum(a, b)
    assert_exact((s.real, e.real), a.real, b.real)
    assert_exact((s.imag, e.imag), a.imag, b.imag)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (1, 2.0**-30),
        (np.ones(2, "bfloat16"), 0.001),
        (np.ones((3, 1), "f2"), np.ones(2, "f4")),
        (np.int8(3), np.float32(0.1)),
    ],
)
def test_promotes_as_addition_does(a, b):
    with standard_promotion():
        expected = jax.jit(lambda a, b: a + b)(a, b)
        s, e = safenum.two_sum(a, b)
    assert_same(s, expected)
    assert (e.shape, e.dtype, s.weak_type, e.weak_type) == (
        s.shape,
        s.dtype,
        *[expected.weak_type] * 2,
    )


def test_tangent_is_that_of_the_sum():
    assert jax.jvp(safenum.two_sum, (1.0, 1e-9), (2.0, 3.0))[1] == (5, 0)
    gradient = jax.grad(lambda b: sum(safenum.two_sum(jnp.ones(3), b)).sum())(0.1)
    assert gradient == 3


def test_integers_are_refused():
    with pytest.raises(TypeError, match=r"two_sum.*int32.*Cast"):
        safenum.two_sum(1, 2)
