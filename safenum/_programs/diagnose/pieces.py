"""Running a long program in pieces, of which those that are alike are compiled once.

A piece is what was traced for one of the user's operations, or one whole loop. The layers of a
network are thus compiled once between them, where one `jit` would take minutes and gigabytes.
Those that differ are compiled side by side.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend.core import JaxprEqn

from safenum._arithmetic.native.arithmetic import as_written
from safenum._arithmetic.pairs.arithmetic import Pairs
from safenum._arithmetic.pairs.values import is_number, lifted
from safenum._compat.compiler import quick_jit
from safenum._compat.jaxprs import (
    Program,
    all_avals,
    avals_of,
    inner_programs,
    likeness,
    opened,
    trace,
)
from safenum._compat.x64 import x64
from safenum._programs.diagnose.sites import is_costly
from safenum._tracing.dtypes import FLOAT64, holds_doubles
from safenum._tracing.walk import needed, programs_in

_LARGE = 2**12  # elements. With none larger, optimising a piece takes longer than it saves
_THREADS = 2  # more would wait for the tracing, and each takes memory
_FEW = 300  # equations, which are not worth parting


class _Piece(NamedTuple):
    run: Callable[..., list[Any]]  # of a way to call a jitted function, and the operands
    operands: list[int]  # all by the `id` of their atoms
    results: list[int]
    spent: list[int]  # the operands that no later piece needs


def in_pieces(
    program: Program, pairs: Pairs | None, functions: dict[Any, Any]
) -> Callable[[Sequence[Any]], list[Any]]:
    """The program as a function of arrays. Between the pieces its doubles may be pairs.

    `functions` keeps the compiled pieces for other programs.
    """
    jaxpr, constants = opened(program)
    equations = needed(jaxpr)
    groups = itertools.groupby(equations, lambda e: _origin(e, len(equations) > _FEW))
    atoms: Any = itertools.chain(jaxpr.outvars, *(equation.invars for equation in equations))
    fixed = {id(x): jnp.asarray(x.val, x.aval.dtype) for x in atoms if hasattr(x, "val")}
    fixed |= dict(zip(map(id, jaxpr.constvars), map(jnp.asarray, constants), strict=True))
    used, pieces = set(map(id, jaxpr.outvars)), []
    for group in reversed([list(group) for _, group in groups]):
        made = {id(y): y for equation in group for y in equation.outvars}
        taken = {id(x): x for equation in group for x in equation.invars if id(x) not in made}
        places = {name: i for i, name in enumerate([*taken, *made])}
        given = [name for name in made if name in used]
        wiring = [(likeness(e), *(places[id(x)] for x in e.invars)) for e in group]
        if (key := (pairs is None, *wiring, *map(places.get, given))) not in functions:
            functions[key] = _compiled(group, list(taken.values()), given, pairs)
        pieces.append(_Piece(functions[key], list(taken), given, list(taken.keys() - used)))
        used.update(taken)

    def walk(call: Callable[..., Any], operands: Sequence[Any]) -> list[Any]:
        values = fixed | dict(zip(map(id, jaxpr.invars), operands, strict=True))
        for piece in reversed(pieces):
            results = piece.run(call, *map(values.get, piece.operands))
            values.update(zip(piece.results, results, strict=True))
            for name in piece.spent:
                del values[name]
        return [values[id(y)] for y in jaxpr.outvars]

    if len(pieces) > 2:
        _compile_ahead(walk, [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in program.in_avals])

    def run(operands: Sequence[Any]) -> list[Any]:
        results = walk(lambda fun, *operands: fun(*operands), operands)
        return [
            pairs.round(y, aval.dtype) if pairs else y
            for y, aval in zip(results, program.out_avals, strict=True)
        ]

    return run


def _compile_ahead(walk: Callable[..., Any], shapes: list[Any]) -> None:
    """Trace each piece while those before it compile. `jit` then finds them in its cache."""
    results: dict[Any, Any] = {}

    def compile_one(lowered: Any) -> None:
        with x64(True):
            lowered.compile()

    def call(fun: Any, *operands: Any) -> Any:
        leaves, tree = jax.tree.flatten(operands)
        if (key := (fun, tree, *((x.shape, x.dtype) for x in leaves))) not in results:
            results[key] = fun.eval_shape(*operands)
            threads.submit(compile_one, fun.lower(*operands))
        return results[key]

    with ThreadPoolExecutor(_THREADS) as threads:
        walk(call, shapes)


def _origin(equation: JaxprEqn, is_parted: bool) -> int:
    """A costly operation is a piece by itself, since the other runs have it too."""
    if is_costly(equation):
        return id(equation)
    return is_parted and id(equation.source_info.traceback)


def _compiled(group: list[JaxprEqn], taken: list[Any], given: list[int], pairs: Any) -> Any:
    def run(*operands: Any) -> list[Any]:
        values = dict(zip(map(id, taken), operands, strict=True))
        for equation in group:
            results = as_written(equation, *(values[id(x)] for x in equation.invars))
            values.update(zip(map(id, equation.outvars), results, strict=True))
        return [values[name] for name in given]

    def number(x: Any) -> Any:
        return x if is_number(x) or not holds_doubles(x) else pairs.carried(lifted(x, FLOAT64))

    def run_in_pairs(*operands: Any) -> list[Any]:
        results = pairs.run(trace(run, *avals_of(taken)), list(map(number, operands)))
        return list(map(pairs.carried, results))

    inner = (p for e in group for q in inner_programs(e) for p in programs_in(q))
    equations = itertools.chain(group, *(opened(program)[0].eqns for program in inner))
    avals = (aval for e in equations for aval in all_avals(e))
    is_small = all(getattr(aval, "size", 0) <= _LARGE for aval in avals)
    compiled = (quick_jit if is_small else jax.jit)(run_in_pairs if pairs else run)
    if not (pairs and is_costly(group[0])):
        return lambda call, *operands: call(compiled, *operands)
    # Other runs share it, so its operands must always look the same.
    numbers = quick_jit(lambda *operands: list(map(number, operands)))
    return lambda call, *operands: call(compiled, *call(numbers, *operands))
