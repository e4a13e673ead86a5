"""Terms that share one power of two, a range, in the place of an exponent for each.

That suits ordinary numbers, at a third of the cost. What overflows there, or nearly underflows, is
summed again in another way.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from safenum._guards.pin import pin
from safenum._numbers.pair import Pair, moved
from safenum._tracing.target import Target

_UP = 60  # after which the error of adding any two float64s is a normal number
_NEARLY_UNDERFLOWS = 2.0**-750
# A term that may have underflowed leaves a mark, which no other can cancel. So a sum of 0 is right.
_LEAST_TERM, _MARK = 2.0**-900, 2.0**-1020


def _times(x: jax.Array, exponent: int) -> jax.Array:
    return lax.mul(x, np.array(2.0**exponent, x.dtype))


def of_numbers(x: Pair) -> Pair:
    """Scaled up, so that no error is flushed."""
    return _shifted(x, _UP if x.dtype == np.float64 else 24)


def of_huge_numbers(x: Pair) -> Pair:
    """No sum of these overflows. What is flushed is nothing beside terms that did before."""
    return _shifted(x, -64 if x.dtype == np.float64 else -40)


def _shifted(x: Pair, shift: int) -> Pair:
    return x.plain().map(lambda word: _times(word, shift)).times_two_to(-shift)


def of_products(a: jax.Array, b: jax.Array, is_result: bool) -> Pair:
    """Exact products of float64s. A sum that `is_result` may underflow."""
    terms = Pair(_times(a, _UP)).times(Pair(_times(b, _UP)))
    terms = terms if is_result else _marked(terms, (a != 0) & (b != 0))
    return terms.times_two_to(-2 * _UP)


def of_powers(x: jax.Array, centre: Pair | None, degree: int) -> Pair:
    """(x - centre)^degree, of float64s."""
    shift = 2 * _UP // degree
    terms = base = Pair(_times(x, shift))
    if centre is not None:
        c = (-centre).times_two_to(shift).plain()
        terms = base = (Pair(pin(base.hi)) + Pair(pin(c.hi), c.lo)).as_a_factor()
    for _ in range(degree - 1):
        terms = terms.times(base)
    return _marked(terms, base.hi != 0).times_two_to(-degree * shift)


def _marked(terms: Pair, is_not_zero: jax.Array) -> Pair:
    is_lost = (lax.abs(terms.hi) < _LEAST_TERM) & is_not_zero
    return terms.with_words(jnp.where(is_lost, _MARK, terms.hi), terms.lo, terms.overlap)


def retry_if_out_of_range(
    first: Pair,
    again: Callable[[], Pair],
    kept: Callable[[Pair], Pair],
    target: Target,
    has_marks: bool = False,
) -> Pair:
    """What is `kept` of the `first` sums, or of `again()` for each one that has left the range.

    The CPU computes that only if it must. An accelerator would wait for the answer.
    """
    # With NaN in its high word wherever either word is not finite.
    first = kept(first.with_words(first.hi + 0 * first.lo, first.lo, first.overlap))
    checked = first.hi
    if has_marks:
        is_tiny = (lax.abs(checked := first.hi + first.lo) < _NEARLY_UNDERFLOWS) & (checked != 0)
        checked = jnp.where(is_tiny, np.nan, checked)

    def mended() -> Pair:
        return moved(partial(jnp.where, lax.is_finite(checked)), first, kept(again()))

    return (
        lax.cond(lax.is_finite(checked.sum()), lambda: first, mended) if target.is_cpu else mended()
    )
