"""Steps in directions that are not special, and Richardson's extrapolation to a step of 0."""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from safenum._compat.sharding import zeros_like

RATIO = 4


def unknown(like: Array) -> Array:
    return zeros_like(like) + jnp.nan


def scattered(shape: tuple[int, ...], seed: Any) -> Array:
    """Numbers from -1 to 1 with no relation between them, by a multiplicative hash."""
    n = jnp.asarray(seed + 1).astype(np.uint32)
    for axis in (None, *range(len(shape)), None):
        n += 0 if axis is None else lax.broadcasted_iota(np.uint32, shape, axis)
        n = (n ^ n >> 15) * np.uint32(2654435761)
    return (n >> 10).astype(np.float32) * 2.0**-21 - 1


def next_row(row: list[Array], y: Array) -> list[Array]:
    """Of Neville's table, for the value at the next step. Each entry removes one more power."""
    new = [y]
    for power, old in enumerate(row[:-1], 1):
        new.append(new[-1] + (new[-1] - old) / (RATIO**power - 1))
    return new
