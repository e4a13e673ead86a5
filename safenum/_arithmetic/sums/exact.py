"""The exact sum, with a few integers for each group and no long accumulator."""

from __future__ import annotations

import functools
import operator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from safenum._arithmetic.sums import lanes
from safenum._arithmetic.sums.digits import Groups, carry_and_digit, digit_type
from safenum._compat.sharding import zeros_like
from safenum._guards.pin import unsigned_like
from safenum._numbers.double_word import normalised
from safenum._numbers.formats.patterns import shifted
from safenum._numbers.pair import ZERO_EXPONENT, Pair
from safenum._numbers.scaling import Fields, fields_of


class _Leading(NamedTuple):
    """Three consecutive digits, most significant first, and the sign of all that lies below."""

    digits: tuple[jax.Array, jax.Array, jax.Array]
    below: jax.Array
    position: jax.Array


# The carry, the latest digits, and the latest that began with one that is not zero.
State = tuple[jax.Array, _Leading, _Leading]
# That after all the terms, the exponent of the lowest position, and the sum of any Inf and NaN.
Added = tuple[State, Any, jax.Array]


def _term(x: jax.Array, scale: jax.Array, unsigned: np.dtype) -> Fields:
    term = fields_of(x, unsigned)
    return term._replace(exponent=term.exponent + scale)


def exact_sum(x: Pair, groups: Groups) -> Pair:
    """A pair that rounds as the exact sum does, into any format, whatever the order of the terms.

    The digits in each position are added as integers, from the lowest position up, with a carry.
    With digits between -2^(w-1) and 2^(w-1), the leading three and the sign of the rest settle it.
    """
    word = x.hi.dtype
    width = 31 if word == np.float64 else 14
    integer = digit_type(word, groups, width + 1)
    is_narrow = x.source is not None and x.source.dtype.itemsize < word.itemsize == 8
    add = _in_one_pass if is_narrow and groups.axes else _pass_by_pass
    state, lowest, special = add(x, groups, width, integer)
    _, _, (leading, below, position) = _push(_push(state, 0, width), 0, width)
    first, second, third = (digit.astype(word) for digit in leading)
    top = normalised(first * 2.0 ** (2 * width), second * 2.0**width)
    pair = normalised(top.hi, top.lo + (third + below.astype(word) / 4))
    pair = normalised(jnp.where(special == 0, pair.hi, special.astype(word)), pair.lo)
    return pair.times_two_to((lowest + position).astype(word))


def _start(zero: jax.Array, width: int) -> State:
    nothing = _Leading((zero, zero, zero), zero, zero - 3 * width)
    return zero, nothing, nothing


def _push(state: State, column: Any, width: int) -> State:
    carry, (window, below, position), best = state
    carry, digit = carry_and_digit(carry + column, width)
    below = jnp.where(window[2] == 0, below, jnp.sign(window[2]))
    latest = _Leading((digit, *window[:2]), below, position + width)
    return carry, latest, jax.tree.map(lambda a, b: jnp.where(digit != 0, a, b), latest, best)


def _in_one_pass(x: Pair, groups: Groups, width: int, integer: np.dtype) -> Added:
    """Every position that a narrow format has, so that nothing waits for a count of passes."""
    info, term = jnp.finfo(x.source.dtype), fields_of(x.source, np.dtype(np.uint32))
    lowest = info.minexp - info.nmant
    offset = (term.exponent - lowest).astype(np.uint32)
    place = offset * -(-(2**16) // width) >> 16  # a quotient would be stored
    shift = offset - place * width
    halves = (
        (term.significand << shift) & np.uint32(2**width - 1),
        term.significand >> (width - shift),
    )
    low, high = (jnp.where(term.negative, -h.astype(np.int32), h.astype(np.int32)) for h in halves)
    digits = (
        jnp.where(place == i, low, jnp.where(place + 1 == i, high, 0)).astype(integer)
        for i in range((info.maxexp - lowest) // width + 1)
    )
    not_finite = jnp.where(jnp.isfinite(x.source), 0, x.source).astype(np.float32)
    special, *columns = lanes.together(lax.add, (not_finite, *digits), groups.axes or ())
    state = _start(zeros_like(special, integer), width)
    for column in columns:
        state = _push(state, column, width)
    return state, lowest, special


def _pass_by_pass(x: Pair, groups: Groups, width: int, integer: np.dtype) -> Added:
    """One pass for each position that the terms occupy."""
    word, unsigned = x.hi.dtype, unsigned_like(x.hi.dtype)
    floats = [w for w in (x.hi, x.lo) if w is not None] if x.source is None else [x.source]
    has_scale = x.source is None and x.exponent is not None
    scale = jnp.asarray(x.exponent if has_scale else 0).astype(integer)

    def extreme(sign: int) -> tuple[jax.Array, jax.Array]:
        """The outermost exponent on one side, and the infinity of that sign if there is one."""
        none = int(ZERO_EXPONENT)
        terms = (_term(w, scale, unsigned) for w in floats)
        exponents = (jnp.where(t.significand == 0, none, sign * t.exponent) for t in terms)
        bounded = sign * floats[0] < jnp.inf  # NaN counts as both infinities
        found = groups.largest(jnp.where(bounded, functools.reduce(jnp.maximum, exponents), -none))
        infinity = jnp.where(found == -none, word.type(sign * np.inf), 0)
        return sign * jnp.where(found == -none, none, found), infinity

    (lowest, below_all), (highest, above_all) = extreme(-1), extreme(1)
    passes = jnp.max((highest + jnp.finfo(floats[0].dtype).nmant - lowest) // width + 1, initial=0)

    def digits(term: Fields, position: jax.Array) -> jax.Array:
        digit = shifted(term.significand, position - term.exponent) & (2**width - 1)
        return jnp.where(term.negative, -digit.astype(integer), digit.astype(integer))

    def one_pass(i: jax.Array, state: State) -> State:
        # The same floats, tied to i: decoding anew is faster than storing what XLA would hoist.
        tied = (w if w.dtype.itemsize == 2 else jnp.where(i < 0, 0, w) for w in floats)
        position = groups.spread(lowest) + i * width
        columns = (digits(_term(w, scale, unsigned), position) for w in tied)
        return _push(state, groups.total(functools.reduce(operator.add, columns)), width)

    start = _start(zeros_like(lowest), width)
    state = lax.fori_loop(jnp.zeros_like(passes), passes, one_pass, start)
    return state, lowest, below_all + above_all
