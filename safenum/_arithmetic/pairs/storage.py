"""Choosing the values to store, to normalise, and to round to one word.

Each word has several users, so the CPU's compiler would repeat the work that makes it, and would
take ever longer over a long chain. And it makes a pass for each word that is moved.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax.extend.core import Jaxpr, JaxprEqn

from safenum._arithmetic.formulas import complex as complex_formulas
from safenum._arithmetic.functions.records import FUNCTIONS
from safenum._arithmetic.pairs.elementwise import ELEMENTWISE_RULES, FREE_RULES, MOVES
from safenum._arithmetic.pairs.values import takes_complex
from safenum._arithmetic.sums.groups import SCATTERS
from safenum._compat import tuning
from safenum._compat.jaxprs import Program, all_avals, avals_of, opened
from safenum._guards.debugging import is_float
from safenum._tracing.control_flow import FLOWS
from safenum._tracing.walk import needed, operations, programs_in

_MOST_UNNORMALISED = 24  # steps in a row. The low word grows with each, and so does its error
_SUMS = "reduce_sum", "reduce_prod", "dot_general"
_DIVISIONS = "div", "sqrt"  # the CPU ends a fusion at one, and the correction repeats its operands
_TAKE_ANY_FORM = {"reduce_sum", *FUNCTIONS}  # and store their own results
_RESHAPES = "broadcast_in_dim", "reshape", "squeeze", "reduce_sum"


class Keep(NamedTuple):
    is_stored: bool
    is_normalised: bool = True
    is_last: bool = False  # it is only moved from here to a result, and so needs one word
    is_a_term: bool = False  # it only goes into a sum


def storage(program: Program, rounds_results: bool) -> dict[Any, Keep]:
    """What to do with each variable that is not left as it comes. The program has no calls."""
    found: dict[Any, Keep] = {}
    for inner in programs_in(program, lambda equation: equation.primitive.name not in FLOWS):
        found.update(_cuts(opened(inner)[0], inner is not program))
    users = _users(jaxpr := opened(program)[0])
    for equation in jaxpr.eqns:
        if equation.primitive.name == "mul" and _is_a_term(y := equation.outvars[0], users):
            found.setdefault(y, Keep(False, is_a_term=True))
    return found | dict(_last_steps(program, users)) if rounds_results else found


def _is_a_term(y: Any, users: dict[int, list[Any]]) -> bool:
    return [e.primitive.name == "reduce_sum" and _resizes(e, y) for e in users[id(y)]] == [True]


def _users(jaxpr: Jaxpr) -> dict[int, list[Any]]:
    users: dict[int, list[Any]] = defaultdict(list)
    for equation in needed(jaxpr):
        for name in set(map(id, equation.invars)):
            users[name].append(equation)
    return users


def _cuts(jaxpr: Jaxpr, is_body: bool) -> Iterator[tuple[Any, Keep]]:
    """At a value that leaves elementwise code, ends a long chain, or goes into several fusions.

    For scalars a fusion costs more than its work. They are shared, and a loop stores them as one.
    """
    users, results = _users(jaxpr), set(map(id, jaxpr.outvars))
    equations = [e for e in needed(jaxpr) if cost_of(e) is not None or e.primitive.name in _SUMS]
    leaving, shared, ends = set(), set(), dict[int, set[int]]()  # the fusions that it goes into
    y: Any
    for y in reversed([e.outvars[0] for e in equations]):
        fused = [user for user in users[id(y)] if _fuses(user, y)]
        if len(fused) < len(users[id(y)]) or (is_body and id(y) in results and y.aval.ndim):
            leaving.add(id(y))
        each = ({id(e)} if cost_of(e) is None else ends[id(e.outvars[0])] for e in fused)
        ends[id(y)] = results.intersection([id(y)]).union(*each)
        is_divided = any(user.primitive.name in _DIVISIONS for user in fused)
        if y.aval.ndim and (is_divided or len(ends[id(y)]) > 1):
            shared.add(id(y))
        if id(y) in leaving or id(y) in shared:
            ends[id(y)] = {id(y)}
    pending: dict[int, tuple[dict[int, int], int]] = {}  # the costs since a cut, and the depth
    for equation in equations:
        own, y = cost_of(equation), equation.outvars[0]
        earlier = [pending.get(id(x), ({}, 0)) for x in equation.invars if own is not None]
        costs = {id(y): 1 if own is None else own}
        depth = costs[id(y)] + max((depth for _, depth in earlier), default=0)
        costs |= {k: cost for costs, _ in earlier for k, cost in costs.items()}
        cost, normalises = sum(costs.values()), id(y) in leaving or depth > _MOST_UNNORMALISED
        allowed = tuning.MOST_REPEATED_STEPS if id(y) in shared else tuning.MOST_FUSED_STEPS
        is_cut = cost > (0 if normalises else allowed)
        pending[id(y)] = {} if is_cut else costs, 0 if normalises else depth
        if is_cut:
            yield y, Keep(True, normalises)
    for equation in jaxpr.eqns:
        if equation.primitive.name == "pad":  # which is not vectorised where it is fused
            yield equation.outvars[0], Keep(True, False)


def _fuses(user: JaxprEqn, x: Any) -> bool:
    is_cheap = cost_of(user) is not None and not _resizes(user, x)
    return is_cheap or user.primitive.name in _TAKE_ANY_FORM


def _resizes(user: Any, x: Any) -> bool:
    return bool(user.outvars) and user.outvars[0].aval.size != x.aval.size


def _last_steps(program: Program, users: Any) -> Iterator[tuple[Any, Keep]]:
    """The real results of arithmetic that are only moved afterwards.

    A scatter adds to its first operand, so it is one of them only if that holds no arithmetic.
    """
    jaxpr, computed_with = opened(program)[0], set[int]()
    has_arithmetic = any(map(computes, needed(jaxpr)))
    for equation in needed(jaxpr)[::-1]:
        is_last = computed_with.isdisjoint(map(id, equation.outvars))
        is_last &= not any(map(jnp.iscomplexobj, all_avals(equation)))
        if not is_last or computes(equation):
            computed_with.update(map(id, equation.invars))
        if is_last and (equation.primitive.name not in SCATTERS or is_one_step(program)):
            for y in equation.outvars:
                broadcasts = (e for e in users[id(y)] if e.primitive.name == "broadcast_in_dim")
                is_copied = has_arithmetic and any(_resizes(user, y) for user in broadcasts)
                yield y, Keep(is_copied and bool(y.aval.shape), is_last=True)  # type: ignore[attr-defined]


def is_one_step(program: Program) -> bool:
    """Whether all but one of its operations only move floats."""
    return sum(map(computes, operations(program))) <= 1


def computes(equation: JaxprEqn) -> bool:
    """Whether its results may depend on more than the high words of its operands."""
    avals, name = all_avals(equation), equation.primitive.name
    if name == "convert_element_type":
        return is_float(avals[0]) and avals[0].dtype != avals[1].dtype
    is_a_move = name in MOVES or name in ("select_n", "neg", "abs") or _only_reshapes(equation)
    return not is_a_move and any(map(is_float, avals))


def _only_reshapes(equation: JaxprEqn) -> bool:
    return equation.primitive.name in _RESHAPES and not _resizes(equation, equation.invars[0])


def cost_of(equation: JaxprEqn) -> int | None:
    """About how many products a cheap elementwise operation costs. For any other, None."""
    name = equation.primitive.name
    if name in FREE_RULES or name in ("convert_element_type", "bitcast_convert_type"):
        return 0
    if _only_reshapes(equation) or name == "stop_gradient":
        return 0
    if name not in ELEMENTWISE_RULES or equation.params.get("y", 1) < 1:
        return None
    if not any(map(is_float, avals_of(equation.invars))):
        return 0
    if takes_complex(equation):
        return None if name in complex_formulas.FUNCTIONS else 4
    return 3 if name in _DIVISIONS else 1
