"""QR by Householder's reflections, for one matrix."""

from __future__ import annotations

from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from safenum._arithmetic.formulas.triangular import (
    column,
    in_strips,
    indices,
    lift_for,
    row,
    stored,
    strip_width,
    swapped,
)
from safenum._compat.compiler import repeat
from safenum._compat.sharding import varying_with
from safenum._numbers.complex import scaled

_State = tuple[Array, Array, Array]


def adjoint(a: Array) -> Array:
    return jnp.conj(a).T


def nonzero(x: Array) -> Array:
    return jnp.where(x == 0, 1, x)


def norms(a: Array) -> Array:
    """A row of the columns' norms. No square overflows."""
    largest = nonzero(abs(a).max(0, keepdims=True))
    return largest * jnp.sqrt(jnp.square(abs(a) / largest).sum(0, keepdims=True))


def _reflected(x: Array, reflectors: Array, j: Array, tau: Array) -> Array:
    """(I - tau v v^H) x, where v is 1 on the diagonal and then the column below that."""
    rows, _ = indices(x)
    v = stored(jnp.where(rows > j, reflectors, (rows == j).astype(x.dtype)))
    return jnp.where(rows >= j, x - v * stored(tau * (adjoint(v) @ x)), x)


def householder(a: Array, pivoting: bool = False, **_: Any) -> tuple[Array, Array, Array]:
    """R with the reflectors below it, their factors, and the order of the columns, as in LAPACK."""
    (rows, columns), n, steps = indices(a), a.shape[1], a.diagonal().shape[0]
    width = n if pivoting else strip_width(n)

    def step(start: Any, first: Any, i: Array, state: _State) -> _State:
        """The column `first + i`, in the panel that begins at `start`."""
        (a, taus, order), j, own = state, first + i, start + columns[:, :width]
        if pivoting:
            sizes = jnp.where(columns >= j, norms(jnp.where(rows >= j, a, 0)), -1)
            places = swapped(columns, j, lax.argmax(sizes.ravel(), 0, np.int32))
            a, order = a[:, places], order[places]
        x = jnp.where(rows >= j, old := column(a, j - start), 0)
        size = nonzero(abs(x).max()).astype(a.dtype)  # near underflow, v would have few digits
        head = row(x := x / size, j)
        norm = jnp.sqrt((jnp.conj(x) * x).real.sum())
        is_done = ((x == 0) | (rows <= j)).all() & (head.imag == 0)
        beta = jnp.where(is_done, head, jnp.where(head.real < 0, norm, -norm).astype(a.dtype))
        tau = (beta - head) / nonzero(beta)
        x = jnp.where(rows > j, x / nonzero(head - beta), old)
        x = jnp.where((rows == j) & ~is_done, beta * size, x)
        a = jnp.where(own > j, _reflected(a, x, j, jnp.conj(tau)), jnp.where(own == j, x, a))
        return a, lax.dynamic_update_slice_in_dim(taus, tau[0], j, 0), order

    def block(i: Array, state: _State) -> _State:
        (a, taus, order), first = state, i * width
        start, count = jnp.minimum(first, n - width), jnp.minimum(width, steps - first)
        panel, taus, order = repeat(
            count, partial(step, start, first), (column(a, start, width), taus, order)
        )

        def reflect(k: Array, x: Array) -> Array:
            return _reflected(x, column(panel, k), first + k, jnp.conj(taus[first + k]))

        a = in_strips(lambda x, _: repeat(count, reflect, x), a, 1, first + width)
        return lax.dynamic_update_slice_in_dim(a, panel, start, 1), taus, order

    lift = lift_for(a)
    start = scaled(a, lift), jnp.zeros_like(a.diagonal()), varying_with(a, columns.ravel())
    count, turn = (steps, partial(step, 0, 0)) if width == n else (-(-steps // width), block)
    a, taus, order = repeat(count, turn, start)
    return jnp.where(rows > columns, a, scaled(a, 1 / lift)), taus, order


def times_q(a: Array, taus: Array, x: Array, left: bool, transpose: bool, **_: Any) -> Array:
    """The product of `x` and the reflectors' Q or its adjoint, which is on the `left` or not."""
    if not left:
        return adjoint(times_q(a, taus, adjoint(x), True, not transpose))

    def step(i: Array, x: Array) -> Array:
        j = i if transpose else taus.shape[0] - 1 - i
        return _reflected(x, column(a, j), j, jnp.conj(taus[j]) if transpose else taus[j])

    return in_strips(lambda x, _: repeat(taus.shape[0], step, x), varying_with(a, x), 1)


def householder_product(a: Array, taus: Array, width: Any = None, **_: Any) -> Array:
    identity = jnp.eye(a.shape[0], a.shape[1] if width is None else width, dtype=a.dtype)
    return times_q(a, taus, identity, True, False)


def qr(a: Array, *, full_matrices: bool, pivoting: bool = False, **_: Any) -> list[Array]:
    a, taus, order = householder(a, pivoting)
    width = a.shape[0] if full_matrices else taus.shape[0]
    return [householder_product(a, taus, width), jnp.triu(a[:width]), order]
