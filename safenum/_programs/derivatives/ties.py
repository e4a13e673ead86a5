"""Derivatives at equal eigenvalues and singular values.

JAX divides by their gaps. A gap that is too small for the arithmetic is made 0, so that a result
that needs it is not finite. The program then runs again, with such values moved apart and the
vectors kept. That decomposes a nearby matrix, so a smooth function's results can be extrapolated
to a move of 0. Where they do not settle they stay NaN.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn

from safenum._arithmetic.pairs.elementwise import COMPARISONS
from safenum._compat.sharding import zeros_like
from safenum._guards.debugging import is_float
from safenum._programs.derivatives.clusters import Move, Unit, apart, index
from safenum._programs.derivatives.extrapolation import RATIO, next_row, scattered, unknown
from safenum._programs.derivatives.marks import VALUES, gaps_of, is_of_a_derivative
from safenum._programs.stable_rules import WideValue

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
            and is_float(y := results[0].array)
        ):
            shake = scattered(y.shape, move.probe + _PROBES * next(move.seeds))
            shake *= (move.probe > 0) * np.float32(_SHAKE * self.roundoff)
            results = [replace(results[0], array=y + y * shake.astype(y.dtype))]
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
        """The results of the first run, and others from `run` where those are not finite."""
        floats = {i: y for i, y in enumerate(first) if is_float(y)}
        wanted = {i: ~jnp.isfinite(y) for i, y in floats.items()}

        def of_floats(move: Move) -> dict[int, Array]:
            results = run(replace(self, move=move))
            return {i: results[i] for i in floats}

        def next_unit(done: Any, known: dict[int, _Found]) -> Array:
            """Steps in sizes of each value may settle more, and those of 1 may gain digits."""
            is_open = _any(~jnp.isfinite(x.value) for x in known.values())
            is_rough = _any(
                x.error > 16 * self.tolerance * _largest(x.value) for x in known.values()
            )
            after = jnp.where((done < Unit.ONE) & is_rough, Unit.ONE, len(Unit))
            return jnp.where((done < Unit.VALUE) & is_open, done + 1, after).astype(np.int32)

        def attempt(state: Any) -> Any:
            unit, known = state
            found = self._ladder(of_floats, unit, floats, wanted)

            def chosen(old: _Found, new: _Found, is_wanted: Array) -> _Found:
                gap = abs(new.value - old.value)
                refines = (new.error < old.error) & (gap <= 4 * old.error)
                corrects = jnp.isfinite(new.value) & ~(gap <= 4 * new.error) & (unit != Unit.ONE)
                return jax.tree.map(partial(jnp.where, is_wanted & (refines | corrects)), new, old)

            known = {i: chosen(known[i], found[i], wanted[i]) for i in floats}
            return next_unit(unit, known), known

        known = {i: _Found(y, zeros_like(y.real)) for i, y in floats.items()}
        start = jnp.where(_any(wanted.values()), Unit.MATRIX, len(Unit)).astype(np.int32), known
        known = lax.while_loop(lambda state: state[0] < len(Unit), attempt, start)[1]
        return [known[i].value if i in known else y for i, y in enumerate(first)]

    def _ladder(self, run: Any, unit: Array, likes: Any, wanted: Any) -> dict[int, _Found]:
        """A run at the shortest step and its probes come first, and then the steps shrink to it."""
        longest = min(_LONGEST_STEP, self._too_near * 2**22 * 0.618)
        count = math.ceil(math.log(longest / self._too_near, RATIO)) + 2
        steps = longest / float(RATIO) ** np.array([count - 1] * (1 + _PROBES) + [*range(count)])
        steps = steps.astype(jnp.result_type(*(y.real for y in likes.values())))

        def descend(state: Any) -> Any:
            turn, rungs = state
            step = jnp.asarray(steps)[turn]
            results = run(Move(step, unit, jnp.where(turn <= _PROBES, turn, 0), itertools.count()))
            return turn + 1, {i: self._next(turn, step, rungs[i], y) for i, y in results.items()}

        def goes_on(state: Any) -> Array:
            turn, rungs = state
            return (turn < len(steps)) & _any(wanted[i] & ~x.is_done for i, x in rungs.items())

        def verdict(x: _Rung) -> _Found:
            """A second derivative cannot always have all the digits."""
            allowed = max(16 * self.tolerance, 2.0**-32 if self.order > 1 else 0)
            holds = x.best.error <= allowed * (abs(x.best.value) + x.terms)
            return _Found(jnp.where(holds, x.best.value, jnp.nan), x.best.error)

        zeros = {i: _Rung.before(y) for i, y in likes.items()}
        turn = zeros_like(_any(wanted.values()), np.int32)
        return {
            i: verdict(x) for i, x in lax.while_loop(goes_on, descend, (turn, zeros))[1].items()
        }

    def _next(self, turn: Array, step: Array, old: _Rung, y: Array) -> _Rung:
        growth = (step**self.order).astype(old.terms.dtype)
        nearest = jnp.where(turn == 0, y, old.nearest)
        terms = jnp.maximum(old.terms, abs(y - nearest) * growth / (_SHAKE * self.roundoff))
        probed = old._replace(nearest=nearest, terms=terms, is_done=jnp.isnan(y))

        row = next_row(old.row, y)
        latest, noise = abs(row[-1] - old.row[-1]), 16 * self.roundoff * old.terms / growth
        change = jnp.maximum(latest, old.change / 16)  # one may be small by chance
        # Long steps may all lie beyond a narrow feature, such as a Gaussian of the values.
        is_near = abs(row[-1] - nearest) <= abs(nearest) / 64 + 2**14 * self.tolerance * old.terms
        is_better = is_near & (change + noise < old.best.error)
        best = jax.tree.map(
            partial(jnp.where, is_better), _Found(row[-1], change + noise), old.best
        )
        is_done = old.is_done | (is_near & (change <= self.tolerance * abs(row[-1]) + noise))
        new = old._replace(row=row, change=latest, best=best, is_done=is_done)
        return jax.tree.map(partial(jnp.where, turn <= _PROBES), probed, new)


class _Found(NamedTuple):
    value: Array
    error: Array


class _Rung(NamedTuple):
    """What is known of a result, after some of the steps."""

    nearest: Array  # at the shortest step
    terms: Array  # the size of those whose sum it is, which may be 0 by symmetry
    row: list[Array]
    change: Array  # of the row's last entry
    best: _Found
    is_done: Array

    @classmethod
    def before(cls, like: Array) -> _Rung:
        nans, zeros = unknown(like), zeros_like(like.real)
        return cls(nans, zeros, [nans] * _COLUMNS, zeros, _Found(nans, zeros + jnp.inf), zeros > 0)


def _largest(x: Array) -> Array:
    return jnp.where(jnp.isfinite(x), abs(x), 0).max(initial=0)


def _any(flags: Iterable[Array]) -> Array:
    return functools.reduce(jnp.logical_or, (x.any() for x in flags))
