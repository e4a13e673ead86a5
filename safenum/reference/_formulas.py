"""Products, statistics of pairs, polynomials, sinc and the softmax family, in mpmath."""

from __future__ import annotations

from typing import Any

import numpy as np

from safenum.reference._context import mp
from safenum.reference._numbers import DEFAULT_PRECISION, Axis, each, exact

_GUARD = 192  # bits, for cancellation


def prod(x: Any, axis: Axis = None, *, prec: int = DEFAULT_PRECISION) -> Any:
    with mp.workprec(prec + _GUARD):
        return exact(x).prod(axis)


def cumprod(x: Any, axis: int | None = None, *, prec: int = DEFAULT_PRECISION) -> Any:
    with mp.workprec(prec + _GUARD):
        return exact(x).cumprod(axis)


def cov(x: Any, ddof: int = 1, *, prec: int = DEFAULT_PRECISION) -> Any:
    """Of the rows of a matrix."""
    with mp.workprec(prec + _GUARD):
        x = exact(x)
        centred = x - x.sum(1, keepdims=True) / x.shape[1]
        return centred @ centred.conj().T / (x.shape[1] - ddof)


def corrcoef(x: Any, *, prec: int = DEFAULT_PRECISION) -> Any:
    with mp.workprec(prec + _GUARD):
        c = cov(x, prec=prec)
        return c / np.outer(c.diagonal(), c.diagonal()) ** 0.5


def trapezoid(y: Any, x: Any, *, prec: int = DEFAULT_PRECISION) -> Any:
    """Along the last axis."""
    with mp.workprec(prec + _GUARD):
        y, x = exact(y), exact(x)
        return ((x[..., 1:] - x[..., :-1]) * (y[..., 1:] + y[..., :-1])).sum(-1) / 2


def cross(a: Any, b: Any, *, prec: int = DEFAULT_PRECISION) -> Any:
    with mp.workprec(prec + _GUARD):
        a, b = exact(a), exact(b)
        return a[..., [1, 2, 0]] * b[..., [2, 0, 1]] - a[..., [2, 0, 1]] * b[..., [1, 2, 0]]


def polyval(p: Any, x: Any, *, prec: int = DEFAULT_PRECISION) -> Any:
    with mp.workprec(prec + _GUARD):
        return sum(exact(x) ** k * c for k, c in enumerate(exact(p)[::-1]))


def logsumexp(x: Any, axis: Axis = None, *, prec: int = DEFAULT_PRECISION) -> Any:
    with mp.workprec(prec + 1100):  # so that a tail as small as any float64 counts
        return each(mp.log, each(mp.exp, exact(x)).sum(axis))


def log_softmax(x: Any, axis: int = -1, *, prec: int = DEFAULT_PRECISION) -> Any:
    with mp.workprec(prec + 1100):
        return exact(x) - np.expand_dims(logsumexp(x, axis, prec=prec), axis)


def softmax(x: Any, axis: int = -1, *, prec: int = DEFAULT_PRECISION) -> Any:
    with mp.workprec(prec + _GUARD):
        return each(mp.exp, log_softmax(x, axis, prec=prec))


def standardize(
    x: Any, axis: int = -1, epsilon: float = 1e-5, *, prec: int = DEFAULT_PRECISION
) -> Any:
    with mp.workprec(prec + _GUARD):
        x, n = exact(x), np.shape(x)[axis]
        centred = x - x.sum(axis, keepdims=True) / n
        return centred / ((centred * centred).sum(axis, keepdims=True) / n + epsilon) ** 0.5


def sinc(x: Any, *, prec: int = DEFAULT_PRECISION) -> np.ndarray:
    """sin(pi x) / (pi x)."""
    with mp.workprec(prec + 8):
        return each(mp.sincpi, exact(x))
