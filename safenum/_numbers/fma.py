"""Exact products and the fused multiply-add, on any JAX, with no early overflow or flushing."""

from __future__ import annotations

from dataclasses import replace

import jax
import jax.numpy as jnp
from jax import lax

from safenum._guards.pin import pin, sign_bit, to_bits
from safenum._numbers.double_word import normalised
from safenum._numbers.pair import Pair
from safenum._numbers.subnormals import read_with_subnormals, round_with_subnormals
from safenum._numbers.two_sum import two_sum
from safenum._tracing.dtypes import working_type


def _exactly(x: jax.Array) -> Pair:
    return read_with_subnormals(x, working_type(x.dtype))


def two_prod(a: jax.Array, b: jax.Array) -> tuple[jax.Array, jax.Array]:
    """p = RN(a b) and e = RN(a b - p), by Dekker's product of the significands."""
    product = _exactly(a) * _exactly(b)
    p = round_with_subnormals(product, a.dtype)
    e = round_with_subnormals(product - _exactly(p), a.dtype)
    return p, jnp.where(jnp.isfinite(p), e, 0)


def fma(a: jax.Array, b: jax.Array, c: jax.Array) -> jax.Array:
    """RN(a b + c): the exact product and c, added with the low part rounded to odd.

    Boldo and Melquiond, "Emulation of a FMA and correctly rounded sums: proved algorithms using
    rounding to odd" (IEEE Trans. Computers 57, 2008).
    """
    product, addend = _exactly(a) * _exactly(b), _exactly(c).unit()
    exponent = jnp.maximum(product.exponent, addend.exponent)
    # Far below the other operand only the sign counts, and that must not be flushed.
    floor = exponent - (2 * jnp.finfo(product.hi.dtype).nmant + 10)
    x, y = (
        replace(z, exponent=jnp.maximum(z.exponent, floor)).in_units_of(exponent)
        for z in (product, addend)
    )
    s, e = two_sum(pin(x.hi), pin(y.hi))
    total = _in_either_order(s, sum_to_odd(e, pin(x.lo)))
    return round_with_subnormals(total.times_two_to(exponent), a.dtype)


def _in_either_order(s: jax.Array, rest: jax.Array) -> Pair:
    """After cancellation the rest can exceed s."""
    in_order = ~(jnp.abs(s) < jnp.abs(rest))
    return normalised(jnp.where(in_order, s, rest), jnp.where(in_order, rest, s))


def sum_to_odd(a: jax.Array, b: jax.Array) -> jax.Array:
    s, e = two_sum(a, b)
    bits = to_bits(s)
    overshot = (sign_bit(s) != sign_bit(e)).astype(bits.dtype)
    return jnp.where(e == 0, s, lax.bitcast_convert_type((bits - overshot) | 1, s.dtype))
