"""The arithmetic in which a float is two floats. Its range is that of one."""

from __future__ import annotations

from typing import Any

import jax

from safenum._arithmetic.scaled_pairs.arithmetic import ScaledPairs
from safenum._arithmetic.scaled_pairs.elementwise import linear
from safenum._arithmetic.scaled_pairs.reductions import Reductions
from safenum._arithmetic.scaled_pairs.values import Value, parts
from safenum._numbers import compensated
from safenum._numbers.complex import Complex, on_parts


class Pairs(ScaledPairs):
    """Sums and products of two numbers go without an exponent, and are normalised at the end."""

    def __init__(self, reductions: Reductions) -> None:
        super().__init__(reductions)
        add = linear(lambda _, x, y: compensated.add(x, y))
        self.rules = {**self.rules, "add": add, "add_any": add, "mul": _multiply}

    def round(self, x: Value, dtype: Any) -> jax.Array:
        is_array = isinstance(x, jax.Array)
        return super().round(x if is_array else on_parts(compensated.finished, x), dtype)


def _multiply(_: Any, *factors: Any) -> Value:
    is_complex = any(isinstance(x, Complex) for x in factors)
    return compensated.multiply(*(map(parts, factors) if is_complex else factors))
