"""Rules of `accurate` that look at where an operand came from."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import JaxprEqn

from safenum._arithmetic.formulas.complex import times_i
from safenum._compat.sharding import aval_of
from safenum._guards.pin import cast

NARROW_TYPE = "safenum_narrow_type"  # a parameter that pairing gives to a comparison

_KEEP_A_LITERAL = ("broadcast_in_dim", "convert_element_type", "stage", "pvary", "reshard")


@dataclass
class WideValue:
    """An array in its wide type. `origin` is a name, then the operands that made it."""

    array: Any
    is_constant: bool = False
    origin: tuple[Any, ...] = ("",)
    # Only in a program that holds a derivative:
    source: Any = None  # the equation that made it, and its operands
    zeros: Any = None  # where it is 0 by construction
    unmoved: Any = None  # the array that it would be, had no equal eigenvalues been moved apart


jax.tree_util.register_pytree_node(
    WideValue,
    lambda x: ([x.array, x.zeros, x.unmoved], x.is_constant),
    lambda flag, xs: WideValue(xs[0], flag, zeros=xs[1], unmoved=xs[2]),
)


def as_compared(operands: list[WideValue], narrow: Any) -> list[Any]:
    """A value that is exactly a constant's narrow rounding counts as that constant.

    So `x == 0.1` holds for the float32 0.1. A constant that overflows or vanishes has no such twin.
    The value stays the constant from here on, or `x >= 0.7` would let `sqrt(x - 0.7)` be NaN.
    """
    arrays = [x.array for x in operands]
    for i, x in enumerate(operands):
        if x.is_constant and jnp.issubdtype(narrow, jnp.inexact) and narrow != x.array.dtype:
            constant, other = arrays[i], arrays[1 - i]
            twin = cast(cast(constant, narrow), constant.dtype)
            is_twin = (other == twin) & jnp.isfinite(twin) & (twin != 0)
            arrays[1 - i] = jnp.where(is_twin, constant, other)
            if aval_of(arrays[1 - i]) == aval_of(other):
                operands[1 - i].array = arrays[1 - i]
    return arrays


def origin_of(equation: JaxprEqn, operands: list[WideValue]) -> tuple[Any, ...]:
    name, origins = equation.primitive.name, [x.origin[0] for x in operands]
    if name in ("logistic", "tanh", "expm1") and operands[0].array.dtype.kind != "c":
        return name, operands[0].array
    if name == "mul" and "tanh" in origins:
        factor, tanh = operands if origins[1] == "tanh" else operands[::-1]
        return "times tanh", factor.array, tanh.origin[1]
    return (*origins,) if name in _KEEP_A_LITERAL and origins in (["one"], ["zero"]) else ("",)


def without_cancellation(equation: JaxprEqn, operands: list[WideValue]) -> jax.Array | None:
    """The differences that JAX's derivative rules make, in forms that keep their digits.

    The backend's complex `sinh` and `cosh` are differences too, and its `sin` and `cos` are not.
    """
    name = equation.primitive.name
    if name in ("sinh", "cosh") and jnp.iscomplexobj(z := operands[0].array):
        return times_i(lax.sin(times_i(z)), -1) if name == "sinh" else lax.cos(times_i(z))
    for x, y in (operands, operands[::-1]) if name in ("add", "add_any") else ():
        match x.origin, y.origin:
            case ("one",), ("expm1", z):
                return jnp.exp(z)
            case ("one",), ("tanh", z):
                return 2 * lax.logistic(2 * z)
            case _, ("times tanh", factor, z) if factor is x.array:
                return factor * (2 * lax.logistic(2 * z))
    match name, *(x.origin for x in operands):
        case "sub", ("one",), ("logistic", z):
            return lax.logistic(-z)
        case "sub", ("one",), ("tanh", z):
            return 2 * lax.logistic(-2 * z)
        case "one_minus_square", ("tanh", z):
            decay = jnp.exp(-2 * jnp.abs(z))
            return 4 * decay / (1 + decay) ** 2
    return None
