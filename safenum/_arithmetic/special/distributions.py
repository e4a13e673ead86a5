"""The functions of each distribution, with SciPy's arguments and its choices for invalid ones."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from safenum._arithmetic.special import densities, duals, families, quantiles
from safenum._arithmetic.special.duals import Dual, over, select, where
from safenum._arithmetic.special.ends import End, off_zero, valid
from safenum._arithmetic.special.exponents import Scaled
from safenum._arithmetic.special.families import Beta, Family, Gamma, Student
from safenum._arithmetic.special.precision import Precision


def _all(*tests: Any) -> Array:
    return functools.reduce(operator.and_, tests)


def _is_a_number(*xs: Dual) -> Array:
    return _all(*(x.value == x.value for x in xs))


def _is_a_probability(q: Dual) -> Array:
    return (q.value >= 0) & (q.value <= 1)


def _both_tails(q: Dual, upper: bool) -> tuple[Dual, Dual]:
    return (1 - q, q) if upper else (q, 1 - q)


def _rest(family: Family, x: Dual) -> Dual:
    return 1 - x if isinstance(family, Beta) else Dual(jnp.ones_like(x.value))


def _has_a_limit(family: Family) -> Array:
    """A shape may be 0 or Inf, but not so that the mass would go to both ends."""
    a, b = family.powers
    if isinstance(family, Student):
        return b > 0
    is_unclear = (a == b) & ((a == 0) | (a == np.inf)) & isinstance(family, Beta)
    return (a >= 0) & (b >= 0) & ~is_unclear


def _is_proper(family: Family) -> Array:
    shapes = [x.value for x in family]
    return _all(*((x > 0) & ((x < np.inf) | isinstance(family, Student)) for x in shapes))


def regularized(p: Precision, *xs: Dual, kind: Any, upper: bool, log: bool = False) -> Dual:
    """A tail in its standard form, from the shapes and then a point."""
    family, x = kind(*xs[:-1]), xs[-1]
    y, holds = _rest(family, x), _has_a_limit(family) & _is_a_number(x)
    if kind is not Student:
        holds &= (x.value >= 0) & (y.value >= 0)
    if kind is Gamma:
        holds &= (x.value != xs[0].value) | ((x.value > 0) & (x.value < np.inf))
    return valid(holds, families.probability(p, family, x, y, upper, log))


def inverse(p: Precision, *xs: Dual, kind: Any, upper: bool) -> Dual:
    family, q = kind(*xs[:-1]), xs[-1]
    return valid(_is_proper(family) & _is_a_probability(q), _quantile(p, family, q, upper))


def _quantile(p: Precision, family: Family, q: Dual, upper: bool) -> Dual:
    if not isinstance(family, Student):
        return quantiles.quantile(p, family, *_both_tails(q, upper))
    is_low = q.value < 0.5
    outer = 2 * where(is_low, q, 1 - q)
    t = quantiles.quantile(p, family, 1 - outer, outer)
    return where(is_low != upper, 0 - t, t)


def continuous(p: Precision, x: Dual, *parameters: Dual, kind: Any, method: str) -> Dual:
    """One of a distribution's methods. `kind` gives its family and its unit from the shapes."""
    *shapes, loc, scale = parameters
    family, unit = kind(*shapes)
    scale, upper, log = scale * unit, method.endswith("sf"), method.startswith("log")
    holds = _is_proper(family) & (scale.value > 0) & _is_a_number(x - loc)
    if method in ("ppf", "isf"):
        z = _quantile(p, family, x, upper)
        size = duals.chain(
            z.value * scale.value, (z, scale.value), (scale, z.value), times=duals.strictly
        )
        return valid(holds & _is_a_probability(x), loc + size)
    z = (x - loc) / scale
    y = (scale - (x - loc)) / scale if isinstance(family, Beta) else _rest(family, z)
    if method.endswith("pdf"):
        return valid(holds, families.density(p, family, z, y, scale, log))
    return valid(holds, families.probability(p, family, z, y, upper, log))


