"""Passing a double into a program while x64 is off."""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from safenum._compat.x64 import x64_is_on


def to_words(x: np.ndarray) -> np.ndarray:
    """Doubles as uint32 words, which pass through `jit` unrounded while x64 is off.

    Two more axes hold the real and any imaginary part, and the high and low word.
    """
    parts = np.stack([x.real, x.imag] if x.dtype.kind == "c" else [x], -1).view(np.uint64)
    return np.stack([parts >> np.uint64(32), parts], -1).astype(np.uint32)


def from_words(words: Any) -> Any:
    hi, lo = words[..., 0], words[..., 1]
    if x64_is_on():
        parts = lax.bitcast_convert_type(
            hi.astype(np.uint64) << 32 | lo.astype(np.uint64), np.float64
        )
    else:  # as much of the double as a pair of float32 words can hold
        exponent = ((hi >> 20) & 0x7FF).astype(np.int32) - 1023
        scale = jnp.clip(exponent + 127, 0, 255).astype(np.uint32) << 23 | (hi >> 31 << 31)
        upper, lower = (word.astype(np.float32) for word in ((hi & 0xFFFFF) | 0x100000, lo))
        parts = (upper + lower * 2.0**-32) * 2.0**-20 * lax.bitcast_convert_type(scale, np.float32)
    return parts[..., 0] if parts.shape[-1] == 1 else lax.complex(parts[..., 0], parts[..., 1])
