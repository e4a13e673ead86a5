"""Stands in for `jax.scipy.fft`, with SciPy's fuller signatures. See `docs/transforms.md`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import jax
import jax.scipy.fft
from jax.typing import ArrayLike

from safenum._faces.arguments import Accuracy
from safenum._faces.forward import forward
from safenum._faces.transforms import one_axis, trigonometric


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
    """The discrete cosine transform. Type 2 is y[k] = 2 sum_j x[j] cos(pi k (2j + 1) / 2n)."""
    name = "safenum.scipy.fft.dct"
    s, axes = one_axis(name, n, axis)
    return trigonometric(name, x, type, s, axes, norm, orthogonalize, accuracy, inverse=False)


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
    return trigonometric(name, x, type, s, axes, norm, orthogonalize, accuracy, inverse=True)


if TYPE_CHECKING:
    from jax.scipy.fft import dctn, idctn  # noqa: F401
else:
    forward(globals(), jax.scipy.fft)
