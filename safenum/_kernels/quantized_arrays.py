"""Quantising whole arrays: cutting an axis into blocks, drawing the bits, and the derivatives."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
from jax import lax

from safenum._compat.sharding import aval_of, explicit_sharding, partitioned_by_compiler
from safenum._guards.debugging import always_jit
from safenum._guards.pin import to_bits
from safenum._kernels.quantization import E4M3, FORMATS, BlockFormat, Codes, encode, values
from safenum._kernels.rounding import bits_for, leaf_streams, with_tangent_of
from safenum._numbers.formats.format import Format, format_of
from safenum._numbers.formats.patterns import pattern_of
from safenum._numbers.formats.rounding import decode, round_pattern, round_to_code, value_of
from safenum._tracing.dtypes import working_type
from safenum._tracing.sealed import sealed


def _bits(x: jax.Array, key: jax.Array | None) -> jax.Array | None:
    """Those that `stochastic_round` would use."""
    return None if key is None else bits_for(x, leaf_streams(key, 1)[0])


def _in_blocks(x: jax.Array, size: int, axis: int) -> jax.Array:
    x = jnp.moveaxis(x, axis, -1)
    count = (x.shape[-1] + size - 1) // size
    x = jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, count * size - x.shape[-1])])
    return x.reshape(*x.shape[:-1], count, size)


def _from_blocks(blocks: jax.Array, axis: int, length: Any = None) -> jax.Array:
    return jnp.moveaxis(lax.collapse(blocks, blocks.ndim - 2)[..., :length], -1, axis)


def _widened(x: jax.Array) -> jax.Array:
    return x if x.dtype == np.float64 else lax.bitcast_convert_type(pattern_of(x).hi, np.float32)


def _narrowed(y: jax.Array, dtype: np.dtype) -> jax.Array:
    if dtype.itemsize >= y.dtype.itemsize:
        return y.astype(dtype)
    return round_pattern(pattern_of(y), None, format_of(dtype), saturate=True)


def _codes(x: jax.Array, bits: jax.Array | None, format: BlockFormat, axis: int) -> Codes:
    x, bits = jax.tree.map(partial(_in_blocks, size=format.size, axis=axis), (_widened(x), bits))
    return encode(x, bits, format)


@always_jit(static_argnums=(2, 3))
def quantized(x: jax.Array, key: jax.Array | None, format: BlockFormat | Format, axis: int) -> Any:
    def encoded(x: jax.Array, bits: jax.Array | None) -> Any:
        if isinstance(format, Format):
            return round_pattern(pattern_of(x), bits, format, saturate=True), None, None
        elements, scales, tensor_scale = _codes(x, bits, format, axis)
        scales = lax.bitcast_convert_type(jnp.moveaxis(scales, -1, axis), format.scale)
        return decode(_from_blocks(elements, axis), format.element_format), scales, tensor_scale

    return sealed(encoded, lax.stop_gradient(x), _bits(x, key))


@always_jit(static_argnums=(3, 4, 5))
def dequantized(
    elements: jax.Array, scales: Any, tensor_scale: Any, axis: int, length: Any, dtype: np.dtype
) -> jax.Array:
    def decoded(elements: jax.Array, scales: Any, tensor_scale: Any) -> jax.Array:
        y = _widened(elements).astype(working_type(dtype))
        if scales is not None:
            size = next(format.size for format in FORMATS.values() if format.scale == scales.dtype)
            codes = jnp.moveaxis(to_bits(scales), axis, -1)
            y = _from_blocks(values(_in_blocks(y, size, axis), codes, tensor_scale), axis, length)
        return _narrowed(y, dtype)

    return sealed(decoded, elements, scales, tensor_scale)


@always_jit(static_argnums=(2, 3))
def fake_quantized(
    x: jax.Array, key: jax.Array | None, format: BlockFormat | Format, axis: int
) -> jax.Array:
    def faked(x: jax.Array, bits: jax.Array | None) -> jax.Array:
        if isinstance(format, BlockFormat):
            elements, scales, tensor_scale = _codes(x, bits, format, axis)
            blocks = values(
                value_of(elements, format.element_format).astype(working_type(x.dtype)),
                scales,
                tensor_scale,
            )
            return _narrowed(_from_blocks(blocks, axis, x.shape[axis]), x.dtype)
        code = round_to_code(pattern_of(x), bits, format, saturate=True)
        y = _widened(decode(code, format)) if format.width > 8 else value_of(code, format)
        return _narrowed(jnp.where(pattern_of(x).is_nan(), np.nan, y), x.dtype)

    run = partitioned_by_compiler(partial(sealed, faked), explicit_sharding(aval_of(x)))
    return with_tangent_of(x, run(lax.stop_gradient(x), _bits(x, key)))


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def with_quantized_cotangent(
    format: BlockFormat | Format, axis: int, x: jax.Array, key: jax.Array | None
) -> jax.Array:
    return x


def _quantize_cotangent(
    format: BlockFormat | Format, axis: int, key: jax.Array | None, cotangent: jax.Array
) -> tuple[jax.Array, None]:
    rounded, wide = fake_quantized(cotangent, key, format, axis), _widened(cotangent)
    limit = _overflow_threshold(format)
    overflows = jnp.abs(wide) >= (limit if limit <= float(jnp.finfo(wide.dtype).max) else np.inf)
    infinity = jnp.where(wide < 0, -np.inf, np.inf).astype(cotangent.dtype)
    return jnp.where(overflows, infinity, rounded), None


def _overflow_threshold(format: BlockFormat | Format) -> float:
    """Half a step beyond a plain format's largest number, or where a block's scales run out."""
    if isinstance(format, BlockFormat):
        return 2.0**128 if format.scale == E4M3 else 2.0 ** (127 + math.frexp(format.largest)[1])
    largest = float(ml_dtypes.finfo(format.dtype).max)
    return largest + 2.0 ** (math.frexp(largest)[1] - format.fraction_bits - 2)


with_quantized_cotangent.defvjp(lambda format, axis, x, key: (x, key), _quantize_cotangent)
