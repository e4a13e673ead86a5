"""Choosing the values to store, and to normalise.

Each word has several users, so the CPU's compiler would repeat the work that makes it, and would
take ever longer over a long chain.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from jax.extend.core import JaxprEqn

from safenum._compat.jaxprs import Program, opened
from safenum._tracing.control_flow import STAGED
from safenum._tracing.walk import programs_in

_MOST_OPERATIONS = 64
_MOST_UNNORMALISED = 24  # steps in a row. The low word grows with each, and so does its error


def cuts(program: Program, cost_of: Callable[[JaxprEqn], int | None]) -> dict[Any, bool]:
    """The variables that several operations use, that leave elementwise code, or that end a long
    chain; and for each, whether to normalise it too.

    The program has no calls. The cost of an operation that is not elementwise is None.
    """
    found = {}
    for inner in programs_in(program, lambda equation: equation.primitive.name not in STAGED):
        jaxpr, costs, depths = opened(inner)[0], dict[int, int](), dict[int, int]()
        users: dict[int, list[Any]] = defaultdict(list)
        for equation in jaxpr.eqns:
            for name in set(map(id, equation.invars)):
                users[name].append(equation)
        results = set() if inner is program else set(map(id, jaxpr.outvars))
        for equation in jaxpr.eqns:
            if (own := cost_of(equation)) is None:
                continue
            y: Any = equation.outvars[0]
            cost = own + sum(costs.get(name, 0) for name in set(map(id, equation.invars)))
            leaves = id(y) in results or any(
                cost_of(user) is None or user.outvars[0].aval.shape != y.aval.shape
                for user in users[id(y)]
            )
            depth = own + max(depths.get(id(x), 0) for x in equation.invars)
            ends = leaves or depth > _MOST_UNNORMALISED
            if cost and (ends or len(users[id(y)]) > 1 or cost > _MOST_OPERATIONS):
                found[y], cost = ends, 0
            costs[id(y)], depths[id(y)] = cost, 0 if ends else depth
    return found
