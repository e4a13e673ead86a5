"""The uniform number u = (k + 1/2) / 2^64 of 64 random bits k = 2^32 hi + lo, in floating point.

One float cannot hold it: rounding u loses the upper tail, and the neighbourhood of any other point
where a quantile function vanishes. So each distance that matters is formed in integers first.
"""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from safenum._guards.pin import pin
from safenum._kernels.random.threefry import Words

_LOW_31_BITS = np.uint32(0x7FFFFFFF)


class Unit(NamedTuple):
    """With x = 2u - 1: whether x > 0, then 1 - |x| and |x|, each within an ulp."""

    upper: jax.Array
    tail: jax.Array
    centre: jax.Array

    @classmethod
    def of(cls, words: Words, dtype: np.dtype) -> Unit:
        upper, (hi, lo) = folded(words)
        tail, centre = midpoint((hi, lo), dtype), midpoint((hi ^ _LOW_31_BITS, ~lo), dtype)
        return cls(upper, tail * 2.0**-63, centre * 2.0**-63)

    def signed(self, magnitude: jax.Array) -> jax.Array:
        return jnp.where(self.upper, magnitude, -magnitude)

    def shares(self) -> tuple[jax.Array, jax.Array]:
        """1 - u and u: the weights of an interval's lower and upper ends."""
        small = self.tail / 2
        return jnp.where(self.upper, small, 1 - small), jnp.where(self.upper, 1 - small, small)


def folded(words: Words) -> tuple[jax.Array, Words]:
    """Whether u > 1/2, and the words of min(u, 1 - u). This makes odd maps exactly odd."""
    hi, lo = words
    flip = np.uint32(0) - (hi >> 31)
    return flip != 0, (hi ^ flip, lo ^ flip)


def pieces(words: Words, dtype: np.dtype) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Three floats, largest first, whose exact sum is k + 1/2."""
    hi, lo = words

    def piece(word: jax.Array, width: int) -> jax.Array:
        return (word & np.uint32((1 << width) - 1)).astype(np.int32).astype(dtype)

    middle = (hi << 16) | (lo >> 16)
    return piece(hi >> 8, 24) * 2.0**40, piece(middle, 24) * 2.0**16, piece(lo, 16) + 0.5


def midpoint(words: Words, dtype: np.dtype) -> jax.Array:
    """k + 1/2, within an ulp."""
    top, middle, bottom = pieces(words, dtype)
    return top + (middle + bottom)


def add_words(a: Words, b: Words) -> Words:
    """The sum of two 64-bit integers, modulo 2^64."""
    lo = a[1] + b[1]
    return a[0] + b[0] + (lo < a[1]).astype(np.uint32), lo


def log_with_excess(y: jax.Array, excess: jax.Array) -> jax.Array:
    """log y to a small relative error, given that y and excess = y - 1 each have one.

    Near 1 it takes the logarithm of 1 + excess, and a first-order term restores what that sum lost.
    That term needs few digits, so four terms of a series stand for its 1 / y.
    """
    near = jnp.abs(excess) < 0.5
    y = pin(jnp.where(near, 1 + excess, y))  # else (1 + excess) - 1 can be folded to excess
    lost = excess - (y - 1)
    return jnp.log(y) + jnp.where(near, lost * (1 - excess) * (1 + excess * excess), 0)
