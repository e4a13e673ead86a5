"""Quantiles: a search with few bits on the logarithm of the smaller tail, and one step with all."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from safenum._arithmetic.special.duals import Dual, fixed, where
from safenum._arithmetic.special.ends import End, off_zero, valid
from safenum._arithmetic.special.exponents import Lifted, Scaled
from safenum._arithmetic.special.families import Beta, Family
from safenum._arithmetic.special.precision import Precision
from safenum._arithmetic.special.tails import Tail

_MOST_STEPS = 16
_LEAST_SHAPES = 1e-6  # of a beta, together. A quantile magnifies errors by the inverse of that
SPARE_BITS = 18  # by which a discrete tail is known better than a probability that is given


def _miss(size: Scaled, target: Dual) -> Dual:
    """The logarithm of their quotient."""
    lifted = Lifted.of(target.value)
    moved = size.over(target).exponent - lifted.lost
    return moved + jnp.log(size.factor.value / lifted.value)


def _normal_score(lower: Array, upper: Array) -> Array:
    """Roughly that of these two tails."""
    square = -2 * jnp.log(2 * jnp.minimum(lower, upper))
    return jnp.sign(lower - upper) * jnp.sqrt(
        square - jnp.log1p(square * (0.9 + 0.02 * square) / (1 + 0.02 * square))
    )


def _part(family: Family, u: Array) -> Array:
    """x, or for the beta the smaller of x and y."""
    return jax.nn.sigmoid(-abs(u)) if isinstance(family, Beta) else jnp.exp(u)


def _tail(p: Precision, family: Family, part: Array, is_high: Array) -> Tail:
    if not isinstance(family, Beta):
        return family.tail(p, part, jnp.ones_like(part))
    return family.tail(p, jnp.where(is_high, 1 - part, part), jnp.where(is_high, part, 1 - part))


def _search(p: Precision, family: Family, lower: Array, upper: Array) -> tuple[Array, Array, Array]:
    """Each step is exact if the tail's logarithm is linear in a power of x, as at either end."""
    limit, (middle, weight) = 0.68 * np.finfo(p.word).maxexp, family.middle

    def step(_: Array, state: tuple[Dual, Dual]) -> tuple[Dual, Dual]:
        u = state[0].value
        tail = _tail(p, family, _part(family, u), u > 0)
        miss = _miss(tail.size, Dual(jnp.where(tail.is_upper, upper, lower))).value
        newton, power = -miss / tail.rate.value, tail.bend.value - tail.rate.value
        bent = jnp.maximum(newton * power, -0.9)
        size = jnp.where(abs(bent) < 1e-9, abs(newton), abs(jnp.log1p(bent) / power))
        least = jnp.where(
            miss < 0, abs(newton), miss / jnp.where(tail.is_upper, *family.powers[::-1])
        )
        change = jnp.sign(newton) * jnp.maximum(size, least)
        moved = jnp.clip(u + change, -limit, limit)
        # With tiny shapes, a long step hardly changes the tail or its power.
        doubt = jnp.maximum(abs(miss), abs(newton) * jnp.maximum(abs(power), 1 / 8))
        return Dual(moved), Dual(jnp.where(moved == u, 0, doubt))

    spread = _normal_score(lower, upper) / jnp.sqrt(weight)
    start = Dual(middle + jnp.sign(spread) * jnp.log1p(abs(spread))), np.inf
    tolerance = 2.0 ** (-p.bits / 3)
    u, miss = p.loop(
        _MOST_STEPS, step, start, start[0], lambda _, state: state[1].value > tolerance
    )
    return _part(family, u.value), u.value > 0, miss.value <= tolerance


