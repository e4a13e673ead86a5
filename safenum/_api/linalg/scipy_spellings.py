"""The solvers and factorizations of `jax.scipy.linalg`. See `docs/factorizations.md`.

As in JAX, options such as `overwrite_a` and `check_finite` are accepted and do nothing.
"""

from __future__ import annotations

import functools
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.linalg as stock
from jax import lax
from jax.typing import ArrayLike

from safenum._api.arguments import array_or_list
from safenum._api.like_jax import jax_call, like_jax
from safenum._api.linalg import solvers
from safenum._api.linalg.factorizations import decomposed, rounded_once
from safenum._api.public import lowerable, signature_of
from safenum._arithmetic.levels import Accuracy
from safenum._kernels import factorizations as kernels, in_range
from safenum._tracing.dtypes import is_double

__all__ = [
    "cho_factor", "cho_solve", "cholesky", "det", "eigh", "expm", "inv", "lu_factor", "lu_solve",
    "qr", "solve", "solve_triangular", "svd",
]  # fmt: skip

# Unlike `jax.numpy`, most of `jax.scipy.linalg` takes a list or a tuple for an array.
_like_scipy = functools.partial(like_jax, read=array_or_list)


@_like_scipy(stock.solve, "a", "b")
def solve(
    a: ArrayLike,
    b: ArrayLike,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    debug: bool = False,
    check_finite: bool = True,
    assume_a: str = "gen",
    *,
    accuracy: Accuracy = "high",
) -> jax.Array:
    """`safenum.numpy.linalg.solve`.

    As in JAX, `assume_a="pos"` reads only the triangle that `lower` names, and gives NaN unless the
    matrix is positive definite. The other values of `assume_a` read all of `a`.
    """
    if assume_a != "pos":
        return solvers.solve(a, b, accuracy=accuracy)
    a, b = (jnp.asarray(x) for x in (a, b))
    is_vector = a.ndim == b.ndim + 1
    x = solvers.solve(_hermitian(a, lower), b[..., None] if is_vector else b, accuracy=accuracy)
    factor = cholesky(lax.stop_gradient(a), lower)
    is_definite = jnp.isfinite(factor).all((-2, -1), keepdims=True)
    x = jnp.where(jnp.broadcast_to(is_definite, x.shape), x, jnp.nan)
    return x[..., 0] if is_vector else x


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _hermitian(a: jax.Array, lower: bool) -> jax.Array:
    """The Hermitian matrix that has this triangle of `a`."""
    rows, columns = (lax.broadcasted_iota(int, a.shape, a.ndim + axis) for axis in (-2, -1))
    mirrored = jnp.where(rows > columns if lower else rows < columns, a, a.mT.conj())
    return jnp.where(rows == columns, a.real.astype(a.dtype), mirrored)


# JAX's `solve` differentiates in all of `a`, although it reads one triangle.
_hermitian.defjvp(lambda lower, a, tangent: (_hermitian(a[0], lower), tangent[0]))


def inv(
    a: ArrayLike,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    accuracy: Accuracy = "high",
) -> jax.Array:
    """`safenum.numpy.linalg.inv`."""
    return solvers.inv(a, accuracy=accuracy)


@signature_of(inv)
def det(a: ArrayLike, accuracy: Accuracy, **_: Any) -> jax.Array:
    """`safenum.numpy.linalg.det`."""
    return solvers.det(a, accuracy=accuracy)


@_like_scipy(stock.cholesky, "a")
def cholesky(
    a: ArrayLike,
    lower: bool = False,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    accuracy: Accuracy = "high",
) -> jax.Array:
    """`jax.scipy.linalg.cholesky`, rounded once; for float64 only at `"highest"`."""
    return rounded_once(accuracy, in_range.cholesky, kernels.cholesky, factor=stock.cholesky)


@signature_of(cholesky)
def cho_factor(a: ArrayLike, lower: bool, accuracy: Accuracy, **_: Any) -> tuple[jax.Array, bool]:
    """The factor of `cholesky`, and `lower`, as `cho_solve` takes them."""
    return cholesky(a, lower, accuracy=accuracy), lower


