"""Scattered sums, and the gathers whose gradients are scattered sums. See `docs/reductions.md`."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from safenum._api.arguments import array_like
from safenum._api.like_jax import by_kernel, jax_call, like_jax
from safenum._arithmetic import levels
from safenum._arithmetic.levels import Accuracy
from safenum._compat.sharding import unmarked
from safenum._guards.debugging import show_to_checks
from safenum._tracing.kernel import Formula, Traits

__all__ = ["bincount", "take", "take_along_axis"]


def _indexed(
    function: Any, data: Any, indices: Any, accuracy: Accuracy, **options: Any
) -> jax.Array:
    """Without `options`, the function gets those of this call."""
    given = {n: v for n, v in jax_call().static.items() if n not in ("out_sharding", "bucket_size")}
    # A gather is not linear, since it may fill in a constant.
    adds = function is jax.ops.segment_sum
    traits = Traits(indices=1, linear=adds, only_moves=not adds, scatters=True)
    kernel = Formula(_indices_first, traits, function=function, **options or given)
    return by_kernel(kernel, (indices, data), levels.SUM[accuracy])


def _indices_first(indices: Any, data: Any, function: Any, **options: Any) -> jax.Array:
    return function(data, indices, **options)


def _length_for(parameter: str, indices: Any) -> int:
    """One more than the largest index, which must be known."""
    indices = array_like(indices)
    if isinstance(indices, jax.core.Tracer):
        raise jax.errors.ConcretizationTypeError(indices, f"Give it a static `{parameter}`.")
    return int(np.asarray(indices).astype(np.int64).max(initial=-1)) + 1


def _count_segments(given: dict[str, Any]) -> None:
    if given.get("num_segments") is None:
        given["num_segments"] = _length_for("num_segments", given["segment_ids"])


@like_jax(jax.ops.segment_sum, "data", "segment_ids", complete=_count_segments)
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
    return _indexed(jax.ops.segment_sum, data, segment_ids, accuracy)


def _count_bins(given: dict[str, Any]) -> None:
    x, least = given["x"], given.pop("minlength", 0)
    if given.get("length") is None:  # a negative value counts as 0
        given["length"] = max(least, _length_for("length", x), min(np.size(x), 1))


def _jax_bincount(x: Any, weights: Any = None, **options: Any) -> jax.Array:
    """With float weights only its type is used, and `jet` fails on its clipping of the bins."""
    is_ours = weights is not None and jnp.issubdtype(jnp.result_type(weights), jnp.inexact)
    if is_ours:
        x, weights = jnp.zeros_like(x), unmarked(weights)
    return jnp.bincount(x, weights, **options)


@like_jax(_jax_bincount, "x", "weights", complete=_count_bins)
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
    x = jnp.asarray(x)
    bins = x.astype(np.int32) if x.dtype == bool else x * (x > 0).astype(x.dtype)
    show_to_checks(lambda w: jnp.zeros(length, w.dtype).at[bins].add(w, mode="drop"), weights)
    return _indexed(jax.ops.segment_sum, weights, bins, accuracy, num_segments=length)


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
