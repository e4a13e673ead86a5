"""Block-scaled formats, from their definitions."""

from __future__ import annotations

from fractions import Fraction
from typing import Any

import ml_dtypes
import numpy as np

from safenum.reference._numbers import binade, each, rational
from safenum.reference._rounding import neighbours, round_nearest, stochastic_round_bits

_ELEMENTS = {
    "mxfp8_e4m3": ml_dtypes.float8_e4m3fn,
    "mxfp8_e5m2": ml_dtypes.float8_e5m2,
    "mxfp6_e2m3": ml_dtypes.float6_e2m3fn,
    "mxfp6_e3m2": ml_dtypes.float6_e3m2fn,
    "mxfp4": ml_dtypes.float4_e2m1fn,
    "nvfp4": ml_dtypes.float4_e2m1fn,
}


def quantize(
    x: Any, format: str, bits: Any = None, *, scale_rounding: str | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The elements of finite `x`, and for each the factor that it is to be multiplied by.

    Blocks lie along the last axis. With uint32 `bits` in the shape of `x`, it is stochastic, and
    the scales round up. Otherwise `scale_rounding` may be "down" or "up".
    """
    if scale_rounding not in (None, "up", "down" if bits is None else "up"):
        raise ValueError(
            f'invalid scale_rounding {scale_rounding!r}; it should be None, "up", '
            'or "down" without bits.'
        )
    x, element = np.asarray(x, float), _ELEMENTS[format]
    direction = scale_rounding if bits is None else "up"
    if format == "nvfp4":
        x = x.clip(np.finfo(np.float32).min, np.finfo(np.float32).max)
    size, top = 16 if format == "nvfp4" else 32, Fraction(float(ml_dtypes.finfo(element).max))
    starts = range(0, x.shape[-1], size)
    largest = np.maximum.reduceat(abs(x), starts, -1).repeat(size, -1)[..., : x.shape[-1]]
    if format == "nvfp4":
        factors = _two_levels(largest.astype(np.float32), direction)
        scaled = x.astype(np.float32) / np.where(factors > 0, factors, np.float32(np.inf))
    else:
        upwards = direction == "up"
        factors = each(lambda m: _power_of_two(rational(m), top, upwards), largest, dtype=float)
        scaled = x / factors
    if bits is not None:
        return stochastic_round_bits(bits, scaled, element, saturate=True), factors
    return round_nearest(scaled, element, saturate=True), factors


def _power_of_two(largest: Any, top: Fraction, upwards: bool) -> float:
    exponent = binade(largest) - binade(top) if largest else -127
    exponent += upwards and largest > top * Fraction(2) ** exponent
    return 2.0 ** min(max(exponent, -127), 127)


def _two_levels(largest: np.ndarray, direction: str | None) -> np.ndarray:
    """In float32 arithmetic. The largest element is 6, and the largest block scale 448."""
    whole = max(largest.max() / np.float32(6 * 448), np.float32(2.0**-100))
    if direction == "up":
        whole = np.float32(2.0 ** (binade(Fraction(float(whole))) + 1))
    ratio, e4m3 = largest / np.float32(6) / whole, ml_dtypes.float8_e4m3fn
    scales = (
        neighbours(ratio, e4m3, saturate=True)[("down", "up").index(direction)]
        if direction
        else round_nearest(ratio, e4m3, saturate=True)
    )
    return scales.astype(np.float32) * whole
