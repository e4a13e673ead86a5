"""Powers of two that keep a solver's intermediate values clear of overflow and underflow."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array, lax

from safenum._numbers.scaling import exponent_of, largest_part, times_two_to


def largest_exponent(x: Array, axis: int | None = None) -> Array:
    return exponent_of(largest_part(lax.stop_gradient(x)).max(axis, initial=0))


def excess_exponent(x: Array, axis: int | None = None) -> Array:
    """How far the largest entry lies outside the middle quarter of the exponents: mostly 0.

    It is less where taking that much off would push the smallest entries towards underflow.
    """
    sizes, reach = largest_part(lax.stop_gradient(x)), jnp.finfo(x.dtype).maxexp // 4
    largest = largest_exponent(x, axis)
    smallest = exponent_of(jnp.where(sizes > 0, sizes, jnp.inf).min(axis, initial=jnp.inf))
    excess = largest - jnp.clip(largest, -reach, reach)
    return jnp.minimum(excess, jnp.maximum((largest + smallest) // 2, 0))


def column_norms(a: Array) -> Array:
    """With 1 for a column of zeros. No square overflows or underflows."""
    exponent = largest_exponent(a, 0)
    unit = times_two_to(a, -exponent)
    squares = (unit * unit.conj()).real.sum(0)
    return jnp.where(squares == 0, 1, times_two_to(jnp.sqrt(squares + (squares == 0)), exponent))
