"""Scaled pairs for polynomials, whose sums and products stay in the range of one float."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import JaxprEqn

from safenum._arithmetic.scaled_pairs.arithmetic import ScaledPairs
from safenum._arithmetic.scaled_pairs.elementwise import linear
from safenum._arithmetic.scaled_pairs.reductions import Reductions
from safenum._arithmetic.scaled_pairs.values import Value, parts
from safenum._compat.compiler import end_of_chain
from safenum._guards.pin import pin
from safenum._numbers import bare
from safenum._numbers.complex import Complex, on_parts
from safenum._numbers.pair import Pair
from safenum._numbers.scaled_pair import ScaledPair


class Compensated(ScaledPairs):
    """Sums and products of two numbers go without an exponent, and are normalised at the end.

    On Horner's rule that is the scheme of Graillat, Langlois and Louvet, "Algorithms for accurate,
    validated and fast polynomial evaluation" (Japan J. Indust. Appl. Math. 26, 2009).
    """

    def __init__(self, reductions: Reductions, last_steps: Sequence[JaxprEqn] = ()) -> None:
        super().__init__(reductions, last_steps)
        add = linear(lambda _, x, y: _add(x, y))
        self.rules = {**self.rules, "add": add, "add_any": add, "mul": lambda _, *x: _multiply(*x)}

    def round(self, x: Value, dtype: Any) -> jax.Array:
        is_array = isinstance(x, jax.Array)
        return super().round(x if is_array else on_parts(_finished, x), dtype)


def _add(*terms: ScaledPair) -> ScaledPair:
    """One word alone may be a constant, or the caller's product. Two are pinned already."""
    pairs = (Pair(pin(x.hi)) if x.lo is None else x for x in map(ScaledPair.plain, terms))
    return ScaledPair(end_of_chain(bare.add(*pairs)))


def _multiply(x: Any, y: Any) -> Any:
    if isinstance(x, Complex) or isinstance(y, Complex):
        return parts(x).times(parts(y), _multiply, _add)
    if x.exponent is not None or y.exponent is not None:  # a long product, and its `initial`
        return x * y
    return ScaledPair(bare.multiply(x.pair, y.pair, any_size=True))


def _finished(x: ScaledPair) -> ScaledPair:
    """Without an error that an overflow has spoilt."""
    lo = x.pair.lo
    return (
        x if lo is None else ScaledPair(Pair(x.hi, jnp.where(jnp.isfinite(lo), lo, 0)), x.exponent)
    )
