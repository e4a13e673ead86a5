"""Poisson, binomial and geometric counts. They run in float64 where there is one.

A small mean is served by inversion. A large one is by Hormann's transformed rejection: "The
transformed rejection method for generating Poisson random variables" (Insurance Math. Econom. 12,
1993) and "The generation of binomial random variates" (J. Stat. Comput. Simul. 46, 1993).
Probabilities take the form of Loader, "Fast and accurate computation of binomial probabilities"
(2000), in which nothing large cancels. A parameter comes as the sum of two floats.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from safenum._arithmetic.functions.elementary import ATANH, log
from safenum._arithmetic.functions.special import STIRLING_REST
from safenum._arithmetic.sums.lanes import materialize
from safenum._compat.compiler import end_of_chain
from safenum._kernels.random.continuous import is_finite_nonnegative, quick_exponential
from safenum._kernels.random.rejection import block, first_accepted, unit_of
from safenum._kernels.random.threefry import Words
from safenum._kernels.random.uniform import Unit

SMALL_MEAN = 10
_LARGEST_MEAN = 2.0**65
_MOST_BY_INVERSION = 50  # a small mean gives more with a probability below 2^-62
_LOG_ROOT = math.log(2 * math.pi) / 2
_MARGIN = 1.01  # the published hats dip below the probabilities, by less than this


class Hat(NamedTuple):
    """Offsets from the whole part of the mean, proposed with a density that is above theirs."""

    a: Array
    b: Array
    centre: Array
    height: Array
    ratio: Callable[[Array], Array]  # an offset's probability, over that which `height` is for

    def proposal(self, words: Words) -> tuple[Array, Array]:
        """An offset, and the probability of accepting it."""
        _, tail, centre = unit = Unit.of(words, self.b.dtype)
        edge = tail / 2
        offset = jnp.floor((2 * self.a / edge + self.b) * unit.signed(centre / 2) + self.centre)
        slope = self.a / (edge * edge) + self.b
        return offset, self.ratio(offset) * slope / (_MARGIN * self.height)

    def draw(self, words: Words, is_wanted: Array) -> Array:
        def accepts(attempt: Array) -> Array:
            chance = self.proposal(block(words, attempt, 0))[1]
            return unit_of(block(words, attempt, 1), chance.dtype) < chance

        return self.proposal(block(words, first_accepted(accepts, is_wanted, words), 0))[0]


def _poisson_mass(excess: Array, mean: Array) -> Array:
    """At the count mean + excess, by way of the next count, which is at least 1."""
    d = excess + 1
    m = jnp.rint(mean + d)
    bits = jnp.finfo(m.dtype).nmant + 1
    error = STIRLING_REST(1 / (m * m), bits) / m
    for n in range(1, 5):
        error = jnp.where(m == n, math.lgamma(n) - (n - 0.5) * math.log(n) + n - _LOG_ROOT, error)
    m, d, error, v = end_of_chain((m, d, error, d / (m + mean)))
    near = d * v + 2 * m * v**3 * ATANH(v * v, bits)
    deviance = jnp.where(jnp.abs(v) < 0.17, near, m * log(m / mean, bits) - d)
    return jnp.where(m >= 1, jnp.exp(-deviance - error) * jnp.sqrt(m / (2 * math.pi)) / mean, 0)


def poisson_hat(mean: Array) -> Hat:
    b, fraction = 0.931 + 2.53 * jnp.sqrt(mean), mean - jnp.floor(mean)
    height = 1.1239 + 1.1328 / (b - 3.4)
    return Hat(
        -0.059 + 0.02483 * b,
        b,
        fraction + 0.43,
        height,
        lambda j: _poisson_mass(j - fraction, mean),
    )


def binomial_hat(n: Array, p: Array) -> Hat:
    """For p <= 1/2. Successes and failures are Poisson counts, given their sum."""
    mean = n * p
    spread, fraction = jnp.sqrt(mean * (1 - p)), mean - jnp.floor(mean)

    def mass(j: Array) -> Array:
        return _poisson_mass(j - fraction, mean) * _poisson_mass(fraction - j, n - mean)

    b = 1.15 + 2.53 * spread
    height = (2.83 + 5.1 / b) * spread * mass(jnp.floor(fraction + p))
    return Hat(-0.0873 + 0.0248 * b + 0.01 * p, b, fraction + 0.5, height, mass)


def _by_inversion(words: Words, first: Array, growth: Callable[[int], Array]) -> Array:
    """The least count whose distribution function reaches u."""
    u, mass, total = unit_of(words, first.dtype), first, first
    count = jnp.zeros_like(u)
    for k in range(1, _MOST_BY_INVERSION + 1):
        count += (u > total).astype(u.dtype)
        mass = mass * growth(k)
        count, mass, total = end_of_chain((count, mass, total + mass))
    return count


def _as_count(whole: Array, offset: Array, is_valid: Array, dtype: np.dtype) -> Array:
    """An invalid count, or too large a one, is the least integer; the largest if unsigned."""
    if jnp.issubdtype(dtype, jnp.floating):
        return jnp.where(is_valid, whole + offset, np.nan).astype(dtype)
    info = jnp.iinfo(dtype)
    wide = np.dtype(f"uint{max(info.bits, 32)}")
    size = jnp.abs(offset).astype(wide)
    count = whole.astype(wide) + jnp.where(offset < 0, -size, size)
    is_valid &= whole + offset < float(info.max + 1)
    return jnp.where(is_valid, count.astype(dtype), np.array(info.min or info.max, dtype))


def poisson(hi: Array, lo: Array, rate: Array, low: Array, dtype: np.dtype) -> Array:
    mean = jnp.minimum(rate + low, _LARGEST_MEAN)
    is_large = mean >= SMALL_MEAN
    offset = poisson_hat(mean).draw((hi, lo), is_large)
    small = _by_inversion((hi, lo), jnp.exp(-mean), lambda k: mean * (1 / k))
    is_beyond = mean == _LARGEST_MEAN  # where the distribution no longer changes its shape
    offset *= jnp.where(
        is_beyond & is_finite_nonnegative(rate), jnp.sqrt(rate * (1 / _LARGEST_MEAN)), 1
    )
    whole = jnp.where(is_large, jnp.floor(rate + low), 0)
    count = _as_count(whole, jnp.where(is_large, offset, small), mean >= 0, dtype)
    return jnp.where(mean >= 0, count, -1) if dtype.kind == "i" else count  # as in JAX


def binomial(
    hi: Array, lo: Array, n: Array, n_low: Array, p: Array, p_low: Array, dtype: np.dtype
) -> Array:
    n, p, q = jnp.floor(n + n_low), p + p_low, (1 - p) - p_low
    is_valid, rare = (n >= 0) & (p >= 0) & (q >= 0), jnp.minimum(p, q)
    is_large = is_valid & is_finite_nonnegative(n) & (n * rare >= SMALL_MEAN)
    large = jnp.floor(n * rare) + binomial_hat(n, rare).draw((hi, lo), is_large)
    odds, none = rare / (1 - rare), materialize(jnp.exp(n * jnp.log1p(-rare)))
    is_huge = n > 2.0**100  # then odds / k may underflow, and n - k is n at either scale
    m, odds = jnp.where(is_huge, n * 2.0**-30, n), jnp.where(is_huge, odds * 2.0**30, odds)
    small = _by_inversion((hi, lo), none, lambda k: jnp.maximum(m - (k - 1), 0) * (odds * (1 / k)))
    count = jnp.where(is_large, large, jnp.minimum(small, n))
    count = jnp.where((n == np.inf) & (p > 0), n, jnp.where(p <= q, count, n - count))
    return lax.convert_element_type(jnp.where(is_valid, count, np.nan), dtype)


def geometric(hi: Array, lo: Array, p: Array, low: Array, dtype: np.dtype) -> Array:
    p, q = p + low, (1 - p) - low
    rate = materialize(jnp.where(p < 0.5, -jnp.log1p(-p), -jnp.log(q)))
    failures = jnp.floor(quick_exponential((hi, lo), p.dtype) / rate)
    return _as_count(failures, jnp.ones_like(failures), (p > 0) & (q >= 0), dtype)
