"""Scatters that do not add, and those of a few updates into a large table."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Jaxpr, JaxprEqn

from safenum._arithmetic.sums.digits import length_bits
from safenum._arithmetic.sums.groups import scatter_names
from safenum._compat.compiler import barrier, repeat
from safenum._compat.jaxprs import avals_of
from safenum._compat.sharding import zeros_like
from safenum._compat.tuning import ELEMENTS_FOR_EACH_UPDATE
from safenum._tracing.target import Target

_METHODS = {"add": "add", "sub": "subtract", "mul": "multiply", "min": "min", "max": "max"}
METHODS = {name: x for operation, x in _METHODS.items() for name in scatter_names(operation)}


def _scatter_add(indices: Array, params: dict[str, Any]) -> Callable[[Array, Array], Array]:
    options = {name: params[name] for name in ("dimension_numbers", "mode")}
    return lambda start, x: lax.scatter_add(start, indices, x, **options)


def _targets(start: Array, indices: Array, x: Array, params: dict[str, Any]) -> Array:
    """For each update, its element's place in the flat `start`. Those dropped get its size."""
    zeros, updates = zeros_like(start, np.int32), zeros_like(x, np.int32)
    numbers = zeros + (lax.iota(np.int32, start.size) - start.size).reshape(start.shape)
    add = partial(_scatter_add(indices, params), zeros)
    return jax.linear_transpose(add, updates)(numbers)[0].ravel() + start.size


def has_few_updates(target: Target, equation: JaxprEqn) -> bool:
    """Whether a scatter is best done by sorting its updates. That would gather a sharded table."""
    table, _, updates = (aval.size for aval in avals_of(equation.invars))
    is_served = isinstance(table, int) and isinstance(updates, int) and not target.spans_devices
    return is_served and 0 < updates * ELEMENTS_FOR_EACH_UPDATE <= table < 2**31


def in_few_places(
    name: str, start: Array, indices: Array, x: Array, run: Any = None, **params: Any
) -> tuple[Array, Array]:
    """The scatter, by `run` on a table of just the elements that it touches; and that table."""
    places, slots = _targets(start, indices, x, params), lax.iota(np.int32, x.size)
    if indices.size > indices.shape[-1]:
        places, slots = jnp.unique(places, False, True, size=x.size, fill_value=start.size)

    def scatter(table: Array, slots: Array, x: Array) -> Array:
        return getattr(table.at[slots], METHODS[name])(x)

    at = start.ravel().at[places]
    table = (partial(run, scatter) if run else scatter)(
        at.get(mode="clip"), slots.ravel(), x.ravel()
    )
    table = barrier(table)  # fused with the update, one word of a pair would copy the other's table
    return at.set(table, mode="drop", unique_indices=True).reshape(start.shape), table


def combined(
    combine: Callable[..., Array], start: Array, indices: Array, x: Array, **params: Any
) -> Array:
    """The updates are sorted by their targets. The last prefix of each run is all of it."""
    targets, x = lax.sort((_targets(start, indices, x, params), x.ravel()), num_keys=1)
    places = lax.iota(np.int32, x.size)

    def step(i: Array, x: Array) -> Array:
        is_in_run = (places >= 1 << i) & (jnp.roll(targets, 1 << i) == targets)
        return jnp.where(is_in_run, combine(jnp.roll(x, 1 << i), x), x)

    x = repeat(length_bits(x.size), step, x)
    at = start.ravel().at[jnp.where(targets != jnp.append(targets[1:], -1), targets, start.size)]
    return at.set(combine(at.get(mode="clip"), x), mode="drop").reshape(start.shape)


def applied(start: Array, indices: Array, x: Array, *, update_jaxpr: Jaxpr, **params: Any) -> Array:
    """For `x.at[i].apply(f)`. The updates only count how often each element gets `f`."""
    counts = _scatter_add(indices, params)(*(jnp.ones_like(y, np.int32) for y in (start, x))) - 1
    apply = jax.vmap(partial(jax.core.eval_jaxpr, update_jaxpr, params["update_consts"]))

    def step(i: Array, y: Array) -> Array:
        return jnp.where(i < counts, apply(y.ravel(), y.ravel())[0].reshape(y.shape), y)

    return lax.fori_loop(0, counts.max(), step, start)
