"""The call that is diagnosed: its program, its inputs, and its results as the user gets them."""

from __future__ import annotations

import contextlib
import itertools
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn, Literal

from safenum._compat.jaxprs import (
    Program,
    as_a_call,
    avals_of,
    called_program,
    expanded,
    inner_programs,
    map_equations,
    opened,
)
from safenum._compat.origins import is_from_a_library
from safenum._compat.sharding import aval_of
from safenum._compat.source import place_of, site_of
from safenum._compat.x64 import x64, x64_is_on
from safenum._programs.accurate import refuse_refs
from safenum._programs.calls import StaticArguments, names_of_leaves, on_arrays
from safenum._programs.constants import cached_tables
from safenum._programs.derivatives.approach import moved
from safenum._programs.derivatives.marks import has_derivatives
from safenum._programs.diagnose.casts import WithTablesCast, is_rounded, with_arguments_cast
from safenum._programs.diagnose.limits import limits_in
from safenum._programs.diagnose.noise import Noise
from safenum._programs.diagnose.pieces import in_pieces
from safenum._programs.diagnose.shadow import Shadow
from safenum._programs.diagnose.sites import (
    Site,
    Sites,
    has_shadow,
    is_a_long_function,
    is_measured,
    is_whole,
)
from safenum._programs.kinds import effectful_callbacks, is_effectful_callback
from safenum._programs.pairing import with_doubles
from safenum._programs.stable_rules import WideValue
from safenum._programs.wide_trace import wide_trace, widely
from safenum._tracing.control_flow import REMATS
from safenum._tracing.dtypes import FLOAT64, holds_doubles
from safenum._tracing.target import Target
from safenum._tracing.walk import Walker, implementation, needed

R = TypeVar("R")

_MANY = 2**16  # elements, from which an input is changed only in a run that shakes it
_BODIES = ("scan", "while", "cond", *REMATS)


class Input(NamedTuple):
    """An argument, or an array that the function closes over."""

    name: str
    value: Any
    site: Site | None  # where it is first used


