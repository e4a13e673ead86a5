"""NumPy's factorizations, and its solvers for tensors. See `docs/factorizations.md`."""

from __future__ import annotations

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from safenum._api.like_jax import by_formula, by_kernel, jax_call, like_jax
from safenum._api.linalg import solvers
from safenum._arithmetic import levels
from safenum._arithmetic.levels import Accuracy
from safenum._kernels import factorizations as kernels, in_range
from safenum._kernels.linalg import least_squares
from safenum._programs.kinds import DECOMPOSITION, marked
from safenum._tracing.kernel import Formula

__all__ = [
    "cholesky", "eigh", "eigvalsh", "matrix_power", "matrix_rank", "pinv", "qr", "svd", "svdvals",
    "tensorinv", "tensorsolve",
]  # fmt: skip


def rounded_once(accuracy: Accuracy, scaling: Any, function: Any = None, **options: Any) -> Any:
    """`by_factors` in a wider arithmetic. Without one, JAX's own function."""
    dtype = jax_call().dtype
    if levels.for_factors(accuracy, dtype) is levels.WORKING and jnp.finfo(dtype).bits >= 32:
        return jax_call().run()
    return solvers.by_factors(accuracy, scaling, function, **options)


@marked(DECOMPOSITION)
def decomposed(accuracy: Accuracy, scaling: Any, function: Any, factor: Any) -> Any:
    eps = min(float(jnp.finfo(jax_call().dtype).eps), 2.0**-23)
    return rounded_once(accuracy, scaling, function, factor=factor, eps=eps)


@like_jax(jnp.linalg.cholesky, "a")
def cholesky(
    a: ArrayLike, *, upper: bool = False, symmetrize_input: bool = True, accuracy: Accuracy = "high"
) -> jax.Array:
    """`jax.numpy.linalg.cholesky`, rounded once; for float64 only at `"highest"`."""
    return rounded_once(accuracy, in_range.cholesky, kernels.cholesky, factor=jnp.linalg.cholesky)


@like_jax(jnp.linalg.eigh, "a")
def eigh(
    a: ArrayLike,
    UPLO: str | None = None,
    symmetrize_input: bool = True,
    *,
    accuracy: Accuracy = "high",
) -> Any:
    """`jax.numpy.linalg.eigh`, rounded once; for float64 only at `"highest"`."""
    return decomposed(accuracy, in_range.eigh, kernels.eigh, factor=jnp.linalg.eigh)


@like_jax(jnp.linalg.eigvalsh, "a")
def eigvalsh(
    a: ArrayLike,
    UPLO: str | None = "L",
    *,
    symmetrize_input: bool = True,
    accuracy: Accuracy = "high",
) -> jax.Array:
    """The eigenvalues of `eigh`."""
    return decomposed(accuracy, in_range.eigh, kernels.eigh, factor=jnp.linalg.eigvalsh)


@like_jax(jnp.linalg.svd, "a")
def svd(
    a: ArrayLike,
    full_matrices: bool = True,
    compute_uv: bool = True,
    hermitian: bool = False,
    subset_by_index: tuple[int, int] | None = None,
    *,
    accuracy: Accuracy = "high",
) -> Any:
    """`jax.numpy.linalg.svd`, rounded once; for float64 only at `"highest"`."""
    return decomposed(accuracy, in_range.svd, kernels.svd, factor=jnp.linalg.svd)


@like_jax(jnp.linalg.svdvals, "x")
def svdvals(x: ArrayLike, /, *, accuracy: Accuracy = "high") -> jax.Array:
    """The singular values of `svd`."""
    return svd(x, full_matrices=False, compute_uv=False, accuracy=accuracy)


@like_jax(jnp.linalg.qr, "a")
def qr(a: ArrayLike, mode: str = "reduced", *, accuracy: Accuracy = "high") -> Any:
    """`jax.numpy.linalg.qr`, rounded once; for float64 only at `"highest"`."""
    return rounded_once(accuracy, in_range.qr)


