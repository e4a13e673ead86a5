"""Running a program with its floats carried in a wider type."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn
from jax.interpreters import mlir

from safenum._arithmetic import levels
from safenum._compat.jaxprs import (
    Program,
    bind_again,
    inner_programs,
    is_program,
    opened,
    traced_like,
)
from safenum._compat.sharding import shard_map_like
from safenum._compat.source import Frame, frames_of, place_of, site_of
from safenum._compat.x64 import lower_with_x64, x64_is_on
from safenum._guards.debugging import is_float
from safenum._guards.pin import cast, pin
from safenum._programs.constants import Constants, on_host
from safenum._programs.kinds import (
    CALLBACKS,
    is_bound_to_a_type,
    is_narrower,
    stays_as_written,
    wide_type,
    widened,
)
from safenum._tracing.dtypes import FLOAT64
from safenum._tracing.primitive import kernel_p
from safenum._tracing.sealed import Lowering, Traced, sealed_p
from safenum._tracing.target import Target
from safenum._tracing.walk import Walker, implementation, programs_in

_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge", "eq_to", "lt_to", "le_to")
_WIDENS_NOTHING = np.dtype(np.float16)  # as the wide type, since no type is narrower
_PRODUCTS = ("dot_general", "conv_general_dilated")


class WideValue(NamedTuple):
    """A value in its wide type, or a constant as it was written until an equation uses it."""

    array: Any
    is_constant: bool = False
    is_borrowed: bool = False  # a constant that is not what the narrow program had
    is_pending: bool = False


@dataclass(frozen=True)
class Widened(Lowering):
    """Widens only at lowering. By then every custom derivative rule has been used."""

    dtype: np.dtype
    constants: Constants
    silent: frozenset[Frame | None] = frozenset()  # callbacks that another run of the program makes

    def lower(self, traced: Traced, ctx: mlir.LoweringRuleContext, operands: Sequence[Any]) -> Any:
        needs_float64 = self.dtype == FLOAT64
        for platform in ctx.platforms or ctx.module_context.platforms:
            if needs_float64 and not Target.of(platform).has_float64:
                raise ValueError(
                    f"safenum.accurate: {traced} is to run in float64, which the platform "
                    f"{Target.of(platform).platform!r} lacks. Pass dtype=jnp.float32."
                )
        return lower_with_x64(
            needs_float64 or x64_is_on(), partial(self._run, traced), ctx, operands
        )

    def _run(self, traced: Traced, *operands: jax.Array) -> list[jax.Array]:
        walker = Widener(self)
        results = walker.run_sealed(traced, list(map(walker.constant, operands)))
        return list(map(in_type, (y.array for y in results), traced.results))

    def of_tangent(self, traced: Traced) -> Lowering:
        programs = programs_in(traced.jaxpr)
        callbacks = [e for p in programs for e in opened(p)[0].eqns if is_effectful_callback(e)]
        for equation in callbacks:
            if equation.outvars:
                raise NotImplementedError(
                    f"safenum.accurate: a derivative would repeat the {equation.primitive.name} at "
                    f"{place_of(frames_of(equation))}. Use accurate(grad(f))."
                )
        return Widened(
            self.dtype, self.constants.of_derivative, self.silent | set(map(site_of, callbacks))
        )


def is_effectful_callback(equation: JaxprEqn) -> bool:
    return equation.primitive.name in CALLBACKS and bool(equation.effects)


def in_type(x: Any, aval: Any) -> Any:
    """Under x64, the size of a symbolic axis comes in another integer type too."""
    is_number = hasattr(aval, "dtype") and jnp.issubdtype(aval.dtype, jnp.number)
    return cast(jnp.asarray(x), aval.dtype) if is_number else x


class Widener(Walker[WideValue]):
    """Binds each operation again, with its types and the programs inside it widened."""

    def __init__(self, lowering: Widened, callers: Sequence[JaxprEqn] = ()) -> None:
        self.lowering, self.dtype, self.callers = lowering, lowering.dtype, callers

    def constant(self, x: Any) -> WideValue:
        return WideValue(cast(x, wide_type(x, self.dtype)) if is_narrower(x, self.dtype) else x)

    def literal(self, value: Any, dtype: Any) -> WideValue:
        x = on_host(value, dtype)
        if x is not None and is_narrower(x, self.dtype):
            return WideValue(x, True, is_pending=True)
        return self.constant(jnp.asarray(value, dtype))._replace(is_constant=True)

    def as_used(self, equation: JaxprEqn | None, x: WideValue) -> WideValue:
        if not x.is_pending:
            return x
        original = None if equation is None else self.lowering.constants.original(x.array, equation)
        dtype = wide_type(x.array, self.dtype)
        value = (x.array if original is None else original).astype(dtype)  # a copy: see `Constants`
        is_borrowed = not np.array_equal(value, x.array.astype(dtype), equal_nan=True)
        return WideValue(jnp.asarray(value), True, is_borrowed)

    def run_sealed(self, traced: Traced, operands: Sequence[WideValue]) -> list[WideValue]:
        constants, arguments = traced.split(operands, self.literal)
        return [self.as_used(None, y) for y in self.run_open(traced.jaxpr, constants, arguments)]

    def call(
        self, equation: JaxprEqn, program: Program, operands: list[WideValue]
    ) -> list[WideValue]:
        if self._keeps(equation):
            return self.operation(equation, operands)
        inside = Widener(self.lowering, (equation, *self.callers))
        return inside.run(program, [self.as_used(equation, x) for x in operands])

    def operation(self, equation: JaxprEqn, operands: list[WideValue]) -> list[WideValue]:
        if is_effectful_callback(equation) and site_of(equation) in self.lowering.silent:
            return []
        operands = [self.as_used(equation, x) for x in operands]
        is_borrowed = any(x.is_borrowed for x in operands)
        with equation.ctx.manager:
            if self._keeps(equation) or must_match_narrow_result(equation, is_borrowed):
                avals = (atom.aval for atom in equation.invars)
                narrow = list(map(in_type, (x.array for x in operands), avals))
                results = [self.constant(y).array for y in self.as_written(equation, narrow)]
            else:
                results = self._checked(equation, operands)
        is_constant = all(x.is_constant for x in operands)
        return [
            WideValue(y, is_constant, is_constant and is_borrowed and is_float(y)) for y in results
        ]

    def _keeps(self, equation: JaxprEqn) -> bool:
        return (
            is_bound_to_a_type(equation)
            if self.dtype == _WIDENS_NOTHING
            else stays_as_written(equation)
        )

    def as_written(self, equation: JaxprEqn, arrays: list[Any]) -> list[Any]:
        """Programs inside are traced again: JAX 0.4 would give their literals 64 bits under x64."""
        if is_bound_to_a_type(equation) or not list(inner_programs(equation)):
            return bind_again(equation, arrays)
        walker = Widener(replace(self.lowering, dtype=_WIDENS_NOTHING), self.callers)
        return [y.array for y in walker.equation(equation, list(map(WideValue, arrays)))]

    def _checked(self, equation: JaxprEqn, operands: list[WideValue]) -> list[Any]:
        avals = [widened(variable.aval, self.dtype) for variable in equation.outvars]
        try:
            results = self._in_wide_types(equation, operands)
            if any(is_narrower(y, self.dtype) for y in results):
                raise TypeError("its result stays narrow.")
        except (TypeError, ValueError, NotImplementedError, AssertionError) as error:
            if str(error).startswith("safenum.accurate"):
                raise
            if (through_code := self._through_its_code(equation, operands)) is not None:
                return list(map(in_type, through_code, avals))
            frames = [frame for e in (equation, *self.callers) for frame in frames_of(e)]
            raise NotImplementedError(
                f"safenum.accurate: {equation.primitive.name} at {place_of(frames)} cannot run in "
                f"{self.dtype}. Wrap that call in safenum.as_written. The cause: {error}"
            ) from error
        return list(map(in_type, results, avals))

    def _through_its_code(self, equation: JaxprEqn, operands: list[WideValue]) -> list[Any] | None:
        """A library's primitive may hold its types in its parameters, as Lineax's solve does."""
        program, constants = implementation(equation), self.lowering.constants.without_trace()
        if program is None or any(constants.unknown(program)):
            return None
        inside = Widener(replace(self.lowering, constants=constants), (equation, *self.callers))
        return [inside.as_used(None, y).array for y in inside.run(program, operands)]

    def _in_wide_types(self, equation: JaxprEqn, operands: list[WideValue]) -> list[Any]:
        primitive, params, arrays = equation.primitive, equation.params, [x.array for x in operands]
        if primitive is sealed_p:
            return self._nested(params["traced"].expanded(), operands)
        if primitive.name == "convert_element_type" and self.dtype == _WIDENS_NOTHING:
            return list(map(pin, bind_again(equation, arrays)))  # a cast as written must happen
        if primitive.name == "reduce_precision" and _names_own_format(equation):
            return arrays
        body = partial(self._body, equation, operands)
        if primitive.name == "shard_map":
            return list(shard_map_like(params, partial(body, params["jaxpr"]))(*arrays))

        def retyped(value: Any) -> Any:
            if is_program(value):
                avals = [widened(v.aval, self.dtype) for v in opened(value)[0].invars]
                return traced_like(value, partial(body, value), avals)
            if isinstance(value, np.dtype):
                return wide_type(jax.ShapeDtypeStruct((), value), self.dtype)
            if isinstance(value, tuple) and any(map(is_program, value)):
                return getattr(type(value), "_make", tuple)(map(retyped, value))
            return value

        changes = {name: retyped(value) for name, value in params.items()}
        result: Any = equation.outvars[0].aval if equation.outvars else None
        if primitive.name in _PRODUCTS and is_narrower(result, self.dtype):
            arrays = [
                cast(x, wide_type(result, self.dtype)) if x.dtype.kind != "c" else x for x in arrays
            ]
            changes["precision"] = (lax.Precision.HIGHEST,) * 2
        is_served = primitive is kernel_p and self.dtype == FLOAT64 and is_narrower(result, FLOAT64)
        if is_served and params["arithmetic"] in (levels.TWICE, levels.EXTRA_BITS):
            changes["arithmetic"] = levels.WORKING  # float64 is what those would have used
        return bind_again(equation, arrays, **changes)

    def _body(
        self, equation: JaxprEqn, outer: list[WideValue], program: Program, *arrays: Any
    ) -> tuple[Any, ...]:
        """An argument counts as a borrowed constant if it is shaped like one, or like its rows."""
        shapes = {x.array.shape[start:] for x in outer if x.is_borrowed for start in (0, 1)}
        flags = (is_float(x) and x.shape in shapes for x in arrays)
        operands = [WideValue(x, flag, flag) for x, flag in zip(arrays, flags, strict=True)]
        results = Widener(self.lowering, (equation, *self.callers)).run(program, operands)
        return tuple(self.as_used(None, y).array for y in results)

    def _nested(self, traced: Traced, operands: list[WideValue]) -> list[Any]:
        """An `accurate` inside another runs in the wider of their types, with its own constants."""
        inner = traced.lowering if isinstance(traced.lowering, Widened) else self.lowering
        lowering = replace(inner, dtype=self.dtype, silent=inner.silent | self.lowering.silent)
        if inner.dtype.itemsize <= self.dtype.itemsize:
            return [y.array for y in Widener(lowering, self.callers).run_sealed(traced, operands)]
        wider = copy.copy(traced)
        wider.lowering = replace(lowering, dtype=inner.dtype)
        wider.results = [widened(aval, self.dtype) for aval in traced.results]
        return wider.bind(*(x.array for x in operands))


def must_match_narrow_result(equation: JaxprEqn, has_borrowed_operand: bool) -> bool:
    """A comparison with 0.1, or a cast to 8 bits, must come out as it did."""
    if equation.primitive.name == "convert_element_type":
        dtype = equation.params["new_dtype"]
        return dtype.itemsize == 1 and dtype != np.bool_
    return has_borrowed_operand and equation.primitive.name in _COMPARISONS


def _names_own_format(equation: JaxprEqn) -> bool:
    """Such a `reduce_precision` only stops excess precision, and `checkpoint` puts them in."""
    aval: Any = equation.invars[0].aval
    info, params = jnp.finfo(aval.dtype), equation.params
    return params["exponent_bits"] >= info.nexp and params["mantissa_bits"] >= info.nmant
