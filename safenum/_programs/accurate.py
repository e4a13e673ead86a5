"""Sealing a function's two traces, and running the wide one."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxpr_as_fun

from safenum._arithmetic.pairs.arithmetic import Pairs
from safenum._compat.jaxprs import (
    Program,
    all_avals,
    closed_over_tracers,
    equations_in,
    expanded,
    is_ref,
    opened,
    trace,
)
from safenum._compat.sharding import aval_of, has_reduced_axes
from safenum._compat.source import Frame, frames_of, own_tracebacks, place_of, site_of
from safenum._compat.x64 import lower_with_x64, x64_is_on
from safenum._guards.debugging import show_nans
from safenum._numbers.doubles import from_words
from safenum._programs.calls import Outcome, StaticArguments, name_of, on_arrays
from safenum._programs.constants import cached_tables, with_own_integers
from safenum._programs.derivatives.marks import has_derivatives
from safenum._programs.derivatives.mending import divides_twice_by_gaps, mended
from safenum._programs.in_pairs import ForPairs
from safenum._programs.index_checks import show_indices
from safenum._programs.kinds import effectful_callbacks, is_narrower
from safenum._programs.pairing import MismatchError, merged
from safenum._programs.rewriting import with_jaxs_rules_marked
from safenum._programs.special_functions import with_our_functions
from safenum._programs.wide_trace import (
    warn_of_failure,
    warn_of_what_stays_narrow,
    wide_trace,
    widely,
)
from safenum._programs.widening import Widener, in_type
from safenum._tracing.dtypes import holds_doubles
from safenum._tracing.sealed import Lowering, Traced
from safenum._tracing.target import Target

When = Literal["always", "without float64", "never"]


@own_tracebacks()
def accurately(
    dtype: np.dtype,
    pairs: When,
    call: StaticArguments,
    operands: Any,
    fun: Any = None,
    kind: Any = None,
) -> Outcome:
    """`operands` are the call's arrays, and the words of those that were NumPy doubles.

    `limit` brings another function of the arrays than the call's, and its own kind of lowering.
    """
    arrays, fun = operands[0], fun or on_arrays(call)
    name = name_of(call.filled(arrays)[0])
    narrow, outcome = jax.make_jaxpr(lambda arrays, _: fun(*arrays), return_shape=True)(*operands)
    narrow = with_our_functions(with_own_integers(narrow))
    shardings = (getattr(x, "sharding", None) for x in narrow.in_avals + narrow.out_avals)
    if any(map(has_reduced_axes, shardings)):
        raise NotImplementedError(
            f"safenum.accurate: an argument or a result of {name} has `reduced` or `unreduced` "
            "axes. Move the `reshard` that makes or removes them inside."
        )
    tracers = closed_over_tracers(narrow)
    tables, wide = cached_tables(narrow), None
    refuse_refs(plain := expanded(narrow))
    avals = _avals_throughout(plain)
    has_narrower = any(is_narrower(aval, dtype) for aval in avals)
    if pairs == "without float64" and _has_doubles(narrow.out_avals if has_narrower else avals):
        pairs = "always"
    if has_narrower:
        try:
            program = wide_trace(fun, list(map(aval_of, arrays)), dtype, tables)
            with widely(dtype):
                program = _paired(with_our_functions(program), narrow)
                program, narrow = map(with_jaxs_rules_marked, (program, narrow))
                wide = jax.make_jaxpr(partial(_between_casts, program, narrow, tracers))(
                    tracers, *operands
                )
                program = expanded(program)
        except Exception as error:
            warn_of_failure(name, dtype, error, narrow)
        else:
            warn_of_what_stays_narrow(name, dtype, program)
    last = len(tracers) + len(arrays) - 1
    lowering = (kind or Widened)(Widener(dtype, tables=tables), wide, pairs, last)
    traced, leaves = Traced(name, narrow, lowering), [*tracers, *jax.tree.leaves(operands)]
    show_indices(traced, *leaves)
    results = traced.bind(*leaves)
    return jax.tree.unflatten(jax.tree.structure(outcome), show_nans(results))


def refuse_refs(program: Program) -> None:
    for equation in opened(program)[0].eqns:
        if any(map(is_ref, all_avals(equation))):
            raise NotImplementedError(
                f"{equation.primitive.name} at {place_of(frames_of(equation))} uses a mutable Ref, "
                "which cannot change its type. Pass arrays in, and return the new ones."
            )


def _avals_throughout(program: Program) -> list[Any]:
    return [aval for equation in equations_in(program) for aval in all_avals(equation)]


def repeated_callbacks(traced: Traced, wrapper: str) -> frozenset[Frame | None]:
    """The sites of those that a derivative, which runs the program again, is to leave out."""
    callbacks = effectful_callbacks(traced.plain)
    for equation in callbacks:
        if equation.outvars:
            raise NotImplementedError(
                f"safenum.{wrapper}: a derivative would repeat the {equation.primitive.name} at "
                f"{place_of(frames_of(equation))}. Use {wrapper}(grad(f))."
            )
    return frozenset(map(site_of, callbacks))


def _has_doubles(avals: Iterable[Any]) -> bool:
    return any(map(holds_doubles, avals))


def _paired(wide: Program, narrow: Program) -> Program:
    if [aval.shape for aval in wide.out_avals] != [aval.shape for aval in narrow.out_avals]:
        raise MismatchError("the shapes of its results depend on the types", [])
    if not all(e.source_info.traceback for e in opened(narrow)[0].eqns[:1]):
        raise MismatchError("JAX's tracebacks are off, so its constants cannot be paired", [])
    return merged(wide, narrow)


def _between_casts(
    wide: Program, narrow: Program, closed_over: list[Any], tracers: Any, arrays: Any, doubles: Any
) -> list[jax.Array]:
    """The wide program, with the narrow one's operands and types of results."""
    (jaxpr, constants), by_id = opened(wide), dict(zip(map(id, closed_over), tracers, strict=True))
    constants = [by_id[id(x)] if isinstance(x, jax.core.Tracer) else x for x in constants]
    arrays = [from_words(doubles[i]) if i in doubles else x for i, x in enumerate(arrays)]
    results = jax.core.eval_jaxpr(jaxpr, constants, *map(_as, arrays, wide.in_avals))
    return list(map(_as, results, narrow.out_avals))


