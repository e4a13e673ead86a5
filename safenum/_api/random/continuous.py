"""The continuous samplers of `safenum.random`. Below, u = (k + 1/2) / 2^64 for 64 random bits k."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from safenum._api.arguments import check_choice, single_key, static_shape, uint32_bits
from safenum._api.public import signature_of
from safenum._api.random.sampling import (
    Shape,
    bits_of,
    check_mode,
    draw,
    draw_standard,
    draw_with,
    laid_out,
    parameter,
    requested_float,
    require,
    sample_shape,
)
from safenum._guards.debugging import always_jit
from safenum._kernels.random import continuous
from safenum._kernels.random.continuous import are_in_order, is_finite_nonnegative
from safenum._kernels.random.multivariate_normal import multivariate_normal as correlated
from safenum._kernels.random.truncated_normal import holds_a_number, truncated_normal as truncated
from safenum._tracing.dtypes import inexact_type, working_type
from safenum._tracing.sealed import sealed

__all__ = [
    "cauchy", "exponential", "gumbel", "laplace", "logistic", "lognormal", "multivariate_normal",
    "normal", "normal_from_bits", "pareto", "rayleigh", "triangular", "truncated_normal", "uniform",
    "weibull_min",
]  # fmt: skip


def normal(
    key: ArrayLike,
    shape: Sequence[int] = (),
    dtype: DTypeLike | None = None,
    *,
    mode: str | None = None,
    out_sharding: Any = None,
) -> jax.Array:
    """Standard normal samples, each the quantile of 64 random bits: see `normal_from_bits`.

    A complex sample has independent parts of variance 1/2. `mode` is accepted as in JAX, and
    changes nothing.
    """
    check_mode(mode)
    granted = requested_float(dtype, or_complex=True)
    kernel = continuous.complex_normal if granted.kind == "c" else continuous.normal
    return draw(kernel, single_key(key), static_shape(shape), granted, out_sharding)


def normal_from_bits(bits: ArrayLike, dtype: DTypeLike = float) -> jax.Array:
    """The normal quantile of (k + 1/2) / 2^64, for k = 2^32 bits[..., 0] + bits[..., 1].

    Within 4 ulp in float32 and float64, and 0.51 ulp in narrower types. Complementing the bits
    negates the value exactly. The extremes are -9.155 and 9.155, and no bits give Inf or NaN.

    Examples:
        >>> import numpy as np, safenum
        >>> round(float(safenum.random.normal_from_bits(np.zeros(2, np.uint32), np.float32)), 3)
        -9.155
    """
    words = uint32_bits(bits)
    if words.shape[-1:] != (2,):
        raise ValueError(
            f"bits must have a last axis of length 2, for the high and low words, "
            f"got shape {words.shape}."
        )
    return _normal_from_bits(words, requested_float(dtype))


@always_jit(static_argnums=1)
def _normal_from_bits(bits: jax.Array, dtype: np.dtype) -> jax.Array:
    return sealed(partial(continuous.normal, dtype=dtype), (bits[..., 0], bits[..., 1]))


def uniform(
    key: ArrayLike,
    shape: Sequence[int] = (),
    dtype: DTypeLike | None = None,
    minval: ArrayLike = 0.0,
    maxval: ArrayLike = 1.0,
    *,
    mode: str | None = None,
    out_sharding: Any = None,
) -> jax.Array:
    """minval + u (maxval - minval), rounded to the nearest number in [minval, maxval).

    Bounds that are out of order or not finite raise, or give NaN if they are JAX arrays.
    """
    check_mode(mode)
    rule = "the bounds must be finite, with minval <= maxval", are_in_order
    shape = static_shape(shape)
    return draw_with(
        continuous.uniform, key, shape, dtype, out_sharding, rule, minval=minval, maxval=maxval
    )


def truncated_normal(
    key: ArrayLike,
    lower: ArrayLike,
    upper: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    mode: str | None = "low",
    out_sharding: Any = None,
) -> jax.Array:
    """Standard normal samples, given that they lie in (lower, upper).

    The bounds may be infinite, far out or close together. Bounds that are out of order raise, or
    give NaN if they are JAX arrays.

    Examples:
        >>> import jax, safenum
        >>> x = safenum.random.truncated_normal(jax.random.key(0), 40, float("inf"), (10000,))
        >>> round(float(x.mean()), 3)
        40.025
    """
    check_mode(mode)
    rule = "some finite x must have lower <= x <= upper", holds_a_number
    return draw_with(truncated, key, shape, dtype, out_sharding, rule, lower=lower, upper=upper)


@signature_of(normal)
def exponential(**given: Any) -> jax.Array:
    """-log(1 - u): exponential samples of rate 1, out to 45.05."""
    return draw_standard(continuous.exponential, **given)


def gumbel(
    key: ArrayLike,
    shape: Sequence[int] = (),
    dtype: DTypeLike | None = None,
    mode: str | None = None,
    *,
    out_sharding: Any = None,
) -> jax.Array:
    """-log(-log u): standard Gumbel samples, from -3.81 to 45.05."""
    return draw_standard(continuous.gumbel, key, shape, dtype, mode, out_sharding)


@signature_of(normal)
def laplace(**given: Any) -> jax.Array:
    """Standard Laplace samples, out to 44.36 on each side."""
    return draw_standard(continuous.laplace, **given)


@signature_of(normal)
def logistic(**given: Any) -> jax.Array:
    """log(u / (1 - u)): standard logistic samples, out to 45.05 on each side."""
    return draw_standard(continuous.logistic, **given)


def lognormal(
    key: ArrayLike,
    sigma: ArrayLike = 1.0,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    mode: str | None = None,
    out_sharding: Any = None,
) -> jax.Array:
    """exp(sigma z) for a standard normal z. A real sample is kept positive and finite."""
    check_mode(mode)
    granted = requested_float(dtype, or_complex=True)
    sigma = parameter("sigma", sigma, or_complex=granted.kind == "c")
    shape = sample_shape(shape, np.shape(sigma))
    if not jnp.iscomplexobj(sigma):
        require("sigma must be finite", np.isfinite, working_type(granted), sigma=sigma)
    kernel = continuous.complex_lognormal if granted.kind == "c" else continuous.lognormal
    return draw(kernel, single_key(key), shape, granted, out_sharding, sigma)


def multivariate_normal(
    key: ArrayLike,
    mean: ArrayLike,
    cov: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    method: str = "cholesky",
    *,
    mode: str | None = None,
    out_sharding: Any = None,
) -> jax.Array:
    """mean + F z for standard normal z and F F^T = cov, computed in float64 and rounded once.

    "cholesky" needs a positive definite `cov`. "eigh" and "svd" take a singular one too. Any other
    `cov` gives NaN. As in JAX, the result's dtype is at least that of `mean` and `cov`.
    """
    check_mode(mode)
    check_choice("method", method, "cholesky", "eigh", "svd")
    mean, cov = (
        jnp.asarray(parameter("mean", mean, or_complex=True)),
        jnp.asarray(parameter("cov", cov, or_complex=True)),
    )
    if not mean.ndim or cov.shape[-2:] != mean.shape[-1:] * 2:
        raise ValueError(
            f"mean must have shape (..., n) and cov (..., n, n), got {mean.shape} and {cov.shape}."
        )
    granted = inexact_type(jnp.result_type(mean, cov))
    if dtype is not None:
        granted = jnp.result_type(granted, requested_float(dtype))
    shape = (*sample_shape(shape, mean.shape[:-1], cov.shape[:-2]), mean.shape[-1])
    key = single_key(key)
    return _multivariate_normal(key, mean, cov, shape, granted, method == "cholesky", out_sharding)


@always_jit(static_argnums=(3, 4, 5, 6))
def _multivariate_normal(
    key: jax.Array,
    mean: jax.Array,
    cov: jax.Array,
    shape: Shape,
    dtype: np.dtype,
    cholesky: bool,
    sharding: Any,
) -> jax.Array:
    def sample(key: jax.Array, *moments: jax.Array) -> jax.Array:
        mean, cov = (x.astype(inexact_type(x.dtype)) for x in moments)
        kernel = partial(correlated, dtype=dtype, cholesky=cholesky)
        return sealed(kernel, bits_of(key, shape)[0], mean, cov)

    return laid_out(sample, sharding, shape, mean, cov.sum(-1))(key, mean, cov)


def cauchy(
    key: ArrayLike,
    shape: Sequence[int] = (),
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> jax.Array:
    """tan(pi (u - 1/2)): standard Cauchy samples, out to 1.2e19 on each side."""
    return draw_standard(continuous.cauchy, key, shape, dtype, None, out_sharding)


def rayleigh(
    key: ArrayLike,
    scale: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> jax.Array:
    """scale sqrt(-2 log(1 - u)): Rayleigh samples."""
    rule = "scale must be finite and not negative", is_finite_nonnegative
    return draw_with(continuous.rayleigh, key, shape, dtype, out_sharding, rule, scale=scale)


def pareto(
    key: ArrayLike,
    b: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> jax.Array:
    """(1 - u)^(-1/b): Pareto samples, kept finite."""
    rule = "b must be positive", lambda b: b > 0
    return draw_with(continuous.pareto, key, shape, dtype, out_sharding, rule, b=b)


def weibull_min(
    key: ArrayLike,
    scale: ArrayLike,
    concentration: ArrayLike,
    shape: Sequence[int] = (),
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> jax.Array:
    """scale (-log(1 - u))^(1/concentration): Weibull samples, kept positive and finite.

    As in JAX, the parameters may widen `shape` and `dtype`.
    """
    given = {"scale": scale, "concentration": concentration}
    arrays = [parameter(name, x) for name, x in given.items()]
    with jax.numpy_dtype_promotion("standard"):
        dtype = jnp.result_type(requested_float(dtype), *arrays)
    shape = sample_shape(None, static_shape(shape), *map(np.shape, arrays))
    rule = (
        "scale must be finite and not negative, and concentration positive",
        lambda s, c: is_finite_nonnegative(s) & (c > 0),
    )
    return draw_with(continuous.weibull_min, key, shape, dtype, out_sharding, rule, **given)


def triangular(
    key: ArrayLike,
    left: ArrayLike,
    mode: ArrayLike,
    right: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> jax.Array:
    """Samples in [left, right], with a density that rises to `mode` and falls again."""
    rule = "the corners must be finite, with left <= mode <= right", are_in_order
    corners = {"left": left, "mode": mode, "right": right}
    return draw_with(continuous.triangular, key, shape, dtype, out_sharding, rule, **corners)
