"""The samplers that are made from gamma variables. `method=` is accepted, and changes nothing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from safenum._api.public import signature_of
from safenum._api.random.sampling import check_method, draw_with, parameter, sample_shape
from safenum._arithmetic import levels
from safenum._kernels.random import gamma as core
from safenum._kernels.random.clamp import nearest_within, predecessor, within
from safenum._kernels.random.continuous import is_finite_nonnegative, least_sample
from safenum._kernels.random.threefry import Words
from safenum._tracing.kernel import Formula, Traits
from safenum._tracing.primitive import evaluate

__all__ = ["beta", "chisquare", "dirichlet", "gamma", "loggamma", "t"]

_OF_A = "a must be finite and not negative", is_finite_nonnegative


def _in_float64(function: Callable[..., jax.Array], words: Words, *shapes: jax.Array) -> jax.Array:
    work = shapes[0].dtype
    kernel = Formula(function, Traits(indices=2), acceptance_dtype=work)
    return evaluate(kernel, *words, *shapes, level=levels.PLAIN_64, dtype=work)


def _positive(function: Any, words: Words, a: jax.Array, dtype: np.dtype) -> jax.Array:
    return within(_in_float64(function, words, a), least_sample(a), dtype)


# Made once, since they are static arguments of `jit`.
_gamma = partial(_positive, core.gamma)
_chisquare = partial(_positive, core.chisquare)
_dirichlet = partial(_positive, core.dirichlet)


def _loggamma(words: Words, a: jax.Array, dtype: np.dtype) -> jax.Array:
    x = _in_float64(core.loggamma, words, a)
    return jnp.where(a == 0, np.array(-np.inf).astype(dtype), within(x, -np.inf, dtype))


def _beta(words: Words, a: jax.Array, b: jax.Array, dtype: np.dtype) -> jax.Array:
    most = jnp.where(b > 0, predecessor(jnp.ones_like(b)), 1)
    return nearest_within(_in_float64(core.beta, words, a, b), least_sample(a), most, dtype)


def _t(words: Words, df: jax.Array, dtype: np.dtype) -> jax.Array:
    return within(_in_float64(core.t, words, df), -np.inf, dtype)


def gamma(
    key: ArrayLike,
    a: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    method: str = "exact",
    out_sharding: Any = None,
) -> jax.Array:
    """Gamma samples of shape `a` and scale 1, kept positive, with the implicit gradient in `a`.

    Examples:
        >>> import jax, safenum
        >>> round(float(safenum.random.gamma(jax.random.key(0), 2.5, (10**5,)).mean()), 1)
        2.5
    """
    check_method(method)
    return draw_with(_gamma, key, shape, dtype, out_sharding, _OF_A, a=a)


@signature_of(gamma)
def loggamma(method: str, **given: Any) -> jax.Array:
    """The logarithms of `gamma`'s samples, also where those underflow."""
    check_method(method)
    return draw_with(_loggamma, rule=_OF_A, **given)


def chisquare(
    key: ArrayLike,
    df: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    method: str = "exact",
    out_sharding: Any = None,
) -> jax.Array:
    """Twice `gamma`'s samples for the shape df / 2."""
    check_method(method)
    rule = "df must be finite and not negative", is_finite_nonnegative
    return draw_with(_chisquare, key, shape, dtype, out_sharding, rule, df=df)


def beta(
    key: ArrayLike,
    a: ArrayLike,
    b: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    method: str = "exact",
    out_sharding: Any = None,
) -> jax.Array:
    """Beta samples, kept inside (0, 1)."""
    check_method(method)
    rule = (
        "a and b must be finite, not negative and not both 0",
        lambda a, b: is_finite_nonnegative(a) & is_finite_nonnegative(b) & (a + b > 0),
    )
    return draw_with(_beta, key, shape, dtype, out_sharding, rule, a=a, b=b)


def dirichlet(
    key: ArrayLike,
    alpha: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> jax.Array:
    """`gamma`'s samples over their sum along the last axis of `alpha`, kept positive."""
    alpha = parameter("alpha", alpha)
    if not np.ndim(alpha):
        raise ValueError("alpha must have at least one axis, got a scalar.")
    shape = (*sample_shape(shape, np.shape(alpha)[:-1]), np.shape(alpha)[-1])
    rule = "alpha must be finite and not negative", is_finite_nonnegative
    return draw_with(_dirichlet, key, shape, dtype, out_sharding, rule, alpha=alpha)


def t(
    key: ArrayLike,
    df: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> jax.Array:
    """Samples of Student's t distribution, kept finite."""
    rule = "df must be positive", lambda df: df > 0
    return draw_with(_t, key, shape, dtype, out_sharding, rule, df=df)
