"""A DFT done wholly in pairs of floats, for platforms whose widest word is a float32.

There the backend's FFT is too coarse to convolve integers of any useful size exactly. This is
Pease's radix-2 FFT ("An adaptation of the fast Fourier transform for parallel processing", 1968),
whose stages all have one shape and so make one short loop. Other lengths go through Bluestein's
convolution. The normwise error is within 64 u^2 log2(4n).
"""

from __future__ import annotations

from operator import add, itemgetter, sub
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from safenum._compat.compiler import repeat
from safenum._kernels.transforms.stage import take
from safenum._numbers.complex import Complex, on_parts
from safenum._numbers.pair import Pair, wordwise
from safenum._numbers.roots_of_unity import cos_sin
from safenum._numbers.table_cache import cached
from safenum._numbers.tables import Table


def pair_dft(x: Pair) -> Pair:
    """The DFT of complex `x` along its last axis."""
    n = x.shape[-1]
    z = Complex(*(wordwise(part, x.dense()) for part in (lax.real, lax.imag)))
    if n & (n - 1) == 0:
        return wordwise(lax.complex, *_radix_2(z))
    chirp, spectrum = (_constant(tables, z.real) for tables in _bluestein_tables(n))
    size = spectrum.real.shape[-1]
    padding = [(0, 0)] * (x.ndim - 1) + [(0, size - n)]
    z = _radix_2(jax.tree.map(lambda word: jnp.pad(word, padding), z.times(chirp)))
    z = on_parts(lambda part: take(part, -np.arange(n) % size), _radix_2(z.times(spectrum)))
    return wordwise(lax.complex, *z.times(chirp))


def _radix_2(z: Complex) -> Complex:
    n = z.real.shape[-1]
    stages = n.bit_length() - 1
    if stages == 0:
        return z
    roots = _constant(_roots(n), z.real)

    def stage(s: Any, z: Complex) -> Complex:
        a, b = (
            jax.tree.map(itemgetter(half), z)
            for half in (np.s_[..., : n // 2], np.s_[..., n // 2 :])
        )
        index = lax.iota(np.int32, n // 2) >> s << s
        twiddles = jax.tree.map(lambda word: jnp.take(word, index, -1, mode="clip"), roots)
        even, odd = on_parts(add, a, b), on_parts(sub, a, b).times(twiddles)
        return jax.tree.map(lambda u, v: jnp.stack([u, v], -1).reshape(z.real.shape), even, odd)

    z = repeat(stages, stage, z)
    reversed_bits = np.arange(n).reshape((2,) * stages).T.ravel()
    return on_parts(lambda part: take(part, reversed_bits), z)


def _constant(tables: tuple[Table, Table], like: Pair) -> Complex:
    pairs = (Pair.of_table(table[(None,) * (like.ndim - 1)], like.dtype) for table in tables)
    return jax.tree.map(jnp.asarray, Complex(*pairs))


@cached
def _roots(n: int) -> tuple[Table, Table]:
    return cos_sin(-np.arange(n // 2), n)


@cached
def _bluestein_tables(n: int) -> tuple[tuple[Table, Table], tuple[Table, Table]]:
    """The host's float64 FFT is finer than a pair of float32 words."""
    j, size = np.arange(n), 1 << (2 * n - 2).bit_length()
    cos, sin = cos_sin(j * j, 2 * n)
    wrapped = np.zeros(size, np.complex128)
    wrapped[j] = wrapped[-j] = cos.hi + 1j * sin.hi
    spectrum = np.fft.fft(wrapped) / size
    return (cos, -sin), (Table.exactly(spectrum.real), Table.exactly(spectrum.imag))
