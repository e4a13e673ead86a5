"""Stands in for `jax.numpy.fft`. Names that are not defined here are JAX's own.

At the default accuracy, results of up to 32 bits are computed in float64 and rounded once, with
x64 on or off. The error bound is normwise. See `docs/transforms.md`.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import jax
from jax.typing import ArrayLike

from safenum._faces.arguments import Accuracy
from safenum._faces.forward import forward
from safenum._faces.transforms import fourier, one_axis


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
            "fast" stays in working precision.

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


if TYPE_CHECKING:
    from jax.numpy.fft import (  # noqa: F401
        fft2,
        fftfreq,
        fftn,
        fftshift,
        hfft,
        ifft2,
        ifftn,
        ifftshift,
        ihfft,
        irfft2,
        irfftn,
        rfft2,
        rfftfreq,
        rfftn,
    )
else:
    forward(globals(), jax.numpy.fft)
