"""The calls that an arithmetic of pairs does not enter."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import jax
from jax.extend.core import JaxprEqn

from safenum._arithmetic.native.arithmetic import AsWritten
from safenum._compat.jaxprs import Program, all_avals, opened, trace
from safenum._compat.source import jax_module_of
from safenum._numbers.tables import for_pairs
from safenum._tracing.arithmetic import Rule
from safenum._tracing.dtypes import holds_doubles
from safenum._tracing.walk import Walker

R = TypeVar("R")

ONE_WORD, SCALING = "safenum_one_word", "safenum_scaling"
# Which operands and results are doubles. The derivatives of `frexp` and `ldexp` share their names.
_SIGNATURES = {"frexp": [True, True, False], "ldexp": [True, False, True]}


def in_one_word(fun: Callable[..., R], *operands: Any) -> R:
    """Mark `fun(*operands)` as work for plain floats."""
    with for_pairs(False):
        return named_call(ONE_WORD, fun, operands)


def as_a_scaling(fun: Callable[..., R], *operands: Any) -> R:
    return named_call(SCALING, fun, operands)


def mark_of(equation: JaxprEqn) -> str | None:
    if equation.params.get("name") == ONE_WORD:
        return ONE_WORD
    return SCALING if is_a_scaling(equation) else None


def is_a_scaling(equation: JaxprEqn) -> bool:
    """Whether it is JAX's `frexp` or `ldexp`, which work on bits, and so on one word at a time."""
    name = equation.params.get("name")
    if name not in _SIGNATURES or not jax_module_of(equation):
        return name == SCALING
    return _SIGNATURES[name] == list(map(holds_doubles, all_avals(equation)))


def inlined(program: Program, rules: Mapping[str, Rule] | None = None) -> Program:
    """With no other calls."""
    avals = (variable.aval for variable in opened(program)[0].invars)
    return trace(lambda *operands: Walker(_Inlined(rules or {})).run(program, operands), *avals)


class _Inlined(AsWritten):
    def is_whole(self, equation: JaxprEqn) -> bool:
        return is_marked(equation)


def is_marked(equation: JaxprEqn) -> bool:
    return mark_of(equation) is not None


def named_call(name: str, fun: Callable[..., R], operands: Any) -> R:
    def call(*operands: Any) -> R:
        return fun(*operands)

    call.__name__ = name
    with jax.disable_jit(False):
        return jax.jit(call)(*operands)
