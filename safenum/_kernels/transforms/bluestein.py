"""A float64 DFT with 9 to 23 extra bits, for four ordinary FFTs.

Bluestein ("A linear filtering approach to the computation of discrete Fourier transform", 1970)
writes the DFT as y = c ((c x) * conj c), a convolution between two products with a chirp c. Both
factors of the convolution are scaled and split into Gaussian integers and a remainder. The
convolution of the integers is itself integers, and an FFT gives it exactly once rounded. The
other terms are 2^-bits as large, and so is their error. `docs/transforms.md` has the bound.

Every operation here is either exact or confined to a remainder, so FMA does no harm.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from safenum._guards.pin import pin
from safenum._kernels.transforms.lengths import is_smooth, next_smooth
from safenum._numbers.complex import by_parts, scaled
from safenum._numbers.pair import Pair, moved
from safenum._numbers.roots_of_unity import cos_sin
from safenum._numbers.scaling import exponent_of, power_of_two
from safenum._numbers.table_cache import cached
from safenum._numbers.tables import Table
from safenum._numbers.two_sum import two_sum

MAX_LENGTH = 2**26

_CHIRP_BITS = 25  # times integers below 2^26, a complex product still fits in 53 bits


class _Tables(NamedTuple):
    chirp_head: np.ndarray
    chirp_tail: np.ndarray
    spectrum_head: np.ndarray
    spectrum_tail: np.ndarray


def convolution_length(n: int) -> int:
    """The chirp has period n, so a length that the backend likes needs no padding."""
    return n if is_smooth(n, 5) else next_smooth(2 * n - 1, 3)


def head_bits(n: int) -> int:
    """The most bits for which the convolution of the integers is sure to be off by under 1/2.

    Percival ("Rapid multiplication modulo the sum and difference of highly composite numbers",
    2003) bounds that error by (3 (2 + sqrt 5) log2 L + sqrt 5) u ||a|| ||b||, to first order.
    Here each factor has an RMS of at most 2^bits + 2, which the 13 and the 8 leave room for.
    """
    size = convolution_length(n)
    norms = math.sqrt(n * min(size, 2 * n - 1))
    return int((52 - math.log2((13 * math.log2(size) + 8) * norms)) / 2)


def split_dft(x: Pair) -> Pair:
    """The DFT along the last axis, for complex `x` whose squares do not overflow."""
    n = x.shape[-1]
    size, bits = convolution_length(n), head_bits(n)
    c1, c2, b1, b2 = (table[(None,) * (x.ndim - 1)] for table in _tables(n))

    # Scale each row to an RMS below 2^bits. A row of zeros stays zeros.
    mean_square = jnp.sum(x.hi.real**2 + x.hi.imag**2, -1, keepdims=True) * (1 / n)
    exponent = bits - 1 - (exponent_of(mean_square) >> 1)
    x = moved(lambda word: scaled(word, power_of_two(exponent, mean_square.dtype)), x)

    whole = _to_integers(x.hi)
    fraction = x.hi - whole if x.lo is None else (x.hi - whole) + x.lo
    chirped = whole * c1
    head = _to_integers(chirped)
    tail = (chirped - head) + (whole * c2 + fraction * (c1 + c2))

    padding = [(0, 0)] * (x.ndim - 1) + [(0, size - n)]
    a1, a2 = (lax.fft(jnp.pad(a, padding), "fft", (size,)) for a in (head, tail))
    exact, rest = (
        jnp.conj(lax.fft(jnp.conj(spectrum), "fft", (size,))[..., :n])
        for spectrum in (a1 * b1, a1 * b2 + a2 * (b1 + b2))
    )
    exact = _to_integers(exact)

    # No entry exceeds 2^(2 bits + 1) n, so those on this grid have at most 26 bits.
    grid = 2.0 ** max(2 * bits + 1 + (n - 1).bit_length() - 26, 0)
    coarse = scaled(_to_integers(scaled(exact, 1 / grid)), grid)
    big, small = coarse * c1, coarse * c2 + ((exact - coarse) + rest) * (c1 + c2)
    unit = power_of_two(-exponent - bits, mean_square.dtype)
    real, imag = (
        Pair(*two_sum(pin(part(big) * unit), pin(part(small) * unit)))
        for part in (lax.real, lax.imag)
    )
    return moved(lax.complex, real, imag)


def _to_integers(z: jax.Array) -> jax.Array:
    return by_parts(jnp.rint, z)


@cached
def _tables(n: int) -> _Tables:
    """c[j] = exp(-i pi m j^2 / n). With m = n + 1 for odd n, its period is n for every n."""
    size, bits = convolution_length(n), head_bits(n)
    j = np.arange(n)
    cos, sin = cos_sin(j * j % (2 * n) * (n + 1 if n % 2 else 1), 2 * n)
    c1, c2 = _split(cos, -sin, _CHIRP_BITS)
    spectra = []
    for word in _split(cos, sin, bits):
        wrapped = np.zeros(size, np.complex128)
        wrapped[j] = wrapped[-j] = word
        spectra.append(np.fft.fft(wrapped) / size)
    return _Tables(c1 / 2**_CHIRP_BITS, c2 / 2**_CHIRP_BITS, *spectra)


def _split(real: Table, imag: Table, bits: int) -> tuple[np.ndarray, np.ndarray]:
    """2^bits (real + i imag), as Gaussian integers and a remainder."""
    hi, lo = (real.hi + 1j * imag.hi) * 2**bits, (real.lo + 1j * imag.lo) * 2**bits
    head = np.rint(hi)
    return head, (hi - head) + lo
