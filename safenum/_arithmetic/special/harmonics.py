"""Spherical harmonics. JAX takes the sine from the cosine, which fails at and beside a pole."""

from __future__ import annotations

import jax.numpy as jnp
import numpy as np
from jax import Array, lax


def sph_harm_y(
    n: Array, m: Array, theta: Array, phi: Array, diff_n: int | None, n_max: int
) -> Array:
    """By the recurrences of the normalised Legendre functions, in the order and the degree."""
    if diff_n is not None:
        raise NotImplementedError("safenum: sph_harm_y takes no diff_n. Use jax.jacfwd.")
    dtype = jnp.result_type(float)  # as in JAX
    n, m, theta, phi = (x.astype(dtype) for x in jnp.broadcast_arrays(n, m, theta, phi))
    sine, cosine = jnp.sin(theta), jnp.cos(theta)
    sine = jnp.where((sine < 0) != (m < 0), sine, -sine)

    def step(state: tuple[Array, Array], k: Array) -> tuple[tuple[Array, Array], None]:
        before, last = state
        is_diagonal = k <= abs(m)
        below = jnp.where(is_diagonal, 1, k * k - m * m)
        older = jnp.maximum((k - 1) ** 2 - m * m, 0) / abs(4 * (k - 1) ** 2 - 1)
        new = jnp.sqrt((4 * k * k - 1) / below) * (cosine * last - jnp.sqrt(older) * before)
        new = jnp.where(is_diagonal, jnp.sqrt(1 + 0.5 / k) * sine * last, new)
        return (last, jnp.where(k <= n, new, last)), None

    start = 0 * sine, 0 * sine + 0.5 / jnp.sqrt(jnp.asarray(np.pi, dtype))
    y = lax.scan(step, start, jnp.arange(1, n_max + 1, dtype=dtype))[0][1]
    y = jnp.where(n > n_max, np.nan, jnp.where(abs(m) > n, 0, y))
    return lax.complex(y * jnp.cos(m * phi), y * jnp.sin(m * phi))
