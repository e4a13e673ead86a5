"""Quantile functions in closed form: maps from 64 random bits to a sample.

Each takes the words of k, parameters in the working type, and the sample's dtype. It increases
with u = (k + 1/2) / 2^64, up to its error, which `docs/random.md` bounds.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from fractions import Fraction
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from safenum._arithmetic.functions import elementary
from safenum._guards.pin import pin
from safenum._kernels.random.clamp import (
    flat_beyond_range,
    nearest,
    nearest_within,
    predecessor,
    times_exp,
    within,
)
from safenum._kernels.random.normal import normal_quantile
from safenum._kernels.random.threefry import Words
from safenum._kernels.random.uniform import (
    Unit,
    add_words,
    folded,
    log_with_excess,
    midpoint,
    pieces,
)
from safenum._numbers.divide import divide, square_root
from safenum._numbers.products import product_and_error
from safenum._numbers.scaling import exponent_of, power_of_two
from safenum._numbers.two_sum import fast_two_sum, two_sum
from safenum._tracing.dtypes import working_type

# 2^64 / e, where the Gumbel quantile changes sign.
_GUMBEL_ZERO = 2**64 * sum(Fraction((-1) ** n, math.factorial(n)) for n in range(40))


def normal(words: Words, dtype: np.dtype) -> jax.Array:
    return nearest(normal_quantile(Unit.of(words, working_type(dtype))), dtype)


def complex_normal(real: Words, imag: Words, dtype: np.dtype) -> jax.Array:
    units = (Unit.of(words, working_type(dtype)) for words in (real, imag))
    return lax.complex(*(pin(normal_quantile(unit, Fraction(1, 2))) for unit in units))


def lognormal(words: Words, sigma: jax.Array, dtype: np.dtype) -> jax.Array:
    """exp(sigma z), kept positive and finite. NaN unless sigma is finite."""
    sigma = jnp.where(jnp.isfinite(sigma), sigma, np.nan)
    x = flat_beyond_range(lambda s, z: jnp.exp(s * z), sigma, normal(words, sigma.dtype))
    return within(x, jnp.finfo(x.dtype).tiny, dtype)


def complex_lognormal(real: Words, imag: Words, sigma: jax.Array, dtype: np.dtype) -> jax.Array:
    return jnp.exp(sigma * complex_normal(real, imag, dtype))


def exponential(words: Words, dtype: np.dtype) -> jax.Array:
    """-log(1 - u)."""
    rest, u = Unit.of(words, working_type(dtype)).shares()
    return nearest(-log_with_excess(rest, -u), dtype)


def quick_exponential(words: Words, dtype: np.dtype) -> jax.Array:
    """The same by our own logarithm, since the CPU does not vectorise its own in float64."""
    rest, u = Unit.of(words, dtype).shares()
    return -elementary.log(rest, jnp.finfo(dtype).nmant + 1, -u)


def laplace(words: Words, dtype: np.dtype) -> jax.Array:
    """log 2u below the median, and its mirror image above."""
    unit = Unit.of(words, working_type(dtype))
    return nearest(unit.signed(-log_with_excess(unit.tail, -unit.centre)), dtype)


def logistic(words: Words, dtype: np.dtype) -> jax.Array:
    """log 2u - log 2(1 - u). The logarithms have opposite signs, so nothing cancels."""
    _, tail, centre = unit = Unit.of(words, working_type(dtype))
    magnitude = log_with_excess(1 + centre, centre) - log_with_excess(tail, -centre)
    return nearest(unit.signed(magnitude), dtype)


def gumbel(words: Words, dtype: np.dtype) -> jax.Array:
    """-log(-log u). For u < 1/2, -log u is 1 - log eu, with eu - 1 formed in integers."""
    work = working_type(dtype)
    upper, tail, _ = Unit.of(words, work)
    whole, fraction = divmod(_GUMBEL_ZERO, 1)
    hi, lo = (np.uint32(word) for word in divmod(2**64 - whole, 2**32))
    negative, distance = folded(add_words(words, (hi, lo)))
    from_zero = jnp.where(negative, -1, 1).astype(work) * midpoint(distance, work) - float(fraction)
    log = log_with_excess(
        jnp.where(upper, 1 - tail / 2, tail * (math.e / 2)),
        jnp.where(upper, -tail / 2, from_zero * (math.e / 2**64)),
    )
    outer = log_with_excess(jnp.where(upper, -log, 1 - log), jnp.where(upper, -log - 1, -log))
    return nearest(-outer, dtype)


def cauchy(words: Words, dtype: np.dtype) -> jax.Array:
    """tan(pi (u - 1/2)), by fits, since the backend's `tan` varies with the program around it."""
    _, tail, centre = unit = Unit.of(words, working_type(dtype))
    angle = pin(jnp.minimum(tail, centre) * (math.pi / 2))
    sine, cosine = elementary.near_zero(angle, jnp.finfo(angle.dtype).nmant + 3)
    x = divide(jnp.where(centre < tail, sine, cosine), jnp.where(centre < tail, cosine, sine))
    return within(unit.signed(x), -np.inf, dtype)


def rayleigh(words: Words, scale: jax.Array, dtype: np.dtype) -> jax.Array:
    x = scale * square_root(2 * exponential(words, scale.dtype))
    return within(jnp.where(is_finite_nonnegative(scale), x, np.nan), least_sample(scale), dtype)


