"""Convolutions, pooling and prefixes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Jaxpr

from safenum._arithmetic.sums.digits import length_bits
from safenum._compat.compiler import repeat

_MOST_AT_ONCE = 2**17  # elements of windows, or as many as the operand has


def _padded(x: Array, fill: Any, padding: Sequence[Any], dilation: Sequence[int]) -> Array:
    ends = [(low, high, step - 1) for (low, high), step in zip(padding, dilation, strict=True)]
    return lax.pad(x, jnp.asarray(fill, x.dtype), [(0, 0, 0)] * (x.ndim - len(ends)) + ends)


def _windows(x: Array, *by_axis: Sequence[Any]) -> Array:
    """x[..., *positions, tap], from each last axis's count, width, stride and dilation."""
    rank = len(by_axis[0])
    for axis, count, width, stride, dilation in zip(
        range(x.ndim - rank, x.ndim), *by_axis, strict=True
    ):
        places = jnp.arange(count)[:, None] * stride + jnp.arange(width)[None] * dilation
        if width == stride == 1:
            x = lax.slice_in_dim(x, 0, count, axis=axis)[..., None]
        else:
            x = jnp.moveaxis(jnp.take(x, places, axis, mode="clip"), axis + 1, -1)
    return lax.collapse(x, x.ndim - rank) if rank else x[..., None]


def convolve(lhs: Array, rhs: Array, **params: Any) -> Array:
    """Padding is no term of a sum, so a tap that is Inf or NaN must not meet it as a zero."""
    run: Any = partial(_convolve_with_zeros, **params)
    if not np.any(np.array(params["padding"], object) != 0) and set(params["lhs_dilation"]) <= {1}:
        return run(lhs, rhs)
    is_special = ~jnp.isfinite(rhs)
    y = run(lhs, jnp.where(is_special, _signs(rhs).astype(rhs.dtype), rhs))

    def with_special_terms() -> Array:
        """A sum is infinite if all of them have one sign, and otherwise NaN."""
        count = run(jnp.ones_like(lhs, np.int32), is_special.astype(np.int32))
        signed = run(_signs(lhs), jnp.where(is_special, _signs(rhs), 0))
        special = jnp.where(abs(signed) == count, signed, 0).astype(y.dtype) * np.inf
        return jnp.where(count > 0, y + special, y)

    return lax.cond(is_special.any(), with_special_terms, lambda: y)


def _signs(x: Array) -> Array:
    """As integers. A complex number has none."""
    signs = (x.real > 0).astype(np.int32) - (x.real < 0).astype(np.int32)
    return 0 * signs if jnp.iscomplexobj(x) else signs


