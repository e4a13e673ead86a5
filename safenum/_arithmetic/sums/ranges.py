"""Keeping a sum clear of overflow and underflow, without an exponent for each term.

An exponent for each term costs several times the arithmetic. Instead, all the terms are scaled by
one power of two, which suits ordinary numbers. A sum that overflows there is taken from a second
range, and a sum of products that nearly underflows from a third.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from safenum._guards.pin import pin
from safenum._numbers.pair import Pair, wordwise
from safenum._numbers.products import product_and_error, split
from safenum._numbers.scaled_pair import ScaledPair, map_words
from safenum._numbers.scaling import exponent_of, power_of_two
from safenum._numbers.two_sum import bare_two_sum
from safenum._tracing.target import Target

ORDINARY, HUGE, TINY = range(3)
QUICK = -1  # the ordinary range by a cheaper formula, which gives up sooner

_NEARLY_UNDERFLOWS = 2.0**-750
# A term that may have underflowed leaves a mark, which no other can cancel. So a sum of 0 is right.
_LEAST_TERM, _MARK = 2.0**-900, 2.0**-1020


class RangedTerms(NamedTuple):
    """`scaled(i, *operands)` gives the terms in range i, in units of 2^exponents[i]."""

    scaled: Callable[..., Pair]
    operands: tuple[Any, ...]
    exponents: tuple[int, ...]
    fan_in: int  # how many of them make a loop body that the CPU's compiler still unrolls
    first_on_cpu: int = ORDINARY

    def at(self, i: int) -> Pair:
        return self.scaled(i, *self.operands)


def _times(x: jax.Array, exponent: int) -> jax.Array:
    """Folded into a constant factor of `x`, a large power could overflow, and a small one flush.
    In the ordinary ranges the first is harmless, since it only calls for another range.
    """
    return lax.mul(x if abs(exponent) <= 64 else pin(x), np.array(2.0**exponent, x.dtype))


def of_numbers(x: Pair) -> RangedTerms:
    """Scaled up, the error of adding any two floats is a normal number. Scaled down, no sum of
    them overflows, and what is flushed is nothing beside the terms that overflowed before.
    """
    shifts = (60, -64) if x.dtype == np.float64 else (24, -40)

    def scaled(i: int, x: Pair) -> Pair:
        return wordwise(lambda word: _times(word, shifts[i]), x)

    return RangedTerms(scaled, (x,), tuple(-shift for shift in shifts), 16 if x.lo is None else 8)


def of_products(a: jax.Array, b: jax.Array, exactly: bool, is_result: bool) -> RangedTerms:
    """Products of float64s, `exactly` or to 25 extra bits. A sum that `is_result` may underflow."""
    product = product_and_error if exactly else _nearly_product

    def scaled(i: int, a: jax.Array, b: jax.Array) -> Pair:
        if i == QUICK:  # a huge factor overflows here, whatever the other one is
            return Pair(*product(_times(a, 60), _times(b, 60)))
        a, b = jnp.broadcast_arrays(a, b)
        in_order = lax.abs(a) < lax.abs(b)
        small, large = lax.select(in_order, a, b), lax.select(in_order, b, a)
        if i == HUGE:
            return Pair(*product_and_error(_times(_times(large, -550), -550), small))
        if i == TINY:
            return Pair(*product(_times(small, 1000), _times(large, 200)))
        hi, lo = product_and_error(_times(small, 120), pin(large))
        is_lost = (lax.abs(hi) < _LEAST_TERM) & (small != 0)
        return Pair(hi if is_result else jnp.where(is_lost, _MARK, hi), lo)

    if is_result:
        return RangedTerms(scaled, (a, b), (-120, 1100), 8, QUICK)
    return RangedTerms(scaled, (a, b), (-120, 1100, -1200), 4)


def of_squares(x: jax.Array, centre: ScaledPair | None) -> RangedTerms:
    """Squares of float64s, or of their distances from a centre."""
    shifts = (60, -600, 700)

    def scaled(i: int, x: jax.Array, centre: ScaledPair | None) -> Pair:
        terms, d = _squares(_times(x, shifts[i]), centre and centre.times_power_of_two(shifts[i]))
        if i == ORDINARY:
            return Pair(terms.hi, terms.lo + jnp.where(d != 0, _MARK, 0))
        is_kept = (i == HUGE) | lax.is_finite(terms.hi)  # and not a huge number less itself
        return wordwise(lambda word: jnp.where(is_kept, word, 0), terms)

    return RangedTerms(
        scaled, (x, centre), tuple(-2 * shift for shift in shifts), 8 if centre is None else 4
    )


def measured_powers(
    x: jax.Array, centre: ScaledPair | None, degree: int, largest: jax.Array
) -> ScaledPair:
    """Higher powers too, in a range for each sum that suits its `largest` magnitude.

    On an accelerator, the pass that finds those costs less than three ranges of squares do.
    """
    shift = jnp.minimum(400 // degree - exponent_of(largest), 1000)
    exponent = shift.astype(x.dtype)
    scaled = pin(x) * power_of_two(shift, x.dtype)
    terms = _squares(scaled, centre and centre.times_power_of_two(exponent))[0]
    for _ in range(degree - 2):
        hi, error = product_and_error(terms.hi, scaled)
        terms = Pair(hi, error + terms.lo * scaled)
    return ScaledPair(terms, -degree * exponent)


def _squares(d: jax.Array, centre: ScaledPair | None) -> tuple[Pair, jax.Array]:
    """(d - centre)^2, and that difference rounded."""
    if centre is None:
        return Pair(*product_and_error(d, d)), d
    c = centre.plain().dense()
    d, low = bare_two_sum(pin(d), pin(-c.hi))
    rest = low - c.lo
    d, low = (total := d + rest), rest - (total - d)
    square, error = product_and_error(d, d)
    return Pair(square, error + (d + d) * low), d


def _nearly_product(a: jax.Array, b: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The exact product of the leading halves, and the rest of a b in working precision."""
    (a1, a2), (b1, b2) = split(a, 27), split(b, 27)
    return a1 * b1, a1 * b2 + a2 * b


def _is_tiny(x: jax.Array) -> jax.Array:
    return (lax.abs(x) < _NEARLY_UNDERFLOWS) & (x != 0)


def best_of(
    attempt: Callable[[int], ScaledPair], count: int, target: Target, start: int = ORDINARY
) -> ScaledPair:
    """Each sum from the one of `count` ranges that suits it.

    The CPU tries one first, and the others only if it must. An accelerator would wait for that.
    """
    if not target.is_cpu:
        return _with_others(attempt(ORDINARY), attempt, count)
    first = attempt(start)
    checked = first.hi if count <= TINY else jnp.where(_is_tiny(first.hi), np.nan, first.hi)
    return lax.cond(
        lax.is_finite(checked.sum()),
        lambda: first,
        lambda: _with_others(first if start == ORDINARY else attempt(ORDINARY), attempt, count),
    )


def _with_others(first: ScaledPair, attempt: Callable[[int], ScaledPair], count: int) -> ScaledPair:
    best = map_words(partial(jnp.where, lax.is_finite(first.hi)), first, attempt(HUGE))
    if count <= TINY:
        return best
    tiny = attempt(TINY)
    return map_words(partial(jnp.where, _is_tiny(first.hi) & lax.is_finite(tiny.hi)), tiny, best)
