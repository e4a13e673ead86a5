"""Derivatives that a drop-in cannot know, and that must not come out finite."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from safenum._kernels.rounding import with_tangent_of
from safenum._numbers.complex import real_parts


@jax.custom_jvp
def with_slope(slope: Array, x: Array) -> Array:
    """`x`, with its tangent multiplied by that. The slope's own derivative counts in the next."""
    return x


with_slope.defjvp(lambda xs, ts: (with_slope(*xs), xs[0] * ts[1]))


def _zero_with_curvature(curvature: Array, x: Array) -> Array:
    """0 with the slope 0, and with that second derivative in `x`."""
    zero = jnp.where(curvature == 0, 0, with_tangent_of(x, jnp.zeros_like(x)))
    return with_slope(with_slope(curvature, zero), zero)


def without_curvature(where: Array, x: Array) -> Array:
    """0 with the slope 0, and there a second derivative in `x` that is NaN."""
    return _zero_with_curvature(jnp.where(where, jnp.nan, jnp.zeros_like(x)), x)


def _weighted_sum_of_entries(a: Array) -> Array:
    """A number for each matrix, that next to no change of it leaves as it is."""
    rows, columns = (jnp.arange(n).astype(a.real.dtype) for n in a.shape[-2:])
    return (sum(real_parts(a)) / (3 + rows[:, None] * 2.5 + columns)).sum((-2, -1))


def unknown_at_ties(results: Any, a: Array, eps: float, is_svd: bool) -> Any:
    """Those of `eigh` or `svd`, which are to be rounded to a type of that `eps`.

    A derivative divides rounded cotangents by the gaps. Where those are ties it is made so large
    that it overflows in that rounding, unless nothing uses the vectors.
    """
    leaves, structure = jax.tree.flatten(results)
    w = lax.stop_gradient(next(x for x in leaves if x.ndim < a.ndim))
    noise = 2.0**-22 * eps * abs(w).max(-1, keepdims=True, initial=0)
    gaps = jnp.where(jnp.eye(w.shape[-1], dtype=bool), jnp.inf, abs(w[..., None] - w[..., None, :]))
    gaps = gaps.min(-1, initial=jnp.inf)
    gaps = jnp.minimum(gaps, w) if is_svd and a.shape[-2] != a.shape[-1] else gaps
    huge = jnp.asarray(2.0**100 if eps > 2.0**-40 else jnp.inf, w.dtype) ** 3
    places = jnp.arange(1, w.shape[-1] + 1).astype(w.dtype)  # so that no two of them cancel
    steep = jnp.where(gaps <= 2 * eps * abs(w) + noise, huge * places, 0)

    def spoiled(i: int, x: Array) -> Array:
        if x.ndim < a.ndim:  # its second derivative has the first one of the vectors in it
            curvature = jnp.where(gaps <= noise, jnp.nan, steep)
            return x - _zero_with_curvature(
                curvature, _weighted_sum_of_entries(a)[..., None] + jnp.zeros_like(w)
            )
        slope = jnp.expand_dims(1 + steep, -1 if is_svd and i == 2 else -2)
        is_full = x.shape[-2 if is_svd and i == 2 else -1] > w.shape[-1]  # and has no derivative
        return x if is_full else with_slope(slope.astype(x.dtype), x)

    return jax.tree.unflatten(structure, [spoiled(i, x) for i, x in enumerate(leaves)])
