"""The first derivative through a length of 0.

The slope of a root is infinite at 0. But where its operand vanishes as a sum of squares does, the
length is even in each of the terms, and 0 serves for that slope. The slope's own derivative is
still not finite, and so neither is a second derivative.
"""

from __future__ import annotations

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn, Literal

from safenum._compat.bytecode import calls_sum
from safenum._compat.jaxprs import bind_again
from safenum._compat.source import site_of
from safenum._guards.debugging import is_float
from safenum._programs.derivatives.marks import is_of_a_derivative
from safenum._programs.derivatives.masks import KEEP_ZEROS, MOVES, into_product
from safenum._programs.stable_rules import WideValue

_FARTHEST = 100  # operations that are looked at, back from a root
_FLAT = 2.0**10  # the order of what is 0 all around


def at_length_zero(equation: JaxprEqn, operands: list[WideValue]) -> list[WideValue]:
    """The operands. For the slope of a root they have Inf for such a 0, which makes it 0."""
    name = equation.primitive.name
    if name not in ("div", "pow") or not is_of_a_derivative(equation):
        return operands
    if name == "pow" and operands[0].array.dtype.kind != "c":
        i, base, power = 0, operands[0], _single(operands[1].array) + 1
    elif _is_slope_of_sqrt(equation, operands[1]):
        i, base, power = 1, operands[1].source[1][0], jnp.float32(0.5)
    else:
        return operands
    if (order := _Orders().known(base)) is None:
        return operands
    x = operands[i].array
    is_even = (x == 0) & (power < 1) & (order * power > 1 - 2.0**-20)
    return [WideValue(jnp.where(is_even, jnp.inf, x)) if j == i else operands[j] for j in (0, 1)]


def _is_slope_of_sqrt(division: JaxprEqn, divisor: WideValue) -> bool:
    if not divisor.source or not _is_literal(division.invars[0], 0.5):
        return False
    root = divisor.source[0]
    is_real = divisor.array.dtype.kind != "c"
    return is_real and root.primitive.name == "sqrt" and site_of(root) == site_of(division)


def _is_literal(atom: Any, number: float) -> bool:
    return isinstance(atom, Literal) and not np.ndim(atom.val) and bool(atom.val == number)


def _single(x: Any) -> Array:
    return x.astype(np.float32)


class _Orders:
    """How fast a value goes to 0 with the distance from the point, at least: 2 for a square.

    A zero of unknown origin counts as 1. If it is steeper, its own slope is infinite, and shows.
    """

    def __init__(self) -> None:
        self.seen: dict[int, Any] = {}

    def of(self, x: WideValue) -> Array:
        known = self.known(x)
        return _single(x.array == 0) * (1 if known is None else jnp.maximum(known, 1))

    def known(self, x: WideValue) -> Any:
        """That of its zeros, if it may be more than 1."""
        if id(x) not in self.seen and x.source and len(self.seen) < _FARTHEST:
            self.seen[id(x)] = None
            with x.source[0].ctx.manager:
                self.seen[id(x)] = self._by_rule(x, *x.source)
        return self.seen.get(id(x))

    def _by_rule(self, x: WideValue, equation: JaxprEqn, operands: list[WideValue]) -> Any:
        name, numbers = equation.primitive.name, [y for y in operands if is_float(y.array)]
        if not numbers:  # such as a mask, or the identity that keeps a diagonal from 0
            return None if x.zeros is None else _FLAT * _single(x.zeros)
        first, last = numbers[0], numbers[-1]
        match name:
            case "square" | "integer_pow":
                return equation.params.get("y", 2) * _single(first.array == 0)
            case "pow":
                return _single(operands[1].array) * _single(first.array == 0)
            case "mul" | "dot_general":
                orders = [_single(y.array == 0) if first is last else self.of(y) for y in operands]
                if name == "dot_general":
                    orders = into_product(equation, orders, _least)
                return lax.add(*orders)
            case "max" if first.is_constant != last.is_constant:  # a clip at 0
                return _FLAT * _single((first.array == 0) & (last.array == 0))
            case "add" if _starts_a_sum(equation):
                return self.known(last)
            case "add" | "sub" if all(self.known(y) is not None for y in operands):
                return functools.reduce(lax.min, map(self.of, operands))
            case "reduce_sum" if self.known(first) is not None:
                return _least(self.of(first), equation.params["axes"])
        if name in KEEP_ZEROS or name in ("abs", "div"):
            return self.known(first)
        if name in (*MOVES, "select_n", "concatenate") and len(equation.outvars) == 1:
            if all(self.known(y) is None for y in numbers):
                return None
            orders = [self.of(y) if is_float(y.array) else y.array for y in operands]
            return bind_again(equation, orders)[0]
        return None


def _least(orders: Array, axes: Any) -> Array:
    """The CPU would store the terms of a reduction, and those of a distance are few."""
    if len(axes) == 1 and orders.shape[axes[0]] in range(1, 5):
        return functools.reduce(lax.min, jnp.moveaxis(orders, axes[0], 0))
    return jnp.min(orders, axes, initial=_FLAT)


def _starts_a_sum(addition: JaxprEqn) -> bool:
    """Another literal 0 may be the very number that is differentiated by."""
    site = site_of(addition)
    return _is_literal(addition.invars[0], 0) and site is not None and calls_sum(site)
