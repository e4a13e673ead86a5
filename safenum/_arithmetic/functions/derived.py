"""Functions that are made of others, in forms that do not cancel."""

from __future__ import annotations

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from safenum._arithmetic.functions.elementary import atan2, exp, exp2, expm1, log1p, with_sign_of
from safenum._arithmetic.functions.steps import over, times
from safenum._numbers.tables import precise

# Beyond these, exp(-x) is lost beside exp(x), and 1 beside x^2, even in a pair.
LARGE_EXPONENT, LARGE = 40, 2.0**60


def hypot(x: Array, y: Array) -> Array:
    large, small = jnp.maximum(abs(x), abs(y)), jnp.minimum(abs(x), abs(y))
    return large * jnp.sqrt(1 + jnp.square(small / jnp.where(large == 0, 1, large)))


def _hyperbolic(twice: Callable[[Array], Array], x: Array, bits: int) -> Array:
    """`twice(expm1(x)) / 2`, for x >= 0. It does not overflow before its result does."""
    is_large = x > LARGE_EXPONENT
    e = expm1(jnp.where(is_large, x - 1, x), bits)
    return jnp.where(is_large, times(e + 1, precise().e / 2), twice(e) * 0.5)


def sinh(x: Array, bits: int) -> Array:
    return with_sign_of(x, _hyperbolic(lambda e: e + over(e, e + 1), abs(x), bits))


def cosh(x: Array, bits: int) -> Array:
    return _hyperbolic(lambda e: 2 + e * over(e, e + 1), abs(x), bits)


def _area(x: Array, less_one: Array, bits: int) -> Array:
    """log(1 + less_one), where that is log(2 x) for a large x."""
    is_large = x > LARGE
    y = log1p(jnp.where(is_large, x - 1, less_one), bits)
    return y + times(is_large.astype(x.dtype), precise().ln2)


def asinh(x: Array, bits: int) -> Array:
    a = abs(x)
    return with_sign_of(x, _area(a, a + a * over(a, 1 + jnp.sqrt(1 + a * a)), bits))


def acosh(x: Array, bits: int) -> Array:
    return _area(x, x - 1 + jnp.sqrt(x - 1) * jnp.sqrt(x + 1), bits)


def atanh(x: Array, bits: int) -> Array:
    return with_sign_of(x, log1p(2 * abs(x) / (1 - abs(x)), bits) * 0.5)


def asin(x: Array, bits: int) -> Array:
    return atan2(x, jnp.sqrt((1 - x) * (1 + x)), bits)


def acos(x: Array, bits: int) -> Array:
    return atan2(jnp.sqrt((1 - x) * (1 + x)), x, bits)


def atan(x: Array, bits: int) -> Array:
    return atan2(x, jnp.ones_like(x), bits)


def logistic(x: Array, bits: int) -> Array:
    decay = exp(-abs(x), bits)
    return over(jnp.where(x < 0, decay, 1), 1 + decay)


def exp2m1(x: Array, bits: int) -> Array:
    return jnp.where(x < 1, expm1(times(x, precise().ln2), bits), exp2(x, bits) - 1)


def rsqrt(x: Array, bits: int) -> Array:
    scale = jnp.where(x < 2.0**-60, 2.0**40, 1)  # or the root's low word could underflow
    return scale / jnp.sqrt(x * (scale * scale))
