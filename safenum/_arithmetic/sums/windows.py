"""A convolution as the dots of windows, a block of results at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn

from safenum._arithmetic.sums.contractions import is_short
from safenum._compat import tuning
from safenum._compat.jaxprs import all_avals
from safenum._tracing.target import Target

T = TypeVar("T")

_FEWEST_RESULTS = 8


def is_a_filter(equation: JaxprEqn) -> bool:
    """Whether it has one real filter, which `convolved` serves faster than a matrix product."""
    params, (signal, taps, result) = equation.params, all_avals(equation)
    steps = *params["window_strides"], *params["lhs_dilation"], *params["rhs_dilation"]
    if set(steps) != {1} or not all(isinstance(x.size, int) and x.size for x in (signal, result)):
        return False
    is_one = all(taps.shape[axis] == 1 for axis in params["dimension_numbers"][1][:2])
    return is_one and taps.dtype.kind != "c" and np.min(params["padding"]) >= 0


def convolved(equation: JaxprEqn, lhs: T, rhs: T, dots: Callable[..., T], target: Target) -> T:
    """A `conv_general_dilated` without strides or dilations, of pytrees of words of one shape.

    Both factors are 0 where a window overhangs, so that an Inf never meets the padding.
    """
    params, avals = equation.params, all_avals(equation)
    orders = params["dimension_numbers"]
    shapes = [[a.shape[i] for i in order] for a, order in zip(avals, orders, strict=True)]
    sizes, taps, lengths = (shape[2:] or [1] for shape in shapes)
    (features, depth), batch = shapes[1][:2], shapes[2][0]
    by_batch, by_feature = params["batch_group_count"], params["feature_group_count"]
    groups, width = by_batch * by_feature, math.prod(taps)
    # A few taps along one axis read plain slices, which are fused, and so need no blocks.
    is_whole = target.is_cpu and len(lengths) == depth == 1 and is_short((width,), (0,))
    terms = batch * features * depth * width
    run, runs_at_once = (lengths[0], 1) if is_whole else _block(terms, lengths, target)
    grid = [*lengths[:-1], (lengths[-1] + run - 1) // run]
    count = (math.prod(grid) + runs_at_once - 1) // runs_at_once
    *padding, (before, after) = params["padding"] or [(0, 0)]

    def padded(word: jax.Array, *leading: Any) -> jax.Array:
        ends = [*[(0, 0)] * len(leading), *padding, (before, after + (0 if is_whole else run))]
        zero = np.zeros((), word.dtype)
        return lax.pad(word.reshape(*leading, *sizes), zero, [(low, high, 0) for low, high in ends])

    def as_signals(word: jax.Array) -> jax.Array:
        word = padded(word.transpose(orders[0]), by_batch, batch, by_feature, depth)
        return word.swapaxes(0, 1).reshape(batch, groups, 1, depth, is_signal.size)

    def as_filters(word: jax.Array) -> jax.Array:
        return word.transpose(orders[1]).reshape(1, groups, features // groups, depth, width, 1)

    is_signal = padded(jnp.ones(sizes, bool))
    signals, filters = jax.tree.map(as_signals, lhs), jax.tree.map(as_filters, rhs)
    offsets = _places(lax.iota(np.int32, width), taps, is_signal.shape, 1)

    def factors(runs: jax.Array) -> tuple[T, T]:
        starts = offsets[:, None] + _places(runs, grid, is_signal.shape, run)[None]

        def windows(word: jax.Array) -> jax.Array:
            if is_whole:
                return jnp.stack([word[..., i : i + run] for i in range(width)], -2)
            cut = jax.vmap(lambda i: lax.dynamic_slice_in_dim(word, i, run, -1), out_axes=-2)
            return cut(starts.ravel()).reshape(*word.shape[:-1], width, runs_at_once * run)

        inside = windows(is_signal.ravel()[None, None, None, None])
        a = jax.tree.map(windows, signals)
        b = jax.tree.map(lambda w: jnp.where(inside, w, 0), filters)
        return jax.tree.map(lambda word: lax.collapse(word, 3, 5), (a, b))

    def as_result(word: jax.Array) -> jax.Array:
        word = jnp.moveaxis(word, 0, -2).reshape(batch, features, count * runs_at_once * run)
        word = word[..., : math.prod(grid) * run].reshape(
            batch, features, *grid[:-1], grid[-1] * run
        )
        return word[..., : lengths[-1]].reshape(shapes[2]).transpose(np.argsort(orders[2]).tolist())

    blocks = lax.iota(np.int32, count * runs_at_once).reshape(count, runs_at_once)
    return jax.tree.map(as_result, lax.map(lambda runs: dots(*factors(runs), 3), blocks))


def _block(terms: Any, lengths: list[Any], target: Target) -> tuple[int, int]:
    """The length of a run of results along the last axis, and how many runs make a block.

    For each tap a run reads neighbours in the signal, which is far cheaper than gathering them.
    """
    if not all(isinstance(n, int) for n in (terms, *lengths)):
        return 1, _FEWEST_RESULTS
    room = tuning.TERMS_OF_WINDOWS["cpu" if target.is_cpu else "other"]
    results = min(math.prod(lengths), max(room // max(terms, 1), _FEWEST_RESULTS))
    run = math.ceil(lengths[-1] / math.ceil(lengths[-1] / results))
    return run, results // run


def _places(indices: jax.Array, shape: Sequence[Any], whole: Sequence[Any], step: int) -> jax.Array:
    """Flat indices into `shape` as those into `whole`, with the last coordinate times `step`."""
    places, stride = 0 * indices, 1
    for length, size in zip(shape[::-1], whole[::-1], strict=True):
        indices, coordinate = jnp.divmod(indices, length)
        places, stride, step = places + coordinate * (stride * step), stride * size, 1
    return places
