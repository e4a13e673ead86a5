"""The cosine and sine transforms of `safenum.scipy.fft`."""

from __future__ import annotations

from collections.abc import Sequence

import jax
from jax.typing import ArrayLike

from safenum._api.arguments import static_int
from safenum._api.public import public
from safenum._api.transforms.plan import many_axes, one_axis, trigonometric
from safenum._arithmetic.levels import Accuracy
from safenum._kernels.transforms.lengths import next_smooth

Axes = Sequence[int] | int | None


@public("safenum.scipy.fft")
def dct(
    x: ArrayLike,
    type: int = 2,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    orthogonalize: bool | None = None,
    *,
    accuracy: Accuracy = "high",
) -> jax.Array:
    """The discrete cosine transform. Type 2 is y[k] = 2 sum_j x[j] cos(pi k (2j + 1) / 2n).

    Args:
        x: The input. The parts of a complex one are transformed separately.
        type: 1, 2, 3 or 4, as SciPy defines them.
        n: The length to crop `x` to, or to pad it to with zeros.
        axis: The axis to transform.
        norm: "backward" (the default) scales the inverse, "forward" the forward transform, and
            "ortho" both alike.
        overwrite_x: Accepted for SciPy's sake, and ignored.
        workers: The same.
        orthogonalize: Weight the end points so that the matrix is orthogonal up to its scale.
            The default is true for "ortho" only.
        accuracy: As for `safenum.numpy.fft.fft`.
    """
    s, axes = one_axis(n, axis)
    return trigonometric("dct", x, type, s, axes, norm, orthogonalize, accuracy)


@public("safenum.scipy.fft")
def idct(
    x: ArrayLike,
    type: int = 2,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    orthogonalize: bool | None = None,
    *,
    accuracy: Accuracy = "high",
) -> jax.Array:
    """The inverse of `dct` with the same arguments."""
    s, axes = one_axis(n, axis)
    return trigonometric("idct", x, type, s, axes, norm, orthogonalize, accuracy)


@public("safenum.scipy.fft")
def dst(
    x: ArrayLike,
    type: int = 2,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    orthogonalize: bool | None = None,
    *,
    accuracy: Accuracy = "high",
) -> jax.Array:
    """The discrete sine transform, with the arguments of `dct`.

    Type 2 is y[k] = 2 sum_j x[j] sin(pi (k + 1) (2j + 1) / 2n).
    """
    s, axes = one_axis(n, axis)
    return trigonometric("dst", x, type, s, axes, norm, orthogonalize, accuracy)


@public("safenum.scipy.fft")
def idst(
    x: ArrayLike,
    type: int = 2,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    orthogonalize: bool | None = None,
    *,
    accuracy: Accuracy = "high",
) -> jax.Array:
    """The inverse of `dst` with the same arguments."""
    s, axes = one_axis(n, axis)
    return trigonometric("idst", x, type, s, axes, norm, orthogonalize, accuracy)


@public("safenum.scipy.fft")
def dctn(
    x: ArrayLike,
    type: int = 2,
    s: Axes = None,
    axes: Axes = None,
    norm: str | None = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    orthogonalize: bool | None = None,
    *,
    accuracy: Accuracy = "high",
) -> jax.Array:
    """`dct` over any number of axes, rounded once. -1 in `s` keeps the length of an axis."""
    s, axes = many_axes(s, axes)
    return trigonometric("dct", x, type, s, axes, norm, orthogonalize, accuracy)


@public("safenum.scipy.fft")
def idctn(
    x: ArrayLike,
    type: int = 2,
    s: Axes = None,
    axes: Axes = None,
    norm: str | None = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    orthogonalize: bool | None = None,
    *,
    accuracy: Accuracy = "high",
) -> jax.Array:
    """The inverse of `dctn`."""
    s, axes = many_axes(s, axes)
    return trigonometric("idct", x, type, s, axes, norm, orthogonalize, accuracy)


@public("safenum.scipy.fft")
def dstn(
    x: ArrayLike,
    type: int = 2,
    s: Axes = None,
    axes: Axes = None,
    norm: str | None = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    orthogonalize: bool | None = None,
    *,
    accuracy: Accuracy = "high",
) -> jax.Array:
    """`dst` over any number of axes, rounded once. -1 in `s` keeps the length of an axis."""
    s, axes = many_axes(s, axes)
    return trigonometric("dst", x, type, s, axes, norm, orthogonalize, accuracy)


@public("safenum.scipy.fft")
def idstn(
    x: ArrayLike,
    type: int = 2,
    s: Axes = None,
    axes: Axes = None,
    norm: str | None = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    orthogonalize: bool | None = None,
    *,
    accuracy: Accuracy = "high",
) -> jax.Array:
    """The inverse of `dstn`."""
    s, axes = many_axes(s, axes)
    return trigonometric("idst", x, type, s, axes, norm, orthogonalize, accuracy)


@public("safenum.scipy.fft")
def next_fast_len(target: int, real: bool = False) -> int:
    """The least fast length from `target` up: as in SciPy, 11-smooth, or 5-smooth if `real`."""
    if (target := static_int("target", target)) < 0:
        raise ValueError(f"the target length must be positive, got {target}.")
    return next_smooth(target, 5 if real else 11) if target else 0
