"""Putting our special functions in the place of JAX's, whose methods more digits cannot mend."""

from __future__ import annotations

import warnings
from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn

from safenum._arithmetic.levels import SPECIAL_LEVELS
from safenum._arithmetic.parameters import unknown_parameters
from safenum._arithmetic.special.stand_ins import CALLS, PRIMITIVES, StandIn
from safenum._compat.jaxprs import (
    Program,
    avals_of,
    equations_in,
    map_programs,
    opened,
    traced_body,
    with_fields,
)
from safenum._compat.origins import scipy_function_called
from safenum._compat.source import frames_of, place_of
from safenum._programs.kinds import must_match_narrow_result
from safenum._programs.scipy_calls import calling, with_better_formulas


def with_our_functions(program: Program, done: dict[int, Program] | None = None) -> Program:
    """What is to stay as written is left alone, and so is a program that has nothing to replace."""
    done = {} if done is None else done
    if id(program) not in done:
        old = opened(program)[0].eqns
        new = [_replaced(e, done) for e in opened(with_better_formulas(program))[0].eqns]
        is_same = list(map(id, old)) == list(map(id, new))
        done[id(program)] = program if is_same else with_fields(program, eqns=new)
    return done[id(program)]


def _has_other_axes(call: JaxprEqn) -> bool:
    """Whether `vmap` may have paired its operands' axes otherwise than broadcasting would."""
    result, *operands = (aval.shape for aval in avals_of([call.outvars[0], *call.invars]))
    inside = list(equations_in(traced_body(call)))
    ranks = {len(shape) for shape in operands if shape} or {0}
    if max(ranks) < len(result) or any(e.primitive.name == "transpose" for e in inside):
        return True
    spreads = (e.params for e in inside if e.params.get("broadcast_dimensions"))
    first = next(spreads, None) if len(ranks) > 1 else None
    return bool(first and first["broadcast_dimensions"][-1] != len(first["shape"]) - 1)


def _by_lengths(stand_in: StandIn, call: JaxprEqn) -> StandIn | None:
    """With each axis of an operand put where the result has one of its length, if that is clear."""
    shape = avals_of(call.outvars)[0].shape
    if len(lengths := [n for n in shape if n != 1]) > len(set(lengths)):
        warnings.warn(
            f"safenum: {scipy_function_called(call)} at {place_of(frames_of(call))} keeps JAX's "
            "method, since vmap has moved axes of one length. Put the vmap outside, or call the "
            "function in safenum.scipy.special.",
            stacklevel=1,
        )
        return None

    def placed(x: Array) -> Array:
        axes = [shape.index(n) for n in jnp.squeeze(x).shape]
        return lax.broadcast_in_dim(
            jnp.transpose(jnp.squeeze(x), np.argsort(axes).tolist()), shape, sorted(axes)
        )

    return lambda *xs, **options: stand_in(*map(placed, xs), **options)


def _replaced(equation: JaxprEqn, done: dict[int, Program]) -> JaxprEqn:
    name, avals = equation.primitive.name, avals_of(equation.invars)
    called = scipy_function_called(equation) if len(equation.outvars) == 1 else ""
    stand_in = PRIMITIVES.get(name) or CALLS.get((called, len(avals)))
    if stand_in and must_match_narrow_result(equation):
        return equation
    if stand_in and name not in PRIMITIVES and _has_other_axes(equation):
        stand_in = _by_lengths(stand_in, equation)
    if name in PRIMITIVES and unknown_parameters(equation):
        return equation
    if stand_in and not any(map(jnp.iscomplexobj, avals)):
        return calling(partial(stand_in, level=SPECIAL_LEVELS["high"]), equation)
    changes: list[bool] = []

    def inside(program: Program) -> Program:
        changes.append((new := with_our_functions(program, done)) is not program)
        return new

    params = map_programs(inside, equation.params)
    is_changed = any(changes) and not must_match_narrow_result(equation)
    return equation.replace(params=params) if is_changed else equation
