"""Checks of the samplers."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import safenum
from safenum import reference
from safenum.report.check import MAX_ULP, Check, Measure

DRAWS = 2**21


def _by_erf_inv(bits: Any, dtype: np.dtype) -> Any:
    """The method of `jax.random.normal`, which takes no bits itself: erf_inv of a uniform."""
    digits = jnp.finfo(dtype).nmant
    wide = np.float64 if dtype == np.float64 else np.float32
    k = (bits[..., 0] >> max(32 - digits, 0)).astype(wide)
    if digits > 32:
        k = k * 2.0 ** (digits - 32) + (bits[..., 1] >> (64 - digits))
    lowest = -1 + float(jnp.finfo(dtype).eps) / 2
    u = (k * 2.0**-digits).astype(dtype) * (1 - lowest) + lowest
    return math.sqrt(2) * jax.lax.erf_inv(u)


def _standard_errors(samples: Any, moments: tuple[float, float]) -> float:
    mean, deviation = moments
    return abs(samples.astype(np.float64).mean() - mean) / deviation * math.sqrt(samples.size)


def mean_check(label: str, name: str, mean: float, deviation: float, **arguments: Any) -> Check:
    """How far the mean of `DRAWS` samples is from the distribution's."""
    stock, ours = (
        partial(getattr(module, name), shape=(DRAWS,), **arguments)
        for module in (jax.random, safenum.random)
    )
    measure = Measure("std. errors", _standard_errors)
    key = np.asarray(jax.random.PRNGKey(0))
    return Check(f"{label}, mean", measure, 5, (key,), lambda _: (mean, deviation), stock, ours)


def checks(rng: np.random.Generator) -> Iterator[Check]:
    k = rng.integers(0, 2**64, 1000, dtype=np.uint64)
    k[:500] >>= rng.integers(0, 64, 500, dtype=np.uint64)
    bits = np.stack([k >> np.uint64(32), k], -1).astype(np.uint32)
    for dtype in map(np.dtype, (jnp.bfloat16, np.float16, np.float32, np.float64)):
        yield Check(
            f"normal {dtype}, out to 9 sigma",
            MAX_ULP,
            4 if dtype.itemsize > 2 else 0.51,
            (bits,),
            reference.normal_from_bits,
            partial(_by_erf_inv, dtype=dtype),
            partial(safenum.random.normal_from_bits, dtype=dtype),
            x64=dtype == np.float64,
        )
    yield mean_check("normal bfloat16", "normal", 0, 1, dtype=jnp.bfloat16)
