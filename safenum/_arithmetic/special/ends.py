"""Results at and beyond the ends of a support."""

from __future__ import annotations

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from safenum._arithmetic.special.duals import Dual, chain, select, strictly, where


def _ghost(x: Array) -> float:
    return 2.0 ** (np.finfo(x.dtype).minexp // 2)


def off_zero(x: Array) -> Array:
    """Where a formula is evaluated in the place of an end, so that `End` can take the limit."""
    return jnp.where(x == 0, _ghost(x), x)


class End(NamedTuple):
    """Near it a function is a multiple of distance^power, and at a negative distance it is 0."""

    distance: Dual
    power: Array

    def number(self, y: Dual) -> Dual:
        distance, power = self.distance.value, self.power
        slope = jnp.where(power < 1, power * np.inf, 0)
        slope = jnp.where(power == 1, y.value / _ghost(distance), slope)
        limit = chain(jnp.where(power < 0, np.inf, 0), (self.distance, slope), times=strictly)
        # These are 0, but their own slopes are the mixed second derivatives.
        share = jnp.where(power == 1, distance / _ghost(distance), 0)
        limit = Dual(
            limit.value, {i: strictly(x, share) for i, x in y.slopes.items()} | limit.slopes
        )
        return select((distance < 0, 0), ((distance == 0) & (power != 0), limit), y)

    def log(self, y: Dual) -> Dual:
        distance, power = self.distance.value, self.power
        limit = Dual(jnp.where(abs(y.value) < _ghost(distance) ** 0.5, 0, y.value), y.slopes)
        at_the_end = where(power == 0, limit, -power * np.inf)
        return select((distance < 0, -np.inf), (distance == 0, at_the_end), y)


def valid(holds: Any, y: Dual) -> Dual:
    """NaN elsewhere, in its slopes too."""
    return Dual(
        jnp.where(holds, y.value, np.nan),
        {i: jnp.where(holds, x, np.nan) for i, x in y.slopes.items()},
    )
