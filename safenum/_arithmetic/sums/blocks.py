"""A large product of matrices, a block at a time, so that its slices stay in the CPU's cache."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from safenum._compat import tuning
from safenum._compat.compiler import repeat
from safenum._compat.sharding import zeros_like
from safenum._numbers.pair import Pair, moved

BATCH, LEFT, RIGHT, SUMMED = range(4)  # the axes. The first three are the result's


class Factor(NamedTuple):
    """x[batch, row, k] if `axis`, which is summed over, is 2. Or else x[batch, k, row]."""

    x: Pair
    axis: int

    @property
    def rows(self) -> Any:
        return self.x.shape[3 - self.axis]

    @property
    def k(self) -> Any:
        return self.x.shape[self.axis]

    def by_rows(self, word: jax.Array) -> jax.Array:
        return word.swapaxes(self.axis, 2)


def block_of(a: Factor, b: Factor) -> tuple[int, int] | None:
    """The longest axis, and how much of it to take at once, if that is not all."""
    lengths = [a.x.shape[0], a.rows, b.rows, a.k]
    if not all(isinstance(n, int) for n in lengths):
        return None
    batch, m, n, k = lengths
    entries = [batch * n for n in (m * k + n * k + m * n, m * (k + n), n * (k + m), k * (m + n))]
    axis = lengths.index(max(lengths))
    most = max(tuning.SHORTEST_BLOCK, tuning.ENTRIES_IN_CACHE * lengths[axis] // entries[axis])
    return (axis, most) if lengths[axis] >= 4 * most else None


def in_blocks(
    a: Factor,
    b: Factor,
    axis: int,
    most: int,
    product: Callable[[Factor, Factor], Pair],
    kept: Callable[[Pair], Pair],
) -> Pair:
    """The last block overlaps its neighbour, so that all have one shape."""
    whole = [a.x.shape[0], a.rows, b.rows, a.k][axis]
    count = -(-whole // most)
    size = -(-whole // count)

    def add(i: jax.Array, total: Pair) -> Pair:
        start = jnp.minimum(i * size, whole - size)

        def block(factor: Factor, own_rows: int) -> Factor:
            along: Any = {BATCH: 0, own_rows: 3 - factor.axis, SUMMED: factor.axis}.get(axis)

            def cut(word: jax.Array) -> jax.Array:
                word = lax.dynamic_slice_in_dim(word, start, size, along)
                is_new = start + lax.broadcasted_iota(i.dtype, word.shape, along) >= i * size
                return jnp.where(is_new, word, 0) if axis == SUMMED else word

            return factor if along is None else Factor(moved(cut, factor.x), factor.axis)

        y = product(block(a, LEFT), block(b, RIGHT))
        if axis == SUMMED:
            return kept((total + y).as_a_factor())
        return moved(
            partial(lax.dynamic_update_slice_in_dim, start_index=start, axis=axis), total, y
        )

    zeros = zeros_like(a.by_rows(a.x.hi)[:, :, :1] + b.by_rows(b.x.hi)[:, None, :, 0])
    return repeat(count, add, kept(Pair(zeros)))
