"""The arithmetic of `DoubleWord`: normalised pairs, with errors that are relative to the result.

The algorithms and their bounds, in units of u^2, are from Joldes, Muller and Popescu, "Tight and
rigorous error bounds for basic building blocks of double-word arithmetic" (ACM TOMS 44, 2017).
Where a result is Inf or NaN, its low word is 0.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from safenum._compat.compiler import end_of_chain
from safenum._guards.pin import cast, pin
from safenum._numbers.divide import divide, square_root
from safenum._numbers.pair import Pair
from safenum._numbers.products import product_and_error
from safenum._numbers.two_sum import fast_two_sum, two_sum
from safenum._tracing.dtypes import FLOAT32


def over_the_whole_range(operation: Callable[..., Any], *operands: Pair) -> Pair:
    """`operation` is +, -, * or /, or `jnp.sqrt`. Only the result can leave the range."""
    (x, *others), dtype = operands, operands[0].dtype
    if operation in (operator.add, operator.sub):
        result = _sum_without_overflow(x, others[0] if operation is operator.add else -others[0])
    elif dtype.itemsize < 4:  # an exponent needs a longer word
        x = over_the_whole_range(operation, *map(_in_float32, operands))
        hi = cast(x.hi, dtype)
        result = normalised(hi, cast((x.hi - cast(hi, FLOAT32)) + x.lo, dtype))
    else:
        result = _on_unit_pairs(operation, *map(Pair.unit, operands)).plain()
    return Pair(result.hi, jnp.where(jnp.isfinite(result.hi), result.lo, 0))


def normalised(big: jax.Array, small: jax.Array) -> Pair:
    """The pair worth big + small, for |big| >= |small|. Inf in `big` survives NaN in `small`."""
    # Adding -0 keeps the sign of a zero.
    hi, lo = fast_two_sum(big, pin(jnp.where(jnp.isfinite(big) & (small != 0), small, -0.0)))
    return end_of_chain(Pair(hi, jnp.where(jnp.isfinite(hi), lo, 0)))


def _sum(x: Pair, y: Pair) -> Pair:
    """Algorithm 6, within 3 u^2; or Algorithm 4, within 2 u^2, if a low word is missing."""
    s, e = two_sum(pin(x.hi), pin(y.hi))
    lows = [pin(z.lo) for z in (x, y) if z.lo is not None]
    if len(lows) < 2:
        return normalised(s, e + lows[0] if lows else e)
    t, f = two_sum(*lows)
    v = normalised(s, e + t)
    return normalised(v.hi, v.lo + f)


def _product(x: Pair, y: Pair) -> Pair:
    """Algorithm 10, within 7 u^2."""
    p, e = product_and_error(pin(x.hi), pin(y.hi))
    cross = [a.hi * b.lo for a, b in ((x, y), (y, x)) if b.lo is not None]
    return normalised(p, e + sum(cross[1:], cross[0]) if cross else e)


def _quotient(x: Pair, y: Pair) -> Pair:
    """Algorithm 17, within 15 u^2 + 56 u^3."""
    quotient = divide(x.hi, y.hi)
    back = _product(Pair(quotient), y)
    remainder = pin(pin(x.hi) - back.hi) + pin(x.low - back.lo)
    return normalised(quotient, jnp.where(jnp.isinf(y.hi), 0, divide(remainder, y.hi)))


def _root(x: Pair) -> Pair:
    """One Newton step, within 25/8 u^2 (Lefevre et al., ACM TOMS 49, 2023, Algorithm 8)."""
    root = square_root(x.hi)
    square, error = product_and_error(root, root)
    remainder = pin(pin(pin(x.hi) - square) - error) + x.low
    return normalised(root, jnp.where(root == 0, 0, divide(remainder, 2 * root)))


def _on_unit_pairs(operation: Callable[..., Any], x: Pair, y: Pair | None = None) -> Pair:
    if y is None:
        half = jnp.ceil(x.exponent / 2)
        return _root(x.in_units_of(2 * half)).times_two_to(half)
    if operation is operator.mul:
        return _product(x, y).times_two_to(x.exponent + y.exponent)
    return _quotient(x, y).times_two_to(x.exponent - y.exponent)


def _sum_without_overflow(x: Pair, y: Pair) -> Pair:
    """The sum of the high words can overflow where the whole sum does not. Halves cannot."""
    is_large = jnp.isinf((jnp.abs(x.hi) + jnp.abs(y.hi)) * 2)
    halves = (z.map(lambda word: jnp.where(is_large, word / 2, word)) for z in (x, y))
    return _sum(*halves).map(lambda word: jnp.where(is_large, pin(word) * 2, word))


def _in_float32(x: Pair) -> Pair:
    hi = Pair(cast(x.hi, FLOAT32))
    return hi if x.lo is None else _sum(hi, Pair(cast(x.lo, FLOAT32)))
