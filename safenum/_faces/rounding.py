"""Rounding into narrow formats."""

from __future__ import annotations

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from safenum._faces.arguments import array_like, single_key, uint32_bits
from safenum._guards.sharding import aval_of, explicit_sharding, partitioned_by_compiler
from safenum._kernels.formats import Format, format_of
from safenum._kernels.rounding import Pattern, pattern_of, round_pattern
from safenum._kernels.threefry import Purpose, random_words, stream_keys


def stochastic_round(
    key: ArrayLike, x: ArrayLike, dtype: DTypeLike = jnp.bfloat16, *, saturate: bool = False
) -> jax.Array:
    """Round each element to one of its two neighbours in `dtype`, so that its mean is unchanged.

    Representable values, NaN, Inf and -0 are kept, and subnormals are handled exactly. The
    gradient is that of a cast.

    Args:
        key: A JAX key of any implementation.
        x: The numbers to round.
        dtype: The format to round into.
        saturate: Clamp to the finite range. Otherwise a value beyond it rounds to nearest.

    Examples:
        >>> import jax, jax.numpy as jnp, safenum
        >>> y = safenum.stochastic_round(jax.random.key(0), jnp.full(10**6, 1.001))
        >>> round(float(y.astype(jnp.float32).mean()), 4)
        1.001
    """
    name = "safenum.stochastic_round"
    return _round_with_key(single_key(name, key), _source(name, x), _target(name, dtype), saturate)


def stochastic_round_bits(
    bits: ArrayLike, x: ArrayLike, dtype: DTypeLike = jnp.bfloat16, *, saturate: bool = False
) -> jax.Array:
    """`stochastic_round` with the caller's randomness: uint32 `bits` in the shape of `x`.

    The magnitude rounds up where bits / 2^32 plus the discarded fraction of an ulp reaches 1.
    """
    name = "safenum.stochastic_round_bits"
    bits, source = uint32_bits(name, bits), _source(name, x)
    if np.shape(bits) != np.shape(x):
        raise ValueError(
            f"{name}: bits has shape {np.shape(bits)} but x has shape {np.shape(x)}. "
            "Give each element its own bits."
        )
    return _round_with_bits(bits, source, _target(name, dtype), saturate)


def _target(name: str, dtype: DTypeLike) -> Format:
    if np.dtype(dtype) != jnp.bfloat16:
        raise ValueError(f"{name}: cannot round into {np.dtype(dtype)}; dtype should be bfloat16.")
    return format_of(np.dtype(dtype))


def _source(name: str, x: Any) -> Any:
    """`x`, or its pattern if it is a double on the host, which `jit` might narrow to float32."""
    x = array_like(name, x)
    dtype = x.dtype if hasattr(x, "dtype") else np.dtype(type(x))
    if not jnp.issubdtype(dtype, jnp.floating):
        raise TypeError(f"{name}: x must be real floating-point, got {dtype}. Cast it first.")
    if dtype != np.float64 or isinstance(x, jax.Array):
        return x
    bits = np.asarray(x).view(np.uint64)
    return Pattern((bits >> np.uint64(32)).astype(np.uint32), bits.astype(np.uint32))


@partial(jax.jit, static_argnums=(2, 3))
def _round_with_key(key: jax.Array, x: Any, target: Format, saturate: bool) -> jax.Array:
    (stream,) = stream_keys(key, Purpose.ROUNDING)
    aval = aval_of(x.hi if isinstance(x, Pattern) else x)
    draw = partitioned_by_compiler(
        lambda words: random_words(words, aval.shape)[0], explicit_sharding(aval)
    )
    return _round_with_bits(draw(stream), x, target, saturate)


@partial(jax.jit, static_argnums=(2, 3))
def _round_with_bits(bits: jax.Array, x: Any, target: Format, saturate: bool) -> jax.Array:
    if isinstance(x, Pattern):
        return round_pattern(x, bits, target, saturate)
    return _round_as_a_cast(target, saturate, x, bits)


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _round_as_a_cast(target: Format, saturate: bool, x: jax.Array, bits: jax.Array) -> jax.Array:
    return round_pattern(pattern_of(x), bits, target, saturate)


@_round_as_a_cast.defjvp
def _cast_jvp(
    target: Format, saturate: bool, primals: Any, tangents: Any
) -> tuple[jax.Array, jax.Array]:
    return _round_as_a_cast(target, saturate, *primals), tangents[0].astype(target.dtype)
