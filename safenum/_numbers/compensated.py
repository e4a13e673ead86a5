"""Sums and products that carry each operation's error along, with no normalising.

On Horner's rule they give the scheme of Graillat, Langlois and Louvet, "Algorithms for accurate,
validated and fast polynomial evaluation" (Japan J. Indust. Appl. Math. 26, 2009).
"""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp

from safenum._compat.compiler import end_of_chain
from safenum._guards.pin import pin
from safenum._numbers.complex import Complex
from safenum._numbers.pair import Pair
from safenum._numbers.products import product_and_error
from safenum._numbers.scaled_pair import ScaledPair
from safenum._numbers.two_sum import bare_two_sum


def add(x: ScaledPair, y: ScaledPair) -> ScaledPair:
    a, b = x.plain(), y.plain()
    total, error = bare_two_sum(pin(a.hi), pin(b.hi))
    return ScaledPair(
        end_of_chain(Pair(total, sum((z.lo for z in (a, b) if z.lo is not None), error)))
    )


def multiply(x: Any, y: Any) -> Any:
    if isinstance(x, Complex):
        return x.times(y, multiply, add)
    if x.exponent is not None or y.exponent is not None:  # a long product, and its `initial`
        return x * y
    x, y = x.pair, y.pair
    product, error = product_and_error(x.hi, y.hi)
    cross = (p.hi * q.lo for p, q in ((x, y), (y, x)) if q.lo is not None)
    return ScaledPair(Pair(product, sum(cross, error)))


def finished(x: ScaledPair) -> ScaledPair:
    """With the error added in, unless an overflow has spoilt it."""
    hi, lo = x.hi, x.pair.dense().lo
    return ScaledPair(Pair(hi) + Pair(jnp.where(jnp.isfinite(lo), lo, 0)), x.exponent)
