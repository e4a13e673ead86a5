"""Sums and statistics. See `docs/reductions.md`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike, DTypeLike

from safenum._api.like_jax import by_kernel, jax_call, like_jax
from safenum._api.public import signature_of
from safenum._arithmetic import levels
from safenum._arithmetic.levels import Accuracy
from safenum._kernels.reductions import statistics

__all__ = [
    "average", "cumsum", "cumulative_sum", "mean", "nancumsum", "nanmean", "nanstd", "nansum",
    "nanvar", "std", "sum", "trace", "var",
]  # fmt: skip

Axis = int | Sequence[int] | None


def axes_of(x: Any, axis: Any) -> tuple[int, ...]:
    """JAX has already checked them."""
    return tuple(range(x.ndim)) if axis is None else tuple(int(i) % x.ndim for i in np.ravel(axis))


def reduce(
    formula: Callable[..., Any],
    x: Any,
    axis: Any,
    accuracy: Accuracy,
    *extra: Any,
    where: Any = None,
    skip_nan: bool = False,
    options: tuple[Any, ...] = (),
) -> jax.Array:
    masks = [] if where is None else [jnp.broadcast_to(where, x.shape).astype(bool)]
    if skip_nan:
        masks = [masks[0] & ~jnp.isnan(x) if masks else ~jnp.isnan(x)]
    kernel = statistics.reduction(formula, axes_of(x, axis), bool(masks), *options)
    numbers = (jnp.asarray(value) for value in extra if value is not None)
    return by_kernel(kernel, [*masks, x, *numbers], levels.SUM[accuracy])


@like_jax(jnp.sum, "a", "initial", "where")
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
) -> jax.Array:
    """`jax.numpy.sum`, as if in twice the precision and rounded once, with no early overflow.

    At `accuracy="highest"` it is the exact sum rounded once, so the bits do not depend on the
    order of the terms, their sharding or the device. `"fast"` stays in working precision.

    Examples:
        >>> import safenum.numpy as jnp
        >>> float(jnp.sum(jnp.array([1e8, 1, -1e8])))
        1.0
    """
    return reduce(statistics.total, a, axis, accuracy, initial, where=where)


@like_jax(jnp.nansum, "a", "initial", "where")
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
) -> jax.Array:
    """`sum` of the elements that are not NaN."""
    return reduce(statistics.total, a, axis, accuracy, initial, where=where, skip_nan=True)


@like_jax(jnp.mean, "a", "where")
def mean(
    a: ArrayLike,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    keepdims: bool = False,
    *,
    where: ArrayLike | None = None,
    accuracy: Accuracy = "high",
) -> jax.Array:
    """`jax.numpy.mean`, with the sum and the division rounded once together."""
    return reduce(statistics.mean, a, axis, accuracy, where=where)


@like_jax(jnp.nanmean, "a", "where")
def nanmean(
    a: ArrayLike,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    keepdims: bool = False,
    where: ArrayLike | None = None,
    *,
    accuracy: Accuracy = "high",
) -> jax.Array:
    """`mean` of the elements that are not NaN."""
    return reduce(statistics.mean, a, axis, accuracy, where=where, skip_nan=True)


@like_jax(jnp.average, "a", "weights")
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
    if weights is None:
        each, result = jnp.ones_like(a, bool), reduce(statistics.mean, a, axis, accuracy)
    else:
        each = _aligned(weights, a, axis)
        result = reduce(statistics.weighted_mean, a, axis, accuracy, each)
    if not returned:
        return result
    total = sum(each, axis, result.dtype, keepdims=keepdims, accuracy=accuracy)
    return result, jnp.broadcast_to(total, result.shape)


def _aligned(weights: Any, x: Any, axis: Any) -> jax.Array:
    """Weights that are given for the reduced axes only, with the other axes put in."""
    if np.shape(weights) == np.shape(x):
        return jnp.asarray(weights)
    axes = axes_of(x, axis)
    in_order = jnp.transpose(weights, np.argsort(axes).tolist())
    return jnp.expand_dims(in_order, [i for i in range(x.ndim) if i not in axes])


def _dispersion(formula: Any, axis: Axis, accuracy: Accuracy, skip_nan: bool = False) -> jax.Array:
    """A variance or deviation of this call's arrays."""
    given = jax_call().traced.get
    ddof, centre, where = given("correction", given("ddof", 0)), given("mean"), given("where")
    return reduce(formula, given("a"), axis, accuracy, ddof, centre, where=where, skip_nan=skip_nan)


