"""Digests of a few results under `reproducible`. Every machine should print the same ones."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from safenum._compat.x64 import x64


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
PROGRAMS: dict[str, tuple[Callable[[Any], Any], Any]] = {
    "a layer, bfloat16": (_layer, jnp.bfloat16),
    "a spectrum, float32": (_spectrum, np.float32),
    "a chaotic orbit, float64": (_orbit, np.float64),
}
DIGESTS = {
    "a layer, bfloat16": "",
    "a spectrum, float32": "",
    "a chaotic orbit, float64": "",
}


def operand(dtype: Any) -> np.ndarray:
    """Made of whole numbers, so that it is the same everywhere."""
    return (
        ((np.arange(24 * 24).reshape(24, 24) ** 3 % 1009 - 504) / 2048)
        .astype(np.float32)
        .astype(dtype)
    )


def digest(name: str, wrap: Callable[..., Any]) -> str:
    fun, dtype = PROGRAMS[name]
    with x64(dtype == np.float64):
        result = np.asarray(wrap(fun)(operand(dtype)))
    return hashlib.sha256(result.astype("<f8").tobytes()).hexdigest()[:12]
