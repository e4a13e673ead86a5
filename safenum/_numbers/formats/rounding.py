"""Rounding into a narrower format, in integer arithmetic on the bit pattern.

No floating-point instruction rounds the value, so nothing is flushed or rounded twice.
"""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from safenum._guards.pin import to_bits, unsigned_like
from safenum._numbers.formats.format import Format
from safenum._numbers.formats.patterns import Pattern, shifted_pair
from safenum._numbers.scaling import power_of_two


def round_pattern(x: Pattern, bits: jax.Array | None, format: Format, saturate: bool) -> jax.Array:
    return decode(round_to_code(x, bits, format, saturate), format)


def round_to_code(x: Pattern, bits: jax.Array | None, format: Format, saturate: bool) -> jax.Array:
    """Round up in magnitude where bits / 2^32 plus the discarded fraction reaches 1.

    Without bits, and past the largest finite number, round to nearest with ties to even.
    """
    code, fraction, sticky = _truncate(x, format)
    largest = x.word(format.largest)
    up = (fraction | sticky.astype(x.word) | (code & 1)) > x.sign
    if bits is not None:
        up = jnp.where(code < largest, fraction > ~bits, up)
    # Inf, or the NaN that stands for it, has the code after the largest finite number's.
    ceiling = largest if saturate else x.word(format.overflow)
    code = jnp.minimum(code + up.astype(x.word), ceiling)
    code = jnp.where(x.is_nan(), x.word(format.nan), code)
    sign = (x.hi & x.sign) >> (x.width - format.width)
    if format.has_negative_zero:
        return code ^ sign
    return jnp.where(code == 0, code, code | sign)


def _truncate(x: Pattern, format: Format) -> tuple[jax.Array, jax.Array, jax.Array]:
    """|x| as a code, the next word of bits, and whether any further bit is set.

    Taking the difference of the biases off the exponent field leaves the format's code in the
    upper bits. Where the field has too little to give, the result is subnormal and the cut moves
    up by the rest. Codes go on past the largest finite one.
    """
    hi = x.hi & ~x.sign
    cut: Any = np.int32(x.fraction_bits - format.fraction_bits)
    if rebias := x.bias - format.bias:
        field = (hi >> x.fraction_bits).astype(np.int32)
        given = jnp.clip(field - 1, 0, rebias)
        # An exponent that is out of range anyway must not be shifted out of the word.
        excess = jnp.maximum(field - rebias - (format.largest >> format.fraction_bits) - 1, 0)
        hi = hi - ((given + excess).astype(x.word) << x.fraction_bits)
        cut = cut + (rebias - given)
    return shifted_pair(hi, x.lo, cut)


def decode(code: jax.Array, format: Format) -> jax.Array:
    """The numbers with these codes."""
    if format.width >= 8:
        return lax.bitcast_convert_type(code.astype(unsigned_like(format.dtype)), format.dtype)
    return value_of(code, format).astype(format.dtype)  # there is no uint6 to reinterpret


def value_of(code: jax.Array, format: Format) -> jax.Array:
    """The same in float32, for the finite codes of a format of up to 8 bits."""
    code = code.astype(np.uint32)
    negative, magnitude = code >> (format.width - 1), code & ((1 << (format.width - 1)) - 1)
    scale = jnp.maximum(magnitude >> format.fraction_bits, 1) - 1
    units = (magnitude - (scale << format.fraction_bits)).astype(np.int32).astype(np.float32)
    lowest = 1 - format.bias - format.fraction_bits
    value = units * power_of_two(scale.astype(np.int32) + lowest, np.dtype(np.float32))
    return lax.bitcast_convert_type(to_bits(value) | (negative << 31), np.float32)
