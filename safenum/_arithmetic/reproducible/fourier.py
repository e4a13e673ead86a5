"""The FFT of complex doubles, in an order that depends on the length alone.

It is Pease's, of radix 2, and Bluestein's convolution for other lengths, as in `pairs/fourier.py`.
"""

from __future__ import annotations

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from safenum._compat.compiler import repeat
from safenum._numbers.roots_of_unity import cos_sin


def fft(x: Array, *, fft_type: Any, fft_lengths: tuple[int, ...], **_: Any) -> Array:
    """JAX's `fft` operation. An inverse is the conjugate of the conjugate's transform."""
    kind, n, z = fft_type.name, fft_lengths[-1], x.astype(complex)
    z = jnp.conj(z) if kind.startswith("I") else z
    z = _dft(z)[..., : n // 2 + 1] if kind == "RFFT" else z
    for axis in range(-len(fft_lengths), -1):
        z = _dft(z.swapaxes(axis, -1)).swapaxes(axis, -1)
    if kind == "IRFFT":
        z = jnp.concatenate([z, jnp.conj(z[..., (n - 1) // 2 : 0 : -1])], -1)
    z = z if kind == "RFFT" else _dft(z)
    if kind.startswith("I"):
        real, imag = (part / float(math.prod(fft_lengths)) for part in (z.real, -z.imag))
        return real if kind == "IRFFT" else lax.complex(real, imag)
    return z


def _roots(k: np.ndarray, period: int) -> Array:
    cos, sin = cos_sin(-k, period)
    return lax.complex(jnp.array(cos.hi), jnp.array(sin.hi))


def _dft(z: Array) -> Array:
    if not (n := z.shape[-1]) & (n - 1):
        return _pease(z)
    size, j = 1 << (2 * n - 2).bit_length(), np.arange(n)
    chirp, wrapped = _roots(j**2, 2 * n), np.minimum(k := np.arange(size), size - k)
    kernel = jnp.where(wrapped < n, jnp.conj(chirp)[np.minimum(wrapped, n - 1)], 0)
    padded = jnp.pad(z * chirp, [(0, 0)] * (z.ndim - 1) + [(0, size - n)])
    return _pease(_pease(padded) * (_pease(kernel) * (1 / size)))[..., -j % size] * chirp


def _pease(z: Array) -> Array:
    half, count = z.shape[-1] // 2, z.shape[-1].bit_length() - 1
    if not count:
        return z
    roots = _roots(np.arange(half), 2 * half)

    def stage(i: Array, z: Array) -> Array:
        a, b = z[..., :half], z[..., half:]
        turned = (a - b) * roots[lax.iota(np.int32, half) >> i << i]
        return jnp.stack([a + b, turned], -1).reshape(z.shape)

    return repeat(count, stage, z)[..., np.arange(2 * half).reshape([2] * count).T.ravel()]
