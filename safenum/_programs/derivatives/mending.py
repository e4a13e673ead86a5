"""Running a program that holds derivatives, with masks, lengths of 0 and ties mended."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn

from safenum._arithmetic.kernels import between_casts
from safenum._compat.context import setting
from safenum._compat.jaxprs import (
    Program,
    any_promotion,
    as_a_call,
    avals_of,
    equations_in,
    map_equations,
    opened,
    trace_loosely,
)
from safenum._compat.sharding import aval_of
from safenum._compat.source import own_tracebacks, scopes_of, site_of
from safenum._guards.debugging import is_float
from safenum._programs.derivatives import masks
from safenum._programs.derivatives.lengths import at_length_zero
from safenum._programs.derivatives.marks import (
    VALUES,
    gaps_of,
    has_derivatives,
    is_of_a_derivative,
    marked,
    order_at_ties,
)
from safenum._programs.derivatives.ties import Ties
from safenum._programs.kinds import (
    DECOMPOSITION,
    MENDS_TIES,
    effectful_callbacks,
    is_bound_to_a_type,
)
from safenum._programs.stable_rules import WideValue
from safenum._programs.widening import Widener
from safenum._tracing.arithmetic import Arithmetic, Rule
from safenum._tracing.control_flow import FLOWS, REMATS_AS_CALLS
from safenum._tracing.primitive import kernel_p
from safenum._tracing.walk import Walker, programs_in


def mended(
    widener: Widener, program: Program, operands: list[WideValue], results: Sequence[Any]
) -> list[Any]:
    """The program's results in the wide types. They are to be rounded to those of `results`."""
    if not has_derivatives(program):
        return [y.array for y in Walker(widener).run(program, operands)]
    opened_up = marked(_with_decompositions_opened(program))
    ties = _ties_in(opened_up, widener, results)
    if not (ties and ties.can_mend) and any(_decompositions(program)):
        opened_up = marked(program)

    def run(widener: Widener, ties: Ties | None) -> list[Any]:
        # The body of a `checkpoint` could not close over the step by which values are moved.
        flows = masks.MASKED_FLOWS | (REMATS_AS_CALLS if ties and ties.move else {})
        values = Walker(_Mending(widener, ties), flows).run(opened_up, list(map(replace, operands)))
        return [y.array for y in values]

    first = run(widener, ties)
    if not (ties and ties.can_mend):
        return first
    with any_promotion():
        return ties.mended(partial(run, silenced(widener, program)), first)


def divides_twice_by_gaps(program: Program) -> bool:
    """Most programs have no decomposition, and need not be marked to tell."""
    if not any(
        e.primitive.name in VALUES or _is_our_decomposition(e) for e in equations_in(program)
    ):
        return False
    return order_at_ties(marked(_with_decompositions_opened(program))) > 1


def _ties_in(program: Program, widener: Widener, results: Sequence[Any]) -> Ties | None:
    least = min((float(jnp.finfo(aval.dtype).eps) for aval in results if is_float(aval)), default=0)
    if not least or not (order := order_at_ties(program)):
        return None
    roundoff = max(map(widener.roundoff, filter(gaps_of, equations_in(program))))
    return Ties(roundoff, least / 32, order, _can_repeat(program))


def silenced(widener: Widener, program: Program) -> Widener:
    """For runs that are not to make the program's callbacks again."""
    sites = map(site_of, effectful_callbacks(program))
    return replace(widener, silent=widener.silent | frozenset(sites))


def _can_repeat(program: Program) -> bool:
    """Not if it asks the host for a value, or waits for devices that may not repeat it."""
    own = programs_in(program, lambda e: e.primitive.name == "shard_map")
    equations = (e for inner in own for e in opened(inner)[0].eqns)
    names = (
        e.params.get("axis_name", e.params.get("axes"))
        for e in equations
        if e.primitive.name != "pvary"
    )
    has_collectives = any(isinstance(name, str) for name in jax.tree.leaves(list(names)))
    asks = any(e.outvars for e in effectful_callbacks(program))
    return not has_collectives and not asks


