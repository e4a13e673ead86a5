"""Norms, and the array API's spellings of the products. See `docs/reductions.md`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike, DTypeLike

from safenum._api.arguments import each_array
from safenum._api.like_jax import by_formula, jax_call, like_jax
from safenum._api.public import signature_of
from safenum._api.reductions import products
from safenum._api.reductions.products import contract, dots_of_vectors
from safenum._api.reductions.sums import Axis, axes_of, diagonal_sum, reduce
from safenum._arithmetic import levels
from safenum._arithmetic.levels import Accuracy
from safenum._kernels.reductions import statistics
from safenum._programs.chains import marked_if_by_shape

__all__ = [
    "cross", "matmul", "matrix_norm", "multi_dot", "norm", "tensordot", "trace", "vecdot",
    "vector_norm",
]  # fmt: skip


def _vector(x: Any, ord: Any, axis: Any, accuracy: Accuracy) -> jax.Array:
    """Orders 0 and infinity add nothing up, and stay JAX's."""
    if ord in (None, 1, 2):
        return reduce(statistics.norm_1 if ord == 1 else statistics.norm_2, x, axis, accuracy)
    if ord == 0 or math.isinf(ord):
        return _jaxs_norm(x, ord, axis)
    has_extra_range = levels.SUM[accuracy] is not levels.WORKING
    return reduce(statistics.norm_p, x, axis, accuracy, options=(ord, has_extra_range))


def _jaxs_norm(x: Any, ord: Any, axis: Any) -> jax.Array:
    norm = jax_call().run()
    if ord in (1, -1, math.inf, -math.inf):  # a maximum across devices drops NaN
        has_nan = jnp.isnan(jnp.abs(x)).any(axis).reshape(norm.shape)
        norm *= jnp.where(has_nan, jnp.nan, jnp.ones_like(norm))
    return jnp.where(norm == 0, 0, norm)  # for the derivative


def _matrix(x: Any, ord: Any, axes: tuple[int, ...], accuracy: Accuracy) -> jax.Array:
    return _vector(x, 2, axes, accuracy) if ord in (None, "f", "fro") else _jaxs_norm(x, ord, axes)


@like_jax(jnp.linalg.norm, "x")
def norm(
    x: ArrayLike,
    ord: float | str | None = None,
    axis: Axis = None,
    keepdims: bool = False,
    *,
    accuracy: Accuracy = "high",
) -> jax.Array:
    """`jax.numpy.linalg.norm`. Vector and Frobenius norms round once, with no early overflow.

    Examples:
        >>> import safenum.numpy as jnp
        >>> f"{jnp.linalg.norm(jnp.array([3e20, 4e20])):.6g}"
        '5e+20'
    """
    axes = axes_of(x, axis)
    return (_matrix if len(axes) == 2 else _vector)(x, ord, axes, accuracy)


@like_jax(jnp.linalg.vector_norm, "x")
def vector_norm(
    x: ArrayLike,
    /,
    *,
    axis: Axis = None,
    keepdims: bool = False,
    ord: float | str = 2,
    accuracy: Accuracy = "high",
) -> jax.Array:
    """`norm` of the elements along `axis`, taken as one vector."""
    return _vector(x, ord, axis, accuracy)


@like_jax(jnp.linalg.matrix_norm, "x")
def matrix_norm(
    x: ArrayLike,
    /,
    *,
    keepdims: bool = False,
    ord: float | str = "fro",
    accuracy: Accuracy = "high",
) -> jax.Array:
    """`norm` over the last two axes."""
    return _matrix(x, ord, (-2, -1), accuracy)


@like_jax(jnp.linalg.trace, "x", "offset")
def trace(
    x: ArrayLike, /, *, offset: int = 0, dtype: DTypeLike | None = None, accuracy: Accuracy = "high"
) -> jax.Array:
    """`safenum.numpy.trace` over the last two axes."""
    return diagonal_sum(x, offset, (-2, -1), accuracy)


@like_jax(jnp.linalg.matmul, "x1", "x2")
def matmul(
    x1: ArrayLike,
    x2: ArrayLike,
    /,
    *,
    precision: lax.PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    accuracy: Accuracy = "high",
) -> jax.Array:
    """`safenum.numpy.matmul`."""
    return contract(jnp.matmul, (x1, x2), accuracy)


@like_jax(jnp.linalg.vecdot, "x1", "x2")
@signature_of(products.vecdot)
def vecdot(x1: ArrayLike, x2: ArrayLike, axis: int, accuracy: Accuracy, **_: Any) -> jax.Array:
    """`safenum.numpy.vecdot`."""
    return dots_of_vectors(x1, x2, axis, accuracy)


@like_jax(jnp.linalg.tensordot, "x1", "x2")
def tensordot(
    x1: ArrayLike,
    x2: ArrayLike,
    /,
    *,
    axes: Any = 2,
    precision: lax.PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    out_sharding: Any = None,
    accuracy: Accuracy = "high",
) -> jax.Array:
    """`safenum.numpy.tensordot`."""
    return contract(jnp.tensordot, (x1, x2), accuracy, axes=axes)


@like_jax(jnp.linalg.cross, "x1", "x2")
def cross(
    x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1, accuracy: Accuracy = "high"
) -> jax.Array:
    """`safenum.numpy.cross`."""
    return by_formula(levels.ROUNDED_ONCE[accuracy])


def _jax_multi_dot(*arrays: Any) -> jax.Array:
    return jnp.linalg.multi_dot(arrays)


@like_jax(jnp.linalg.multi_dot, "arrays", read=each_array)
def multi_dot(
    arrays: Sequence[ArrayLike],
    *,
    precision: lax.PrecisionLike = None,
    accuracy: Accuracy = "high",
) -> jax.Array:
    """`jax.numpy.linalg.multi_dot`, as if in twice the precision, and rounded only once."""
    with marked_if_by_shape(len(arrays), jax_call().result):
        return contract(_jax_multi_dot, arrays, accuracy, as_sums=True)
