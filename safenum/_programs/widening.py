"""The arithmetic of `accurate`: each float carried in a wider type."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn

from safenum._arithmetic import levels
from safenum._arithmetic.extremes import ACROSS_DEVICES, extreme
from safenum._arithmetic.pairs.elementwise import COMPARISONS
from safenum._arithmetic.special.primitive import special_p
from safenum._compat.jaxprs import (
    Program,
    bind_again,
    inner_programs,
    map_programs,
    opened,
    traced_like,
)
from safenum._compat.source import Frame, frames_of, place_of, site_of
from safenum._guards.debugging import is_float
from safenum._guards.pin import cast, pin
from safenum._programs.constants import written_at
from safenum._programs.integers import in_32_bits, is_marked_as_short
from safenum._programs.kinds import (
    is_bound_to_a_type,
    is_effectful_callback,
    is_narrower,
    names_own_format,
    stays_as_written,
    wide_type,
    widened,
)
from safenum._programs.stable_rules import (
    NARROW_TYPE,
    WideValue,
    as_compared,
    origin_of,
    without_cancellation,
)
from safenum._programs.wide_trace import rounded_constants
from safenum._tracing.arithmetic import Arithmetic
from safenum._tracing.dtypes import FLOAT64
from safenum._tracing.primitive import kernel_p
from safenum._tracing.sealed import Traced, sealed_p
from safenum._tracing.walk import Walker, implementation

_PRODUCTS = ("dot_general", "conv_general_dilated", "ragged_dot", "ragged_dot_general")


def in_type(x: Any, aval: Any) -> Any:
    """Under x64, the size of a symbolic axis comes in another integer type too."""
    is_number = hasattr(aval, "dtype") and jnp.issubdtype(aval.dtype, jnp.number)
    return cast(jnp.asarray(x), aval.dtype) if is_number else x


def _is_int32(x: Any) -> bool:
    return getattr(x, "dtype", None) == np.int32


@dataclass(frozen=True)
class Widener(Arithmetic[WideValue]):
    """Native floats: each operation is bound again, with its types widened to `dtype`.

    With None, each is bound again in its own types.
    """

    dtype: np.dtype | None
    silent: frozenset[Frame | None] = frozenset()  # callbacks that another run of the program makes
    tables: Mapping[int, np.ndarray] = field(default_factory=dict)  # as from `cached_tables`
    spans_devices: bool = False

    def prepared(self, program: Program) -> Program:
        """Either trace of a function, as it is to be paired with the other."""
        return program

    def roundoff(self, equation: JaxprEqn) -> float:
        """That of the equation's first operand, as it is carried."""
        return float(jnp.finfo(wide_type(equation.invars[0].aval, self.dtype)).eps) / 2

    def lift(self, x: Any) -> WideValue:
        return WideValue(cast(x, wide_type(x, self.dtype)) if is_narrower(x, self.dtype) else x)

    def round(self, x: WideValue, dtype: Any) -> jax.Array:
        return cast(x.array, dtype)

    def constant(self, value: Any, dtype: Any, user: JaxprEqn | None) -> WideValue:
        if isinstance(value, jax.Array) or not jnp.issubdtype(dtype, jnp.inexact):
            return self.lift(jnp.asarray(value, dtype))
        x = np.asarray(self.tables.get(id(value), value))  # which may be wider than its `dtype`
        if is_narrower(like := jax.ShapeDtypeStruct((), dtype), self.dtype):
            written = user and x.dtype == dtype and written_at(frames_of(user), x)
            x, dtype = (
                written if isinstance(written, np.ndarray) else x,
                wide_type(like, self.dtype),
            )
        # A copy, since JAX caches a table's conversion by identity.
        return WideValue(
            jnp.asarray(x.astype(dtype)), True, ("one" if x.shape == () and x == 1 else "",)
        )

    def carried(self, x: WideValue) -> WideValue:
        return WideValue(x.array)

    def is_whole(self, equation: JaxprEqn) -> bool:
        return (is_bound_to_a_type if self.dtype is None else stays_as_written)(equation)

    def without_rule(
        self, walker: Walker[WideValue], equation: JaxprEqn, operands: list[WideValue]
    ) -> list[WideValue]:
        if is_effectful_callback(equation) and site_of(equation) in self.silent:
            return []
        with equation.ctx.manager:
            operands = [  # a table that JAX keeps as int32 enters a wide loop as int64
                WideValue(in_type(x.array, atom.aval)) if _is_int32(x.array) else x
                for x, atom in zip(operands, equation.invars, strict=True)
            ]
            if self.is_whole(equation):
                avals = (atom.aval for atom in equation.invars)
                narrow = list(map(in_type, (x.array for x in operands), avals))
                return list(map(self.lift, self.as_written(equation, narrow)))
            results = self._checked(walker.inside(equation), equation, operands)
        is_constant = all(x.is_constant for x in operands if is_float(x.array))
        return [WideValue(y, is_constant, origin_of(equation, operands)) for y in results]

    def as_written(self, equation: JaxprEqn, arrays: list[Any]) -> list[Any]:
        """Programs inside are traced again: JAX 0.4 would give their literals 64 bits under x64."""
        if is_bound_to_a_type(equation) or not list(inner_programs(equation)):
            return bind_again(equation, arrays)
        walker = Walker(replace(self, dtype=None))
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
            program = implementation(equation)
            if program is None or rounded_constants(program, self.dtype):
                frames = [frame for e in walker.callers for frame in frames_of(e)]
                raise NotImplementedError(
                    f"safenum.accurate: {equation.primitive.name} at {place_of(frames)} cannot run "
                    f"in {self.dtype}. Wrap that call in safenum.as_written. The cause: {error}"
                ) from error
            results = _arrays(walker, program, operands)
        return list(map(in_type, results, (widened(v.aval, self.dtype) for v in equation.outvars)))

    def _in_wide_types(
        self, walker: Walker[WideValue], equation: JaxprEqn, operands: list[WideValue]
    ) -> list[Any]:
        primitive, params, arrays = equation.primitive, equation.params, [x.array for x in operands]
        if primitive is sealed_p:
            return self._nested(walker, params["traced"], operands)
        if is_marked_as_short(equation):
            return in_32_bits(equation, arrays)
        if primitive.name == "convert_element_type" and self.dtype is None:
            return list(map(pin, bind_again(equation, arrays)))  # a cast as written must happen
        if primitive.name == "reduce_precision" and names_own_format(equation):
            return arrays
        if primitive.name in ACROSS_DEVICES and self.spans_devices:
            return extreme(equation, *arrays)
        if primitive.name in COMPARISONS:
            aval: Any = equation.invars[0].aval
            return [primitive.bind(*as_compared(operands, params.get(NARROW_TYPE, aval.dtype)))]
        if self.dtype is not None and (y := without_cancellation(equation, operands)) is not None:
            return [jnp.broadcast_to(y, jnp.broadcast_shapes(*(x.shape for x in arrays)))]

        def retraced(program: Program) -> Program:  # such as the combiner of a reduction
            avals = [widened(v.aval, self.dtype) for v in opened(program)[0].invars]
            return traced_like(
                program, lambda *xs: _arrays(walker, program, map(WideValue, xs)), avals
            )

        changes = {
            name: wide_type(jax.ShapeDtypeStruct((), x), self.dtype)
            if isinstance(x, np.dtype)
            else x
            for name, x in map_programs(retraced, params).items()
        }
        result: Any = equation.outvars[0].aval if equation.outvars else None
        if primitive.name in _PRODUCTS and self.dtype is not None and is_float(result):
            arrays = [
                cast(x, wide_type(result, self.dtype)) if i < 2 and x.dtype.kind != "c" else x
                for i, x in enumerate(arrays)
            ]
            changes["precision"] = (lax.Precision.HIGHEST,) * 2
        is_served = primitive is kernel_p and self.dtype is FLOAT64 and is_narrower(result, FLOAT64)
        if is_served and params["level"] in (levels.TWICE, levels.EXTRA_BITS):
            changes["level"] = levels.WORKING  # float64 is what those would have used
        if primitive is special_p and is_narrower(result, FLOAT64):
            changes["level"] = levels.SPECIAL_LEVELS["fast"]
        return bind_again(equation, arrays, **changes)

    def is_as_wide_as(self, traced: Any) -> bool:
        is_wider = self.dtype is None or traced.lowering.widener.dtype > self.dtype
        return not is_wider and not traced.lowering.needs_pairs(traced)

    def around(self, traced: Traced, run: Any, operands: list[WideValue]) -> list[Any]:
        return traced.lowering.around(traced, run, operands)

    def _nested(
        self, walker: Walker[WideValue], traced: Traced, operands: list[WideValue]
    ) -> list[Any]:
        """An `accurate` inside another runs in the wider of their types, with its own constants."""
        lowering: Any = traced.lowering
        if not hasattr(lowering, "widener"):
            return self.around(traced, partial(_arrays, walker, traced.plain), operands)
        inner = replace(lowering.widener, silent=lowering.widener.silent | self.silent)
        if self.is_as_wide_as(traced):
            both = replace(self, silent=inner.silent, tables=inner.tables)
            return lowering.wide_results(traced, both, operands)
        wider = copy.copy(traced)
        wider.lowering = replace(lowering, widener=inner)
        wider.results = [widened(aval, self.dtype) for aval in traced.results]
        return wider.bind(*(x.array for x in operands))


def _arrays(
    walker: Walker[WideValue], program: Program, operands: Iterable[WideValue]
) -> list[Any]:
    return [y.array for y in walker.run(program, list(operands))]
