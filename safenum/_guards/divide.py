"""Quotients and square roots that round once."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from safenum._guards.float64 import widest_float
from safenum._guards.kernel import Elementwise, Kernel
from safenum._guards.pin import convert, pin
from safenum._guards.wide import evaluate


def divide(a: jax.Array, d: jax.Array | float) -> jax.Array:
    """`a / d` for real `d`, correctly rounded.

    Stops `a / constant` becoming `a * (1 / constant)`, `a / b / c` becoming `a / (b * c)`, and
    the GPU's approximate float32 quotient.
    """
    if jnp.issubdtype(a.dtype, jnp.complexfloating):
        return lax.complex(divide(lax.real(a), d), divide(lax.imag(a), d))
    if isinstance(d, int | float):
        if math.frexp(d)[0] == 0.5 and jnp.finfo(a.dtype).tiny <= 1 / d <= jnp.finfo(a.dtype).max:
            return a * (1 / d)
        d = jnp.asarray(d, widest_float())
    operands = jnp.broadcast_arrays(a, d)
    return evaluate(_Quotient(), *operands, arithmetic=_guarded, dtype=a.dtype)


def square_root(x: jax.Array) -> jax.Array:
    """Stops the GPU's approximate float32 root, and `a / sqrt(b)` becoming `a * rsqrt(b)`."""
    return evaluate(_Root(), x, arithmetic=_guarded, dtype=x.dtype)


@dataclass(frozen=True)
class _Quotient(Elementwise):
    def __call__(self, *operands: Any) -> Any:
        return operands[0] / operands[1]


@dataclass(frozen=True)
class _Root(Elementwise):
    def __call__(self, *operands: Any) -> Any:
        return jnp.sqrt(operands[0])


def _guarded(kernel: Kernel, operands: Sequence[jax.Array], dtype: np.dtype) -> jax.Array:
    """In float64, where every backend is exact; the CPU is so in float32 too.

    Rounding a quotient or root twice is harmless when the wide format has 2p + 2 bits (Figueroa,
    "When is double rounding innocuous?", 1995).
    """

    is_plain = isinstance(kernel, _Quotient | _Root)  # and not a derivative

    def run(word: np.dtype, *operands: jax.Array) -> jax.Array:
        wide = [pin(x.astype(word) if x.dtype.kind in "iu" else x).astype(word) for x in operands]
        is_nan = wide[0] != wide[0]
        if isinstance(kernel, _Quotient):
            # A divisor that depends on each element is neither a constant nor a scalar to invert.
            wide[1] = jnp.where(is_nan, wide[0], wide[1])
        result = kernel(*wide)
        if is_plain:  # the CPU ends a fusion at a quotient with two users, as a pin is
            result = jnp.where(is_nan, wide[0], result)
        return convert(pin(result), dtype)

    in_widest = partial(run, widest_float())
    if not is_plain or any(x.dtype != np.float32 for x in operands):
        return in_widest(*operands)
    return lax.platform_dependent(
        *operands, cpu=partial(run, np.dtype(np.float32)), default=in_widest
    )
