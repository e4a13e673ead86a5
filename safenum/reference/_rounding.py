"""Rounding and its errors, from the definitions. All of it is exact."""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import ml_dtypes
import numpy as np

from safenum.reference._numbers import each, rational, to_mpf, ulp


def round_nearest(x: Any, dtype: Any, *, saturate: bool = False) -> np.ndarray:
    """`x` rounded once into `dtype`, ties to even. It overflows as a cast in ml_dtypes does."""
    if np.dtype(dtype).kind == "c":
        part = np.finfo(dtype).dtype
        result = round_nearest(each(lambda z: z.real, x), part, saturate=saturate).astype(dtype)
        result.imag = round_nearest(each(lambda z: z.imag, x), part, saturate=saturate)
        return result
    return _round(round, dtype, saturate, x)


def neighbours(x: Any, dtype: Any, *, saturate: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """`x` rounded towards zero and away from it. Beyond the finite range, both are the nearest."""
    return _round(math.floor, dtype, saturate, x), _round(math.ceil, dtype, saturate, x)


def stochastic_round_bits(
    bits: Any, x: Any, dtype: Any = ml_dtypes.bfloat16, *, saturate: bool = False
) -> np.ndarray:
    """The magnitude in ulps, plus bits / 2^32, truncated."""
    return _round(lambda ulps, k: math.floor(ulps + Fraction(k, 2**32)), dtype, saturate, x, bits)


def stochastic_add_bits(bits: Any, a: Any, b: Any) -> np.ndarray:
    """`stochastic_round_bits` of the exact sum, into the dtype of `a`."""

    def add(x: Any, y: Any) -> Fraction | float:
        if not (math.isfinite(x) and math.isfinite(y)) or x == -y:
            return x + y  # exact, with IEEE 754's sign of zero
        return rational(x) + rational(y)

    return stochastic_round_bits(bits, each(add, a, b), np.asarray(a).dtype)


def two_sum(a: Any, b: Any) -> tuple[np.ndarray, np.ndarray]:
    """The sum of real arrays rounded to their dtype, and what that lost; 0 if it is not finite."""
    total = each(lambda x, y: rational(x) + rational(y), a, b)
    s = round_nearest(total, np.result_type(a, b))
    return s, each(lambda t, r: to_mpf(t - rational(r) if math.isfinite(r) else 0.0), total, s)


def _round(
    to_integer: Callable[..., int], dtype: Any, saturate: bool, x: Any, *extra: Any
) -> np.ndarray:
    info = ml_dtypes.finfo(dtype)
    largest = Fraction(float(info.max))
    overflow = float(largest) if saturate else math.inf

    def scalar(number: Any, *rest: Any) -> float:
        value = rational(number)
        if isinstance(value, float):
            return value if math.isnan(value) else math.copysign(overflow, value)
        if value == 0:
            return float(number)  # keeps -0
        spacing = ulp(value, info)
        ulps = abs(value) / spacing
        rounded = (round(ulps) if abs(value) > largest else to_integer(ulps, *rest)) * spacing
        magnitude = overflow if rounded > largest else float(rounded)
        return -magnitude if value < 0 else magnitude

    with np.errstate(all="ignore"):
        return each(scalar, x, *extra, dtype=np.float64).astype(dtype)