def cho_solve(
    c_and_lower: tuple[ArrayLike, bool],
    b: ArrayLike,
    overwrite_b: bool = False,
    check_finite: bool = True,
    *,
    accuracy: Accuracy = "high",
) -> jax.Array:
    """`jax.scipy.linalg.cho_solve`, rounded once; for float64 only at "highest".

    It solves for the factor as given, which has been rounded. `solve` is more accurate.
    """
    c, lower = c_and_lower
    return _cho_solve(c, b, lower, accuracy)


@_like_scipy(lambda c, b, lower: stock.cho_solve((c, lower), b), "c", "b")
def _cho_solve(c: Any, b: Any, lower: bool, accuracy: Accuracy = "high") -> jax.Array:
    return rounded_once(accuracy, in_range.cho_solve)


@_like_scipy(stock.lu_factor, "a")
@signature_of(inv)
def lu_factor(accuracy: Accuracy, **_: Any) -> tuple[jax.Array, jax.Array]:
    """`jax.scipy.linalg.lu_factor`, rounded once; for float64 only at `"highest"`."""
    return rounded_once(accuracy, in_range.lu_factor)


@lowerable("trans", "overwrite_b", "check_finite", "accuracy")
def lu_solve(
    lu_and_piv: tuple[jax.Array, ArrayLike],
    b: ArrayLike,
    trans: int = 0,
    overwrite_b: bool = False,
    check_finite: bool = True,
    *,
    accuracy: Accuracy = "high",
) -> jax.Array:
    """`jax.scipy.linalg.lu_solve`, rounded once; for float64 only at "highest".

    It solves for the factors as given, which have been rounded. `solve` is more accurate.
    """
    lu, pivots = lu_and_piv
    return _lu_solve(lu, pivots, b, trans, accuracy)


@_like_scipy(
    lambda lu, pivots, b, trans: stock.lu_solve((lu, pivots), b, trans), "lu", "pivots", "b"
)
def _lu_solve(lu: Any, pivots: Any, b: Any, trans: int, accuracy: Accuracy = "high") -> jax.Array:
    return rounded_once(accuracy, in_range.lu_solve)


@_like_scipy(stock.solve_triangular, "a", "b")
def solve_triangular(
    a: ArrayLike,
    b: ArrayLike,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    debug: Any = None,
    check_finite: bool = True,
    *,
    accuracy: Accuracy = "high",
) -> jax.Array:
    """`jax.scipy.linalg.solve_triangular`, rounded once; for float64 only at `"highest"`."""
    return rounded_once(accuracy, in_range.solve_triangular)


@_like_scipy(stock.eigh, "a", "b")
def eigh(
    a: ArrayLike,
    b: ArrayLike | None = None,
    lower: bool = True,
    eigvals_only: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    turbo: bool = True,
    eigvals: None = None,
    type: int = 1,
    check_finite: bool = True,
    *,
    accuracy: Accuracy = "high",
) -> Any:
    """`jax.scipy.linalg.eigh`, rounded once; for float64 only at `"highest"`."""
    return decomposed(accuracy, in_range.eigh, kernels.eigh, factor=stock.eigh)


@_like_scipy(stock.svd, "a")
def svd(
    a: ArrayLike,
    full_matrices: bool = True,
    compute_uv: bool = True,
    overwrite_a: bool = False,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
    *,
    accuracy: Accuracy = "high",
) -> Any:
    """`jax.scipy.linalg.svd`, rounded once; for float64 only at `"highest"`."""
    return decomposed(accuracy, in_range.svd, kernels.svd, factor=stock.svd)


@_like_scipy(stock.qr, "a")
def qr(
    a: ArrayLike,
    overwrite_a: bool = False,
    lwork: Any = None,
    mode: str = "full",
    pivoting: bool = False,
    check_finite: bool = True,
    *,
    accuracy: Accuracy = "high",
) -> Any:
    """`jax.scipy.linalg.qr`, rounded once; for float64 only at `"highest"`."""
    return rounded_once(accuracy, in_range.qr)


@like_jax(stock.expm, "A")
def expm(
    A: ArrayLike,
    *,
    upper_triangular: bool = False,
    max_squarings: int = 16,
    accuracy: Accuracy = "high",
) -> jax.Array:
    """`jax.scipy.linalg.expm`, rounded once; for float64 only at `"highest"`."""
    run = rounded_once if accuracy == "fast" else solvers.by_factors
    return run(accuracy, None, kernels.expm, is_double=is_double(jax_call().dtype))
