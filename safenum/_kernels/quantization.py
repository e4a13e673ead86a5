"""Block-scaled formats: a few bits for each element, and a scale for each block of them.

Open Compute Project, "OCP microscaling formats (MX) specification", version 1.0 (2023), and
NVIDIA, "Pretraining large language models with NVFP4" (2025). Blocks lie along the last axis.
"""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
import ml_dtypes
import numpy as np
from jax import Array, lax

from safenum._arithmetic.sums.lanes import materialize
from safenum._guards.pin import pin, to_bits, unsigned_like
from safenum._numbers.divide import divide
from safenum._numbers.formats.format import Format, format_of
from safenum._numbers.formats.patterns import pattern_of
from safenum._numbers.formats.rounding import round_to_code, value_of
from safenum._numbers.scaling import exponent_of, fields_of, power_of_two, times_two_to

ScaleRounding = Literal["down", "up"] | None

E8M0, E4M3 = np.dtype(ml_dtypes.float8_e8m0fnu), np.dtype(ml_dtypes.float8_e4m3fn)
_E8M0_BIAS, _E8M0_NAN = 127, 255
_LEAST_TENSOR_SCALE = 2.0**-100  # times any block's scale, it is a normal float32


class BlockFormat(NamedTuple):
    element: np.dtype
    size: int = 32
    scale: np.dtype = E8M0  # E4M3 comes with a float32 scale for the whole tensor
    scale_rounding: ScaleRounding = None  # None is down for E8M0, and to nearest for E4M3

    @property
    def element_format(self) -> Format:
        return format_of(self.element)

    @property
    def largest(self) -> float:
        return float(ml_dtypes.finfo(self.element).max)


FORMATS = {
    "mxfp8_e4m3": BlockFormat(E4M3),
    "mxfp8_e5m2": BlockFormat(np.dtype(ml_dtypes.float8_e5m2)),
    "mxfp6_e2m3": BlockFormat(np.dtype(ml_dtypes.float6_e2m3fn)),
    "mxfp6_e3m2": BlockFormat(np.dtype(ml_dtypes.float6_e3m2fn)),
    "mxfp4": BlockFormat(np.dtype(ml_dtypes.float4_e2m1fn)),
    "nvfp4": BlockFormat(np.dtype(ml_dtypes.float4_e2m1fn), 16, E4M3),
}


class Codes(NamedTuple):
    """Bit patterns, as integers. The elements have an axis of blocks, and one within a block."""

    elements: Array
    scales: Array
    tensor_scale: Array | None


def encode(x: Array, bits: Array | None, format: BlockFormat) -> Codes:
    """Of float32 or float64 blocks. With bits, the scales round up, so that nothing is clipped."""
    sizes = to_bits(x) & (np.iinfo(unsigned_like(x.dtype)).max >> 1)  # faster than floats
    largest = lax.bitcast_convert_type(sizes.max(-1, keepdims=True), x.dtype)
    scale = _by_powers_of_two if format.scale == E8M0 else _in_two_levels
    upwards = bits is not None or format.scale_rounding == "up"
    scaled, scales, tensor_scale = scale(x, largest, upwards, format)
    scaled = jnp.where(lax.is_finite(largest), scaled, 0)
    elements = round_to_code(pattern_of(scaled), bits, format.element_format, saturate=True)
    return Codes(elements, scales[..., 0].astype(np.uint8), tensor_scale)


def _stored(codes: Array) -> Array:
    """The CPU would work out a block's scale again for each of its elements."""
    return materialize(codes.astype(np.float32)).astype(codes.dtype)


def _by_powers_of_two(x: Array, largest: Array, upwards: bool, format: BlockFormat) -> Any:
    unsigned, digits = unsigned_like(x.dtype), jnp.finfo(x.dtype).nmant
    top, (fraction, exponent) = fields_of(largest, unsigned), np.frexp(format.largest)
    shift = top.exponent + int(digits + 1 - exponent)
    if upwards:
        shift += (top.significand > int(fraction * 2 ** (digits + 1))).astype(shift.dtype)
    scales = jnp.clip(shift + _E8M0_BIAS, 0, _E8M0_NAN - 1)
    scales = _stored(jnp.where(lax.is_finite(largest), scales, _E8M0_NAN))
    negative, significand, place = fields_of(x, unsigned)
    units = significand.astype(place.dtype).astype(x.dtype)
    size = units * power_of_two(jnp.clip(place + _E8M0_BIAS - scales, -120, 60), x.dtype)
    return jnp.where(negative, -size, size), scales, None


def _in_two_levels(x: Array, largest: Array, upwards: bool, format: BlockFormat) -> Any:
    """Each step rounds to float32. Upwards, the tensor's scale is a power of two."""
    x, largest, e4m3 = _clipped_to_float32(x), _clipped_to_float32(largest), format_of(E4M3)
    top = jnp.where(lax.is_finite(largest), largest, 0).max(initial=0)
    whole = divide(top, format.largest * float(ml_dtypes.finfo(E4M3).max))
    whole = jnp.maximum(whole, _LEAST_TENSOR_SCALE)
    whole = power_of_two(exponent_of(whole) + 1, whole.dtype) if upwards else whole
    ratio = divide(divide(largest, format.largest), whole)
    directed = upwards or format.scale_rounding == "down"  # all ones round up, and all zeros down
    bits = jnp.full(ratio.shape, 2**32 - 1 if upwards else 0, np.uint32) if directed else None
    scales = round_to_code(pattern_of(ratio), bits, e4m3, saturate=True)
    scales = jnp.maximum(scales, (largest > 0).astype(scales.dtype)) if upwards else scales
    scales = _stored(jnp.where(lax.is_finite(largest), scales, e4m3.nan))
    step = _steps(scales, whole)
    return divide(x, jnp.where(step > 0, step, np.inf)), scales, whole


def _clipped_to_float32(x: Array) -> Array:
    """Finite numbers stay finite."""
    if x.dtype == np.float64:
        top = float(np.finfo(np.float32).max)
        x = jnp.where(lax.is_finite(x), jnp.clip(x, -top, top), x)
    return pin(x.astype(np.float32))


def _steps(scales: Array, tensor_scale: Array) -> Array:
    e4m3 = format_of(E4M3)
    return pin(jnp.where(scales == e4m3.nan, np.nan, value_of(scales, e4m3) * tensor_scale))


def values(elements: Array, scales: Array, tensor_scale: Array | None) -> Array:
    """Blocks of float32 or float64 elements times their scales, kept finite. Scales are codes."""
    info, scales = jnp.finfo(elements.dtype), scales[..., None]
    if tensor_scale is not None:
        product = elements.astype(np.float32) * _steps(scales, tensor_scale)
        return jnp.clip(product, *(s * np.finfo("f4").max for s in (-1, 1))).astype(elements.dtype)
    shift = scales.astype(np.int32) - _E8M0_BIAS
    y = jnp.clip(times_two_to(elements, shift), info.min, info.max)
    if info.bits == 32:  # a subnormal is built from bits, or it would be flushed
        units = jnp.abs(elements) * power_of_two(jnp.minimum(shift + 149, 100), elements.dtype)
        tiny = units.astype(np.int32).astype(np.uint32) | (to_bits(elements) >> 31 << 31)
        y = jnp.where(units < 2**23, lax.bitcast_convert_type(tiny, np.float32), y)
    return jnp.where(scales == _E8M0_NAN, np.nan, y)
