"""A few results under `reproducible`, beside the digests that every machine should give."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

import safenum
from safenum.report.check import Check, Measure


def _layer(x: Any) -> Any:
    hidden = lax.tanh(lax.dot(x, x.T))
    weights = lax.exp(hidden - hidden.max(1, keepdims=True))
    return weights * lax.rsqrt(weights.sum(1, keepdims=True))


def _orbit(x: Any) -> Any:
    """The standard map, which is chaotic."""

    def step(_: Any, state: Any) -> Any:
        momentum = state[1] + 1.5 * lax.sin(state[0])
        return state[0] + momentum, momentum

    return lax.fori_loop(0, 300, step, (x[0], x[1]))[0]


def _spectrum(x: Any) -> Any:
    z = lax.fft(x, "RFFT", x.shape[1:])
    return lax.log(lax.cumsum(z.real * z.real, 1) + 1)


# They are written in operations of `lax`, which are the same in every version of JAX.
PROGRAMS: dict[str, tuple[Callable[[Any], Any], Any, str]] = {
    "a layer, bfloat16": (_layer, jnp.bfloat16, "25f4f8880e04"),
    "a spectrum, float32": (_spectrum, np.float32, "d0d592e64ea0"),
    "a chaotic orbit, float64": (_orbit, np.float64, "a0df831e6ad0"),
}


def operand(dtype: Any) -> np.ndarray:
    """Made of whole numbers, so that it is the same everywhere."""
    return (
        ((np.arange(24 * 24).reshape(24, 24) ** 3 % 1009 - 504) / 2048)
        .astype(np.float32)
        .astype(dtype)
    )


def digest(result: Any) -> str:
    return hashlib.sha256(np.asarray(result).astype("<f8").tobytes()).hexdigest()[:12]


_DIFFERS = Measure("differs", lambda actual, expected: float(digest(actual) != expected))


def checks(_: np.random.Generator) -> Iterator[Check]:
    for name, (fun, dtype, expected) in PROGRAMS.items():
        ours = safenum.reproducible(fun)
        exact, is_double = partial(lambda known, _: known, expected), dtype == np.float64
        yield Check(
            f"{name}: {expected}", _DIFFERS, 0, (operand(dtype),), exact, fun, ours, is_double
        )
