"""Division that rounds once."""

from __future__ import annotations

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from safenum._guards.float64 import x64_is_on
from safenum._guards.pin import convert, pin


def divide(a: jax.Array, d: jax.Array | float) -> jax.Array:
    """`a / d` for real `d`, correctly rounded.

    Stops `a / constant` becoming `a * (1 / constant)`, `a / b / c` becoming `a / (b * c)`, and
    the GPU's approximate float32 quotient. The last needs float64, which every kernel has
    where the platform does. Rounding twice is harmless for a quotient when the wide format has
    at least 2p + 2 bits (Figueroa, "When is double rounding innocuous?", 1995).
    """
    if jnp.issubdtype(a.dtype, jnp.complexfloating):
        return lax.complex(divide(lax.real(a), d), divide(lax.imag(a), d))
    if isinstance(d, int | float) and math.frexp(d)[0] == 0.5 and _is_normal(1 / d, a.dtype):
        return a * (1 / d)
    wide = np.dtype(np.float64 if x64_is_on() else np.float32)
    dividend = pin(convert(a, wide))
    divisor = convert(d, wide) if isinstance(d, jax.Array) else jnp.asarray(d, wide)
    # A divisor that depends on each element is neither a constant nor a scalar to invert.
    return convert(pin(dividend / jnp.where(dividend != dividend, dividend, divisor)), a.dtype)


def _is_normal(value: float, dtype: np.dtype) -> bool:
    info = jnp.finfo(dtype)
    return float(info.tiny) <= value <= float(info.max)
