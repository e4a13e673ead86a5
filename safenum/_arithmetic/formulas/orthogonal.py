"""QR, eigenvalues and singular values, for one matrix.

The last two start from the backend's result in one word, and so keep its signs. Jacobi's rotations
then finish it, however near the values lie. Without that guess they start from the identity.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from safenum._arithmetic.formulas.marks import in_one_word
from safenum._arithmetic.formulas.triangular import column, indices, row, swapped
from safenum._compat.compiler import repeat
from safenum._compat.sharding import varying_with

_MOST_SWEEPS = 30


def _adjoint(a: Array) -> Array:
    return jnp.conj(a).T


def _nonzero(x: Array) -> Array:
    return jnp.where(x == 0, 1, x)


def _norms(a: Array) -> Array:
    """A row of the columns' norms. No square overflows."""
    largest = _nonzero(abs(a).max(0, keepdims=True))
    return largest * jnp.sqrt(jnp.square(abs(a) / largest).sum(0, keepdims=True))


def _reflected(x: Array, reflectors: Array, j: Array, tau: Array) -> Array:
    """(I - tau v v^H) x, where v is 1 on the diagonal and then the column below that."""
    rows, _ = indices(x)
    v = jnp.where(rows > j, reflectors, (rows == j).astype(x.dtype))
    return jnp.where(rows >= j, x - v * (tau * (_adjoint(v) @ x)), x)


