"""Reading jaxprs and registering rules, in ways that hold on every supported JAX."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import jax
from jax.extend.core import Jaxpr, JaxprEqn, Literal, Primitive, primitives
from jax.interpreters import ad, batching, partial_eval

from safenum._compat.compiler import BREAKS_ATAN, general_atan2, relaid
from safenum._compat.sharding import aval_of, result_sharding

# What `jax.make_jaxpr` returns: a `ClosedJaxpr`, which from JAX 0.12 is a `Jaxpr` with constants.
Program = Any

_CALLS = {"jit", "pjit", "closed_call", "eval_jaxpr"}
_CALLS |= {"custom_jvp_call", "custom_vjp_call", "custom_vjp_call_jaxpr"}


def opened(program: Program) -> tuple[Jaxpr, Sequence[Any]]:
    """The jaxpr, and the values of its constants."""
    return program if isinstance(program, Jaxpr) else program.jaxpr, getattr(program, "consts", ())


def called_program(equation: JaxprEqn) -> Program | None:
    """The program that the equation runs once on its operands, or None if it is no plain call."""
    params = equation.params
    if equation.primitive.name not in _CALLS:
        return None
    return next(params[key] for key in ("jaxpr", "call_jaxpr", "fun_jaxpr") if key in params)


def traced_body(equation: JaxprEqn) -> Program | None:
    """The same, or the function that has a custom derivative under the flag `jax_custom_jvp3`."""
    traced = getattr(equation.params.get("_prim"), "traced", None)
    return called_program(equation) if traced is None else traced.jaxpr


def trace(fun: Callable[..., Any], *operands: Any) -> Program:
    """The program of `fun`, as the walker takes it."""
    return expanded(jax.make_jaxpr(fun)(*operands))


@contextlib.contextmanager
def any_promotion() -> Iterator[None]:
    """For formulas of ours, whatever rules the caller has set."""
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        yield


trace_loosely = any_promotion()(trace)


def avals_of(atoms: Iterable[Any]) -> list[Any]:
    return [atom.aval for atom in atoms]


def all_avals(equation: JaxprEqn) -> list[Any]:
    """Those of its operands, and then of its results."""
    return avals_of((*equation.invars, *equation.outvars))


def closed_over_tracers(program: Program) -> list[Any]:
    return [x for x in opened(program)[1] if isinstance(x, jax.core.Tracer)]


def expanded(program: Program) -> Program:
    """With each high-level primitive made a plain call. x64 must be as it was for the trace."""
    if not _is_high(jaxpr := opened(program)[0]):
        return program

    def plain(e: Any) -> JaxprEqn:
        if e.primitive.name != "call_hi_primitive":
            return e.replace(params=map_programs(expanded, e.params))
        code = partial(e.primitive.to_lojax, **e.params)
        return as_a_call(e, trace(code, *(x.aval for x in e.invars)))

    return with_fields(program, eqns=list(map(plain, jaxpr.eqns)))


def _is_high(jaxpr: Any) -> bool:
    """A linear solve does not say so when its solver is."""
    inner = (opened(p)[0] for equation in jaxpr.eqns for p in inner_programs(equation))
    return hasattr(jaxpr, "is_high") and (jaxpr.is_high or any(map(_is_high, inner)))


def as_a_call(equation: JaxprEqn, program: Program) -> JaxprEqn:
    return equation.replace(primitive=primitives.closed_call_p, params={"call_jaxpr": program})


def with_fields(program: Program, **fields: Any) -> Program:
    """With these fields of its jaxpr replaced."""
    new = (jaxpr := opened(program)[0]).replace(**fields)
    return new if program is jaxpr else program.replace(jaxpr=new)


def part_of(equations: list[JaxprEqn], results: Sequence[Any]) -> Program:
    """Adjacent equations as a program. Its arguments are the variables that they take."""
    own = {id(y) for e in equations for y in e.outvars}
    atoms = (x for e in equations for x in e.invars if not isinstance(x, Literal))
    taken = list({id(x): x for x in atoms if id(x) not in own}.values())
    # It gives the debugging information, which must count the arguments and the results.
    blank = jax.make_jaxpr(lambda *_: [0] * len(results))(*[0] * len(taken))
    effects = frozenset().union(*(e.effects for e in equations))
    return with_fields(blank, invars=taken, outvars=list(results), eqns=equations, effects=effects)


def map_programs(fun: Callable[[Program], Program], params: dict[str, Any]) -> dict[str, Any]:
    """An equation's parameters, with `fun` applied to each body, branch and combiner."""

    def mapped(value: Any) -> Any:
        if isinstance(value, tuple) and any(map(is_program, value)):
            return getattr(type(value), "_make", tuple)(map(mapped, value))
        return fun(value) if is_program(value) else value

    return {name: mapped(value) for name, value in params.items()}


