"""Sum2 of Ogita, Rump and Oishi, "Accurate sum and dot product" (SIAM J. Sci. Comput. 26, 2005).

Each addition's error is kept, and the errors are added plainly. In any order of the n terms, that
is within n^2 u^2 times the sum of their magnitudes, while nothing overflows or underflows. The
terms share one exponent, or none, or are units.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import numpy as np
from jax import lax

from safenum._arithmetic.sums.lanes import Arrays, partly_reduced, reduced
from safenum._compat import tuning
from safenum._compat.jaxprs import scatter_with
from safenum._compat.sharding import zeros_like
from safenum._numbers.pair import ZERO_EXPONENT, Overlap, Pair, aligned
from safenum._numbers.two_sum import bare_two_sum


def _add(a: Arrays, b: Arrays, normalises: bool = False) -> Arrays:
    """Of two words each, or of those and an exponent."""
    units = (Pair(z[0], z[1], Overlap.ANY, z[2] if z[2:] else None, True) for z in (a, b))
    x, y, exponent = aligned(*units)
    total, error = bare_two_sum(x.hi, y.hi, may_be_constant=False)  # they are a body's parameters
    z = Pair(total, error + x.lo + y.lo, Overlap.ANY)
    z = z.normalised() if normalises else z
    return (z.hi, z.lo, exponent)[: len(a)]


def of_terms(terms: Iterable[Pair]) -> Pair:
    """The sum of a few arrays."""
    first, *_ = terms = list(terms)
    exponent, words = first.exponent, [x.words() for x in terms]
    if first.is_unit:
        exponent = functools.reduce(lax.max, (x.exponent for x in terms))
        words = [x.in_units_of(exponent) for x in terms]
    total = functools.reduce(operator.add, words)
    return total if exponent is None else total.times_two_to(exponent)


def along(x: Pair, axes: tuple[int, ...], fan_ins: Sequence[int] = ()) -> Pair:
    """The sum along axes, after a pass in lanes for each fan-in."""
    words: Arrays = x.hi, x.low, *([x.dense_exponent] if x.is_unit else [])
    for fan_in in fan_ins:
        words = partly_reduced(words, axes, fan_in, _reduce)
    total, error, *exponent = _reduce(words, axes)
    return Pair(total, error, Overlap.ANY, exponent[0] if x.is_unit else x.exponent)


def in_a_tree(x: Pair, axes: tuple[int, ...], fan_in: int, normalises: bool) -> Pair:
    """Within a few u^2 at any length. Normalising each sum gives two more bits."""
    words: Arrays = x.hi, x.low
    reduce = functools.partial(_reduce, normalises=normalises)
    while isinstance(n := math.prod(words[0].shape[a] for a in axes), int) and n > 2 * fan_in:
        if (fewer := partly_reduced(words, axes, fan_in, reduce, 0)) is words:
            break
        words, fan_in = fewer, tuning.FAN_IN
    hi, lo = reduce(words, axes)
    return Pair(hi, lo, Overlap.ANY)


def _reduce(words: Arrays, axes: tuple[int, ...], normalises: bool = False) -> Arrays:
    zero = tuple(np.array(z, words[0].dtype) for z in (0, 0, ZERO_EXPONENT)[: len(words)])
    return reduced(words, zero, lambda a, b: _add(a, b, normalises), axes)


def previous(prefixes: jax.Array, first: int, axis: int, reverse: bool) -> jax.Array:
    """For each prefix, the one before it."""
    shift = [(0, 0, 0)] * prefixes.ndim
    shift[axis] = (-1, 1, 0) if reverse else (1, -1, 0)
    return lax.pad(prefixes, np.array(first, prefixes.dtype), shift)


def running(x: Pair, axis: int, reverse: bool) -> Pair:
    """Every prefix: the backend's own, plus the prefixes of what each of its steps got wrong."""
    sums = lax.cumsum(x.hi, axis, reverse)
    step, error = bare_two_sum(previous(sums, 0, axis, reverse), x.hi)
    wrong = (step - sums) + (error if x.lo is None else error + x.lo)
    return Pair(sums, lax.cumsum(wrong, axis, reverse), Overlap.ANY, x.exponent)


def scattered(like: jax.Array, indices: jax.Array, x: Pair, options: dict[str, Any]) -> Pair:
    """A scatter of complex numbers that hold both words. It needs no atomics on the CPU."""

    def add(a: jax.Array, b: jax.Array) -> jax.Array:
        return lax.complex(*_add((lax.real(a), lax.imag(a)), (lax.real(b), lax.imag(b))))

    terms = lax.complex(x.hi, x.low)
    sums = scatter_with(add, zeros_like(like, terms.dtype), indices, terms, **options)
    return Pair(lax.real(sums), lax.imag(sums), Overlap.ANY, x.exponent)
