"""The transforms, with NumPy's and SciPy's arguments. Precision is relative to a row's norm."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from safenum.reference._context import mp
from safenum.reference._exponential_sum import exponential_sum
from safenum.reference._numbers import DEFAULT_PRECISION, each, exact, is_complex

_GUARD_BITS = 64
_BITS_PER_AXIS = 32


def _fourier(name: str, inverse: bool, half: str, doc: str) -> Callable[..., np.ndarray]:
    """`half` names the side, if any, that has only the bins 0 to n // 2."""

    def transform(
        a: Any,
        n: int | None = None,
        axis: int = -1,
        norm: str | None = None,
        *,
        prec: int = DEFAULT_PRECISION,
    ) -> np.ndarray:
        with mp.workprec(prec + _GUARD_BITS):
            rows = _full_spectrum(a, n, axis) if half == "input" else _rows(a, n, axis)
            n = rows.shape[-1]
            y = exponential_sum(rows, n, -n if inverse else n, prec) / _divisor(n, norm, inverse)
            y = each(mp.re, y) if half == "input" else y[..., : n // 2 + 1 if half else n]
        return np.moveaxis(y, -1, axis)

    transform.__name__, transform.__qualname__, transform.__doc__ = name, name, doc
    return transform


def _full_spectrum(a: Any, n: int | None, axis: int) -> np.ndarray:
    """The spectrum that has conj(a[n - k]) in each bin k > n / 2."""
    n = 2 * (np.shape(a)[axis] - 1) if n is None else n
    half = _rows(a, n // 2 + 1, axis)
    return np.concatenate([half, each(mp.conj, half[..., (n - 1) // 2 : 0 : -1])], -1)


fft = _fourier("fft", False, "", "sum_j a[j] exp(-2 pi i j k / n).")
ifft = _fourier("ifft", True, "", "sum_j a[j] exp(2 pi i j k / n) / n.")
rfft = _fourier("rfft", False, "output", "Bins 0 to n // 2 of `fft`.")
ihfft = _fourier("ihfft", True, "output", "Bins 0 to n // 2 of `ifft`.")
irfft = _fourier("irfft", True, "input", "The real part of `ifft` of a Hermitian spectrum's half.")
hfft = _fourier("hfft", False, "input", "The real part of `fft` of a Hermitian signal's half.")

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


def _trigonometric(name: str, function: str, inverse: bool) -> Callable[..., np.ndarray]:
    def transform(
        x: Any,
        type: int = 2,
        n: int | None = None,
        axis: int = -1,
        norm: str | None = None,
        *,
        orthogonalize: bool | None = None,
        prec: int = DEFAULT_PRECISION,
    ) -> np.ndarray:
        if (function, type) not in _DEFINITIONS:
            raise ValueError(f"safenum.reference: invalid transform type {type!r}.")
        type = {2: 3, 3: 2}.get(type, type) if inverse else type
        a, b, d, x_ends, y_ends = _DEFINITIONS[function, type]
        orthogonal = norm == "ortho" if orthogonalize is None else orthogonalize

        def of_real(rows: np.ndarray) -> np.ndarray:
            n = rows.shape[-1]
            rows[..., x_ends] *= mp.sqrt(0.5) if orthogonal else 0.5
            sums = exponential_sum(rows, n, 2 * (n + d), prec, (a, b))
            y = each(lambda z: 2 * z.real if function == "cos" else -2 * z.imag, sums)
            y[..., y_ends] *= mp.sqrt(0.5) if orthogonal else 1
            return np.moveaxis(y / _divisor(2 * (n + d), norm, inverse), -1, axis)

        with mp.workprec(prec + _GUARD_BITS):
            if not any(map(is_complex, (rows := _rows(x, n, axis)).flat)):
                return of_real(rows)
            return each(mp.mpc, *(of_real(each(p, rows)) for p in (mp.re, mp.im)))

    transform.__name__ = transform.__qualname__ = name
    transform.__doc__ = f"As `scipy.fft.{name}` defines it."
    return transform


dct, idct = _trigonometric("dct", "cos", False), _trigonometric("idct", "cos", True)
dst, idst = _trigonometric("dst", "sin", False), _trigonometric("idst", "sin", True)


def _rows(x: Any, n: int | None, axis: int) -> np.ndarray:
    """`x` exactly, with `axis` last and cropped or padded to length n."""
    rows = np.moveaxis(exact(x), axis, -1)[..., :n]
    missing = 0 if n is None else n - rows.shape[-1]
    return np.concatenate([rows, np.full((*rows.shape[:-1], missing), mp.mpf(0))], -1)


def _divisor(period: int, norm: str | None, inverse: bool) -> Any:
    if norm == "ortho":
        return mp.sqrt(period)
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
