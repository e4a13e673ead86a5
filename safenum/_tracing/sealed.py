"""The primitive that holds a whole traced function, out of sight of other interpreters.

Its batching and derivative rules apply JAX's own transformations to that function, and seal the
outcome again. Only its lowering looks inside.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax.extend.core import Jaxpr, Primitive
from jax.interpreters import ad, mlir

from safenum._compat.checks import check_again, error_of, has_checks, needs_checkify, without_checks
from safenum._compat.jaxprs import (
    Program,
    closed_over_tracers,
    expanded,
    opened,
    register_batching,
    trace,
    zero_tangent,
)
from safenum._compat.sharding import allow_in_shard_map, without_value
from safenum._compat.x64 import x64, x64_is_on
from safenum._guards.debugging import run_compiled, show_nans, show_to_checks
from safenum._tracing.jet import register_jet
from safenum._tracing.kernel import Aval, call_with, tangent_of
from safenum._tracing.target import Target, register_lowering

R = TypeVar("R")


class Lowering:
    """How a sealed program is lowered. This one leaves it as it is."""

    def lower(self, traced: Traced, target: Target, ctx: Any, operands: Sequence[Any]) -> Any:
        return mlir.lower_fun(lambda *arrays: traced(*arrays), multiple_results=True)(
            ctx, *operands
        )

    def of_tangent(self, traced: Traced) -> Lowering:
        """The lowering of the program's derivative, which runs the program again."""
        return self

    def derived(
        self, traced: Traced, fun: Callable[..., Any], operands: Any, shapes: Any
    ) -> Lowering:
        """The lowering of `fun(traced, *operands)`, whose results have these shapes."""
        return self

    def around(self, traced: Traced, fun: Callable[..., R], *operands: Any) -> R:
        """`fun(*operands)`, which runs the program in wider types."""
        return fun(*operands)

    def on_pairs(self, traced: Traced, target: Target, operands: Sequence[Any]) -> Any:
        """The results for operands that are pairs, if it has a way of its own to them."""
        return None


class Traced:
    """A program as a function of the tracers that it closed over, then of its own operands.

    It is hashed by identity.
    """

    def __init__(self, name: str, program: Program, lowering: Lowering) -> None:
        self.name, self.lowering = name, lowering
        self.jaxpr, constants = opened(program)
        self.results = [without_value(atom.aval) for atom in self.jaxpr.outvars]
        self._constants = [None if isinstance(x, jax.core.Tracer) else x for x in constants]
        self._has_x64 = x64_is_on()
        self._closed = None if any(x is None for x in self._constants) else program

    @cached_property
    def plain(self) -> Program:
        """Its program for the walker. Its arguments are all of the primitive's operands."""
        held = zip(self._constants, self.jaxpr.constvars, strict=True)
        variables = [*(v for x, v in held if x is None), *self.jaxpr.invars]
        with x64(self._has_x64):
            if self._closed is not None:
                return expanded(self._closed)
            return trace(lambda *operands: self(*operands), *(v.aval for v in variables))

    def __repr__(self) -> str:
        return self.name

    def __call__(self, *operands: jax.Array) -> list[jax.Array]:
        remaining = iter(operands)
        constants = [next(remaining) if x is None else x for x in self._constants]
        return jax.core.eval_jaxpr(self.jaxpr, constants, *remaining)

    def bind(self, *operands: Any) -> list[Any]:
        """The jaxpr is a parameter too, since `jit` looks there for the meshes that it needs."""
        if has_checks(self.jaxpr):
            try:
                return self._with_checks_outside(operands)
            except ValueError:  # `checkify` refuses a batched `while`
                if needs_checkify(self.jaxpr):
                    raise
        return sealed_p.bind(*operands, traced=self, inside=self.jaxpr)

    def _with_checks_outside(self, operands: Sequence[Any]) -> list[Any]:
        """A second run makes them on the program's own values, and a failure is checked again.

        One run would do, but JAX cannot differentiate a custom VJP that has an error to return.
        """
        structures = []  # those of two traces differ in their tracebacks

        def errors(fun: Any, *operands: Any) -> list[Any]:
            leaves, structure = jax.tree.flatten(error_of(fun, *operands))
            structures.append(structure)
            return leaves

        run = partial(self.derived, errors, lowering=self.lowering.of_tangent(self))
        leaves = show_to_checks(run, *operands)
        check_again(jax.tree.unflatten(structures[0], leaves), not needs_checkify(self.jaxpr))
        return list(self.derived(without_checks, *operands))

    def derived(
        self,
        fun: Callable[..., R],
        *operands: Any,
        lowering: Lowering | None = None,
        checked: bool = True,
    ) -> R:
        """`fun(self, *operands)`, sealed. Unless it is `checked`, any `check` in it is left out."""
        program, shapes = jax.make_jaxpr(partial(fun, self), return_shape=True)(*operands)
        if not checked and has_checks(program):
            return self.derived(partial(without_checks, fun), *operands, lowering=lowering)
        lowering = (lowering or self.lowering).derived(self, fun, operands, shapes)
        return _bind(self.name, lowering, program, shapes, operands)


