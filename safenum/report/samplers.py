"""Checks of the samplers."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import mpmath
import numpy as np

import safenum
from safenum import reference
from safenum.report.check import MAX_ULP, Check, Measure

DRAWS = 2**19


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


STANDARD_ERRORS = Measure("std. errors", _standard_errors)
VARIANCE = Measure(
    "std. errors", lambda samples, true: abs(samples.var() / true - 1) * math.sqrt(samples.size / 2)
)
OUTSIDE = Measure("outside", lambda samples, is_outside: is_outside(samples).sum())


def _drawn(
    label: str, measure: Measure, bound: float, truth: Any, draws: int = DRAWS, **arguments: Any
) -> Check:
    """A measure of the samples of the function that `label` starts with. Arrays are traced."""
    arrays = {name: x for name, x in arguments.items() if isinstance(x, np.ndarray)}

    def sample(module: Any, key: Any, traced: dict[str, Any]) -> Any:
        return getattr(module, label.split()[0])(key, shape=(draws,), **arguments | traced)

    stock, ours = (partial(sample, module) for module in (jax.random, safenum.random))
    operands = np.zeros(2, np.uint32), arrays
    return Check(label, measure, bound, operands, lambda *_: truth, stock, ours)


def _mean_check(label: str, mean: float, deviation: float, **arguments: Any) -> Check:
    """How far the mean of the samples is from the distribution's."""
    return _drawn(f"{label}, mean", STANDARD_ERRORS, 5, (mean, deviation), **arguments)


def _truncated_moments(a: float, b: float) -> tuple[float, float]:
    mass = mpmath.ncdf(-a) - mpmath.ncdf(-b)
    at_a, at_b = mpmath.npdf(a) / mass, mpmath.npdf(b) / mass
    mean = at_a - at_b
    return float(mean), math.sqrt(1 + a * at_a - b * at_b - mean**2)


def checks(rng: np.random.Generator) -> Iterator[Check]:
    k = rng.integers(0, 2**64, 400, dtype=np.uint64)
    k[:200] >>= rng.integers(0, 64, 200, dtype=np.uint64)
    bits = np.stack([k >> np.uint64(32), k], -1).astype(np.uint32)
    for dtype in (np.dtype(t) for t in (jnp.bfloat16, np.float32, np.float64)):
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
    bfloat16 = jnp.bfloat16
    yield _mean_check("normal bfloat16", 0, 1, dtype=bfloat16)
    yield _mean_check("exponential bfloat16", 1, 1, dtype=bfloat16)
    yield _mean_check("gumbel bfloat16", np.euler_gamma, math.pi / math.sqrt(6), dtype=bfloat16)
    yield _mean_check("truncated_normal (6, 10)", *_truncated_moments(6, 10), lower=6.0, upper=10.0)
    p = np.asarray(1e-4, bfloat16)
    yield _mean_check("bernoulli bfloat16 1e-4", float(p), math.sqrt(float(p)), p=p)
    logits = np.zeros(1000, bfloat16)
    yield _mean_check("categorical bfloat16", 499.5, 1000 / math.sqrt(12), draws=999, logits=logits)
    yield _mean_check("randint below 1e9", 5e8, 1e9 / math.sqrt(12), minval=0, maxval=10**9)
    yield _drawn("poisson 1e7, variance", VARIANCE, 5, 1e7, lam=1e7)
    yield _mean_check("gamma bfloat16", 2, math.sqrt(2), a=2.0, dtype=bfloat16)
    yield _drawn("uniform [1000, 1001)", OUTSIDE, 0, lambda x: x >= 1001, minval=1000, maxval=1001)
    weights = (rng.random(2**17) * rng.integers(0, 2, 2**17)).astype(np.float32)
    label = "choice with zero weights"
    yield _drawn(label, OUTSIDE, 0, lambda i: weights[i] == 0, a=weights.size, p=weights)
