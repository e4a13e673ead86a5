"""From floats to pairs and back by way of their bits, so that no subnormal number is flushed."""

from __future__ import annotations

import jax
import jax.numpy as jnp
import numpy as np

from safenum._guards.pin import cast, to_bits, unsigned_like
from safenum._numbers.formats.format import format_of, is_format
from safenum._numbers.formats.patterns import LongPattern, Pattern, shifted_pair
from safenum._numbers.formats.rounding import round_pattern
from safenum._numbers.pair import Pair
from safenum._numbers.scaling import fields_of


def read_with_subnormals(x: jax.Array, word: np.dtype) -> Pair:
    negative, significand, exponent = fields_of(x, unsigned_like(word))
    magnitude = significand.astype(exponent.dtype).astype(word)
    signed = jnp.where(negative, -magnitude, magnitude)
    hi = jnp.where(jnp.isfinite(x), signed, x.astype(word))
    return Pair(hi, exponent=exponent.astype(word), source=x)


def round_with_subnormals(x: Pair, dtype: np.dtype) -> jax.Array:
    """The nearest float, ties to even."""
    if dtype != np.float64 and not is_format(dtype):  # a type that is all exponent
        return cast(round_with_subnormals(x, np.dtype(np.float32)), dtype)
    return round_pattern(_pattern(x), None, format_of(dtype), saturate=False)


def _pattern(x: Pair) -> Pattern:
    """Truncated to a float of the words' type, with a low word that rounds as the rest does."""
    x = x.unit().normalised().rescaled()
    info, bits = jnp.finfo(x.dtype), to_bits(x.hi)
    word, sign = bits.dtype.type, bits >> (info.bits - 1) << (info.bits - 1)
    # The low word only says which side of the high word the number is on.
    side = jnp.sign(x.low) * jnp.sign(x.hi)
    below, above = (test.astype(word) for test in (side < 0, side > 0))
    significand = fields_of(x.hi, bits.dtype).significand - below
    field = jnp.clip(x.exponent - info.minexp, -2 * info.bits, 2**info.nexp - 2).astype(np.int32)
    hi, lo, lost = shifted_pair(significand, above - below, -jnp.minimum(field, 0))
    hi += jnp.maximum(field, 0).astype(word) << info.nmant  # the leading bit adds the last 1
    infinity = word((2**info.nexp - 1) << info.nmant)
    is_regular = jnp.isfinite(x.hi) & (x.hi != 0)
    return (Pattern if info.bits == 32 else LongPattern)(
        jnp.where(is_regular, jnp.minimum(hi, infinity) | sign, bits),
        jnp.where(is_regular & (hi < infinity), lo | lost.astype(word), word(0)),
    )
