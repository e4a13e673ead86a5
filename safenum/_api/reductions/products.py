"""Dot and matrix products. See `docs/reductions.md`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn
from jax.typing import ArrayLike, DTypeLike

from safenum._api.arguments import each_array
from safenum._api.like_jax import UNSTATED, by_kernel, frozen, jax_call, like_jax
from safenum._api.public import signature_of
from safenum._arithmetic import levels
from safenum._arithmetic.levels import Accuracy
from safenum._compat.jaxprs import trace
from safenum._programs.chains import marked_if_by_shape
from safenum._tracing.kernel import Formula
from safenum._tracing.walk import operations

__all__ = ["dot", "einsum", "inner", "matmul", "matvec", "tensordot", "vdot", "vecdot", "vecmat"]


def contract(
    function: Callable[..., Any],
    operands: Sequence[Any],
    accuracy: Accuracy,
    as_sums: bool = False,
    **options: Any,
) -> jax.Array:
    """A product of vectors is as accurate as a sum. So is one with a matrix, if `as_sums`."""
    kernel = Formula(function, **options)
    # Traced in float32, since 8-bit types of two kinds have no common type.
    shapes = (jax.ShapeDtypeStruct(x.shape, np.float32) for x in operands)
    equations = list(operations(trace(kernel, *shapes)))
    if as_sums or not any(map(_multiplies_matrices, equations)):
        return _as_a_dot(by_kernel(kernel, operands, levels.SUM[accuracy]), equations)
    return _as_a_dot(_matrix_product(kernel, operands, accuracy), equations)


def _as_a_dot(y: jax.Array, equations: list[JaxprEqn]) -> jax.Array:
    """`y` times 1, as the kind of `dot_general` that `checkpoint`'s policies find in JAX's."""
    dots = [e for e in equations if e.primitive.name == "dot_general"]
    if not dots or y.dtype.itemsize == 1:
        return y
    batch = (0,) if dots[-1].params["dimension_numbers"][1][0] else ()
    one = lax.full_like(y, 1, shape=(1,) * len(batch))
    product = lax.dot_general(y[(None,) * len(batch)], one, (((), ()), (batch, batch)), "highest")
    return product.reshape(y.shape)


def _matrix_product(kernel: Formula, operands: Sequence[Any], accuracy: Accuracy) -> jax.Array:
    dtype, first = jax_call().dtype, operands[0].dtype
    is_16_bit = first in (jnp.bfloat16, np.float16) and [x.dtype for x in operands] == [first] * 2
    if not is_16_bit or dtype.itemsize > 4:
        return by_kernel(kernel, operands, levels.MATRIX_PRODUCT[accuracy])
    if (level := levels.MATRIX_PRODUCT_16_BIT[accuracy]) is not levels.WORKING:
        return by_kernel(kernel, operands, level)
    # No operand needs a cast: the products are exact in float32, which matrix units accumulate in.
    return kernel(*operands, preferred_element_type=np.float32).astype(dtype)


def _multiplies_matrices(equation: Any) -> bool:
    if equation.primitive.name != "dot_general":
        return False
    contracted, batched = equation.params["dimension_numbers"]
    return bool(contracted[0]) and any(
        n != 1 and axis not in (*contracted[side], *batched[side])
        for side, operand in enumerate(equation.invars)
        for axis, n in enumerate(operand.aval.shape)
    )


@like_jax(jnp.dot, "a", "b")
def dot(
    a: ArrayLike,
    b: ArrayLike,
    *,
    precision: lax.PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    out_sharding: Any = None,
    reduction_order: Any = None,
    accuracy: Accuracy = "high",
) -> jax.Array:
    """`jax.numpy.dot`. Of vectors it is as accurate as `sum`, and otherwise as `matmul`."""
    return contract(jnp.dot, (a, b), accuracy)


@like_jax(jnp.matmul, "a", "b")
@signature_of(dot)
def matmul(a: ArrayLike, b: ArrayLike, accuracy: Accuracy, **_: Any) -> jax.Array:
    """`jax.numpy.matmul`, with at least 12 extra bits and rounded once.

    `accuracy="highest"` is correctly rounded up to 32 bits, and in float64 as if in twice the
    precision. `"fast"` is full working precision, never TF32. Without `accuracy`, a `precision`
    below the highest hands the call to JAX.

    Examples:
        >>> import safenum.numpy as jnp
        >>> jnp.matmul(jnp.ones(10**6), jnp.full((10**6, 2), 0.1)).tolist()
        [100000.0, 100000.0]
    """
    return contract(jnp.matmul, (a, b), accuracy)


@like_jax(jnp.vdot, "a", "b")
def vdot(
    a: ArrayLike,
    b: ArrayLike,
    *,
    precision: lax.PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    accuracy: Accuracy = "high",
) -> jax.Array:
    """`jax.numpy.vdot`, as accurate as `sum`."""
    return contract(jnp.vdot, (a, b), accuracy)


@like_jax(jnp.inner, "a", "b")
@signature_of(vdot)
def inner(a: ArrayLike, b: ArrayLike, accuracy: Accuracy, **_: Any) -> jax.Array:
    """`jax.numpy.inner`, as accurate as `dot`."""
    return contract(jnp.inner, (a, b), accuracy)


@like_jax(jnp.vecdot, "x1", "x2")
def vecdot(
    x1: ArrayLike,
    x2: ArrayLike,
    /,
    *,
    axis: int = -1,
    precision: lax.PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    accuracy: Accuracy = "high",
) -> jax.Array:
    """`jax.numpy.vecdot`, as accurate as `sum`."""
    return dots_of_vectors(x1, x2, axis, accuracy)


def _vecdot(x1: Any, x2: Any, axis: int) -> jax.Array:
    """`jnp.vecdot`, without its transposes where the shapes allow."""
    if x1.shape != x2.shape:
        return jnp.vecdot(x1, x2, axis=axis)
    labels = list(range(x1.ndim))
    return jnp.einsum(jnp.conj(x1), labels, x2, labels, [i for i in labels if i != labels[axis]])


def dots_of_vectors(x1: Any, x2: Any, axis: int, accuracy: Accuracy) -> jax.Array:
    return contract(_vecdot, (x1, x2), accuracy, as_sums=True, axis=axis)


@like_jax(jnp.tensordot, "a", "b")
def tensordot(
    a: ArrayLike,
    b: ArrayLike,
    axes: Any = 2,
    *,
    precision: lax.PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    out_sharding: Any = None,
    accuracy: Accuracy = "high",
) -> jax.Array:
    """`jax.numpy.tensordot`, as accurate as `dot`."""
    return contract(jnp.tensordot, (a, b), accuracy, axes=axes)


def _jax_matvec(x1: Any, x2: Any, **options: Any) -> jax.Array:
    if x1.ndim < 2 or x2.ndim < 1:
        raise ValueError(f"a matrix and a vector are needed, got shapes {x1.shape} and {x2.shape}.")
    return jnp.matmul(x1, x2[..., None], **options)[..., 0]


def _jax_vecmat(x1: Any, x2: Any, **options: Any) -> jax.Array:
    return _jax_matvec(x2.swapaxes(-1, -2) if x2.ndim > 1 else x2, jnp.conj(x1), **options)


@like_jax(getattr(jnp, "matvec", _jax_matvec), "x1", "x2")
def matvec(x1: ArrayLike, x2: ArrayLike, /, *, accuracy: Accuracy = "high") -> jax.Array:
    """Matrices times vectors, as accurate as `matmul`."""
    return contract(_jax_matvec, (x1, x2), accuracy)


@like_jax(getattr(jnp, "vecmat", _jax_vecmat), "x1", "x2")
def vecmat(x1: ArrayLike, x2: ArrayLike, /, *, accuracy: Accuracy = "high") -> jax.Array:
    """Conjugated vectors times matrices, as accurate as `matmul`."""
    return contract(_jax_vecmat, (x1, x2), accuracy)


def einsum(
    subscripts: Any,
    /,
    *operands: Any,
    out: None = None,
    optimize: Any = "auto",
    precision: lax.PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    _dot_general: Any = None,
    out_sharding: Any = None,
    reduction_order: Any = None,
    accuracy: Accuracy = UNSTATED,
) -> jax.Array:
    """`jax.numpy.einsum`, as accurate as `dot`. A chain of contractions is rounded only once."""
    arguments = (subscripts, *operands)
    last = len(arguments) - 1
    slots = range(1, last + 1) if isinstance(subscripts, str) else range(0, last, 2)
    arrays = [arguments[i] for i in slots]
    layout = tuple(None if i in slots else frozen(x) for i, x in enumerate(arguments))
    custom = None if _dot_general is lax.dot_general else _dot_general
    options = out, precision, preferred_element_type, custom, out_sharding, reduction_order
    return _einsum(arrays, layout, optimize, *options, accuracy)


def _jax_einsum(
    *operands: Any, layout: tuple[Any, ...], optimize: Any, **options: Any
) -> jax.Array:
    """`layout` is the caller's arguments, with None in the place of each array."""
    arrays = iter(operands)
    arguments: Any = [next(arrays) if x is None else x for x in layout]
    path = list(optimize) if isinstance(optimize, tuple) else optimize
    return jnp.einsum(*arguments, optimize=path, **options)


@like_jax(
    lambda xs, layout, optimize, **k: _jax_einsum(*xs, layout=layout, optimize=optimize, **k),
    "arrays",
    read=each_array,
)
def _einsum(
    arrays: Sequence[Any],
    layout: tuple[Any, ...],
    optimize: Any,
    out: None = None,
    precision: Any = None,
    preferred_element_type: Any = None,
    _dot_general: Any = None,
    out_sharding: Any = None,
    reduction_order: Any = None,
    accuracy: Accuracy = "high",
) -> jax.Array:
    with marked_if_by_shape(len(arrays), jax_call().result, optimize):
        return contract(_jax_einsum, arrays, accuracy, layout=layout, optimize=optimize)
