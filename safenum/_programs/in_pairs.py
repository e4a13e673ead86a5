"""`accurate` in pairs. The program is first widened to doubles, and then those become pairs."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

from jax.extend import source_info_util
from jax.extend.core import JaxprEqn

from safenum._arithmetic.formulas.marks import as_a_scaling, in_one_word, is_a_scaling
from safenum._arithmetic.pairs.elementwise import ELEMENTWISE_RULES
from safenum._compat.source import frames_of
from safenum._programs.kinds import stays_as_written
from safenum._programs.stable_rules import WideValue
from safenum._programs.widening import Widener
from safenum._tracing.dtypes import holds_doubles
from safenum._tracing.walk import Walker


@dataclass(frozen=True)
class ForPairs(Widener):
    """It marks the doubles that stay as written, and keeps the user's line for a warning."""

    def is_whole(self, equation: JaxprEqn) -> bool:
        return super().is_whole(equation) or is_a_scaling(equation)

    def is_as_wide_as(self, lowering: Any) -> bool:
        return True

    def apply(
        self, walker: Walker[WideValue], equation: JaxprEqn, operands: list[WideValue]
    ) -> list[WideValue]:
        chain = () if equation.primitive.name in ELEMENTWISE_RULES else (equation, *walker.callers)
        users = (e for e in chain if any(frame.is_users for frame in frames_of(e)))
        with source_info_util.user_context(next(users, equation).source_info.traceback):
            return super().apply(walker, equation, operands)

    def as_written(self, equation: JaxprEqn, arrays: list[Any]) -> list[Any]:
        run = partial(Widener(self.dtype, self.silent, self.tables).as_written, equation)
        if not stays_as_written(equation):
            return as_a_scaling(run, arrays)
        has_doubles = any(holds_doubles(x.aval) for x in (*equation.invars, *equation.outvars))
        has_a_rule = equation.primitive.name == "bitcast_convert_type"
        return in_one_word(run, arrays) if has_doubles and not has_a_rule else run(arrays)