def _decompositions(program: Program) -> Any:
    return filter(_is_our_decomposition, equations_in(program))


def _is_our_decomposition(equation: JaxprEqn) -> bool:
    return equation.primitive is kernel_p and DECOMPOSITION in scopes_of(equation)


def _with_decompositions_opened(program: Program) -> Program:
    """With the formulas of our `eigh` and `svd` in the place of their kernels."""

    def opened_up(e: JaxprEqn) -> JaxprEqn:
        if not _is_our_decomposition(e):
            return e
        with setting(MENDS_TIES, True):
            return as_a_call(e, _formula(e, avals_of(e.invars), e.params["dtype"]))

    return map_equations(opened_up, program, {}) if any(_decompositions(program)) else program


@own_tracebacks()
def _formula(equation: JaxprEqn, avals: Sequence[Any], dtype: Any) -> Program:
    """That of a kernel, in floats as wide as `dtype`, which its result has."""
    kernel, word = equation.params["kernel"], jnp.finfo(jnp.promote_types(dtype, np.float32)).dtype
    return trace_loosely(partial(between_casts, kernel, word, np.dtype(dtype)), *avals)


@dataclass(frozen=True)
class _Mending(Arithmetic[WideValue]):
    """It has a widener do each operation, and looks after what is known beside the arrays."""

    widener: Widener
    ties: Ties | None

    def lift(self, x: Any) -> WideValue:
        return self.widener.lift(x)

    def round(self, x: WideValue, dtype: Any) -> jax.Array:
        return self.widener.round(x, dtype)

    def constant(self, value: Any, dtype: Any, user: JaxprEqn | None) -> WideValue:
        x = self.widener.constant(value, dtype, user)
        is_a_rules = x.is_constant and (user is None or is_of_a_derivative(user))
        return replace(x, origin=("zero",)) if is_a_rules and not x.array.ndim and value == 0 else x

    def carried(self, x: WideValue) -> WideValue:
        return masks.carried(x)

    def is_whole(self, equation: JaxprEqn) -> bool:
        return self.widener.is_whole(equation)

    def rule_for(self, equation: JaxprEqn) -> Rule | None:
        return self.widener.rule_for(equation)

    def without_rule(
        self, walker: Walker[WideValue], equation: JaxprEqn, operands: list[WideValue]
    ) -> list[WideValue]:
        run = partial(
            self.widener.without_rule, Walker(self.widener, FLOWS, walker.callers), equation
        )
        if self.is_whole(equation) or equation.effects:
            return run(operands)
        with equation.ctx.manager, any_promotion():
            results = masks.with_masks(equation, at_length_zero(equation, operands), run)
            if equation.primitive is kernel_p and is_float(results[0].array):
                results = [self._through_kernel(walker, equation, operands, *results)]
            if self.ties is not None:
                results = self.ties.results(equation, operands, results, run)
        return [replace(y, source=(equation, operands)) for y in results]

    def _through_kernel(
        self, walker: Walker[WideValue], equation: JaxprEqn, operands: list[WideValue], y: WideValue
    ) -> WideValue:
        """A drop-in's formula tells which zeros it makes, and mends what it has made NaN."""
        traits = equation.params["kernel"].traits
        is_flagged = any(x.zeros is not None and is_float(x.array) for x in operands)
        is_derivative = traits.tangents or is_of_a_derivative(equation)
        if not is_derivative or not (is_flagged or traits.indices):
            return y
        program = _formula(equation, [aval_of(x.array) for x in operands], y.array.dtype)
        if any(is_bound_to_a_type(e) or e.primitive.name in _COSTLY for e in equations_in(program)):
            return y
        (other,) = replace(walker, arithmetic=replace(self, ties=None)).run(
            marked(program, True), operands
        )
        if other.array.shape != y.array.shape:
            return y
        array = jnp.where(jnp.isfinite(y.array), y.array, other.array) if is_flagged else y.array
        return replace(y, array=array, zeros=other.zeros)


_COSTLY = ("scan", "while", "fft", "svd", "eigh")  # of formulas that are not run a second time
