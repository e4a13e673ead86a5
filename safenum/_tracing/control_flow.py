"""Loops, branches and the like for any arithmetic."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn

from safenum._compat.jaxprs import Program, bind_again, scan_operands, traced_like
from safenum._compat.sharding import aval_of, shard_map_like

if TYPE_CHECKING:
    from safenum._tracing.walk import Walker

Flow = Callable[["Walker[Any]", JaxprEqn, list[Any]], Sequence[Any]]


def _copies(values: list[Any]) -> list[Any]:
    """For a body that closes over them, since an arithmetic may update a value in place."""
    return list(jax.tree.map(lambda word: word, values))


def scan_by(run: Any, walker: Walker[Any], equation: JaxprEqn, operands: list[Any]) -> list[Any]:
    """`run` is `lax.scan`, or its like."""
    fixed, start, rows = scan_operands(equation, operands)
    length, reverse, unroll = (equation.params[name] for name in ("length", "reverse", "unroll"))
    is_loop = not isinstance(length, int) or length > unroll
    carried = walker.arithmetic.carried

    def step(state: list[Any], row: list[Any]) -> tuple[list[Any], list[Any]]:
        inputs = [*_copies(fixed), *state, *row]
        results = list(map(carried, walker.run(equation.params["jaxpr"], inputs)))
        results = walker.arithmetic.stepped(results)
        return results[: len(state)], results[len(state) :]

    unroll = (walker.arithmetic.unroll or unroll) if is_loop else unroll
    state, stacked = run(step, list(map(carried, start)), rows, length, reverse, unroll)
    return [*state, *stacked]


def while_by(run: Any, walker: Walker[Any], equation: JaxprEqn, operands: list[Any]) -> list[Any]:
    """`run` is `lax.while_loop`, or its like."""
    params, carried = equation.params, walker.arithmetic.carried
    first, second = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
    (test_aval,), avals = params["cond_jaxpr"].out_avals, [v.aval for v in equation.outvars]

    def test(state: list[Any]) -> Any:
        return walker.run(params["cond_jaxpr"], _copies([*operands[:first], *state]))[0]

    def step(state: list[Any]) -> list[Any]:
        following = walker.run(params["body_jaxpr"], [*_copies(operands[first:second]), *state])
        if test_aval.shape:  # under `vmap`, each element has its own test
            chosen = jax.make_jaxpr(_where_going)(test_aval, avals, avals)
            following = walker.run(chosen, [test(state), *following, *state])
        return walker.arithmetic.stepped(list(map(carried, following)))

    start = list(map(carried, operands[second:]))
    return run(lambda state: walker.arithmetic.round(test(state), bool).any(), step, start)


def _where_going(going: jax.Array, following: list[Any], state: list[Any]) -> list[jax.Array]:
    return [
        lax.select(lax.broadcast_in_dim(going, old.shape, tuple(range(going.ndim))), new, old)
        for new, old in zip(following, state, strict=True)
    ]


def cond_by(finish: Any, walker: Walker[Any], equation: JaxprEqn, operands: list[Any]) -> list[Any]:
    """`finish` takes the results of each branch, before they are `carried`."""
    index = walker.arithmetic.round(operands[0], np.int32)
    return _bound_again(walker, equation, "branches", [index], operands[1:], finish)


def _bound_again(
    walker: Walker[Any],
    equation: JaxprEqn,
    key: str,
    leading: list[Any],
    operands: list[Any],
    finish: Any = list,
) -> list[Any]:
    """With the programs under `key` walked. Its other parameters, such as platforms, still hold."""
    words, structure = jax.tree.flatten(operands)
    found: list[Any] = []  # the words of the results, and their structure

    def walked(program: Program) -> Program:
        def run(*words: jax.Array) -> list[jax.Array]:
            results = finish(walker.run(program, jax.tree.unflatten(structure, words)))
            found[:] = jax.tree.flatten(list(map(walker.arithmetic.carried, results)))
            return found[0]

        return traced_like(program, run, list(map(aval_of, words)))

    programs = equation.params[key]
    changes = {key: tuple(map(walked, programs)) if key == "branches" else walked(programs)}
    for name in ("linear", "prevent_cse"):  # a flag for each operand becomes one for each word
        if isinstance(flags := equation.params.get(name), tuple):
            each = zip(flags, operands, strict=True)
            changes[name] = tuple(flag for flag, x in each for _ in jax.tree.leaves(x))
    results = bind_again(equation, [*leading, *words], **changes)
    return jax.tree.unflatten(found[1], results)


def _shard_map(walker: Walker[Any], equation: JaxprEqn, operands: list[Any]) -> list[Any]:
    def run(*shards: Any) -> tuple[Any, ...]:
        return tuple(map(walker.arithmetic.carried, walker.run(equation.params["jaxpr"], shards)))

    return list(shard_map_like(equation.params, run)(*operands))


def _linear_solve(walker: Walker[Any], equation: JaxprEqn, operands: list[Any]) -> list[Any]:
    """Derivatives have been taken by now, so only the solver itself is left."""
    counts = equation.params["const_lengths"]
    start = counts.matvec + counts.vecmat
    own = operands[start : start + counts.solve]
    return walker.run(equation.params["jaxprs"].solve, [*own, *operands[sum(counts) :]])


REMATS = ("remat2", "checkpoint")
REMATS_AS_CALLS = dict.fromkeys(REMATS, lambda walker, e, xs: walker.run(e.params["jaxpr"], xs))

FLOWS: dict[str, Flow] = {
    "scan": partial(scan_by, lax.scan),
    "while": partial(while_by, lax.while_loop),
    "cond": partial(cond_by, list),
    "shard_map": _shard_map,
    "custom_linear_solve": _linear_solve,
    **dict.fromkeys(REMATS, lambda walker, e, xs: _bound_again(walker, e, "jaxpr", [], xs)),
}
