"""Rules for native floats, where JAX's own operation would lose digits or time."""

from __future__ import annotations

import math
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import JaxprEqn

from safenum._arithmetic import long_products
from safenum._arithmetic.native.arithmetic import as_written
from safenum._arithmetic.pairs.values import high_words, lifted
from safenum._arithmetic.sums import lanes
from safenum._arithmetic.sums.contractions import Layout, is_short, sliced
from safenum._guards.debugging import is_float
from safenum._guards.pin import tied
from safenum._numbers.divide import divide
from safenum._tracing.arithmetic import Rule
from safenum._tracing.dtypes import FLOAT64, is_double
from safenum._tracing.target import Target

MOST_SAFE_FACTORS = 6  # float64 holds any product of so many float32s


def for_narrower_operands(target: Target) -> dict[str, Rule]:
    """Forms into which the conversions fuse, so that no float64 copy of an operand is stored."""
    sums = {"reduce_sum": partial(_sum, target), "dot_general": partial(_dot, target)}
    products = dict.fromkeys(("reduce_prod", "cumprod"), partial(_product, target))
    return EXACT_QUOTIENTS | sums | products


def _quotient(equation: JaxprEqn, a: jax.Array, d: jax.Array) -> Any:
    if a.dtype.kind != "c":
        return divide(a, d) if is_float(a) else as_written(equation, a, d)
    a, d = jnp.broadcast_arrays(a, d)
    return a / tied(d, a)


# Stops a quotient becoming a product, after which the mean of 41 ones is not 1.
EXACT_QUOTIENTS: dict[str, Rule] = {"div": _quotient}


def _sum(target: Target, equation: JaxprEqn, x: jax.Array) -> Any:
    if x.dtype != FLOAT64:
        return as_written(equation, x)
    return _total(target, [x], tuple(equation.params["axes"]))


def _dot(target: Target, equation: JaxprEqn, *sides: jax.Array) -> Any:
    if any(x.dtype != FLOAT64 for x in sides) or not (layout := Layout(equation)).is_thin():
        return as_written(equation, *sides)
    factors = [layout.as_factor(side, x) for side, x in enumerate(sides)]
    return layout.as_result(_total(target, factors, layout.summed))


def _total(target: Target, factors: list[jax.Array], axes: tuple[int, ...]) -> jax.Array:
    terms = reduce(lax.mul, factors)
    if target.is_cpu and is_short(terms.shape, axes):
        each = (sliced(axes[0], i, factors) for i in range(terms.shape[axes[0]]))
        return reduce(lax.add, (reduce(lax.mul, xs) for xs in each))
    return lanes.total(terms, axes, target)


def _product(target: Target, equation: JaxprEqn, x: jax.Array) -> Any:
    """With the exponent kept apart, if the product could leave the range."""
    params = equation.params
    n = math.prod(x.shape[axis] for axis in params.get("axes", [params.get("axis")]))
    if not is_double(x.dtype) or (isinstance(n, int) and n <= MOST_SAFE_FACTORS):
        return as_written(equation, x)
    if "axes" in params:
        if target.is_cpu and x.dtype == FLOAT64:
            x = lanes.reduce_with_dummy_operand(x, params["axes"], lax.mul, [MOST_SAFE_FACTORS], 1)
        y = long_products.total(lifted(x, FLOAT64), params["axes"], False, target)
    else:
        y = long_products.running(lifted(x, FLOAT64), params["axis"], params["reverse"], False)
    return high_words(y)
