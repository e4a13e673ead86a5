"""Telling the equations of a derivative from the program's own, by a named scope on each."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from jax.extend.core import JaxprEqn

from safenum._compat.jaxprs import (
    Program,
    equations_in,
    map_programs,
    opened,
    with_fields,
    without_dead_code,
)
from safenum._compat.origins import is_recomputed, made_by_derivative_rules
from safenum._compat.source import in_scope, is_transposed, scopes_of, site_of, transformations_of

VALUES = {"eigh": 1, "svd": 0}  # which result of a decomposition they are
FORMULA = "safenum_formula"  # the scope of a kernel's formula, which takes its own derivatives

_DERIVATIVE = "safenum_derivative"
_GAPS = "safenum_gaps_of_order_"
_LEAD_TO_GAPS = ("broadcast_in_dim", "convert_element_type", "transpose", "reshape", "add")


def is_of_a_derivative(equation: JaxprEqn) -> bool:
    return _DERIVATIVE in scopes_of(equation)


def order_of_gaps(equation: JaxprEqn) -> int:
    """The order of the derivative, if the rule of `eigh` or `svd` is to divide by its result.

    It subtracts the values from each other there, or compares them with 0. Otherwise this is 0.
    """
    return next((int(s.removeprefix(_GAPS)) for s in scopes_of(equation) if _GAPS in s), 0)


def order_at_ties(program: Program) -> int:
    """The highest among the gaps that a result depends on."""
    if not any(map(order_of_gaps, equations_in(program))):
        return 0
    return max(map(order_of_gaps, equations_in(without_dead_code(program))), default=0)


def has_derivatives(program: Program) -> bool:
    return any({"jvp", "transpose"} & {*transformations_of(e)} for e in equations_in(program))


def marked(program: Program, is_derivative: bool = False) -> Program:
    """With the marks that the functions above read. Perhaps all of it `is_derivative`."""
    done: dict[Any, Program] = {}  # so that calls of one function still share its program

    def of_program(program: Program, is_backward: bool, order: int) -> Program:
        if (key := (id(program), is_backward, order)) in done:
            return done[key]
        equations, results, sites = opened(program)[0].eqns, [], {}
        for e, is_added in zip(equations, made_by_derivative_rules(equations), strict=True):
            name, own_order = e.primitive.name, order + transformations_of(e).count("jvp")
            is_behind = (is_backward or is_transposed(e)) and not is_recomputed(e)
            around = 0 if FORMULA in scopes_of(e) else own_order
            inside = partial(of_program, is_backward=is_behind, order=around)
            e = e.replace(params=map_programs(inside, e.params))
            if is_behind or (own_order and (is_added or _makes_a_mask(e))):
                e = in_scope(_DERIVATIVE, e)
            if name in VALUES and own_order:
                sites[id(e.outvars[VALUES[name]])] = site_of(e)
            elif any(id(x) in sites and sites[id(x)] == site_of(e) for x in e.invars):
                if name in _LEAD_TO_GAPS:
                    sites[id(e.outvars[0])] = site_of(e)
                elif name in ("sub", "eq") and is_of_a_derivative(e):
                    e = in_scope(f"{_GAPS}{own_order}", e)
            results.append(e)
        return done.setdefault(key, with_fields(program, eqns=results))

    return of_program(program, is_derivative, 0)


def _makes_a_mask(equation: JaxprEqn) -> bool:
    aval: Any = equation.invars[0].aval if equation.invars else None
    return equation.primitive.name == "convert_element_type" and aval.dtype == np.bool_