class Subject:
    def __init__(self, call: StaticArguments, arrays: Sequence[Any]) -> None:
        given, arrays, fun = arrays, list(map(jnp.asarray, arrays)), on_arrays(call)
        self.call, self.arrays, self.has_x64 = call, arrays, x64_is_on()
        self._fun = lambda *arrays: fun(*arrays)._replace(changes={})
        program, outcome = jax.make_jaxpr(self._fun, return_shape=True)(*arrays)
        if any(isinstance(x, jax.core.Tracer) for x in (*arrays, *opened(program)[1])):
            raise TypeError(
                "it needs values, so it cannot be traced. Put jit, vmap or grad inside it."
            )
        if not Target.of(name := jax.default_backend()).has_float64:
            raise ValueError(f"the shadow needs float64, which {name!r} lacks. Run it on the CPU.")
        self.shell: StaticArguments = outcome.static
        self.answers: list[_Answers] = []  # of the callbacks with both effects and results
        tables = cached_tables(program)
        self._as_traced = program = map_equations(self._recorded, expanded(program))
        refuse_refs(program)
        with contextlib.suppress(Exception), widely(FLOAT64):  # it may refuse wider arguments
            wide = wide_trace(fun, list(map(aval_of, arrays)), FLOAT64, tables)
            program = with_doubles(program, expanded(wide))
        rounded = [i for i, x in enumerate(given) if is_rounded(x, arrays[i].dtype)]
        with x64(True):
            program = WithTablesCast(tables).run(program)
        program = map_equations(_spelled_out, program)
        uses = [_first_use(x, opened(program)[0]) for x in opened(program)[0].invars]
        with x64(True):
            program = with_arguments_cast(program, rounded)
        self.program, self.sites, self.results = program, Sites(program), list(program.out_avals)
        if draw := next((site for site in self.sites if site.name == "rng_uniform"), None):
            raise NotImplementedError(
                f"rng_uniform at {place_of(draw.frames)} has no key, so no two runs can be "
                "compared. Use jax.random."
            )
        self.measured, self.limits = list(filter(is_measured, self.results)), limits_in(program)
        self.has_doubles = any(map(holds_doubles, self.results))
        silent = {site_of(e) for e in effectful_callbacks(program) if not e.outvars}
        self.shadow = Shadow(FLOAT64, frozenset(silent), tables)
        self._count = len(arrays)
        self.variables = _variables(arrays, self.results) if has_derivatives(program) else []
        values = [np.asarray(given[i]) if i in rounded else x for i, x in enumerate(arrays)]
        self.inputs = [
            *map(Input, _names(call, arrays), values, uses),
            *{id(x.value): x for x in _tables(program) if id(x.value) not in tables}.values(),
        ]
        casts = zip(opened(program)[0].eqns, rounded, strict=False)
        self.rounded_arguments = {id(cast): self.inputs[i] for cast, i in casts}

    def real_results(self) -> list[Any]:
        """From the one run in which callbacks fire. It gets copies, since it may donate them."""
        arrays = list(map(jnp.copy, self.arrays))
        if self.answers:
            return jax.core.eval_jaxpr(*opened(self._as_traced), *arrays)
        return self._fun(*arrays).arrays

    def compiled(self, shadow: Shadow, fun: Callable[..., Any], *example: Any) -> Any:
        """`fun(inputs, *operands)` as a function of the operands, with results on the host."""
        inputs = [_own(x.value) for x in self.inputs]
        program, shapes = jax.make_jaxpr(fun, return_shape=True)(inputs, *example)
        compiled = in_pieces(expanded(program), shadow.pairs, shadow.functions)

        def run(*operands: Any) -> Any:
            for answers in self.answers:
                answers.again = iter(answers.given)
            results = compiled(jax.tree.leaves((inputs, jax.device_put(operands))))
            return jax.tree.unflatten(jax.tree.structure(shapes), jax.device_get(results))

        return run

    def walk(self, walker: Walker[Any], inputs: list[Any]) -> list[Any]:
        """The results that are `measured`."""
        results = walker.run(self.program, inputs[: self._count])
        return list(itertools.compress(results, map(is_measured, self.results)))

    def nearby(self, values: list[WideValue], step: Any) -> list[WideValue]:
        """The inputs in the shadow, with the `variables` moved."""

        def near(i: int, x: Any) -> WideValue:
            return WideValue(jnp.where(step.any(), moved(x, step, i), x))

        return [near(i, x.array) if i in self.variables else x for i, x in enumerate(values)]

    def tables(self, inputs: list[Any]) -> dict[int, Any]:
        """Those of these inputs that stand for constants of the program, by the `id` of those."""
        return {id(x.value): inputs[i] for i, x in enumerate(self.inputs) if i >= self._count}

    @staticmethod
    def as_written(constant: Any, dtype: Any) -> jax.Array:
        """In its own type. It may hold the double that it was rounded from."""
        is_lent = not isinstance(constant, jax.Array) and jnp.issubdtype(dtype, jnp.inexact)
        return jnp.asarray(np.array(constant).astype(dtype) if is_lent else constant, dtype)

    def _recorded(self, equation: JaxprEqn) -> JaxprEqn:
        if not (is_effectful_callback(equation) and equation.outvars):
            return equation
        self.answers.append(answers := _Answers(equation.params["callback"]))
        return equation.replace(params={**equation.params, "callback": answers})


def _first_use(variable: Any, jaxpr: Any, callers: Any = ()) -> Site | None:
    user = next((e for e in needed(jaxpr) if any(x is variable for x in e.invars)), None)
    if user is None:
        return None
    # The last operands of a call, a loop or a branch are those of its body.
    position = [x is variable for x in user.invars].index(True) - len(user.invars)
    has_bodies = called_program(user) or user.primitive.name in _BODIES
    for inner in (opened(body)[0] for body in inner_programs(user) if has_bodies):
        found = inner.invars[position:] if -position <= len(inner.invars) else []
        if found and (site := _first_use(found[0], inner, (user, *callers))):
            return site
    return Site(-1, (user, *callers), ())


