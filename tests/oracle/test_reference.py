"""The oracle itself: against naive definitions, NumPy, SciPy and ml_dtypes."""

import itertools

import mpmath
import numpy as np
import pytest
import scipy.fft
import scipy.special

from safenum import reference
from tests.support import any_floats, assert_same, draw


@pytest.mark.parametrize(("n", "prec"), [(1, 64), (2, 128), (13, 300), (16, 128)])
def test_fft_is_the_plain_sum_to_the_chosen_precision(n, prec, rng):
    x = draw(rng, n, complex) * 1e-200
    with mpmath.workprec(prec + 50):
        for k, got in enumerate(reference.fft(x, prec=prec)):
            want = mpmath.fsum(
                mpmath.mpc(x[j]) * mpmath.expjpi(mpmath.mpf(-2 * j * k) / n) for j in range(n)
            )
            assert abs(got - want) < mpmath.ldexp(np.abs(x).max(), 3 - prec)


def test_a_long_prime_length(rng):
    x = draw(rng, 4093, complex)
    with mpmath.workprec(128):
        assert np.abs(reference.ifft(reference.fft(x)) - x).max() < 1e-35
    np.testing.assert_allclose(reference.fft(x).astype(complex), np.fft.fft(x), atol=1e-11)


@pytest.mark.parametrize("norm", [None, "ortho", "forward"])
@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"])
def test_conventions_are_scipys(name, norm, rng):
    x = draw(rng, (6, 2), float if name in ("rfft", "ihfft") else complex)
    for n in (None, 4, 9):
        got = getattr(reference, name)(x, n=n, axis=0, norm=norm).astype(complex)
        np.testing.assert_allclose(
            got, getattr(scipy.fft, name)(x, n=n, axis=0, norm=norm), atol=1e-13
        )


@pytest.mark.parametrize("type", [1, 2, 3, 4])
@pytest.mark.parametrize("name", ["dct", "idct", "dst", "idst"])
def test_real_transforms_are_scipys(name, type, rng):
    x = draw(rng, (2, 5), complex)
    for norm, orthogonalize in itertools.product([None, "ortho", "forward"], [None, False, True]):
        got, want = (
            getattr(module, name)(x.real, type, norm=norm, orthogonalize=orthogonalize)
            for module in (reference, scipy.fft)
        )
        np.testing.assert_allclose(got.astype(float), want, atol=1e-13)
    got = getattr(reference, name)(x, type).astype(complex)
    np.testing.assert_allclose(got, getattr(scipy.fft, name)(x, type), atol=1e-13)


@pytest.mark.parametrize("name", ["fftn", "ifftn", "rfftn", "irfftn", "dctn", "idstn"])
def test_several_axes_are_scipys(name, rng):
    x = draw(rng, (3, 4, 5), float if name == "rfftn" else complex)
    for arguments in ({}, {"s": (4, -1), "axes": (2, 0)}):
        got = getattr(reference, name)(x, **arguments).astype(complex)
        np.testing.assert_allclose(got, getattr(scipy.fft, name)(x, **arguments), atol=1e-12)


def test_a_norm_of_infinite_order_is_the_extreme_size():
    assert [reference.norm([3, -4], ord) for ord in (np.inf, -np.inf)] == [4, 3]


def test_exact_zeros_are_zero():
    assert list(reference.fft(np.ones(7))) == [7, 0, 0, 0, 0, 0, 0]


def test_non_finite_input_is_refused():
    with pytest.raises(ValueError, match="finite"):
        reference.fft([1, np.nan])


@pytest.mark.parametrize("target", ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2fnuz"])
def test_round_nearest_is_a_cast_from_float32(target, rng):
    x = np.concatenate([any_floats(rng, 999, "f4"), any_floats(rng, 999, "f2").astype("f4")])
    with np.errstate(all="ignore"):
        assert_same(reference.round_nearest(x, target), x.astype(target))


def test_normal_quantile_inverts_the_distribution():
    bits = np.array([[0, 0], [0, 99], [2**31 - 1, 2**32 - 1], [2**31, 0], [3 << 30, 5]], "u4")
    with mpmath.workprec(400):
        for (hi, lo), z in zip(
            bits.tolist(), reference.normal_from_bits(bits, prec=200), strict=True
        ):
            want = mpmath.sqrt(2) * mpmath.erfinv(mpmath.ldexp(2 * (hi * 2**32 + lo) + 1, -64) - 1)
            assert abs(z / want - 1) < mpmath.ldexp(1, -200)