def householder(a: Array, pivoting: bool = False, **_: Any) -> tuple[Array, Array, Array]:
    """R with the reflectors below it, their factors, and the order of the columns, as in LAPACK."""
    rows, columns = indices(a)

    def step(j: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        a, taus, order = state
        if pivoting:
            sizes = jnp.where(columns >= j, _norms(jnp.where(rows >= j, a, 0)), -1)
            places = swapped(columns, j, lax.argmax(sizes.ravel(), 0, np.int32))
            a, order = a[:, places], order[places]
        x = jnp.where(rows >= j, column(a, j), 0)
        size = _nonzero(abs(x).max()).astype(a.dtype)  # near underflow, v would have few digits
        head = row(x := x / size, j)
        norm = jnp.sqrt((jnp.conj(x) * x).real.sum())
        is_done = ((x == 0) | (rows <= j)).all() & (head.imag == 0)
        beta = jnp.where(is_done, head, jnp.where(head.real < 0, norm, -norm).astype(a.dtype))
        tau = (beta - head) / _nonzero(beta)
        x = jnp.where(rows > j, x / _nonzero(head - beta), column(a, j))
        x = jnp.where((rows == j) & ~is_done, beta * size, x)
        a = jnp.where(
            columns > j, _reflected(a, x, j, jnp.conj(tau)), jnp.where(columns == j, x, a)
        )
        return a, lax.dynamic_update_slice_in_dim(taus, tau[0], j, 0), order

    start = a, jnp.zeros_like(a.diagonal()), varying_with(a, columns.ravel())
    return repeat(start[1].shape[0], step, start)


def times_q(a: Array, taus: Array, x: Array, left: bool, transpose: bool, **_: Any) -> Array:
    """The product of `x` and the reflectors' Q or its adjoint, which is on the `left` or not."""
    if not left:
        return _adjoint(times_q(a, taus, _adjoint(x), True, not transpose))

    def step(i: Array, x: Array) -> Array:
        j = i if transpose else taus.shape[0] - 1 - i
        return _reflected(x, column(a, j), j, jnp.conj(taus[j]) if transpose else taus[j])

    return repeat(taus.shape[0], step, varying_with(a, x))


def householder_product(a: Array, taus: Array, width: Any = None, **_: Any) -> Array:
    identity = jnp.eye(a.shape[0], a.shape[1] if width is None else width, dtype=a.dtype)
    return times_q(a, taus, identity, True, False)


def qr(a: Array, *, full_matrices: bool, pivoting: bool = False, **_: Any) -> list[Array]:
    a, taus, order = householder(a, pivoting)
    width = a.shape[0] if full_matrices else taus.shape[0]
    return [householder_product(a, taus, width), jnp.triu(a[:width]), order]


def _rotated(x: Array, y: Array, m: Any) -> tuple[Array, Array, Array, Array]:
    """Pairs of rows, turned so that their first m entries are orthogonal. Then how far from that
    they were, and the sines of the angles.
    """
    a, b, gamma = (
        (jnp.conj(p[:, :m]) * q[:, :m]).sum(1, keepdims=True) for p, q in ((x, x), (y, y), (x, y))
    )
    half, size = (b.real - a.real) * 0.5, abs(gamma)
    root = jnp.sqrt(half * half + size * size)
    t = gamma / _nonzero(jnp.where(half < 0, half - root, half + root)).astype(x.dtype)
    cosine = lax.rsqrt(1 + jnp.square(abs(t))).astype(x.dtype)
    sine = t * cosine
    tau = sine / (1 + cosine)  # Rutishauser's form, whose errors shrink with the angle
    turned = x - jnp.conj(sine) * (y + tau * x), y + sine * (x - jnp.conj(tau) * y)
    return *turned, size / _nonzero(jnp.sqrt(jnp.maximum(a.real, b.real))), abs(sine)


def _right_vectors(a: Array, v: Array, roundoff: float) -> Array:
    """Unitary V, near `v`, such that the columns of `a` V are orthogonal. `a` has a norm near 1.

    Hestenes, "Inversion of matrices by biorthogonalization and related results" (1958), in the
    order of Brent and Luk (1985). Each sweep first makes V unitary again, by Schulz's iteration.
    """
    m, n = a.shape
    half = (n + 1) // 2
    places = lax.iota(np.int32, 2 * half)  # all but the first go round, as in a tournament
    following = jnp.where(places < 2, places * (2 * half - 1), places - 1)

    def turn(_: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        rows, off, sine = state
        x, y, offs, sines = _rotated(rows[:half], rows[half:][::-1], m)
        rows = jnp.concatenate([x, y[::-1]])[following]
        return rows, jnp.maximum(off, offs.max()), jnp.maximum(sine, sines.max())

    def sweep(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        v, _, count = state
        excess = _adjoint(v) @ v - jnp.eye(n, dtype=v.dtype)
        v -= v @ excess * 0.5
        rows = jnp.pad(jnp.concatenate([a @ v, v]).T, [(0, 2 * half - n), (0, 0)])
        drift = abs(excess).max()
        rows, off, sine = repeat(2 * half - 1, turn, (rows, 0 * drift, 0 * drift))
        return rows[:n, m:].T, jnp.maximum(off * jnp.minimum(1, n * sine), n * drift**2), count + 1

    start = v, varying_with(v, jnp.asarray(np.inf)), varying_with(v, jnp.int32(0))
    return lax.while_loop(lambda s: (s[1] > 8 * roundoff) & (s[2] < _MOST_SWEEPS), sweep, start)[0]


def _subset(subset_by_index: tuple[int, int] | None) -> slice:
    return slice(*subset_by_index or [None])


def eigh(
    a: Array, *, lower: bool, roundoff: float, has_guess: bool = True, **params: Any
) -> tuple[Array, Array]:
    """Shifted until it is definite, the matrix has its eigenvectors as singular vectors."""
    a = jnp.tril(a if lower else _adjoint(a))
    a = jnp.where(jnp.eye(a.shape[0], dtype=bool), a.real.astype(a.dtype), a + _adjoint(a))
    v, values = varying_with(a, jnp.eye(a.shape[0], dtype=a.dtype)), abs(a).sum(0)  # a bound
    if has_guess:
        v, values = in_one_word(partial(lax.linalg.eigh, symmetrize_input=False), a)
    shifted = a / _nonzero(abs(values).max()).astype(a.dtype) + 1.5 * jnp.eye(a.shape[0])
    v = _right_vectors(shifted * 0.5, v, roundoff)
    values = (jnp.conj(v) * (a @ v)).real.sum(0) / (jnp.conj(v) * v).real.sum(0)
    order = jnp.argsort(values)[_subset(params.get("subset_by_index"))]
    return v[:, order], values[order]


def svd(a: Array, *, full_matrices: bool, compute_uv: bool, roundoff: float, **params: Any) -> Any:
    """U comes from a QR factorisation of A V, so it is unitary at any rank."""
    is_wide = a.shape[0] < a.shape[1]
    if has_guess := params.get("has_guess", True):
        u, values, vh = in_one_word(partial(lax.linalg.svd, full_matrices=False), a)
        v = u if is_wide else _adjoint(vh)
    a = _adjoint(a) if is_wide else a
    if not has_guess:
        v, values = varying_with(a, jnp.eye(a.shape[1], dtype=a.dtype)), _norms(a).max(1)
    v = _right_vectors(a / _nonzero(values[0]).astype(a.dtype), v, roundoff)
    values = _norms(product := a @ v)[0]
    order, wanted = jnp.argsort(-values), _subset(params.get("subset_by_index"))
    if not compute_uv:
        return [values[order[wanted]]]
    q, r, _ = qr(product[:, order], full_matrices=full_matrices)
    signs = jnp.pad(r.diagonal().real < 0, (0, q.shape[1] - a.shape[1]))
    u, v = jnp.where(signs[None], -q, q), v[:, order[wanted]]
    u = u if full_matrices else u[:, wanted]
    return values[order[wanted]], *((v, _adjoint(u)) if is_wide else (u, _adjoint(v)))
