"""Shorter forms of the functions that networks use most, for results of up to 32 bits.

Their multiply-adds are fused, so their doubles are not those of the formulas in `functions`. But
they round to the same result for every operand, and a test tries them all.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from safenum._arithmetic.functions.elementary import EXP, with_sign_of
from safenum._compat.compiler import FMA
from safenum._numbers.divide import divide
from safenum._numbers.tables import precise

_WHOLE = 1.5 * 2.0**52 + 1023  # added to a number, it leaves an exponent's field in the last bits


def _fma(*operands: Any) -> Array:
    fma: Any = FMA
    return fma(*jnp.broadcast_arrays(*operands))


def _split_exp(x: Array) -> tuple[Array, Array]:
    """2^n and e such that exp(x) = 2^n (1 + e), or else far out of float32's range."""
    x = jnp.where(x > 128, 128, jnp.where(x < -128, -128, x))
    shifted = _fma(x, 1 / math.log(2), _WHOLE)
    n = shifted - _WHOLE
    r = _fma(n, -float(precise().ln2 - math.log(2)), _fma(n, -math.log(2), x))
    rest = functools.reduce(lambda y, c: _fma(y, r, c), EXP.coefficients(x.dtype, 53))
    power = lax.bitcast_convert_type(lax.bitcast_convert_type(shifted, np.uint64) << 52, x.dtype)
    return power, _fma(r * r, rest, r)


def _exp(x: Array) -> Array:
    power, e = _split_exp(x)
    return _fma(e, power, power)


def _tanh(x: Array) -> Array:
    power, e = _split_exp(-2 * abs(x))
    less = _fma(e, power, power - 1)
    return with_sign_of(x, divide(abs(less), less + 2))


FUSED: dict[str, Callable[[Array], Array]] = {"exp": _exp, "tanh": _tanh}
