"""Sums of pairs, from parts that add up without error in any order.

Each group of terms shares a grid of powers of two. A term's digits on that grid are integers,
whose sums are exact, so the backend's own parallel reductions and scatters do the adding. This is
the extraction of Rump, Ogita and Oishi, "Accurate floating-point summation" (SIAM J. Sci. Comput.
31, 2008), as Demmel and Nguyen use it in "Fast reproducible floating-point summation" (2013).
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from safenum._arithmetic.sums import lanes
from safenum._compat import tuning
from safenum._numbers.pair import ZERO_EXPONENT, Pair
from safenum._tracing.target import Target


class Groups(NamedTuple):
    """How terms are gathered into sums: along axes, by a scatter, or across devices."""

    total: Callable[[jax.Array], jax.Array]
    largest: Callable[[jax.Array], jax.Array]  # ZERO_EXPONENT for an empty group
    spread: Callable[[jax.Array], jax.Array]  # from each group back to its terms
    size: Any  # of the largest group, at most
    axes: tuple[int, ...] | None = None  # if many totals along them cost little more than one


def length_bits(n: Any) -> int:
    """log2(n), rounded up. A symbolic length is taken to be as large as an int32 allows."""
    return (n - 1).bit_length() if isinstance(n, int) else 31


def carry_and_digit(column: jax.Array, width: int) -> tuple[jax.Array, jax.Array]:
    """An integer as carry 2^width + digit, with the digit from -2^(width-1) up to 2^(width-1)."""
    carry = (column + 2 ** (width - 1)) >> width
    return carry, column - (carry << width)


def along(axes: tuple[int, ...], shape: tuple[Any, ...], target: Target) -> Groups:
    def total(x: jax.Array) -> jax.Array:
        return lanes.total(x, axes, target)

    def largest(x: jax.Array) -> jax.Array:
        return lanes.largest(x - int(ZERO_EXPONENT), axes, target) + int(ZERO_EXPONENT)

    size = math.prod(shape[axis] for axis in axes)
    is_long = (
        not target.is_cpu and isinstance(size, int) and size >= tuning.FEWEST_TERMS_IN_ONE_PASS
    )
    return Groups(
        total, largest, lambda y: jnp.expand_dims(y, axes), size, axes if is_long else None
    )


def digit_type(word: np.dtype, groups: Groups, width: int) -> np.dtype:
    """The integer type of the words' size, if the sum of `width`-bit digits fits in it."""
    if width + length_bits(groups.size) >= 8 * word.itemsize:
        raise ValueError(
            f"safenum: this sum of {groups.size} terms is longer than the "
            f"{2 ** (8 * word.itemsize - 1 - width)} that its bound covers with {word} words. "
            "Sum it in pieces, or lower the accuracy."
        )
    return np.dtype(f"int{8 * word.itemsize}")


def sum_by_digits(x: Pair, groups: Groups) -> Pair:
    """Within 3 u^2 |sum| + n^2 u^2 max |x|: as if in twice the precision.

    The digits cover p bits below the largest term. The rest is added in working precision.
    """
    word = x.hi.dtype
    precision = jnp.finfo(word).nmant + 1
    width = min(max(8 * word.itemsize - 3 - length_bits(groups.size), 3), precision)
    integer = digit_type(word, groups, width + 2)
    x = x.rescaled()
    exponent = groups.largest(x.exponent)
    terms = x.in_units_of(groups.spread(exponent))
    finite = jnp.isfinite(terms.hi)
    rest, totals = jnp.where(finite, terms.hi, 0), []
    for shift in range(width, precision + width, width):
        digit = jnp.trunc(rest * 2.0**shift)
        rest = rest - digit * 2.0**-shift
        total = Pair.exactly(groups.total(digit.astype(integer)), word)
        totals.append(total.map(functools.partial(operator.mul, 2.0**-shift)))
    rest = jnp.where(finite, rest if terms.lo is None else rest + terms.lo, terms.hi)
    total = functools.reduce(lambda y, z: (y + z).normalised(), [*totals, Pair(groups.total(rest))])
    return total.times_two_to(exponent)
