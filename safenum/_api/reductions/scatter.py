"""Scattered sums, and the gathers whose gradients are scattered sums. See `docs/reductions.md`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from safenum._api.arguments import array_like
from safenum._api.like_jax import by_kernel, jax_call, like_jax
from safenum._api.public import public
from safenum._arithmetic import levels
from safenum._arithmetic.levels import Accuracy
from safenum._compat.sharding import (
    aval_of,
    partitioned_by_compiler,
    result_sharding,
    unmarked,
)
from safenum._guards.debugging import always_jit, show_nans, show_to_checks
from safenum._kernels.reductions.scatter import Histogram, Indexed

__all__ = ["bincount", "histogram", "take", "take_along_axis"]


def _indexed(
    function: Any, data: Any, indices: Any, accuracy: Accuracy, **options: Any
) -> jax.Array:
    """Without `options`, the function gets those of this call."""
    given = {n: v for n, v in jax_call().static.items() if n not in ("out_sharding", "bucket_size")}
    kernel = Indexed(
        function, tuple((options or given).items()), function is not jax.ops.segment_sum
    )
    return by_kernel(kernel, (indices, data), levels.SUM[accuracy])


def _length_for(parameter: str, indices: Any) -> int:
    """One more than the largest index, which must be known."""
    indices = array_like(indices)
    if isinstance(indices, jax.core.Tracer):
        raise jax.errors.ConcretizationTypeError(indices, f"Give it a static `{parameter}`.")
    return int(np.asarray(indices).astype(np.int64).max(initial=-1)) + 1


@public("safenum.ops")
def segment_sum(
    data: ArrayLike,
    segment_ids: ArrayLike,
    num_segments: int | None = None,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    bucket_size: int | None = None,
    mode: Any = None,
    out_sharding: Any = None,
    *,
    accuracy: Accuracy = "high",
) -> jax.Array:
    """`jax.ops.segment_sum`, with each segment as accurate as `safenum.numpy.sum`.

    `bucket_size` is accepted, and not needed.

    Examples:
        >>> import jax.numpy as jnp, safenum.ops
        >>> safenum.ops.segment_sum(jnp.ones(1000, jnp.bfloat16), jnp.zeros(1000, int)).tolist()
        [1000.0]
    """
    if num_segments is None:
        num_segments = _length_for("num_segments", segment_ids)
    options = indices_are_sorted, unique_indices, bucket_size, mode, out_sharding
    return _segment_sum(data, segment_ids, num_segments, *options, accuracy)


@like_jax(jax.ops.segment_sum, "data", "segment_ids")
def _segment_sum(
    data: Any,
    segment_ids: Any,
    num_segments: int,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    bucket_size: int | None = None,
    mode: Any = None,
    out_sharding: Any = None,
    accuracy: Accuracy = "high",
) -> jax.Array:
    return _indexed(jax.ops.segment_sum, data, segment_ids, accuracy)


@public("safenum.numpy")
def bincount(
    x: ArrayLike,
    weights: ArrayLike | None = None,
    minlength: int = 0,
    *,
    length: int | None = None,
    out_sharding: Any = None,
    accuracy: Accuracy = "high",
) -> jax.Array:
    """`jax.numpy.bincount`, with each bin's weights as accurate as `sum`."""
    if length is None:
        needed = _length_for("length", x)
        length = max(minlength, needed, min(np.size(x), 1))  # a negative value counts as 0
    return _bincount(x, weights, length, out_sharding, accuracy)


def _jax_bincount(x: Any, weights: Any = None, **options: Any) -> jax.Array:
    """With float weights only its type is used, and `jet` fails on its clipping of the bins."""
    is_ours = weights is not None and jnp.issubdtype(jnp.result_type(weights), jnp.inexact)
    if is_ours:
        x, weights = jnp.zeros_like(x), unmarked(weights)
    return jnp.bincount(x, weights, **options)


@like_jax(_jax_bincount, "x", "weights")
def _bincount(
    x: Any,
    weights: Any = None,
    length: Any = None,
    out_sharding: Any = None,
    accuracy: Accuracy = "high",
) -> jax.Array:
    bins = x.astype(np.int32) if x.dtype == bool else x * (x > 0).astype(x.dtype)
    show_to_checks(lambda w: jnp.zeros(length, w.dtype).at[bins].add(w, mode="drop"), weights)
    return _indexed(jax.ops.segment_sum, weights, bins, accuracy, num_segments=length)


@public("safenum.numpy")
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
    """`jax.numpy.histogram`, with JAX's bin edges, and each count or density rounded once."""
    arrays = [jnp.asarray(array_like(x)) for x in (a, weights) if x is not None]
    if isinstance(bins, str) and weights is None:
        bins = jnp.histogram(arrays[0], cast(Any, bins), range)[1]
    placement: Any = {} if out_sharding is None else {"out_sharding": out_sharding}

    def in_jax(x: Any, w: Any = None) -> Any:
        return jnp.histogram(x, bins, range, w, density, **placement)

    like, edges_like = jax.make_jaxpr(in_jax)(*arrays).out_avals
    # Promoted as JAX promotes it, the sample has JAX's edges and falls into JAX's bins.
    sample = arrays[0].astype(edges_like.dtype)
    edges = jnp.histogram_bin_edges(sample, bins, range)
    count = partial(_histogram, like=like, density=bool(density), accuracy=accuracy)
    sharding = result_sharding(like, [aval_of(x) for x in arrays])
    return partitioned_by_compiler(count, sharding)(edges, sample, *arrays[1:]), edges


def _histogram(edges: Any, x: Any, weights: Any = None, **options: Any) -> jax.Array:
    """Outside the `jit`, `jet` does not meet the search, for which it has no rule."""
    x = x.ravel()
    following = jnp.searchsorted(edges, x, side="right", method="scan_unrolled")
    bins = jnp.where(x == edges[-1], edges.size - 1, following) - 1
    return _counts(
        bins, jnp.ones_like(x, bool) if weights is None else weights.ravel(), edges, **options
    )


@always_jit(static_argnames=("like", "density", "accuracy"))
def _counts(*operands: jax.Array, like: Any, density: bool, accuracy: Accuracy) -> jax.Array:
    return show_nans(by_kernel(Histogram(density), operands, levels.SUM[accuracy], like))


@public("safenum.numpy")
@like_jax(jnp.take, "a", "indices")
def take(
    a: ArrayLike,
    indices: ArrayLike,
    axis: int | None = None,
    out: None = None,
    mode: str | None = None,
    unique_indices: bool = False,
    indices_are_sorted: bool = False,
    fill_value: Any = None,
    *,
    out_sharding: Any = None,
    accuracy: Accuracy = "high",
) -> jax.Array:
    """`jax.numpy.take`. In its gradient, the shares of a repeated index add up as in `sum`."""
    return _indexed(jnp.take, a, indices, accuracy)


def _jax_take_along_axis(arr: Any, indices: Any, axis: Any = -1, **options: Any) -> jax.Array:
    return jnp.take_along_axis(arr, indices, axis, **options)  # an old JAX has no default axis


@public("safenum.numpy")
@like_jax(_jax_take_along_axis, "arr", "indices")
def take_along_axis(
    arr: ArrayLike,
    indices: ArrayLike,
    axis: int | None = -1,
    mode: Any = None,
    fill_value: Any = None,
    *,
    wrap_negative_indices: bool | None = None,
    out_sharding: Any = None,
    accuracy: Accuracy = "high",
) -> jax.Array:
    """`jax.numpy.take_along_axis`, with a gradient as accurate as that of `take`."""
    return _indexed(_jax_take_along_axis, arr, indices, accuracy)
