"""Horner's rule."""

from __future__ import annotations

from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero

from safenum._compat.sharding import varying_with

_MOST_STEPS = 8  # between two stores of a pair


def polyval(p: jax.Array, x: jax.Array, unroll: int) -> jax.Array:
    dtype = jnp.result_type(p, x)
    return _with_slope(unroll, p.astype(dtype), x.astype(dtype))


def _horner(unroll: int, p: jax.Array, x: jax.Array) -> jax.Array:
    shape = jnp.broadcast_shapes(p.shape[1:], x.shape)
    if p.shape[0] == 0:
        return jnp.zeros_like(x, shape=shape)

    def steps(y: jax.Array, coefficients: jax.Array) -> tuple[jax.Array, None]:
        return reduce(lambda y, c: y * x + c, coefficients, y), None

    size = min(unroll, _MOST_STEPS) if isinstance(p.shape[0], int) else 1
    count, few = divmod(p.shape[0] - 1, size)
    y, _ = steps(varying_with(x, jnp.broadcast_to(p[0], shape)), p[1 : 1 + few])
    if count == 0:  # JAX cannot reshape an empty array that is explicitly sharded
        return y
    rows = p[1 + few :].reshape(count, size, *p.shape[1:])
    return lax.scan(steps, y, rows, unroll=unroll // size)[0]


_with_slope = jax.custom_jvp(_horner, nondiff_argnums=(0,))


@partial(_with_slope.defjvp, symbolic_zeros=True)
def _(unroll: int, primals: Any, tangents: Any) -> Any:
    """The derivative is a polynomial too, so no step needs storing."""
    (p, x), (dp, dx), terms = primals, tangents, []
    if not isinstance(dp, SymbolicZero):
        terms.append(_horner(unroll, dp, x))
    if not isinstance(dx, SymbolicZero):
        degrees = jnp.expand_dims(jnp.arange(p.shape[0] - 1, 0, -1), range(1, p.ndim))
        terms.append(_with_slope(unroll, p[:-1] * degrees.astype(p.dtype), x) * dx)
    return _with_slope(unroll, p, x), sum(terms[1:], terms[0])
