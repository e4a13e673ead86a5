"""Shortcuts for the hypergeometric functions: one power series each, with a bound on its error.

The bound is the same series with the size of each factor. Where it is too large, a result is NaN.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from safenum._arithmetic.special import duals
from safenum._arithmetic.special.duals import Dual, fixed, where
from safenum._arithmetic.special.ends import valid
from safenum._arithmetic.special.exponents import Scaled
from safenum._arithmetic.special.precision import Precision
from safenum._numbers.tables import is_for_pairs

SPARE_BITS = 20
_MOST_TERMS = 1000
_LEAST_FACTOR = 0.25  # in the bound, since a factor near 0 has a rounding error and a slope too


class Series(NamedTuple):
    """exp(exponent) times the sum of t[k], where t[0] = 1 and with (v, q, r) for `older`,

    (k + 1) (k + c) t[k + 1] = u (k + a) t[k] + v (k + q) (k + r) t[k - 1].
    """

    u: Dual
    a: Dual
    c: Dual
    older: tuple[Dual, ...]

    def sums(self, p: Precision, count: Array, is_a_bound: bool) -> tuple[Dual, ...]:
        """Two last terms, and the sum after t[0]. In a bound, each t[k] counts k times."""

        def factor(x: Dual, least: float = _LEAST_FACTOR) -> Any:
            return jnp.maximum(abs(x.value), least) if is_a_bound else x

        def step(i: Array, state: tuple[Dual, ...]) -> tuple[Dual, ...]:
            k = i.astype(p.word)
            top = self.u * factor(self.a + k) * state[1]
            if self.older:
                v, q, r = self.older
                top += v * factor(q + k) * factor(r + k) * state[0]
            new = top / (factor(self.c + k, 0) * (k + 1))
            return state[1], new, state[2] + (new * (k + 1) if is_a_bound else new)

        p = p._replace(stores=False)  # one fusion for all the slopes is slower
        return p.loop(_MOST_TERMS, step, (0.0, 1.0, 0.0), self, lambda k, _: k < count)

    def fall(self, k: Array) -> Array:
        """No later term is above this times the larger of the two before it."""
        first, second = k + 1, k + self.c.value

        def most(x: Dual, below: Array) -> Array:
            return jnp.maximum(abs(x.value + k) / below, 1)

        fall = self.u.value * most(self.a, first) / second
        if self.older:
            v, q, r = self.older
            fall += v.value * most(q, first) * most(r, second)
        return jnp.where(second > 0, fall, np.inf)


def _goal(p: Precision) -> int:
    """Bits that must be right."""
    return p.bits - SPARE_BITS - 6 * (p.bits <= p.word_bits)


def _reach(p: Precision) -> float:
    """Slopes need some more terms than the value."""
    return (_goal(p) + 14) * 0.7


def _summed(
    p: Precision, series: Series, size: Dual, exponent: Dual, x: Dual, scale: Array, count: Array
) -> Dual:
    """`size` stands for u in the bound. A slope in x is judged times `scale`."""
    rounding, count = 2.0 ** (4 - p.word_bits * (1 + is_for_pairs())), count.astype(np.int32)

    def errors(p: Precision, series: Series) -> tuple[Array, Array]:
        before, last, total = (y.value for y in series.sums(p, count, True))
        terms, c = count.astype(p.word), series.c.value
        rest = 2 * (last + before * bool(series.older)) / jnp.maximum(1 - series.fall(terms), 0)
        growth = 8 + 1 / abs(c - jnp.minimum(jnp.rint(c), 0))
        return rounding * (1 + total) + rest, rounding * total * growth + rest * (terms + growth)

    error, slope_error = p.roughly(p.bits, errors, fixed(series._replace(u=size)))
    total = 1 + series.sums(p, count, False)[2]
    is_sure = error * 2.0 ** _goal(p) < abs(total.value)
    for i, slope in (total + (exponent - exponent.value) * total.value).slopes.items():
        is_sure &= slope_error * 2.0 ** _goal(p) < abs(slope * (scale if i in x.slopes else 1))
    return valid(is_sure, Scaled(exponent, total).number(p))


def _counted(count: Array, c: Array, x: Array) -> Array:
    """Beyond these limits, a term that matters could underflow."""
    return jnp.where((count < _MOST_TERMS) & (c > -128) & (abs(x) > 2.0**-100), jnp.ceil(count), 0)


def confluent_terms(p: Precision, a: Array, c: Array, x: Array) -> Array:
    """About enough, or 0 for too many."""
    z, a = abs(x), abs(jnp.where(x < 0, c - a, a)) + 1
    peak = 0.5 * (z - c + jnp.sqrt(jnp.square(z - c) + 4 * a * z))
    width = jnp.sqrt(2 * _reach(p) * jnp.maximum(peak, z))
    return _counted(peak + width + _reach(p) / 3 + 2, c, x)


def confluent(p: Precision, a: Dual, c: Dual, x: Dual, count: Dual) -> Dual:
    """For x < 0, by Kummer's transformation."""
    series = Series(abs(x), where(x.value < 0, c - a, a), c, ())
    return _summed(p, series, series.u, where(x.value < 0, x, 0), x, x.value, count.value)


def _mapped(a: Dual, b: Dual, c: Dual, x: Array) -> tuple[Dual, Dual, Array]:
    """a and b for which the terms come to have one sign, and whether they are Euler's."""
    a, b = (where((a.value < b.value) == (x > 0), *pair) for pair in ((a, b), (b, a)))
    is_turned = (2 * b.value > c.value) != (x > 0)
    return where(is_turned, c - a, a), where(is_turned, c - b, b), is_turned


def gauss_terms(p: Precision, a: Array, b: Array, c: Array, x: Array) -> Array:
    """About enough, or 0 for too many."""
    a, b = jax.tree.leaves(_mapped(Dual(a), Dual(b), Dual(c), x)[:2])
    w = abs(x) / jnp.square(1 + jnp.sqrt(1 - x))
    growth = abs(2 * b - c) + jnp.maximum(2 * a - c, 0) + 1
    count = jnp.square(_reach(p) ** 0.5 + jnp.sqrt(growth * w)) / abs(jnp.log(w))
    return _counted(count + jnp.maximum(-2 * c, 0) + 3, c, x)


def gauss(p: Precision, a: Dual, b: Dual, c: Dual, x: Dual, count: Dual) -> Dual:
    """(1 + w)^2a times a series in w, for x = 4 w / (1 + w)^2. That maps all x < 1 to |w| < 1."""
    s, root = c - a - b, jnp.sqrt(1 - x.value)
    below = duals.chain(1 + root, (x, lambda: -0.5 / root))
    w, (a, b, is_turned) = x / (below * below), _mapped(a, b, c, x.value)
    series = Series(2 * (2 * b - c) * w, a, c, (w * w, 2 * a - 1, 2 * a - c))
    size = 2 * abs(w) * jnp.maximum(abs(2 * b - c).value, _LEAST_FACTOR)
    exponent = 2 * a * duals.log1p(w) + where(is_turned, s, 0) * duals.log1p(-x)
    return _summed(p, series, size, exponent, x, x.value * jnp.minimum(root, 1), count.value)
