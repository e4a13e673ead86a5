"""The operations of `Pair`, with their bounds kept up to both ends of the range."""

from __future__ import annotations

import operator
from collections.abc import Callable

import jax.numpy as jnp

from safenum._guards.pin import cast, pin
from safenum._numbers.pair import Pair, normalised, wordwise
from safenum._numbers.scaled_pair import ScaledPair
from safenum._tracing.dtypes import FLOAT32


def over_the_whole_range(operation: Callable[..., Pair], *operands: Pair) -> Pair:
    """`operation` is +, -, * or /, or `Pair.sqrt`. Only the result can leave the range."""
    dtype = operands[0].dtype
    if operation in (operator.add, operator.sub):
        result = _without_overflow(operation, *operands)
    elif dtype.itemsize < 4:  # the exponent of a scaled pair needs a longer word
        x = over_the_whole_range(operation, *(_in_float32(x) for x in operands))
        hi = cast(x.hi, dtype)
        result = normalised(hi, cast((x.hi - cast(hi, FLOAT32)) + x.lo, dtype))
    else:
        result = _near_one(operation, *(ScaledPair(x).unit() for x in operands)).plain()
    return Pair(result.hi, jnp.where(jnp.isfinite(result.hi), result.lo, 0))


def _near_one(operation: Callable[..., Pair], x: ScaledPair, *others: ScaledPair) -> ScaledPair:
    if not others:
        half = jnp.ceil(x.exponent / 2)
        return ScaledPair(operation(x.in_units_of(2 * half)), half)
    (y,), sign = others, 1 if operation is operator.mul else -1
    return ScaledPair(operation(x.pair, y.pair), x.exponent + sign * y.exponent)


def _without_overflow(operation: Callable[..., Pair], x: Pair, y: Pair) -> Pair:
    """The sum of the high words can overflow where the whole sum does not. Halves cannot."""
    is_large = jnp.isinf((jnp.abs(x.hi) + jnp.abs(y.hi)) * 2)
    halves = (wordwise(lambda word: jnp.where(is_large, word / 2, word), z) for z in (x, y))
    return wordwise(lambda word: jnp.where(is_large, pin(word) * 2, word), operation(*halves))


def _in_float32(x: Pair) -> Pair:
    hi = Pair(cast(x.hi, FLOAT32))
    return hi if x.lo is None else hi + Pair(cast(x.lo, FLOAT32))
