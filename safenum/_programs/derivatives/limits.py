"""`limit`: the function near the point, in pairs, and extrapolated to it.

The function gets one more operand: how far its arguments are moved along two directions. Every
transformation carries that along, so only the lowering has to choose the steps.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from safenum._compat.jaxprs import any_promotion, zeros_of
from safenum._compat.sharding import zeros_like
from safenum._guards.debugging import is_float
from safenum._programs.accurate import Widened, repeated_callbacks
from safenum._programs.derivatives.extrapolation import RATIO, next_row, unknown
from safenum._programs.derivatives.marks import has_derivatives
from safenum._programs.derivatives.mending import silenced
from safenum._programs.kinds import widened
from safenum._programs.stable_rules import WideValue
from safenum._tracing.dtypes import FLOAT64
from safenum._tracing.sealed import Traced

_RAYS = np.array([[1, 0], [-1, 0], [0, 1]]) * np.sqrt(0.8)  # with all bits, so that noise shows
_STEPS = np.array([0, *(float(RATIO) ** -np.arange(1, 27))])
_COLUMNS = 6  # of the table
_TOLERANCE = 2.0**-43
_FAINT = 2.0**-70  # of an array's largest limit: less is the rounding error of a 0


@dataclass(frozen=True, eq=False)
class Limited(Widened):
    """The step is the last of the function's own arrays."""

    def wide_results(self, traced: Traced, widener: Any, operands: list[Any]) -> list[Any]:
        if widener.word != FLOAT64:
            raise ValueError(f"safenum.limit: {traced} needs float64, which the platform lacks.")
        repeated_callbacks(traced, "limit")
        run = functools.partial(Widened.wide_results, self, traced)
        quiet = silenced(widener, traced.plain)
        if quiet.silent != widener.silent:
            run(widener, operands)

        def at(step: Array) -> list[Any]:
            copies = jax.tree.map(lambda x: x, operands)
            copies[self.last_array] = WideValue(step)
            return run(quiet, copies)

        with any_promotion():
            return _limits(at, traced.results, has_derivatives(traced.plain))


def _limits(at: Callable[[Array], list[Any]], avals: Any, is_derivative: bool) -> list[Any]:
    """The first step is 0, and gives the results that are no floats."""
    floats = {i: aval for i, aval in enumerate(avals) if is_float(aval)}

    def descend(old: dict[int, _Search], step: Array) -> Any:
        rays = lax.map(at, step * _RAYS)
        new = {i: _next(old[i], rays[i], step == 0, jnp.finfo(floats[i].dtype)) for i in floats}
        return new, {i: y[0] for i, y in enumerate(rays) if i not in floats}

    zeros = {i: zeros_of(widened(aval, FLOAT64)) for i, aval in floats.items()}
    start = {i: _Search.before(y, is_derivative) for i, y in zeros.items()}
    ends, others = lax.scan(descend, start, jnp.asarray(_STEPS))
    return [_verdict(ends[i]) if i in floats else others[i][0] for i in range(len(avals))]


class _Estimate(NamedTuple):
    value: Array  # NaN if there is none
    error: Array  # Inf once two have contradicted each other
    bound: Array  # within which another one confirms it
    is_flat: Array  # whether the function was constant at the steps that it comes from


class _Search(NamedTuple):
    """What is known of a result, after some of the steps."""

    at_point: Array  # or 0 where that is not finite
    row: list[Array]  # each entry for all rays
    best: _Estimate
    may_vanish: Array  # whether an exact 0 at the shorter steps would say nothing
    closing: Array  # the steps in a row that came nearer to `at_point`
    sizes: list[Array]  # at the steps that the row comes from
    early: tuple[Array, Array]  # its size at the first three steps where it is not 0, and a count

    @classmethod
    def before(cls, zeros: Array, is_derivative: bool) -> _Search:
        row, counts = (
            [jnp.stack([unknown(zeros)] * len(_RAYS))] * _COLUMNS,
            zeros_like(zeros, np.int8),
        )
        none = _Estimate(unknown(zeros), zeros.real, zeros.real, zeros_like(zeros, bool))
        return cls(
            zeros,
            row,
            none,
            none.is_flat | is_derivative,
            counts,
            [zeros.real] * _COLUMNS,
            (zeros.real, counts),
        )


