"""More samplers that are quantiles in closed form, of u = (k + 1/2) / 2^64 for 64 random bits k."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from safenum._api.arguments import requested_dtype, static_shape
from safenum._api.public import public
from safenum._api.random.sampling import (
    check_float,
    of_parameters,
    parameter,
    sample_shape,
    standard,
)
from safenum._kernels.random import continuous
from safenum._kernels.random.continuous import is_size

__all__ = ["cauchy", "pareto", "rayleigh", "triangular", "weibull_min"]


@public("safenum.random", exact=True)
def cauchy(
    key: ArrayLike,
    shape: Sequence[int] = (),
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> jax.Array:
    """tan(pi (u - 1/2)): standard Cauchy samples, out to 1.2e19 on each side."""
    return standard(continuous.cauchy, key, shape, requested_dtype(dtype), None, out_sharding)


@public("safenum.random", exact=True)
def rayleigh(
    key: ArrayLike,
    scale: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> jax.Array:
    """scale sqrt(-2 log(1 - u)): Rayleigh samples."""
    rule = "scale must be finite and not negative", is_size
    granted = requested_dtype(dtype)
    return of_parameters(continuous.rayleigh, key, shape, granted, out_sharding, rule, scale=scale)


@public("safenum.random", exact=True)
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
    granted = requested_dtype(dtype)
    return of_parameters(continuous.pareto, key, shape, granted, out_sharding, rule, b=b)


@public("safenum.random", exact=True)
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
    arrays = parameter("scale", scale), parameter("concentration", concentration)
    granted = requested_dtype(dtype)
    check_float(granted)
    with jax.numpy_dtype_promotion("standard"):
        granted = jnp.result_type(granted, *arrays)
    shape = sample_shape(None, static_shape(shape), *map(np.shape, arrays))
    rule = (
        "scale must be finite and not negative, and concentration positive",
        lambda s, c: is_size(s) & (c > 0),
    )
    return of_parameters(
        continuous.weibull_min,
        key,
        shape,
        granted,
        out_sharding,
        rule,
        scale=scale,
        concentration=concentration,
    )


@public("safenum.random", exact=True)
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
    granted = requested_dtype(dtype)
    rule = (
        "the corners must be finite, with left <= mode <= right",
        lambda a, b, c: (-np.inf < a) & (a <= b) & (b <= c) & (c < np.inf),
    )
    return of_parameters(
        continuous.triangular,
        key,
        shape,
        granted,
        out_sharding,
        rule,
        left=left,
        mode=mode,
        right=right,
    )
