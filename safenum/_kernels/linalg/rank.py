"""The rank of a matrix when no `rcond` is given, and least squares at less than full rank.

Rounding is relative to each entry, so rank is judged with each column scaled to length 1.
"""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from safenum._arithmetic import levels
from safenum._arithmetic.formulas.orthogonal import adjoint
from safenum._kernels.linalg.augmented import Wide
from safenum._kernels.linalg.ranges import column_norms
from safenum._kernels.linalg.refinement import Goal
from safenum._numbers.pair import Pair

_GAP = 4  # the ratio of two singular values that are not of one cluster


def singular_values(a: Array) -> Array:
    """With full matrices, JAX sets aside a square of the longer side even for no vectors."""
    return jnp.linalg.svd(a, full_matrices=False, compute_uv=False)


def default_rcond(a: Array, goal: Goal) -> Array:
    """Below the inverse of the stated limit on the condition, and above the noise of rounding."""
    eps = float(jnp.finfo(a.dtype).eps)
    if goal.has_spare_bits(a.dtype):
        limit = 2.0**-24  # float32's roundoff
    else:
        limit = 16 * eps if goal.is_near_the_noise(a.dtype) else 2.0**-38
    return jnp.minimum(limit, _jaxs_rcond(a, goal))


def _jaxs_rcond(a: Array, goal: Goal) -> Array:
    longer = jnp.maximum(*a.shape).astype(a.real.dtype)
    return longer * (2.0**-23 if goal.bits <= 32 else float(jnp.finfo(a.dtype).eps))


def rank_at(sizes: Array, rcond: Any) -> Array:
    return ((sizes > 0) & (sizes >= rcond * sizes[0])).sum()


def default_rank(a: Array, triangle: Array, goal: Goal) -> Array:
    """A cluster of singular values that straddles the cut-off is noise, and is dropped as a whole.

    A computed matrix of low rank has one, since its entries hold several roundings each.
    """
    sizes = _scaled_singular_values(a, triangle, goal)
    rank, places = rank_at(sizes, default_rcond(a, goal)), jnp.arange(1, sizes.shape[0] + 1)
    is_clear = sizes > _GAP * jnp.pad(sizes[1:], (0, 1))
    is_clear |= places <= rank_at(sizes, _jaxs_rcond(a, goal))
    return jnp.where(is_clear & (places <= rank), places, 0).max()


def _scaled_singular_values(a: Array, triangle: Array, goal: Goal) -> Array:
    """Those of `a` with columns of length 1. If `a` is tall, `triangle` is its R, at any scale."""
    is_tall = a.shape[0] >= a.shape[1]
    unit = a / column_norms(a)
    reduced = triangle / column_norms(triangle) if is_tall else adjoint(unit)
    if not goal.is_near_the_noise(a.dtype):
        return singular_values(reduced)
    # The noise in a factorisation grows with the rows, but is relative to each column. So turn
    # the small singular values into small columns, and factor again.
    v = adjoint(jnp.linalg.svd(reduced, full_matrices=False)[2])
    return singular_values((unit if is_tall else reduced) @ v)


def least_norm(a: Array, b: Array | None, rank: Array, rcond: Any, goal: Goal) -> Array:
    """The least-squares solution of least norm, once `a` with scaled columns is cut to `rank`.

    A `b` of None is the identity. The singular vectors only pick a basis for the range of `a`, so
    they need no derivative.
    """
    norms = column_norms(lax.stop_gradient(a))
    unit = a / norms
    u, sizes, vh = jnp.linalg.svd(lax.stop_gradient(unit), full_matrices=False)
    is_kept = jnp.arange(sizes.shape[0]) < rank
    q, _ = jnp.linalg.qr(jnp.where(is_kept, unit @ adjoint(vh), u))
    basis = adjoint(jnp.where(is_kept, q, 0))

    # In that basis the system is wide and of full rank, if each dropped row gets its own unknown.
    spare = jnp.diag(jnp.where(is_kept, 0, norms.max())).astype(a.dtype)
    rows, sides = jnp.concatenate([basis @ a, spare], 1), basis if b is None else basis @ b
    noise = 8 * jnp.where(is_kept, rcond * sizes[0], sizes).max()
    system = Wide(Pair(rows), goal._replace(residuals=levels.WORKING), noise)
    return system.least_norm(Pair(sides))[: a.shape[1]]
