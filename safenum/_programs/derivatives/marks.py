"""Telling the equations of a derivative from the program's own, by a named scope on each."""

from __future__ import annotations

import itertools
from collections import Counter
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
from safenum._compat.origins import made_by_derivative_rules
from safenum._compat.source import in_scope, is_transposed, scopes_of, site_of, transformations_of

VALUES = {"eigh": 1, "svd": 0}  # which result of a decomposition they are
_DERIVATIVE = "safenum_derivative"
_GAPS = "safenum_gaps"  # then the numbers of the decomposition and of the equation
_LEAD_TO_GAPS = ("broadcast_in_dim", "convert_element_type", "transpose", "reshape", "add")


def is_of_a_derivative(equation: JaxprEqn) -> bool:
    return _DERIVATIVE in scopes_of(equation)


def gaps_of(equation: JaxprEqn) -> str | None:
    """Its mark, if the rule of `eigh` or `svd` subtracts the values there, or tests them for 0."""
    return next((name for name in scopes_of(equation) if name.startswith(_GAPS)), None)


def order_at_ties(program: Program) -> int:
    """How many times a result is divided by the gaps of one decomposition: 2 in a Hessian."""
    if not any(map(gaps_of, equations_in(program))):
        return 0
    live = (e for e in equations_in(without_dead_code(program)) if e.primitive.name == "sub")
    counts = Counter(name.split()[1] for name in set(filter(None, map(gaps_of, live))))
    return max(counts.values(), default=0)


def has_derivatives(program: Program) -> bool:
    return any({"jvp", "transpose"} & {*transformations_of(e)} for e in equations_in(program))


def marked(program: Program, is_derivative: bool = False) -> Program:
    """With the marks that the functions above read. Perhaps all of it `is_derivative`."""
    done: dict[Any, Program] = {}  # so that calls of one function still share its program
    numbers = itertools.count()

    def of_program(program: Program, is_backward: bool, is_in_jvp: bool) -> Program:
        if (key := (id(program), is_backward, is_in_jvp)) in done:
            return done[key]
        equations, results = opened(program)[0].eqns, []
        values: dict[int, Any] = {}  # the number and the site of their decomposition
        for e, is_added in zip(equations, made_by_derivative_rules(equations), strict=True):
            name, is_under = e.primitive.name, is_in_jvp or "jvp" in transformations_of(e)
            is_behind = is_backward or is_transposed(e)
            inside = partial(of_program, is_backward=is_behind, is_in_jvp=is_under)
            e = e.replace(params=map_programs(inside, e.params))
            if is_behind or (is_under and (is_added or _makes_a_mask(e))):
                e = in_scope(_DERIVATIVE, e)
            source = next(filter(None, map(values.get, map(id, e.invars))), None)
            if name in VALUES and is_under:
                values[id(e.outvars[VALUES[name]])] = next(numbers), site_of(e)
            elif source and source[1] == site_of(e):
                if name in _LEAD_TO_GAPS:
                    values[id(e.outvars[0])] = source
                elif name in ("sub", "eq") and is_of_a_derivative(e):
                    e = in_scope(f"{_GAPS} {source[0]} {next(numbers)}", e)
            results.append(e)
        return done.setdefault(key, with_fields(program, eqns=results))

    return of_program(program, is_derivative, False)


def _makes_a_mask(equation: JaxprEqn) -> bool:
    aval: Any = equation.invars[0].aval if equation.invars else None
    return equation.primitive.name == "convert_element_type" and aval.dtype == np.bool_
