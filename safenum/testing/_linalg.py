"""Rules for factorizations and solves, with LAPACK's choices of pivots and of signs in QR."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from safenum.reference._context import mp
from safenum.testing._elementwise import divide
from safenum.testing._values import Unsupported, each


def over_batch(rule: Callable[..., Any], shapes: Any, *operands: np.ndarray, **params: Any) -> Any:
    """Apply one of `RULES` to each matrix of a batch, for results of the given shapes."""
    results = [np.zeros(shape, object) for shape in shapes]
    rank = 1 if rule is _tridiagonal_solve else 2
    for i in np.ndindex(operands[0].shape[:-rank]):
        parts = rule(*(x[i].copy() for x in operands), **params)
        for result, part in zip(results, parts, strict=False):
            result[i] = part
    return results


def _hermitian(a: np.ndarray) -> np.ndarray:
    """The matrix that the lower triangle stands for."""
    below = np.tril(a, -1)
    return below + below.conj().T + np.diag(each(mp.re, a.diagonal()))


def _cholesky(a: np.ndarray) -> list[np.ndarray]:
    for j in range(len(a)):
        column = a[j:, j] - a[j:, :j] @ a[j, :j].conj()
        if not column[0].real > 0:
            return [np.tril(a * mp.nan)]
        column[0] = column[0].real
        a[j:, j] = column / mp.sqrt(column[0])
    return [np.tril(a)]


def _lu(a: np.ndarray) -> list[Any]:
    pivots, permutation = [], np.arange(len(a))
    for j in range(min(a.shape)):
        p = j + int(np.argmax([abs(x.real) + abs(x.imag) for x in a[j:, j]]))
        pivots.append(p)
        a[[j, p]], permutation[[j, p]] = a[[p, j]], permutation[[p, j]]
        if a[j, j] != 0:
            a[j + 1 :, j] /= a[j, j]
        a[j + 1 :, j + 1 :] -= np.outer(a[j + 1 :, j], a[j, j + 1 :])
    return [a, pivots, permutation]


def _triangular_solve(
    a: np.ndarray,
    b: np.ndarray,
    *,
    lower: bool,
    unit_diagonal: bool,
    left_side: bool = True,
    transpose_a: bool = False,
    conjugate_a: bool = False,
) -> list[np.ndarray]:
    a = a.conj() if conjugate_a else a
    if transpose_a == left_side:
        a, lower = a.T, not lower
    x = b if left_side else b.T  # a view, which is solved in place
    for i in range(len(a)) if lower else reversed(range(len(a))):
        known = slice(i) if lower else slice(i + 1, None)
        x[i] = each(divide, x[i] - a[i, known] @ x[known], 1 if unit_diagonal else a[i, i])
    return [b]


def _tridiagonal_solve(
    *operands: np.ndarray,
    perturb_singular: bool = False,
    m: int = 0,  # these four repeat the operands' types, on an older JAX
    n: int = 0,
    ldb: int = 0,
    t: Any = None,
) -> list[np.ndarray]:
    below, diagonal, above, b = operands
    lu, _pivots, rows = _lu(np.diag(below[1:], -1) + np.diag(diagonal) + np.diag(above[:-1], 1))
    for i in np.flatnonzero(lu.diagonal() == 0) if perturb_singular else ():
        lu[i, i] = mp.eps * (max(map(abs, np.triu(lu).flat)) or 1)
    b = b[rows]
    for lower in (True, False):
        _triangular_solve(lu, b, lower=lower, unit_diagonal=lower)
    return [b]


def _reflect(x: np.ndarray, tail: np.ndarray, tau: Any) -> None:
    """Multiply `x` in place by I - tau v v^H, where v is 1 and then `tail`."""
    v = np.append(1, tail)
    x -= np.outer(v * tau, v.conj() @ x)


def _householder(a: np.ndarray, pivoting: bool = False) -> list[Any]:
    """R with the reflectors below it, their factors, and the order of the columns."""
    taus, columns = np.zeros(min(a.shape), object), np.arange(a.shape[1])
    for j in range(len(taus)):
        if pivoting:
            p = j + int(np.argmax([mp.norm(list(column)) for column in a[j:, j:].T]))
            a[:, [j, p]], columns[[j, p]] = a[:, [p, j]], columns[[p, j]]
        head, tail = a[j, j], a[j + 1 :, j]
        if head.imag != 0 or (tail != 0).any():
            beta = mp.norm(list(a[j:, j])) * (1 if head.real < 0 else -1)
            tail /= head - beta
            a[j, j], taus[j] = beta, (beta - head) / beta
            _reflect(a[j:, j + 1 :], tail, taus[j].conjugate())
    return [a, taus, columns]


def _reflectors_product(a: np.ndarray, taus: np.ndarray, width: int) -> np.ndarray:
    q = np.eye(len(a), width, dtype=object)
    for j in reversed(range(len(taus))):
        _reflect(q[j:], a[j + 1 :, j], taus[j])
    return q


def _times_q(a: np.ndarray, taus: np.ndarray, x: np.ndarray, *, left: bool, transpose: bool) -> Any:
    q = _reflectors_product(a, taus, len(a))
    q = q.conj().T if transpose else q
    return [q @ x if left else x @ q]


def _qr(a: np.ndarray, *, full_matrices: bool, pivoting: bool = False) -> list[Any]:
    a, taus, columns = _householder(a, pivoting)
    width = len(a) if full_matrices else len(taus)
    return [_reflectors_product(a, taus, width), np.triu(a[:width]), columns]


def _as_array(matrix: Any) -> np.ndarray:
    return np.array(matrix.tolist(), object)


def _signs(vectors: np.ndarray) -> np.ndarray:
    """For each column, a sign that does not depend on how many iterations found it."""
    weights = np.array([1 / (mp.pi + i) for i in range(len(vectors))])
    return each(lambda z: -1 if z.real + z.imag * mp.e < 0 else 1, weights @ vectors)


def _is_finite(a: np.ndarray, subset_by_index: Any) -> bool:
    if subset_by_index not in (None, (0, min(a.shape))):
        raise Unsupported("with subset_by_index")
    return all(map(mp.isfinite, a.flat))


def _eigh(a: np.ndarray, *, lower: bool, subset_by_index: Any = None) -> list[Any]:
    a = _hermitian(a if lower else a.conj().T)
    if not (_is_finite(a, subset_by_index) and a.size):
        return [mp.nan] * 2
    values, vectors = mp.eigh(mp.matrix(a.tolist()))
    vectors = _as_array(vectors)
    return [vectors * _signs(vectors), list(values)]


def _svd(
    a: np.ndarray, *, full_matrices: bool, compute_uv: bool = True, subset_by_index: Any = None
) -> list[Any]:
    if not _is_finite(a, subset_by_index):
        return [mp.nan] * 3
    k = min(a.shape)
    m, n = a.shape if full_matrices else (k, k)
    if not k:
        return [[], np.eye(len(a), m), np.eye(n, a.shape[1])]
    if k < a.shape[1]:
        values, u, vh = _svd(a.T, full_matrices=full_matrices)
        return [values, vh.T, u.T]
    u, values, vh = mp.svd(mp.matrix(a.tolist()), full_matrices=full_matrices)
    u, vh = _as_array(u), _as_array(vh)
    signs = _signs(u)
    return [list(values), u * signs, vh * signs[:k, None]]


RULES: dict[str, Callable[..., list[Any]]] = {
    "cholesky": _cholesky,
    "lu": _lu,
    "triangular_solve": _triangular_solve,
    "tridiagonal_solve": _tridiagonal_solve,
    "geqrf": _householder,
    "householder_product": lambda a, taus: [_reflectors_product(a, taus, a.shape[1])],
    "ormqr": _times_q,
    "qr": _qr,
    "eigh": _eigh,
    "svd": _svd,
}
