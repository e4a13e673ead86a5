"""Square systems, by LU factors and refinement."""

from __future__ import annotations

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import lu_solve

from safenum._compat.sharding import varying_with
from safenum._kernels.linalg.ranges import excess_exponent
from safenum._kernels.linalg.refinement import Goal
from safenum._numbers.scaling import times_two_to


def solve(a: jax.Array, b: jax.Array, goal: Goal) -> jax.Array:
    """With NumPy's broadcasting. With spare bits, it is NaN where `a` is singular."""
    dtype = jnp.result_type(a, b)
    is_vector = b.ndim == 1 or (a.ndim == b.ndim + 1 and is_batch_of_vectors(a, b))
    each = jnp.vectorize(partial(_solve, goal), signature="(m,m),(m,n)->(m,n)")
    x = each(a.astype(dtype), (b[..., None] if is_vector else b).astype(dtype))
    return x[..., 0] if is_vector else x


def is_batch_of_vectors(a: jax.Array, b: jax.Array) -> bool:
    """JAX before 0.5 reads `b` so, if it has one axis less than `a`."""
    return jax.eval_shape(jnp.linalg.solve, a, b).ndim == b.ndim


def inverse(a: jax.Array, goal: Goal) -> jax.Array:
    return solve(a, jnp.broadcast_to(jnp.eye(a.shape[-1], dtype=a.dtype), a.shape), goal)


def _solve(goal: Goal, a: jax.Array, b: jax.Array) -> jax.Array:
    if goal.has_spare_bits(a.dtype):  # and range to spare
        return _solve_in_range(goal, a, b)
    of_a, of_b = excess_exponent(a), excess_exponent(b, 0)
    return times_two_to(
        _solve_in_range(goal, times_two_to(a, -of_a), times_two_to(b, -of_b)), of_b - of_a
    )


def _solve_in_range(goal: Goal, a: jax.Array, b: jax.Array) -> jax.Array:
    fixed, refinement = lax.stop_gradient(a), goal.refinement(a.dtype, b.shape[1])
    factors, pivots, _ = lax.linalg.lu(fixed)

    sizes, noise = jnp.abs(factors), (a.shape[0] + 8) * float(jnp.finfo(a.dtype).eps)
    cancelled = (jnp.tril(sizes, -1) * sizes.T).sum(1)  # to leave each pivot
    is_singular = (jnp.diagonal(sizes) < noise * cancelled).any()

    def refined(transposed: int, _: Any, b: jax.Array) -> jax.Array:
        matrix = fixed.T if transposed else fixed
        return refinement.solution(
            partial(lu_solve, (factors, pivots), trans=transposed),
            lambda residual, x: jnp.where(is_singular, 0, residual(matrix, x, b)),
            b,
        )

    x = lax.custom_linear_solve(
        a.__matmul__, varying_with(a, b), partial(refined, 0), partial(refined, 1)
    )
    if not goal.has_spare_bits(a.dtype):
        return x
    return x + jnp.where(is_singular, jnp.nan, -0.0).astype(x.dtype)
