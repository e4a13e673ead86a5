"""Richardson's extrapolation to a step of 0, from steps that shrink by a fixed ratio."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array

from safenum._compat.sharding import zeros_like

RATIO = 4


def unknown(like: Array) -> Array:
    return zeros_like(like) + jnp.nan


def next_row(row: list[Array], y: Array) -> list[Array]:
    """Of Neville's table, for the value at the next step. Each entry removes one more power."""
    new = [y]
    for power, old in enumerate(row[:-1], 1):
        new.append(new[-1] + (new[-1] - old) / (RATIO**power - 1))
    return new
