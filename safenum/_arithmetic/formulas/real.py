"""Real functions, in forms that do not cancel."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from safenum._numbers.lazy.pair import words_of
from safenum._numbers.tables import precise
from safenum._tracing.dtypes import FLOAT64


def times(x: Array, number: Any) -> Array:
    """For an mpmath number, to twice the precision of a program's constants."""
    hi, lo = words_of(number, FLOAT64, 2)
    return x * (jnp.asarray(hi) + lo)


def hypot(x: Array, y: Array) -> Array:
    large, small = jnp.maximum(abs(x), abs(y)), jnp.minimum(abs(x), abs(y))
    return large * jnp.sqrt(1 + jnp.square(small / jnp.where(large == 0, 1, large)))


def _odd(fun: Callable[[Array], Array]) -> Callable[[Array], Array]:
    def of_any_sign(x: Array) -> Array:
        y = fun(abs(x))
        return jnp.where(x < 0, -y, y)

    return of_any_sign


def _logistic(x: Array) -> Array:
    decay = jnp.exp(-abs(x))
    return jnp.where(x < 0, decay, 1) / (1 + decay)


def _rsqrt(x: Array) -> Array:
    scale = jnp.where(x < 2.0**-60, 2.0**40, 1)  # or the root's low word could underflow
    return scale / jnp.sqrt(x * (scale * scale))


def _cosine_of_asin(x: Array) -> Array:
    return jnp.sqrt((1 - x) * (1 + x))


def _over_pi(fun: Callable[..., Array]) -> Callable[..., Array]:
    return lambda *xs: times(fun(*xs), 1 / precise().pi)


def rounded(x: Array, rounding_method: int) -> Array:
    whole = jnp.floor(abs(x))
    rest, is_odd = abs(x) - whole, 2 * jnp.floor(whole * 0.5) != whole
    ties_go_up = is_odd if rounding_method == lax.RoundingMethod.TO_NEAREST_EVEN else True
    return jnp.copysign(jnp.where((rest > 0.5) | ((rest == 0.5) & ties_go_up), whole + 1, whole), x)


FUNCTIONS: dict[str, Callable[..., Array]] = {
    "sinh": _odd(lambda x: ((e := jnp.expm1(x)) + e / (e + 1)) * 0.5),
    "cosh": lambda x: ((e := jnp.exp(abs(x))) + 1 / e) * 0.5,
    "asinh": _odd(lambda x: jnp.log1p(x + x * (x / (1 + hypot(x, jnp.ones_like(x)))))),
    "acosh": lambda x: jnp.log1p(x - 1 + jnp.sqrt(x - 1) * jnp.sqrt(x + 1)),
    "atanh": _odd(lambda x: jnp.log1p(2 * x / (1 - x)) * 0.5),
    "asin": lambda x: lax.atan2(x, _cosine_of_asin(x)),
    "acos": lambda x: lax.atan2(_cosine_of_asin(x), x),
    "atan": lambda x: lax.atan2(x, jnp.ones_like(x)),
    "asinpi": _over_pi(lax.asin),
    "acospi": _over_pi(lax.acos),
    "atanpi": _over_pi(lax.atan),
    "atan2pi": _over_pi(lax.atan2),
    "logistic": _logistic,
    "exp2m1": lambda x: jnp.where(x < 1, jnp.expm1(times(x, precise().ln2)), lax.exp2(x) - 1),
    "log2p1": lambda x: times(jnp.log1p(x), 1 / precise().ln2),
    "rsqrt": _rsqrt,
}