def _as(x: Any, aval: Any) -> Any:
    """The least and the greatest integer mean "none", and stay so. Others wrap, as they would."""
    if aval_of(x).dtype == aval.dtype:
        return x
    if aval_of(x).dtype == np.int64 and aval.dtype == np.int32:
        long, short = np.iinfo(np.int64), np.iinfo(np.int32)
        x = jnp.where((x == long.min) | (x == long.max), jnp.clip(x, short.min, short.max), x)
    return jax.lax.convert_element_type(x, aval.dtype)


@dataclass(frozen=True, eq=False)
class Widened(Lowering):
    """Walks the wide program, or without one the narrow. Custom derivatives are applied by then."""

    widener: Widener
    wide: Program | None
    pairs: When
    last_array: int  # its place among the operands, of every derived program too

    def lower(self, traced: Traced, target: Target, ctx: Any, operands: Sequence[Any]) -> Any:
        needs_float64 = self._dtype == np.float64
        if self.pairs == "never" and needs_float64 and not target.has_float64:
            raise ValueError(
                f"safenum.accurate: {traced} is to run in float64, which the platform "
                f"{target.platform!r} lacks. Leave out dtype, and it runs in pairs of float32."
            )

        @np.errstate(over="ignore")  # JAX rounds a constant on the host
        def run(*operands: jax.Array) -> list[jax.Array]:
            if self.pairs == "never" or (target.has_float64 and not self.needs_pairs(traced)):
                widener = replace(self.widener, spans_devices=target.spans_devices)
                return self.run(traced, widener, *operands)
            asked = [*ctx.avals_in, *_avals_throughout(traced.plain)]
            asked = [*ctx.avals_out, *(a for a in asked if not getattr(a, "weak_type", False))]
            words = target._replace(has_float64=target.has_float64 or _has_doubles(asked))
            widener = ForPairs(**vars(self.widener), word=words.word)
            program = trace(partial(self.run, traced, widener), *operands)
            return Pairs(words).between_arrays(program, operands)

        return lower_with_x64(needs_float64 or x64_is_on(), run, ctx, operands)

    def needs_pairs(self, traced: Traced) -> bool:
        """A second derivative at equal eigenvalues divides by the square of a tiny gap."""
        if self.pairs != "without float64" or not has_derivatives(traced.plain):
            return self.pairs == "always"
        return divides_twice_by_gaps(traced.plain)

    def run(self, traced: Traced, widener: Widener, *operands: jax.Array) -> list[jax.Array]:
        results = self.wide_results(traced, widener, list(map(widener.lift, operands)))
        return list(map(in_type, results, traced.results))

    def wide_results(self, traced: Traced, widener: Widener, operands: list[Any]) -> list[Any]:
        program = with_our_functions(self.program(traced, widener))  # a derivative brings more
        return mended(widener, expanded(program), operands, traced.results)

    def program(self, traced: Traced, widener: Widener) -> Program:
        """Paired again, since derivative rules bring constants and draws of their own."""
        narrow = widener.prepared(traced.plain)
        if self.wide is not None:
            try:
                with widely(self._dtype):
                    wide = widener.prepared(expanded(self.wide))
                    return merged(wide, narrow, is_final=True)
            except MismatchError as error:
                warn_of_failure(f"the derivative of {traced}", self._dtype, error, narrow)
        return narrow

    def derived(
        self, traced: Traced, fun: Callable[..., Any], operands: Any, shapes: Any
    ) -> Lowering:
        if self.wide is None:
            return self
        try:
            with widely(self._dtype):
                derive = jax.make_jaxpr(partial(fun, jaxpr_as_fun(self.wide)), return_shape=True)
                wide, wide_shapes = derive(*operands)
            if len(set(map(jax.tree.structure, (wide_shapes, shapes)))) > 1:
                raise MismatchError("which results are batched depends on the types", [])
        except Exception as error:
            warn_of_failure(f"a transformation of {traced}", self._dtype, error, traced.plain)
            wide = None
        return replace(self, wide=wide)

    def of_tangent(self, traced: Traced) -> Lowering:
        silent = self.widener.silent | repeated_callbacks(traced, "accurate")
        return replace(self, widener=replace(self.widener, silent=silent))

    @property
    def _dtype(self) -> Any:
        return self.widener.dtype