def _convolve_with_zeros(lhs: Array, rhs: Array, *, result: Any, **params: Any) -> Array:
    """A matrix product with the windows, for a block of places along the first axis at a time."""
    orders, strides = params["dimension_numbers"], params["window_strides"]
    by_batch, by_feature = params["batch_group_count"], params["feature_group_count"]
    batch, features, *counts = (result.shape[axis] for axis in orders[2])
    groups, rhs = by_batch * by_feature, rhs.transpose(orders[1])
    depth, *widths = rhs.shape[1:]
    filters = rhs.reshape(groups, features // groups, depth, math.prod(widths))
    x = _padded(lhs.transpose(orders[0]), 0, params["padding"], params["lhs_dilation"])
    x = x.reshape(by_batch, batch, by_feature, depth, *x.shape[2:]).swapaxes(0, 1)
    x = lax.collapse(x, 1, 3)

    def block(windows: Array) -> Array:
        return lax.collapse(jnp.einsum("ngd...t,gfdt->ngf...", windows, filters), 1, 3)

    y = _of_windows(block, [x], counts, widths, strides, params["rhs_dilation"])
    return y.transpose(np.argsort(orders[2]).tolist())


def _of_windows(fun: Callable[..., Any], xs: Sequence[Array], *by_axis: Sequence[Any]) -> Any:
    """`fun` of their `_windows`, a block of positions at a time. Its results end in those axes."""
    counts, widths, strides, dilations = by_axis
    size = math.prod([*xs[0].shape[: xs[0].ndim - len(counts)], *counts, *widths])
    if not counts or not isinstance(size, int) or size <= max(_MOST_AT_ONCE, xs[0].size):
        return fun(*(_windows(x, *by_axis) for x in xs))
    axis = int(np.argmax(counts)) - len(counts)
    run = max(1, counts[axis] * max(_MOST_AT_ONCE, xs[0].size) // size)
    span = (run - 1) * strides[axis] + (widths[axis] - 1) * dilations[axis] + 1
    fewer = list(counts)
    fewer[axis] = run

    def block(start: Array) -> Any:
        parts = (
            lax.dynamic_slice_in_dim(x, start * strides[axis], span, x.ndim + axis) for x in xs
        )
        ys = fun(*(_windows(x, fewer, *by_axis[1:]) for x in parts))
        return jax.tree.map(lambda y: jnp.moveaxis(y, axis, 0), ys)

    def joined(y: Array) -> Array:
        """The last block overlaps its neighbour."""
        y = jnp.concatenate([lax.collapse(y[:-1], 0, 2), y[-1, -counts[axis] % run :]])
        return jnp.moveaxis(y, 0, axis)

    starts = jnp.minimum(jnp.arange(0, counts[axis], run), counts[axis] - run)
    return jax.tree.map(joined, lax.map(block, starts))


def _pooling(shape: Sequence[Any], params: dict[str, Any]) -> tuple[Any, list[Any]]:
    """How to pad an operand, and the sizes for `_windows`."""
    ones = [1] * len(shape)
    pad = partial(_padded, padding=params["padding"], dilation=params.get("base_dilation", ones))
    sizes = params["window_dimensions"], params["window_strides"]
    return pad, [shape, *sizes, params.get("window_dilation", ones)]


def _pooled(fun: Any, xs: Any, fills: Any, shape: Sequence[Any], params: dict[str, Any]) -> Any:
    padded, by_axis = _pooling(shape, params)
    return _of_windows(fun, list(map(padded, xs, fills)), *by_axis)


def pool(reduce: Callable[..., Array], fill: float, x: Array, *, result: Any, **params: Any) -> Any:
    return _pooled(partial(reduce, axis=-1), [x], [fill], result.shape, params)


def reduce_window(*operands: Array, jaxpr: Jaxpr, result: Any, **params: Any) -> Any:
    arrays, starts = operands[: len(operands) // 2], operands[len(operands) // 2 :]

    def combine(a: Any, b: Any) -> Any:
        return tuple(jax.core.eval_jaxpr(jaxpr, params["consts"], *a, *b))

    def reduce(*windows: Array) -> Any:
        return lax.reduce(windows, starts, combine, [result.ndim])

    return _pooled(reduce, arrays, starts, result.shape, params)


def _extreme_taps(x: Array, shape: Sequence[Any], params: dict[str, Any]) -> Array:
    """Where in each window its largest or its least element is."""
    x = x if params["select_prim"] is lax.ge_p else -x
    return _pooled(partial(jnp.argmax, axis=-1), [x], [-np.inf], shape, params)


def _at_taps(taps: Array, params: dict[str, Any], whole: int, x: Array) -> Array:
    """One element of each window. The first `whole` axes are cut into windows on the way."""
    padded, by_axis = _pooling(taps.shape, params)
    rest = (x := padded(x, 0)).shape, *[[1] * x.ndim] * 3
    x = _windows(x, *([*a[:whole], *b[whole:]] for a, b in zip(by_axis, rest, strict=True)))
    places = [lax.broadcasted_iota(taps.dtype, taps.shape, axis) for axis in range(taps.ndim)]
    for axis in reversed(range(whole, taps.ndim)):
        _, width, stride, dilation = (sizes[axis] for sizes in by_axis)
        taps, tap = jnp.divmod(taps, width)
        places[axis] = places[axis] * stride + tap * dilation
    return x[(*places, taps)]


def select_and_gather_add(tangents: Array, x: Array, *, result: Any, **params: Any) -> Array:
    return _at_taps(_extreme_taps(x, result.shape, params), params, 0, tangents)


def select_and_scatter_add(source: Array, x: Array, **params: Any) -> Array:
    """It adds along one axis after another, from the last, and `reproducible` rounds each sum."""
    last = max((i for i, n in enumerate(params["window_dimensions"]) if n != 1), default=0)
    at_taps = partial(_at_taps, _extreme_taps(x, source.shape, params), params, last)
    return jax.vjp(at_taps, x)[1](source)[0]


def running(combine: Callable[..., Array], x: Array, *, axis: int, reverse: bool, **_: Any) -> Any:
    """Every prefix, by doubling: Hillis and Steele, "Data parallel algorithms" (1986)."""
    n, places = x.shape[axis], lax.broadcasted_iota(np.int32, x.shape, axis)

    def step(i: Array, x: Array) -> Array:
        earlier = jnp.roll(x, -(1 << i) if reverse else 1 << i, axis)
        has_one = (n - 1 - places if reverse else places) >= 1 << i
        return jnp.where(has_one, combine(earlier, x), x)

    return repeat(length_bits(n), step, x)
