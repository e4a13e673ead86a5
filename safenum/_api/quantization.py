"""Quantising into block-scaled and plain formats. See `docs/quantization.md`."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from safenum._api.arguments import (
    array_like,
    named_dtype,
    negative_axis,
    requested_dtype,
    single_key,
    static_int,
)
from safenum._api.public import errors_of, public, signature_of
from safenum._api.rounding import checked_format, readable
from safenum._compat.dtype_support import can_hold, can_read
from safenum._kernels.quantization import FORMATS, BlockFormat, ScaleRounding
from safenum._kernels.quantized_arrays import (
    dequantized,
    fake_quantized,
    quantized,
    with_quantized_cotangent,
)
from safenum._numbers.formats.format import Format, format_of, is_format


@partial(
    jax.tree_util.register_dataclass,
    data_fields=["elements", "scales", "tensor_scale"],
    meta_fields=["axis", "length"],
)
@dataclass(frozen=True)
class Quantized:
    """A pytree of narrow elements and their scales, as `jax.nn.scaled_matmul` takes them.

    Attributes:
        elements: In the shape of the input, with `axis` padded by zeros to whole blocks.
        scales: One for each block along `axis`. None for a plain dtype.
        tensor_scale: The float32 scalar that multiplies all scales of NVFP4, and otherwise None.
        axis: That of the blocks, counted from the end.
        length: That of the input along `axis`.
    """

    elements: jax.Array
    scales: Any
    tensor_scale: Any
    axis: int
    length: Any

    @errors_of("safenum.quantization.Quantized.dequantize", exact=True)
    def dequantize(self, dtype: DTypeLike = jnp.float32) -> jax.Array:
        """The numbers that it stands for, rounded to `dtype` and kept finite."""
        granted, elements = requested_dtype(dtype), self.elements
        if granted != np.float64:
            checked_format(granted)
        if not can_read(elements.dtype) and not isinstance(elements, jax.core.Tracer):
            elements = jnp.asarray(np.asarray(elements, np.float32))
        parts = readable("elements", elements), self.scales, self.tensor_scale
        return dequantized(*parts, self.axis, self.length, granted)


Quantized.__module__ = "safenum.quantization"


@public("safenum.quantization", exact=True)
def quantize(
    x: ArrayLike,
    format: Any,
    *,
    axis: int = -1,
    key: ArrayLike | None = None,
    scale_rounding: ScaleRounding = None,
) -> Quantized:
    """`x` as elements and scales in their real dtypes. It has no derivative.

    Args:
        x: An array of floats.
        format: "mxfp8_e4m3", "mxfp8_e5m2", "mxfp6_e2m3", "mxfp6_e3m2", "mxfp4" or "nvfp4"; or a
            float dtype, which is unscaled and saturates.
        axis: The one along which neighbours share a scale.
        key: With one, every element is rounded without bias, and none is clipped. Without one,
            the result is as the format's specification has it.
        scale_rounding: How a block's scale is rounded: "up", so that nothing is clipped, as in
            `jax.nn.scaled_dot_general`, or "down". None is "up" with a key. Without one it is
            "down" for the MX formats, and to nearest for NVFP4.

    Examples:
        >>> import jax.numpy as jnp, safenum.quantization as q
        >>> q.fake_quantize(jnp.array([0.1, 0.3, 1.0]), "mxfp4").tolist()
        [0.125, 0.25, 1.0]
    """
    x, format, axis, typed = _checked(x, format, axis, key, scale_rounding)
    needed = [format.dtype] if isinstance(format, Format) else [format.element, format.scale]
    if lacking := [dtype for dtype in needed if not can_hold(dtype)]:
        raise ValueError(
            f"JAX {jax.__version__} has no {lacking[0]} arrays on this backend. "
            "Upgrade JAX, or use fake_quantize, which needs none."
        )
    length = x.shape[axis] if x.ndim else None
    elements, scales, tensor_scale = quantized(x, typed, format, axis)
    return Quantized(elements, scales, tensor_scale, axis, length)


@public("safenum.quantization", exact=True)
@signature_of(quantize)
def fake_quantize(**given: Any) -> jax.Array:
    """The values of `quantize`, in the dtype of `x`. The gradient passes through unchanged."""
    x, format, axis, typed = _checked(**given)
    return fake_quantized(x, typed, format, axis)


@public("safenum.quantization", exact=True)
@signature_of(quantize)
def quantize_gradient(**given: Any) -> jax.Array:
    """`x` itself. In the backward pass, its cotangent goes through `fake_quantize`.

    It never saturates, so that loss scaling sees an overflow: a cotangent beyond the format's range
    becomes Inf, and an Inf or NaN never becomes finite.
    """
    x, format, axis, typed = _checked(**given)
    return with_quantized_cotangent(format, axis, x, typed)


def _checked(
    x: Any, format: Any, axis: Any, key: Any, scale_rounding: Any
) -> tuple[jax.Array, BlockFormat | Format, int, Any]:
    x, typed = readable("x", jnp.asarray(array_like(x))), None if key is None else single_key(key)
    if scale_rounding is not None and str(scale_rounding) not in ("down", "up"):
        raise ValueError(
            f'invalid scale_rounding {scale_rounding!r}; it should be "down", "up" or None.'
        )
    if isinstance(format, str) and format in FORMATS:
        if scale_rounding == "down" and key is not None:
            raise ValueError(
                'scale_rounding="down" clips the largest elements, but a key asks for no bias. '
                "Leave out one of them."
            )
        format = FORMATS[format]._replace(scale_rounding=scale_rounding)
        return x, format, negative_axis(static_int("axis", axis), x.ndim), typed
    try:
        dtype = named_dtype(format)
    except TypeError:
        dtype = np.dtype(object)
    if not is_format(dtype):
        raise ValueError(
            f"unknown format {format!r}; it should be {', '.join(FORMATS)}, or a signed float "
            "dtype of up to 32 bits."
        )
    if scale_rounding is not None:
        raise ValueError(
            f"{dtype} has no scale to round. Leave out scale_rounding, or use a block format."
        )
    return x, format_of(dtype), -1, typed
