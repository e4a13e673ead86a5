"""Horner's rule."""

from __future__ import annotations

from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero

from safenum._compat import tuning
from safenum._compat.sharding import varying_with
from safenum._numbers.complex import scaled
from safenum._numbers.scaling import largest_part, room_for_a_low_word

_BITS_OF_A_COUNT = 24  # room for the number of terms


def polyval(p: jax.Array, x: jax.Array, unroll: int, bits: int) -> jax.Array:
    """`bits` is the width of the result's parts, or 0 if it needs no more than one word."""
    dtype = jnp.result_type(p, x)
    has_low_words = bits >= jnp.finfo(dtype).bits
    return _derivative(unroll, has_low_words, 0, p.astype(dtype), x.astype(dtype))


@partial(jax.custom_jvp, nondiff_argnums=(0, 1, 2))
def _derivative(
    unroll: int, has_low_words: bool, order: int, p: jax.Array, x: jax.Array
) -> jax.Array:
    """At a scale where no low word underflows, wherever that cannot overflow."""
    if not has_low_words or not isinstance(p.shape[0], int) or p.shape[0] < 2:
        return _horner(unroll, x, _differentiated(p, order))
    info, degree = jnp.finfo(p.dtype), p.shape[0] - 1
    lift = room_for_a_low_word(info.dtype)
    half = (info.maxexp - lift - _BITS_OF_A_COUNT) // 2  # of the exponents that are left
    size = jnp.sqrt(x.real**2 + x.imag**2) if x.dtype.kind == "c" else abs(x)

    def are_below(of_p: int, of_power: int) -> jax.Array:
        limit = 2.0 ** min(of_power / degree, info.maxexp - 1)
        return (largest_part(p) < 2.0**of_p).all(0) & (size < limit)

    is_safe = are_below(half, half) | are_below(-half, 3 * half)

    both = (_differentiated(q, order) for q in (scaled(p, 2.0**lift), p))
    y = _horner(unroll, x, *both, read=partial(jnp.where, is_safe))
    return jnp.where(is_safe, scaled(y, 2.0**-lift), y)


def _differentiated(p: jax.Array, order: int) -> jax.Array:
    for _ in range(order):
        degrees = jnp.expand_dims(jnp.arange(p.shape[0] - 1, 0, -1), range(1, p.ndim))
        p = p[:-1] * degrees.astype(p.dtype)
    return p


def _horner(unroll: int, x: jax.Array, *ps: jax.Array, read: Any = lambda c: c) -> jax.Array:
    """A coefficient is `read` from the entries of `ps`."""
    length, *each = ps[0].shape
    shape = jnp.broadcast_shapes(tuple(each), x.shape)
    if length == 0:
        return jnp.zeros_like(x, shape=shape)

    def steps(y: jax.Array, rows: list[jax.Array]) -> tuple[jax.Array, None]:
        return reduce(lambda y, c: y * x + c, map(read, *rows), y), None

    size = min(unroll, tuning.MOST_HORNER_STEPS) if isinstance(length, int) else 1
    count, few = divmod(length - 1, size)
    y = varying_with(x, jnp.broadcast_to(read(*(p[0] for p in ps)), shape))
    y, _ = steps(y, [p[1 : 1 + few] for p in ps])
    if count == 0:  # JAX cannot reshape an empty array that is explicitly sharded
        return y
    rows = [p[1 + few :].reshape(count, size, *each) for p in ps]
    return lax.scan(steps, y, rows, unroll=unroll // size)[0]


@partial(_derivative.defjvp, symbolic_zeros=True)
def _(unroll: int, has_low_words: bool, order: int, primals: Any, tangents: Any) -> Any:
    """The derivative is a polynomial too, so no step needs storing."""
    (p, x), (dp, dx), terms = primals, tangents, []
    if not isinstance(dp, SymbolicZero):  # unscaled, since the transpose would scale down first
        terms.append(_horner(unroll, x, _differentiated(dp, order)))
    if not isinstance(dx, SymbolicZero):
        terms.append(_derivative(unroll, has_low_words, order + 1, p, x) * dx)
    return _derivative(unroll, has_low_words, order, p, x), sum(terms[1:], terms[0])