def quantile(p: Precision, family: Family, lower: Dual, upper: Dual) -> Dual:
    """The x with these two tails. Halley's step gives its slopes too, to the square of its size."""
    targets = [Dual(off_zero(q.value), q.slopes) for q in (lower, upper)]
    has_slopes = len(jax.tree.leaves((family, lower))) > len(family) + 1
    bits = min(math.ceil((0.56 if has_slopes else 0.4) * p.bits) + 2, p.word_bits)
    if p.is_mixed:
        p = p._replace(exponent_bits=p.word_bits + 20, is_sharp=True)
    part, is_high, has_converged = p.roughly(
        bits, _search, fixed(family), *(q.value for q in targets)
    )
    tail = _tail(p, family, part, is_high)
    newton = -_miss(tail.size, where(tail.is_upper, *targets[::-1])) / tail.rate
    bent = newton * (tail.bend - tail.rate) * 0.5
    step = newton / (1 + where(abs(bent.value) < 0.01, bent, 0))
    is_high &= isinstance(family, Beta)
    small = Scaled(where(is_high, -step, step), Dual(part)).number(p)
    if isinstance(family, Beta):
        small /= 1 - part + small
    a, b = family.powers
    has_converged &= (a + b >= _LEAST_SHAPES) | (small.value == 0)
    is_top = upper.value == 0
    at_an_end = End(where(is_top, upper, lower), 1 / jnp.where(is_top, b, a))
    small = at_an_end.number(valid(has_converged, small))
    if isinstance(family, Beta):
        return where(jnp.where(at_an_end.distance.value == 0, is_top, is_high), 1 - small, small)
    return where(is_top, np.inf, small)


SmallerTail = Callable[[Precision, Any, Dual], tuple[Scaled, Array]]


def _count_search(
    p: Precision, tail: SmallerTail, parameters: Any, lower: Array, upper: Array, moments: Any
) -> tuple[Array, Array, Array]:
    """Newton's method on the root of minus the logarithm, which is linear for a normal tail.

    It also gives the length over which the tail changes by a factor of e. That may be short beside
    a large count, as near a binomial's last.
    """
    mean, variance, most = moments

    def step(_: Array, state: tuple[Dual, ...]) -> tuple[Dual, ...]:
        k = state[0].value
        size, is_above = tail(p, parameters, Dual(k, {0: jnp.ones_like(k)}))
        log, goal = size.log(), jnp.log(jnp.where(is_above, upper, lower))
        roots = jnp.sqrt(-log.value), jnp.sqrt(-goal)
        change = (goal - log.value) / log.slopes[0] * 2 / (1 + roots[1] / roots[0]) / (k + 1)
        growth = jnp.where(is_above & (change > -0.5), change, jnp.expm1(jnp.minimum(change, 20)))
        moved = jnp.clip(k + (k + 1) * growth, 0, most - 1)
        return Dual(moved), Dual(abs(moved - k)), Dual(1 / abs(log.slopes[0]))

    def is_moving(_: Any, state: tuple[Dual, ...]) -> Array:
        k, change, length = (x.value for x in state)
        noise = jnp.minimum(k, length) * 2.0 ** (8 - p.bits) + k * 2.0 ** (4 - p.word_bits)
        return change > 0.05 + noise

    guess = Dual(jnp.clip(mean + _normal_score(lower, upper) * jnp.sqrt(variance), 0, most - 1))
    state = p.loop(2 * _MOST_STEPS, step, (guess, np.inf, 0.0), guess, is_moving)
    return jnp.rint(state[0].value), state[2].value, ~is_moving(None, state)


def least_count(
    p: Precision, tail: SmallerTail, parameters: Any, lower: Dual, upper: Dual, moments: Any
) -> Array:
    """The least k whose lower tail is at least `lower`.

    `tail(p, parameters, k)` gives the smaller tail for any real k, and whether it is that above k.
    `moments` are the mean, the variance and the largest count.
    """
    parameters, lower, upper = fixed((parameters, lower, upper))
    bits = min(p.bits - SPARE_BITS, p.word_bits)
    search = lambda rough, *rest: _count_search(rough, tail, *rest)  # noqa: E731
    k, length, has_converged = p.roughly(
        bits, search, parameters, lower.value, upper.value, moments
    )
    size, is_above = tail(p, parameters, Dual(k))
    target = where(is_above, upper, lower)
    miss = _miss(size, target).value
    short = jnp.where(is_above, miss, -miss) - 2.0 ** (10 - p.bits)  # a tie is not short
    is_near = jnp.minimum(k, length) < 2.0 ** (bits - 12)
    k += jnp.where(is_near, (short > 0).astype(k.dtype), jnp.ceil(short * length))
    return jnp.where(has_converged & (short == short), jnp.minimum(k, moments[2]), np.nan)
