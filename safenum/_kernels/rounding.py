"""Rounding arrays into narrow formats, to nearest or with random bits, and its derivative."""

from __future__ import annotations

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from safenum._compat.jaxprs import any_promotion
from safenum._compat.sharding import aval_of, explicit_sharding, partitioned_by_compiler
from safenum._guards.leaf_keys import anonymous
from safenum._kernels.random.threefry import Purpose, Stream, Words, random_words, stream_keys
from safenum._numbers.formats.format import Format, format_of
from safenum._numbers.formats.pattern_sum import pattern_sum
from safenum._numbers.formats.patterns import Pattern, pattern_of
from safenum._numbers.formats.rounding import round_pattern

# An array, or the pattern of a double on the host, which `jit` might narrow to float32.
Source = Any


@partial(jax.jit, static_argnums=(2, 3))
def round_array(bits: jax.Array | None, x: Source, format: Format, saturate: bool) -> jax.Array:
    rounded = round_pattern(pattern_of(x), bits, format, saturate)
    return rounded if isinstance(x, Pattern) else _differentiable(rounded, x, bits)


@partial(jax.jit, static_argnums=(2, 3))
def round_with_stream(stream: Stream, x: Source, format: Format, saturate: bool) -> jax.Array:
    """One leaf of `stochastic_round`. Jitted, so that leaves of one shape are traced once."""
    return round_array(bits_for(pattern_of(x).hi, stream), x, format, saturate)


@partial(jax.jit, static_argnums=(2, 3))
def round_leaves(
    key: jax.Array, leaves: list[Source], format: Format, saturate: bool
) -> list[jax.Array]:
    each = zip(leaf_streams(key, len(leaves)), leaves, strict=True)
    return [round_with_stream(stream, x, format, saturate) for stream, x in each]


@jax.jit
def _add_with_stream(stream: Stream, a: jax.Array, b: Source) -> jax.Array:
    format = format_of(a.dtype)
    with any_promotion():
        # In float32 the whole low word is the fraction, and a tie overflows as a larger sum would.
        total = pattern_sum(pattern_of(a), pattern_of(b), sticky=format.width < 32)
        plain = a.astype(np.float32)
        if not isinstance(b, Pattern):
            plain += b if b.dtype == np.float64 else b.astype(np.float32)
    bits = bits_for(total.hi, stream)
    return _differentiable(round_pattern(total, bits, format, False), plain, bits)


@jax.jit
def add_leaves(key: jax.Array, pairs: list[tuple[jax.Array, Source]]) -> list[jax.Array]:
    streams = leaf_streams(key, len(pairs))
    return [_add_with_stream(s, *pair) for s, pair in zip(streams, pairs, strict=True)]


def leaf_streams(key: jax.Array, count: int) -> list[Stream]:
    return anonymous(stream_keys(key, Purpose.ROUNDING, count))


def bits_for(x: jax.Array, stream: Stream) -> jax.Array:
    return words_for(x, stream)[0]


def words_for(x: jax.Array, stream: Stream) -> Words:
    """Two random words for each element of `x`, with its sharding."""
    aval = aval_of(x)
    return partitioned_by_compiler(
        lambda words: random_words(words, aval.shape), explicit_sharding(aval)
    )(stream)


def _differentiable(rounded: jax.Array, x: jax.Array, bits: jax.Array | None) -> jax.Array:
    """`rounded`, with the derivative of a cast of `x`."""
    if bits is not None:
        # Always true, but it spreads x over the shape of the bits, and their axes in `shard_map`.
        x = jnp.where(bits >= 0, x, jnp.zeros((), x.dtype))
    return with_tangent_of(x, rounded)


@jax.custom_jvp
def with_tangent_of(x: jax.Array, rounded: jax.Array) -> jax.Array:
    return rounded


with_tangent_of.defjvp(lambda xs, ts: (with_tangent_of(*xs), ts[0].astype(xs[1].dtype)))
