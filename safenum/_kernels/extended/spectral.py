"""A transform inside a kernel that runs on extended numbers."""

from __future__ import annotations

import jax.numpy as jnp
from jax import lax
from jax.extend.core import JaxprEqn

from safenum._kernels.extended.interpreter import Complex, parts
from safenum._kernels.extended.number import Extended
from safenum._kernels.pair import wordwise


def transform_rule(equation: JaxprEqn, x: Extended | Complex) -> Extended | Complex:
    """Give each row one exponent, and transform its pairs."""
    transform = equation.params["kernel"]
    units = [part.unit() for part in (x if isinstance(x, Complex) else [x])]
    exponent = jnp.maximum(units[0].exponent, units[-1].exponent).max(transform.axes, keepdims=True)
    pairs = [part.in_units_of(exponent) for part in units]
    y = transform(wordwise(lax.complex, *pairs) if isinstance(x, Complex) else pairs[0])
    exponent = jnp.broadcast_to(exponent, y.shape)
    result = Complex(*(Extended(wordwise(part, y), exponent) for part in (jnp.real, jnp.imag)))
    return result if equation.params["dtype"].kind == "c" else parts(result).real
