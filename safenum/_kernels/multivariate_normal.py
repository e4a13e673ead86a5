"""Correlated normal samples: mean + F z, for a factor with F F^T = cov."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from safenum._guards.float64 import x64_is_on
from safenum._guards.kernel import Kernel
from safenum._guards.pin import convert
from safenum._guards.wide import evaluate
from safenum._kernels.continuous import normal
from safenum._kernels.threefry import Words
from safenum._kernels.unit import working_type


def multivariate_normal(
    words: Words, mean: jax.Array, cov: jax.Array, dtype: np.dtype, cholesky: bool
) -> jax.Array:
    """The factor and the sum are in float64 where the platform has it, and rounded once."""
    z = normal(words, working_type(dtype))
    kernel = _Correlate(cholesky, float(jnp.finfo(cov.dtype).eps))
    return evaluate(kernel, z, mean, cov, arithmetic=_in_widest, dtype=dtype)


def _in_widest(kernel: Kernel, operands: Sequence[jax.Array], dtype: np.dtype) -> jax.Array:
    widest = np.float64 if x64_is_on() else np.float32
    return convert(kernel(*(convert(x, widest) for x in operands)), dtype)


@dataclass(frozen=True)
class _Correlate(Kernel):
    cholesky: bool
    eps: float  # of the type that the covariance came in

    def __call__(self, *operands: Any) -> jax.Array:
        z, mean, cov = operands
        factor = jnp.linalg.cholesky(cov) if self.cholesky else self._spectral_factor(cov)
        with jax.numpy_rank_promotion("allow"):
            return mean + jnp.einsum("...ij,...j->...i", factor, z, precision=lax.Precision.HIGHEST)

    def _spectral_factor(self, cov: jax.Array) -> jax.Array:
        """An eigenvalue that rounding can have made negative counts as 0. A lower one gives NaN."""
        values, vectors = jnp.linalg.eigh(cov)
        slack = 4 * self.eps * jnp.abs(values).sum(-1, keepdims=True)
        values = jnp.where(values < -slack, np.nan, jnp.maximum(values, 0))
        return vectors * jnp.sqrt(values)[..., None, :]