def _tables(program: Program, callers: Any = ()) -> Iterator[Input]:
    """Those that come in the types that they are used in. Others are constants."""
    jaxpr, constants = opened(program)
    literals = [(x, x.val) for e in jaxpr.eqns for x in e.invars if isinstance(x, Literal)]
    for atom, x in [*zip(jaxpr.constvars, constants, strict=False), *literals]:
        is_data = isinstance(x, jax.Array) or np.ndim(x) > 0
        if is_data and has_shadow(aval := avals_of([atom])[0]) and x.dtype == aval.dtype:
            name = f"the table of shape {x.shape} that is used here"
            yield Input(name, x, _first_use(atom, jaxpr, callers))
    for equation in (e for e in jaxpr.eqns if not is_a_long_function(e)):
        traced = equation.params.get("traced")  # of a sealed function
        for inner in [traced.plain] if traced else inner_programs(equation):
            yield from _tables(inner, (equation, *callers))


def _variables(arrays: Sequence[Any], results: Sequence[Any]) -> list[int]:
    """The arguments that seem to be differentiated by: for each result, the first of its shape.

    Others may be data, such as labels that are compared for equality.
    """
    found: list[int] = []
    for y in filter(has_shadow, results):
        fits = (i for i, x in enumerate(arrays) if x.shape == y.shape[max(y.ndim - x.ndim, 0) :])
        found += itertools.islice((i for i in fits if has_shadow(arrays[i]) and i not in found), 1)
    return found


def _spelled_out(equation: JaxprEqn) -> JaxprEqn:
    """A library's primitive that is written in JAX's becomes a call. Its derivative may refuse."""
    is_foreign = is_from_a_library(equation.primitive) and not is_whole(equation)
    program = implementation(equation) if is_foreign else None
    return (
        equation if program is None else as_a_call(equation, map_equations(_spelled_out, program))
    )


class _Answers:
    """A callback whose answers in the first run are given again in the others."""

    def __init__(self, callback: Callable[..., Any]) -> None:
        self.callback, self.given = callback, list[Any]()
        self.again: Iterator[Any] | None = None

    def __call__(self, *arrays: Any) -> Any:
        if self.again is not None and self.given:
            return next(self.again, self.given[-1])
        self.given.append(self.callback(*arrays))
        return self.given[-1]


def unless_a_callback_raises(run: Callable[[], R]) -> R | None:
    """A library may check its results, and refuse those of a run that the user did not make."""
    level = (logger := logging.getLogger("jax")).level
    logger.setLevel(logging.CRITICAL)  # or JAX prints the error, as if the user's call had failed
    try:
        return run()
    except (RuntimeError, ValueError) as error:  # JAX raises the second once the call is cached
        if "callback" not in str(error).lower():
            raise
        return None
    finally:
        logger.setLevel(level)


def lifted(shadow: Shadow, x: Any, shake: Any = 0.0) -> WideValue:
    """An input in the shadow."""
    if shadow.noise is None or not has_shadow(x):
        return shadow.lift(x)

    def changed(noise: Noise, x: jax.Array, shake: Any) -> jax.Array:
        wide, change = shadow.lift(x).array, shadow.plain(Noise.on_input, noise, x, shake)
        return jnp.where(change == 0, wide, wide + change)

    def plain(_: Noise, x: jax.Array, __: Any) -> jax.Array:
        return shadow.lift(x).array

    if x.size < _MANY:
        return WideValue(jax.jit(changed)(shadow.noise, x, shake))
    return WideValue(lax.cond(shake != 0, changed, plain, shadow.noise, x, shake))


def _own(x: Any) -> Any:
    """JAX caches a table's conversion by identity."""
    return x if isinstance(x, jax.Array) else jnp.asarray(np.array(x))


def _names(call: StaticArguments, arrays: Sequence[Any]) -> Iterator[str]:
    """Of the arrays in `(fun, args, kwargs)`."""
    for i, name in enumerate(names_of_leaves(call.filled(arrays))):
        if i not in call.others:
            is_own = i < call.structure.children()[0].num_leaves
            yield (
                f"the function's own `{name.removeprefix('self')}`"
                if is_own
                else f"the argument `{name}`"
            )
