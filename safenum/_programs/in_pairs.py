"""`accurate` in pairs. The program is first widened to doubles, and then those become pairs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from jax.extend import source_info_util
from jax.extend.core import JaxprEqn

from safenum._arithmetic.formulas.marks import as_a_scaling, in_one_word, is_a_scaling
from safenum._arithmetic.functions.steps import constant
from safenum._arithmetic.pairs.elementwise import ELEMENTWISE_RULES
from safenum._compat.jaxprs import Program, all_avals
from safenum._compat.origins import calls_gamma_or_bessel, helper_of_a_derivative
from safenum._compat.source import frames_of, in_scope, place_of, site_of
from safenum._programs.exact_derivatives import HELPERS, exact_factors
from safenum._programs.kinds import AS_WRITTEN, is_narrower, stays_as_written
from safenum._programs.rewriting import Place, Rewriter
from safenum._programs.stable_rules import WideValue
from safenum._programs.wide_trace import warn
from safenum._programs.widening import Widener
from safenum._tracing.arithmetic import Rule
from safenum._tracing.dtypes import FLOAT64, holds_doubles
from safenum._tracing.walk import Walker


class _ForFloat32Words(Rewriter):
    """JAX's float64 methods count on a range that pairs of float32 lack."""

    def equation(self, place: Place, equation: JaxprEqn) -> Sequence[JaxprEqn]:
        """A function that needs all the bits and the range of a double stays as written."""
        if not calls_gamma_or_bessel(equation):
            return [equation]
        if is_narrower(equation.outvars[0].aval, FLOAT64):
            name = equation.params["name"].strip("_").partition("_")[0]
            line = place_of([place.site] if place.site else [])
            warn(
                f"{name} at {line} has no rule for pairs of float32, and runs in one word. "
                "Wrap it in safenum.as_written if that is what you want."
            )
        return [in_scope(AS_WRITTEN, equation)]


@dataclass(frozen=True)
class ForPairs(Widener):
    """It marks the doubles that stay as written, and keeps the user's line for a warning."""

    word: np.dtype = FLOAT64
    factors: dict[int, Any] = field(default_factory=dict)  # as from `exact_factors`

    def prepared(self, program: Program) -> Program:
        self.factors.update(exact_factors(program))
        return program if self.word == FLOAT64 else _ForFloat32Words().run(program)

    def roundoff(self, equation: JaxprEqn) -> float:
        return float(np.finfo(self.word).eps) ** 2

    def is_whole(self, equation: JaxprEqn) -> bool:
        return super().is_whole(equation) or is_a_scaling(equation) or bool(self.rule_for(equation))

    def rule_for(self, equation: JaxprEqn) -> Rule | None:
        helper = HELPERS.get(helper_of_a_derivative(equation))
        return helper and (lambda _, *xs: WideValue(helper(*(x.array for x in xs))))

    def constant(self, value: Any, dtype: Any, user: JaxprEqn | None) -> WideValue:
        x = super().constant(value, dtype, user)
        if id(value) not in self.factors or dtype != FLOAT64:
            return x
        return WideValue(constant(self.factors[id(value)][1], x.array), True)

    def is_as_wide_as(self, traced: Any) -> bool:
        return True

    def without_rule(
        self, walker: Walker[WideValue], equation: JaxprEqn, operands: list[WideValue]
    ) -> list[WideValue]:
        chain = () if equation.primitive.name in ELEMENTWISE_RULES else (equation, *walker.callers)
        users = (e for e in chain if any(frame.is_users for frame in frames_of(e)))
        installed = (e for e in chain if (site := site_of(e)) and not site.is_safenums)
        named = next(users, None) or next(installed, equation)
        with source_info_util.user_context(named.source_info.traceback):
            return super().without_rule(walker, equation, operands)

    def as_written(self, equation: JaxprEqn, arrays: list[Any]) -> list[Any]:
        run = partial(Widener(self.dtype, self.silent, self.tables).as_written, equation)
        if not stays_as_written(equation):
            return as_a_scaling(run, arrays)
        has_doubles = any(map(holds_doubles, all_avals(equation)))
        has_a_rule = equation.primitive.name == "bitcast_convert_type"
        return in_one_word(run, arrays) if has_doubles and not has_a_rule else run(arrays)
