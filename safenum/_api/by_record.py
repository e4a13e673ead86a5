"""What the special functions and the distributions do with their arguments."""

from __future__ import annotations

import re
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from safenum._api.arguments import array_like
from safenum._arithmetic import levels
from safenum._arithmetic.levels import Accuracy
from safenum._arithmetic.special.primitive import special
from safenum._compat.jaxprs import any_promotion
from safenum._compat.sharding import aval_of, keeping_marks
from safenum._guards.debugging import always_jit, is_float, show_nans, show_to_checks
from safenum._programs.kinds import DROP_IN, marked
from safenum._tracing.kernel import Formula, Traits
from safenum._tracing.primitive import evaluate

# JAX's results of these are not weakly typed even if all the arguments are.
_NEVER_WEAK = re.compile(
    r"hyp.*|iv|.*inv|(chi2|beta|t|nbinom)\..*|gamma\.(log)?[pc]df|poisson\.cdf"
)


def by_record(name: str, accuracy: Accuracy, *arguments: ArrayLike) -> jax.Array:
    return _evaluated(name, accuracy, *map(array_like, arguments))


@marked(DROP_IN)
@always_jit(static_argnums=(0, 1))
def _evaluated(name: str, accuracy: Accuracy, *arguments: ArrayLike) -> jax.Array:
    return keeping_marks(partial(_bound, name, accuracy), *map(jnp.asarray, arguments))


def _bound(name: str, accuracy: Accuracy, *xs: jax.Array) -> jax.Array:
    """The type of the result is JAX's. An integer is not rounded to that first."""
    if any(map(jnp.iscomplexobj, xs)):
        raise ValueError("it does not support complex-valued inputs.")
    jnp.result_type(float, *filter(is_float, xs))  # strict promotion lets counts and orders pass
    with any_promotion():
        like = show_to_checks(lambda *xs: jnp.arctan(sum(map(jnp.zeros_like, xs[1:]), xs[0])), *xs)
    spread = Formula(_broadcast_like, Traits(indices=1, linear=True, only_moves=True))

    def operand(x: jax.Array) -> jax.Array:
        """The gradient of a parameter that many points share is a long sum."""
        if not is_float(x):
            return _broadcast_like(like, x)
        x, level = x.astype(like.dtype), levels.SHARED_PARAMETER[accuracy]
        mask = jnp.zeros_like(like, bool)
        return (
            x
            if aval_of(x) == aval_of(like)
            else evaluate(spread, mask, x, level=level, dtype=x.dtype)
        )

    is_weak = aval_of(like).weak_type and not _NEVER_WEAK.fullmatch(name)
    types: Any = {"dtype": like.dtype, "weak_type": is_weak}
    return show_nans(
        special(name, *map(operand, xs), level=levels.SPECIAL_LEVELS[accuracy], **types)
    )


def _broadcast_like(like: jax.Array, x: jax.Array) -> jax.Array:
    """With the shape and the sharding of `like`."""
    return jnp.where(jnp.zeros_like(like, bool), jnp.zeros((), x.dtype), x)
