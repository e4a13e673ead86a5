"""Histograms, whose edges are `linspace`'s. See `docs/reductions.md`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from safenum._api.arguments import array_like
from safenum._api.grids import linspace
from safenum._api.like_jax import by_kernel
from safenum._arithmetic import levels
from safenum._arithmetic.levels import Accuracy
from safenum._compat.sharding import aval_of, partitioned_by_compiler, result_sharding
from safenum._guards.debugging import always_jit, is_float, show_nans
from safenum._kernels.reductions import statistics
from safenum._tracing.dtypes import with_parts, working_type
from safenum._tracing.kernel import Formula, Traits

__all__ = ["histogram", "histogram2d", "histogram_bin_edges", "histogramdd"]


def histogram_bin_edges(
    a: ArrayLike,
    bins: Any = 10,
    range: Sequence[ArrayLike] | None = None,
    weights: ArrayLike | None = None,
) -> jax.Array:
    """`jax.numpy.histogram_bin_edges`. Even edges are `linspace`'s, each correctly rounded."""
    (like,) = _types(lambda x: jnp.histogram_bin_edges(x, bins, range, weights), a)
    return _edges(a, bins, range, like)


def histogram(
    a: ArrayLike,
    bins: Any = 10,
    range: Sequence[ArrayLike] | None = None,
    weights: ArrayLike | None = None,
    density: bool | None = None,
    out_sharding: Any = None,
    *,
    accuracy: Accuracy = "high",
) -> tuple[jax.Array, jax.Array]:
    """`jax.numpy.histogram` on `histogram_bin_edges`, with each count or density rounded once.

    Examples:
        >>> import safenum.numpy as jnp
        >>> jnp.histogram(jnp.array([0.9, 0.92, 0.94, 0.96]), 4, (0.9, 0.98))[0].tolist()
        [1.0, 1.0, 1.0, 1.0]
    """
    placement: Any = {} if out_sharding is None else {"out_sharding": out_sharding}
    likes = _types(lambda x, w: jnp.histogram(x, bins, range, w, density, **placement), a, weights)
    counts, (edges,) = _histogram([a], [bins], [range], weights, density, accuracy, likes)
    return counts, edges


def histogram2d(
    x: ArrayLike,
    y: ArrayLike,
    bins: Any = 10,
    range: Sequence[Any] | None = None,
    weights: ArrayLike | None = None,
    density: bool | None = None,
    *,
    accuracy: Accuracy = "high",
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """`histogram` of the points (x, y)."""
    likes = _types(lambda x, y, w: jnp.histogram2d(x, y, bins, range, w, density), x, y, weights)
    if not np.iterable(bins) or len(list(bins)) != 2:  # the same count, or the same edges, for both
        bins = [jnp.asarray(bins) if np.iterable(bins) else bins] * 2
    counts, edges = _histogram([x, y], bins, range, weights, density, accuracy, likes)
    return counts, edges[0], edges[1]


def histogramdd(
    sample: ArrayLike,
    bins: Any = 10,
    range: Sequence[Any] | None = None,
    weights: ArrayLike | None = None,
    density: bool | None = None,
    *,
    accuracy: Accuracy = "high",
) -> tuple[jax.Array, list[jax.Array]]:
    """`histogram` of the points that are the rows of `sample`."""
    likes = _types(lambda x, w: jnp.histogramdd(x, bins, range, w, density), sample, weights)
    columns = list(jnp.asarray(array_like(sample)).T)
    each = list(bins) if np.iterable(bins) else [bins] * len(columns)
    return _histogram(columns, each, range, weights, density, accuracy, likes)


def _types(stock: Callable[..., Any], *arrays: Any) -> list[Any]:
    """The abstract results of JAX's function, which also refuses bad arguments."""
    return jax.make_jaxpr(stock)(*(x if x is None else array_like(x) for x in arrays)).out_avals


def _edges(x: Any, bins: Any, limits: Any, like: Any) -> jax.Array:
    """Limits that are Python or NumPy numbers count as doubles."""
    if np.ndim(bins) == 1:
        return jnp.asarray(bins, like.dtype)
    if limits is None:
        x = jnp.asarray(array_like(x)).astype(like.dtype)
        limits = _least_and_largest(x) if x.size else (0, 1)
    if any(isinstance(end, jax.Array) for end in jax.tree.leaves(limits)):
        low, high = jnp.asarray(limits, with_parts(like.dtype, working_type(like.dtype)))
    else:
        low, high = np.asarray(limits) + np.float64(0)
    is_point = low.astype(like.dtype) == high.astype(like.dtype)
    margin = is_point.astype(low.dtype) * 0.5
    return linspace(low - margin, high + margin, like.shape[0], dtype=like.dtype)


def _least_and_largest(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    nans = jnp.where(x != x, x, 0).sum()  # across devices, a sum keeps NaN and a maximum drops it
    return x.min() + nans, x.max() + nans


def _histogram(
    columns: Sequence[Any],
    bins: Sequence[Any],
    limits: Sequence[Any] | None,
    weights: Any,
    density: Any,
    accuracy: Accuracy,
    likes: Sequence[Any],
) -> tuple[jax.Array, list[jax.Array]]:
    """In any number of dimensions. `likes` are the types of the counts and each axis's edges."""
    like, *edge_likes = likes
    limits = [None] * len(columns) if limits is None else limits
    edges = list(map(_edges, columns, bins, limits, edge_likes))
    # Promoted as JAX promotes them, the points compare with the edges as they do there.
    points = [jnp.asarray(array_like(x)).astype(edges[0].dtype) for x in columns]
    weights = None if weights is None else jnp.asarray(array_like(weights))
    count = partial(_binned, like=like, density=bool(density), accuracy=accuracy)
    sharding = result_sharding(like, [aval_of(x) for x in jax.tree.leaves((points, weights))])
    return partitioned_by_compiler(count, sharding)(edges, points, weights), edges


def _binned(edges: list[Any], points: list[Any], weights: Any, **options: Any) -> jax.Array:
    """Outside the `jit`, `jet` does not meet the search, for which it has no rule."""
    cells, is_inside = jnp.zeros((), np.int32), jnp.ones((), bool)
    for ends, x in zip(edges, map(jnp.ravel, points), strict=True):
        following = jnp.searchsorted(ends, x, side="right", method="scan_unrolled")
        bins = jnp.where(x == ends[-1], ends.size - 1, following).astype(np.int32) - 1
        cells = cells * (ends.size - 1) + bins
        is_inside &= (bins >= 0) & (bins < ends.size - 1)
    weights = jnp.ones_like(is_inside) if weights is None else weights.ravel()
    return _counts(jnp.where(is_inside, cells, -1), weights, *edges, **options)


@always_jit(static_argnames=("like", "density", "accuracy"))
def _counts(*operands: jax.Array, like: Any, density: bool, accuracy: Accuracy) -> jax.Array:
    kernel = Formula(statistics.histogram, Traits(indices=1), density=density)
    if not is_float(like):
        return kernel(operands[0], operands[1].astype(like.dtype), *operands[2:])
    return show_nans(by_kernel(kernel, operands, levels.SUM[accuracy], like))
