"""exp, log, sin and their kin: reduce the argument, and apply a fit."""

from __future__ import annotations

import math

import jax.numpy as jnp
import numpy as np
from jax import Array

from safenum._arithmetic.formulas.marks import in_one_word
from safenum._arithmetic.functions.angles import less_right_angles
from safenum._arithmetic.functions.fits import Fit
from safenum._arithmetic.functions.steps import (
    constant,
    leading,
    less_doublings,
    near_one,
    nearest_whole,
    over,
    times,
    times_two_to,
)
from safenum._guards.pin import sign_bit
from safenum._numbers.tables import precise

EXP = Fit(lambda mp, r: (mp.expm1(r) - r) / r**2, -0.36, 0.36)
# The others take the square of the argument.
ATANH = Fit(lambda mp, z: (mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 1) / z, 0, 0.0295)
_ATAN = Fit(lambda mp, z: (mp.atan(mp.sqrt(z)) / mp.sqrt(z) - 1) / z, 0, 0.172)
_SIN = Fit(lambda mp, z: (mp.sinc(mp.sqrt(z)) - 1) / z, 0, 0.82)
_COS = Fit(lambda mp, z: (mp.cos(mp.sqrt(z)) - 1) / z, 0, 0.82)


def _odd(fit: Fit, x: Array, bits: int) -> Array:
    square = x * x
    return x + x * square * fit(square, bits)


def with_sign_of(x: Array, y: Array) -> Array:
    return jnp.where(sign_bit(x), -y, y)


def _split_exp(x: Array, bits: int) -> tuple[Array, Array]:
    """n and e such that exp(x) = 2^n (1 + e)."""
    n, r = less_doublings(x)
    return n, r + r * r * EXP(r, bits)


def exp(x: Array, bits: int, factor: Array | None = None) -> Array:
    """Times `factor`, which goes in before a low word can underflow."""
    n, e = _split_exp(x, bits)
    return times_two_to(e + 1 if factor is None else (e + 1) * factor, n)


def expm1(x: Array, bits: int) -> Array:
    n, e = _split_exp(x, bits)
    return jnp.where(x == 0, x, jnp.where(n == 0, e, times_two_to(e + 1, n) - 1))


def tanh(x: Array, bits: int) -> Array:
    e = expm1(-2 * abs(x), bits)
    return with_sign_of(x, over(-e, e + 2))


def exp2(x: Array, bits: int, rest: Array | None = None) -> Array:
    """2^x, times exp(rest)."""
    whole = in_one_word(lambda x: jnp.clip(jnp.rint(x), -(2**20), 2**20), x)
    t = times(x - whole, precise().ln2)
    n, e = _split_exp(t if rest is None else t + rest, bits)
    return times_two_to(e + 1, whole.astype(np.int32) + n)


def _split_log(x: Array, bits: int, less_one: Array | None = None) -> tuple[Array, Array]:
    """k and log m, for x = 2^k m with m near 1. `less_one` is x - 1, if that is known better."""
    k, m = near_one(x)
    above = m - 1 if less_one is None else jnp.where(k == 0, less_one, m - 1)
    y, size = 2 * _odd(ATANH, over(above, m + 1), bits), leading(m)
    special = jnp.where(size == 0, -np.inf, jnp.where(size > 0, size, np.nan))
    return k.astype(x.dtype), jnp.where((size > 0) & (size < np.inf), y, special)


def log(x: Array, bits: int, less_one: Array | None = None) -> Array:
    k, rest = _split_log(x, bits, less_one)
    return times(k, precise().ln2) + rest


def log1p(x: Array, bits: int) -> Array:
    is_tiny = abs(leading(x)) < 2.0 ** (-3 * bits // 2)  # half of it could underflow
    return jnp.where(is_tiny, x, log(x + 1, bits, x))


def log2(x: Array, bits: int) -> Array:
    k, rest = _split_log(x, bits)
    return k + times(rest, 1 / precise().ln2)


def power(x: Array, y: Array, bits: int) -> Array:
    """The exponent of x is multiplied by y exactly, so a large result loses no digits."""
    x, y = jnp.broadcast_arrays(x, y)
    (k, rest), head = _split_log(abs(x), bits), leading(y)
    size = exp2(k * head, bits, y * rest + times(k * (y - head), precise().ln2))
    signed = jnp.where(jnp.floor(y * 0.5) == y * 0.5, size, -size)
    return jnp.where(x < 0, jnp.where(jnp.floor(y) == y, signed, np.nan), size)


def cbrt(x: Array, bits: int) -> Array:
    """One step of Halley's method, which is cubic, from a rough root."""
    is_tiny = abs(x) < 2.0**-60  # for the low words
    a = abs(x) * jnp.where(is_tiny, 2.0**120, 1)
    y = in_one_word(lambda a: jnp.exp(jnp.log(a) / 3), a)
    step = (a / (y * y) - y) / 3
    root = y + step - in_one_word(lambda step, y: step * (step / y), step, y)
    return with_sign_of(x, root * jnp.where(is_tiny, 2.0**-40, 1))


def near_zero(r: Array, bits: int) -> tuple[Array, Array]:
    """The sine and cosine of up to half a right angle, or a little more."""
    return _odd(_SIN, r, bits), 1 + r * r * _COS(r * r, bits)


def _turned(quarters: Array, r: Array, bits: int) -> tuple[Array, Array]:
    """The sine and cosine of r plus that many right angles."""
    sine, cosine = near_zero(r, bits)
    is_even = quarters & 1 == 0
    a, b = jnp.where(is_even, sine, cosine), jnp.where(is_even, cosine, sine)
    return jnp.where(quarters & 2 == 0, a, -a), jnp.where((quarters + 1) & 2 == 0, b, -b)


def sin_and_cos(x: Array, bits: int) -> tuple[Array, Array]:
    quarters, r = less_right_angles(x)
    sine, cosine = _turned(quarters, r, bits)
    return jnp.where(x == 0, x, sine), cosine


def sin_and_cos_of_pi_times(x: Array, bits: int) -> tuple[Array, Array]:
    for _ in range(2):  # a low word may hold whole turns too
        x -= 2 * nearest_whole(x * 0.5)
    n = nearest_whole(2 * x)
    return _turned(n.astype(np.int32), times(x - n * 0.5, precise().pi), bits)


def atan2(y: Array, x: Array, bits: int) -> Array:
    pi, (a, b) = constant(precise().pi, x), jnp.broadcast_arrays(abs(y), abs(x))
    # Near underflow, the quotient would have no low word.
    scale, is_steep = jnp.where(jnp.maximum(leading(a), leading(b)) < 1, 2.0**120, 1), a > b
    t = (jnp.where(is_steep, b, a) * scale) / (jnp.where(is_steep, a, b) * scale)
    is_far = leading(t) > math.tan(math.pi / 8)
    angle = _odd(_ATAN, jnp.where(is_far, over(t - 1, t + 1), t), bits)
    angle = jnp.where(is_far, angle + pi * 0.25, angle)
    angle = jnp.where(is_steep, pi * 0.5 - angle, angle)
    return with_sign_of(y, jnp.where(sign_bit(x), pi - angle, angle))
