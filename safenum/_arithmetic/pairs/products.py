"""Products of large matrices of pairs: of a[batch, i, k] with b[batch, j, k], over k."""

from __future__ import annotations

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from safenum._arithmetic.pairs.values import scaled, unscaled
from safenum._arithmetic.sums import products
from safenum._numbers.lazy.pair import LazyPair
from safenum._numbers.scaled_pair import ScaledPair
from safenum._numbers.scaling import exponent_of, power_of_two
from safenum._tracing.target import Target


def product_of_rows(
    a: LazyPair, b: LazyPair, total: Callable[..., LazyPair], target: Target
) -> LazyPair:
    """By slices, whose error goes with the rows' largest entries. Balancing bounds that normwise."""

    def dots(a: ScaledPair, b: ScaledPair) -> ScaledPair:
        return scaled(total(unscaled(a) * unscaled(b), (2,)).normalised())

    def product(a: ScaledPair, b: ScaledPair) -> ScaledPair:
        if target.is_cpu and products.is_large(a, b):
            return products.in_blocks(a, b, product)
        return products.with_all_bits(a, b, dots, target)

    return unscaled(product(*map(scaled, _balanced(a, b))))


def _balanced(a: LazyPair, b: LazyPair) -> tuple[LazyPair, LazyPair]:
    """With a power of two moved from one side to the other for each k, while nothing underflows."""

    def largest_and_room(x: jax.Array) -> tuple[jax.Array, jax.Array]:
        info, size = jnp.finfo(x.dtype), lax.abs(x)
        least = jnp.min(jnp.where(size == 0, info.max, size), 1, keepdims=True)
        room = exponent_of(least) - (info.minexp + 2 * info.nmant)
        return exponent_of(jnp.max(size, 1, keepdims=True)), jnp.maximum(room, 0)

    (a_size, a_room), (b_size, b_room) = largest_and_room(a.hi), largest_and_room(b.hi)
    shift = jnp.clip((a_size - b_size) >> 1, -b_room, a_room)
    down, up = (power_of_two(sign * shift, a.hi.dtype) for sign in (-1, 1))
    return a.map(lambda word: word * down), b.map(lambda word: word * up)
