"""Both ends of the range, searched with seeded operands against exact arithmetic."""

import operator
from fractions import Fraction

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest

import safenum
from safenum import DoubleWord, reference
from safenum.testing import assert_max_ulp, ulp_error
from tests.samplers.random_bits import documented_bits
from tests.support import assert_same, slow

single_and_double = pytest.mark.parametrize("dtype", ["float32", "float64"])


def near_the_ends(rng, shape, dtype, spread=4):
    """Normal numbers: a third near the largest, a third near the least, and the rest near 1."""
    info = jnp.finfo(dtype)
    lowest = rng.choice([info.minexp, -spread // 2, info.maxexp - spread], (shape[0], 1))
    x = np.ldexp(
        rng.uniform(1, 2 - float(info.eps), shape), lowest + rng.integers(0, spread, shape)
    )
    x = np.where(
        rng.random(shape) < 0.1, np.where(lowest < 0, float(info.tiny), float(info.max)), x
    )
    return (x * rng.choice([-1, 1], shape)).astype(dtype)


def assert_right_where_normal(got, exact, max_ulp=0.51):
    info, exact = jnp.finfo(got.dtype), np.asarray(exact, object)
    normal = (abs(exact) >= float(info.tiny)) & (abs(exact) <= float(info.max))
    assert normal.mean() > 0.1
    assert_max_ulp(np.asarray(got)[normal], exact[normal], max_ulp)


@pytest.mark.parametrize("n", [3, *slow(64)])
@pytest.mark.parametrize("dtype", ["float64", *slow("float32", "bfloat16")])
def test_reductions(dtype, n, rng):
    x, y = (near_the_ends(rng, (60, n), dtype) for _ in range(2))
    ids = np.repeat(np.arange(60), n)

    @jax.jit
    def run(x, y):
        return (
            [getattr(safenum, name)(x, 1) for name in ("sum", "mean", "var", "std", "cumsum")],
            [safenum.linalg.norm(x, order, 1) for order in (1, 2)],
            safenum.vecdot(x, y),
            safenum.ops.segment_sum(x.ravel(), ids, 60),
        )

    statistics, norms, dots, segments = run(x, y)
    for name, got in zip(("sum", "mean", "var", "std", "cumsum"), statistics, strict=True):
        assert_right_where_normal(got, getattr(reference, name)(x, 1))
    for order, got in zip((1, 2), norms, strict=True):
        assert_right_where_normal(got, reference.norm(x, order, 1))
    assert_right_where_normal(dots, [reference.dot(a, b) for a, b in zip(x, y, strict=True)])
    assert_right_where_normal(segments, reference.sum(x, 1))


def test_a_normal_sum_of_partial_sums_that_are_subnormal(x64_on):
    x = np.zeros(64)
    x[::4] = [3e-308, -2.5e-308] * 8
    assert_max_ulp(safenum.sum(x), reference.sum(x), 0.5)


@pytest.mark.parametrize("order", [3000, *slow(-3000, 1e12, 2.5)])
@pytest.mark.parametrize("dtype", ["complex64", *slow("complex128")])
def test_norms_of_any_order(dtype, order, rng):
    real = np.finfo(dtype).dtype
    x = near_the_ends(rng, (30, 4), real).view(dtype)
    x[0] = 1 + 1j
    assert_right_where_normal(safenum.linalg.norm(x, order, 1), reference.norm(x, order, 1))


@pytest.mark.slow
@single_and_double
def test_matrix_products_and_grids(dtype, rng):
    a, b = abs(near_the_ends(rng, (20, 5), dtype)), abs(near_the_ends(rng, (20, 5), dtype)).T
    for accuracy in ("high", "highest"):
        assert_right_where_normal(safenum.matmul(a, b, accuracy=accuracy), reference.dot(a, b))
    start, stop = near_the_ends(rng, (30, 2), dtype).T
    exact = [reference.linspace(*ends, 7) for ends in zip(start, stop, strict=True)]
    points = safenum.linspace(jnp.asarray(start), jnp.asarray(stop), 7, axis=1)
    assert_right_where_normal(points, exact, 0.501)
    frequencies = jax.vmap(lambda d: safenum.fft.fftfreq(7, d))(start)
    assert_right_where_normal(frequencies, [reference.fftfreq(7, d) for d in start], 0.501)
    assert_right_where_normal(safenum.sinc(start), reference.sinc(start), 2)


@pytest.mark.slow
@single_and_double
def test_transforms(dtype, rng):
    x = near_the_ends(rng, (30, 5), dtype)
    for name, ours in (("dct", safenum.scipy.fft.dct), ("irfft", safenum.fft.irfft)):
        exact = getattr(reference, name)(x, norm="ortho")
        assert_right_where_normal(ours(x, norm="ortho", accuracy="highest"), exact, 1)


@pytest.mark.parametrize("dtype", ["float32", *slow("float64", "bfloat16", "float16")])
def test_double_words(dtype, rng):
    """The bound holds wherever the result's own low word can be a normal number."""
    info = jnp.finfo(dtype)
    u, tiny, top = (Fraction(float(v)) for v in (info.eps / 2, info.tiny, info.max))
    a, b = (near_the_ends(rng, (400, 1), dtype)[:, 0] for _ in range(2))
    a[:3], b[:3] = [info.max, info.tiny * 3, info.max], [25, info.tiny * 9, -info.max / 2**12]
    low = (a.astype(float) * rng.uniform(-0.25, 0.25, 400) * float(u)).astype(dtype)
    x = DoubleWord(a, np.where(abs(low) < info.tiny, low * 0, low))

    def values(z):
        return [
            Fraction(float(h)) + Fraction(float(w))
            for h, w in zip(z.hi.tolist(), z.lo.tolist(), strict=True)
        ]

    def check(got, exact, bound):
        kept = np.array([tiny <= abs(v) <= top for v in exact])
        assert kept.mean() > 0.2
        found = values(jax.tree.map(lambda word: word[kept], got))
        for value, want in zip(found, np.array(exact)[kept], strict=True):
            assert abs(value - want) <= bound * u * u * (1 + 4 * u) * abs(want) + 2 * tiny

    for operation, bound in ((operator.add, 3), (operator.mul, 7), (operator.truediv, 15)):
        exact = [operation(p, Fraction(float(q))) for p, q in zip(values(x), b, strict=True)]
        check(operation(x, DoubleWord(b)), exact, bound)
    with mpmath.workprec(300):
        roots = [mpmath.sqrt(abs(mpmath.mpf(v.numerator)) / v.denominator) for v in values(x)]
        check(abs(x).sqrt(), [int(r.man) * Fraction(2) ** r.exp for r in roots], Fraction(25, 8))


@single_and_double
def test_samplers_on_tiny_and_huge_intervals(dtype):
    key, info = jax.random.key(1), np.finfo(dtype)
    bits = documented_bits(key, b"samp", 0, 40)
    low = np.ldexp(1.0, info.minexp + np.repeat([0, 6, 20, 50], 10)).astype(dtype)
    x = safenum.random.truncated_normal(key, low, 3 * low, dtype=dtype)
    # So near 0, the normal density is constant far beyond the precision of any float.
    assert_max_ulp(x, reference.random.uniform(bits, low, 3 * low), 6)
    for a, b in ((low, 3 * low), (-info.max + 0 * low, -info.max / 2 + 0 * low)):
        x = safenum.random.uniform(key, (40,), dtype, a, b)
        assert (ulp_error(x, reference.random.uniform(bits, a, b)) <= 0.51).all()


def test_an_exact_sum_into_8_bits_rounds_once():
    x = np.array([2.0**14, 2.0**11, 2.0**-16], jnp.float8_e5m2)
    assert_same(safenum.sum(x, accuracy="highest"), np.array(20480, x.dtype))
