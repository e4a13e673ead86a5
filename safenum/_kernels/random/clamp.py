"""The last step of a continuous sampler: rounding to the dtype without leaving the support."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from safenum._guards.pin import cast, pin
from safenum._kernels.rounding import with_tangent_of
from safenum._numbers.formats.format import format_of
from safenum._numbers.formats.patterns import pattern_of
from safenum._numbers.formats.rounding import round_pattern
from safenum._numbers.scaling import exponent_of, power_of_two


def nearest(x: jax.Array, dtype: np.dtype, saturate: bool = True) -> jax.Array:
    """Round once. `saturate` is for 8-bit types, some of which end before the tails do."""
    if dtype.itemsize == 1:  # their casts cannot be pinned
        return round_pattern(pattern_of(x), None, format_of(dtype), saturate)
    return cast(pin(x), dtype)


def nearest_within(x: jax.Array, least: jax.Array, most: jax.Array, dtype: np.dtype) -> jax.Array:
    """The finite number of `dtype` in [least, most] that is nearest to x, with the tangent of x.

    Where the interval holds none, x is only rounded.
    """
    y, least, most = lax.stop_gradient((x, least, most))
    least, most = _ceiling(least, dtype), -_ceiling(-most, dtype)
    outside = (least <= most) & ((y < least) | (y > most))
    y = jnp.where(outside, jnp.where(y < least, least, most), y)
    return with_tangent_of(x, nearest(y, dtype, saturate=False))


def within(x: jax.Array, least: Any, dtype: np.dtype) -> jax.Array:
    """`nearest_within` for a support with no upper end."""
    most = jnp.asarray(jnp.finfo(x.dtype).max)
    return nearest_within(x, jnp.asarray(least, x.dtype), most, dtype)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def flat_beyond_range(fun: Callable[..., jax.Array], *operands: jax.Array) -> jax.Array:
    """An elementwise `fun`, with the derivative 0 where it overflows or underflows.

    There the chain rule would multiply 0 by Inf. `fun` must be smooth where all operands are 1.
    """
    return fun(*operands)


@flat_beyond_range.defjvp
def _flat_beyond_range_jvp(fun: Callable[..., jax.Array], primals: Any, tangents: Any) -> Any:
    x = flat_beyond_range(fun, *primals)
    underflows = x == 0
    for operand in primals:
        underflows &= operand != 0
    is_flat = jnp.isinf(x) | underflows
    primals = [jnp.where(is_flat, 1, operand) for operand in primals]
    return x, jax.jvp(fun, primals, [jnp.where(is_flat, 0, t) for t in tangents])[1]


def times_exp(scale: jax.Array, power: jax.Array) -> jax.Array:
    """scale exp(power), also where only the product is in range."""
    limit = math.floor(-math.log(jnp.finfo(power.dtype).tiny))
    is_far = jnp.abs(power) > limit
    factor = jnp.exp(jnp.where(is_far, jnp.clip(power / 3, -limit, limit), power))
    again = jnp.where(is_far, factor, 1)
    return scale * factor * again * again


def successor(x: jax.Array) -> jax.Array:
    """The next float above x. From zero it skips the subnormals, which a backend may flush."""
    x = lax.stop_gradient(x)
    tiny = float(jnp.finfo(x.dtype).tiny)
    return jnp.where(jnp.abs(x) < tiny, tiny, jnp.nextafter(x, jnp.full_like(x, np.inf)))


def predecessor(x: jax.Array) -> jax.Array:
    return -successor(-x)


def _ceiling(x: jax.Array, dtype: np.dtype) -> jax.Array:
    """The least number of `dtype` that is at least x, in the type of x."""
    info = jnp.finfo(dtype)
    x = jnp.maximum(x, -float(info.max))
    if x.dtype == dtype:
        return x
    finest = max(info.minexp - info.nmant, jnp.finfo(x.dtype).minexp)
    # Halving brings the top binade into the range of exponent_of.
    spacing = jnp.maximum(exponent_of(x / 2) + int(1 - info.nmant), int(finest))
    return jnp.ceil(x * power_of_two(-spacing, x.dtype)) * power_of_two(spacing, x.dtype)
