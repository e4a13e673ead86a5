"""Exact scaling by powers of two, which keeps intermediate values clear of the range's ends."""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from safenum._guards.pin import pin, to_bits, unsigned_like


class Fields(NamedTuple):
    """A finite float as +-significand * 2^exponent, in integers, which no backend flushes."""

    negative: jax.Array
    significand: jax.Array
    exponent: jax.Array


def fields_of(x: jax.Array, unsigned: np.dtype) -> Fields:
    """The significand comes in the type `unsigned`, and the exponent in the signed one like it."""
    info, bits = jnp.finfo(x.dtype), to_bits(x).astype(unsigned)
    field = (bits >> info.nmant) & (2**info.nexp - 1)
    significand = (bits & (2**info.nmant - 1)) | (jnp.minimum(field, 1) << info.nmant)
    exponent = jnp.maximum(field, 1).astype(unsigned.name[1:]) + (info.minexp - 1 - info.nmant)
    return Fields(bits >> (info.bits - 1) == 1, significand, exponent)


def exponent_of(x: jax.Array) -> jax.Array:
    """floor(log2 |x|), clamped so that both 2^e and 2^-e are normal. It has no derivative."""
    info = jnp.finfo(x.dtype)
    # Masked, since JAX 0.10's CPU compiler can leave the sign bit in the bits of abs(x).
    field = (to_bits(lax.stop_gradient(x)) >> info.nmant).astype(np.int32) & (2**info.nexp - 1)
    return jnp.clip(field + (info.minexp - 1), info.minexp, -info.minexp)


def power_of_two(exponent: jax.Array, dtype: np.dtype) -> jax.Array:
    """2^exponent, for exponents of normal numbers."""
    info = jnp.finfo(dtype)
    field = (exponent + (1 - info.minexp)).astype(unsigned_like(dtype))
    return lax.bitcast_convert_type(field << info.nmant, dtype)


def times_two_to(x: jax.Array, exponent: jax.Array) -> jax.Array:
    """Real or complex x 2^exponent, in two steps, since that power may be out of range."""
    info = jnp.finfo(x.dtype)
    if x.dtype.kind == "c":  # a complex product would make NaN of an infinite part
        return lax.complex(times_two_to(x.real, exponent), times_two_to(x.imag, exponent))
    exponent = jnp.clip(exponent, 2 * info.minexp, -2 * info.minexp)
    half, rest = (power_of_two(e, info.dtype) for e in (exponent >> 1, exponent - (exponent >> 1)))
    return pin(x * half) * rest  # pinned, or two constant factors are merged


def room_for_a_low_word(word: np.dtype) -> int:
    """Times 2 to this power, any normal number has room for a whole low word."""
    return 2 * (jnp.finfo(word).nmant + 1)


def largest_part(x: jax.Array) -> jax.Array:
    """|x|, or for complex x the larger of |Re x| and |Im x|."""
    return jnp.maximum(jnp.abs(x.real), jnp.abs(x.imag)) if jnp.iscomplexobj(x) else jnp.abs(x)
