"""How a scatter or a collective gathers its terms into sums."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn

from safenum._arithmetic.sums import digits
from safenum._numbers.pair import ZERO_EXPONENT


def scatter_names(*operations: str) -> list[str]:
    """Of the primitives, as old and new versions of JAX spell them."""
    return [f"scatter{dash}{operation}" for dash in "-_" for operation in operations]


SCATTERS = scatter_names("add")
PSUMS = ("psum", "psum2", "psum_invariant")


def scattered(
    like: jax.Array, indices: Any, terms: jax.Array, options: dict[str, Any]
) -> digits.Groups:
    def total(x: jax.Array) -> jax.Array:
        return lax.scatter_add(jnp.zeros_like(like, x.dtype), indices, x, **options)

    def largest(x: jax.Array) -> jax.Array:
        """In int32, for which a GPU has an atomic maximum."""
        none = jnp.full_like(like, ZERO_EXPONENT, np.int32)
        return lax.scatter_max(none, indices, x.astype(np.int32), **options).astype(x.dtype)

    size = math.prod(indices.shape[:-1])
    return digits.Groups(total, largest, lambda y: spread(y, indices, terms, options), size)


def scatter_options(equation: JaxprEqn) -> dict[str, Any]:
    names = ("dimension_numbers", "indices_are_sorted", "unique_indices", "mode")
    return {name: equation.params[name] for name in names}


def spread(table: jax.Array, indices: Any, terms: jax.Array, options: dict[str, Any]) -> jax.Array:
    """For each of the terms, the element of the table that it is scattered to, or else 0."""
    floats = table.astype(terms.dtype)
    scatter = partial(lax.scatter_add, jnp.zeros_like(floats), indices, **options)
    return jax.linear_transpose(scatter, terms)(floats)[0].astype(table.dtype)


def array_axes(collective: JaxprEqn) -> list[int]:
    """The axes that it reduces in the array, and not in a mesh. `vmap` turns a name into one."""
    return [int(axis) for axis in collective.params["axes"] if isinstance(axis, int | np.integer)]


def across_devices(psum: JaxprEqn, shape: tuple[Any, ...]) -> digits.Groups:
    axes, own = psum.params["axes"], array_axes(psum)
    total, largest = (
        partial(op, axis_name=axes, axis_index_groups=psum.params.get("axis_index_groups"))
        for op in (lax.psum, lax.pmax)
    )
    devices = lax.psum(1, [axis for axis in axes if axis not in own])
    size = devices * math.prod(shape[axis] for axis in own)
    return digits.Groups(total, largest, partial(jnp.expand_dims, axis=own), size)