def sealed(fun: Callable[..., R], *operands: Any) -> R:
    """`fun(*operands)`, for pytrees of arrays. Call it under `jit`, since each call traces anew.

    JAX's debugging tools judge its results, and not the unused NaNs and infinities on the way.
    """
    return show_nans(seal(getattr(fun, "func", fun).__name__, Lowering(), fun, *operands))


def seal(name: str, lowering: Lowering, fun: Callable[..., R], *operands: Any) -> R:
    return _bind(name, lowering, *jax.make_jaxpr(fun, return_shape=True)(*operands), operands)


def _bind(name: str, lowering: Lowering, program: Program, shapes: Any, operands: Any) -> Any:
    tracers = closed_over_tracers(program)
    results = Traced(name, program, lowering).bind(*tracers, *jax.tree.leaves(operands))
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


sealed_p = Primitive("safenum_sealed")
sealed_p.multiple_results = True
# JAX would expand a primitive that holds high-level ones, but this one does that in its lowering.
sealed_p.is_high = lambda *_, **__: False  # type: ignore[method-assign]


@sealed_p.def_effectful_abstract_eval
def _abstract_eval(*_: Aval, traced: Traced, inside: Jaxpr) -> tuple[list[Aval], Any]:
    return traced.results, inside.effects


def _lower(target: Target, ctx: Any, *operands: Any, traced: Traced, **_: Any) -> Any:
    return traced.lowering.lower(traced, target, ctx, operands)


def _batch(
    options: Any, operands: Sequence[jax.Array], axes: Sequence[Any], *, traced: Traced, **_: Any
) -> Any:
    def by_kind(fun: Any, *operands: jax.Array) -> tuple[dict[int, jax.Array], ...]:
        """The results that have the batch axis, and those that do not."""
        results = dict(enumerate(fun(*operands)))
        mapped = {i: y for i, y in results.items() if getattr(y, "batch_dim", None) is not None}
        return mapped, {i: y for i, y in results.items() if i not in mapped}

    def batched(fun: Any, *operands: jax.Array) -> Any:
        return jax.vmap(partial(by_kind, fun), tuple(axes), (0, None), **options)(*operands)

    mapped, shared = traced.derived(batched, *operands)
    order = range(len(traced.results))
    return [(mapped | shared)[i] for i in order], [0 if i in mapped else None for i in order]


def _jvp(primals: Sequence[jax.Array], tangents: Sequence[Any], *, traced: Traced, **_: Any) -> Any:
    results = traced.bind(*primals)
    floats = [i for i, y in enumerate(results) if jnp.issubdtype(y.dtype, jnp.inexact)]

    def tangent(fun: Any, *operands: Any) -> dict[int, jax.Array]:
        changes = tangent_of(fun, *operands)
        return {i: changes[i] for i in floats}

    moves = {i: t for i, t in enumerate(tangents) if type(t) is not ad.Zero}
    lowering = traced.lowering.of_tangent(traced)
    changes = traced.derived(tangent, primals, moves, lowering=lowering, checked=False)
    return results, [changes[i] if i in changes else zero_tangent(y) for i, y in enumerate(results)]


def _transpose(cotangents: Sequence[Any], *operands: Any, traced: Traced, **_: Any) -> list[Any]:
    unknown = {i: x.aval for i, x in enumerate(operands) if ad.is_undefined_primal(x)}
    given = {i: y for i, y in enumerate(cotangents) if type(y) is not ad.Zero}

    def transpose(fun: Any, known: list[Any], given: dict[int, jax.Array]) -> dict[int, jax.Array]:
        def linear(values: dict[int, jax.Array]) -> dict[int, jax.Array]:
            results = call_with(fun, known, values)
            return {i: results[i] for i in given}

        return jax.linear_transpose(linear, unknown)(given)[0]

    known = [None if i in unknown else x for i, x in enumerate(operands)]
    results = traced.derived(transpose, known, given) if given else {}
    return [results.get(i) for i in range(len(operands))]


allow_in_shard_map(sealed_p)
run_compiled(sealed_p, lambda traced, **_: traced)
register_lowering(sealed_p, _lower)
register_batching(sealed_p, _batch)
register_jet(sealed_p, lambda traced, **_: False)
ad.primitive_jvps[sealed_p] = _jvp
ad.primitive_transposes[sealed_p] = _transpose
