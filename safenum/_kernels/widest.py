"""Evaluating a real function in float64 where the platform has it, with x64 off too."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from safenum._guards.float64 import widest_float
from safenum._guards.kernel import Kernel
from safenum._guards.pin import convert, pin
from safenum._guards.wide import evaluate


def rounded_once(
    fun: Callable[..., jax.Array], *operands: jax.Array, dtype: np.dtype, static: Hashable = ()
) -> jax.Array:
    """`fun(*operands, *static)`, rounded to `dtype`."""
    return evaluate(_Function(fun, static), *operands, arithmetic=_in_widest, dtype=dtype)


@dataclass(frozen=True)
class _Function(Kernel):
    fun: Callable[..., jax.Array]
    static: Any

    def __call__(self, *operands: Any) -> jax.Array:
        return self.fun(*operands, *self.static)


def _in_widest(kernel: Kernel, operands: Sequence[jax.Array], dtype: np.dtype) -> jax.Array:
    return convert(pin(kernel(*(convert(x, widest_float()) for x in operands))), dtype)
