"""Ragged and sparse products. Each entry of a result is one sum, of its own terms alone."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from safenum._arithmetic.sums.contractions import grouped


def _others(x: Any, *axes: int) -> list[int]:
    return [axis for axis in range(len(x.shape)) if axis not in axes]


def _take(x: Array, places: Array) -> Array:
    return x.at[places].get(mode="fill", fill_value=0)


def ragged_dot(lhs: Array, rhs: Array, sizes: Array, *, result: Any, **params: Any) -> Array:
    """The rows are sorted by their batch and group. Those in no group give 0."""
    numbers: Any = params.get("ragged_dot_dimension_numbers")  # an older JAX has only one form
    dimensions: Any = numbers.dot_dimension_numbers if numbers else (([1], [1]), ([], []))
    (summed, right_summed), (batch, right_batch) = dimensions
    (ragged,) = numbers.lhs_ragged_dimensions if numbers else [0]
    by_group = numbers.rhs_group_dimensions if numbers else [0]
    dot = partial(lax.dot_general, preferred_element_type=result.dtype)
    if ragged in batch:
        return dot(lhs, rhs, dimensions)
    if 0 in (*lhs.shape, *rhs.shape, *sizes.shape):
        return jnp.zeros(result.shape, result.dtype)
    free, right_free = _others(lhs, *batch, *summed), _others(rhs, *right_batch, *right_summed)
    rows, columns = (summed, free) if ragged in summed else (free, summed)
    shape, at = [lhs.shape[axis] for axis in (*batch, *rows)], [*batch, *rows].index(ragged)
    g, b = sizes.shape[-1], math.prod(shape[: len(batch)])

    search = partial(jnp.searchsorted, v=jnp.arange(shape[at]), side="right")
    group = jnp.vectorize(search, signature="(g)->(m)")(jnp.cumsum(sizes, -1, np.int32))
    group = lax.broadcast_in_dim(group, shape, range(at + 1 - group.ndim, at + 1)).reshape(b, -1)
    group = jnp.where(group < g, group * b + jnp.arange(b)[:, None], g * b).ravel()
    order = jnp.argsort(group)
    bounds = jnp.cumsum(jnp.bincount(group + 1, length=g * b + 1))
    x = grouped(lhs, (*batch, *rows), columns)
    if ragged in summed:
        y = grouped(rhs, (*right_batch, *right_summed), right_free)
        return _of_each_group(dot, x, y, order, bounds, x.shape[0] // b).reshape(result.shape)
    w = grouped(rhs, (*by_group, *right_batch), right_summed, sorted({*right_free} - {*by_group}))
    return _of_each_row(dot, x, w, order, bounds).reshape(result.shape)


def _rows(order: Array, count: int, start: Array, end: Array) -> Array:
    """Those from `start` to `end` in the order, and then one that is out of range."""
    places = start + jnp.arange(count)
    return jnp.where(places < end, order.at[places].get(mode="clip"), order.size)


def _of_each_row(dot: Callable[..., Array], x: Array, w: Array, order: Any, bounds: Any) -> Array:
    """Groups are cut into tiles of their mean size, so padding at most doubles the work."""
    m, g = order.size, len(w)
    size = (m + g - 1) // g
    counts = -(-jnp.diff(bounds) // size)
    tiles = jnp.arange((m + min(m, g) * (size - 1)) // size if isinstance(m, int) else 2 * g)
    group = jnp.searchsorted(jnp.cumsum(counts)[:-1], tiles, "right")
    starts = bounds[group] + size * (tiles - (jnp.cumsum(counts) - counts)[group])
    rows = _rows(order, size, starts[:, None], bounds[group + 1, None])
    y = lax.map(lambda at: dot(_take(x, at[0]), w[at[1]], (([1], [0]), ([], []))), (rows, group))
    places = jnp.full(m, rows.size).at[rows.ravel()].min(jnp.arange(rows.size), mode="drop")
    return _take(lax.collapse(y, 0, 2), places)


def _of_each_group(
    dot: Callable[..., Array], x: Array, y: Array, order: Array, bounds: Array, most: int
) -> Array:
    """A sum cannot be cut, so each is padded to the next of a few lengths, 4 times apart."""
    lengths = [most]
    while isinstance(most, int) and lengths[0] > max(8, 4 * order.size // (len(bounds) - 1)):
        lengths.insert(0, -(-lengths[0] // 4))

    def product(length: int, start: Array, end: Array) -> Array:
        rows = _rows(order, length, start, end)
        return dot(_take(x, rows), _take(y, rows), (([0], [0]), ([], [])))

    branches = [partial(product, length) for length in lengths]
    choices = jnp.searchsorted(jnp.array(lengths), jnp.diff(bounds))
    return lax.map(
        lambda at: lax.switch(at[0], branches, *at[1:]), (choices, bounds[:-1], bounds[1:])
    )


def bcoo_terms(data: Array, indices: Array, rhs: Array, **params: Any) -> tuple[Array, ...]:
    """The factors a[term, 1] and b[term, column], and the result's row for each term.

    An entry whose index is out of range is padding, and gets a row that is out of range too.
    """
    (summed, right_summed), (batch, right_batch) = params["dimension_numbers"]
    lhs, first = params["lhs_spinfo"], indices.ndim - 2
    shape = (*lhs.shape[:first], *data.shape[first:])
    places = [lax.broadcasted_iota(np.int32, shape, axis) for axis in range(len(shape))]
    places[first : first + 1] = (
        lax.broadcast_in_dim(i, shape, range(first + 1)) for i in jnp.moveaxis(indices, -1, 0)
    )

    def flat(*axes: int) -> tuple[Array, Array]:
        index, is_inside = jnp.zeros(shape, int), jnp.ones(shape, bool)
        for i, n in ((places[axis].astype(int), lhs.shape[axis]) for axis in axes):
            index, is_inside = index * n + jnp.where(i < 0, i + n, i), is_inside & (i < n)
        return index.ravel(), is_inside.ravel()

    row, is_a_row = flat(*batch, *_others(lhs, *batch, *summed))
    partner, has_partner = flat(*batch, *summed)
    right = grouped(rhs, (*right_batch, *right_summed), _others(rhs, *right_batch, *right_summed))
    row = jnp.where(is_a_row & has_partner, row, jnp.iinfo(row.dtype).max)
    return jnp.broadcast_to(data, shape).reshape(-1, 1), _take(right, partner), row


def bcoo_dot(*operands: Array, result: Any, **params: Any) -> Array:
    a, b, rows = bcoo_terms(*operands, **params)
    zeros = jnp.zeros(result.shape, result.dtype).reshape(-1, b.shape[1])
    terms = a.astype(result.dtype) * b.astype(result.dtype)
    return zeros.at[rows].add(terms, mode="drop").reshape(result.shape)