def map_equations(
    fun: Callable[[JaxprEqn], JaxprEqn], program: Program, shared: dict[int, Program] | None = None
) -> Program:
    """With `fun` applied to each equation at any depth.

    Each call of a function gets its own copy. Given `shared={}` they keep one, which traces faster.
    """
    done = {} if shared is None else shared
    if id(program) not in done:
        jaxpr, inside = opened(program)[0], partial(map_equations, fun, shared=shared)
        equations = [fun(e.replace(params=map_programs(inside, e.params))) for e in jaxpr.eqns]
        done[id(program)] = with_fields(program, eqns=equations)
    return done[id(program)]


def is_ref(aval: Any) -> bool:
    return hasattr(aval, "inner_aval")


def bind_again(equation: JaxprEqn, operands: Sequence[Any], **changes: Any) -> list[jax.Array]:
    """The equation's operation on other operands, and perhaps with other parameters."""
    primitive: Any = equation.primitive
    if BREAKS_ATAN and primitive.name in ("atan", "atan2") and operands[0].dtype.kind != "c":
        return [general_atan2(*operands)]
    if primitive.name == "bitcast_convert_type":
        operands = [relaid(*operands)]
    params = primitive.get_bind_params({**equation.params, **changes})
    functions, params = params if isinstance(params, tuple) else ((), params)
    results = primitive.bind(*functions, *operands, **params)
    return list(results) if primitive.multiple_results else [results]


def sharding_of_results(equation: JaxprEqn) -> Any:
    """Those in their types, or None if no result or operand is split."""
    return result_sharding(avals_of(equation.outvars), avals_of(equation.invars))


def without_shardings(equation: JaxprEqn, operands: Sequence[Any]) -> Program:
    """The equation alone, for operands whose types have no sharding. Each may be a pytree."""
    words = (aval_of(jax.tree.leaves(x)[0]) for x in operands)
    types = zip(words, avals_of(equation.invars), strict=True)
    changes = dict.fromkeys(equation.params.keys() & {"out_sharding", "sharding"})
    avals = (word.update(dtype=aval.dtype) for word, aval in types)
    return trace(lambda *xs: bind_again(equation, xs, **changes), *avals)


def likeness(equation: JaxprEqn) -> Hashable:
    """Equations that have the same one do the same to their operands."""

    def hashable(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(hashable, value))
        return (type(value), value) if isinstance(value, Hashable) else id(value)

    params = hashable(tuple(equation.params.items()))
    return equation.primitive, params, *(atom.aval for atom in equation.invars)


def inner_programs(equation: JaxprEqn) -> Iterator[Program]:
    """The bodies, branches and combiners in an equation's parameters."""
    called = called_program(equation)
    found = jax.tree.leaves(equation.params, is_program) if called is None else [called]
    return filter(is_program, found)


