"""Sum2 of Ogita, Rump and Oishi, "Accurate sum and dot product" (SIAM J. Sci. Comput. 26, 2005).

Each addition's error is kept, and the errors are added plainly. In any order of the n terms, that
is within n^2 u^2 times the sum of their magnitudes, while nothing overflows or underflows.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from safenum._arithmetic.sums.lanes import FAN_IN, Arrays, shortened
from safenum._compat.jaxprs import scatter_with
from safenum._compat.sharding import zeros_like
from safenum._guards.pin import pin
from safenum._numbers.pair import Pair
from safenum._numbers.two_sum import bare_two_sum, two_sum


def _add(a: Arrays, b: Arrays) -> Arrays:
    total, error = bare_two_sum(a[0], b[0])
    return total, lax.add(lax.add(a[1], b[1]), error)


def _as_pair(total: jax.Array, error: jax.Array) -> Pair:
    hi, lo = two_sum(total, error)
    finite = lax.is_finite(total)
    return Pair(lax.select(finite, hi, total), jnp.where(lax.is_finite(hi), lo, 0))


def of_terms(terms: Iterable[Pair]) -> Pair:
    """The sum of a few arrays."""
    words: list[Arrays] = [(pin(x.hi), x.dense().lo) for x in terms]
    return _as_pair(*functools.reduce(_add, words))


def along(x: Pair, axes: tuple[int, ...], first_fan_in: int | None) -> Pair:
    """The sum along axes, in lanes if given a fan-in. A term's two words may overlap."""
    words: Arrays = x.hi, x.dense().lo
    for fan_in in (first_fan_in, FAN_IN) if first_fan_in else ():
        words = shortened(words, axes, fan_in, _reduce)
    return _as_pair(*_reduce(words, axes))


def _reduce(words: Arrays, axes: tuple[int, ...]) -> Arrays:
    zero = np.zeros((), words[0].dtype)
    return lax.reduce(words, (zero, zero), _add, axes)


def previous(prefixes: jax.Array, first: int, axis: int, reverse: bool) -> jax.Array:
    """For each prefix, the one before it."""
    shift = [(0, 0, 0)] * prefixes.ndim
    shift[axis] = (-1, 1, 0) if reverse else (1, -1, 0)
    return lax.pad(prefixes, np.array(first, prefixes.dtype), shift)


def running(x: Pair, axis: int, reverse: bool) -> Pair:
    """Every prefix: the backend's own, plus the prefixes of what each of its steps got wrong."""
    terms = x.hi
    sums = lax.cumsum(terms, axis, reverse)
    step, error = bare_two_sum(previous(sums, 0, axis, reverse), terms)
    wrong = (step - sums) + (error if x.lo is None else error + x.lo)
    return _as_pair(sums, lax.cumsum(wrong, axis, reverse))


def scattered(like: jax.Array, indices: jax.Array, x: Pair, options: dict[str, Any]) -> Pair:
    """A scatter of complex numbers that hold both words. It needs no atomics on the CPU."""

    def add(a: jax.Array, b: jax.Array) -> jax.Array:
        return lax.complex(*_add((lax.real(a), lax.imag(a)), (lax.real(b), lax.imag(b))))

    terms = lax.complex(x.hi, x.dense().lo)
    sums = scatter_with(add, zeros_like(like, terms.dtype), indices, terms, **options)
    return _as_pair(lax.real(sums), lax.imag(sums))
