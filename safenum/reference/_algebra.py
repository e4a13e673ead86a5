"""Sums, statistics and products of real arrays, convolution and grids, in exact arithmetic.

Results are fractions, except that roots and convolutions are mpmath numbers.
"""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any

import numpy as np

from safenum.reference._context import mp
from safenum.reference._numbers import DEFAULT_PRECISION, Axis, each, exact, rational
from safenum.reference._rounding import round_nearest


def sum(x: Any, axis: Axis = None) -> Any:
    return each(rational, x).sum(axis)


def cumsum(x: Any, axis: int | None = None) -> Any:
    return each(rational, x).cumsum(axis)


def mean(x: Any, axis: Axis = None) -> Any:
    return sum(x, axis) / sum(np.ones(np.shape(x), int), axis)


def var(x: Any, axis: Axis = None, ddof: int = 0) -> Any:
    """Exactly, the mean square less the squared mean loses nothing."""
    x, n = each(rational, x), sum(np.ones(np.shape(x), int), axis)
    return ((x * x).sum(axis) - x.sum(axis) ** 2 / n) / (n - ddof)


def std(x: Any, axis: Axis = None, ddof: int = 0, *, prec: int = DEFAULT_PRECISION) -> Any:
    with mp.workprec(prec):
        return each(mp.sqrt, exact(var(x, axis, ddof), prec=prec))


def norm(x: Any, ord: float = 2, axis: Axis = None, *, prec: int = DEFAULT_PRECISION) -> Any:
    """(sum |x|^ord)^(1/ord), of real or complex x. For an infinite `ord` it is the limit."""
    with mp.workprec(prec + 32):
        if math.isinf(ord):
            return (np.max if ord > 0 else np.min)(each(abs, exact(x)), axis)
        return each(lambda z: abs(z) ** ord, exact(x)).sum(axis) ** (1 / mp.mpf(ord))


def dot(a: Any, b: Any) -> Any:
    """As `numpy.dot`."""
    return np.dot(each(rational, a), each(rational, b))


def segment_sum(data: Any, segment_ids: Any, num_segments: int) -> np.ndarray:
    """Ids outside the range are dropped."""
    data, ids = np.asarray(data), np.asarray(segment_ids)
    return np.array([sum(data[ids == i], 0) for i in range(num_segments)], object)


def fma(a: Any, b: Any, c: Any) -> np.ndarray:
    return each(lambda x, y, z: rational(x) * rational(y) + rational(z), a, b, c)


def two_prod(a: Any, b: Any) -> tuple[np.ndarray, np.ndarray]:
    """The product rounded to the operands' dtype, and what that lost; 0 if it is not finite."""
    product = fma(a, b, 0)
    p = round_nearest(product, np.result_type(a, b))
    return p, each(lambda t, r: t - rational(r) if math.isfinite(r) else Fraction(0), product, p)


def convolve(a: Any, b: Any) -> np.ndarray:
    """The full convolution over all axes, by its definition and exactly. It takes |a| |b| steps."""

    def add_product(total: Any, x: Any, y: Any) -> Any:
        return mp.fadd(total, mp.fmul(x, y, exact=True), exact=True)

    a, b = exact(a), exact(b)
    result = exact(np.zeros([m + n - 1 for m, n in zip(a.shape, b.shape, strict=True)]))
    for index in np.ndindex(b.shape):
        window = tuple(slice(i, i + n) for i, n in zip(index, a.shape, strict=True))
        result[window] = each(add_product, result[window], a, b[index])
    return result


def linspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True) -> np.ndarray:
    """start + (stop - start) i / steps, for real scalar end points."""
    a, b = (each(rational, end)[()] for end in (start, stop))
    return each(lambda i: a + (b - a) * i / max(num - endpoint, 1), np.arange(num))


def fftfreq(n: int, d: Any = 1.0) -> np.ndarray:
    """k / (n d) for k = 0, 1, ..., then the negative k."""
    return each(lambda k, d: (k if 2 * k < n else k - n) / (n * rational(d)), np.arange(n), d)


def rfftfreq(n: int, d: Any = 1.0) -> np.ndarray:
    """k / (n d) for k up to n / 2."""
    return each(lambda k, d: k / (n * rational(d)), np.arange(n // 2 + 1), d)
