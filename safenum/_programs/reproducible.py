"""Sealing a function's trace, and running it in the reproducible arithmetic."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.extend.core import JaxprEqn

from safenum._arithmetic.parameters import named_with, unknown_parameters
from safenum._arithmetic.reproducible.arithmetic import RULES, Reproducible, has_rule
from safenum._arithmetic.reproducible.flushing import with_one_nan
from safenum._arithmetic.reproducible.in_pairs import FixedPairs
from safenum._arithmetic.reproducible.pinned import CHOICES, Pinned
from safenum._arithmetic.reproducible.tables import WithTables
from safenum._compat.checks import is_a_check
from safenum._compat.jaxprs import (
    Program,
    all_avals,
    avals_of,
    called_program,
    closed_over_tracers,
    equations_in,
    inner_programs,
    likeness,
    opened,
    trace,
)
from safenum._compat.origins import raises_for_equinox
from safenum._compat.source import Frame, frames_of, own_tracebacks, place_of, site_of
from safenum._compat.x64 import lower_with_x64
from safenum._guards.debugging import is_float, show_nans
from safenum._numbers.products import without_fma
from safenum._programs.accurate import Widened, refuse_refs, repeated_callbacks
from safenum._programs.calls import Outcome, StaticArguments, name_of
from safenum._programs.chains import ordered_by_shape
from safenum._programs.constants import with_own_integers
from safenum._programs.in_pairs import ForPairs
from safenum._programs.index_checks import show_indices
from safenum._programs.kinds import AS_WRITTEN, CALLBACKS, is_bound_to_a_type, is_effectful_callback
from safenum._programs.python_numbers import with_numbers_traced
from safenum._programs.special_functions import with_our_functions
from safenum._programs.widening import Widener, in_type
from safenum._tracing.arithmetic import Rule
from safenum._tracing.control_flow import FLOWS
from safenum._tracing.sealed import Lowering, Traced, seal, sealed_p
from safenum._tracing.target import Target
from safenum._tracing.walk import implementation, needed

_OF_THE_BACKEND = ("rng_bit_generator", "key<rbg>", "key<urbg>")  # whose bits depend on the device


@own_tracebacks()
def reproducibly(call: StaticArguments, arrays: Sequence[Any]) -> Outcome:
    program, outcome, operands = with_numbers_traced(call, arrays)
    tracers = closed_over_tracers(program)
    program = with_our_functions(with_own_integers(program))
    traced = Traced(name_of(call.filled(arrays)[0]), program, Reproducing())
    refuse_refs(traced.plain)
    _check(traced.plain)
    show_indices(traced, *tracers, *operands)
    return jax.tree.unflatten(
        jax.tree.structure(outcome), show_nans(traced.bind(*tracers, *operands))
    )


def _check(program: Program, around: Sequence[Frame] = ()) -> None:
    for equation in ordered_by_shape(opened(program)[0]):
        raise NotImplementedError(
            "safenum.reproducible: JAX orders the product of three or more arrays at "
            f"{place_of([*frames_of(equation), *around])} by their shapes, so a row's bits would "
            "depend on the batch size. Write it as products of two, such as (a @ b) @ c."
        )
    for equation in needed(opened(program)[0]):
        frames, name = [*frames_of(equation), *around], equation.primitive.name
        if _is_exempted_by_user(equation) or _changes_no_result(equation) or is_a_check(equation):
            continue
        avals = all_avals(equation)
        inner = list(inner_programs(equation))
        if equation.primitive is sealed_p:
            inner, is_served = [equation.params["traced"].plain], True
        elif name in FLOWS or called_program(equation) or has_rule(equation):
            is_served = True
        elif not any(map(is_float, avals)):
            types = (str(getattr(aval, "dtype", "")) for aval in avals)
            is_portable = {name, *types}.isdisjoint((*_OF_THE_BACKEND, *CHOICES))
            is_served = is_portable and not is_bound_to_a_type(equation)
        else:
            spelled_out = None if is_bound_to_a_type(equation) else implementation(equation)
            inner, is_served = [spelled_out], spelled_out is not None
        if not is_served:
            name = named_with(equation, unknown_parameters(equation) if name in RULES else {})
            raise NotImplementedError(
                f"safenum.reproducible: the bits of {name} at {place_of(frames)} are not ours to "
                "fix. Wrap that call in safenum.as_written to let it through as it is."
            )
        for each in inner:
            _check(each, frames)


def _changes_no_result(equation: JaxprEqn) -> bool:
    """Whether it is a callback that only prints, or one by which Equinox raises an error."""
    is_a_callback = equation.primitive.name in CALLBACKS
    return is_a_callback and (not equation.outvars or raises_for_equinox(equation))


def _is_exempted_by_user(equation: JaxprEqn) -> bool:
    """By the user. safenum marks its own exact work with a scope."""
    return equation.params.get("name") == AS_WRITTEN


@dataclass(frozen=True)
class Reproducing(Lowering):
    silent: frozenset[Frame | None] = frozenset()  # callbacks that another run of the program makes
    is_in_pairs: bool = False  # whether the program is one that `FixedPairs` has traced

    def lower(self, traced: Traced, target: Target, ctx: Any, operands: Sequence[Any]) -> Any:
        if not target.has_float64:
            raise ValueError(
                f"safenum.reproducible: {traced} needs float64 for its sums and functions, which "
                f"the platform {target.platform!r} lacks."
            )
        if not self.is_in_pairs:
            _check(traced.plain)  # a derivative may bring other operations

        @np.errstate(over="ignore")  # JAX rounds a constant on the host
        def run(*operands: jax.Array) -> list[jax.Array]:
            arithmetic = (
                Pinned(target)
                if self.is_in_pairs
                else _OfPrograms(target, self.silent, traced.plain)
            )
            results = arithmetic.run(traced.plain, operands)
            return list(map(with_one_nan, map(in_type, results, traced.results)))

        return lower_with_x64(True, run, ctx, operands)

    def of_tangent(self, traced: Traced) -> Lowering:
        return replace(self, silent=self.silent | repeated_callbacks(traced, "reproducible"))

    def around(self, traced: Traced, fun: Callable[..., Any], *operands: Any) -> Any:
        return seal(traced.name, self, fun, *operands)

    def on_pairs(self, traced: Traced, target: Target, operands: Sequence[Any]) -> Any:
        def run(*numbers: Any) -> list[Any]:
            pairs = FixedPairs(target)
            return list(map(pairs.carried, pairs.run(traced.plain, numbers)))

        with without_fma():
            return seal(traced.name, replace(self, is_in_pairs=True), run, *operands)


def _typed(equation: JaxprEqn, operands: Sequence[Any]) -> list[Any]:
    return list(map(in_type, operands, avals_of(equation.invars)))


class _OfPrograms(Reproducible):
    """It knows `as_written`, `accurate`, callbacks and the primitives of other libraries."""

    def __init__(self, target: Target, silent: frozenset[Frame | None], program: Program) -> None:
        super().__init__(target)
        self.counts.update(map(likeness, equations_in(program)))
        self.plainly = Widener(None, silent)

    def run(self, program: Program, operands: Sequence[jax.Array]) -> list[jax.Array]:
        return WithTables(self).run(program, operands)

    def constant(self, value: Any, dtype: Any, user: JaxprEqn | None) -> jax.Array:
        return self.plainly.constant(value, dtype, user).array

    def is_whole(self, equation: JaxprEqn) -> bool:
        return _is_exempted_by_user(equation)

    def rule_for(self, equation: JaxprEqn) -> Rule | None:
        rule = None if _is_exempted_by_user(equation) else super().rule_for(equation)
        return rule and (lambda equation, *operands: rule(equation, *_typed(equation, operands)))

    def without_rule(self, _: Any, equation: JaxprEqn, operands: list[Any]) -> list[Any]:
        operands = _typed(equation, operands)
        if is_effectful_callback(equation) and site_of(equation) in self.plainly.silent:
            return []
        if equation.primitive is sealed_p:
            return self._sealed(equation.params["traced"], operands)
        if _is_exempted_by_user(equation):
            return self.plainly.as_written(equation, operands)
        has_floats = any(map(is_float, all_avals(equation)))
        is_foreign = has_floats and not has_rule(equation) and not is_bound_to_a_type(equation)
        if is_foreign and (program := implementation(equation)):
            return self.run(program, operands)
        return super().without_rule(_, equation, operands)

    def _sealed(self, traced: Traced, operands: list[Any]) -> list[Any]:
        if not isinstance(lowering := traced.lowering, Widened):
            return self.run(traced.plain, operands)
        widener = replace(lowering.widener, silent=lowering.widener.silent | self.plainly.silent)
        in_pairs = lowering.needs_pairs(traced)
        widener = ForPairs(**vars(widener)) if in_pairs else widener
        program = trace(partial(lowering.run, traced, widener), *operands)
        return (self.inside.in_pairs if in_pairs else self.run)(program, operands)
