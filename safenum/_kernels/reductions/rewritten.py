"""Formulas that stand in for JAX's, to keep a symmetry or to make the gradient cheaper."""

from __future__ import annotations

import itertools
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn

from safenum._arithmetic.native.arithmetic import AsWritten
from safenum._compat.jaxprs import trace
from safenum._guards.pin import sign_bit
from safenum._numbers.tables import is_for_pairs
from safenum._tracing.walk import Walker


def with_rules(*args: Any, stock: Any, rules: Any, **options: Any) -> list[jax.Array]:
    """One of JAX's functions, with these operations replaced. `rules` are (name, rule) pairs."""
    return Walker(AsWritten(dict(rules))).run(trace(lambda: stock(*args, **options)), [])


def chain(cumprod: JaxprEqn, x: jax.Array) -> jax.Array:
    """A few prefixes, one after another. The gradient of JAX's is a tree of padded arrays."""
    factors = jnp.split(x, x.shape[axis := cumprod.params["axis"]] or 1, axis)
    return jnp.concatenate(list(itertools.accumulate(factors, jnp.multiply)), axis)


def covariances(m: Any, *args: Any, **options: Any) -> jax.Array:
    """Exactly Hermitian, so that each variance is real."""
    c = jnp.cov(m, *args, **options)
    return (c + c.conj().T) * 0.5 if c.dtype.kind == "c" else c


def correlations(x: Any, y: Any = None, rowvar: bool = True) -> jax.Array:
    """Rounded once, none exceeds 1, so they need no clipping."""
    c = jnp.atleast_2d(covariances(x, y, rowvar))
    deviations = jnp.sqrt(jnp.where(np.eye(len(c), dtype=bool), c.real, 0).sum(0))
    return c / deviations[:, None] / deviations


def product(
    a: Any, axis: Any = None, initial: Any = None, where: Any = None, **_: Any
) -> jax.Array:
    """With a gradient by division. That of JAX's formula is a tree of padded arrays."""
    axes = tuple(range(a.ndim)) if axis is None else tuple(np.ravel(axis).tolist())
    a = a if where is None else jnp.where(where, a, 1)
    y = jnp.prod(a, axes) if is_for_pairs() else _product(axes, a)  # a program has no exponents
    return y if initial is None else y * initial


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _product(axes: tuple[int, ...], x: jax.Array) -> jax.Array:
    return jnp.prod(x, axes)


@_product.defjvp
def _(axes: tuple[int, ...], primals: Any, tangents: Any) -> Any:
    return _product(axes, *primals), jnp.sum(_others(axes, *primals) * tangents[0], axes)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _others(axes: tuple[int, ...], x: jax.Array) -> jax.Array:
    """For each factor, the product of the others. Zeros and infinities are counted, NaN as both."""
    kinds = [~(abs(x) > 0), ~jnp.isfinite(x)]
    has_zero, has_inf = (kind.sum(axes, np.int32, keepdims=True) > kind for kind in kinds)
    x = jnp.where(kinds[0] | kinds[1], jnp.where(sign_bit(x), -1.0, 1.0), x)
    whole = jnp.prod(x, axes, keepdims=True)
    is_negative = sign_bit(whole) ^ sign_bit(x)
    special = jnp.where(has_inf, jnp.where(has_zero, np.nan, np.inf), 0.0)
    return jnp.where(has_zero | has_inf, jnp.where(is_negative, -special, special), whole / x)


@_others.defjvp
def _(axes: tuple[int, ...], primals: Any, tangents: Any) -> Any:
    by_tree = jax.grad(lambda x: jnp.prod(x, axes).sum())
    return _others(axes, *primals), jax.jvp(by_tree, primals, tangents)[1]


def product_of_numbers(a: Any, **options: Any) -> jax.Array:
    return product(jnp.where(jnp.isnan(a), 1, a), **options)


def even_trapezoid(y: Any, dx: Any = 1.0, axis: int = -1) -> jax.Array:
    """As a dot, whose gradient is one product. That of JAX's formula adds up padded arrays."""
    n, axis = y.shape[axis], axis % y.ndim
    place = jnp.expand_dims(jnp.arange(n), [i for i in range(y.ndim) if i != axis])
    before, after = place > 0, place < n - 1
    neighbours = jnp.where(before & after, 2.0, jnp.where(before | after, 1.0, 0.0))
    return (y * neighbours).sum(axis) * (dx * 0.5)


def cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: Any = None
) -> Any:
    """From split vectors, whose gradient is joined. That of JAX's formula adds up padded arrays."""
    axisa, axisb, axisc = (axisa, axisb, axisc) if axis is None else [axis] * 3
    a, b = jnp.moveaxis(a, axisa, -1), jnp.moveaxis(b, axisb, -1)
    if (a.shape[-1], b.shape[-1]) != (3, 3):
        return jnp.cross(a, b, axisc=axisc)
    x, y = jnp.split(a, 3, -1), jnp.split(b, 3, -1)
    parts = [x[i - 2] * y[i - 1] - x[i - 1] * y[i - 2] for i in range(3)]
    return jnp.moveaxis(jnp.concatenate(parts, -1), -1, axisc)
