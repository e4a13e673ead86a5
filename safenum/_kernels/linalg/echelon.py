"""Elimination for a wide system whose columns differ much in length.

A long column's rounding errors can outweigh a short column, unless the equations are first combined
so that it has exact zeros where the short one decides. Hough and Vavasis, "Complete orthogonal
decomposition for weighted least squares" (SIAM J. Matrix Anal. Appl. 18, 1997), do so by QR.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from safenum._arithmetic.formulas.triangular import swapped

_EVEN = 2.0**10  # lengths within this ratio need no elimination, which is slow


class Echelon(NamedTuple):
    """`lower = tall @ mixing`, for the system's adjoint. The rows `pivots` of it are triangular."""

    lower: Array
    mixing: Array
    pivots: Array
    is_used: Array  # or else nothing was done, and there are no pivots

    def reduced(self, f: Array) -> tuple[Array, Array]:
        """t, and f - lower t, which is exactly zero in the pivots' rows."""
        identity = jnp.eye(self.lower.shape[1], dtype=f.dtype)
        triangle = jnp.where(self.is_used, self.lower[self.pivots], identity)
        t = solve_triangular(triangle, jnp.where(self.is_used, f[self.pivots], 0), lower=True)
        return t, jnp.where(self.is_used, (f - self.lower @ t).at[self.pivots].set(0), f)

    def is_swamped(self, balanced: Array) -> Array:
        """Which rows depend on long pivots alone, so that their reduced residuals are only noise.

        `balanced` is the tall matrix with columns of equal size.
        """
        sizes = jnp.abs(balanced).max(1, keepdims=True)
        is_long = sizes * float(jnp.finfo(sizes.dtype).eps) ** 0.5 > sizes[self.pivots].min()
        return self.is_used & is_long & (self.lower[:, -1:] == 0)


def echelon(tall: Array, noise: Any = None, always: bool = False) -> Echelon:
    """Gauss's elimination of columns, with complete pivoting, unless the rows are even.

    A row that has shrunk to `noise` times its size depends on the pivots, and becomes zero. By
    default that is the noise of these steps, which matters only in a long row.
    """
    m, sizes = tall.shape[1], jnp.abs(tall).max(1)
    least, columns = jnp.where(sizes > 0, sizes, jnp.inf).min(), lax.iota(np.int32, m)
    is_used = (sizes.max() > _EVEN * least) | always | (noise is not None)
    may_vanish: Any = True
    if noise is None:
        noise = (jnp.asarray(m) + 8) * float(jnp.finfo(tall.dtype).eps)
        may_vanish = sizes * noise**0.5 > least

    def step(state: tuple[Array, ...]) -> tuple[Array, ...]:
        k, lower, mixing, pivots = state
        left = jnp.where(columns >= k, jnp.abs(lower), 0).max(1)
        is_noise = may_vanish & (left <= noise * sizes)
        is_noise &= (~is_noise & (left > 0)).any()  # the rank is not decided here
        i = lax.argmax(jnp.where(is_noise, 0, left), 0, np.int32)
        j = lax.argmax(jnp.where(columns >= k, jnp.abs(lower[i]), -1), 0, np.int32)
        lower = jnp.where(is_noise[:, None] & (columns >= k), 0, lower)
        lower, mixing = (x[:, swapped(columns, j, k)] for x in (lower, mixing))
        factors = jnp.where((columns > k) & (lower[i] != 0), lower[i] / lower[i, k], 0)
        row = jnp.where(columns > k, 0, lower[i])
        lower, mixing = (x - x[:, k, None] * factors for x in (lower, mixing))
        return k + 1, lower.at[i].set(row), mixing, pivots.at[k].set(i)

    parts = jnp.int32(0), tall, jnp.eye(m, dtype=tall.dtype), columns
    start = tuple(jnp.where(is_used, x, x) for x in parts)  # batched and varying, as `tall` is
    _, lower, mixing, pivots = lax.while_loop(lambda s: is_used & (s[0] < m), step, start)
    return Echelon(lower, mixing, pivots, is_used)
