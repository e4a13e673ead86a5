"""The gamma, beta and Student families in their standard forms, up to the ends of their supports.

A point is x with y = 1 - x, or on a half line with y = 1. Then u, the variable of `tails`, is
log(x / y).
"""

from __future__ import annotations

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from safenum._arithmetic.special import densities, duals, tails
from safenum._arithmetic.special.duals import Dual, over, where
from safenum._arithmetic.special.ends import End, off_zero
from safenum._arithmetic.special.exponents import Scaled, plain_log
from safenum._arithmetic.special.precision import Precision, plain
from safenum._arithmetic.special.tails import Tail


def _less_one(a: Dual) -> Dual:
    """A density is a Poisson or binomial term of these counts, which must not be negative."""
    return a - (a.value >= 1).astype(a.value.dtype)


class Gamma(NamedTuple):
    a: Dual

    @property
    def powers(self) -> tuple[Array, Array]:
        """Those of the distances from the ends, by which the two tails vanish."""
        return self.a.value, jnp.full_like(self.a.value, np.inf)

    @property
    def middle(self) -> tuple[Array, Array]:
        """A u near the median, and about 1 over the variance of u."""
        return jnp.log(self.a.value + 0.3), self.a.value + 0.3

    def tail(self, p: Precision, x: Array, y: Array) -> Tail:
        return tails.gamma_tail(p, self.a, x)

    def density(self, p: Precision, x: Dual, y: Dual) -> Scaled:
        a, at = self.a, off_zero(x.value)
        term = densities.poisson_term(p, _less_one(a), at)
        large = 2.0 ** (2 * p.word_bits)  # beside which its logarithm is lost
        term = term.times(where(a.value < 1, a / jnp.minimum(at, large), 1))
        return term.moving(over(x, at), a.value - 1 - at)


class Beta(NamedTuple):
    a: Dual
    b: Dual

    @property
    def powers(self) -> tuple[Array, Array]:
        return self.a.value, self.b.value

    @property
    def middle(self) -> tuple[Array, Array]:
        a, b = self.a.value + 0.3, self.b.value + 0.3
        return jnp.log(a) - jnp.log(b), 1 / (1 / a + 1 / b)

    def tail(self, p: Precision, x: Array, y: Array) -> Tail:
        return tails.beta_tail(p, *self, x, y)

    def density(self, p: Precision, x: Dual, y: Dual) -> Scaled:
        (a, b), at, rest = self, off_zero(x.value), off_zero(y.value)
        is_low, is_high, n = a.value < 1, b.value < 1, a + b
        if p.is_mixed and n.slopes:  # the slope in one shape is as small as the other shape
            p = p._replace(exponent_bits=p.exponent_bits + 12)
        term = densities.binomial_term(p, _less_one(a), _less_one(b), at, rest)
        term = term.times(where(is_low == is_high, where(is_low, 1 / n, n - 1), 1))
        term = term.times(where(is_low, a / at, 1)).times(where(is_high, b / rest, 1))
        return term.moving(over(x, at * rest), (a.value - 1) * rest - (b.value - 1) * at)


class Student(NamedTuple):
    """Its tails are those of |T|."""

    df: Dual

    @property
    def powers(self) -> tuple[Array, Array]:
        return jnp.ones_like(self.df.value), self.df.value

    @property
    def middle(self) -> tuple[Array, Array]:
        return jnp.zeros_like(self.df.value), jnp.ones_like(self.df.value)

    def _finite(self, p: Precision, t: Array) -> Dual:
        """For Inf, a df that gives the normal distribution to the last bit."""
        large = jnp.clip(
            t * t * 2.0 ** (2 * p.word_bits), 2.0 ** (2 * p.word_bits), np.finfo(p.word).max / 4
        )
        return where(self.df.value == np.inf, large, self.df)

    def tail(self, p: Precision, x: Array, y: Array) -> Tail:
        return tails.student_tail(p, self._finite(p, x), x)

    def density(self, p: Precision, x: Dual, y: Dual) -> Scaled:
        df, t = self._finite(p, x.value), abs(x.value)
        _, share, rest = densities.student_point(df.value, t)
        slope = -(df.value + 1) * jnp.where(rest < 0.5, t * share.value / df.value, rest / t)
        return densities.student_density(p, df, share, rest, 0.5).moving(abs(x), slope)


Family = Gamma | Beta | Student


def smaller_tail(p: Precision, family: Family, x: Dual, y: Dual) -> tuple[Scaled, Array, End]:
    """With its slopes in the point too. Then whether it is the upper one, and the end there.

    A shape of 0 or Inf puts all the mass at one end.
    """
    at, rest, (a, b) = off_zero(x.value), off_zero(y.value), family.powers
    tail = family.tail(p, at, rest)
    is_at_zero = (a == 0) | ((b == np.inf) & isinstance(family, Beta))
    is_beyond = (x.value == np.inf) | (is_at_zero & (x.value > 0))
    is_high = is_beyond | (y.value <= 0)
    is_before = ~is_high & ((a == np.inf) | (b == 0))
    is_upper = is_high | (tail.is_upper & (x.value > 0) & ~is_before)
    distance = where(is_beyond | is_before, -1, where(is_upper, y, x))
    size = tail.size.moving(over(x, at * rest), tail.rate.value)
    is_sure = is_at_zero | (a == np.inf) | (b == 0)
    return size, is_upper, End(distance, jnp.where(is_sure, 0.5, jnp.where(is_upper, b, a)))


def probability(p: Precision, family: Family, x: Dual, y: Dual, upper: bool, log: bool) -> Dual:
    """Of lying below x, or with `upper` above it."""
    if isinstance(family, Student):
        return _symmetric(p, family, x if upper else -x, log)
    size, is_upper, end = smaller_tail(p, family, x, y)
    small = end.number(size.number(p))
    if log:
        return where(
            is_upper == upper,
            end.log(size.exponent + plain_log(p, size.factor)),
            _log_of_rest(p, small),
        )
    return where(is_upper == upper, small, 1 - small)


def _symmetric(p: Precision, family: Student, t: Dual, log: bool) -> Dual:
    """The probability of lying above t."""
    size, is_outer, end = smaller_tail(p, family, abs(t), Dual(jnp.ones_like(t.value)))
    half = size._replace(factor=size.factor * 0.5)
    small = end.number(half.number(p))
    signed, is_small = where(t.value < 0, -small, small), is_outer & (t.value > 0)
    if log:
        rest = where(is_outer, small, 0.5 + signed)
        return where(
            is_small, end.log(half.exponent + plain_log(p, half.factor)), _log_of_rest(p, rest)
        )
    return where(is_small, small, where(is_outer, 1 - small, 0.5 - signed))


@plain
def _log_of_rest(p: Precision, x: Dual) -> Dual:
    return duals.log1p(-x)


def density(p: Precision, family: Family, x: Dual, y: Dual, scale: Dual, log: bool) -> Dual:
    size, (a, b) = family.density(p, x, y), family.powers
    is_high = y.value < x.value if isinstance(family, Beta) else False
    distance = Dual(y.value) if isinstance(family, Student) else where(is_high, y, x)
    end = End(where(jnp.isinf(x.value), -1, distance), jnp.where(is_high, b, a) - 1)
    if log:
        return end.log(size.log() - plain_log(p, scale))
    return end.number(size.over(scale).number(p))
