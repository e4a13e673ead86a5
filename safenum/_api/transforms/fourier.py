"""The Fourier transforms of `safenum.numpy.fft`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
from jax.typing import ArrayLike

from safenum._api.arguments import array_or_list
from safenum._api.public import signature_of
from safenum._api.transforms.plan import fourier, many_axes, one_axis, two_axes
from safenum._arithmetic.levels import Accuracy

__all__ = [
    "fft", "fft2", "fftn", "hfft", "ifft", "ifft2", "ifftn", "ihfft", "irfft", "irfft2", "irfftn",
    "rfft", "rfft2", "rfftn",
]  # fmt: skip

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
    return fourier("fft", one_axis, a, norm, accuracy, n=n, axis=axis)


@signature_of(fft)
def ifft(**given: Any) -> jax.Array:
    """The inverse of `fft`, with the same arguments. It divides by n exactly, on any backend."""
    return fourier("ifft", one_axis, **given)


@signature_of(fft)
def rfft(**given: Any) -> jax.Array:
    """Bins 0 to n // 2 of the `fft` of real input."""
    return fourier("rfft", one_axis, **given)


@signature_of(fft)
def irfft(**given: Any) -> jax.Array:
    """The inverse of `rfft`: n real values, by default 2 (m - 1) of them from m bins.

    As in NumPy, the imaginary parts of bin 0 and, for even n, bin n / 2 do not count.
    """
    return fourier("irfft", one_axis, **given)


@signature_of(fft)
def hfft(**given: Any) -> jax.Array:
    """The real spectrum of a Hermitian signal, given by its first half."""
    return fourier("hfft", one_axis, **given)


@signature_of(fft)
def ihfft(a: ArrayLike, **given: Any) -> jax.Array:
    """The inverse of `hfft`."""
    return fourier("ihfft", one_axis, array_or_list(a), **given)  # JAX takes a list only here


def fftn(
    a: ArrayLike,
    s: Axes = None,
    axes: Axes = None,
    norm: str | None = None,
    *,
    accuracy: Accuracy = "high",
) -> jax.Array:
    """`fft` over any number of axes, rounded once. -1 in `s` keeps the length of an axis."""
    return fourier("fft", many_axes, a, norm, accuracy, s=s, axes=axes)


@signature_of(fftn)
def ifftn(**given: Any) -> jax.Array:
    """The inverse of `fftn`."""
    return fourier("ifft", many_axes, **given)


@signature_of(fftn)
def rfftn(**given: Any) -> jax.Array:
    """`fftn` of real input, with half the bins of the last of `axes`."""
    return fourier("rfft", many_axes, **given)


@signature_of(fftn)
def irfftn(**given: Any) -> jax.Array:
    """The inverse of `rfftn`. As in NumPy, `irfft` over the last of `axes` comes last."""
    return fourier("irfft", many_axes, **given)


def fft2(
    a: ArrayLike,
    s: Axes = None,
    axes: Axes = (-2, -1),
    norm: str | None = None,
    *,
    accuracy: Accuracy = "high",
) -> jax.Array:
    """`fftn` over two axes."""
    return fourier("fft", two_axes, a, norm, accuracy, s=s, axes=axes)


@signature_of(fft2)
def ifft2(**given: Any) -> jax.Array:
    """`ifftn` over two axes."""
    return fourier("ifft", two_axes, **given)


@signature_of(fft2)
def rfft2(**given: Any) -> jax.Array:
    """`rfftn` over two axes."""
    return fourier("rfft", two_axes, **given)


@signature_of(fft2)
def irfft2(**given: Any) -> jax.Array:
    """`irfftn` over two axes."""
    return fourier("irfft", two_axes, **given)
