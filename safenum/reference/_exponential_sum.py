"""The one sum behind every transform, in O(n log n) operations on long fixed-point integers.

mpmath supplies the exponentials. Adding them up in mpmath's own floats would take minutes at
n = 4096. Instead Bluestein's identity 2uv = u^2 + v^2 - (v - u)^2 makes the sum a convolution, for
a radix-2 FFT on NumPy arrays of Python integers.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

import mpmath
import numpy as np

from safenum.reference._numbers import each, to_mpc


class _Fixed(NamedTuple):
    """Complex numbers, as object arrays of integers."""

    real: np.ndarray
    imag: np.ndarray

    def times(self, other: _Fixed, bits: int) -> _Fixed:
        return _Fixed(
            (self.real * other.real - self.imag * other.imag) >> bits,
            (self.real * other.imag + self.imag * other.real) >> bits,
        )


def exponential_sum(
    x: np.ndarray, count: int, period: int, prec: int, shifts: tuple[int, int] = (0, 0)
) -> np.ndarray:
    """sum_j x[..., j] exp(-2 pi i (j + a/2) (k + b/2) / period) for k < count; (a, b) = shifts.

    Results lie on a grid `prec` bits below the largest input of their row. So a result that is
    exactly 0, or exactly halfway between two floats, comes out as just that.
    """
    if not all(mpmath.isfinite(z) for z in x.flat):
        raise ValueError("safenum.reference: a transform needs finite input, got Inf or NaN.")
    n = x.shape[-1]
    size = 1 << (n + count - 2).bit_length()
    guard = 2 * size.bit_length() + 16
    bits = prec + guard
    before, spectrum, after, roots = _plan(n, count, period, shifts, size, bits)
    top = each(lambda z: mpmath.mag(z), x).max(axis=-1, keepdims=True)
    exponent = each(lambda e: int(e) if mpmath.isfinite(e) else 0, top)
    fixed = _Fixed(
        each(lambda z, e: int(mpmath.ldexp(z.real, bits - e)), x, exponent),
        each(lambda z, e: int(mpmath.ldexp(z.imag, bits - e)), x, exponent),
    )
    zeros = np.zeros((*x.shape[:-1], size - n), object)
    padded = _Fixed(*(np.concatenate([p, zeros], -1) for p in fixed.times(before, bits)))
    product = _fft(padded, roots, bits).times(spectrum, bits)
    convolved = _Fixed(*(p[..., -np.arange(count)] for p in _fft(product, roots, bits)))
    drop = guard + size.bit_length() - 1
    real, imag = ((p + (1 << (drop - 1))) >> drop for p in convolved.times(after, bits))
    return each(
        lambda re, im, e: to_mpc(mpmath.ldexp(re, e - prec), mpmath.ldexp(im, e - prec)),
        real,
        imag,
        exponent,
    )


@functools.lru_cache(maxsize=4)
def _plan(
    n: int, count: int, period: int, shifts: tuple[int, int], size: int, bits: int
) -> tuple[_Fixed, _Fixed, _Fixed, _Fixed]:
    a, b = shifts
    lags = np.arange(size)
    lags[count:] -= size
    roots = _turns(-np.arange(size // 2), size, bits)
    return (
        _turns(-((2 * np.arange(n) + a) ** 2), 8 * period, bits),
        _fft(_turns((2 * lags + b - a) ** 2, 8 * period, bits), roots, bits),
        _turns(-((2 * np.arange(count) + b) ** 2), 8 * period, bits),
        roots,
    )


def _turns(numerators: np.ndarray, denominator: int, bits: int) -> _Fixed:
    """exp(2 pi i numerators / denominator)."""
    distinct, where = np.unique(numerators % denominator, return_inverse=True)
    with mpmath.workprec(bits + 8):
        values = each(lambda k: mpmath.expjpi(mpmath.mpf(2 * k) / denominator), distinct)
    return _Fixed(
        each(lambda z: int(mpmath.ldexp(z.real, bits)), values)[where],
        each(lambda z: int(mpmath.ldexp(z.imag, bits)), values)[where],
    )


def _fft(x: _Fixed, roots: _Fixed, bits: int) -> _Fixed:
    """Decimation in time. Rows are frequencies, and each step halves the number of columns."""
    batch = x.real.shape[:-1]
    x = _Fixed(*(p[..., None, :] for p in x))
    while half := x.real.shape[-1] // 2:
        odd = _Fixed(*(p[..., half:] for p in x))
        odd = odd.times(_Fixed(*(p[::half, None] for p in roots)), bits)
        pairs = zip((p[..., :half] for p in x), odd, strict=True)
        x = _Fixed(*(np.concatenate([e + o, e - o], -2) for e, o in pairs))
    return _Fixed(*(p.reshape(*batch, -1) for p in x))
