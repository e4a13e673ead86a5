"""The n-D transforms, one axis after another, and convolution."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from safenum.reference import _transforms as one
from safenum.reference._numbers import (
    DEFAULT_PRECISION,
    each,
    exact,
    is_complex,
    rational,
    to_mpc,
    to_mpf,
)

_GUARD_BITS = 32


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
    if axes is None:
        axes = range(-(np.ndim(x) if s is None else len(s)), 0)
    lengths = (
        [None] * len(axes)
        if s is None
        else [np.shape(x)[a] if n == -1 else n for a, n in zip(axes, s, strict=True)]
    )
    steps = [partial(transform, n=n, axis=a) for a, n in zip(axes, lengths, strict=True)]
    steps[-1] = partial(on_last_axis, n=lengths[-1], axis=axes[-1])
    for i, step in enumerate(reversed(steps) if on_last_axis is one.rfft else steps, 1):
        # Each axis works more finely than the next, whose rounding then restores exact zeros.
        x = step(x, prec=prec + _GUARD_BITS * (len(steps) - i), **options)
    return x


fftn = partial(_over_axes, one.fft, one.fft)
ifftn = partial(_over_axes, one.ifft, one.ifft)
rfftn = partial(_over_axes, one.fft, one.rfft)
irfftn = partial(_over_axes, one.ifft, one.irfft)
dctn = partial(_over_axes, one.dct, one.dct)
idctn = partial(_over_axes, one.idct, one.idct)
dstn = partial(_over_axes, one.dst, one.dst)
idstn = partial(_over_axes, one.idst, one.idst)


def convolve(a: Any, b: Any) -> np.ndarray:
    """The full convolution over all axes, by its definition and exactly. It takes |a| |b| steps."""
    a, b = exact(a), exact(b)
    (ar, ai), (br, bi) = (
        [each(lambda z, p=p: rational(getattr(z, p)), x) for p in ("real", "imag")] for x in (a, b)
    )
    real, imag = np.zeros((2, *(m + n - 1 for m, n in zip(a.shape, b.shape, strict=True))), object)
    for index in np.ndindex(b.shape):
        window = tuple(slice(i, i + n) for i, n in zip(index, a.shape, strict=True))
        real[window] += ar * br[index] - ai * bi[index]
        imag[window] += ar * bi[index] + ai * br[index]
    if any(map(is_complex, [*a.flat, *b.flat])):
        return each(lambda re, im: to_mpc(to_mpf(re), to_mpf(im)), real, imag)
    return each(to_mpf, real)
