"""Handing each of many leaves its own scalars, without compiling a kernel for each."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from safenum._compat.compiler import COMPILES_EQUAL_FUSIONS_ONCE


def anonymous(keys: Sequence[tuple[Any, ...]]) -> list[tuple[Any, ...]]:
    """The same tuples of unsigned scalars, which were sliced from a vector.

    Stops the slice's index being fused into the consumer. XLA compiles equal fusions once, but an
    index inside makes each one differ; the indices of a gather stay outside, as an operand.
    """
    if len(keys) < 2 or not COMPILES_EQUAL_FUSIONS_ONCE:
        return list(keys)
    table = jnp.stack([word for words in zip(*keys, strict=True) for word in words])
    # A reduction is computed once. Otherwise each gather gets its own copy of all that came before.
    table = jnp.stack([table, jnp.zeros_like(table)]).max(0)
    rows = np.arange(table.size, dtype=np.int32).reshape(-1, len(keys)).T
    gathered = (table.at[row].get(mode="promise_in_bounds") for row in rows)
    return list(map(tuple, gathered))
