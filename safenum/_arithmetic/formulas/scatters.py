"""Scatters that do not add."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Jaxpr

from safenum._compat.compiler import repeat


def _scatter_add(indices: Array, params: dict[str, Any]) -> Callable[[Array, Array], Array]:
    options = {name: params[name] for name in ("dimension_numbers", "mode")}
    return lambda start, x: lax.scatter_add(start, indices, x, **options)


def combined(
    combine: Callable[..., Array], start: Array, indices: Array, x: Array, **params: Any
) -> Array:
    """The updates are sorted by their targets. The last prefix of each run is all of it."""
    numbers = jnp.arange(1.0, start.size + 1).reshape(start.shape)  # 0 is for those dropped
    add = partial(_scatter_add(indices, params), jnp.zeros_like(numbers))
    targets = jax.linear_transpose(add, x.real)(numbers)[0].astype(np.int32)
    targets, x = lax.sort((targets.ravel(), x.ravel()), num_keys=1)
    places = lax.iota(np.int32, x.size)

    def step(i: Array, x: Array) -> Array:
        is_in_run = (places >= 1 << i) & (jnp.roll(targets, 1 << i) == targets)
        return jnp.where(is_in_run, combine(jnp.roll(x, 1 << i), x), x)

    x = repeat((x.size - 1).bit_length() if isinstance(x.size, int) else 31, step, x)
    is_last = (targets > 0) & (targets != jnp.append(targets[1:], 0))
    at = start.ravel().at[jnp.where(is_last, targets - 1, start.size)]
    return at.set(combine(at.get(mode="clip"), x), mode="drop").reshape(start.shape)


def applied(start: Array, indices: Array, x: Array, *, update_jaxpr: Jaxpr, **params: Any) -> Array:
    """For `x.at[i].apply(f)`. The updates only count how often each element gets `f`."""
    counts = _scatter_add(indices, params)(*(jnp.ones_like(y, np.int32) for y in (start, x))) - 1
    apply = jax.vmap(partial(jax.core.eval_jaxpr, update_jaxpr, params["update_consts"]))

    def step(i: Array, y: Array) -> Array:
        return jnp.where(i < counts, apply(y.ravel(), y.ravel())[0].reshape(y.shape), y)

    return lax.fori_loop(0, counts.max(), step, start)
