"""Derivatives at equal eigenvalues and singular values.

JAX divides by their gaps. A gap that is too small for the arithmetic is made 0, so that a result
that needs it is not finite. The program then runs again, with such values moved apart and the
vectors kept. That decomposes a nearby matrix, so a smooth function's results can be extrapolated
to a move of 0. Where they do not settle they stay NaN.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn

from safenum._compat.sharding import zeros_like
from safenum._guards.debugging import is_float
from safenum._programs.derivatives.clusters import Move, apart, index, pattern
from safenum._programs.derivatives.extrapolation import RATIO, next_row, unknown
from safenum._programs.derivatives.marks import VALUES, gaps_of, is_of_a_derivative
from safenum._programs.stable_rules import COMPARISONS, WideValue

_DECISIONS = (*COMPARISONS, "sign", "floor", "ceil", "round")
_COLUMNS = 4  # of the table
_LONGEST_STEP = 2.0**-6 * 0.618  # irrational, or whole numbers would be moved onto each other
_PROBES = 3  # runs with shaken products, whose changes show the size of a result's terms
_SHAKE = 2.0**16  # in roundoffs


@dataclass(frozen=True)
class Ties:
    roundoff: float  # of the arithmetic
    tolerance: float  # of the results
    order: int  # of the derivative
    can_repeat: bool  # whether the program may run several times
    move: Move | None = None

    @property
    def can_mend(self) -> bool:
        return self.can_repeat and self._too_near < _LONGEST_STEP / RATIO ** (_COLUMNS + 1)

    @property
    def _too_near(self) -> float:
        return (self.roundoff / self.tolerance) ** (1 / self.order)

    @property
    def nearest(self) -> float:
        """Gaps below this part of the largest value are ties: they cost some digits, or all."""
        return self._too_near if self.can_mend else (2**8 * self.roundoff) ** (1 / self.order)

    def results(self, equation: JaxprEqn, operands: list[WideValue], results: Any, run: Any) -> Any:
        """Those of an equation. `run` computes them for other operands."""
        name, move = equation.primitive.name, self.move
        if gaps_of(equation):
            return [self._at_gaps(equation, operands, *results)]
        if move is None:
            return results
        if name in VALUES:
            arrays = [y.array for y in results]
            return apart(name, operands[0].array, arrays, move, self.nearest, self.roundoff)
        if (
            name == "dot_general"
            and is_of_a_derivative(equation)
            and (y := results[0].array).ndim > 1
        ):
            shake = jnp.where(move.probe > 0, _SHAKE * self.roundoff, 0)
            results = [
                replace(results[0], array=y + y * shake.astype(y.dtype) * pattern(y, move.probe))
            ]
        if all(x.unmoved is None for x in operands):
            return results
        # The program still decides as it would have, so that no move crosses a threshold.
        before = [x if x.unmoved is None else WideValue(x.unmoved) for x in operands]
        unmoved = run(before)
        if name in _DECISIONS:
            return unmoved
        if name in ("max", "min"):
            is_first = unmoved[0].array == before[0].array
            results = [WideValue(jnp.where(is_first, *(x.array for x in operands)))]
        each = zip(results, unmoved, strict=True)
        return [replace(y, unmoved=z.array) if is_float(y.array) else y for y, z in each]

    def _at_gaps(self, equation: JaxprEqn, operands: list[WideValue], y: WideValue) -> WideValue:
        """The result of an equation that the derivative's rule is to divide by."""
        if equation.primitive.name == "eq":  # the rule would drop the terms of a singular value 0
            return WideValue(zeros_like(y.array)) if self.can_mend else y
        if self.move is not None:
            return y
        size = abs(operands[1].array).max((-2, -1), keepdims=True, initial=0)
        is_apart = (abs(y.array) >= self.nearest * size) | (index(y.array) == index(y.array, -2))
        return WideValue(jnp.where(is_apart, y.array, 0))

    def mended(self, run: Callable[[Ties], list[Any]], first: list[Any]) -> list[Any]:
        """The results of the first run, and others from `run` where those are not finite.

        Moves in sizes of the matrix serve a function that is smooth on that scale, as `exp` is.
        If they fail, those in sizes of each value serve one like `log`, for a small cluster.
        """
        floats = {i: y for i, y in enumerate(first) if is_float(y)}
        wanted = {i: ~jnp.isfinite(y) for i, y in floats.items()}

        def of_floats(move: Move) -> dict[int, Array]:
            results = run(replace(self, move=move))
            return {i: results[i] for i in floats}

        def is_open(state: Any) -> Array:
            return (state[0] < 2) & _any(jax.tree.map(lambda y: ~jnp.isfinite(y), state[1]))

        def attempt(state: Any) -> Any:
            turn, known = state
            found = self._ladder(of_floats, turn == 1, floats, wanted)

            def chosen(i: int) -> Array:
                value, error = found[i]
                is_better = wanted[i] & jnp.isfinite(value) & ~(abs(value - known[i]) <= 4 * error)
                return jnp.where(is_better, value, known[i])

            return turn + 1, {i: chosen(i) for i in floats}

        results = lax.while_loop(is_open, attempt, (np.int32(0), floats))[1]
        return [results.get(i, y) for i, y in enumerate(first)]

    def _ladder(self, run: Any, is_relative: Array, likes: Any, wanted: Any) -> dict[int, Any]:
        """For each result its value, NaN where that has not settled, and its error."""
        longest = min(_LONGEST_STEP, self._too_near * 2**22 * 0.618)
        count = math.ceil(math.log(longest / self._too_near, RATIO)) + 3 + _PROBES
        dtype = jnp.result_type(*(y.real for y in likes.values()))

        def descend(state: Any) -> Any:
            turn, step, rungs = state  # the probes follow the first run, with its step
            probe = jnp.where(turn <= _PROBES, turn, 0)
            results = run(Move(step, is_relative, probe))
            rungs = {i: self._next(probe > 0, step, rungs[i], y) for i, y in results.items()}
            return turn + 1, jnp.where(turn < _PROBES, step, step / RATIO), rungs

        def goes_on(state: Any) -> Array:
            level, _, rungs = state
            return (level < count) & _any({i: wanted[i] & ~x.is_done for i, x in rungs.items()})

        start = {i: _Rung.before(y) for i, y in likes.items()}
        rungs = lax.while_loop(goes_on, descend, (np.int32(0), jnp.asarray(longest, dtype), start))
        # Where a derivative of second order cannot have all the digits, it has most.
        allowed = max(16 * self.tolerance, 2.0**-32 if self.order > 1 else 0)

        def verdict(x: _Rung) -> tuple[Array, Array]:
            return jnp.where(
                x.error <= allowed * (abs(x.value) + x.terms), x.value, jnp.nan
            ), x.error

        return {i: verdict(x) for i, x in rungs[2].items()}

    def _next(self, is_probe: Array, step: Array, old: _Rung, y: Array) -> _Rung:
        growth = (step**self.order).astype(old.terms.dtype)
        terms = abs(y - old.row[0]) * growth / (_SHAKE * self.roundoff)
        probed = old._replace(terms=jnp.maximum(old.terms, terms), is_done=jnp.isnan(y))
        row = next_row(old.row, y)
        latest, noise = abs(row[-1] - old.row[-1]), 16 * self.roundoff * old.terms / growth
        change = jnp.maximum(latest, old.change / 16)  # one may be small by chance
        is_better = change + noise < old.error
        new = _Rung(
            row,
            jnp.where(is_better, row[-1], old.value),
            jnp.where(is_better, change + noise, old.error),
            old.terms,
            latest,
            old.is_done | (change <= self.tolerance * abs(row[-1]) + noise),
        )
        return jax.tree.map(partial(jnp.where, is_probe), probed, new)


class _Rung(NamedTuple):
    """What is known of a result, after some of the steps."""

    row: list[Array]
    value: Array  # the best so far
    error: Array
    terms: Array  # the size of those whose sum it is, which may be 0 by symmetry
    change: Array
    is_done: Array

    @classmethod
    def before(cls, like: Array) -> _Rung:
        nans, zeros = unknown(like), zeros_like(like.real)
        return cls([nans] * _COLUMNS, nans, zeros + jnp.inf, zeros, zeros, zeros_like(like, bool))


def _any(flags: dict[int, Array]) -> Array:
    return jnp.array([x.any() for x in flags.values()]).any()
