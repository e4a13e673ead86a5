"""Rejection sampling in which no element's draw depends on another's.

An element's 64 bits are the key of a generator of its own. `docs/random.md` says how it is used.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from safenum._compat.compiler import end_of_chain
from safenum._compat.sharding import varying_with
from safenum._kernels.random.threefry import Words, threefry
from safenum._kernels.random.uniform import Unit

_MOST_ATTEMPTS = 128  # each fails with a probability below 0.3


def block(words: Words, attempt: Any, number: int) -> Words:
    return end_of_chain(
        threefry(end_of_chain(words), (jnp.asarray(attempt, np.uint32), np.uint32(number)))
    )


def unit_of(words: Words, dtype: np.dtype) -> jax.Array:
    return Unit.of(words, dtype).shares()[1]


def first_accepted(
    accepts: Callable[[jax.Array], jax.Array], is_wanted: jax.Array, words: Words
) -> jax.Array:
    """The number of each element's first attempt that `accepts`, or 0 where none is wanted.

    The loop carries only that number, since the CPU would make a pass for each array that it held.
    """

    def is_open(state: tuple[jax.Array, jax.Array]) -> jax.Array:
        return (state[0] < _MOST_ATTEMPTS) & (state[1].max(initial=0) == state[0])

    def attempt(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        i, found = state
        return i + 1, jnp.where((found == i) & is_wanted & ~accepts(i), i + 1, found)

    start = varying_with(is_wanted, jnp.zeros_like(words[0]))
    return lax.while_loop(is_open, attempt, (varying_with(start, jnp.uint32(0)), start))[1]
