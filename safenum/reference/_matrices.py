"""Solvers, factorizations and matrix functions in mpmath, with bits to spare for the condition."""

from __future__ import annotations

from typing import Any

import numpy as np

from safenum.reference._context import mp
from safenum.reference._numbers import DEFAULT_PRECISION, exact

_GUARD = 256


def _matrix(a: Any) -> Any:
    return mp.matrix(exact(a).tolist())


def _array(a: Any) -> np.ndarray:
    return np.array(a.tolist(), object)


def inv(a: Any, *, prec: int = DEFAULT_PRECISION) -> np.ndarray:
    with mp.workprec(prec + _GUARD):
        return _array(mp.inverse(_matrix(a)))


def det(a: Any, *, prec: int = DEFAULT_PRECISION) -> Any:
    with mp.workprec(prec + _GUARD):
        return mp.det(_matrix(a))


def solve(a: Any, b: Any, *, prec: int = DEFAULT_PRECISION) -> np.ndarray:
    with mp.workprec(prec + _GUARD):
        return inv(a, prec=prec) @ exact(b)


def lstsq(a: Any, b: Any, *, prec: int = DEFAULT_PRECISION) -> np.ndarray:
    """For a matrix of full rank. If it is wide, this is the solution of least norm."""
    with mp.workprec(prec + _GUARD):
        a, b = exact(a), exact(b)
        adjoint = a.conj().T
        if a.shape[0] < a.shape[1]:
            return adjoint @ solve(a @ adjoint, b, prec=prec)
        return solve(adjoint @ a, adjoint @ b, prec=prec)


def polyfit(x: Any, y: Any, deg: int, w: Any = 1, *, prec: int = DEFAULT_PRECISION) -> np.ndarray:
    with mp.workprec(prec + _GUARD):
        powers = np.stack([exact(x) ** k * exact(w) for k in range(deg, -1, -1)], 1)
        return lstsq(powers, (exact(y).T * exact(w)).T, prec=prec)


def cholesky(a: Any, *, prec: int = DEFAULT_PRECISION) -> np.ndarray:
    """The lower factor, from the lower triangle."""
    with mp.workprec(prec + _GUARD):
        return _array(mp.cholesky(_matrix(a)))


def eigh(a: Any, *, prec: int = DEFAULT_PRECISION) -> tuple[np.ndarray, np.ndarray]:
    """A Hermitian matrix's eigenvalues, rising, and its eigenvectors, as columns of any sign."""
    with mp.workprec(prec + _GUARD):
        values, vectors = map(_array, mp.eigh(_matrix(a)))
        return values.ravel(), vectors


def svd(a: Any, *, prec: int = DEFAULT_PRECISION) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The reduced factors. The vectors may have any sign."""
    with mp.workprec(prec + _GUARD):
        u, s, vh = map(_array, mp.svd(_matrix(a)))
        return u, s.ravel(), vh


def qr(a: Any, *, prec: int = DEFAULT_PRECISION) -> tuple[np.ndarray, np.ndarray]:
    """The reduced factors, for independent columns. The diagonal of R is positive."""
    with mp.workprec(prec + _GUARD):
        r = cholesky(exact(a).conj().T @ exact(a), prec=prec).conj().T
        return exact(a) @ inv(r, prec=prec), r


def lu_factor(a: Any, *, prec: int = DEFAULT_PRECISION) -> tuple[np.ndarray, np.ndarray]:
    """L and U in one matrix, and the row that each step swaps in, as LAPACK chooses it."""
    with mp.workprec(prec + _GUARD):
        lu, pivots = exact(a), []
        for k in range(min(lu.shape)):
            pivots.append(k + int(np.argmax([abs(z.real) + abs(z.imag) for z in lu[k:, k]])))
            lu[[k, pivots[k]]] = lu[[pivots[k], k]]
            lu[k + 1 :, k] /= lu[k, k]
            lu[k + 1 :, k + 1 :] -= np.outer(lu[k + 1 :, k], lu[k, k + 1 :])
        return lu, np.array(pivots)


def pinv(a: Any, *, prec: int = DEFAULT_PRECISION) -> np.ndarray:
    """For a matrix of full rank."""
    return lstsq(a, np.eye(len(a)), prec=prec)


def matrix_power(a: Any, n: int, *, prec: int = DEFAULT_PRECISION) -> np.ndarray:
    with mp.workprec(prec + _GUARD):
        return _array(_matrix(a) ** n)


def expm(a: Any, *, prec: int = DEFAULT_PRECISION) -> np.ndarray:
    with mp.workprec(prec + _GUARD):
        return _array(mp.expm(_matrix(a)))
