"""Stands in for `jax.numpy.fft`. Names that are not defined here are JAX's own.

At the default accuracy, results of up to 32 bits are computed in float64 and rounded once, with
x64 on or off. The error bound is normwise. See `docs/transforms.md`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import jax
from jax.typing import ArrayLike

from safenum._faces.arguments import Accuracy
from safenum._faces.forward import forward
from safenum._faces.grids import fftfreq as fftfreq, rfftfreq as rfftfreq
from safenum._faces.transforms import fourier, many_axes, one_axis, two_axes

Axes = Sequence[int] | None


def fft(
    a: ArrayLike,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    *,
    accuracy: Accuracy = "high",
) -> jax.Array:
    """The discrete Fourier transform, y[k] = sum_j a[j] exp(-2 pi i j k / n).

    Args:
        a: The input. Integers and 16-bit floats are read exactly.
        n: The length to crop `a` to, or to pad it to with zeros.
        axis: The axis to transform.
        norm: "backward" (the default) divides the inverse by n, "forward" the forward transform,
            and "ortho" divides both by sqrt(n).
        accuracy: "high" computes a result of up to 32 bits in float64 and rounds it once.
            "highest" also rounds float64 once. "fast" stays in working precision.

    Examples:
        >>> import safenum.numpy as jnp
        >>> complex(jnp.fft.fft(jnp.array([2**24 + 1, 2**24]))[1])
        (1+0j)
    """
    name = "safenum.numpy.fft.fft"
    return fourier(name, a, *one_axis(name, n, axis), norm, accuracy, "full", inverse=False)


def ifft(
    a: ArrayLike,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    *,
    accuracy: Accuracy = "high",
) -> jax.Array:
    """The inverse of `fft`, with the same arguments. It divides by n exactly, on any backend."""
    name = "safenum.numpy.fft.ifft"
    return fourier(name, a, *one_axis(name, n, axis), norm, accuracy, "full", inverse=True)


def rfft(
    a: ArrayLike,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    *,
    accuracy: Accuracy = "high",
) -> jax.Array:
    """Bins 0 to n // 2 of the `fft` of real input."""
    name = "safenum.numpy.fft.rfft"
    return fourier(name, a, *one_axis(name, n, axis), norm, accuracy, "to_half", inverse=False)


def irfft(
    a: ArrayLike,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    *,
    accuracy: Accuracy = "high",
) -> jax.Array:
    """The inverse of `rfft`: n real values, by default 2 (m - 1) of them from m bins.

    As in NumPy, the imaginary parts of bin 0 and, for even n, bin n / 2 do not count.
    """
    name = "safenum.numpy.fft.irfft"
    return fourier(name, a, *one_axis(name, n, axis), norm, accuracy, "from_half", inverse=True)


def hfft(
    a: ArrayLike,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    *,
    accuracy: Accuracy = "high",
) -> jax.Array:
    """The real spectrum of a Hermitian signal, given by its first half."""
    name = "safenum.numpy.fft.hfft"
    return fourier(name, a, *one_axis(name, n, axis), norm, accuracy, "from_half", inverse=False)


def ihfft(
    a: ArrayLike,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    *,
    accuracy: Accuracy = "high",
) -> jax.Array:
    """The inverse of `hfft`."""
    name = "safenum.numpy.fft.ihfft"
    return fourier(name, a, *one_axis(name, n, axis), norm, accuracy, "to_half", inverse=True)


def fftn(
    a: ArrayLike,
    s: Axes = None,
    axes: Axes = None,
    norm: str | None = None,
    *,
    accuracy: Accuracy = "high",
) -> jax.Array:
    """`fft` over any number of axes, rounded once. -1 in `s` keeps the length of an axis."""
    name = "safenum.numpy.fft.fftn"
    return fourier(name, a, *many_axes(name, s, axes), norm, accuracy, "full", inverse=False)


def ifftn(
    a: ArrayLike,
    s: Axes = None,
    axes: Axes = None,
    norm: str | None = None,
    *,
    accuracy: Accuracy = "high",
) -> jax.Array:
    """The inverse of `fftn`."""
    name = "safenum.numpy.fft.ifftn"
    return fourier(name, a, *many_axes(name, s, axes), norm, accuracy, "full", inverse=True)


def rfftn(
    a: ArrayLike,
    s: Axes = None,
    axes: Axes = None,
    norm: str | None = None,
    *,
    accuracy: Accuracy = "high",
) -> jax.Array:
    """`fftn` of real input, with half the bins of the last of `axes`."""
    name = "safenum.numpy.fft.rfftn"
    return fourier(name, a, *many_axes(name, s, axes), norm, accuracy, "to_half", inverse=False)


def irfftn(
    a: ArrayLike,
    s: Axes = None,
    axes: Axes = None,
    norm: str | None = None,
    *,
    accuracy: Accuracy = "high",
) -> jax.Array:
    """The inverse of `rfftn`. As in NumPy, `irfft` over the last of `axes` comes last."""
    name = "safenum.numpy.fft.irfftn"
    return fourier(name, a, *many_axes(name, s, axes), norm, accuracy, "from_half", inverse=True)


def fft2(
    a: ArrayLike,
    s: Axes = None,
    axes: Axes = (-2, -1),
    norm: str | None = None,
    *,
    accuracy: Accuracy = "high",
) -> jax.Array:
    """`fftn` over two axes."""
    name = "safenum.numpy.fft.fft2"
    return fourier(name, a, *two_axes(name, s, axes), norm, accuracy, "full", inverse=False)


def ifft2(
    a: ArrayLike,
    s: Axes = None,
    axes: Axes = (-2, -1),
    norm: str | None = None,
    *,
    accuracy: Accuracy = "high",
) -> jax.Array:
    """`ifftn` over two axes."""
    name = "safenum.numpy.fft.ifft2"
    return fourier(name, a, *two_axes(name, s, axes), norm, accuracy, "full", inverse=True)


def rfft2(
    a: ArrayLike,
    s: Axes = None,
    axes: Axes = (-2, -1),
    norm: str | None = None,
    *,
    accuracy: Accuracy = "high",
) -> jax.Array:
    """`rfftn` over two axes."""
    name = "safenum.numpy.fft.rfft2"
    return fourier(name, a, *two_axes(name, s, axes), norm, accuracy, "to_half", inverse=False)


def irfft2(
    a: ArrayLike,
    s: Axes = None,
    axes: Axes = (-2, -1),
    norm: str | None = None,
    *,
    accuracy: Accuracy = "high",
) -> jax.Array:
    """`irfftn` over two axes."""
    name = "safenum.numpy.fft.irfft2"
    return fourier(name, a, *two_axes(name, s, axes), norm, accuracy, "from_half", inverse=True)


if TYPE_CHECKING:
    from jax.numpy.fft import fftshift as fftshift, ifftshift as ifftshift
else:
    forward(globals(), jax.numpy.fft)
