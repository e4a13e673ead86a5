"""Pairs whose steps are the same on every version of JAX, for every shape, and in any order."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import JaxprEqn

from safenum._arithmetic.functions import angles
from safenum._arithmetic.functions.records import Function
from safenum._arithmetic.functions.steps import STEPS
from safenum._arithmetic.pairs.arithmetic import Pairs
from safenum._arithmetic.pairs.rules import by_formula, costly
from safenum._arithmetic.pairs.values import high_words, linear, normalised
from safenum._arithmetic.reproducible.formulas import (
    IN_A_FIXED_ORDER,
    as_it_is,
    with_special_values,
)
from safenum._arithmetic.sums.contractions import Layout
from safenum._arithmetic.sums.exact_products import by_digits, of_doubles
from safenum._numbers.complex import Complex, on_parts, parts
from safenum._numbers.pair import Pair, where
from safenum._tracing.dtypes import FLOAT64
from safenum._tracing.target import Target


class FixedPairs(Pairs):
    """What it traces is to be walked in `Pinned`, and traced `without_fma`."""

    takes_filters = False
    formulas = Pairs.formulas | IN_A_FIXED_ORDER
    steps = STEPS | {"safenum_less_right_angles": angles.of_any_size}

    def __init__(self, target: Target) -> None:
        super().__init__(target._replace(spans_devices=True))
        self.rules |= {
            "reduce": costly(self, partial(by_formula, self, self.formulas["reduce"])),
            "reduce_sum": costly(self, linear(_total)),
            "dot_general": costly(self, lambda equation, a, b: _contracted(Layout(equation), a, b)),
        }

    def function(self, record: Function, equation: JaxprEqn, *xs: Any) -> Any:
        """A result that is a tiny multiple of an operand is scaled up, to keep its low word."""
        if not record.is_linear_at_zero:
            return super().function(record, equation, *xs)
        x, *others = xs
        is_tiny = abs(x.hi) * 2.0**900 < (others[0].hi if others else 1)
        up, down = (jnp.where(is_tiny, 2.0**exponent, 1) for exponent in (200, -200))
        y = super().function(record, equation, x.map(lambda word: word * up), *others)
        return y.map(lambda word: word * down)

    def with_special_values(self, equation: JaxprEqn, operands: Sequence[Any], y: Any) -> Any:
        hi = with_special_values(equation, list(map(high_words, operands)), high_words(y))
        his = Complex(hi.real, hi.imag) if isinstance(y, Complex) else hi
        return on_parts(
            lambda y, hi: where(y.hi == hi, Pair(hi, y.lo), Pair(hi)), normalised(y), his
        )


def _product(a: Pair, b: Pair) -> Pair:
    """Of rows. The high word is the exact value rounded, and the low word is the rest rounded."""

    def rounded_and_rest(left: jax.Array, right: jax.Array) -> tuple[jax.Array, jax.Array]:
        hi = of_doubles(left, right, FLOAT64)
        return hi, jnp.where(jnp.isfinite(hi), by_digits(left, right, FLOAT64, hi), 0)

    x, y = jax.tree.leaves(a), jax.tree.leaves(b)
    # Inf times a low word of 0 is to make no NaN.
    terms = [(a.hi, b.hi)] + [
        tuple(jnp.where(jnp.isfinite(word), word, 0) for word in (p, q))
        for p in x
        for q in y
        if p is not a.hi or q is not b.hi
    ]
    sides = (jnp.concatenate(side, 2) for side in zip(*terms, strict=True))
    return Pair(*as_it_is(rounded_and_rest, *sides))


def _contracted(layout: Layout, a: Any, b: Any) -> Any:
    def product(a: Pair, b: Pair) -> Pair:
        if 0 in (*a.hi.shape, *b.hi.shape):
            return Pair(jnp.zeros(layout.result_shape))
        rows = (z.map(partial(layout.as_rows, i)) for i, z in enumerate((a, b)))
        return _product(*rows).map(lambda word: word.reshape(layout.result_shape))

    is_real = isinstance(a, Pair) and isinstance(b, Pair)
    return product(a, b) if is_real else parts(a).times(parts(b), product)


def _total(equation: JaxprEqn, x: Pair) -> Pair:
    axes = list(equation.params["axes"])
    ones = jnp.ones([x.hi.shape[axis] for axis in axes])
    layout = Layout.of(x.hi, ones, ((axes, range(len(axes))), ((), ())))
    return _contracted(layout, x, Pair(ones))
