"""Numbers as unsigned words, which no backend flushes. Only `LongPattern` needs 64-bit types."""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from safenum._guards.pin import cast, to_bits

SIGN = np.uint32(1 << 31)


class _Words(NamedTuple):
    hi: Any
    lo: Any = None


class Pattern(_Words):
    """The bits of a float32, and perhaps a low word that lengthens its fraction."""

    fraction_bits = 23  # how many lie in the high word
    bias = 127

    @property
    def word(self) -> Any:
        """The scalar type of both words."""
        return self.hi.dtype.type

    @property
    def width(self) -> int:
        return 8 * self.hi.dtype.itemsize

    @property
    def sign(self) -> np.unsignedinteger:
        return self.word(1 << (self.width - 1))

    @property
    def infinity(self) -> np.unsignedinteger:
        """The high word of +Inf."""
        return self.word((2 * self.bias + 1) << self.fraction_bits)

    def is_nan(self) -> jax.Array:
        magnitude = self.hi & ~self.sign
        if self.lo is not None:
            magnitude |= (self.lo != 0).astype(self.word)
        return magnitude > self.infinity


class DoublePattern(Pattern):
    """The bits of a float64."""

    fraction_bits = 20
    bias = 1023


class LongPattern(DoublePattern):
    """The bits of a float64 in one uint64, and a low word that lengthens its fraction."""

    fraction_bits = 52


def pattern_of(x: Any) -> Pattern:
    """The same number as a float32 or float64. A NumPy float64 is split on the host."""
    if isinstance(x, Pattern):
        return x
    if x.dtype == np.float64:
        bits = to_bits(x) if isinstance(x, jax.Array) else x.view(np.uint64)
        return DoublePattern((bits >> np.uint64(32)).astype(np.uint32), bits.astype(np.uint32))
    if x.dtype == jnp.bfloat16:  # no backend can flush a shift
        return Pattern(to_bits(x).astype(np.uint32) << 16)
    if jnp.finfo(x.dtype).bits == 8:  # `pin` skips these; a select on the bits stops cast deletion
        bits = to_bits(x)
        x = lax.bitcast_convert_type(jnp.where(bits == 0, np.uint8(0), bits), x.dtype)
    return Pattern(to_bits(cast(x, np.float32)))


def as_float(n: Any, fraction_bits: int) -> Any:
    """Floats whose nearest numbers with `fraction_bits` <= 23 are those of the integers `n`.

    An integer too long for the float loses its last bits by rounding to odd, after which rounding
    to a format two bits shorter is as good as rounding once (Boldo and Melquiond, "Emulation of
    FMA and correctly rounded sums: proved algorithms using rounding to odd", 2008).
    """
    dtype, precision = (np.float64, 53) if n.dtype.itemsize == 8 else (np.float32, 24)
    excess = 8 * n.dtype.itemsize - precision
    if excess <= 0 or fraction_bits + 1 == precision:
        return n.astype(dtype)
    mask = n.dtype.type((1 << excess) - 1)
    odd = (n | ((n & mask) + mask)) & ~mask
    where: Any = jnp.where if isinstance(n, jax.Array) else np.where
    return where(abs(n.astype(dtype)) < 2.0**precision, n, odd).astype(dtype)


def shifted(word: jax.Array, right: Any) -> jax.Array:
    """floor(word / 2^right) in the word's type, for either sign. XLA gives 0 for a long shift."""
    return (word >> right.astype(word.dtype)) | (word << (-right).astype(word.dtype))


def any_below(word: jax.Array, position: Any) -> jax.Array:
    """Whether a shift to the right by `position` would drop a one."""
    width = 8 * word.dtype.itemsize
    return (word << jnp.clip(width - position, 0, width).astype(word.dtype)) != 0


def shifted_pair(hi: jax.Array, lo: Any, right: Any) -> tuple[jax.Array, jax.Array, jax.Array]:
    """`shifted` for a number of two words, and `any_below`. A low word of None is zero."""
    width = 8 * hi.dtype.itemsize
    upper, lower = shifted(hi, right), shifted(hi, right - width)
    lost = any_below(hi, right - width)
    if lo is None:
        return upper, lower, lost
    upper, lower = upper | shifted(lo, right + width), lower | shifted(lo, right)
    return upper, lower, lost | any_below(lo, right)
