"""The entries of a narrow product that lie too near a rounding boundary for its first sum."""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from safenum._arithmetic.sums import lanes
from safenum._arithmetic.sums.contractions import next_marked
from safenum._arithmetic.sums.digits import carry_and_digit, length_bits
from safenum._arithmetic.sums.factors import Factors, added, lowest_bit
from safenum._compat.compiler import barrier
from safenum._compat.sharding import zeros_like
from safenum._guards.pin import pin
from safenum._numbers.fma import sum_to_odd
from safenum._numbers.scaling import exponent_of, power_of_two
from safenum._tracing.dtypes import FLOAT64


def entry_by_entry(
    factors: Factors, size: Array, results: Array, is_unsure: Array, count: Array, wanted: float
) -> tuple[Array, Array]:
    """If they are few: one at a time in each of about `wanted` lanes. Then whether that failed.

    Each term is split on a grid, so that the heads add up exactly and the tails are tiny: the
    extraction of Rump, Ogita and Oishi, "Accurate floating-point summation" (2008).
    """
    (batch, m, n), narrow = results.shape, factors.narrow
    rows = max(g for g in range(1, m + 1) if m % g == 0 and (g == 1 or batch * m >= g * wanted))
    size, results, is_unsure = (x.reshape(batch, -1, rows * n) for x in (size, results, is_unsure))
    axis = 2 if 64 * m > rows * n else factors.axis  # many columns are faster read as rows
    b = factors.b if axis == factors.axis else barrier(factors.b.swapaxes(1, 2))

    def step(state: Any) -> Any:
        at, results, turns = state
        first, lane = (lax.broadcasted_iota(np.int32, at.shape[:2], i) for i in (0, 1))
        place = jnp.minimum(at[..., 0], rows * n - 1)
        partners = b[first, place % n] if axis == 2 else b[first, :, place % n]
        terms = narrow.widened(partners)
        if factors.a is not None:
            terms *= factors.a if rows == 1 else factors.a[first, lane * rows + place // n]
        grid = power_of_two(exponent_of(size[first, lane, place]) + 3, FLOAT64)[..., None]
        heads = pin(terms + grid) - grid
        (head, tail, rest), depth = added(
            (heads, terms - heads, abs(terms - heads)), 2, fewest=2**15
        )
        total = sum_to_odd(head, tail)
        value, is_open = narrow.nearest(total, rest * (depth * 2.0**-51), (head - total) + tail)
        results = results.at[first, lane, at[..., 0]].set(value, mode="drop", unique_indices=True)
        has_failed = (is_open & (at[..., 0] < rows * n)).any()
        return next_marked(is_unsure, at), results, jnp.where(has_failed, 0, turns - 1)

    turns = jnp.where(count * rows <= 32 * batch * m, 64, 0).astype(np.int32)
    start = next_marked(is_unsure), results, turns
    _, results, turns = lax.while_loop(lambda s: (s[0] < rows * n).any() & (s[2] > 0), step, start)
    return results.reshape(batch, m, n), turns == 0


def by_slices(factors: Factors, is_unsure: Array, results: Array) -> Array:
    """All at once, and exactly.

    The rows are cut into slices of so few bits that their products are exact (Ozaki, Ogita, Oishi
    and Rump, 2012). Those of one weight are a digit's column. The digits are added from the lowest
    up, with a carry, into one double that is rounded to odd.
    """
    spare = 53 - length_bits(factors.length)
    width = min(spare, 48) if factors.a is None else spare // 2 + 1

    def measured(x: Array | None, axis: int) -> tuple[Any, Any]:
        """The exponent above each row's norm, and the most bits from there to a row's lowest."""
        if x is None:
            return None, 1
        x = factors.narrow.widened(x)
        (squares, lowest), _ = added((x * x, lowest_bit(x)), axis, True, 2**18)
        top = (exponent_of(squares) >> 1) + 1
        bits = jnp.where(squares < np.inf, top - exponent_of(lowest), 1)
        return top, lanes.together(lax.max, (bits, top), (0, 1), 1)[0]

    def digits(x: Array | None, axis: int, top: Any, i: Array) -> Any:
        if x is None:
            return None
        scale = power_of_two(jnp.minimum(width * (i + 1) - 1 - top, 800), FLOAT64)
        tied = jnp.where(i < 0, 0, x)  # or XLA would store all of it widened, ahead of the loop
        scaled = factors.narrow.widened(tied) * jnp.expand_dims(scale, axis)
        return jnp.rint(scaled - jnp.rint(scaled * 2.0**-width) * 2.0**width)

    sides = (factors.a, 2), (factors.b, factors.axis)
    (a_top, a_bits), (b_top, b_bits) = (measured(*x) for x in sides)
    a_count, b_count = (lax.div(jnp.int32(x + width), jnp.int32(width)) for x in (a_bits, b_bits))
    # If every partial sum is a multiple of one unit and has few bits, none was rounded.
    levels = jnp.where(
        a_bits + b_bits + (factors.a is None) * (53 - spare) > 52, a_count + b_count - 1, 0
    )

    def step(count: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        level = levels - 1 - count

        def add(i: Any, total: Array) -> Array:
            slices = digits(*sides[0], a_top, i), digits(*sides[1], b_top, level - i)
            return total + factors.times(*slices).astype(np.int64)

        if factors.a is None:
            total = add(0, state[0])
        else:
            span = jnp.maximum(level - b_count + 1, 0), jnp.minimum(level + 1, a_count)
            total = lax.fori_loop(*span, add, state[0])
        carry, digit = carry_and_digit(total, width)
        return carry, sum_to_odd(digit.astype(FLOAT64), state[1] * 2.0**-width)

    start = zeros_like(results, np.int64), zeros_like(results, FLOAT64)
    carry, rest = lax.fori_loop(zeros_like(levels), levels, step, start)
    top = b_top[:, None] + (width - 1 if a_top is None else a_top[..., None])
    unit = power_of_two(jnp.maximum(top + 2 - 2 * width, -1000), FLOAT64)
    exact = sum_to_odd(carry.astype(FLOAT64) * 2.0**width, rest) * unit
    return jnp.where(is_unsure & (levels > 0), factors.narrow.nearest(exact, 0.0)[0], results)
