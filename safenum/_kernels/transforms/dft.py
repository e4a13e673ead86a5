"""The forward, unscaled DFT: the only transform that is asked of the backend.

The GPU's inverses multiply by their own 1/n, which was a float32 even in a complex128 transform
before JAX 0.4.34, and cuFFT's real inverse misreads a spectrum whose DC or Nyquist bin is not real.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from safenum._arithmetic.formulas import fourier
from safenum._kernels.transforms.bluestein import split_dft
from safenum._kernels.transforms.lengths import is_smooth
from safenum._kernels.transforms.stage import take
from safenum._numbers.complex import Complex, by_parts
from safenum._numbers.pair import Pair, moved
from safenum._numbers.scaling import exponent_of, largest_part, power_of_two
from safenum._tracing.dtypes import is_double

_MAX_BACKEND_AXES = 3
_LARGEST_DIRECT_RADIX = 134  # of the CPU's real FFT; larger primes go through a convolution


def dft(x: Any, rank: int = 1) -> Any:
    """The DFT of an array or pair over its last `rank` axes.

    For real `x`, bins 0 to n/2 of the last axis only.
    """
    n, is_real = x.shape[-1], x.dtype.kind != "c"
    if isinstance(x, Pair):
        # As a matrix: where JAX 0.10 gathers a sharded batch, it can give the FFT a wrong layout.
        rows = moved(lambda word: word.reshape(-1, n), as_complex(by_parts(Pair.normalised, x)))
        y = (split_dft if is_double(x.dtype) else _by_pease)(rows)
        y = moved(lambda word: word.reshape(x.shape), y)
        return dft_before(moved(lambda w: w[..., : n // 2 + 1], y) if is_real else y, rank - 1, 1)
    if is_real and not is_smooth(n, _LARGEST_DIRECT_RADIX):
        return dft_before(_by_symmetry(x), rank - 1, 1)
    inner = min(rank, _MAX_BACKEND_AXES)
    y = lax.fft(x, "rfft" if is_real else "fft", x.shape[-inner:])
    return dft_before(y, rank - inner, inner)


def _by_pease(x: Pair) -> Pair:
    """In float32 words, the backend's FFT is too coarse to convolve useful integers exactly."""
    z = fourier.dft(Complex(moved(lax.real, x), moved(lax.imag, x)), lambda z: z)
    return moved(lax.complex, *(part.normalised() for part in z))


def dft_before(x: Any, rank: int, skipped: int) -> Any:
    """The DFT of complex `x` over the `rank` axes that precede its last `skipped`."""
    if rank == 0:
        return x
    axes, last = range(-rank - skipped, -skipped), range(-rank, 0)
    return moveaxis(dft(moveaxis(x, axes, last), rank), last, axes)


def rows_apart(transform: Callable[[Any], Any], axes: tuple[int, ...], x: Any) -> Any:
    """Stops a huge or non-finite row reaching the others, as cuFFT may transform rows together.

    Each row is scaled to about 1. One that is not finite goes in as zeros, and comes out as NaN.
    """
    if all(n == 1 for i, n in enumerate(x.shape) if i - x.ndim not in axes):
        return transform(x)
    sizes = largest_part(x.hi if isinstance(x, Pair) else x)
    largest = jnp.max(sizes, axes, keepdims=True, initial=0)

    def rescaled(x: Any, sign: int, otherwise: float) -> Any:
        factor = power_of_two(sign * exponent_of(largest), largest.dtype)
        scale = partial(by_parts, lambda w: jnp.where(jnp.isfinite(largest), w * factor, otherwise))
        return moved(scale, x)

    return rescaled(transform(rescaled(x, -1, 0)), 1, np.nan)


def moveaxis(x: Any, source: Any, destination: Any) -> Any:
    return moved(lambda word: jnp.moveaxis(word, source, destination), x)


def as_complex(x: Any) -> Any:
    return x if x.dtype.kind == "c" else moved(lambda w: lax.complex(w, jnp.zeros_like(w)), x)


def _by_symmetry(x: jax.Array) -> jax.Array:
    """The half spectrum as the mean of each bin and its mirror image's conjugate.

    At these lengths the backend computes both anyway, with independent errors, and its real FFT
    throws one away. The mean has 1/sqrt 2 of the error.
    """
    n = x.shape[-1]
    k = np.arange(n // 2 + 1)
    y = dft(as_complex(x))
    bins, mirror = take(y, k), take(y, -k % n)
    return lax.complex(bins.real / 2 + mirror.real / 2, bins.imag / 2 - mirror.imag / 2)
