"""The normal quantile."""

from __future__ import annotations

from statistics import NormalDist
from typing import Any

import mpmath
import numpy as np

from safenum.reference._numbers import DEFAULT_PRECISION, each


def normal_from_bits(bits: Any, *, prec: int = DEFAULT_PRECISION) -> np.ndarray:
    """The z with Phi(z) = (k + 1/2) / 2^64, for k = 2^32 bits[..., 0] + bits[..., 1]."""
    bits = np.asarray(bits)
    with mpmath.workprec(prec + 80):  # z can be as small as 2^-64
        return each(
            lambda hi, lo: quantile(mpmath.ldexp(2 * (hi << 32 | lo) + 1, -65), prec),
            bits[..., 0],
            bits[..., 1],
        )


def quantile(p: mpmath.mpf, prec: int) -> mpmath.mpf:
    """Halley's iteration on Phi(z) = p, which triples the good bits at each step."""
    if p > 0.5:
        return -quantile(1 - p, prec)
    if p > 1e-300:
        z = mpmath.mpf(NormalDist().inv_cdf(float(p)))
    else:
        square = -2 * mpmath.log(p)
        z = -mpmath.sqrt(square - mpmath.log(2 * mpmath.pi * square))
    while True:
        step = (mpmath.ncdf(z) - p) / mpmath.npdf(z)
        z -= step / (1 + z * step / 2)
        if abs(step) <= mpmath.ldexp(abs(z), -prec // 3 - 4):
            return z