def equations_in(program: Program) -> Iterator[JaxprEqn]:
    """Its own, and then those at any depth inside them."""
    yield from (equations := opened(program)[0].eqns)
    for equation in equations:
        for inner in inner_programs(equation):
            yield from equations_in(inner)


def without_dead_code(program: Program) -> Program:
    """At any depth. It is for reading only, since it has no constants."""
    jaxpr = opened(program)[0]
    return partial_eval.dce_jaxpr_consts(jaxpr, [True] * len(jaxpr.outvars))[0]


def is_program(x: Any) -> bool:
    return isinstance(x, Jaxpr) or type(x).__name__ == "ClosedJaxpr"


def traced_like(program: Program, fun: Callable[..., Any], avals: Sequence[Any]) -> Program:
    """`fun`, as a program that can take the place of `program` in an equation's parameters."""
    new = jax.make_jaxpr(fun)(*avals)
    if opened(new)[1]:  # a body may have no constants, but a call inside it may
        new = jax.make_jaxpr(jax.jit(fun))(*avals)
    return opened(new)[0] if isinstance(program, Jaxpr) else new


def register_batching(primitive: Primitive, rule: Callable[..., Any]) -> None:
    """`rule(options, operands, axes, **params)` gets the options of `vmap` that name its axis.

    It is called only if some operand has a batch axis, or if the axis has a name.
    """

    def apply(
        name: Any, size: Any, operands: Sequence[Any], axes: Sequence[Any], **params: Any
    ) -> Any:
        is_named = isinstance(name, str) and primitive.multiple_results
        if all(axis is None for axis in axes) and not is_named:
            results = primitive.bind(*operands, **params)
            return results, [None] * len(results) if primitive.multiple_results else None
        return rule(
            {"axis_name": name, "axis_size": size} if is_named else {}, operands, axes, **params
        )

    tables: Any = batching
    if hasattr(tables, "fancy_primitive_batchers"):
        tables.fancy_primitive_batchers[primitive] = lambda axis, *rest, **params: apply(
            axis.name, axis.size, *rest, **params
        )
    else:
        tables.axis_primitive_batchers[primitive] = lambda size, name, _, *rest, **params: apply(
            name, size, *rest, **params
        )


def zero_tangent(y: jax.Array) -> Any:
    """The symbolic zero that a JVP rule gives for the result `y`."""
    aval = aval_of(y)
    return ad.Zero(
        aval.to_tangent_aval() if hasattr(aval, "to_tangent_aval") else aval.at_least_vspace()
    )


def zeros_of(aval: Any) -> jax.Array:
    """With its sharding, and the axes of `shard_map` that it varies over."""
    return ad.zeros_like_aval(aval)


def scatter_with(
    combine: Callable[[jax.Array, jax.Array], jax.Array], *operands: jax.Array, **options: Any
) -> jax.Array:
    """`lax.scatter_add` with another way to add, for which JAX has no public function."""
    scalar = jax.ShapeDtypeStruct((), operands[0].dtype)
    rule = opened(jax.make_jaxpr(combine)(scalar, scalar))[0]
    program = jax.make_jaxpr(partial(jax.lax.scatter_add, **options))(*operands)
    jaxpr, constants = opened(program)
    equations = [
        e.replace(primitive=jax.lax.scatter_p, params={**e.params, "update_jaxpr": rule})
        if "update_jaxpr" in e.params
        else e
        for e in jaxpr.eqns
    ]
    return jax.core.eval_jaxpr(jaxpr.replace(eqns=equations), constants, *operands)[0]


def scan_operands(equation: JaxprEqn, operands: list[Any]) -> tuple[list[Any], ...]:
    """The constants, the carry and the arrays that a `scan` runs along."""
    params = equation.params
    if "ft_in" in params:
        return tuple(map(list, params["ft_in"].update(operands).unpack()))
    fixed, carried = params["num_consts"], params["num_carry"]
    return operands[:fixed], operands[fixed : fixed + carried], operands[fixed + carried :]
