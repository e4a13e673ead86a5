"""Sums and statistics. See `docs/reductions.md`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike, DTypeLike

from safenum._faces.arguments import Accuracy, array_like
from safenum._faces.drop_in import SUMS, Recipe, by_kernel, drop_in
from safenum._kernels import reductions

Axis = int | Sequence[int] | None


def axes_of(x: Any, axis: Any) -> tuple[int, ...]:
    """JAX has already checked them."""
    return tuple(range(x.ndim)) if axis is None else tuple(int(i) % x.ndim for i in np.ravel(axis))


def reduce(
    formula: Callable[..., Any],
    x: Any,
    axis: Any,
    accuracy: str,
    *extra: Any,
    where: Any = None,
    skip_nan: bool = False,
    options: tuple[Any, ...] = (),
) -> Recipe:
    masks = [] if where is None else [jnp.broadcast_to(where, x.shape).astype(bool)]
    if skip_nan:
        masks = [masks[0] & ~jnp.isnan(x) if masks else ~jnp.isnan(x)]
    kernel = reductions.Reduction(formula, axes_of(x, axis), bool(masks), options)
    numbers = (jnp.asarray(value) for value in extra if value is not None)
    return by_kernel(kernel, [*masks, x, *numbers], SUMS[accuracy])


@drop_in("numpy.sum", "a", "initial", "where")
def sum(
    a: ArrayLike,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
    promote_integers: bool = True,
    *,
    out_sharding: Any = None,
    reduction_order: Any = None,
    accuracy: Accuracy = "high",
) -> Recipe:
    """`jax.numpy.sum`, as if in twice the precision and rounded once, with no early overflow.

    At `accuracy="highest"` it is the exact sum rounded once, so the bits do not depend on the
    order of the terms, their sharding or the device. `"fast"` stays in working precision.

    Examples:
        >>> import safenum.numpy as jnp
        >>> float(jnp.sum(jnp.array([1e8, 1, -1e8])))
        1.0
    """
    return reduce(reductions.total, a, axis, accuracy, initial, where=where)


@drop_in("numpy.nansum", "a", "initial", "where")
def nansum(
    a: ArrayLike,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
    *,
    accuracy: Accuracy = "high",
) -> Recipe:
    """`sum` of the elements that are not NaN."""
    return reduce(reductions.total, a, axis, accuracy, initial, where=where, skip_nan=True)


@drop_in("numpy.mean", "a", "where")
def mean(
    a: ArrayLike,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    keepdims: bool = False,
    *,
    where: ArrayLike | None = None,
    accuracy: Accuracy = "high",
) -> Recipe:
    """`jax.numpy.mean`, with the sum and the division rounded once together."""
    return reduce(reductions.mean, a, axis, accuracy, where=where)


@drop_in("numpy.nanmean", "a", "where")
def nanmean(
    a: ArrayLike,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    keepdims: bool = False,
    where: ArrayLike | None = None,
    *,
    accuracy: Accuracy = "high",
) -> Recipe:
    """`mean` of the elements that are not NaN."""
    return reduce(reductions.mean, a, axis, accuracy, where=where, skip_nan=True)


def average(
    a: ArrayLike,
    axis: Axis = None,
    weights: ArrayLike | None = None,
    returned: bool = False,
    keepdims: bool = False,
    *,
    accuracy: Accuracy = "high",
) -> Any:
    """`jax.numpy.average`, with the products, both sums and the division rounded once together."""
    result = _average(a, axis, weights, keepdims=keepdims, accuracy=accuracy)
    if not returned:
        return result
    x = array_like("safenum.numpy.average", a)
    each = jnp.ones_like(x, bool) if weights is None else _aligned(weights, x, axis)
    total = sum(each, axis, result.dtype, keepdims=keepdims, accuracy=accuracy)
    return result, jnp.broadcast_to(total, result.shape)


@drop_in("numpy.average", "a", "weights")
def _average(
    a: Any,
    axis: Axis = None,
    weights: Any = None,
    keepdims: bool = False,
    accuracy: Accuracy = "high",
) -> Recipe:
    if weights is None:
        return reduce(reductions.mean, a, axis, accuracy)
    return reduce(reductions.weighted_mean, a, axis, accuracy, _aligned(weights, a, axis))


def _aligned(weights: Any, x: Any, axis: Any) -> jax.Array:
    """Weights that are given for the reduced axes only, with the other axes put in."""
    if np.shape(weights) == np.shape(x):
        return jnp.asarray(weights)
    axes = axes_of(x, axis)
    in_order = jnp.transpose(weights, np.argsort(axes).tolist())
    return jnp.expand_dims(in_order, [i for i in range(x.ndim) if i not in axes])


def _spread(
    formula: Callable[..., Any],
    skip_nan: bool,
    a: Any,
    axis: Any,
    ddof: Any,
    correction: Any,
    where: Any,
    centre: Any,
    accuracy: str,
) -> Recipe:
    lost = next(value for value in (correction, ddof, 0) if value is not None)
    return reduce(formula, a, axis, accuracy, lost, centre, where=where, skip_nan=skip_nan)


@drop_in("numpy.var", "a", "where", "mean")
def var(
    a: ArrayLike,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    ddof: int = 0,
    keepdims: bool = False,
    *,
    where: ArrayLike | None = None,
    mean: ArrayLike | None = None,
    correction: float | None = None,
    accuracy: Accuracy = "high",
) -> Recipe:
    """`jax.numpy.var`, in two passes and rounded once. Equal values have variance exactly 0."""
    return _spread(reductions.variance, False, a, axis, ddof, correction, where, mean, accuracy)


@drop_in("numpy.std", "a", "where", "mean")
def std(
    a: ArrayLike,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    ddof: int = 0,
    keepdims: bool = False,
    *,
    where: ArrayLike | None = None,
    mean: ArrayLike | None = None,
    correction: float | None = None,
    accuracy: Accuracy = "high",
) -> Recipe:
    """The square root of `var`, rounded once. It is finite even where the variance overflows."""
    return _spread(reductions.deviation, False, a, axis, ddof, correction, where, mean, accuracy)


@drop_in("numpy.nanvar", "a", "where", "mean")
def nanvar(
    a: ArrayLike,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    ddof: int | None = None,
    keepdims: bool = False,
    where: ArrayLike | None = None,
    mean: ArrayLike | None = None,
    *,
    correction: float | None = None,
    accuracy: Accuracy = "high",
) -> Recipe:
    """`var` of the elements that are not NaN."""
    return _spread(reductions.variance, True, a, axis, ddof, correction, where, mean, accuracy)


@drop_in("numpy.nanstd", "a", "where", "mean")
def nanstd(
    a: ArrayLike,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    ddof: int | None = None,
    keepdims: bool = False,
    where: ArrayLike | None = None,
    mean: ArrayLike | None = None,
    *,
    correction: float | None = None,
    accuracy: Accuracy = "high",
) -> Recipe:
    """`std` of the elements that are not NaN."""
    return _spread(reductions.deviation, True, a, axis, ddof, correction, where, mean, accuracy)


def _running(x: Any, axis: int | None, accuracy: str, skip_nan: bool = False) -> Recipe:
    x, axis = (x.ravel(), 0) if axis is None or x.ndim == 0 else (x, axis)
    return reduce(reductions.running_total, x, axis, accuracy, skip_nan=skip_nan)


@drop_in("numpy.cumsum", "a")
def cumsum(
    a: ArrayLike,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    *,
    accuracy: Accuracy = "high",
) -> Recipe:
    """`jax.numpy.cumsum`, each prefix as if in twice the precision and rounded once."""
    return _running(a, axis, accuracy)


@drop_in("numpy.nancumsum", "a")
def nancumsum(
    a: ArrayLike,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    *,
    accuracy: Accuracy = "high",
) -> Recipe:
    """`cumsum` with NaN counted as 0."""
    return _running(a, axis, accuracy, skip_nan=True)


@drop_in("numpy.cumulative_sum", "x")
def cumulative_sum(
    x: Any,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    include_initial: bool = False,
    accuracy: Accuracy = "high",
) -> Recipe:
    """`cumsum` in the array API's spelling."""
    padding = [(int(include_initial and i == (axis or 0) % x.ndim), 0, 0) for i in range(x.ndim)]
    return _running(lax.pad(x, np.zeros((), x.dtype), padding), axis, accuracy)


def diagonal_sum(x: Any, offset: Any, axes: tuple[int, int], accuracy: str) -> Recipe:
    if not isinstance(offset, jax.Array):
        return reduce(reductions.total, jnp.diagonal(x, offset, *axes), -1, accuracy)
    row, column = (lax.broadcasted_iota(offset.dtype, x.shape, axis % x.ndim) for axis in axes)
    return reduce(reductions.total, x, axes, accuracy, where=column - row == offset)


@drop_in("numpy.trace", "a")
def trace(
    a: ArrayLike,
    offset: int | ArrayLike = 0,
    axis1: int = 0,
    axis2: int = 1,
    dtype: DTypeLike | None = None,
    out: None = None,
    *,
    accuracy: Accuracy = "high",
) -> Recipe:
    """The `sum` of a diagonal."""
    return diagonal_sum(a, offset, (axis1, axis2), accuracy)
