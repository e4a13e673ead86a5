"""The cosine and sine transforms of `safenum.scipy.fft`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
from jax.typing import ArrayLike

from safenum._api.arguments import static_int
from safenum._api.public import signature_of
from safenum._api.transforms.plan import many_axes, one_axis, trigonometric
from safenum._arithmetic.levels import Accuracy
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
    return trigonometric("dct", one_axis, x, type, norm, orthogonalize, accuracy, n=n, axis=axis)


@signature_of(dct)
def idct(**given: Any) -> jax.Array:
    """The inverse of `dct` with the same arguments."""
    return trigonometric("idct", one_axis, **given)


@signature_of(dct)
def dst(**given: Any) -> jax.Array:
    """The discrete sine transform, with the arguments of `dct`.

    Type 2 is y[k] = 2 sum_j x[j] sin(pi (k + 1) (2j + 1) / 2n).
    """
    return trigonometric("dst", one_axis, **given)


@signature_of(dct)
def idst(**given: Any) -> jax.Array:
    """The inverse of `dst` with the same arguments."""
    return trigonometric("idst", one_axis, **given)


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
    return trigonometric("dct", many_axes, x, type, norm, orthogonalize, accuracy, s=s, axes=axes)


@signature_of(dctn)
def idctn(**given: Any) -> jax.Array:
    """The inverse of `dctn`."""
    return trigonometric("idct", many_axes, **given)


@signature_of(dctn)
def dstn(**given: Any) -> jax.Array:
    """`dst` over any number of axes, rounded once. -1 in `s` keeps the length of an axis."""
    return trigonometric("dst", many_axes, **given)


@signature_of(dctn)
def idstn(**given: Any) -> jax.Array:
    """The inverse of `dstn`."""
    return trigonometric("idst", many_axes, **given)


def next_fast_len(target: int, real: bool = False) -> int:
    """The least fast length from `target` up: as in SciPy, 11-smooth, or 5-smooth if `real`."""
    if (target := static_int("target", target)) < 0:
        raise ValueError(f"the target length must be positive, got {target}.")
    return next_smooth(target, 5 if real else 11) if target else 0
