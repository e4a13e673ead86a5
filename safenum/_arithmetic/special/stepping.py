"""The hypergeometric equation, solved from 0 by a series and then by steps of Taylor's method."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from safenum._arithmetic.functions.steps import leading, times
from safenum._arithmetic.special.duals import Dual, where
from safenum._arithmetic.special.precision import Precision
from safenum._numbers.tables import Table, precise

MOST_TERMS, _MOST_STEPS = 1500, 160  # which parameters up to 50 need


class Solution(NamedTuple):
    value: Dual
    moment: Dual  # its derivative in log z


class Equation(NamedTuple):
    """z (1 - z) y'' + (c - (a + b + 1) z) y' = a b y, or with no b, z y'' + (c - z) y' = a y."""

    a: Dual
    b: Dual | None
    c: Dual
    lost: Any = (0, 0)  # of a and b in rounding them, which tells a polynomial from its neighbours

    def top(self, k: Any) -> Dual:
        return self.a + k if self.b is None else (self.a + k) * (self.b + k)

    def reach(self, p: Precision) -> Array:
        """Up to where its series at 0 cancels by no more than a third of a word."""
        growth, c = p.word_bits / 6, abs(self.c.value)
        top, below = self.top(0).value, jnp.clip(-self.c.value, 0, 32)
        least = self.a.value if self.b is None else jnp.minimum(self.a.value, self.b.value)
        alternating = jnp.maximum(self.c.value - least, 1)  # terms, after those of one sign
        most = jnp.clip(10 / alternating, 0.25, 0.25 + below / 80)
        far = growth * (c + 0.25 * growth) / abs(top)
        far *= jnp.where((top < 0) & (alternating < 12), 1 + below / 10, 1)
        return leading(jnp.minimum(far, growth + 0.6 * c if self.b is None else most))

    def terms(self, p: Precision, z: Array) -> Array:
        """How many of that series count, for a z within its reach."""
        a, c = abs(self.a.value), self.c.value
        if self.b is None:
            return 0.6 * p.bits + 24 + 0.3 * a + jnp.maximum(-3 * c, 0.8 * c)
        count = 0.6 * p.bits + 8 + a + abs(self.b.value) + jnp.maximum(-1.7 * c, 0)
        return count * jnp.maximum(7 * z - 0.75, 1)

    def factors(self, k: Array) -> Dual:
        """`top`, with all its digits."""
        first = self.a + k + self.lost[0]
        return first if self.b is None else first * (self.b + k + self.lost[1])

    def series(self, p: Precision, z: Array, count: Array) -> Solution:
        def ratio(k: Array) -> Dual:
            return self.factors(k) * z / ((self.c + k) * (k + 1))

        return summed(p, ratio, count, self, 2.0 ** (8 - p.bits))


def summed(
    p: Precision, ratio: Callable[[Array], Dual], count: Array, like: Any, tolerance: float
) -> Solution:
    """A power series that starts at 1, from the ratio of its terms, or NaN if they are too few."""

    def step(i: Array, state: tuple[Dual, Dual, Dual]) -> tuple[Dual, Dual, Dual]:
        term = state[0] * ratio(k := i.astype(p.word))
        return term, state[1] + term, state[2] + term * (k + 1)

    count = jnp.where(count < MOST_TERMS, count, 0).astype(np.int32)
    last, total, moment = p.loop(MOST_TERMS, step, (1.0, 1.0, 0.0), like, lambda k, _: k < count)
    is_done = abs(last.value) <= tolerance * (abs(total.value) + abs(moment.value))
    return Solution(where(is_done, total, np.nan), moment)


def _step(p: Precision, equation: Equation, y: Solution, z: Array, h: Array) -> Solution:
    a, b, c, _ = equation
    unit = h / (z if b is None else z * (1 - z))
    first = (c - z if b is None else c - (a + b + 1) * z) * unit
    growth, second = unit if b is None else unit * (1 - 2 * z), unit * h
    count = math.ceil(0.56 * p.bits)
    inverse = p.table(Table.of(precise().one / (k + 1) for k in range(count + 1)))

    def term(i: Array, state: tuple[Dual, ...]) -> tuple[Dual, ...]:
        (last, this, total, moment), k = state, i.astype(p.word)
        scaled = equation.top(k) * (second * inverse(i)) * last - (first + growth * k) * this
        return this, (new := scaled * inverse(i + 1)), total + new, moment + scaled

    slope = y.moment * (h / z)
    *_, total, moment = p.loop(count, term, (y.value, slope, y.value + slope, slope), equation)
    return Solution(total, moment * ((z + h) / h))


def stepped(
    p: Precision, equation: Equation, y: Solution, start: Array, stop: Array
) -> tuple[Solution, Array]:
    """The solution at `stop`, divided by exp of the second result. It is NaN if that is too far."""
    (a, b, c, _), bound = equation, np.finfo(p.word).maxexp // 4

    def length(p: Precision, z: Array) -> Array:
        """Well within the radius of convergence, and the reach of the fastest solution."""
        lead, pull = (z, c - z) if b is None else (z * (1 - z), c - (a + b + 1) * z)
        rate = abs(pull.value) / lead + jnp.sqrt(abs(equation.top(0).value) / lead)
        return 1 / (3.2 / (z if b is None else jnp.minimum(z, 1 - z)) + rate * (11 / p.bits))

    def step(_: Array, state: tuple[Solution, Dual, Dual]) -> tuple[Solution, Dual, Dual]:
        y, z = state[0], state[1].value
        end = jnp.minimum(p.roughly(p.bits, lambda p, z: z + length(p, z), z), stop)
        y = _step(p, equation, y, z, end - z)
        size = leading(abs(y.value.value) + abs(y.moment.value))
        shift = (size > 2.0**bound).astype(p.word) - (size < 2.0**-bound).astype(p.word)
        scale = jnp.where(shift == 0, 1, jnp.where(shift > 0, 2.0**-bound, 2.0**bound))
        return Solution(y.value * scale, y.moment * scale), Dual(end), state[2] + shift * bound

    state = y, Dual(start), Dual(jnp.zeros_like(start))
    y, z, shift = p.loop(_MOST_STEPS, step, state, equation, lambda _, s: s[1].value < stop)
    return y, jnp.where(z.value == stop, times(shift.value, precise().ln2), np.nan)
