"""Linear systems, determinants and least squares. See `docs/solvers.md`."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from safenum._api.arguments import array_like
from safenum._api.like_jax import by_formula, by_kernel, jax_call, like_jax
from safenum._arithmetic import levels
from safenum._arithmetic.levels import Accuracy
from safenum._kernels import in_range
from safenum._kernels.linalg import least_squares, solve as square
from safenum._kernels.linalg.refinement import Goal
from safenum._tracing.dtypes import is_double
from safenum._tracing.kernel import Formula

__all__ = ["det", "inv", "lstsq", "slogdet", "solve"]


def goal_of(accuracy: Accuracy, dtype: np.dtype) -> Goal | None:
    """None asks for JAX's function."""
    residuals = levels.RESIDUAL[accuracy]
    return None if residuals is levels.WORKING else Goal(residuals, jnp.finfo(dtype).bits)


def refined(function: Any, accuracy: Accuracy, **options: Any) -> Any:
    """By our solver, or at "fast" by JAX's."""
    if (goal := goal_of(accuracy, jax_call().dtype)) is None:
        return by_formula(levels.WORKING)
    return by_formula(levels.WIDEST, function, goal=goal, **options)


def by_factors(accuracy: Accuracy, scaling: Any, function: Any = None, **options: Any) -> Any:
    """JAX's function or a stand-in. In pairs, `scaling` keeps it clear of the range's ends."""
    call = jax_call()
    level = levels.for_factors(accuracy, call.dtype)
    is_empty = any(0 in jnp.shape(x) for x in call.traced.values())
    if level is levels.lazy_pairs and scaling is not None and not is_empty:
        return by_formula(level, scaling, run=function or call.function, **options)
    return by_formula(level, function, **options)


def _unless_singular(function: Any, accuracy: Accuracy) -> jax.Array:
    """Float64 could find a pivot where JAX finds none, or the other way round."""
    x = refined(function, accuracy)
    if levels.RESIDUAL[accuracy] is levels.WORKING or is_double(x.dtype):
        return x
    is_found = jnp.isfinite(x)
    return lax.cond(
        is_found.all(), lambda: x, lambda: jnp.where(is_found, x, by_formula(levels.WORKING))
    )


@like_jax(jnp.linalg.solve, "a", "b")
def solve(a: ArrayLike, b: ArrayLike, *, accuracy: Accuracy = "high") -> jax.Array:
    """`jax.numpy.linalg.solve`, within 1 ulp of the exact solution unless `a` is nearly singular.

    Examples:
        >>> import safenum.numpy as jnp
        >>> a = jnp.vander(jnp.arange(1.0, 9))
        >>> set(jnp.linalg.solve(a, a.sum(1)).tolist())
        {1.0}
    """
    return _unless_singular(square.solve, accuracy)


@like_jax(jnp.linalg.inv, "a")
def inv(a: ArrayLike, *, accuracy: Accuracy = "high") -> jax.Array:
    """`solve` for the columns of the identity."""
    return _unless_singular(square.inverse, accuracy)


@like_jax(jnp.linalg.det, "a")
def det(a: ArrayLike, *, accuracy: Accuracy = "high") -> jax.Array:
    """`jax.numpy.linalg.det`, rounded once; for float64 only at `"highest"`."""
    return by_factors(accuracy, in_range.det)


@like_jax(jnp.linalg.slogdet, "a")
def slogdet(a: ArrayLike, *, method: str | None = None, accuracy: Accuracy = "high") -> Any:
    """`jax.numpy.linalg.slogdet`, rounded once; for float64 only at `"highest"`."""
    return by_factors(accuracy, in_range.slogdet)


def lstsq(
    a: ArrayLike,
    b: ArrayLike,
    rcond: float | None = None,
    *,
    numpy_resid: bool = False,
    accuracy: Accuracy = "high",
) -> tuple[jax.Array, jax.Array, jax.Array, jax.Array]:
    """`jax.numpy.linalg.lstsq`, within 4 ulp of the exact solution unless `a` is nearly singular.

    Without `rcond`, it drops only columns that are dependent up to their rounding, whatever their
    scales and the number of rows. A given `rcond` means what it means in JAX, and so does none at
    `accuracy="fast"`.

    Examples:
        >>> import safenum.numpy as jnp
        >>> years = jnp.arange(2000.0, 2025)
        >>> jnp.linalg.lstsq(jnp.vander(years, 2), 2 * years - 3000)[0].tolist()
        [2.0, -3000.0]
    """
    x, squares, rank, sizes = _lstsq(a, b, rcond, accuracy)
    m, n = np.shape(array_like(a))
    return x, jnp.asarray([]) if numpy_resid and (m <= n or rank < n) else squares, rank, sizes


@like_jax(jnp.linalg.lstsq, "a", "b")
def _lstsq(a: Any, b: Any, rcond: Any = None, accuracy: Accuracy = "high") -> Any:
    if a.size == 0:
        return jax_call().run()
    eps = float(jnp.finfo(jax_call().dtype).eps)
    x, _, *rest = refined(least_squares.lstsq, accuracy, eps=eps)
    # Taken from x, so that the solver is compiled only once.
    level = levels.MATRIX_PRODUCT[accuracy] if b.ndim > 1 else levels.ROUNDED_ONCE[accuracy]
    kernel = Formula(least_squares.squared_residuals)
    return x, by_kernel(kernel, (a, b, x), level, jax_call().result[1]), *rest
