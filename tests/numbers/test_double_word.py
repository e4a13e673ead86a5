"""`two_prod`, `fma` and `DoubleWord`."""

import operator

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest

from safenum import DoubleWord, fma, reference, two_prod
from safenum._numbers.products import product_error
from safenum.testing import assert_max_ulp
from tests.support import FLOATS, any_floats, assert_same, draw, slow

every_float = pytest.mark.parametrize("dtype", FLOATS)


def assert_rounded(actual, exact):
    """Fractions have no -0, so the signs of zeros are tested apart."""
    expected = reference.round_nearest(exact, actual.dtype)
    np.testing.assert_array_equal(np.asarray(actual).astype(float), expected.astype(float))


def operands(rng, dtype):
    """Any bits; moderate numbers; and the largest, where Veltkamp's split overflows."""
    a, b = np.concatenate(
        [any_floats(rng, 3000, dtype).reshape(2, -1), draw(rng, (2, 1500), dtype)], 1
    )
    a[-100:] = jnp.finfo(dtype).max
    return a, b


@every_float
def test_two_prod(dtype, rng):
    a, b = operands(rng, dtype)
    for got, want in zip(two_prod(a, b), reference.two_prod(a, b), strict=True):
        assert_rounded(got, want)


def test_two_prod_where_no_compiler_fuses_a_product_with_a_sum(rng):
    a, b = draw(rng, (2, 300), "float64")
    assert_rounded(product_error(a, b, a * b), reference.two_prod(a, b)[1])


@every_float
def test_fma_is_correctly_rounded(dtype, rng):
    a, b = operands(rng, dtype)
    info = jnp.finfo(dtype)
    with np.errstate(all="ignore"):
        # Products that are exact ties, for the least subnormal to decide.
        a[1500:1700], b[1500:1700] = 1 + float(info.eps) * rng.integers(0, 60, 200), 1.5
        tiny = np.resize(np.array([1, -1, 0]) * float(info.smallest_subnormal), a.size)
        addends = [
            any_floats(rng, a.size, dtype),
            -(a * b),
            draw(rng, a.size, dtype),
            tiny.astype(dtype),
        ]
    finite = np.isfinite(a) & np.isfinite(b)
    for c in addends:
        keep = finite & np.isfinite(c)
        assert_rounded(np.asarray(fma(a, b, c))[keep], reference.fma(a[keep], b[keep], c[keep]))


def test_fma_special_values_and_computed_operands(rng):
    inf, nan = np.inf, np.nan
    rows = [
        (3e38, 3e38, -inf, -inf),
        (inf, 0, 1, nan),
        (-0.0, 1, -0.0, -0.0),
        (1, 1, -1, 0),
        (inf, -1, 1, -inf),
    ]
    a, b, c, expected = np.array(rows, "f4").T
    assert_same(fma(a, b, c), expected)
    x, y = draw(rng, (2, 99), "f4")
    assert_rounded(
        jax.jit(lambda x, y: fma(x * y, 3, -3 * x))(x, y), reference.fma(x * y, 3, -3 * x)
    )


def test_derivatives_and_refusals():
    assert jax.grad(fma, (0, 1, 2))(2.0, 3.0, 4.0) == (3, 2, 1)
    assert jax.jvp(two_prod, (2.0, 3.0), (1.0, 1.0))[1] == (5, 0)
    assert jax.grad(lambda x: (DoubleWord(x).sqrt() * x / 2 - 1).hi)(4.0) == 1.5
    for call in (
        lambda: two_prod(1j, 1.0),
        lambda: DoubleWord(1j),
        lambda: DoubleWord(np.int32(1)),
    ):
        with pytest.raises(TypeError):
            call()


def value(x):
    if isinstance(x, DoubleWord):
        return reference.exact(x.hi) + reference.exact(x.lo)
    return reference.exact(x)


BOUNDS = {operator.add: 3, operator.sub: 3, operator.mul: 7, operator.truediv: 15}


@pytest.mark.parametrize("dtype", ["float32", *slow("bfloat16", "float64")])
def test_double_word_keeps_the_published_bounds(dtype, rng):
    u = float(jnp.finfo(dtype).eps) / 2
    x, y = (
        DoubleWord(draw(rng, 600, dtype), (rng.standard_normal(600) * u).astype(dtype))
        for _ in range(2)
    )
    y = DoubleWord(y.hi.at[:100].set(-x.hi[:100]), y.lo)
    third = np.array(1 / 3, dtype)

    def cases(x, y):
        return [(op, *pair) for op in BOUNDS for pair in ((x, y), (x, third), (y.hi, x))]

    results, root = jax.jit(lambda x, y: ([op(a, b) for op, a, b in cases(x, y)], abs(x).sqrt()))(
        x, y
    )
    with mpmath.workprec(400):
        checks = [
            (r, op(value(a), value(b)), BOUNDS[op])
            for r, (op, a, b) in zip(results, cases(x, y), strict=True)
        ]
        for result, exact, bound in [*checks, (root, abs(value(x)) ** 0.5, 25 / 8)]:
            assert (abs(value(result) - exact) <= abs(exact) * (bound + 60 * u) * u * u).all()
            assert_max_ulp(result.hi, value(result), 0.5)


def test_double_word_as_a_clock_in_scan():
    dt = np.float32(1e-3)
    end, _ = jax.lax.scan(lambda t, _: (t + dt, None), DoubleWord(0), None, 10**6)
    assert_max_ulp(end.hi, reference.fma(dt, 10**6, 0), 0.5)
    assert not isinstance(end, tuple)
    assert len(jax.tree.leaves(end)) == 2


def test_double_word_comparisons_and_special_values():
    x = DoubleWord(1.0, np.array([-1e-10, 0, 1e-10, np.nan], "f4"))
    for test in (operator.lt, operator.le, operator.eq, operator.ne, operator.ge, operator.gt):
        assert test(x, 1).tolist() == test(np.array([-1, 0, 1, np.nan]), 0).tolist()
    assert (np.ones(4, "f4") < x).tolist() == [False, False, True, False]
    big = DoubleWord(3e38)
    results = [big + big, big * big, 1 / DoubleWord(0), big / np.inf, DoubleWord(0).sqrt()]
    assert [(float(r.hi), float(r.lo)) for r in results] == [(np.inf, 0)] * 3 + [(0, 0)] * 2
