"""The error function, the gamma function and their kin."""

from __future__ import annotations

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from safenum._arithmetic.formulas.marks import in_one_word
from safenum._arithmetic.functions.elementary import exp, log, sin_and_cos_of_pi_times, with_sign_of
from safenum._arithmetic.functions.fits import Fit
from safenum._arithmetic.functions.steps import constant, leading, nearest_whole, over, times
from safenum._compat.compiler import repeat
from safenum._numbers.tables import precise

_PIVOT = 4
_STIRLING_FROM = 4.5


def _scaled_erfc(mp: Any, t: Any) -> Any:
    """Shepherd and Laframboise, "Chebyshev approximation of (1 + 2x) exp(x^2) erfc x" (1981)."""
    x = _PIVOT * (1 + t) / (1 - t)
    return (1 + 2 * x) * mp.exp(x * x) * mp.erfc(x)


def _stirling_rest(mp: Any, x: Any) -> Any:
    return (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2) * x


_ERF = Fit(lambda mp, z: mp.erf(mp.sqrt(z)) / mp.sqrt(z), 0, 0.25)
_ERFC = Fit(_scaled_erfc, -1, 0.76, 56)
_LGAMMA = Fit(lambda mp, t: mp.loggamma(2 + t) / t, -0.5, 0.5, 44)
_DIGAMMA = Fit(lambda mp, t: mp.digamma(2 + t), -0.5, 0.5, 44)
# These two take 1 / x^2.
STIRLING_REST = Fit(lambda mp, z: _stirling_rest(mp, z**-0.5), 0, _STIRLING_FROM**-2, 44)
_LARGE_DIGAMMA = Fit(
    lambda mp, z: (mp.digamma(z**-0.5) + (mp.log(z) + mp.sqrt(z)) / 2) / z,
    0,
    _STIRLING_FROM**-2,
    44,
)


def _tail(a: Array, bits: int) -> Array:
    """erfc(a), for a >= 0."""
    a = jnp.where(a > 28, 28, a)
    return exp(-(a * a), bits, over(_ERFC(over(a - _PIVOT, a + _PIVOT), bits), a + a + 1))


def erf(x: Array, bits: int) -> Array:
    a = abs(x)
    return with_sign_of(x, jnp.where(a < 0.5, a * _ERF(a * a, bits), 1 - _tail(a, bits)))


def erfc(x: Array, bits: int) -> Array:
    tail = _tail(abs(x), bits)
    return jnp.where(x < 0, 2 - tail, tail)


def erf_inv(x: Array, bits: int) -> Array:
    """Halley's method, from Winitzki's approximation (2008). The first steps need only one word."""
    a, rest = abs(x), 1 - abs(x)

    def improved(y: Array, a: Array, rest: Array, small: Array, tail: Array, decay: Array) -> Array:
        excess = jnp.where(y < 0.5, small - a, rest - tail)
        newton = times(excess / decay, precise().sqrt(precise().pi) / 2)
        return y - newton / (1 + y * newton)

    def roughly(a: Array, rest: Array) -> Array:
        logarithm = jnp.where(a < 0.5, jnp.log1p(-(a * a)), jnp.log(rest * (1 + a)))
        middle = 2 / (math.pi * 0.147) + logarithm * 0.5
        root = jnp.sqrt(middle * middle - logarithm / 0.147)
        guess = jnp.sqrt(logarithm / -0.147 / (root + abs(middle)) + (abs(middle) - middle))
        return repeat(
            2, lambda _, y: improved(y, a, rest, lax.erf(y), lax.erfc(y), lax.exp(-y * y)), guess
        )

    y = in_one_word(roughly, a, rest)
    known = y * _ERF(y * y, bits), _tail(y, bits), exp(-(y * y), bits)
    return with_sign_of(x, improved(y, a, rest, *known))


def _near_two(x: Array) -> tuple[Array, Array, Array, Array]:
    """n and t for x = n + t, and the two factors between Gamma(x) and Gamma(2 + t), or else 1."""
    n = jnp.clip(nearest_whole(x), 0, 4)
    t = x - n
    first = jnp.where(n == 2, 1, t + jnp.where(n < 2, 1.0, 2.0))
    return n, t, first, jnp.where(n == 0, t, jnp.where(n == 4, t + 3, 1))


def lgamma(x: Array, bits: int) -> Array:
    mp, y = precise(), jnp.where(is_left := x < -0.5, 1 - x, x)
    is_large, (n, t, first, second) = leading(y) > _STIRLING_FROM, _near_two(y)
    logarithm = log(jnp.where(is_large, y, abs(first * second)), bits)
    small = t * _LGAMMA(t, bits) + jnp.where(n < 2, -logarithm, logarithm)
    inverse = over(jnp.ones_like(y), y)
    large = (y - 0.5) * (logarithm - 1) + constant((mp.log(2 * mp.pi) - 1) / 2, x)
    value = jnp.where(is_large, large + inverse * STIRLING_REST(inverse * inverse, bits), small)
    mirror = constant(mp.log(mp.pi), x) - log(abs(sin_and_cos_of_pi_times(x, bits)[0]), bits)
    return jnp.where(is_left, mirror - value, value)


def digamma(x: Array, bits: int) -> Array:
    y = jnp.where(is_left := x < -0.5, 1 - x, x)
    n, t, first, second = _near_two(y)
    steps = jnp.where(n == 2, 0, 1 / first) + jnp.where((n == 0) | (n == 4), 1 / second, 0)
    small = _DIGAMMA(t, bits) + jnp.where(n < 2, -steps, steps)
    square = (inverse := 1 / y) * inverse
    large = log(y, bits) - inverse * 0.5 + square * _LARGE_DIGAMMA(square, bits)
    value = jnp.where(leading(y) > _STIRLING_FROM, large, small)
    sine, cosine = sin_and_cos_of_pi_times(x, bits)
    mirror = jnp.where(sine == 0, np.nan, times(cosine / sine, precise().pi))
    return jnp.where(is_left, value - mirror, value)


def trigamma(x: Array, bits: int) -> Array:
    """The derivative of each piece of `digamma`."""
    y = jnp.where(is_left := x < -0.5, 1 - x, x)
    n, t, *factors = _near_two(y)
    first, second = (jnp.square(1 / factor) for factor in factors)
    steps = jnp.where(n == 2, 0, first) + jnp.where((n == 0) | (n == 4), second, 0)
    small = _DIGAMMA.derivative(t, bits) + jnp.where(n < 2, steps, -steps)
    square = (inverse := 1 / y) * inverse
    rest = _LARGE_DIGAMMA(square, bits) + square * _LARGE_DIGAMMA.derivative(square, bits - 4)
    large = inverse + square * (0.5 - 2 * inverse * rest)
    value = jnp.where(leading(y) > _STIRLING_FROM, large, small)
    mirror = constant(precise().pi, x) / sin_and_cos_of_pi_times(x, bits)[0]
    return jnp.where(is_left, mirror * mirror - value, value)
