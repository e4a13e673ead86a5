"""What the functions of pairs need beside their formulas."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from safenum._arithmetic.pairs.values import pairs_in
from safenum._numbers.pair import Pair, compare, is_near_underflow, where


def remainder(x: Pair, y: Pair) -> Pair:
    """The backend's remainder is exact. It reduces the high word, and then the low one."""
    rest, size = abs(x), abs(y)
    for _ in range(2):
        head = lax.rem(rest.hi, size.hi)
        count = Pair(jnp.rint((rest.hi - head) / size.hi))
        rest = Pair(head) + Pair(rest.low)
        rest = (rest if size.lo is None else rest - count * Pair(size.lo)).normalised()
    for _ in range(2):
        rest = where(rest.hi < 0, rest + size, rest).normalised()
    rest = where(compare(lax.ge, rest, size), rest - size, rest).normalised()
    rest = where((rest.hi >= 0) & compare(lax.lt, rest, size), rest, np.nan)
    return where(x.hi < 0, -rest, rest)


def or_else(operands: Sequence[Any], y: Pair, plain: Pair) -> Pair:
    """`y`, with Inf, NaN and the sign of zero from the plain result.

    Near underflow `y` has no low word, and is the better only if an operand has one.
    """
    y = y.normalised()
    is_plain = is_near_underflow(jnp.maximum(abs(y.hi), abs(plain.hi)))
    for x in pairs_in(operands):
        if x.lo is not None:
            is_plain &= (x.lo == 0) | (y.hi == plain.hi)
    return where(lax.is_finite(y.hi) & ~is_plain, y, plain)
