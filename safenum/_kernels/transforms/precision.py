"""Running a transform with extra bits, and rounding it once."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from safenum._arithmetic.native.arithmetic import as_operand, as_result
from safenum._guards.pin import pin
from safenum._numbers.complex import Complex, by_parts, scaled
from safenum._numbers.pair import Pair, moved
from safenum._numbers.products import split
from safenum._numbers.scaling import exponent_of, largest_part, power_of_two
from safenum._tracing.dtypes import is_double
from safenum._tracing.target import Target

# A short transform often has results exactly halfway between two floats. They come out with noise
# in the last of the extra bits, and round to even only if those are dropped. Keeping k extra bits
# costs a wrong neighbour for one result in 2^(k + 1).
_FLOAT64_BITS_KEPT = 44
_LOW_WORD_BITS_KEPT = 13


# A transform's steps, which take arrays or pairs.
Steps = Callable[[Any], Any]


def with_extra_bits(
    steps: Steps, axes: tuple[int, ...], x: jax.Array, dtype: np.dtype, target: Target
) -> jax.Array:
    """Run in float64 for a result of up to 32 bits, and otherwise in pairs of the widest float."""
    if is_double(dtype) or not target.has_float64:
        return as_result(_in_pairs(steps, axes, Pair.exactly(x, target.word)), dtype)
    y = steps(as_operand(x, target.word, target))
    return as_result(by_parts(lambda part: _with_fewer_bits(part, _FLOAT64_BITS_KEPT), y), dtype)


def on_pairs(steps: Steps, axes: tuple[int, ...], x: Pair | Complex) -> Complex:
    """Give each row one exponent, and transform its pairs."""
    units = [part.unit() for part in (x if isinstance(x, Complex) else [x])]
    exponent = jnp.maximum(units[0].exponent, units[-1].exponent).max(axes, keepdims=True)
    pairs = [part.in_units_of(exponent) for part in units]
    y = steps(moved(lax.complex, *pairs) if isinstance(x, Complex) else pairs[0])
    exponent = jnp.broadcast_to(exponent, y.shape)
    return Complex(*(moved(part, y).times_two_to(exponent) for part in (jnp.real, jnp.imag)))


def _in_pairs(steps: Steps, axes: tuple[int, ...], x: Pair) -> jax.Array:
    """Each row is scaled to about 1, so that no low word underflows and no square overflows."""
    largest = jnp.max(largest_part(x.hi), axes, keepdims=True)
    down, up = (power_of_two(sign * exponent_of(largest), largest.dtype) for sign in (-1, 1))
    y = steps(moved(lambda word: scaled(word, down), x))
    y = by_parts(Pair.normalised, y.dense())
    return by_parts(lambda z: pin(z.hi + _with_fewer_bits(z.lo, _LOW_WORD_BITS_KEPT)) * up, y)


def _with_fewer_bits(x: jax.Array, fraction_bits: int) -> jax.Array:
    """Round to fewer bits. This is `lax.reduce_precision` at a third of the instructions."""
    return split(x, jnp.finfo(x.dtype).nmant - fraction_bits, to_nearest=True)[0]