def _worst(y: Array, x: Array) -> Array:
    """The largest size of `x` among the rays, but for those that have left the domain of `y`."""
    return jnp.where(jnp.isnan(y), 0, jnp.where(jnp.isnan(x), jnp.inf, abs(x))).max(0)


def _next(old: _Search, y: Array, is_at_point: Array, info: Any) -> _Search:
    at_point = jnp.where(is_at_point & jnp.isfinite(y[0]), y[0], old.at_point)
    y = jnp.where(is_at_point, jnp.nan, y)
    row, worst = next_row(old.row, y), functools.partial(_worst, y)
    value = functools.reduce(lambda a, b: jnp.where(jnp.isnan(a), b, a), row[-1])
    error = jnp.maximum(worst(row[-1] - value), worst(row[-1] - row[-2]))
    sizes = [worst(y), *old.sizes[:-1]]
    bound = _TOLERANCE * functools.reduce(jnp.maximum, sizes, abs(value))
    value = jnp.where(abs(value) <= 4 * error + 2.0**-10 * bound, 0, value)
    new = _Estimate(
        value, error, bound + float(info.eps) / 32 * abs(value), worst(y - old.row[0]) == 0
    )
    best = _weighed(old.best, new, (error <= bound) & (bound < jnp.inf), old.may_vanish)
    fades = (error > bound) & (abs(value - best.value) < 2.0**-20 * abs(best.value))
    before = worst(old.row[0] - at_point)
    closes = (worst(y - at_point) <= 0.75 * before) & (before < jnp.inf) & ~jnp.isnan(y).all(0)
    is_early = (sizes[0] > 0) & (old.early[1] < 3)
    early = jnp.maximum(old.early[0], jnp.where(is_early, sizes[0], 0)), old.early[1] + is_early
    return _Search(
        at_point,
        row,
        best,
        old.may_vanish | fades,
        jnp.where(closes, old.closing + 1, 0),
        sizes,
        early,
    )


def _weighed(old: _Estimate, new: _Estimate, holds: Array, may_vanish: Array) -> Any:
    """Two estimates that differ leave none, unless the function was constant for one of them.

    Then the shorter steps count, as for a narrow bump. But an exact 0 there does not in a
    derivative, where it comes from a guard, nor once the digits have faded, as in x - sin x.
    """

    def either(condition: Array, a: _Estimate, b: _Estimate) -> _Estimate:
        return jax.tree.map(functools.partial(jnp.where, condition), a, b)

    is_guarded = may_vanish & new.is_flat & (new.value == 0)
    none = _Estimate(unknown(old.value), old.error + jnp.inf, old.bound, zeros_like(old.is_flat))
    is_nearer = old.is_flat | (new.is_flat & ~may_vanish)
    differing = either(is_guarded, either(old.is_flat, none, old), either(is_nearer, new, none))
    bound, is_flat = jnp.maximum(old.bound, new.bound), old.is_flat & new.is_flat
    better = either(new.error < old.error, new, old)._replace(bound=bound, is_flat=is_flat)
    both = either(abs(new.value - old.value) <= 16 * bound, better, differing)
    return either(holds, either(jnp.isnan(old.value) & (old.error == 0), new, both), old)


def _verdict(x: _Search) -> Array:
    """Values that close in on that at the point need no extrapolation, as those of x log x."""
    last, bound = x.row[0], _TOLERANCE * abs(x.at_point)
    exact = _Estimate(x.at_point, zeros_like(bound), bound, _worst(last, last - x.at_point) == 0)
    best = _weighed(x.best, exact, x.closing >= 8, x.may_vanish)
    has_left = best.is_flat & (_worst(last, last - best.value) > best.bound)
    is_found = ~jnp.isnan(best.value) & ~has_left
    largest = jnp.where(is_found, abs(best.value), 0).max(initial=0)
    is_noise = (x.early[1] > 0) & (x.early[0] < _FAINT * largest)
    return jnp.where(is_found, best.value, jnp.where(is_noise, 0, unknown(best.value)))
