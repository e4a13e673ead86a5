"""Stands in for `jax.scipy.fft`, with SciPy's fuller signatures. See `docs/transforms.md`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import jax
import jax.scipy.fft
from jax.typing import ArrayLike

from safenum._faces.arguments import Accuracy, static_int
from safenum._faces.forward import forward
from safenum._faces.scipy_backend import Backend
from safenum._faces.transforms import many_axes, one_axis, trigonometric
from safenum._kernels.transforms.lengths import next_smooth

Axes = Sequence[int] | int | None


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
    name = "safenum.scipy.fft.dct"
    s, axes = one_axis(name, n, axis)
    return trigonometric(name, x, "dct", type, s, axes, norm, orthogonalize, accuracy, False)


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
    name = "safenum.scipy.fft.idct"
    s, axes = one_axis(name, n, axis)
    return trigonometric(name, x, "dct", type, s, axes, norm, orthogonalize, accuracy, True)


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
    name = "safenum.scipy.fft.dst"
    s, axes = one_axis(name, n, axis)
    return trigonometric(name, x, "dst", type, s, axes, norm, orthogonalize, accuracy, False)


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
    name = "safenum.scipy.fft.idst"
    s, axes = one_axis(name, n, axis)
    return trigonometric(name, x, "dst", type, s, axes, norm, orthogonalize, accuracy, True)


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
    name = "safenum.scipy.fft.dctn"
    s, axes = many_axes(name, s, axes)
    return trigonometric(name, x, "dct", type, s, axes, norm, orthogonalize, accuracy, False)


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
    name = "safenum.scipy.fft.idctn"
    s, axes = many_axes(name, s, axes)
    return trigonometric(name, x, "dct", type, s, axes, norm, orthogonalize, accuracy, True)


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
    name = "safenum.scipy.fft.dstn"
    s, axes = many_axes(name, s, axes)
    return trigonometric(name, x, "dst", type, s, axes, norm, orthogonalize, accuracy, False)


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
    name = "safenum.scipy.fft.idstn"
    s, axes = many_axes(name, s, axes)
    return trigonometric(name, x, "dst", type, s, axes, norm, orthogonalize, accuracy, True)


def next_fast_len(target: int, real: bool = False) -> int:
    """The least fast length from `target` up: as in SciPy, 11-smooth, or 5-smooth if `real`."""
    name = "safenum.scipy.fft.next_fast_len"
    if (target := static_int(name, "target", target)) < 0:
        raise ValueError(f"{name}: the target length must be positive, got {target}.")
    return next_smooth(target, 5 if real else 11) if target else 0


backend = Backend()
"""Pass it to `scipy.fft.set_backend`, or pass `backend(accuracy="highest")`."""

if not TYPE_CHECKING:
    forward(
        globals(), jax.scipy.fft, own=["backend", "dst", "dstn", "idst", "idstn", "next_fast_len"]
    )
