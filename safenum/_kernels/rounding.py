"""Rounding into a narrower format, in integer arithmetic on the bit pattern.

No floating-point instruction touches the value, so nothing is flushed or rounded twice.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from safenum._guards.pin import to_bits, unsigned_like
from safenum._kernels.formats import Format

_SIGN = np.uint32(1 << 31)


class Pattern(NamedTuple):
    """The uint32 words of a float32, or of a float64 if there is a low one."""

    hi: Any
    lo: Any = None

    @property
    def fraction_bits(self) -> int:
        """How many lie in the high word."""
        return 23 if self.lo is None else 20

    @property
    def bias(self) -> int:
        return 127 if self.lo is None else 1023


def pattern_of(x: jax.Array) -> Pattern:
    """The pattern of the same number as a float32 or float64."""
    if x.dtype == np.float64:
        bits = to_bits(x)
        return Pattern((bits >> 32).astype(np.uint32), bits.astype(np.uint32))
    if x.dtype == jnp.bfloat16:  # a cast would flush subnormals
        return Pattern(to_bits(x).astype(np.uint32) << 16)
    return Pattern(to_bits(x.astype(np.float32)))


class Truncated(NamedTuple):
    """A magnitude that lies `fraction` / 2^32 of the way from `code` to the next code.

    `sticky` marks those that lie a little further. Codes go on past the largest finite one.
    """

    code: jax.Array
    fraction: jax.Array
    sticky: jax.Array


def truncate(x: Pattern, target: Format) -> Truncated:
    """Cut |x| after the target's last bit.

    Taking the difference of the biases off the exponent field leaves the target's code in the
    upper bits. Where the field has too little to give, the result is subnormal and the cut moves
    up by the rest.
    """
    hi = x.hi & ~_SIGN
    cut: Any = np.int32(x.fraction_bits - target.fraction_bits)
    if rebias := x.bias - target.bias:
        field = (hi >> x.fraction_bits).astype(np.int32)
        given = jnp.clip(field - 1, 0, rebias)
        # An exponent that is out of range anyway must not be shifted out of the word.
        excess = jnp.maximum(field - rebias - (target.largest >> target.fraction_bits) - 1, 0)
        hi = hi - ((given + excess).astype(np.uint32) << x.fraction_bits)
        cut = cut + (rebias - given)
    code, fraction = _shifted(hi, cut), _shifted(hi, cut - 32)
    sticky = _any_below(hi, cut - 32)
    if x.lo is not None:
        code, fraction = code | _shifted(x.lo, cut + 32), fraction | _shifted(x.lo, cut)
        sticky |= _any_below(x.lo, cut)
    return Truncated(code, fraction, sticky)


def _shifted(word: jax.Array, right: Any) -> jax.Array:
    """floor(word / 2^right) mod 2^32, for either sign. XLA defines a shift past 31 as giving 0."""
    return (word >> right.astype(np.uint32)) | (word << (-right).astype(np.uint32))


def _any_below(word: jax.Array, position: Any) -> jax.Array:
    return (word << jnp.clip(32 - position, 0, 32).astype(np.uint32)) != 0


def round_pattern(x: Pattern, bits: jax.Array | None, target: Format, saturate: bool) -> jax.Array:
    """Round up in magnitude where bits / 2^32 plus the discarded fraction reaches 1.

    Without bits, and past the largest finite number, round to nearest with ties to even.
    """
    return encode(x, rounded_code(truncate(x, target), bits, target), target, saturate)


def rounded_code(value: Truncated, bits: jax.Array | None, target: Format) -> jax.Array:
    code, fraction, sticky = value
    up = (fraction | sticky.astype(np.uint32) | (code & 1)) > _SIGN
    if bits is not None:
        up = jnp.where(code < np.uint32(target.largest), fraction > ~bits, up)
    return code + up.astype(np.uint32)


def encode(x: Pattern, code: jax.Array, target: Format, saturate: bool) -> jax.Array:
    """The number with the magnitude `code` and the sign of `x`, or NaN if `x` is NaN."""
    largest = np.uint32(target.largest)
    code = jnp.where(code > largest, largest if saturate else np.uint32(target.overflow), code)
    sign = (x.hi & _SIGN) >> (32 - target.width)
    if not target.has_negative_zero:
        sign = jnp.where(code == 0, code, sign)
    magnitude = x.hi & ~_SIGN
    if x.lo is not None:
        magnitude |= (x.lo != 0).astype(np.uint32)
    is_nan = magnitude > np.uint32((2 * x.bias + 1) << x.fraction_bits)
    code = jnp.where(is_nan, np.uint32(target.nan), code) | sign
    return lax.bitcast_convert_type(code.astype(unsigned_like(target.dtype)), target.dtype)
