"""Evaluating and fitting polynomials. See `docs/solvers.md`."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from safenum._api.like_jax import by_formula, jax_call, like_jax
from safenum._api.linalg.solvers import refined
from safenum._arithmetic import levels
from safenum._arithmetic.levels import Accuracy
from safenum._kernels import polynomial
from safenum._kernels.linalg import least_squares


@like_jax(jnp.polyval, "p", "x")
def polyval(
    p: ArrayLike, x: ArrayLike, *, unroll: int | None = None, accuracy: Accuracy = "high"
) -> jax.Array:
    """`jax.numpy.polyval`, by Horner's rule as if in twice the precision, and rounded once.

    Examples:
        >>> import safenum.numpy as jnp
        >>> f"{jnp.polyval(jnp.array([1.0, -4, 6, -4, 1]), 1.01):.1e}"
        '1.0e-08'
    """
    level = levels.POLYNOMIAL[accuracy]
    bits = 0 if level is levels.WORKING else jnp.finfo(jax_call().dtype).bits
    return by_formula(level, polynomial.polyval, unroll=unroll or 16, bits=bits)


@like_jax(jnp.polyfit, "x", "y", "w")
def polyfit(
    x: Any,
    y: Any,
    deg: int,
    rcond: float | None = None,
    full: bool = False,
    w: ArrayLike | None = None,
    cov: bool | str = False,
    *,
    accuracy: Accuracy = "high",
) -> Any:
    """`jax.numpy.polyfit`, as accurate as `linalg.lstsq`. The powers of x are not rounded first."""
    return refined(least_squares.polyfit, accuracy, eps=float(jnp.finfo(jax_call().dtype).eps))
