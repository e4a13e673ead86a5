"""Letting `checkify` find an index out of range, though it cannot see into a sealed program.

JAX takes no rule for `checkify` from outside. So a copy of the program stays in the jaxpr as dead
code, which runs only under `checkify`. All but its indexing is sealed, or a NaN that the wrapper
avoids would be reported.
"""

from __future__ import annotations

import copy
import itertools
from functools import partial
from typing import Any

import jax
from jax.extend.core import JaxprEqn

from safenum._compat.checks import has_checks, has_side_effects, without_checks
from safenum._compat.jaxprs import (
    Program,
    called_program,
    equations_in,
    inner_programs,
    map_programs,
    opened,
    part_of,
    trace,
    with_fields,
)
from safenum._compat.sharding import may_check_replication
from safenum._compat.source import site_of
from safenum._guards.debugging import show_to_checks
from safenum._programs.kinds import FOR_CHECKS, effectful_callbacks
from safenum._programs.stable_rules import WideValue
from safenum._programs.widening import Widener
from safenum._tracing.control_flow import FLOWS
from safenum._tracing.sealed import Lowering, Traced, sealed_p
from safenum._tracing.walk import Walker

_INDEXING = ("gather", "dynamic_slice", "dynamic_update_slice", "scatter")  # how their names start
_CONFIG: Any = jax.config


def show_indices(traced: Traced, *operands: Any) -> None:
    # Its own `plain` is to be expanded in the lowering, beside the wide program that it pairs with.
    plain = copy.copy(traced).plain
    # The one would count the copy's draws too, and the other cannot follow its sealed parts.
    names = (e.primitive.name for e in equations_in(plain))
    if _CONFIG.jax_debug_key_reuse or may_check_replication(names):
        return
    if any(map(_is_shown, opened(plain)[0].eqns)):
        program = _silenced(plain)

        def run(*operands: Any) -> None:
            jax.core.eval_jaxpr(*opened(_copy_of(program)), *operands)

        run.__name__ = FOR_CHECKS
        if not has_side_effects(program):
            show_to_checks(jax.jit(run), *operands)


def _is_shown(equation: JaxprEqn) -> bool:
    """Whether it indexes, or is a call, loop or branch that does."""
    name = equation.primitive.name
    if called_program(equation) is None and (name not in FLOWS or name == "custom_linear_solve"):
        return name.startswith(_INDEXING)
    return any(_is_shown(e) for inner in inner_programs(equation) for e in opened(inner)[0].eqns)


def _silenced(program: Program) -> Program:
    """Without its checks, and its callbacks that return nothing."""
    if has_checks(program):
        run = partial(jax.core.eval_jaxpr, *opened(program))
        program = trace(partial(without_checks, run), *program.in_avals)
    callbacks = effectful_callbacks(program)
    if not callbacks or any(e.outvars for e in callbacks):
        return program
    walker = Walker(Widener(None, frozenset(map(site_of, callbacks))))
    return trace(lambda *xs: walker.run(program, list(map(WideValue, xs))), *program.in_avals)


def _copy_of(program: Program) -> Program:
    jaxpr, equations = opened(program)[0], list[JaxprEqn]()
    last_use = {id(x): i for i, e in enumerate(jaxpr.eqns) for x in e.invars}
    last_use |= dict.fromkeys(map(id, jaxpr.outvars), len(jaxpr.eqns))
    end = 0
    for is_shown, group in itertools.groupby(jaxpr.eqns, _is_shown):
        end += len(run := list(group))
        if is_shown:
            equations += map(_with_copies_inside, run)
        elif results := [y for e in run for y in e.outvars if last_use.get(id(y), -1) >= end]:
            equations.append(_sealed(run, results))
    return with_fields(program, eqns=equations)


def _with_copies_inside(equation: JaxprEqn) -> JaxprEqn:
    if equation.primitive.name.startswith(_INDEXING):
        return equation
    return equation.replace(params=map_programs(_copy_of, equation.params))


def _sealed(equations: list[JaxprEqn], results: list[Any]) -> JaxprEqn:
    part = opened(closed := part_of(equations, results))[0]
    params = {"traced": Traced("the work between two indices", closed, Lowering()), "inside": part}
    return equations[0].replace([*part.invars], results, sealed_p, params, part.effects)
