"""The transforms, with NumPy's and SciPy's arguments. Precision is relative to a row's norm."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import mpmath
import numpy as np

from safenum.reference._exponential_sum import exponential_sum
from safenum.reference._numbers import DEFAULT_PRECISION, each, exact, is_complex

_GUARD_BITS = 64
_BITS_PER_AXIS = 32


def fft(
    a: Any,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    *,
    prec: int = DEFAULT_PRECISION,
) -> np.ndarray:
    """sum_j a[j] exp(-2 pi i j k / n)."""
    return _fourier(_rows(a, n, axis), axis, norm, False, prec)


def ifft(
    a: Any,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    *,
    prec: int = DEFAULT_PRECISION,
) -> np.ndarray:
    """sum_j a[j] exp(2 pi i j k / n) / n."""
    return _fourier(_rows(a, n, axis), axis, norm, True, prec)


def rfft(
    a: Any,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    *,
    prec: int = DEFAULT_PRECISION,
) -> np.ndarray:
    """Bins 0 to n // 2 of `fft`."""
    y = fft(a, n, axis, norm, prec=prec)
    return y.take(range(y.shape[axis] // 2 + 1), axis)


def irfft(
    a: Any,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    *,
    prec: int = DEFAULT_PRECISION,
) -> np.ndarray:
    """The real part of `ifft` of the spectrum that has conj(a[n - k]) in each bin k > n / 2."""
    return _hermitian(a, n, axis, norm, True, prec)


def hfft(
    a: Any,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    *,
    prec: int = DEFAULT_PRECISION,
) -> np.ndarray:
    """`irfft` with `fft` in place of `ifft`."""
    return _hermitian(a, n, axis, norm, False, prec)


def ihfft(
    a: Any,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    *,
    prec: int = DEFAULT_PRECISION,
) -> np.ndarray:
    """Bins 0 to n // 2 of `ifft`."""
    y = ifft(a, n, axis, norm, prec=prec)
    return y.take(range(y.shape[axis] // 2 + 1), axis)


def _hermitian(
    a: Any, n: int | None, axis: int, norm: str | None, inverse: bool, prec: int
) -> np.ndarray:
    n = 2 * (np.shape(a)[axis] - 1) if n is None else n
    half = _rows(a, n // 2 + 1, axis)
    with mpmath.workprec(prec + _GUARD_BITS):
        mirror = each(mpmath.conj, half[..., (n - 1) // 2 : 0 : -1])
    return each(mpmath.re, _fourier(np.concatenate([half, mirror], -1), axis, norm, inverse, prec))


def dct(
    x: Any,
    type: int = 2,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    *,
    orthogonalize: bool | None = None,
    prec: int = DEFAULT_PRECISION,
) -> np.ndarray:
    """The cosine transforms, as `scipy.fft.dct` defines them."""
    return _trigonometric("cos", type, _rows(x, n, axis), axis, norm, orthogonalize, False, prec)


def idct(
    x: Any,
    type: int = 2,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    *,
    orthogonalize: bool | None = None,
    prec: int = DEFAULT_PRECISION,
) -> np.ndarray:
    """The inverse of `dct`."""
    return _trigonometric("cos", type, _rows(x, n, axis), axis, norm, orthogonalize, True, prec)


def dst(
    x: Any,
    type: int = 2,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    *,
    orthogonalize: bool | None = None,
    prec: int = DEFAULT_PRECISION,
) -> np.ndarray:
    """The sine transforms, as `scipy.fft.dst` defines them."""
    return _trigonometric("sin", type, _rows(x, n, axis), axis, norm, orthogonalize, False, prec)


def idst(
    x: Any,
    type: int = 2,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    *,
    orthogonalize: bool | None = None,
    prec: int = DEFAULT_PRECISION,
) -> np.ndarray:
    """The inverse of `dst`."""
    return _trigonometric("sin", type, _rows(x, n, axis), axis, norm, orthogonalize, True, prec)


# Each is 2 sum_j x[j] f(pi (j + a/2) (k + b/2) / (n + d)), with the listed ends of x halved.
# Orthogonalised, those ends of x and the listed ends of y are multiplied by sqrt(1/2) instead.
#                  a  b   d  ends of x, of y
_DEFINITIONS: dict[tuple[str, int], tuple[int, int, int, list[int], list[int]]] = {
    ("cos", 1): (0, 0, -1, [0, -1], [0, -1]),
    ("cos", 2): (1, 0, 0, [], [0]),
    ("cos", 3): (0, 1, 0, [0], []),
    ("cos", 4): (1, 1, 0, [], []),
    ("sin", 1): (2, 2, 1, [], []),
    ("sin", 2): (1, 2, 0, [], [-1]),
    ("sin", 3): (2, 1, 0, [-1], []),
    ("sin", 4): (1, 1, 0, [], []),
}


def _trigonometric(
    function: str,
    type: int,
    rows: np.ndarray,
    axis: int,
    norm: str | None,
    orthogonalize: bool | None,
    inverse: bool,
    prec: int,
) -> np.ndarray:
    if (function, type) not in _DEFINITIONS:
        raise ValueError(f"safenum.reference: invalid transform type {type!r}.")
    if any(is_complex(z) for z in rows.flat):
        real, imag = (
            _trigonometric(function, type, each(p, rows), axis, norm, orthogonalize, inverse, prec)
            for p in (mpmath.re, mpmath.im)
        )
        with mpmath.workprec(prec + _GUARD_BITS):
            return each(mpmath.mpc, real, imag)
    a, b, d, x_ends, y_ends = _DEFINITIONS[
        function, {2: 3, 3: 2}.get(type, type) if inverse else type
    ]
    n = rows.shape[-1]
    orthogonal = norm == "ortho" if orthogonalize is None else orthogonalize
    with mpmath.workprec(prec + _GUARD_BITS):
        rows[..., x_ends] *= mpmath.sqrt(0.5) if orthogonal else 0.5
        sums = exponential_sum(rows, n, 2 * (n + d), prec, (a, b))
        y = each(lambda z: 2 * z.real if function == "cos" else -2 * z.imag, sums)
        if orthogonal:
            y[..., y_ends] *= mpmath.sqrt(0.5)
        return np.moveaxis(y / _divisor(2 * (n + d), norm, inverse), -1, axis)


def _fourier(rows: np.ndarray, axis: int, norm: str | None, inverse: bool, prec: int) -> np.ndarray:
    n = rows.shape[-1]
    y = exponential_sum(rows, n, -n if inverse else n, prec)
    with mpmath.workprec(prec + _GUARD_BITS):
        return np.moveaxis(y / _divisor(n, norm, inverse), -1, axis)


def _rows(x: Any, n: int | None, axis: int) -> np.ndarray:
    """`x` exactly, with `axis` last and cropped or padded to length n."""
    rows = np.moveaxis(exact(x), axis, -1)[..., :n]
    missing = 0 if n is None else n - rows.shape[-1]
    return np.concatenate([rows, np.full((*rows.shape[:-1], missing), mpmath.mpf(0))], -1)


def _divisor(period: int, norm: str | None, inverse: bool) -> Any:
    if norm == "ortho":
        return mpmath.sqrt(period)
    if norm not in (None, "backward", "forward"):
        raise ValueError(f"safenum.reference: invalid norm {norm!r}.")
    scaled_direction_is_inverse = norm != "forward"
    return period if inverse == scaled_direction_is_inverse else 1


def _over_axes(
    transform: Callable[..., np.ndarray],
    on_last_axis: Callable[..., np.ndarray],
    x: Any,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    *,
    prec: int = DEFAULT_PRECISION,
    **options: Any,
) -> np.ndarray:
    """An n-D transform, one axis after another."""
    if axes is None:
        axes = range(-(np.ndim(x) if s is None else len(s)), 0)
    lengths = (
        [None] * len(axes)
        if s is None
        else [np.shape(x)[a] if n == -1 else n for a, n in zip(axes, s, strict=True)]
    )
    steps = [partial(transform, n=n, axis=a) for a, n in zip(axes, lengths, strict=True)]
    steps[-1] = partial(on_last_axis, n=lengths[-1], axis=axes[-1])
    for i, step in enumerate(reversed(steps) if on_last_axis is rfft else steps, 1):
        # Each axis works more finely than the next, whose rounding then restores exact zeros.
        x = step(x, prec=prec + _BITS_PER_AXIS * (len(steps) - i), **options)
    return x


fftn = partial(_over_axes, fft, fft)
ifftn = partial(_over_axes, ifft, ifft)
rfftn = partial(_over_axes, fft, rfft)
irfftn = partial(_over_axes, ifft, irfft)
dctn = partial(_over_axes, dct, dct)
idctn = partial(_over_axes, idct, idct)
dstn = partial(_over_axes, dst, dst)
idstn = partial(_over_axes, idst, idst)
