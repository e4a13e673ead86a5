"""The arithmetic that runs a kernel of narrower operands in float64."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn

from safenum._arithmetic import long_products
from safenum._arithmetic.contractions import Layout, is_short, slices
from safenum._arithmetic.interpreter import Complex, Number, lifted
from safenum._arithmetic.native import Dividing, as_operands, as_result, in_working_precision
from safenum._arithmetic.sums import lanes
from safenum._tracing.dtypes import FLOAT64, is_double
from safenum._tracing.kernel import Kernel
from safenum._tracing.target import Target

_MOST_SAFE_FACTORS = 6  # float64 holds any product of so many float32s


def in_float64(
    kernel: Kernel, operands: Sequence[jax.Array], dtype: np.dtype, target: Target
) -> jax.Array:
    operands = as_operands(kernel, operands, FLOAT64, target)
    (result,) = _Forms(target).run(jax.make_jaxpr(kernel)(*operands), operands)
    return as_result(result, dtype)


def in_float64_or_natively(
    kernel: Kernel, operands: Sequence[jax.Array], dtype: np.dtype, target: Target
) -> jax.Array:
    """For a kernel that scaled pairs cannot run: float64, where the target has it."""
    is_wider = target.has_float64 and not is_double(dtype)
    return (in_float64 if is_wider else in_working_precision)(kernel, operands, dtype, target)


class _Forms(Dividing):
    """Forms into which the conversions fuse, so that no float64 copy of an operand is stored."""

    def __init__(self, target: Target) -> None:
        self.target = target

    def operation(self, equation: JaxprEqn, operands: list[jax.Array]) -> Sequence[jax.Array]:
        name = equation.primitive.name
        is_real = all(x.dtype == FLOAT64 for x in operands)
        if name == "reduce_sum" and is_real:
            return [self._total(operands, tuple(equation.params["axes"]))]
        if name == "dot_general" and is_real and (layout := Layout(equation)).is_thin:
            factors = [layout.as_factor(side, x) for side, x in enumerate(operands)]
            return [layout.as_result(self._total(factors, layout.summed))]
        if name in ("reduce_prod", "cumprod") and _may_leave_the_range(equation, operands[0]):
            return [self._product(equation.params, lifted(operands[0], FLOAT64))]
        return super().operation(equation, operands)

    def _total(self, factors: list[jax.Array], axes: tuple[int, ...]) -> jax.Array:
        terms = functools.reduce(lax.mul, factors)
        if self.target.is_cpu and is_short(terms.shape, axes):
            each = slices(factors, axes[0], terms.shape[axes[0]])
            return functools.reduce(lax.add, (functools.reduce(lax.mul, xs) for xs in each))
        return lanes.total(terms, axes, self.target)

    def _product(self, params: dict[str, Any], x: Number) -> jax.Array:
        if "axes" in params:
            y = long_products.total(x, params["axes"], False, self.target)
        else:
            y = long_products.running(x, params["axis"], params["reverse"], False)
        return (
            lax.complex(*(part.high_word() for part in y))
            if isinstance(y, Complex)
            else y.high_word()
        )


def _may_leave_the_range(product: JaxprEqn, x: jax.Array) -> bool:
    axes = product.params["axes"] if "axes" in product.params else [product.params["axis"]]
    n = math.prod(x.shape[axis] for axis in axes)
    return is_double(x.dtype) and not (isinstance(n, int) and n <= _MOST_SAFE_FACTORS)