@like_jax(jnp.linalg.pinv, "a", named_or_arrays=("rtol", "rcond"))
def pinv(
    a: ArrayLike,
    rtol: ArrayLike | None = None,
    hermitian: bool = False,
    *,
    rcond: ArrayLike | None = None,
    accuracy: Accuracy = "high",
) -> jax.Array:
    """`jax.numpy.linalg.pinv`, rounded once; for float64 only at "highest".

    Without a cut-off, it keeps the rank that `lstsq` does.

    Examples:
        >>> import safenum.numpy as jnp
        >>> years = jnp.arange(2000.0, 2025)
        >>> (jnp.linalg.pinv(jnp.vander(years, 2)) @ (2 * years - 3000)).round(1).tolist()
        [2.0, -3000.0]
    """
    goal = solvers.goal_of(accuracy, jax_call().dtype)
    if goal is None or rtol is not None or rcond is not None or 0 in jnp.shape(a):
        return rounded_once(accuracy, in_range.pinv)
    if not goal.always_refines:  # like the other factorizations, it takes no extra steps by default
        goal = goal._replace(residuals=levels.WORKING)
    return by_formula(levels.WIDEST, least_squares.pinv, goal=goal)


@like_jax(jnp.linalg.matrix_rank, "M", named_or_arrays=("rtol", "tol"), counts=True)
def matrix_rank(
    M: ArrayLike,
    rtol: ArrayLike | None = None,
    *,
    hermitian: bool = False,
    tol: ArrayLike | None = None,
    accuracy: Accuracy = "high",
) -> jax.Array:
    """The rank that `lstsq` and `pinv` keep. With a cut-off, it is `jax.numpy.linalg.matrix_rank`.

    Examples:
        >>> import safenum.numpy as jnp
        >>> int(jnp.linalg.matrix_rank(jnp.vander(jnp.arange(2000.0, 2025), 2)))  # 1 in JAX
        2
    """
    call, shape = jax_call(), jnp.shape(M)
    if rtol is not None or tol is not None or len(shape) < 2 or 0 in shape:
        return call.run()
    if (goal := solvers.goal_of(accuracy, jax.eval_shape(jnp.sqrt, M).dtype)) is None:
        return call.run()
    kernel = Formula(least_squares.matrix_rank, hermitian=hermitian, goal=goal)
    like = call.result.update(dtype=np.dtype(np.int32))  # which every platform has
    return by_kernel(kernel, [lax.stop_gradient(M)], levels.WIDEST, like).astype(call.dtype)


@like_jax(jnp.linalg.matrix_power, "a")
def matrix_power(a: ArrayLike, n: int, *, accuracy: Accuracy = "high") -> jax.Array:
    """`jax.numpy.linalg.matrix_power`, rounded once; for float64 only at `"highest"`."""
    return rounded_once(accuracy, in_range.matrix_power)


@like_jax(jnp.linalg.tensorsolve, "a", "b")
def tensorsolve(
    a: ArrayLike, b: ArrayLike, axes: tuple[int, ...] | None = None, *, accuracy: Accuracy = "high"
) -> jax.Array:
    """`solve`, with the leading axes of `a` as rows and the others as columns."""
    if axes is not None:
        a = jnp.moveaxis(a, axes, tuple(range(-len(axes), 0)))
    b = jnp.ravel(b)
    x = solvers.solve(jnp.reshape(a, (b.size, b.size)), b, accuracy=accuracy)
    return x.reshape(jax_call().result.shape)


@like_jax(jnp.linalg.tensorinv, "a")
def tensorinv(a: ArrayLike, ind: int = 2, *, accuracy: Accuracy = "high") -> jax.Array:
    """`inv`, with the first `ind` axes of `a` as rows and the others as columns."""
    n = math.prod(jnp.shape(a)[:ind])
    return solvers.inv(jnp.reshape(a, (n, n)), accuracy=accuracy).reshape(jax_call().result.shape)
