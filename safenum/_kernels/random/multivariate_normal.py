"""Correlated normal samples: mean + F z, for a factor with F F^T = cov."""

from __future__ import annotations

import jax
import jax.numpy as jnp
import numpy as np

from safenum._kernels.formula import via_float64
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
    """`cov` is scaled halfway to 1, so that neither it nor its tangent leaves the range."""
    exponent = exponent_of(jnp.diagonal(cov, 0, -2, -1).real)[..., None] // 4
    if not cholesky:  # a scale for each row would change the eigenvectors
        exponent = exponent.max(-2, keepdims=True, initial=np.iinfo(np.int16).min)
    up, down = (power_of_two(e, z.real.dtype).astype(cov.dtype) for e in (exponent, -exponent))
    cov = cov * down * down.mT
    factor = jnp.linalg.cholesky(cov) if cholesky else _spectral_factor(cov, eps)
    return mean + jnp.einsum("...ij,...j->...i", factor * up, z)


def _spectral_factor(cov: jax.Array, eps: float) -> jax.Array:
    """An eigenvalue that rounding can have made negative counts as 0. A lower one gives NaN."""
    values, vectors = jnp.linalg.eigh(cov)
    slack = 4 * eps * jnp.abs(values).sum(-1, keepdims=True)
    values = jnp.where(values < -slack, np.nan, jnp.maximum(values, 0))
    return vectors * jnp.sqrt(values)[..., None, :].astype(vectors.dtype)
