"""Finding where a kernel's arithmetic ends, since from there on a number needs only one word."""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp
from jax.extend.core import JaxprEqn

from safenum._arithmetic.scaled_pairs.elementwise import NO_ARITHMETIC
from safenum._arithmetic.sums.groups import SCATTERS
from safenum._compat.jaxprs import Program, avals_of
from safenum._tracing.walk import operations


def last_steps(program: Program) -> list[JaxprEqn]:
    """The equations of a program without calls whose results are only moved afterwards.

    A scatter adds to its first operand, so it is one of them only if that holds no arithmetic.
    """
    steps, computed_with = [], set[int]()
    for equation in list(operations(program))[::-1]:
        is_last = _is_real(equation) and computed_with.isdisjoint(map(id, equation.outvars))
        if is_last and (equation.primitive.name not in SCATTERS or is_one_step(program)):
            steps.append(equation)
        if not is_last or computes(equation):
            computed_with.update(map(id, equation.invars))
    return steps if any(map(computes, steps)) else []


def is_one_step(program: Program) -> bool:
    """Whether all but one of its operations only move floats."""
    return sum(map(computes, operations(program))) <= 1


def _types(equation: JaxprEqn) -> list[Any]:
    avals = avals_of(equation.invars + equation.outvars)
    return [aval.dtype for aval in avals if hasattr(aval, "dtype")]


def _is_real(equation: JaxprEqn) -> bool:
    types = _types(equation)
    is_complex = any(jnp.issubdtype(dtype, jnp.complexfloating) for dtype in types)
    return bool(equation.outvars) and jnp.issubdtype(types[-1], jnp.floating) and not is_complex


def computes(equation: JaxprEqn) -> bool:
    avals = avals_of(equation.invars + equation.outvars)
    name = equation.primitive.name
    if name in NO_ARITHMETIC or (name == "reduce_sum" and avals[0].size == avals[1].size):
        return False
    return any(jnp.issubdtype(dtype, jnp.inexact) for dtype in _types(equation))
