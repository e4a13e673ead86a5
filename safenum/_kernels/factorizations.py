"""Where JAX's matrix functions need more than a wider type. See `docs/factorizations.md`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.linalg
import numpy as np
from jax import lax

from safenum._arithmetic.formulas.marks import in_one_word
from safenum._compat.sharding import zeros_like
from safenum._kernels.in_range import Scaled
from safenum._kernels.singular import unknown_at_ties
from safenum._numbers.tables import is_for_pairs
from safenum._programs.kinds import MENDS_TIES
from safenum._tracing.dtypes import FLOAT32, with_parts

# Up to this 1-norm, JAX's Pade approximants meet their type's precision (Higham, 2005).
_PADE_LIMIT, _PADE_LIMIT_OF_DOUBLES = 3.925724783138660, 5.371920351148152
_TAYLOR_TERMS = 48  # at that norm, the first one left out is below 2^-110


def cholesky(a: jax.Array, factor: Callable[..., jax.Array], **options: Any) -> jax.Array:
    """`factor(a)`, or JAX's factor for a matrix that only its roundings make positive definite."""
    fixed = lax.stop_gradient(a)
    is_found = jnp.isfinite(factor(fixed, **options)).all((-2, -1), keepdims=True)
    # Each `where` of `a` keeps the NaNs of an unused factor out of the gradient.
    wide = factor(jnp.where(is_found, a, fixed), **options)

    def mixed() -> jax.Array:
        narrow, plain = jnp.where(is_found, fixed, a), partial(factor, **options)
        if is_for_pairs():
            return jnp.where(is_found, wide, in_one_word(plain, narrow))
        narrow = narrow.astype(with_parts(a.dtype, FLOAT32))
        return jnp.where(is_found, wide, plain(narrow).astype(a.dtype))

    return lax.cond(is_found.all(), lambda: wide, mixed)


def eigh(
    a: jax.Array, factor: Callable[..., Any], eps: float, b: Any = None, **options: Any
) -> Any:
    """`factor(a)`, by the same steps as its derivative, so that the two share one factorization.

    JAX's derivative symmetrizes the matrix a second time, which hides from XLA that it is the same.
    """
    matrices, plain = (a,) if b is None else (a, b), partial(factor, **options)
    with_tangent = partial(jax.jvp, plain)
    value = jax.custom_jvp(lambda *xs: with_tangent(xs, xs)[0])
    value.defjvp(with_tangent)
    results = (value if options.get("symmetrize_input", True) else plain)(*matrices)
    return results if MENDS_TIES.get() else unknown_at_ties(results, a, eps, False)


def svd(a: jax.Array, factor: Callable[..., Any], eps: float, **options: Any) -> Any:
    """`factor(a)`, reduced where that is the same. Full factors take room, even if unwanted."""
    is_same = a.shape[-2] == a.shape[-1] or not options.get("compute_uv", True)
    results = factor(a, **(options | {"full_matrices": False} if is_same else options))
    return results if MENDS_TIES.get() else unknown_at_ties(results, a, eps, True)


def _taylor(a: jax.Array) -> jax.Array:
    """Pade's approximants have only the precision of a double."""
    identity = jnp.eye(a.shape[0], dtype=a.dtype) + 0 * a
    steps = jnp.arange(_TAYLOR_TERMS, 0, -1).astype(a.dtype)
    return lax.scan(lambda y, k: (identity + a @ y / k, None), identity, steps)[0]


def expm(
    A: jax.Array, is_double: bool, upper_triangular: bool = False, max_squarings: int = 16
) -> jax.Array:
    """Scaling and squaring (Higham, 2005). It is NaN for the same norms as JAX's.

    JAX rounds the number of halvings down, which leaves twice the norm that its approximant is
    good for. That costs half the digits even in float64, so this halves once more.
    """
    too_large = (_PADE_LIMIT_OF_DOUBLES if is_double else _PADE_LIMIT) * 2.0 ** (max_squarings + 1)

    def of_matrix(a: jax.Array) -> jax.Array:
        norm = jnp.abs(lax.stop_gradient(a)).sum(0).max(initial=0)
        halvings = jnp.maximum(0, jnp.floor(jnp.log2(norm / _PADE_LIMIT)) + 1)
        pade = partial(jax.scipy.linalg.expm, upper_triangular=upper_triangular, max_squarings=0)
        root = (_taylor if is_for_pairs() else pade)(a * 0.5**halvings)

        def square(y: Scaled, i: jax.Array) -> tuple[Scaled, None]:
            return lax.cond(i < halvings, lambda: y.times(y), lambda: y), None

        start = Scaled(root, zeros_like(norm, np.int32) if is_for_pairs() and is_double else None)
        y = lax.scan(square, start, jnp.arange(max_squarings + 1 + is_double))[0].value()
        return jnp.where(norm >= too_large, jnp.nan, y)

    return jnp.vectorize(of_matrix, signature="(n,n)->(n,n)")(A)
