"""Running a program with its floats carried in a wider type."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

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
from safenum._tracing.arithmetic import Arithmetic
from safenum._tracing.dtypes import FLOAT64
from safenum._tracing.primitive import kernel_p
from safenum._tracing.sealed import Lowering, Traced, sealed_p
from safenum._tracing.target import Target
from safenum._tracing.walk import Walker, implementation, programs_in

_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge", "eq_to", "lt_to", "le_to")
_PRODUCTS = ("dot_general", "conv_general_dilated")


@partial(
    jax.tree_util.register_dataclass,
    data_fields=["array"],
    meta_fields=["is_constant", "is_borrowed"],
)
@dataclass(frozen=True)
class WideValue:
    """An array in its wide type."""

    array: Any
    is_constant: bool = False
    is_borrowed: bool = False  # a constant that is not what the narrow program had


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
        widener = Widener(self, self.dtype)
        results = Walker(widener).run(traced.plain, list(map(widener.lift, operands)))
        return list(map(in_type, (y.array for y in results), traced.results))

    def of_tangent(self, traced: Traced) -> Lowering:
        programs = programs_in(traced.plain)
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


@dataclass(frozen=True)
class Widener(Arithmetic[WideValue]):
    """Native floats: each operation is bound again, with its types widened to `dtype`.

    With None, each is bound again in its own types.
    """

    lowering: Widened
    dtype: np.dtype | None

    def lift(self, x: Any) -> WideValue:
        return WideValue(cast(x, wide_type(x, self.dtype)) if is_narrower(x, self.dtype) else x)

    def round(self, x: WideValue, dtype: Any) -> jax.Array:
        return cast(x.array, dtype)

    def constant(self, value: Any, dtype: Any, user: JaxprEqn | None) -> WideValue:
        if (x := on_host(value, dtype)) is None or not is_narrower(x, self.dtype):
            return WideValue(self.lift(jnp.asarray(value, dtype)).array, True)
        original = None if user is None else self.lowering.constants.original(x, user)
        wide = wide_type(x, self.dtype)
        value = (x if original is None else original).astype(wide)  # a copy: see `Constants`
        is_borrowed = not np.array_equal(value, x.astype(wide), equal_nan=True)
        return WideValue(jnp.asarray(value), True, is_borrowed)

    def carried(self, x: WideValue, in_loop: bool = False) -> WideValue:
        return WideValue(x.array)

    def is_whole(self, equation: JaxprEqn) -> bool:
        return (is_bound_to_a_type if self.dtype is None else stays_as_written)(equation)

    def apply(
        self, walker: Walker[WideValue], equation: JaxprEqn, operands: list[WideValue]
    ) -> list[WideValue]:
        if is_effectful_callback(equation) and site_of(equation) in self.lowering.silent:
            return []
        is_borrowed = any(x.is_borrowed for x in operands)
        with equation.ctx.manager:
            if self.is_whole(equation) or must_match_narrow_result(equation, is_borrowed):
                avals = (atom.aval for atom in equation.invars)
                narrow = list(map(in_type, (x.array for x in operands), avals))
                results = [self.lift(y).array for y in self.as_written(equation, narrow)]
            else:
                results = self._checked(walker.inside(equation), equation, operands)
        is_constant = all(x.is_constant for x in operands)
        return [
            WideValue(y, is_constant, is_constant and is_borrowed and is_float(y)) for y in results
        ]

    def as_written(self, equation: JaxprEqn, arrays: list[Any]) -> list[Any]:
        """Programs inside are traced again: JAX 0.4 would give their literals 64 bits under x64."""
        if is_bound_to_a_type(equation) or not list(inner_programs(equation)):
            return bind_again(equation, arrays)
        walker = Walker(Widener(self.lowering, None))
        return [y.array for y in walker.equation(equation, list(map(WideValue, arrays)))]

    def _checked(
        self, walker: Walker[WideValue], equation: JaxprEqn, operands: list[WideValue]
    ) -> list[Any]:
        try:
            results = self._in_wide_types(walker, equation, operands)
            if any(is_narrower(y, self.dtype) for y in results):
                raise TypeError("its result stays narrow.")
        except (TypeError, ValueError, NotImplementedError, AssertionError) as error:
            if str(error).startswith("safenum.accurate"):
                raise
            # A library's primitive may hold its types in its parameters, as Lineax's solve does.
            program, constants = implementation(equation), self.lowering.constants.without_trace()
            if program is None or any(constants.unknown(program)):
                frames = [frame for e in walker.callers for frame in frames_of(e)]
                raise NotImplementedError(
                    f"safenum.accurate: {equation.primitive.name} at {place_of(frames)} cannot run "
                    f"in {self.dtype}. Wrap that call in safenum.as_written. The cause: {error}"
                ) from error
            results = self._run(
                walker, replace(self.lowering, constants=constants), program, operands
            )
        return list(map(in_type, results, (widened(v.aval, self.dtype) for v in equation.outvars)))

    def _run(
        self, walker: Walker[WideValue], lowering: Widened, program: Program, operands: Any
    ) -> list[Any]:
        inside = replace(walker, arithmetic=Widener(lowering, self.dtype))
        return [y.array for y in inside.run(program, list(operands))]

    def _in_wide_types(
        self, walker: Walker[WideValue], equation: JaxprEqn, operands: list[WideValue]
    ) -> list[Any]:
        primitive, params, arrays = equation.primitive, equation.params, [x.array for x in operands]
        if primitive is sealed_p:
            return self._nested(walker, params["traced"], operands)
        if primitive.name == "convert_element_type" and self.dtype is None:
            return list(map(pin, bind_again(equation, arrays)))  # a cast as written must happen
        if primitive.name == "reduce_precision" and _names_own_format(equation):
            return arrays

        def retyped(value: Any) -> Any:
            if is_program(value):  # such as the combiner of a reduction or a scatter
                avals = [widened(v.aval, self.dtype) for v in opened(value)[0].invars]
                run = partial(self._run, walker, self.lowering, value)
                return traced_like(value, lambda *xs: run(map(WideValue, xs)), avals)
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
        is_served = primitive is kernel_p and self.dtype is FLOAT64 and is_narrower(result, FLOAT64)
        if is_served and params["level"] in (levels.TWICE, levels.EXTRA_BITS):
            changes["level"] = levels.WORKING  # float64 is what those would have used
        return bind_again(equation, arrays, **changes)

    def _nested(
        self, walker: Walker[WideValue], traced: Traced, operands: list[WideValue]
    ) -> list[Any]:
        """An `accurate` inside another runs in the wider of their types, with its own constants."""
        is_accurate = isinstance(traced.lowering, Widened)
        inner: Any = traced.lowering if is_accurate else self.lowering
        lowering = replace(inner, silent=inner.silent | self.lowering.silent)
        if not is_accurate or (self.dtype is not None and inner.dtype <= self.dtype):
            return self._run(walker, lowering, traced.plain, operands)
        wider = copy.copy(traced)
        wider.lowering = lowering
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
