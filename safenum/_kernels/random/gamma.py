"""The gamma distribution and those made from it.

Marsaglia and Tsang, "A simple method for generating gamma variables" (ACM TOMS 26, 2000). The
functions run in float64 where there is one. Attempts are tested in `acceptance_dtype`.
"""

from __future__ import annotations

import functools
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import digamma

from safenum._compat.compiler import end_of_chain
from safenum._kernels.random.clamp import flat_beyond_range, times_exp
from safenum._kernels.random.continuous import (
    exponential,
    is_finite_nonnegative,
    normal,
    quick_exponential,
)
from safenum._kernels.random.rejection import block, first_accepted
from safenum._kernels.random.threefry import Words
from safenum._numbers.scaling import exponent_of, power_of_two

_LARGE_SHAPE = 1e4  # from here on, two terms in 1 / a give the gradient to 1e-7
_HUGE_SHAPE = 2.0**100  # from here on, every attempt is accepted
_UNDERFLOWS = -746.0  # below this, exp gives 0
_LEAST_LOG = -40.0  # below this, the distribution function is a power of x


def _constants(a: Array) -> tuple[Array, Array]:
    d = jnp.where(a < 1, a + 1, a) - 1 / 3
    return d, 1 / jnp.sqrt(9 * d)


def _log_beyond_cubic(w: Array) -> Array:
    """log(1 + w) less the first three terms of its series, which would cancel."""
    last = 12 if w.dtype == np.float32 else 26
    series = functools.reduce(lambda rest, k: 1 / k - w * rest, range(last, 3, -1), 0 * w)
    direct = jnp.log(1 + w) - w * (1 - w * (1 / 2 - w * (1 / 3)))
    return jnp.where(jnp.abs(w) < 0.25, -((w * w) ** 2) * series, direct)


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _factors(
    first_block: int, acceptance_dtype: np.dtype, words: Words, a: Array
) -> tuple[Array, Array]:
    """g and l for the sample g exp(l), which for a small shape may underflow.

    l has the tangent, except for a huge shape, where that would underflow.
    """
    d, c = _constants(jnp.minimum(a, _HUGE_SHAPE).astype(acceptance_dtype))

    def accepts(attempt: Array) -> Array:
        w = c * normal(block(words, attempt, first_block), acceptance_dtype)
        slack = exponential(block(words, attempt, first_block + 1), acceptance_dtype)
        return (w > -1) & (slack > -3 * d * _log_beyond_cubic(w))

    attempt = first_accepted(accepts, is_finite_nonnegative(a), words)
    d, c = _constants(a)
    w = c * normal(block(words, attempt, first_block), a.dtype)
    g = jnp.where(w > -0.25, d + d * w * (3 + w * (3 + w)), d * jnp.maximum(1 + w, 1e-9) ** 3)
    boost = -quick_exponential(block(words, 0, first_block + 2), a.dtype) / a
    return end_of_chain(
        (jnp.where(is_finite_nonnegative(a), g, np.nan), jnp.where(a < 1, boost, 0))
    )


@_factors.defjvp
def _(first_block: int, acceptance_dtype: np.dtype, primals: Any, tangents: Any) -> Any:
    g, boost = _factors(first_block, acceptance_dtype, *primals)
    slope = _slope_of_log(jnp.broadcast_to(primals[1], g.shape), g, boost)
    is_huge = primals[1] > _HUGE_SHAPE
    slope = jnp.where(is_huge, 0, jnp.minimum(slope, jnp.finfo(g.dtype).max))  # 0 Inf is NaN
    return (g, boost), (jnp.where(is_huge, tangents[1], jnp.zeros_like(g)), slope * tangents[1])


