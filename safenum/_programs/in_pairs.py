"""`accurate` in pairs. The program is first widened to doubles, and then those become pairs."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

from jax.extend import source_info_util
from jax.extend.core import JaxprEqn

from safenum._arithmetic.formulas.one_word import in_one_word
from safenum._arithmetic.pairs.arithmetic import scales_by_bits
from safenum._arithmetic.pairs.elementwise import ELEMENTWISE_RULES
from safenum._compat.jaxprs import bind_again
from safenum._compat.source import frames_of
from safenum._guards.debugging import is_float
from safenum._programs.kinds import stays_as_written
from safenum._programs.stable_rules import WideValue
from safenum._programs.widening import Widener
from safenum._tracing.dtypes import is_double
from safenum._tracing.walk import Walker


@dataclass(frozen=True)
class ForPairs(Widener):
    """It marks the doubles that stay as written, and keeps the user's line for a warning."""

    def is_whole(self, equation: JaxprEqn) -> bool:
        return super().is_whole(equation) or scales_by_bits(equation)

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
        if scales_by_bits(equation) and not stays_as_written(equation):
            return bind_again(equation, arrays)
        run = partial(Widener(self.dtype, self.silent, self.tables).as_written, equation)
        avals: list[Any] = [atom.aval for atom in (*equation.invars, *equation.outvars)]
        is_rounded = equation.primitive.name != "bitcast_convert_type"  # which has its own rule
        has_doubles = any(is_float(aval) and is_double(aval.dtype) for aval in avals)
        return in_one_word(run, arrays) if is_rounded and has_doubles else run(arrays)