def pareto(words: Words, b: jax.Array, dtype: np.dtype) -> jax.Array:
    operands = exponential(words, b.dtype), jnp.where(b > 0, b, np.nan)
    return within(flat_beyond_range(lambda e, b: jnp.exp(e / b), *operands), 1, dtype)


def weibull_min(
    words: Words, scale: jax.Array, concentration: jax.Array, dtype: np.dtype
) -> jax.Array:
    log = jnp.log(exponential(words, scale.dtype))
    x = flat_beyond_range(lambda s, y, c: times_exp(s, y / c), scale, log, concentration)
    x = jnp.where(is_finite_nonnegative(scale) & (concentration > 0), x, np.nan)
    return within(x, least_sample(scale), dtype)


def triangular(
    words: Words, left: jax.Array, mode: jax.Array, right: jax.Array, dtype: np.dtype
) -> jax.Array:
    """Kept in [left, right]. NaN unless the corners are finite and in order."""
    x = jnp.where(are_in_order(left, mode, right), _triangular(words, left, mode, right), np.nan)
    return nearest_within(x, left, right, dtype)


@jax.custom_jvp
def _triangular(words: Words, *corners: jax.Array) -> jax.Array:
    scaled, unit = _scaled_corners(corners)
    return pin(_unit_triangular(words, *scaled)) * unit


@_triangular.defjvp
def _triangular_jvp(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    """The slopes do not depend on the scale, so tangents need none."""
    quantile, scaled = partial(_unit_triangular, primals[0]), _scaled_corners(primals[1:])[0]
    moves = jnp.broadcast_arrays(*tangents[1:])
    return _triangular(*primals), jax.jvp(quantile, scaled, list(moves))[1]


def _scaled_corners(corners: Sequence[jax.Array]) -> tuple[list[jax.Array], jax.Array]:
    """The corners in units of a power of two that is near the largest, and that unit."""
    left, mode, right = jnp.broadcast_arrays(*corners)
    exponent = exponent_of(jnp.maximum(jnp.abs(left), jnp.abs(right)))
    scaled = [pin(x * power_of_two(-exponent, x.dtype)) for x in (left, mode, right)]
    return scaled, power_of_two(exponent, left.dtype)


def _unit_triangular(words: Words, left: jax.Array, mode: jax.Array, right: jax.Array) -> jax.Array:
    """Measured from the end or from the mode, whichever is nearer."""
    rest, u = Unit.of(words, left.dtype).shares()
    before, after = mode / 2 - left / 2, right / 2 - mode / 2
    width = jnp.where(before + after > 0, before + after, 1)
    below, above = before / width, after / width
    beyond = jnp.where(u < 0.5, u - below, above - rest)  # the mass between the mode and x
    end, reach, outer, mass = (
        jnp.where(beyond < 0, a, b)
        for a, b in ((left, right), (before, -after), (u, rest), (below, above))
    )
    mass = jnp.where(mass > 0, mass, 1)
    root = jnp.sqrt(outer / mass)
    inner = jnp.where(beyond < 0, -beyond, beyond) / (mass * (1 + root))
    return jnp.where(root < 0.5, end + reach * (2 * root), mode - reach * (2 * inner))


def is_finite_nonnegative(x: Any) -> Any:
    return (x >= 0) & (x < np.inf)


def are_in_order(*points: Any) -> Any:
    """Whether they are finite, and none is above the next."""
    is_finite = (-np.inf < points[0]) & (points[-1] < np.inf)
    return reduce(operator.and_, map(operator.le, points, points[1:]), is_finite)


def least_sample(parameter: jax.Array) -> jax.Array:
    """Samples are positive, unless the parameter is 0."""
    return jnp.where(parameter > 0, jnp.finfo(parameter.dtype).tiny, 0)


def uniform(words: Words, low: jax.Array, high: jax.Array, dtype: np.dtype) -> jax.Array:
    """low + u (high - low), kept in [low, high). NaN unless both are finite and low <= high."""
    x = jnp.where(are_in_order(low, high), _interpolate(words, low, high), np.nan)
    return nearest_within(x, low, predecessor(high), dtype)


@jax.custom_jvp
def _interpolate(words: Words, low: jax.Array, high: jax.Array) -> jax.Array:
    """Step in from the nearer end in double words, at a scale where the width cannot overflow."""
    exponent = exponent_of(jnp.maximum(jnp.abs(low), jnp.abs(high)))
    low, high = (pin(end * power_of_two(-exponent, end.dtype)) for end in (low, high))
    width, width_error = two_sum(high, -low)
    upper, distance = folded(words)
    top, middle, bottom = (piece * 2.0**-64 for piece in pieces(distance, low.dtype))
    share, share_error = fast_two_sum(top, middle)
    share, share_error = two_sum(share, share_error + bottom)
    step, error = product_and_error(share, width)
    error += share * width_error + share_error * width
    x, x_error = two_sum(jnp.where(upper, high, low), jnp.where(upper, -step, step))
    return pin(x + (x_error + jnp.where(upper, -error, error))) * power_of_two(exponent, x.dtype)


@_interpolate.defjvp
def _interpolate_jvp(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    x = _interpolate(*primals)
    rest, u = Unit.of(primals[0], x.dtype).shares()
    return x, rest * tangents[1] + u * tangents[2]
