"""Checks of rounding. The stock column is a cast, or the usual add-noise-and-truncate recipe."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import safenum
from safenum import reference
from safenum.report.check import WRONG, Check, Measure

_DRAWS = 2**16


def noise_and_truncate(bits: Any, x: Any) -> Any:
    noisy = lax.bitcast_convert_type(x, jnp.uint32) + (bits >> 16)
    return lax.bitcast_convert_type((noisy >> 16).astype(jnp.uint16), jnp.bfloat16)


def _bias(rounded: Any, x: Any) -> float:
    down, up = (y.astype(np.float64) for y in reference.neighbours(x, rounded.dtype))
    return np.max(np.abs((rounded.astype(np.float64).mean(0) - x) / (up - down)))


def _for_all_bits(round_bits: Callable[..., Any]) -> Callable[..., Any]:
    """Only the upper 16 random bits matter between float32 and bfloat16."""
    bits = np.arange(2**16, dtype=np.uint32)[:, None] << 16
    return lambda x: round_bits(jnp.tile(bits, (1, x.size)), jnp.tile(x, (2**16, 1)))


def _repeated(add: Callable[..., Any]) -> Callable[..., Any]:
    return lambda a, b: add(jnp.tile(a, (_DRAWS, 1)), jnp.tile(b, (_DRAWS, 1)))


def _nearest(name: str, x: np.ndarray, dtype: Any, saturate: bool = False) -> Check:
    exact, ours = (
        partial(m.round_nearest, dtype=dtype, saturate=saturate) for m in (reference, safenum)
    )
    return Check(
        name, WRONG, 0, (x,), exact, lambda x: x.astype(dtype), ours, x.dtype == np.float64
    )


def checks(rng: np.random.Generator) -> Iterator[Check]:
    bits, patterns = rng.integers(0, 2**32, (2, 2000), dtype=np.uint32)
    patterns[:8] = 0x7FFFFFFF, 0xFFFFFFFF, 0x7F800001, 0x7F800000, 0xFF800000, 1 << 31, 1, 0x8000
    yield Check(
        "stochastic_round to bfloat16",
        WRONG,
        0,
        (bits, patterns.view(np.float32)),
        reference.stochastic_round_bits,
        noise_and_truncate,
        safenum.stochastic_round_bits,
    )
    yield Check(
        "stochastic_round, mean over all bits",
        Measure("ulp of bias", _bias),
        0,
        (rng.standard_normal(32).astype(np.float32),),
        lambda x: x,
        _for_all_bits(noise_and_truncate),
        _for_all_bits(safenum.stochastic_round_bits),
    )
    yield Check(
        "stochastic_add, mean of 65536 draws",
        Measure("ulp of bias", _bias),
        5 * 0.5 / _DRAWS**0.5,  # five standard errors, at the most
        (rng.uniform(1, 2, 32).astype(jnp.bfloat16), rng.uniform(0, 2**-7, 32).astype(np.float32)),
        lambda a, b: a.astype(np.float64) + b,
        _repeated(lambda a, b: (a.astype(b.dtype) + b).astype(a.dtype)),
        _repeated(lambda a, b: safenum.stochastic_add(jax.random.key(0), a, b)),
    )
    midpoints = (2 * rng.integers(128, 256, 2000) + 1) * 2.0 ** rng.integers(-145, 100, 2000)
    near_ties = midpoints * (1 + rng.uniform(-1, 1, 2000) * 2**-23)
    yield _nearest("round_nearest, float64 to bfloat16", near_ties, jnp.bfloat16)
    large = 300 * rng.standard_normal(2000).astype(np.float32)
    yield _nearest("round_nearest to float8, saturating", large, jnp.float8_e4m3fn, saturate=True)
