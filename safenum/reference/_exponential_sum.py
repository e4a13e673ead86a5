"""The one sum behind every transform, in O(n log n) operations on long fixed-point integers.

mpmath supplies the exponentials. Adding them up in mpmath's own floats would take minutes at
n = 4096. Instead Bluestein's identity 2uv = u^2 + v^2 - (v - u)^2 makes the sum a convolution, for
a radix-2 FFT on NumPy arrays of Python integers.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from safenum.reference._context import mp
from safenum.reference._numbers import each, to_mpc

# Complex numbers, as an object array of integers. Its first axis holds the two parts.
_Fixed = np.ndarray


def _fixed(z: np.ndarray, bits: Any) -> _Fixed:
    parts = np.array([each(lambda z: z.real, z), each(lambda z: z.imag, z)])
    return each(lambda part, bits: int(mp.ldexp(part, bits)), parts, bits)


def _times(x: _Fixed, y: _Fixed, bits: int) -> _Fixed:
    return np.array([x[0] * y[0] - x[1] * y[1], x[0] * y[1] + x[1] * y[0]]) >> bits


def exponential_sum(
    x: np.ndarray, count: int, period: int, prec: int, shifts: tuple[int, int] = (0, 0)
) -> np.ndarray:
    """sum_j x[..., j] exp(-2 pi i (j + a/2) (k + b/2) / period) for k < count; (a, b) = shifts.

    Results lie on a grid `prec` bits below the largest input of their row. So a result that is
    exactly 0, or exactly halfway between two floats, comes out as just that.
    """
    if not all(mp.isfinite(z) for z in x.flat):
        raise ValueError("safenum.reference: a transform needs finite input, got Inf or NaN.")
    n = x.shape[-1]
    size = 1 << (n + count - 2).bit_length()
    guard = 2 * size.bit_length() + 16
    bits = prec + guard
    before, spectrum, after, roots = _plan(n, count, period, shifts, size, bits)
    top = each(mp.mag, x).max(axis=-1, keepdims=True)
    exponent = each(lambda e: int(e) if mp.isfinite(e) else 0, top)
    padded = np.zeros((2, *x.shape[:-1], size), object)
    padded[..., :n] = _times(_fixed(x, bits - exponent), before, bits)
    product = _times(_fft(padded, roots, bits), spectrum, bits)
    convolved = _fft(product, roots, bits)[..., -np.arange(count)]
    drop = guard + size.bit_length() - 1
    rounded = (_times(convolved, after, bits) + (1 << (drop - 1))) >> drop
    return each(to_mpc, *each(mp.ldexp, rounded, exponent - prec))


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
    with mp.workprec(bits + 8):
        values = each(lambda k: mp.expjpi(mp.mpf(2 * k) / denominator), distinct)
    return _fixed(values, bits)[:, where]


def _fft(x: _Fixed, roots: _Fixed, bits: int) -> _Fixed:
    """Decimation in time. Rows are frequencies, and each step halves the number of columns."""
    x = x[..., None, :]
    while half := x.shape[-1] // 2:
        even, odd = x[..., :half], _times(x[..., half:], roots[:, ::half, None], bits)
        x = np.concatenate([even + odd, even - odd], -2)
    return x[..., 0]
