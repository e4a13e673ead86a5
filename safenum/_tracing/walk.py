"""Running a jaxpr on values of any kind."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Generic, TypeVar

import jax
import jax.numpy as jnp
from jax.extend import source_info_util
from jax.extend.core import Jaxpr, JaxprEqn, Literal

from safenum._compat.jaxprs import (
    Program,
    bind_again,
    called_program,
    inner_programs,
    is_ref,
    opened,
)

V = TypeVar("V")


class Walker(Generic[V]):
    """Evaluates a program with a `V` for each of its arrays.

    A subclass says what a constant and an operation mean. Calls are inlined unless it says
    otherwise. What an operation traces keeps the source line of its equation.
    """

    def constant(self, x: jax.Array) -> V:
        raise NotImplementedError

    def literal(self, value: Any, dtype: Any) -> V:
        """A constant as the program holds it."""
        return self.constant(jnp.asarray(value, dtype))

    def operation(self, equation: JaxprEqn, operands: list[V]) -> Sequence[V]:
        """Any equation but a plain call. Loops and branches come here, with their bodies."""
        raise NotImplementedError

    def call(self, equation: JaxprEqn, program: Program, operands: list[V]) -> Sequence[V]:
        return self.run(program, operands)

    def equation(self, equation: JaxprEqn, operands: list[V]) -> Sequence[V]:
        inner = called_program(equation)
        return (
            self.operation(equation, operands)
            if inner is None
            else self.call(equation, inner, operands)
        )

    def run(self, program: Program, operands: Sequence[V]) -> list[V]:
        jaxpr, constants = opened(program)
        types = (getattr(variable.aval, "dtype", None) for variable in jaxpr.constvars)
        return self.run_open(jaxpr, list(map(self.literal, constants, types)), operands)

    def run_open(self, jaxpr: Jaxpr, constants: Sequence[V], operands: Sequence[V]) -> list[V]:
        variables = (*jaxpr.constvars, *jaxpr.invars)
        values: dict[Any, V] = dict(zip(variables, (*constants, *operands), strict=True))

        def read(atom: Any) -> V:
            if isinstance(atom, Literal):
                return self.literal(atom.val, getattr(atom.aval, "dtype", None))
            return values[atom]

        for equation in _needed(jaxpr):
            with source_info_util.user_context(equation.source_info.traceback):
                results = self.equation(equation, [read(atom) for atom in equation.invars])
            values.update(zip(equation.outvars, results, strict=True))
        return [read(atom) for atom in jaxpr.outvars]


class ArrayWalker(Walker[jax.Array]):
    """Runs a program as it is written, but for the operations that a subclass takes over."""

    def constant(self, x: jax.Array) -> jax.Array:
        return x

    def operation(self, equation: JaxprEqn, operands: list[jax.Array]) -> Sequence[jax.Array]:
        with equation.ctx.manager:  # which holds its mesh
            return bind_again(equation, operands)


def operations(program: Program) -> Iterator[JaxprEqn]:
    """The equations that a walker meets, with calls inlined."""
    for equation in _needed(opened(program)[0]):
        inner = called_program(equation)
        yield from [equation] if inner is None else operations(inner)


def programs_in(
    program: Program, is_closed: Callable[[JaxprEqn], bool] = lambda _: False
) -> Iterator[Program]:
    """The program, and those that it holds at any depth, but for those of closed equations."""
    yield program
    for equation in opened(program)[0].eqns:
        for inner in () if is_closed(equation) else inner_programs(equation):
            yield from programs_in(inner, is_closed)


def implementation(equation: JaxprEqn) -> Program | None:
    """What the operation does when it runs eagerly, if that is written in other operations."""
    code = partial(equation.primitive.impl, **equation.params)
    try:
        program = jax.make_jaxpr(code)(*(atom.aval for atom in equation.invars))
    except (TypeError, ValueError, NotImplementedError):
        return None
    return None if any(e.primitive is equation.primitive for e in operations(program)) else program


def _needed(jaxpr: Jaxpr) -> list[JaxprEqn]:
    """The equations that a result or an effect depends on. A derivative leaves many others."""
    used, needed = set(map(id, jaxpr.outvars)), []
    for equation in reversed(jaxpr.eqns):
        # Under `jax_scan3` a loop writes to a Ref, and declares no effect.
        acts = equation.effects or any(is_ref(atom.aval) for atom in equation.invars)
        if acts or any(id(variable) in used for variable in equation.outvars):
            used.update(map(id, equation.invars))
            needed.append(equation)
    return needed[::-1]
