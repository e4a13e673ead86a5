"""The softmax family. See `docs/softmax.md`."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from safenum._api.like_jax import by_formula, jax_call, like_jax
from safenum._api.public import signature_of
from safenum._api.reductions.sums import Axis, axes_of
from safenum._arithmetic import levels
from safenum._arithmetic.levels import Accuracy
from safenum._kernels import softmax as kernels

__all__ = ["log_softmax", "logsumexp", "softmax", "standardize"]


def _along_rows(function: Any, x: Any, axis: Axis, accuracy: Accuracy, **options: Any) -> Any:
    """Complex input has no largest term to keep apart, and gets JAX's formula."""
    bits = jnp.finfo(jax_call().dtype).bits
    if any(map(jnp.iscomplexobj, jax_call().traced.values())):
        return by_formula(levels.UP_TO_FLOAT64[accuracy])
    # Softmax uses its powers twice, and a fused sum would make the CPU store them in float64.
    wide = levels.SOFTMAX if options.get("of_rows") is kernels.softmax else levels.LOG_SOFTMAX
    level = (levels.SOFTMAX_16_BIT if bits <= 16 else wide)[accuracy]
    rows = kernels.Rows(axes_of(x, axis), 0 if level is levels.PLAIN else bits)
    return by_formula(level, function, axis=rows, **options)


@like_jax(jax.nn.softmax, "x", "where")
def softmax(
    x: ArrayLike,
    axis: Axis = -1,
    where: ArrayLike | None = None,
    initial: Any = None,
    *,
    accuracy: Accuracy = "high",
) -> jax.Array:
    """`jax.nn.softmax`, rounded once up to 32 bits. A masked entry has the gradient 0."""
    return _along_rows(kernels.masked, x, axis, accuracy, of_rows=kernels.softmax, fill=0)


@like_jax(jax.nn.log_softmax, "x", "where")
@signature_of(softmax)
def log_softmax(x: ArrayLike, axis: Axis, accuracy: Accuracy, **_: Any) -> jax.Array:
    """`jax.nn.log_softmax`, accurate for the largest entry too, whose result may be tiny."""
    return _along_rows(
        kernels.masked, x, axis, accuracy, of_rows=kernels.log_softmax, fill=-jnp.inf
    )


@like_jax(jax.nn.logsumexp, "a", "b", "where")
def logsumexp(
    a: Any,
    axis: Axis = None,
    b: ArrayLike | None = None,
    keepdims: bool = False,
    return_sign: bool = False,
    where: ArrayLike | None = None,
    *,
    accuracy: Accuracy = "high",
) -> Any:
    """`jax.nn.logsumexp`, in which terms far below the largest still count.

    Examples:
        >>> import jax.numpy as jnp, safenum.nn
        >>> f"{safenum.nn.logsumexp(jnp.array([0.0, -20])):.3g}"
        '2.06e-09'
    """
    terms = jnp.broadcast_arrays(*jax_call().traced.values())[0]
    return _along_rows(kernels.logsumexp_and_sign, terms, axis, accuracy)


def _standardize(
    x: Any, axis: Axis = -1, epsilon: Any = 1e-5, where: Any = None, **_: Any
) -> jax.Array:
    return kernels.standardize(x, axes_of(x, axis), epsilon, where)


@like_jax(jax.nn.standardize, "x", "mean", "variance", "where")
def standardize(
    x: Any,
    axis: Axis = -1,
    mean: ArrayLike | None = None,
    variance: ArrayLike | None = None,
    epsilon: ArrayLike = 1e-5,
    where: ArrayLike | None = None,
    *,
    algorithm: str = "fast",
    accuracy: Accuracy = "high",
) -> jax.Array:
    """`jax.nn.standardize`, in two passes and rounded once, with no early overflow."""
    is_plain = mean is None and variance is None and not jnp.iscomplexobj(x)
    return by_formula(levels.ROUNDED_ONCE[accuracy], _standardize if is_plain else None)
