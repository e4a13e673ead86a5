"""The continuous samplers of `safenum.random`. Below, u = (k + 1/2) / 2^64 for 64 random bits k."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from safenum._faces.arguments import requested_dtype, single_key, static_shape, uint32_bits
from safenum._faces.sampling import (
    Shape,
    bits_of,
    check_float,
    check_mode,
    draw,
    floating,
    laid_out,
    parameter,
    require,
    sample_shape,
)
from safenum._kernels import continuous
from safenum._kernels.multivariate_normal import multivariate_normal as correlated
from safenum._kernels.truncated_normal import truncated_normal as truncated

__all__ = [
    "exponential",
    "gumbel",
    "laplace",
    "logistic",
    "lognormal",
    "multivariate_normal",
    "normal",
    "normal_from_bits",
    "truncated_normal",
    "uniform",
]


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
    name = "safenum.random.normal"
    check_mode(name, mode)
    granted = requested_dtype(name, float if dtype is None else dtype)
    check_float(name, granted, or_complex=True)
    kernel = continuous.complex_normal if granted.kind == "c" else continuous.normal
    return draw(kernel, single_key(name, key), static_shape(name, shape), granted, out_sharding)


def normal_from_bits(bits: ArrayLike, dtype: DTypeLike = float) -> jax.Array:
    """The normal quantile of (k + 1/2) / 2^64, for k = 2^32 bits[..., 0] + bits[..., 1].

    Within 4 ulp in float32 and float64, and 0.51 ulp in narrower types. Complementing the bits
    negates the value exactly. The extremes are -9.155 and 9.155, and no bits give Inf or NaN.

    Examples:
        >>> import numpy as np, safenum
        >>> round(float(safenum.random.normal_from_bits(np.zeros(2, np.uint32), np.float32)), 3)
        -9.155
    """
    name = "safenum.random.normal_from_bits"
    words = uint32_bits(name, bits)
    if words.shape[-1:] != (2,):
        raise ValueError(
            f"{name}: bits must have a last axis of length 2, for the high and low words, "
            f"got shape {words.shape}."
        )
    granted = requested_dtype(name, dtype)
    check_float(name, granted)
    return _normal_from_bits(words, granted)


@partial(jax.jit, static_argnums=1)
def _normal_from_bits(bits: jax.Array, dtype: np.dtype) -> jax.Array:
    return continuous.normal((bits[..., 0], bits[..., 1]), dtype)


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
    name = "safenum.random.uniform"
    check_mode(name, mode)
    granted = requested_dtype(name, float if dtype is None else dtype)
    check_float(name, granted)
    low, high = parameter(name, "minval", minval), parameter(name, "maxval", maxval)
    shape = sample_shape(name, static_shape(name, shape), np.shape(low), np.shape(high))
    rule = "the bounds must be finite, with minval <= maxval"
    require(
        name, rule, lambda a, b: (-np.inf < a) & (a <= b) & (b < np.inf), minval=low, maxval=high
    )
    return draw(continuous.uniform, single_key(name, key), shape, granted, out_sharding, low, high)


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
    name = "safenum.random.truncated_normal"
    check_mode(name, mode)
    granted = requested_dtype(name, float if dtype is None else dtype)
    check_float(name, granted)
    a, b = parameter(name, "lower", lower), parameter(name, "upper", upper)
    shape = sample_shape(name, shape, np.shape(a), np.shape(b))
    rule = "some finite x must have lower <= x <= upper"
    require(name, rule, lambda a, b: (a <= b) & (a < np.inf) & (b > -np.inf), lower=a, upper=b)
    return draw(truncated, single_key(name, key), shape, granted, out_sharding, a, b)


def exponential(
    key: ArrayLike,
    shape: Sequence[int] = (),
    dtype: DTypeLike | None = None,
    *,
    mode: str | None = None,
    out_sharding: Any = None,
) -> jax.Array:
    """-log(1 - u): exponential samples of rate 1, out to 45.05."""
    name = "safenum.random.exponential"
    granted = requested_dtype(name, float if dtype is None else dtype)
    return _standard(name, continuous.exponential, key, shape, granted, mode, out_sharding)


def gumbel(
    key: ArrayLike,
    shape: Sequence[int] = (),
    dtype: DTypeLike | None = None,
    mode: str | None = None,
    *,
    out_sharding: Any = None,
) -> jax.Array:
    """-log(-log u): standard Gumbel samples, from -3.81 to 45.05."""
    name = "safenum.random.gumbel"
    granted = requested_dtype(name, float if dtype is None else dtype)
    return _standard(name, continuous.gumbel, key, shape, granted, mode, out_sharding)


def laplace(
    key: ArrayLike,
    shape: Sequence[int] = (),
    dtype: DTypeLike | None = None,
    *,
    mode: str | None = None,
    out_sharding: Any = None,
) -> jax.Array:
    """Standard Laplace samples, out to 44.36 on each side."""
    name = "safenum.random.laplace"
    granted = requested_dtype(name, float if dtype is None else dtype)
    return _standard(name, continuous.laplace, key, shape, granted, mode, out_sharding)


def logistic(
    key: ArrayLike,
    shape: Sequence[int] = (),
    dtype: DTypeLike | None = None,
    *,
    mode: str | None = None,
    out_sharding: Any = None,
) -> jax.Array:
    """log(u / (1 - u)): standard logistic samples, out to 45.05 on each side."""
    name = "safenum.random.logistic"
    granted = requested_dtype(name, float if dtype is None else dtype)
    return _standard(name, continuous.logistic, key, shape, granted, mode, out_sharding)


def _standard(
    name: str, kernel: Any, key: Any, shape: Any, dtype: np.dtype, mode: Any, sharding: Any
) -> jax.Array:
    """A real distribution that has no parameters."""
    check_mode(name, mode)
    check_float(name, dtype)
    return draw(kernel, single_key(name, key), static_shape(name, shape), dtype, sharding)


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
    name = "safenum.random.lognormal"
    check_mode(name, mode)
    granted = requested_dtype(name, float if dtype is None else dtype)
    check_float(name, granted, or_complex=True)
    sigma = parameter(name, "sigma", sigma, or_complex=granted.kind == "c")
    shape = sample_shape(name, shape, np.shape(sigma))
    kernel = continuous.complex_lognormal if granted.kind == "c" else continuous.lognormal
    return draw(kernel, single_key(name, key), shape, granted, out_sharding, sigma)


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
    name = "safenum.random.multivariate_normal"
    check_mode(name, mode)
    if method not in ("cholesky", "eigh", "svd"):
        raise ValueError(
            f'{name}: invalid method {method!r}; it should be "cholesky", "eigh" or "svd".'
        )
    mean, cov = jnp.asarray(parameter(name, "mean", mean)), jnp.asarray(parameter(name, "cov", cov))
    if not mean.ndim or cov.shape[-2:] != mean.shape[-1:] * 2:
        raise ValueError(
            f"{name}: mean must have shape (..., n) and cov (..., n, n), "
            f"got {mean.shape} and {cov.shape}."
        )
    granted = floating(jnp.result_type(mean, cov))
    if dtype is not None:
        asked = requested_dtype(name, dtype)
        check_float(name, asked)
        granted = jnp.result_type(granted, asked)
    shape = (*sample_shape(name, shape, mean.shape[:-1], cov.shape[:-2]), mean.shape[-1])
    key = single_key(name, key)
    return _multivariate_normal(key, mean, cov, shape, granted, method == "cholesky", out_sharding)


@partial(jax.jit, static_argnums=(3, 4, 5, 6))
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
        mean, cov = (x.astype(floating(x.dtype)) for x in moments)
        return correlated(bits_of(key, shape)[0], mean, cov, dtype, cholesky)

    return laid_out(sample, sharding, shape, mean, cov.sum(-1))(key, mean, cov)
