"""Stands in for `jax.random`. Names that are not defined here are JAX's own.

Samples differ from `jax.random`'s for the same key. See `docs/random.md`.
"""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction
from functools import partial
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike, DTypeLike

from safenum._faces.arguments import requested_dtype, single_key, static_shape, uint32_bits
from safenum._faces.forward import forward
from safenum._guards.sharding import partitioned_by_compiler
from safenum._kernels.quantile import normal_quantile
from safenum._kernels.threefry import Purpose, random_words, stream_keys


def normal(
    key: ArrayLike,
    shape: Sequence[int] = (),
    dtype: DTypeLike | None = None,
    *,
    mode: str | None = None,
    out_sharding: Any = None,
) -> jax.Array:
    """Standard normal samples, each the quantile of 64 random bits: see `normal_from_bits`.

    A complex sample has independent parts of variance 1/2. `mode` is accepted as in JAX, and
    changes nothing.
    """
    name = "safenum.random.normal"
    if mode not in (None, "low", "high", "highest"):
        raise ValueError(f'{name}: invalid mode {mode!r}; it should be "low", "high" or "highest".')
    granted = requested_dtype(name, float if dtype is None else dtype)
    if not jnp.issubdtype(granted, jnp.inexact):
        raise ValueError(f"{name}: dtype must be a float or complex dtype, got {granted}.")
    return _normal(single_key(name, key), static_shape(name, shape), granted, out_sharding)


@partial(jax.jit, static_argnums=(1, 2, 3))
def _normal(key: jax.Array, shape: tuple[int, ...], dtype: np.dtype, sharding: Any) -> jax.Array:
    def draw(streams: Any) -> jax.Array:
        real, variance = jnp.finfo(dtype).dtype, Fraction(1, len(streams))
        parts = [normal_quantile(*random_words(s, shape), real, variance) for s in streams]
        return lax.complex(*parts) if dtype.kind == "c" else parts[0]

    streams = stream_keys(key, Purpose.SAMPLING, 2 if dtype.kind == "c" else 1)
    return partitioned_by_compiler(draw, sharding)(streams)


def normal_from_bits(bits: ArrayLike, dtype: DTypeLike = float) -> jax.Array:
    """The normal quantile of (k + 1/2) / 2^64, for k = 2^32 bits[..., 0] + bits[..., 1].

    Within 4 ulp in float32 and float64, and 0.51 ulp in narrower types. Complementing the bits
    negates the value exactly. The extremes are -9.155 and 9.155, and no bits give Inf or NaN.

    Examples:
        >>> import numpy as np, safenum
        >>> round(float(safenum.random.normal_from_bits(np.zeros(2, np.uint32), np.float32)), 3)
        -9.155
    """
    name = "safenum.random.normal_from_bits"
    words = uint32_bits(name, bits)
    if words.shape[-1:] != (2,):
        raise ValueError(
            f"{name}: bits must have a last axis of length 2, for the high and low words, "
            f"got shape {words.shape}."
        )
    granted = requested_dtype(name, dtype)
    if not jnp.issubdtype(granted, jnp.floating):
        raise ValueError(f"{name}: dtype must be a real float dtype, got {granted}.")
    return _normal_from_bits(words, granted)


@partial(jax.jit, static_argnums=1)
def _normal_from_bits(bits: jax.Array, dtype: np.dtype) -> jax.Array:
    return normal_quantile(bits[..., 0], bits[..., 1], dtype)


if TYPE_CHECKING:
    from jax.random import *  # type: ignore[assignment]  # noqa: F403
else:
    forward(globals(), jax.random, own=["normal_from_bits"])
