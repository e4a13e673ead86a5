"""Polygamma and Hurwitz's zeta, Lambert's W, and the complete elliptic integrals."""

from __future__ import annotations

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from safenum._arithmetic.functions import special
from safenum._arithmetic.functions.fits import Fit
from safenum._arithmetic.functions.steps import constant, times
from safenum._arithmetic.special import duals
from safenum._arithmetic.special.densities import stirling_rest
from safenum._arithmetic.special.duals import Dual, chain, fixed, select, where
from safenum._arithmetic.special.ends import valid
from safenum._arithmetic.special.exponents import Scaled
from safenum._arithmetic.special.precision import Precision, plain
from safenum._numbers.tables import Table, precise


@plain
def _zeta_over_first_term(p: Precision, s: Dual, q: Dual) -> Dual:
    """The sum of (1 + k / q)^-s, by Euler and Maclaurin's formula."""
    count, mp = math.ceil(p.bits / 5), precise()
    numbers = [mp.bernoulli(2 * j) / mp.factorial(2 * j) for j in range(count, 0, -1)]
    coefficient, inverse = p.table(Table.of(numbers)), 1 / (q + count)

    def term(k: Array | int) -> Dual:
        logarithm = chain(jnp.log1p(k / q.value), (duals.over(q, q.value), -k / (q.value + k)))
        return Scaled(-s * logarithm, Dual(jnp.ones_like(q.value))).number(p)

    def step(i: Array, state: tuple[Dual, Dual]) -> tuple[Dual, Dual]:
        j = (count - i).astype(p.word)
        growth = (s + (2 * j - 1)) * inverse * ((s + 2 * j) * inverse)
        return state[0] + term(j - 1), coefficient(i) + state[1] * growth

    total, series = p.loop(count, step, (0.0, 0.0), (s, q))
    rest = term(count) * ((q + count) / (s - 1) + 0.5 + series * s * inverse)
    return total + where(term(count).value > 0, rest, 0)


def _power_sum(p: Precision, s: Dual, q: Dual, weight: Dual) -> Dual:
    """The sum of (q + k)^-s for k >= 0, times exp(weight). For q < 0, s is whole.

    It is then the sums from the two poles around q, the nearer first, less that from 1 - q.
    """
    is_negative, offset = q.value < 0, q - jnp.rint(q.value)
    sign = jnp.where(jnp.floor(s.value * 0.5) == s.value * 0.5, 1, -1).astype(p.word)
    is_below, cancels = (
        is_negative & (offset.value < 0),
        is_negative & (abs(offset.value) == 0.5) & (sign < 0),
    )

    def step(k: Array, total: Dual) -> Dual:
        start = select((k == 2, 1 - q), (k == 1, 1 - abs(offset)), (is_negative, abs(offset)), q)
        size = Scaled(weight - s * duals.log(start), Dual(jnp.ones_like(sign)))
        term = size.times(_zeta_over_first_term(p, s, start)).number(p)
        term *= jnp.where(k == 2, -sign, jnp.where(is_below == (k == 0), sign, 1))
        return where(jnp.isinf(total.value) | (cancels & (k < 2)), total, total + term)

    return p.loop(3, step, 0.0, (s, q), lambda k, _: (k == 0) | is_negative)


def _is_a_pole(x: Array) -> Array:
    return (x <= 0) & (jnp.floor(x) == x)


def zeta(p: Precision, s: Dual, q: Dual) -> Dual:
    is_infinite, is_whole = (s.value == 1) | _is_a_pole(q.value), jnp.floor(s.value) == s.value
    limit = jnp.where(q.value == 1, 1, jnp.where(q.value < 1, np.inf, 0))
    is_limit = (s.value == np.inf) | (q.value == np.inf)
    at, zero = Dual(q.value), Dual(jnp.zeros_like(q.value))
    y = _power_sum(p, s, at, zero)  # whose slope in q would cancel for an s near 1
    y = chain(
        y.value, (y, None), (q, lambda: -s.value * _power_sum(p, fixed(s + 1), at, zero).value)
    )
    y = select((is_infinite, np.inf), (is_limit, limit), y)
    return valid(
        (s.value >= 1) & ((q.value > 0) | is_whole | is_infinite) & (q.value == q.value), y
    )


def _higher(p: Precision, n: Array, x: Dual) -> Dual:
    """The nth derivative of digamma, for n > 0."""
    log_factorial = (n + 0.5) * jnp.log(n + 1) - n - stirling_rest(p, Dual(n)).value
    y = _power_sum(p, Dual(n + 1), x, Dual(log_factorial))
    y = select((_is_a_pole(x.value), np.inf), (x.value == np.inf, 0), y)
    return where(jnp.floor(n * 0.5) == n * 0.5, -y, y)