@like_jax(jnp.var, "a", "where", "mean", "ddof", "correction")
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
) -> jax.Array:
    """`jax.numpy.var`, in two passes and rounded once. Equal values have variance exactly 0."""
    return _dispersion(statistics.variance, axis, accuracy)


@like_jax(jnp.std, "a", "where", "mean", "ddof", "correction")
@signature_of(var)
def std(axis: Axis, accuracy: Accuracy, **_: Any) -> jax.Array:
    """The square root of `var`, rounded once. It is finite even where the variance overflows."""
    return _dispersion(statistics.deviation, axis, accuracy)


@like_jax(jnp.nanvar, "a", "where", "mean", "ddof", "correction")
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
) -> jax.Array:
    """`var` of the elements that are not NaN."""
    return _dispersion(statistics.variance, axis, accuracy, skip_nan=True)


@like_jax(jnp.nanstd, "a", "where", "mean", "ddof", "correction")
@signature_of(nanvar)
def nanstd(axis: Axis, accuracy: Accuracy, **_: Any) -> jax.Array:
    """`std` of the elements that are not NaN."""
    return _dispersion(statistics.deviation, axis, accuracy, skip_nan=True)


def _running(x: Any, axis: int | None, accuracy: Accuracy, skip_nan: bool = False) -> jax.Array:
    x, axis = (x.ravel(), 0) if axis is None or x.ndim == 0 else (x, axis)
    return reduce(statistics.running_total, x, axis, accuracy, skip_nan=skip_nan)


@like_jax(jnp.cumsum, "a")
def cumsum(
    a: ArrayLike,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    *,
    accuracy: Accuracy = "high",
) -> jax.Array:
    """`jax.numpy.cumsum`, each prefix as if in twice the precision and rounded once."""
    return _running(a, axis, accuracy)


@like_jax(jnp.nancumsum, "a")
@signature_of(cumsum)
def nancumsum(a: ArrayLike, axis: int | None, accuracy: Accuracy, **_: Any) -> jax.Array:
    """`cumsum` with NaN counted as 0."""
    return _running(a, axis, accuracy, skip_nan=True)


@like_jax(jnp.cumulative_sum, "x")
def cumulative_sum(
    x: Any,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    include_initial: bool = False,
    accuracy: Accuracy = "high",
) -> jax.Array:
    """`cumsum` in the array API's spelling."""
    padding = [(int(include_initial and i == (axis or 0) % x.ndim), 0, 0) for i in range(x.ndim)]
    return _running(lax.pad(x, np.zeros((), x.dtype), padding), axis, accuracy)


def diagonal_sum(x: Any, offset: Any, axes: tuple[int, int], accuracy: Accuracy) -> jax.Array:
    if not isinstance(offset, jax.Array):
        return reduce(statistics.total, jnp.diagonal(x, offset, *axes), -1, accuracy)
    row, column = (lax.broadcasted_iota(offset.dtype, x.shape, axis % x.ndim) for axis in axes)
    return reduce(statistics.total, x, axes, accuracy, where=column - row == offset)


@like_jax(jnp.trace, "a", "offset")
def trace(
    a: ArrayLike,
    offset: int | ArrayLike = 0,
    axis1: int = 0,
    axis2: int = 1,
    dtype: DTypeLike | None = None,
    out: None = None,
    *,
    accuracy: Accuracy = "high",
) -> jax.Array:
    """The `sum` of a diagonal."""
    return diagonal_sum(a, offset, (axis1, axis2), accuracy)
