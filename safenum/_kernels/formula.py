"""A function written in `jax.numpy`, often JAX's own, as a kernel."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from safenum._arithmetic import levels
from safenum._guards.pin import pin
from safenum._tracing.kernel import Kernel
from safenum._tracing.primitive import evaluate


@dataclass(frozen=True)
class Formula(Kernel):
    """`function(*operands, **options)`. The first `masks` operands are not numbers."""

    function: Callable[..., Any]
    options: tuple[tuple[str, Any], ...] = ()
    masks: int = 0

    @property
    def index_operand_count(self) -> int:
        return self.masks

    def __call__(self, *operands: jax.Array, **more: Any) -> jax.Array:
        # Never TF32, whatever the caller's default. The API has checked the caller's promotion.
        with (
            jax.default_matmul_precision("float32"),
            jax.numpy_dtype_promotion("standard"),
            jax.numpy_rank_promotion("allow"),
        ):
            return self.function(*operands, **dict(self.options), **more)


def via_float64(
    fun: Callable[..., jax.Array], *operands: jax.Array, dtype: np.dtype, **options: Any
) -> jax.Array:
    """`fun(*operands, **options)` in float64 where there is one, rounded once."""
    kernel = Formula(fun, tuple(options.items()))
    return pin(evaluate(kernel, *operands, level=levels.WIDEST_AS_WRITTEN, dtype=dtype))
