"""The elementwise rules that differ where a drop-in's bound needs more range than a float has."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from jax.extend.core import JaxprEqn

from safenum._arithmetic.pairs.elementwise import ELEMENTWISE_RULES
from safenum._arithmetic.pairs.values import Deferred, each, takes_complex
from safenum._numbers.complex import Complex
from safenum._numbers.pair import Pair
from safenum._tracing.arithmetic import Rule


def _of_units(rule: Rule) -> Rule:
    return lambda equation, *xs: rule(equation, *(each(Pair.unit, x) for x in xs))


def _deferred(name: str, operation: Callable[[Pair, Pair], Pair]) -> Rule:
    def rule(equation: JaxprEqn, x: Any, y: Any) -> Any:
        if takes_complex(equation):
            return _of_units(ELEMENTWISE_RULES[name])(equation, x, y)
        return Deferred(operation, x, y)

    return rule


def _quotient(_: JaxprEqn, x: Any, y: Any) -> Any:
    """With exponents, the textbook formula cannot overflow."""
    if isinstance(y, Complex):
        x, y = x.times(Complex(y.real, -y.imag)), y.real * y.real + y.imag * y.imag
    return each(lambda part: part / y, x)


_MAY_LEAVE_THE_RANGE = "add", "add_any", "sqrt", "square", "integer_pow", "one_minus_square"
WITH_EXPONENTS: dict[str, Rule] = {
    **{name: _of_units(ELEMENTWISE_RULES[name]) for name in _MAY_LEAVE_THE_RANGE},
    **dict.fromkeys(("fma", "fmuladd"), _of_units(lambda _, x, y, z: x * y + z)),
    "sub": _deferred("sub", operator.sub),
    "mul": _deferred("mul", operator.mul),
    "div": _of_units(_quotient),
}