def _digamma(p: Precision, x: Array) -> Array:
    x = lax.stop_gradient(x)  # no slope depends on it
    y = jnp.where(x == np.inf, x, special.digamma(x, p.exponent_bits))
    return jnp.where(x == 0, -1 / x, y)


def digamma(p: Precision, x: Dual) -> Dual:
    def slope() -> Array:
        is_huge = _is_a_pole(x.value) | (abs(x.value) < np.finfo(p.word).max ** -0.5)
        y = jnp.where(x.value == np.inf, 0, special.trigamma(x.value, p.exponent_bits))
        return jnp.where(is_huge, np.inf, y)

    return chain(_digamma(p, x.value), (x, slope))


def polygamma(p: Precision, n: Dual, x: Dual) -> Dual:
    order = n.value
    y = _higher(p, jnp.maximum(order, 1), x)
    y = where(order == 0, chain(_digamma(p, x.value), (x, y.value)), y)
    return valid((order >= 0) & (jnp.floor(order) == order), y)


def _near_the_branch(mp: Any, r: Any) -> Any:
    return (mp.lambertw((r * r / 2 - 1) / mp.e, 0 if r > 0 else -1).real + 1) / r


_BRANCH = Fit(_near_the_branch, -0.75, 0.75, 64)


@plain
def _lambert(p: Precision, x: Array, is_lower: Array, gap: Array) -> tuple[Array, Array]:
    """W and W + 1, where `gap` is 1 + e x.

    Fritsch, Shafer and Crowley, "Solution of the transcendental equation w e^w = x" (1973), from
    Winitzki's approximation or the asymptotic one.
    """
    root, size = jnp.where(is_lower, -1, 1) * jnp.sqrt(2 * jnp.maximum(gap, 0)), jnp.log(abs(x))
    log = jnp.log1p(x)
    w = jnp.where(
        is_lower, size - jnp.log(-size) * (1 - 1 / size), log * (1 - jnp.log1p(log) / (2 + log))
    )
    for _ in range(2 + (p.bits > 60)):
        miss = jnp.where(is_lower, size - jnp.log(-w), jnp.log(x / w)) - w
        q = 2 * (1 + w) * (1 + w + miss * 2 / 3)
        w += w * miss / (1 + w) * (q - miss) / (q - 2 * miss)
    is_near, near = abs(root) < 0.75, root * _BRANCH(root, p.bits)
    return jnp.where(is_near, near - 1, w), jnp.where(is_near, near, w + 1)


def lambertw(p: Precision, x: Dual, k: Dual) -> Dual:
    """The float nearest to -1 / e counts as that point, even if it lies below."""
    z, is_lower, inverse = x.value, k.value == -1, 1 / precise().e
    gap = times(jnp.minimum(z, 1) + constant(inverse, z), precise().e)
    w, rise = _lambert(p, z, is_lower, gap)
    is_end = (z == 0) | (z == np.inf)
    w = jnp.where(is_end, jnp.where(is_lower, -np.inf, z), w)
    slope = jnp.where(is_end, jnp.where(is_lower, 0, 1 / (1 + z)), w / rise / z)
    return valid((gap >= 0) & ((k.value == 0) | (is_lower & (z <= 0))), chain(w, (x, slope)))


@plain
def _elliptic_parts(p: Precision, rest: Array) -> tuple[Array, Array]:
    """The integrals of cos^2 and of sin^2 over sqrt(cos^2 + rest sin^2), by the AGM.

    No term is negative: Bulirsch, "Numerical calculation of elliptic integrals" (1965).
    """
    mean, other = jnp.ones_like(rest), jnp.sqrt(rest)
    parts = [(mean, 0 * mean), (0 * mean, mean)]
    for _ in range(math.ceil(math.log2(np.finfo(p.word).maxexp * p.bits)) - 4):
        share = 1 / (mean + other)
        parts = [(0.5 * (a + b), (a * other + b * mean) * share) for a, b in parts]
        mean, other = 0.5 * (mean + other), jnp.sqrt(mean * other)
    first, second = (times((a + b) / (mean + other), precise().pi / 2) for a, b in parts)
    return first, second


def elliptic(p: Precision, m: Dual, *, is_second: bool) -> Dual:
    rest = 1 - m.value
    cosines, sines = _elliptic_parts(p, rest)
    if is_second:
        y, at_one, far = (
            chain(cosines + rest * sines, (m, -0.5 * sines)),
            chain(1.0, (m, -np.inf)),
            np.inf,
        )
    else:
        y, at_one, far = chain(cosines + sines, (m, 0.5 * cosines / rest)), chain(np.inf), 0
    return valid(rest >= 0, select((rest == 0, at_one), (rest == np.inf, far), y))
