"""Grids, as exact fractions, and sinc."""

from __future__ import annotations

from typing import Any

import mpmath
import numpy as np

from safenum.reference._numbers import DEFAULT_PRECISION, each, exact, rational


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


def sinc(x: Any, *, prec: int = DEFAULT_PRECISION) -> np.ndarray:
    """sin(pi x) / (pi x)."""
    with mpmath.workprec(prec + 8):
        return each(mpmath.sincpi, exact(x))
