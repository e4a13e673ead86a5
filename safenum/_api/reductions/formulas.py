"""Siblings of `sum` and `dot` by JAX's own formulas, rounded once. See `docs/reductions.md`."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike, DTypeLike

from safenum._api.like_jax import by_formula, jax_call, like_jax
from safenum._api.public import signature_of
from safenum._api.reductions import sums
from safenum._api.reductions.sums import Axis
from safenum._arithmetic import levels
from safenum._arithmetic.levels import Accuracy
from safenum._arithmetic.native.rules import MOST_SAFE_FACTORS
from safenum._kernels.reductions import rewritten
from safenum._tracing.dtypes import FLOAT64

__all__ = [
    "convolve", "corrcoef", "correlate", "cov", "cross", "cumprod", "cumulative_prod", "nancumprod",
    "nanprod", "prod", "trapezoid",
]  # fmt: skip


def _product(accuracy: Accuracy, formula: Any) -> jax.Array:
    """The formula needs an exponent for the whole product, which only pairs keep to the end."""
    level = levels.ROUNDED_ONCE[accuracy]
    has_range = level is not levels.WORKING and jax_call().dtype == FLOAT64
    return by_formula(level, formula if has_range else None)


def _prefixes(axis: int | None, accuracy: Accuracy) -> jax.Array:
    level, call = levels.PREFIX_PRODUCTS[accuracy], jax_call()
    if level is levels.WORKING or call.result.shape[axis or 0] not in range(
        1, MOST_SAFE_FACTORS + 1
    ):
        return by_formula(level)
    rules = (("cumprod", rewritten.chain),)
    return by_formula(levels.TWICE, rewritten.with_rules, stock=call.function, rules=rules)


@like_jax(jnp.prod, "a", "initial", "where")
def prod(
    a: ArrayLike,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
    promote_integers: bool = True,
    *,
    accuracy: Accuracy = "high",
) -> jax.Array:
    """`jax.numpy.prod`, as if in twice the precision and rounded once, with no early overflow.

    Examples:
        >>> import safenum.numpy as jnp
        >>> float(jnp.prod(2.0 ** jnp.array([100.0, 100, -100, -100])))
        1.0
    """
    return _product(accuracy, rewritten.product)


@like_jax(jnp.nanprod, "a", "initial", "where")
@signature_of(sums.nansum)
def nanprod(accuracy: Accuracy, **_: Any) -> jax.Array:
    """`prod` of the elements that are not NaN."""
    return _product(accuracy, rewritten.product_of_numbers)


@like_jax(jnp.cumprod, "a")
@signature_of(sums.cumsum)
def cumprod(axis: int | None, accuracy: Accuracy, **_: Any) -> jax.Array:
    """`jax.numpy.cumprod`, each prefix as accurate as `prod`."""
    return _prefixes(axis, accuracy)


@like_jax(jnp.nancumprod, "a")
@signature_of(sums.cumsum)
def nancumprod(axis: int | None, accuracy: Accuracy, **_: Any) -> jax.Array:
    """`cumprod` with NaN counted as 1."""
    return _prefixes(axis, accuracy)


def _jax_cumulative_prod(
    x: Any, axis: Any = None, dtype: Any = None, include_initial: bool = False
) -> jax.Array:
    if x.ndim == 0 or (axis is None and x.ndim > 1):
        raise ValueError(f"an array of shape {x.shape} needs an axis to run along.")
    padding = [(int(include_initial and i == (axis or 0) % x.ndim), 0) for i in range(x.ndim)]
    return jnp.cumprod(jnp.pad(x, padding, constant_values=1), axis or 0, dtype)


@like_jax(getattr(jnp, "cumulative_prod", _jax_cumulative_prod), "x")
@signature_of(sums.cumulative_sum)
def cumulative_prod(axis: int | None, accuracy: Accuracy, **_: Any) -> jax.Array:
    """`cumprod` in the array API's spelling."""
    return _prefixes(axis, accuracy)


@like_jax(jnp.cov, "m", "y", "fweights", "aweights")
def cov(
    m: ArrayLike,
    y: ArrayLike | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: ArrayLike | None = None,
    aweights: ArrayLike | None = None,
    dtype: DTypeLike | None = None,
    *,
    accuracy: Accuracy = "high",
) -> jax.Array:
    """`jax.numpy.cov`, as if in twice the precision and rounded once, so it agrees with `var`."""
    return by_formula(levels.ROUNDED_ONCE[accuracy], rewritten.covariances)


@like_jax(jnp.corrcoef, "x", "y")
def corrcoef(
    x: ArrayLike,
    y: ArrayLike | None = None,
    rowvar: bool = True,
    dtype: DTypeLike | None = None,
    *,
    accuracy: Accuracy = "high",
) -> jax.Array:
    """`jax.numpy.corrcoef`, rounded once. It is finite even where `cov` overflows."""
    level = levels.ROUNDED_ONCE[accuracy]
    return by_formula(level, None if level is levels.WORKING else rewritten.correlations)


@like_jax(jnp.trapezoid, "y", "x", "dx")
def trapezoid(
    y: ArrayLike,
    x: ArrayLike | None = None,
    dx: ArrayLike = 1.0,
    axis: int = -1,
    *,
    accuracy: Accuracy = "high",
) -> jax.Array:
    """`jax.numpy.trapezoid`, as if in twice the precision and rounded once."""
    is_even = x is None and np.ndim(dx) == 0
    return by_formula(levels.ROUNDED_ONCE[accuracy], rewritten.even_trapezoid if is_even else None)


@like_jax(jnp.cross, "a", "b")
def cross(
    a: ArrayLike,
    b: ArrayLike,
    axisa: int = -1,
    axisb: int = -1,
    axisc: int = -1,
    axis: int | None = None,
    *,
    accuracy: Accuracy = "high",
) -> jax.Array:
    """`jax.numpy.cross`, rounded once, so nearly parallel vectors keep their digits."""
    return by_formula(levels.ROUNDED_ONCE[accuracy], rewritten.cross)


@like_jax(jnp.convolve, "a", "v")
def convolve(
    a: ArrayLike,
    v: ArrayLike,
    mode: str = "full",
    *,
    precision: lax.PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    accuracy: Accuracy = "high",
) -> jax.Array:
    """`jax.numpy.convolve`, with each result as accurate as a `dot`."""
    return by_formula(levels.SUM[accuracy])


@like_jax(jnp.correlate, "a", "v")
def correlate(
    a: ArrayLike,
    v: ArrayLike,
    mode: str = "valid",
    *,
    precision: lax.PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    accuracy: Accuracy = "high",
) -> jax.Array:
    """`jax.numpy.correlate`, with each result as accurate as a `dot`.

    Examples:
        >>> import safenum.numpy as jnp
        >>> jnp.correlate(jnp.array([1e8, 1, -1e8]), jnp.ones(3)).tolist()
        [1.0]
    """
    return by_formula(levels.SUM[accuracy])
