"""The functions of real pairs. One that is NaN or infinite leaves the answer to the backend."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from safenum._arithmetic.pairs.elementwise import compare
from safenum._numbers.lazy import elementary, special
from safenum._numbers.lazy.elementary import sin_and_cos, sin_and_cos_of_pi_times
from safenum._numbers.lazy.pair import LazyPair, is_near_underflow, where


def _power(x: LazyPair, y: LazyPair) -> LazyPair:
    def is_whole(z: LazyPair) -> Any:
        return compare(lax.eq, z.floor(), z)

    size, is_even = elementary.power(abs(x), y), is_whole(y.map(lambda word: word * 0.5))
    return where(x.hi < 0, where(is_whole(y), where(is_even, size, -size), np.nan), size)


def _remainder(x: LazyPair, y: LazyPair) -> LazyPair:
    """The backend's remainder is exact. It reduces the high word, and then the low one."""
    rest, size = abs(x), abs(y)
    for _ in range(2):
        head = lax.rem(rest.hi, size.hi)
        count = LazyPair(jnp.rint((rest.hi - head) / size.hi))
        rest = LazyPair(head) + LazyPair(rest.low)
        rest = (rest if size.lo is None else rest - count * LazyPair(size.lo)).normalised()
    for _ in range(2):
        rest = where(rest.hi < 0, rest + size, rest).normalised()
    rest = where(compare(lax.ge, rest, size), rest - size, rest).normalised()
    rest = where((rest.hi >= 0) & compare(lax.lt, rest, size), rest, np.nan)
    return where(x.hi < 0, -rest, rest)


def _tangent(sine: LazyPair, cosine: LazyPair) -> LazyPair:
    return sine / cosine


FUNCTIONS: dict[str, Callable[..., LazyPair]] = {
    **{name: getattr(elementary, name) for name in ("exp", "expm1", "exp2", "cbrt", "atan2")},
    **{name: getattr(elementary, name) for name in ("log", "log1p", "log2", "tanh")},
    **{name: getattr(special, name) for name in ("erf", "erfc", "erf_inv", "lgamma", "digamma")},
    "pow": _power,
    "rem": _remainder,
    "sin": lambda x: sin_and_cos(x)[0],
    "cos": lambda x: sin_and_cos(x)[1],
    "tan": lambda x: _tangent(*sin_and_cos(x)),
    "sinpi": lambda x: sin_and_cos_of_pi_times(x)[0],
    "cospi": lambda x: sin_and_cos_of_pi_times(x)[1],
    "tanpi": lambda x: _tangent(*sin_and_cos_of_pi_times(x)),
}


def or_else(operands: Sequence[Any], y: LazyPair, plain: LazyPair) -> LazyPair:
    """`y`, with Inf, NaN and the sign of zero from the plain result.

    Near underflow `y` has no low word, and is the better only if an operand has one.
    """
    y, numbers = y.normalised(), jax.tree.leaves(operands, lambda x: isinstance(x, LazyPair))
    is_plain = is_near_underflow(jnp.maximum(abs(y.hi), abs(plain.hi)))
    for x in numbers:
        if isinstance(x, LazyPair) and x.lo is not None:
            is_plain &= (x.lo == 0) | (y.hi == plain.hi)
    return where(lax.is_finite(y.hi) & ~is_plain, y, plain)
