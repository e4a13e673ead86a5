"""Eigenvalues and singular values of one matrix, by Jacobi's rotations.

They start from the backend's result in one word, and so keep its signs, or else from the identity.
They go on until each entry that is to vanish is small beside its own terms, and not only beside the
matrix's norm. So the small values of a graded matrix keep their digits: Demmel and Veselic,
"Jacobi's method is more accurate than QR" (1992).
"""

from __future__ import annotations

from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from safenum._arithmetic.formulas.complex import over
from safenum._arithmetic.formulas.marks import in_one_word
from safenum._arithmetic.formulas.orthogonal import adjoint, nonzero, norms, qr
from safenum._arithmetic.formulas.triangular import lift_for
from safenum._arithmetic.functions.derived import hypot
from safenum._compat.compiler import repeat
from safenum._compat.sharding import varying_with
from safenum._numbers.complex import scaled
from safenum._numbers.scaling import largest_part

_MOST_SWEEPS = 30


def _rotated(x: Array, y: Array, half_gap: Array, coupling: Array) -> tuple[Array, Array, Array]:
    """Pairs of rows, turned so that their coupling vanishes, and the sines of the angles."""
    root = hypot(half_gap, abs(coupling))
    t = over(coupling, nonzero(jnp.where(half_gap < 0, half_gap - root, half_gap + root)))
    cosine = lax.rsqrt(1 + jnp.square(abs(t))).astype(x.dtype)
    sine = t * cosine
    tau = sine / (1 + cosine)  # Rutishauser's form, whose errors shrink with the angle
    return x - jnp.conj(sine) * (y + tau * x), y + sine * (x - jnp.conj(tau) * y), abs(sine)


def _sizes_for_eigh(a: Array, v: Array, w: Array) -> Array:
    """For each entry of V^H A V, the size of which its rounding error is a roundoff."""
    terms = abs(v).T @ (abs(a) @ abs(v))
    roots = jnp.sqrt(terms.diagonal())
    return jnp.minimum(jnp.maximum(terms, roots[:, None] * roots), norms(w).max())[None]


def _sizes_for_svd(a: Array, v: Array, w: Array) -> Array:
    """The same for W^H W, with W = A V. Then what each entry is to be small beside in the end.

    Both are in the units of the third, which keeps the squares in range.
    """
    lengths, terms = norms(w)[0], abs(a) @ abs(v)
    units = 1 / nonzero(jnp.maximum(lengths[:, None], lengths))
    noise = jnp.minimum(norms(terms)[0], lengths.max())
    least = jnp.where(terms > 0, terms, terms.max(0)).min(0)  # a column far below it is all noise
    sizes = jnp.maximum(jnp.stack([noise, least]), lengths)[:, :, None] * (lengths * units)
    return jnp.concatenate([jnp.maximum(sizes, sizes.mT), units[None]])


