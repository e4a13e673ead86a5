"""Triangular solves, Cholesky and LU, for one matrix.

Each is a loop over blocks of columns, with masks, so the program does not grow with the matrix.
Golub and Van Loan, "Matrix Computations" (4th ed., 2013), chapters 3 and 4.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from safenum._arithmetic.formulas.marks import in_one_word
from safenum._compat import tuning
from safenum._compat.compiler import barrier, repeat
from safenum._compat.sharding import varying_with
from safenum._numbers.complex import scaled
from safenum._numbers.scaling import largest_part

_WIDEST_BLOCK = 64
_FEW_COLUMNS = 4
_REFINEMENTS = 3  # each gains the bits of a word, less those of the condition number


def indices(a: Array) -> tuple[Array, Array]:
    """A column of row numbers, and a row of column numbers."""
    return lax.iota(np.int32, a.shape[0])[:, None], lax.iota(np.int32, a.shape[1])[None]


def stored(x: Array) -> Array:
    """The CPU does not vectorise a large update that is fused with the making of its factors."""
    return barrier(x) if isinstance(x.size, int) and x.size >= tuning.FEWEST_FACTORS_STORED else x


def row(a: Array, i: Any, count: Any = 1) -> Array:
    return stored(lax.dynamic_slice_in_dim(a, i, count, 0))


def column(a: Array, j: Any, count: Any = 1) -> Array:
    return stored(lax.dynamic_slice_in_dim(a, j, count, 1))


def swapped(places: Array, i: Array, j: Array) -> Array:
    return jnp.where(places == i, j, jnp.where(places == j, i, places)).ravel()


def lift_for(a: Array) -> Array:
    """An even power of two that lifts a tiny matrix, whose products would be flushed."""
    return jnp.where(largest_part(a).max() < 2.0**-50, 2.0**100, 1)


def _padded_to_blocks(a: Array) -> tuple[Array, int, Any, int]:
    """`a` after an identity that fills the first block; the blocks' count and width; its size."""
    if not isinstance(a.size, int):
        return a, 1, lax.min(*a.shape) if a.shape[0] != a.shape[1] else a.shape[0], 0
    n = min(a.shape)
    count = -(-n // _WIDEST_BLOCK)
    extra = -n % count
    rows, columns = indices(a := jnp.pad(a, [(extra, 0)] * 2))
    return jnp.where((rows == columns) & (rows < extra), 1, a), count, (n + extra) // count, extra


def strip_width(size: Any) -> Any:
    """An accelerator takes all at once, since its host would wait for each strip."""
    is_long = isinstance(size, int) and size > 4 * tuning.SIDE_OF_A_TILE
    return tuning.SIDE_OF_A_TILE if is_long and jax.default_backend() == "cpu" else size


def in_strips(fun: Callable[[Array, Any], Array], a: Array, axis: int, first: Any = 0) -> Array:
    """Replace `a` from `first` on by `fun(strip, start)`, for strips that fit in the cache."""
    if (width := strip_width(size := a.shape[axis])) == size:
        return jnp.where(indices(a)[axis] >= first, fun(a, 0), a)

    def step(i: Array, a: Array) -> Array:
        start = jnp.minimum(first + i * width, size - width)  # the last overlaps the one before
        old = (row, column)[axis](a, start, width)
        new = jnp.where(start + indices(old)[axis] >= first + i * width, fun(old, start), old)
        return lax.dynamic_update_slice_in_dim(a, stored(new), start, axis)

    return repeat((size - first + width - 1) // width, step, a)


def _less_product(a: Array, left: Array, right: Array, corner: Any, is_lower: bool) -> Array:
    """Take `left @ right` from the part beyond `corner`. If `is_lower`, its top may be left out."""

    def of_columns(x: Array, j: Any) -> Array:
        factors, top = column(right, j, x.shape[1]), j if is_lower else corner[0]
        return in_strips(lambda y, i: y - row(left, i, y.shape[0]) @ factors, x, 0, top)

    return in_strips(of_columns, a, 1, corner[1])


def substituted(lower: Array, b: Array, has_unit_diagonal: bool) -> Array:
    rows, _ = indices(b)

    def step(j: Array, x: Array) -> Array:
        factors = column(lower, j)
        found = row(x, j) if has_unit_diagonal else stored(row(x, j) / row(factors, j))
        return jnp.where(rows > j, x - factors * found, jnp.where(rows == j, found, x))

    return repeat(b.shape[0], step, b)


def _forward(lower: Array, b: Array, has_unit_diagonal: bool) -> Array:
    padded, count, width, extra = _padded_to_blocks(jnp.tril(lower))
    if count == 1 or not isinstance(b.size, int) or b.shape[1] <= _FEW_COLUMNS:
        return substituted(lower, b, has_unit_diagonal)

    def step(i: Array, x: Array) -> Array:
        start, factors = i * width, column(padded, i * width, width)
        found = substituted(row(factors, start, width), row(x, start, width), has_unit_diagonal)
        x = _less_product(x, factors, found, (start + width, 0), False)
        return lax.dynamic_update_slice_in_dim(x, found, start, 0)

    return repeat(count, step, jnp.pad(b, [(extra, 0), (0, 0)]))[extra:]


def solve(
    a: Array, b: Array, *, left_side: bool, lower: bool, forward: Any = _forward, **params: Any
) -> Array:
    a, b = jnp.conj(a) if params["conjugate_a"] else a, b if left_side else b.T
    if params["transpose_a"] == left_side:
        a, lower = a.T, not lower
    a, b = (a, b) if lower else (a[::-1, ::-1], b[::-1])
    x = forward(a, varying_with(a, b), params["unit_diagonal"])
    x = x if lower else x[::-1]
    return x if left_side else x.T


def tridiagonal_solve(*operands: Array, perturb_singular: bool = False, **_: Any) -> Array:
    """The backend's solution, refined unless the matrix is too singular. It takes a batch."""
    *diagonals, b = operands
    below, middle, above = (x[..., None] for x in diagonals)
    rows = lax.broadcasted_iota(np.int32, middle.shape, b.ndim - 2)
    options: Any = {"perturb_singular": True} if perturb_singular else {}
    roughly = partial(in_one_word, partial(lax.linalg.tridiagonal_solve, **options), *diagonals)

    def step(_: Array, x: Array) -> Array:
        rest = b - middle * x - jnp.where(rows > 0, below * jnp.roll(x, 1, -2), 0)
        rest -= jnp.where(rows < b.shape[-2] - 1, above * jnp.roll(x, -1, -2), 0)
        change = roughly(rest)
        converges = abs(change).max(-2, keepdims=True) < 0.5 * abs(x).max(-2, keepdims=True)
        return jnp.where(converges, x + change, x)

    return repeat(_REFINEMENTS, step, roughly(b))


def cholesky(a: Array, **_: Any) -> Array:
    lift = lift_for(a := jnp.tril(a))
    a, count, width, extra = _padded_to_blocks(scaled(a, lift))
    rows, columns = indices(a)

    def block(i: Array, a: Array) -> Array:
        def step(j: Array, panel: Array) -> Array:
            x, k, own = column(panel, j), i * width + j, columns[:, :width]
            pivot = jnp.sqrt(row(x, k).real).astype(a.dtype)
            x = stored(jnp.where(rows > k, x / pivot, jnp.where(rows == k, pivot, 0)))
            rest = panel - x * jnp.conj(row(x, i * width, width)).T
            return jnp.where(own > j, rest, jnp.where(own == j, x, panel))

        panel = repeat(width, step, column(a, i * width, width))
        if count > 1:
            a = _less_product(a, panel, jnp.conj(panel).T, [(i + 1) * width] * 2, True)
        return lax.dynamic_update_slice_in_dim(a, panel, i * width, 1)

    factor = scaled(repeat(count, block, a)[extra:, extra:], 1 / jnp.sqrt(lift))
    return jnp.where((factor.diagonal().real > 0).all(), factor, np.nan)


def lu(a: Array, **_: Any) -> tuple[Array, Array, Array]:
    """The factors, the pivots and the permutation of the rows, as LAPACK chooses them."""
    lift = lift_for(a)
    a, count, width, extra = _padded_to_blocks(scaled(a, lift))
    rows, columns = indices(a)
    unmoved = varying_with(a, rows.ravel())

    def block(i: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        def step(j: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            (panel, pivots, order), k, own = state, start + j, columns[:, :width]
            x = column(panel, j)
            size = abs(x.real) + abs(x.imag) if jnp.iscomplexobj(x) else abs(x)
            best = lax.argmax(jnp.where(rows >= k, size, -1).ravel(), 0, np.int32)
            panel, order = (y[swapped(rows, k, best)] for y in (panel, order))
            pivot = row(x := column(panel, j), k)
            x /= jnp.where(pivot == 0, 1, pivot)
            below = jnp.where(own > j, panel - x * row(panel, k), x)
            return jnp.where((rows > k) & (own >= j), below, panel), pivots.at[k].set(best), order

        (a, pivots, permutation), start = state, i * width
        panel, pivots, order = repeat(width, step, (column(a, start, width), pivots, unmoved))
        a, is_right = a[order], columns >= start + width
        if count > 1 or a.shape[1] != width:
            old = row(a, start, width)
            upper = substituted(row(panel, start, width), jnp.where(is_right, old, 0), True)
            a = _less_product(a, panel, upper, [start + width] * 2, False)
            a = lax.dynamic_update_slice_in_dim(a, jnp.where(is_right, upper, old), start, 0)
        return lax.dynamic_update_slice_in_dim(a, panel, start, 1), pivots, permutation[order]

    a, pivots, permutation = repeat(count, block, (a, unmoved[: count * width], unmoved))
    a = jnp.where(rows > columns, a, scaled(a, 1 / lift))
    return a[extra:, extra:], pivots[extra:] - extra, permutation[extra:] - extra
