"""Elementwise work on one CPU, where only some elements need it, or some need much more."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import jax.numpy as jnp
from jax import Array, lax


def by_effort(
    fun: Callable[..., list[Array]],
    operands: Sequence[Array],
    results: list[Array],
    effort: Array,
    batch: int,
) -> list[Array]:
    """`results`, with those of `fun` wherever the effort is not 0. All arrays are vectors.

    A batch has elements of like effort, so a loop that waits for its slowest wastes little.
    """
    size, needed = len(effort), jnp.count_nonzero(effort)
    batch = min(batch, size)
    order = lax.sort(jnp.arange(size) - effort.astype(jnp.int64) * size, is_stable=False) % size

    def run(k: Array, results: list[Array]) -> list[Array]:
        places = order[jnp.minimum(k * batch + jnp.arange(batch), needed - 1)]
        found = fun(*(x[places] for x in operands))
        return [y.at[places].set(new) for y, new in zip(results, found, strict=True)]

    return lax.fori_loop(0, -(-needed // batch), run, results)
