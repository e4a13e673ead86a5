"""Checks of the transforms and grids."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import jax.numpy as jnp
import jax.scipy.fft
import jax.scipy.signal
import numpy as np

import safenum
from safenum import reference
from safenum.report.check import MAX_ULP, MISROUNDED, NORMWISE, Check


def normwise_bound(n: int, dtype: Any) -> float:
    """The documented bound of a transform of n points in working precision."""
    return (2 + math.log2(n) / 2) * float(np.finfo(dtype).eps) / 2


def transform_check(
    name: str, dtype: Any, n: int, accuracy: str, rng: np.random.Generator
) -> Check:
    x = rng.standard_normal((max(4000 // n, 1) if n > 100 else 15, n)).astype(dtype)
    if name in ("fft", "ifft", "irfft"):
        x = x + 1j * rng.standard_normal(x.shape).astype(dtype)
        x = x[:, : n // 2 + 1] if name == "irfft" else x
    ours, stock = (
        (safenum.numpy.fft, jnp.fft) if "fft" in name else (safenum.scipy.fft, jax.scipy.fft)
    )
    is_double = dtype == np.float64
    rounded_once = accuracy == ("highest" if is_double else "high")
    return Check(
        f"{name} {x.dtype} n={n} {accuracy}",
        MISROUNDED if rounded_once else NORMWISE,
        (1 if is_double else 0.1) if rounded_once else normwise_bound(n, dtype),
        (x,),
        partial(getattr(reference, name), n=n),
        partial(getattr(stock, name), n=n) if hasattr(stock, name) else None,
        partial(getattr(ours, name), n=n, accuracy=accuracy),
        x64=is_double,
    )


def checks(rng: np.random.Generator) -> Iterator[Check]:
    names = ("fft", "ifft", "rfft", "irfft", "dct", "idct")
    for name in names:
        yield transform_check(name, np.float32, 1024, "high", rng)
    yield transform_check("fft", np.float32, 4099, "high", rng)
    yield transform_check("dct", np.float32, 1024, "fast", rng)
    for name in names:
        yield transform_check(name, np.float64, 31, "high", rng)
    for name, n in (("fft", 1009), ("irfft", 4096), ("dct", 1000), ("dst", 1000)):
        yield transform_check(name, np.float64, n, "highest", rng)
    a, b = rng.standard_normal((2, 100)).astype(np.float32)
    convolutions = jax.scipy.signal.fftconvolve, safenum.scipy.signal.fftconvolve
    yield Check("fftconvolve float32", MISROUNDED, 0.1, (a, b), reference.convolve, *convolutions)
    for name, arguments, *modules in (
        ("linspace", (-1, 1, 101), reference, jnp, safenum),
        ("fftfreq", (1000, 0.1), reference, jnp.fft, safenum.fft),
    ):
        exact, stock, ours = (partial(getattr(m, name), *arguments) for m in modules)
        yield Check(f"{name}{arguments} float32", MISROUNDED, 0, (), exact, stock, ours)
    x = rng.uniform(-9, 9, 500).astype(np.float32)
    yield Check("sinc float32", MAX_ULP, 2, (x,), reference.sinc, jnp.sinc, safenum.sinc)
