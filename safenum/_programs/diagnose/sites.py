"""The operations of a program, each as reached through one chain of calls, and their classes."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Jaxpr, JaxprEqn, Literal

from safenum._arithmetic.pairs.elementwise import MOVES, sets_elements
from safenum._arithmetic.special import stand_ins
from safenum._arithmetic.sums.groups import PSUMS, SCATTERS
from safenum._compat.compiler import barrier
from safenum._compat.jaxprs import (
    Program,
    all_avals,
    avals_of,
    called_program,
    equations_in,
    inner_programs,
    opened,
)
from safenum._compat.origins import calls_scipy_special
from safenum._compat.source import Frame, frames_of, is_transposed
from safenum._guards.debugging import is_float
from safenum._programs.kinds import stays_as_written
from safenum._programs.stable_rules import WideValue
from safenum._tracing.control_flow import FLOWS
from safenum._tracing.walk import Walker, needed

LOOPS = ("scan", "while")
ADDITIONS = ("add", "add_any", "sub")
PRODUCTS = ("dot_general", "conv_general_dilated")
SUMS = {*ADDITIONS, *PRODUCTS, *PSUMS, *SCATTERS, "reduce_sum", "cumsum", "reduce_window_sum"}
STEPS = ("floor", "ceil", "round", "sign")  # their results are floats, yet they are decisions

# The parameters that an elementwise operation may have.
_PLAIN_PARAMETERS = {"accuracy", "y", "new_dtype", "weak_type", "sharding", "out_dtype"}
_LONG = 200  # equations in a call
_LONGEST_CHAIN = 13  # a prime, so that it does not keep missing one step of a repeated pattern


@dataclass(eq=False)
class Site:
    index: int
    chain: tuple[JaxprEqn, ...]  # its equation, then those that it is inside
    homes: tuple[Jaxpr, ...]  # the jaxpr that holds each
    loop: Site | None = None  # the innermost that it is inside

    @property
    def equation(self) -> JaxprEqn:
        return self.chain[0]

    @property
    def name(self) -> str:
        return self.equation.primitive.name

    @cached_property
    def frames(self) -> list[Frame]:
        """From the innermost."""
        return [frame for equation in self.chain for frame in frames_of(equation)]

    @cached_property
    def is_backward(self) -> bool:
        return any(map(is_transposed, self.chain))

    @property
    def has_16_bits(self) -> bool:
        results = filter(has_shadow, avals_of(self.equation.outvars))
        return not self.is_backward and any(jnp.finfo(aval.dtype).bits == 16 for aval in results)

    @property
    def casts_a_table(self) -> bool:
        is_a_cast = self.name == "convert_element_type"
        return is_a_cast and all(isinstance(x, Literal) for x in self.equation.invars)

    def own(self, array: jax.Array) -> jax.Array:
        """Its element of an array by site. The index is an operand, so sites remain alike."""
        return lax.dynamic_index_in_dim(array, np.uint32(self.index), keepdims=False)

    def cut(self, values: list[Any]) -> list[Any]:
        """Every so many sites of a loop, end a fusion, or XLA repeats a long chain for each use."""
        if self.index % _LONGEST_CHAIN or not self.loop:
            return values
        return [
            replace(x, array=barrier(x.array)) if isinstance(x, WideValue) else barrier(x)
            for x in values
        ]


class Sites(list[Site]):
    """Those that have to do with floats, and all loops, in the order of the program."""

    def __init__(self, program: Program) -> None:
        self._by_chain: dict[tuple[int, ...], Site] = {}
        for chain, homes in _chains(program, (), ()):
            if (key := tuple(map(id, chain))) not in self._by_chain:
                loop = next(
                    filter(None, (self._by_chain.get(key[i:]) for i in range(len(key)))), None
                )
                self.append(self._by_chain.setdefault(key, Site(len(self), chain, homes, loop)))

    def at(self, walker: Walker[Any], *equation: JaxprEqn) -> Site | None:
        """The site of an equation that the walker has reached, or of the one that it is inside."""
        return self._by_chain.get(tuple(map(id, (*equation, *walker.callers))))


def _chains(program: Program, callers: Any, homes: Any) -> Iterator[tuple[Any, Any]]:
    homes = opened(program)[0], *homes
    for equation in needed(homes[0]):
        chain, name = (equation, *callers), equation.primitive.name
        is_entered = (called_program(equation) or name in FLOWS) and not is_whole(equation)
        has_floats = any(map(is_float, all_avals(equation)))
        if name in LOOPS or (has_floats and not is_entered):
            yield chain, homes
        is_a_solve = name == "custom_linear_solve"
        programs = [equation.params["jaxprs"].solve] if is_a_solve else inner_programs(equation)
        for inner in programs if is_entered else ():
            yield from _chains(inner, chain, homes)


def is_whole(equation: JaxprEqn) -> bool:
    """Whether it counts as one operation, whatever it holds."""
    is_a_map = equation.primitive.name == "shard_map"
    return is_a_map or stays_as_written(equation) or is_a_long_function(equation)


def is_a_long_function(equation: JaxprEqn) -> bool:
    """Such as a Bessel function. The user cannot edit it, and its sites would take minutes."""
    is_long = calls_scipy_special(equation) and is_costly(equation)
    return is_long and not stays_as_written(equation)


def is_costly(equation: JaxprEqn) -> bool:
    """Whether it takes seconds to compile in pairs: a special function, or a long call."""
    if equation.primitive.name in stand_ins.PRIMITIVES:
        return True
    inside = equations_in(body) if (body := called_program(equation)) else ()
    return any(itertools.islice(inside, _LONG, None))


def has_shadow(x: Any) -> bool:
    """Of an array or an abstract value. Floats of 8 bits are quantised, and count as integers."""
    return is_float(x) and jnp.finfo(x.dtype).bits >= 16


def is_measured(x: Any) -> bool:
    """Whether a result is compared with the shadow's."""
    return has_shadow(x) or jnp.issubdtype(x.dtype, jnp.integer) or x.dtype == np.bool_


def only_moves(equation: JaxprEqn) -> bool:
    """Whether each result is one of the operands' elements."""
    name, avals = equation.primitive.name, all_avals(equation)
    if name == "convert_element_type":
        is_exact = all(map(has_shadow, avals)) and avals[0].dtype.kind != "c"
        is_exact = is_exact and np.can_cast(avals[0].dtype, avals[1].dtype)
    else:
        is_exact = name in MOVES or name == "select_n" or sets_elements(equation)
    return is_exact and not stays_as_written(equation)


def gives_a_decision(equation: JaxprEqn) -> bool:
    """Whether its last result is a comparison, a rounding to a whole number, or an order."""
    name, results = equation.primitive.name, avals_of(equation.outvars)
    is_an_integer = (len(results) == 1 or name in ("sort", "top_k")) and not is_float(results[-1])
    return (is_an_integer or name in STEPS) and not is_whole(equation)


def is_elementwise(equation: JaxprEqn) -> bool:
    is_plain = equation.params.keys() <= _PLAIN_PARAMETERS and len(equation.outvars) == 1
    return is_plain and equation.primitive.name != "cholesky"