def _slope_of_log(a: Array, g: Array, boost: Array) -> Array:
    """d log(x) / da at a fixed quantile: Figurnov, Mohamed and Mnih, "Implicit reparameterization
    gradients" (NeurIPS 2018). JAX's series serves where x is normal and the shape moderate.
    """
    log, x = jnp.log(g) + boost, g * jnp.exp(boost)
    is_moderate = (a < _LARGE_SHAPE) & (log > _LEAST_LOG)
    by_series = lax.random_gamma_grad(*(jnp.where(is_moderate, y, 1) for y in (a, x))) / x
    t = (g - a) / a
    leading = jnp.where(t == 0, 1, (1 + t) * jnp.log1p(t) / t)
    large, tiny = (leading + (2 + t) / (12 * a)) / g, (digamma(a + 1) - log) / a
    return jnp.where(
        is_moderate, by_series, jnp.where(a < _LARGE_SHAPE, jnp.where(a > 0, tiny, 0), large)
    )


def gamma(hi: Array, lo: Array, a: Array, acceptance_dtype: np.dtype) -> Array:
    g, boost = _factors(0, acceptance_dtype, (hi, lo), a)
    return g * _exp(boost)


def loggamma(hi: Array, lo: Array, a: Array, acceptance_dtype: np.dtype) -> Array:
    g, boost = _factors(0, acceptance_dtype, (hi, lo), a)
    return jnp.log(g) + boost


def chisquare(hi: Array, lo: Array, df: Array, acceptance_dtype: np.dtype) -> Array:
    return 2 * gamma(hi, lo, df / 2, acceptance_dtype)


def _exp(x: Array) -> Array:
    """Where it underflows, the tangent of x is dropped, since that may have overflowed."""
    return jnp.exp(jnp.where(x < _UNDERFLOWS, -np.inf, x))


def _ratio_scales(largest: Array) -> tuple[Array, Array]:
    """Powers of two that keep a ratio of gamma variables in range, given the largest shape.

    The first is for the shapes, whose logarithms of samples would all overflow: one share is 1
    then, and only the ratios of the shapes decide which. The second is for the variables.
    """
    is_tiny = largest < 2**10 * float(jnp.finfo(largest.dtype).tiny)
    down = power_of_two(-jnp.maximum(exponent_of(largest), 0), largest.dtype)
    return jnp.where(is_tiny, 2**10, jnp.ones_like(down)), down


def beta(hi: Array, lo: Array, a: Array, b: Array, acceptance_dtype: np.dtype) -> Array:
    up, down = _ratio_scales(jnp.maximum(a, b))
    (g, p), (h, q) = (
        _factors(0, acceptance_dtype, (hi, lo), a * up),
        _factors(3, acceptance_dtype, (hi, lo), b * up),
    )
    x = g * down * _exp(jnp.where(p > q, 0, p - q))
    y = h * down * _exp(jnp.where(p > q, q - p, 0))
    return x / (x + y)


def dirichlet(hi: Array, lo: Array, alpha: Array, acceptance_dtype: np.dtype) -> Array:
    up, down = _ratio_scales(lax.stop_gradient(alpha).max(-1, keepdims=True, initial=0))
    g, boost = _factors(0, acceptance_dtype, (hi, lo), alpha * up)
    if boost.shape[-1] == 0:
        return g
    # Tangents count from the leader's too: for a small shape it is too large to cancel later.
    index = lax.broadcasted_iota(np.int32, boost.shape, boost.ndim - 1)
    leads = index == lax.argmax(boost, boost.ndim - 1, np.int32)[..., None]
    top = jnp.where(leads, boost, 0).sum(-1, keepdims=True)
    x = g * down * _exp(jnp.where(leads, 0, boost - top))
    return x / x.sum(-1, keepdims=True)


def t(hi: Array, lo: Array, df: Array, acceptance_dtype: np.dtype) -> Array:
    """An infinite `df` gives the normal distribution, and a tiny one only samples that overflow."""
    half = jnp.clip(jnp.where(df > 0, df, np.nan), 1 / _HUGE_SHAPE, _HUGE_SHAPE) / 2
    g, boost = _factors(0, acceptance_dtype, (hi, lo), half)
    z = normal(block((hi, lo), 0, 3), df.dtype)
    return flat_beyond_range(times_exp, z * jnp.sqrt(half / g), -boost / 2)
