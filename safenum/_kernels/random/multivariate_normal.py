"""Correlated normal samples: mean + F z, for a factor with F F^T = cov."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from safenum._arithmetic.levels import via_float64
from safenum._kernels.random.continuous import normal
from safenum._kernels.random.threefry import Words
from safenum._numbers.scaling import exponent_of, power_of_two
from safenum._tracing.dtypes import working_type


def multivariate_normal(
    words: Words, mean: jax.Array, cov: jax.Array, dtype: np.dtype, cholesky: bool
) -> jax.Array:
    """The factor and the sum are in float64 where the platform has it, and rounded once."""
    z = normal(words, working_type(dtype))
    eps = float(jnp.finfo(cov.dtype).eps)
    return via_float64(_correlate, z, mean, cov, dtype=dtype, cholesky=cholesky, eps=eps)


def _correlate(
    z: jax.Array, mean: jax.Array, cov: jax.Array, cholesky: bool, eps: float
) -> jax.Array:
    half = exponent_of(jnp.diagonal(cov, 0, -2, -1).real)[..., None] // 2
    if not cholesky:  # a scale for each row would change the eigenvectors
        half = half.max(-2, keepdims=True, initial=np.iinfo(np.int16).min)
    method = jnp.linalg.cholesky if cholesky else partial(_spectral_factor, eps=eps)
    return mean + jnp.einsum("...ij,...j->...i", _factor(method, cov, half), z)


def _scaled(exponent: jax.Array, x: jax.Array) -> jax.Array:
    return x * power_of_two(exponent, x.real.dtype).astype(x.dtype)


def _on_both_sides(exponent: jax.Array, x: jax.Array) -> jax.Array:
    return _scaled(exponent.mT, _scaled(exponent, x))


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _factor(method: Callable[..., jax.Array], cov: jax.Array, half: jax.Array) -> jax.Array:
    """`method(cov)`, by way of variances near 1. Each row's is about 2^(2 half)."""
    return _scaled(half, method(_on_both_sides(-half, cov)))


@_factor.defjvp
def _factor_jvp(method: Callable[..., jax.Array], primals: Any, tangents: Any) -> Any:
    """The tangent has a scale of its own. In that of a huge variance it would underflow."""
    cov, half = primals
    ends = half.max(-2, keepdims=True, initial=-(2**15)), half.min(-2, keepdims=True, initial=2**15)
    middle = (ends[0] + ends[1]) // 2
    unit, move = _on_both_sides(-half, cov), _on_both_sides(middle - half, tangents[0])
    factor, change = jax.jvp(method, (unit,), (move,))
    return _scaled(half, factor), _scaled(half - 2 * middle, change)


def _spectral_factor(cov: jax.Array, eps: float) -> jax.Array:
    """An eigenvalue that rounding can have made negative counts as 0. A lower one gives NaN."""
    values, vectors = jnp.linalg.eigh(cov)
    slack = 4 * eps * jnp.abs(values).sum(-1, keepdims=True)
    values = jnp.where(values < -slack, np.nan, jnp.maximum(values, 0))
    return vectors * jnp.sqrt(values)[..., None, :].astype(vectors.dtype)