class Poisson(NamedTuple):
    mu: Dual

    def is_valid(self) -> Array:
        return self.mu.value >= 0

    def moments(self) -> tuple[Array, Array, Array]:
        """The mean, the variance and the largest count."""
        return self.mu.value, self.mu.value, jnp.full_like(self.mu.value, np.inf)

    def as_a_tail(self, k: Dual) -> tuple[Family, Dual, bool]:
        """The chance of a count up to k: a family, a point, and whether it is the upper tail."""
        return Gamma(k + 1), self.mu, True

    def mass(self, p: Precision, k: Dual) -> tuple[Scaled, End]:
        mu = off_zero(self.mu.value)
        term = densities.poisson_term(p, k, mu).moving(over(self.mu, mu), k.value - mu)
        return term, End(where(mu == np.inf, -1, self.mu), k.value)


def _trials(p: Precision, a: Dual, b: Dual, chance: Dual) -> tuple[Scaled, End]:
    """The binomial term of a successes and b failures."""
    x, y = off_zero(chance.value), off_zero(1 - chance.value)
    term = densities.binomial_term(p, a, b, x, y).moving(
        over(chance, x * y), a.value * y - b.value * x
    )
    return term, End(where(y < x, 1 - chance, chance), jnp.where(y < x, b.value, a.value))


class Binomial(NamedTuple):
    n: Dual
    chance: Dual

    def is_valid(self) -> Array:
        return (self.n.value >= 0) & (self.n.value < np.inf) & _is_a_probability(self.chance)

    def moments(self) -> tuple[Array, Array, Array]:
        mean = self.n.value * self.chance.value
        return mean, mean * (1 - self.chance.value), self.n.value

    def as_a_tail(self, k: Dual) -> tuple[Family, Dual, bool]:
        return Beta(k + 1, self.n - k), self.chance, True

    def mass(self, p: Precision, k: Dual) -> tuple[Scaled, End]:
        return _trials(p, k, self.n - k, self.chance)


class NegativeBinomial(NamedTuple):
    n: Dual
    chance: Dual

    def is_valid(self) -> Array:
        n, chance = self.n.value, self.chance.value
        return (n > 0) & (n < np.inf) & (chance > 0) & (chance <= 1)

    def moments(self) -> tuple[Array, Array, Array]:
        mean = self.n.value * (1 - self.chance.value) / self.chance.value
        return mean, mean / self.chance.value, jnp.full_like(mean, np.inf)

    def as_a_tail(self, k: Dual) -> tuple[Family, Dual, bool]:
        return Beta(self.n, k + 1), self.chance, False

    def mass(self, p: Precision, k: Dual) -> tuple[Scaled, End]:
        term, end = _trials(p, self.n, k, self.chance)
        return term.times(where(k.value == 0, 1, self.n / (self.n + k))), end


Counts = Poisson | Binomial | NegativeBinomial


def _smaller_tail(p: Precision, counts: Counts, k: Dual) -> tuple[Scaled, Array]:
    family, x, upper = counts.as_a_tail(k)
    tail = family.tail(p, x.value, _rest(family, x).value)
    return tail.size, tail.is_upper != upper


def discrete(
    p: Precision, k: Dual, *parameters: Dual, kind: Callable[..., Counts], method: str
) -> Dual:
    counts, loc = kind(*parameters[:-1]), parameters[-1]
    upper, log = method.endswith("sf"), method.startswith("log")
    holds, (mean, variance, most) = counts.is_valid() & _is_a_number(k, loc), counts.moments()
    if not method.endswith("pmf"):  # for which JAX takes any number of trials
        holds &= jnp.floor(most) == most
    if method in ("ppf", "isf"):
        below, above = _both_tails(k, upper)
        found = quantiles.least_count(
            p, _smaller_tail, counts, below, above, (mean, variance, most)
        )
        is_sure = (variance == 0) | (mean == np.inf)
        count = select(
            (below.value == 0, -1), (above.value == 0, most), (is_sure, mean), Dual(found)
        )
        return valid(holds & _is_a_probability(k), count + loc)
    k -= loc
    whole = jnp.floor(k.value)
    if method.endswith("pmf"):
        size, end = counts.mass(p, k)
        is_possible = (k.value == whole) & (whole >= 0) & (whole <= most) & (whole < np.inf)
        end = end._replace(distance=where(is_possible, end.distance, -1))
        return valid(holds, end.log(size.log()) if log else end.number(size.number(p)))
    family, x, is_upper = counts.as_a_tail(Dual(whole))
    y = families.probability(p, family, x, _rest(family, x), is_upper != upper, log)
    never, always = (-np.inf, 0) if log else (0, 1)
    first, last = (always, never) if upper else (never, always)
    return valid(holds, select((whole < 0, first), (whole >= most, last), y))
