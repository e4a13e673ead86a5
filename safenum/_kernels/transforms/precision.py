"""Running a transform with extra bits, and rounding it once."""

from __future__ import annotations

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from safenum._guards.float64 import widest_float, x64_is_on
from safenum._guards.pin import pin, to_bits
from safenum._kernels.arithmetic import converted, paired, rounded
from safenum._kernels.pair import Pair, by_parts, wordwise
from safenum._kernels.scaling import exponent_of, largest_part, power_of_two
from safenum._kernels.transforms.transform import Transform

# A short transform often has results exactly halfway between two floats. They come out with noise
# in the last of the extra bits, and round to even only if those are dropped. Keeping k extra bits
# costs a wrong neighbour for one result in 2^(k + 1).
_FLOAT64_BITS_KEPT = 44
_LOW_WORD_BITS_KEPT = 13


def rounded_once(transform: Transform, operands: Sequence[jax.Array], dtype: np.dtype) -> jax.Array:
    """Run in float64 for a result of up to 32 bits, and otherwise in pairs of the widest float."""
    (x,) = operands
    if jnp.finfo(dtype).bits == 64 or not x64_is_on():
        word = widest_float()
        return rounded(_in_pairs(transform, paired(x, word)), dtype)
    y = transform(converted(x, np.dtype(np.float64)))
    return rounded(by_parts(lambda part: _shortened(part, _FLOAT64_BITS_KEPT), y), dtype)


def _in_pairs(transform: Transform, x: Pair) -> jax.Array:
    """Each row is scaled to about 1, so that no low word underflows and no square overflows."""
    largest = jnp.max(largest_part(x.hi), transform.axes, keepdims=True)
    down, up = (power_of_two(sign * exponent_of(largest), largest.dtype) for sign in (-1, 1))
    y = transform(wordwise(lambda word: by_parts(lambda part: part * down, word), x)).dense()
    return by_parts(lambda z: pin(z.hi + _shortened(z.lo, _LOW_WORD_BITS_KEPT)) * up, y)


def _shortened(x: jax.Array, fraction_bits: int) -> jax.Array:
    """Round to fewer bits. This is `lax.reduce_precision` at a third of the instructions."""
    dropped = jnp.finfo(x.dtype).nmant - fraction_bits
    bits = (to_bits(x) + (1 << (dropped - 1))) >> dropped << dropped
    return lax.bitcast_convert_type(bits, x.dtype)
