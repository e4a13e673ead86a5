"""Taking right angles from an angle."""

from __future__ import annotations

import functools
import importlib

import jax.numpy as jnp
import numpy as np
from jax import Array

from safenum._arithmetic.functions.steps import less_multiple, step
from safenum._arithmetic.sums.digits import carry_and_digit
from safenum._numbers.pair import Pair, where
from safenum._numbers.scaling import fields_of
from safenum._numbers.tables import precise
from safenum._tracing.dtypes import FLOAT64

_CHUNK_BITS, _CHUNKS = 26, 8


def _of_moderate_size(x: Pair) -> tuple[Array, Pair]:
    """For |x| up to 1 / (16 u), where the plain quotient by pi / 2 is still near enough."""
    n, r = less_multiple(x := x.normalised(), precise().pi / 2)
    is_served = abs(x.hi) < 1 / (8 * jnp.finfo(x.dtype).eps)
    return (n - 4 * jnp.floor(n / 4)).astype(np.int32), where(is_served, r.normalised(), np.nan)


def of_any_size(x: Pair, count: int = _CHUNKS) -> tuple[Array, Pair]:
    """For float64 words. Each is reduced by itself."""
    n, r = _in_half_turns((x := x.normalised()).hi, count)
    if x.lo is not None:
        more, rest = _in_half_turns(x.lo, count)
        n, r = n + more, (r + rest).normalised()
    more = jnp.rint(2 * r.hi)
    return n + more.astype(np.int32), ((r - Pair(more * 0.5)) * precise().pi).normalised()


def _plainly(x: Array) -> tuple[Array, Array]:
    n, r = of_any_size(Pair(x), 6)
    return n, r.hi


# n and r such that x = n pi / 2 + r, modulo 2 pi.
less_right_angles = step("less_right_angles", _of_moderate_size, _plainly, gives_integer=True)


@functools.cache
def _chunks() -> np.ndarray:
    """The digits of 2^e / pi modulo 2, for each e from -52."""
    mp = importlib.import_module("mpmath").mp.clone()
    mp.prec, bits = 1400, _CHUNK_BITS * _CHUNKS
    whole = int(mp.ldexp(1 / mp.pi, 1024 + bits - 1))
    places = range(bits - _CHUNK_BITS, -1, -_CHUNK_BITS)
    rows = ((whole >> 1024 - e) for e in range(-52, 973))
    return np.array([[(r >> p) % 2**_CHUNK_BITS for p in places] for r in rows], np.int32)


def _in_half_turns(x: Array, count: int) -> tuple[Array, Pair]:
    """n and r such that x = (n / 2 + r) pi, modulo 2 pi (Payne and Hanek, 1983).

    r is within 2^(54 - 26 count), and no double is nearer than 2^-62 to a multiple of a right
    angle. Its digits are worked out in integers, with signs, so their sum does not cancel.
    """
    negative, significand, exponent = fields_of(x, np.dtype(np.uint64))
    table = jnp.take(np.array(_chunks()[:, :count]), exponent + 52, 0, mode="clip")
    upper, lower = (
        jnp.where(negative, -half.astype(np.int64), half.astype(np.int64))
        for half in (significand >> _CHUNK_BITS, significand & 2**_CHUNK_BITS - 1)
    )
    carry, digits = 0 * upper, list[Array]()
    for i in reversed(range(count)):
        chunk, width = table[..., i].astype(np.int64), _CHUNK_BITS - 2 * (i == 0)
        carry, digit = carry_and_digit(carry + lower * chunk, width)
        digits.insert(0, digit)
        carry += upper * chunk if i else 0
    r = Pair(x * 0)  # which is NaN for Inf
    for i in reversed(range(0, count, 2)):
        word = ((digits[i] << _CHUNK_BITS) + digits[i + 1]).astype(FLOAT64)
        r += Pair(word * 2.0 ** (1 - _CHUNK_BITS * (i + 2)))
    is_small = abs(x) < 1
    r = where(is_small, Pair(x) * (1 / precise().pi), r).normalised()
    return jnp.where(is_small, 0, carry & 3).astype(np.int32), r