def _diagonalised(a: Array, v: Array, roundoff: float, is_eigh: bool) -> tuple[Array, Array]:
    """Unitary V, near `v`, and W = A V, such that V^H W or else W^H W is diagonal.

    Hestenes, "Inversion of matrices by biorthogonalization and related results" (1958), in the
    order of Brent and Luk (1985). Each sweep makes V unitary again, by Schulz's iteration, and
    multiplies anew. For an SVD the last sweeps keep W, to turn that product's errors out of it.
    """
    m, n = a.shape
    half, tolerance = (n + 1) // 2, 8 * roundoff
    places = lax.iota(np.int32, 2 * half)  # all but the first go round, as in a tournament
    following = jnp.where(places < 2, places * (2 * half - 1), places - 1)

    def turn(sizes: Array, _: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        rows, order, off, sine = state
        x, y, sizes = rows[:half], rows[half:][::-1], sizes[:, order[:half], order[half:][::-1]]
        left, right = (z[:, m:] if is_eigh else z[:, :m] * sizes[2, :, None] for z in (x, y))
        of_x, of_y, coupling = (
            (jnp.conj(p) * q[:, :m]).sum(1, keepdims=True)
            for p, q in ((left, x), (right, y), (left, y))
        )
        x, y, sines = _rotated(x, y, (of_y.real - of_x.real) * 0.5, coupling)
        off, sine = in_one_word(_worst, off, sine, coupling, sizes[:2], sines)
        return jnp.concatenate([x, y[::-1]])[following], order[following], off, sine

    def sweep(state: tuple[Array, ...]) -> tuple[Array, ...]:
        v, w, multiplies, _, count = state
        excess = adjoint(v) @ v - jnp.eye(n, dtype=v.dtype)
        v -= v @ excess * 0.5
        w = jnp.where(multiplies | is_eigh, a @ v, w)
        sizes = in_one_word(_sizes_for_eigh if is_eigh else _sizes_for_svd, a, v, w)
        sizes = jnp.pad(sizes, [(0, 0), *[(0, 2 * half - n)] * 2], constant_values=1)
        rows = jnp.pad(jnp.concatenate([w, v]).T, [(0, 2 * half - n), (0, 0)])
        drift = abs(excess).max()
        start: Any = rows, varying_with(v, places), 0 * drift + jnp.zeros(2), 0 * drift
        rows, _, off, sine = repeat(2 * half - 1, partial(turn, sizes), start)
        left = off * jnp.minimum(1, n * jnp.maximum(off, sine))  # convergence is quadratic
        multiplies &= jnp.maximum(left[0], n * drift**2) > tolerance
        return rows[:n, m:].T, rows[:n, :m].T, multiplies, left[1] > tolerance, count + 1

    yes, count = (varying_with(v, x) for x in (jnp.asarray(True), jnp.int32(0)))
    start: Any = v, a, yes, yes, count
    return lax.while_loop(lambda s: (s[2] | s[3]) & (s[4] < _MOST_SWEEPS), sweep, start)[:2]


def _worst(off: Array, sine: Array, coupling: Array, sizes: Array, sines: Array) -> Any:
    ratios = abs(coupling[:, 0]) / nonzero(sizes)
    return jnp.maximum(off, ratios.max(1)), jnp.maximum(sine, sines.max())


def _scale_for(a: Array) -> Array:
    """A power of two that keeps the matrix, and its reciprocal, clear of the ends of the range."""
    return jnp.where(largest_part(a).max() > 2.0**80, 2.0**-80, lift_for(a))


def _subset(subset_by_index: tuple[int, int] | None) -> slice:
    return slice(*subset_by_index or [None])


def eigh(
    a: Array, *, lower: bool, roundoff: float, has_guess: bool = True, **params: Any
) -> tuple[Array, Array]:
    """The values are Rayleigh's quotients, so their errors are of second order in the vectors'."""
    a = jnp.tril(a if lower else adjoint(a))
    a = jnp.where(jnp.eye(a.shape[0], dtype=bool), a.real.astype(a.dtype), a + adjoint(a))
    a = scaled(a, scale := _scale_for(a))
    v = varying_with(a, jnp.eye(a.shape[0], dtype=a.dtype))
    if has_guess:
        v, _ = in_one_word(partial(lax.linalg.eigh, symmetrize_input=False), a)
    v, _ = _diagonalised(a, v, roundoff, is_eigh=True)
    values = (jnp.conj(v) * (a @ v)).real.sum(0) / (jnp.conj(v) * v).real.sum(0)
    order = jnp.argsort(values)[_subset(params.get("subset_by_index"))]
    return v[:, order], values[order] * (1 / scale)


def svd(a: Array, *, full_matrices: bool, compute_uv: bool, roundoff: float, **params: Any) -> Any:
    """U comes from a QR factorisation of A V, so it is unitary at any rank."""
    is_wide = a.shape[0] < a.shape[1]
    a = scaled(a, scale := _scale_for(a))
    if has_guess := params.get("has_guess", True):
        u, _, vh = in_one_word(partial(lax.linalg.svd, full_matrices=False), a)
        v = u if is_wide else adjoint(vh)
    a = adjoint(a) if is_wide else a
    if not has_guess:
        v = varying_with(a, jnp.eye(a.shape[1], dtype=a.dtype))
    v, product = _diagonalised(a, v, roundoff, is_eigh=False)
    order, wanted = (
        jnp.argsort(-(lengths := norms(product)[0])),
        _subset(params.get("subset_by_index")),
    )
    values = lengths[order[wanted]] * (1 / scale)
    if not compute_uv:
        return [values]
    q, r, _ = qr(product[:, order], full_matrices=full_matrices)
    signs = jnp.pad(r.diagonal().real < 0, (0, q.shape[1] - a.shape[1]))
    u, v = jnp.where(signs[None], -q, q), v[:, order[wanted]]
    u = u if full_matrices else u[:, wanted]
    return values, *((v, adjoint(u)) if is_wide else (u, adjoint(v)))
