"""Evenly spaced points and frequencies, from formulas with a single division."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from safenum._arithmetic.functions.steps import leading, nearest_whole
from safenum._kernels.rounding import with_tangent_of
from safenum._numbers.complex import by_parts
from safenum._numbers.doubles import from_words


def _snapped(y: Any, distance: Any, roundoff: float, where: Any = True) -> Any:
    """The nearest whole number, if moving `y` by 3 roundoffs of `distance` and rounding reaches it.

    NumPy's formulas err by no more. The derivative is that of `y`.
    """
    if y.dtype.kind == "c":
        return lax.complex(
            *(_snapped(f(y), f(distance), roundoff, where) for f in (lax.real, lax.imag))
        )
    x, slack = lax.stop_gradient((y, 3 * roundoff * jnp.abs(distance)))
    whole = nearest_whole(x)
    is_near = (leading(x - slack) <= whole) & (whole <= leading(x + slack))
    return with_tangent_of(y, jnp.where(where & is_near & (x != 0), whole + 0, x))  # not -0


def _number(x: jax.Array) -> jax.Array:
    """A double from the host comes as words. They are no floats, and so are a leading operand."""
    return from_words(x) if x.dtype == np.uint32 else x


def linspace(*ends: jax.Array, count: Any, steps: Any, stop_is_first: bool) -> jax.Array:
    """(start (steps - i) + stop i) / steps for i < count, along a new first axis.

    With `count` None it is the step, (stop - start) / steps.
    """
    start, stop = map(_number, ends[::-1] if stop_is_first else ends)
    dtype, steps = np.result_type(start.dtype, stop.dtype), jnp.asarray(steps, np.int32)
    start, stop = jnp.broadcast_arrays(start.astype(dtype), stop.astype(dtype))

    def over_steps(part: Any) -> Any:
        return part / steps.astype(part.dtype)

    if count is None:
        return by_parts(over_steps, stop - start)
    i = lax.broadcasted_iota(np.int32, (count, *start.shape), 0)

    def weighted(end: Any, weight: Any) -> Any:
        """An infinite end point must not spoil the other one."""
        return jnp.where(weight == 0, 0, end) * weight.astype(dtype)

    y = by_parts(over_steps, weighted(start, steps - i) + weighted(stop, i))
    return _snapped(y, y - start, 2.0**-53, (i > 0) & (i < steps) & jnp.isfinite(y))


def frequencies(d: jax.Array, n: int, half: bool, roundoff: float) -> jax.Array:
    """k / (n d), for k in the order of a full or a half spectrum. `roundoff` is that of d."""
    d, k = _number(d), lax.iota(np.int32, n // 2 + 1 if half else n)
    k = k if half else jnp.where(k < (n + 1) // 2, k, k - n)
    y = k.astype(d.dtype) / (d * jnp.asarray(n, np.int32).astype(d.dtype))
    return _snapped(y, y, roundoff)
