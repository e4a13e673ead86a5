"""Evenly spaced points and frequencies, from formulas with a single division."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from safenum._arithmetic.functions.steps import leading, nearest_whole
from safenum._numbers.complex import by_parts
from safenum._numbers.doubles import from_words
from safenum._tracing.kernel import Kernel


def _whole_if_near(y: Any, distance: Any, roundoff: float) -> Any:
    """The nearest whole number, if moving `y` by 3 roundoffs of `distance` and rounding reaches it.

    NumPy's formulas err by no more.
    """
    if y.dtype.kind == "c":
        real, imag = (_whole_if_near(f(y), f(distance), roundoff) for f in (lax.real, lax.imag))
        return lax.complex(real, imag)
    whole, slack = nearest_whole(y), 3 * roundoff * jnp.abs(distance)
    is_near = (leading(y - slack) <= whole) & (whole <= leading(y + slack))
    return jnp.where(is_near & (y != 0), whole + 0, y)  # not -0


@dataclass(frozen=True)
class Linspace(Kernel):
    """(start (steps - i) + stop i) / steps for i < count, along a new first axis.

    With `count` None it is the step, (stop - start) / steps.
    """

    count: Any
    steps: Any
    in_words: tuple[bool, bool]
    snaps: bool = True

    @property
    def smooth(self) -> Kernel:
        return replace(self, snaps=False)

    @property
    def index_operand_count(self) -> int:
        return sum(self.in_words)

    def in_order(self, a: Any, b: Any) -> tuple[Any, Any]:
        """Between (start, stop) and the order of the operands, where words come first."""
        return (b, a) if self.in_words == (False, True) else (a, b)

    def __call__(self, *operands: jax.Array) -> jax.Array:
        ends = (
            from_words(x) if i < self.index_operand_count else x for i, x in enumerate(operands)
        )
        start, stop = self.in_order(*ends)
        dtype = np.result_type(start.dtype, stop.dtype)
        shape = jnp.broadcast_shapes(start.shape, stop.shape)
        start, stop = (jnp.broadcast_to(x.astype(dtype), shape) for x in (start, stop))
        steps = jnp.asarray(self.steps, np.int32)

        def over_steps(part: Any) -> Any:
            return part / steps.astype(part.dtype)

        if self.count is None:
            return by_parts(over_steps, stop - start)
        i = lax.broadcasted_iota(np.int32, (self.count, *shape), 0)

        def weighted(end: Any, weight: Any) -> Any:
            """An infinite end point must not spoil the other one."""
            return jnp.where(weight == 0, 0, end[None]) * weight.astype(dtype)

        y = by_parts(over_steps, weighted(start, steps - i) + weighted(stop, i))
        if not self.snaps:
            return y
        inside = (i > 0) & (i < steps) & jnp.isfinite(y)
        return jnp.where(inside, _whole_if_near(y, y - start[None], 2.0**-53), y)


@dataclass(frozen=True)
class Frequencies(Kernel):
    """k / (n d), for k in the order of a full or a half spectrum."""

    n: int
    half: bool
    in_words: bool
    roundoff: float  # of d, or 0 to leave near misses of whole numbers alone

    @property
    def smooth(self) -> Kernel:
        return replace(self, roundoff=0)

    @property
    def index_operand_count(self) -> int:
        return int(self.in_words)

    def __call__(self, *operands: jax.Array) -> jax.Array:
        d = from_words(operands[0]) if self.in_words else operands[0]
        k = lax.iota(np.int32, self.n // 2 + 1 if self.half else self.n)
        if not self.half:
            k = jnp.where(k < (self.n + 1) // 2, k, k - self.n)
        with_rank = k.astype(d.dtype)[(None,) * (d.ndim - 1)]
        y = with_rank / (d * jnp.asarray(self.n, np.int32).astype(d.dtype))
        return _whole_if_near(y, y, self.roundoff) if self.roundoff else y
