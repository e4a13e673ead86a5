"""Discrete distributions. Probabilities meet the random bits as 64-bit integers.

Classes lie along the last axis. Integer sums are exact in any order, so a class of zero weight has
no room, and a small one keeps its room beside any number of large ones.
"""

from __future__ import annotations

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from safenum._compat.compiler import repeat
from safenum._compat.sharding import GATHERS_STAY_SHARDED, zeros_like
from safenum._guards.pin import pin, unsigned_like
from safenum._kernels.random.continuous import gumbel
from safenum._kernels.random.threefry import Words, multiply_high
from safenum._kernels.random.uniform import add_words
from safenum._numbers.scaling import exponent_of, power_of_two
from safenum._numbers.two_sum import two_sum

# A JAX array, or a NumPy one, which stays a double on the host while x64 is off.
Numbers = Any

# Stands for a draw that does not exist. Unlike -1, it is out of range for every array.
NO_CLASS = np.int32(-(2**31))


def threshold(p: Numbers) -> tuple[Words, Numbers]:
    """How many values of the bits have u < p, and whether that is all of them."""
    whole, fraction = _fixed_point(_module(p).where((p > 0) & (p < 1), p, 0))
    return add_words(whole, (np.uint32(0), (fraction > 0.5).astype(np.uint32))), p >= 1


def bernoulli(words: Words, count: Words, is_certain: jax.Array) -> jax.Array:
    """u < p, exactly, from the `threshold` of p."""
    return _less(words, count) | is_certain


def integer(words: list[Words], low: jax.Array, last: jax.Array) -> jax.Array:
    """low + floor(u (last - low + 1)), for a u with twice the bits of these integers."""
    unsigned = unsigned_like(low.dtype)
    hi, lo = (
        words[0]
        if len(words) == 1
        else ((a.astype(unsigned) << 32) | b.astype(unsigned) for a, b in words)
    )
    span = (last - low).astype(unsigned) + 1
    middle = hi * span + multiply_high(lo, span)
    offset = multiply_high(hi, span) + (middle < hi * span).astype(unsigned)
    return low + jnp.where(span == 0, hi, offset).astype(low.dtype)


def shuffled(words: Words) -> jax.Array:
    """The indices of a vector of bits, from the largest u down."""
    return lax.sort((~words[0], ~words[1], jnp.arange(words[0].size)), num_keys=2)[2]


def shares_of_logits(logits: jax.Array) -> tuple[Words, jax.Array]:
    """Logits of +Inf share all the weight. A row with a NaN, or only -Inf, has no valid weights."""
    top = logits.max(-1, keepdims=True)
    return shares(jnp.where(logits == np.inf, 1, jnp.exp(logits - top)))


def shares(weights: Numbers) -> tuple[Words, Numbers]:
    """The weights as integers that add up to between 2^62 and 2^63, and whether a row is valid."""
    valid = ((weights >= 0) & (weights < np.inf)).all(-1) & (weights > 0).any(-1)
    for size in ("max", "sum"):  # the first keeps the second from overflowing
        unit = getattr(weights, size)(-1, keepdims=True)
        if isinstance(weights, np.ndarray):
            weights = np.ldexp(weights, 1 - np.frexp(unit)[1])
        else:
            weights = pin(weights * power_of_two(-exponent_of(unit), weights.dtype))
    return _fixed_point(weights / 4)[0], valid


def with_replacement(words: Words, weights: Words, valid: jax.Array) -> jax.Array:
    """The first class whose cumulative weight exceeds u times the total, from the `shares`.

    `weights` has one axis more than `words`, and the others broadcast.
    """
    hi, lo = weights
    running = lax.cumsum(lo, lo.ndim - 1)
    edges = lax.cumsum(hi + (running < lo).astype(np.uint32), hi.ndim - 1), running
    threshold = _times_fraction((edges[0][..., -1], edges[1][..., -1]), words)
    return jnp.where(valid, _count_reached(edges, threshold), NO_CLASS)


def without_replacement(words: Words, logits: jax.Array, count: int) -> jax.Array:
    """The classes with the `count` largest sums of a logit and a Gumbel sample, largest first.

    This is the Gumbel-top-k trick. The sums are exact, so large logits do not swallow the noise.
    """
    noise = gumbel(words, logits.dtype)
    score, error = two_sum(pin(logits), noise)
    keys = -score, -jnp.where(jnp.isfinite(score), error, noise)
    classes = lax.broadcasted_iota(np.int32, score.shape, score.ndim - 1)
    order = lax.sort((*keys, classes), num_keys=2)[2][..., :count]
    valid = ~jnp.isnan(logits).any(-1, keepdims=True)
    possible = (logits > -np.inf).sum(-1, dtype=np.int32, keepdims=True)
    return jnp.where(valid & (classes[..., :count] < possible), order, NO_CLASS)


def _module(x: Numbers) -> Any:
    return jnp if isinstance(x, jax.Array) else np


def _fixed_point(x: Numbers) -> tuple[Words, Numbers]:
    """The integer and fractional parts of 2^64 x, for 0 <= x < 1. Every step is exact."""
    words = []
    for _ in range(2):
        x = x * 2.0**32
        words.append(_module(x).floor(x))
        x = x - words[-1]
    return (words[0].astype(np.uint32), words[1].astype(np.uint32)), x


def _less(a: Words, b: Words) -> jax.Array:
    return (a[0] < b[0]) | ((a[0] == b[0]) & (a[1] < b[1]))


def _times_fraction(a: Words, b: Words) -> Words:
    """An integer in (ab / 2^64 - 3, ab / 2^64]."""
    product = multiply_high(a[0], b[0]), a[0] * b[0]
    for cross in (multiply_high(a[0], b[1]), multiply_high(a[1], b[0])):
        product = add_words(product, (np.uint32(0), cross))
    return product


def _count_reached(edges: Words, threshold: Words) -> jax.Array:
    """How many of the sorted edges are at most the threshold, which is below the last."""
    *rows, classes = edges[0].shape
    has_own_rows = math.prod(rows) == threshold[0].size != 1
    if not isinstance(classes, int) or (has_own_rows and not GATHERS_STAY_SHARDED):
        beyond = _less((threshold[0][..., None], threshold[1][..., None]), edges)
        return (~beyond).sum(-1, dtype=np.int32)

    # Bisect, so that memory is for draws plus classes, under `vmap` too.
    steps = (classes - 1).bit_length()

    def refine(step: jax.Array, count: jax.Array) -> jax.Array:
        trial = count + (1 << (steps - 1 - step)).astype(np.int32)
        hi, lo = (
            jnp.take_along_axis(word, trial[..., None] - 1, -1, mode="clip")[..., 0]
            for word in edges
        )
        return jnp.where(_less(threshold, (hi, lo)), count, trial)

    start = zeros_like(threshold[0], np.int32)
    return repeat(steps, refine, start) if steps else start
