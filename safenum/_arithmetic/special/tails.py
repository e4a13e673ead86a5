"""The smaller tail of the gamma, beta and Student distributions, by one method.

In u = logit x, or log x for the gamma, the density is log-concave. So the tail is the density at
the point, times Mills' ratio: the integral of exp(-drop(s)) from 0, where the drop is convex and
starts at 0. One Gauss rule gives that, for shapes of any size.

A small shape would make the integrand fall slowly, so the recurrence first raises it. If the shape
at the other end is small too, the integrand starts with a plateau, which a series crosses.
"""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from safenum._arithmetic.functions.fits import Fit
from safenum._arithmetic.functions.steps import nearest_whole
from safenum._arithmetic.special import duals
from safenum._arithmetic.special.densities import (
    binomial_term,
    poisson_term,
    student_density,
    student_point,
)
from safenum._arithmetic.special.duals import Dual, chain, fitted, value_of, where
from safenum._arithmetic.special.exponents import (
    EXPREL,
    Lifted,
    Scaled,
    exp_parts,
)
from safenum._arithmetic.special.precision import Precision, plain
from safenum._compat.compiler import barrier
from safenum._numbers.tables import Table, precise

# Beyond this range an integrand has fallen by more than the fit loses.
_ATANH = Fit(lambda mp, z: (mp.atanh(z**0.5) / z**0.5 - 1) / z, 0, 0.45, 48, is_in_a_loop=True)


def log_shortfall(w: Dual, bits: int) -> Dual:
    """1 - log(1 + w) / w."""
    inverse = 1 / (2 + w.value)
    t = w.value * inverse
    share = 1 - 2 * inverse * t * _ATANH(t * t, bits - 2)
    return chain(t * share, (w, lambda: 1 / (1 + w.value) - inverse * share))


class Tail(NamedTuple):
    """Its slopes are those in the shapes, at a fixed point."""

    size: Scaled
    is_upper: Array
    rate: Dual  # the slope in u of its logarithm
    bend: Dual  # the same for the density in u


class _Side(NamedTuple):
    """A point, seen from the end of the support where the tail lies.

    With x for its distance from that end, the density in u is x^near (1 - x)^far.
    """

    near: Dual
    far: Dual
    slope: Dual  # of the drop at 0: near - (near + far) x
    part: Dual | None  # the smaller of x and 1 - x. For the gamma it vanishes
    weight: Dual  # that part, times near + far
    is_beyond: Array  # whether that part is 1 - x

    def steps(self, p: Precision) -> Array:
        """By how many `near` is to be raised."""
        return jnp.maximum(_raises(p) - nearest_whole(self.near.value), 1)

    def raised(self, steps: Any) -> _Side:
        """For `near + steps`."""
        part = 0 if self.part is None else self.part
        slope = self.slope + steps * where(self.is_beyond, part, 1 - part)
        return self._replace(near=self.near + steps, slope=slope, weight=self.weight + steps * part)

    def drop(self, s: Array, bits: int) -> Dual:
        signed = jnp.where(self.is_beyond, s, -s)
        curve: Any = sum(exp_parts(signed, bits))
        if self.part is not None:
            growth = signed + curve
            curve -= growth * log_shortfall(self.part * growth, bits)
        return self.slope * s + self.weight * curve

    def steepness(self, s: Array) -> Array:
        """The drop's derivative."""
        growth, part = jnp.expm1(jnp.where(self.is_beyond, s, -s)), value_of(self.part or 0)
        return self.slope.value + self.weight.value * abs(growth) * (1 - part) / (1 + part * growth)


def _raises(p: Precision) -> int:
    return math.ceil(p.bits / 3.5)


@functools.cache
def _gauss_rule(count: int) -> tuple[Table, Table]:
    """Legendre's nodes on [0, 1], from the largest down, and their weights."""
    mp, nodes, weights = precise(), [], []
    for guess in np.polynomial.legendre.leggauss(count)[0][::-1]:
        x = mp.mpf(guess)
        for _ in range(3):
            last, value = mp.one, x
            for k in range(1, count):
                last, value = value, ((2 * k + 1) * x * value - k * last) / (k + 1)
            slope = count * (last - x * value) / (1 - x * x)
            x -= value / slope
        nodes.append((x + 1) / 2)
        weights.append(1 / ((1 - x * x) * slope**2))
    return Table.of(nodes), Table.of(weights)


def _length(p: Precision, side: _Side, reach: float) -> Array:
    """Where the drop is `reach`, or a little beyond: Newton's method from its parabola."""
    slope, curvature = side.slope.value, side.weight.value * (1 - value_of(side.part or 0))
    square = jnp.minimum(slope * slope, np.finfo(p.word).max / 2) + 2 * reach * curvature
    s = 2 * reach / (slope + jnp.maximum(slope, jnp.sqrt(square)))
    s = jnp.where(side.is_beyond, jnp.log1p(s + 0.5 * s * s), s)
    return s - (side.drop(s, p.bits).value - reach) / side.steepness(s)


def _integral(p: Precision, side: _Side) -> Dual:
    count = math.ceil(0.55 * p.bits)
    nodes, weights = map(p.table, _gauss_rule(count))
    length = p.roughly(p.bits // 2, functools.partial(_length, reach=p.reach), side)

    def step(k: Array, total: Dual) -> Dual:
        return total + weights(k) * duals.exp(-side.drop(length * nodes(k), p.bits))

    return length * p.loop(count, step, 0.0, (side.slope, side.weight, side.part))


def _beyond_the_plateau(
    p: Precision, side: _Side, start: Array, logarithm: Array, plateau: Dual
) -> Dual:
    """What Mills' ratio has beyond `plateau`, the integral of t^(far - 1) from `start` to 1.

    t is 1 where the weight is. The integrand's other factor has a short series.
    """
    far, part = side.far, side.part or Dual(jnp.zeros_like(start))
    weight, part = side.weight / start, part / start
    end = side._replace(weight=weight, part=side.part and part)
    ratio = _integral(p, end._replace(slope=where(start < 1, weight - far, side.slope)))

    def step(i: Array, state: tuple[Dual, Dual, Dual]) -> tuple[Dual, Dual, Dual]:
        (term, power, total), k = state, (i + 1).astype(p.word)
        term, power = term * ((k + far) * part - weight) * (1 / k), power * start
        return term, power, total + term * (1 - power) / (far + k)

    def fall(weight: Dual, part: Dual) -> Dual:
        """Minus the logarithm of (1 - part)^near."""
        return (
            weight
            if side.part is None
            else (weight - far * part) * (1 - log_shortfall(-part, p.bits))
        )

    first = duals.exp(far * logarithm)
    terms = next(n for n in range(99) if math.lgamma(n + 3) > p.reach + 2)
    *_, total = p.loop(terms, step, (1.0, first, 0.0), (far, weight, part), start < 1)
    rise = duals.expm1(fall(side.weight, part * start))
    rest = (total + ratio * duals.exp(-fall(weight, part))) * (rise + 1) / first + plateau * rise
    return where(start < 1, rest, ratio)


@plain
def _rest(p: Precision, side: _Side, start: Array, logarithm: Array, plateau: Dual) -> Dual:
    """The ratio for `near + 1`, less the plateau. Each step down to that shape adds to it."""
    steps = side.steps(p)
    rest = _beyond_the_plateau(p, side.raised(steps), start, logarithm, plateau)

    def step(i: Array, added: Dual) -> Dual:
        return added + _increase(side.raised(steps - (i + 1).astype(p.word)), ratio + added)

    ratio = plateau + rest
    return rest + p.loop(
        _raises(p) - 1, step, 0.0, (ratio, side.near, side.slope), lambda k, _: k + 1 < steps
    )


def _increase(side: _Side, next_ratio: Dual) -> Dual:
    return (1 - side.slope * next_ratio) / side.near


def _plateau(p: Precision, far: Dual, start: Array, lost: Array) -> tuple[Array, Dual]:
    """log(start), and the integral of t^(far - 1) from there to 1, over start^far."""
    logarithm = jnp.log(start) + lost
    return logarithm, -logarithm * fitted(
        EXPREL, -logarithm * far, min(p.exponent_bits, p.bits + 14)
    )


def _ratio(p: Precision, side: _Side, lost: Array) -> Dual:
    """Mills' ratio. A tiny shape's quantile needs extra bits of the plateau and the last step."""
    weight = side.raised(side.steps(p)).weight.value
    has_plateau = side.is_beyond & (weight < 1)
    start = jnp.where(has_plateau, weight, 1)
    lost = jnp.where(has_plateau, lost, 0)
    logarithm, plateau = (_plateau if p.is_sharp else plain(_plateau))(p, side.far, start, lost)
    start, logarithm, plateau = p.stored((start, logarithm, plateau))
    ratio = plateau + _rest(p, side, start, logarithm, plateau)
    return ratio + _increase(side, ratio)


@plain
def _is_upper(p: Precision, density: Scaled, a: Array, b: Array, d: Array, weights: Any) -> Array:
    """Whether the upper tail is the smaller, or nearly. `d` is the drop's slope for the lower one.

    Near an end, a tail is about the first two terms of its series. Elsewhere each is about the
    first convergent of its continued fraction. For a quantile, a tail whose series falls fast has
    so small an error that it may be the larger.
    """

    def is_small(shape: Array, weight: Array) -> Array:
        most = jnp.where(weight < shape, -0.1, -0.7) if p.is_sharp else -0.7
        return size - jnp.log(shape) + weight / (shape + 1) < most

    size = density.exponent.value + jnp.log(density.factor.value)
    lower, upper = map(is_small, (a, b), weights)
    first, second = 1 / (1 + 1 / a), 1 / (1 + 1 / b)
    general = d * (first + second) < second - first
    return jnp.where(weights[2] < 1, ~lower, jnp.where(weights[3] < 1, upper, general))


def _tail(
    p: Precision,
    density: Scaled,
    a: Dual,
    b: Dual,
    d: Dual,
    part: Any,
    weight: Dual,
    is_high: Any,
    lost: Array,
    may_be_upper: Any = True,
) -> Tail:
    """For a density in u of x^a (1 - x)^b. `is_high` says whether `part` is 1 - x."""
    m, n, density = value_of(part or 0), weight.value, p.stored(density)
    other = a.value + b.value - n
    low, high = jnp.where(is_high, other, n), jnp.where(is_high, n, other)
    raised = n + _raises(p) * m
    weights = low, high, jnp.where(is_high, 1, raised), jnp.where(is_high, raised, 1)
    is_upper = _is_upper(p, density, a.value, b.value, d.value, weights) & may_be_upper
    is_upper = barrier(is_upper) if p.stores else is_upper
    near, far = where(is_upper, b, a), where(is_upper, a, b)
    side = _Side(near, far, where(is_upper, -d, d), part, weight, is_upper != is_high)
    ratio = _ratio(p, side._replace(far=where(side.is_beyond, far, 0)), lost)
    return Tail(density.times(ratio), is_upper, jnp.where(is_upper, -1, 1) / ratio, d)


def gamma_tail(p: Precision, a: Dual, x: Array) -> Tail:
    """For 0 < x < Inf. Very far out Mills' ratio would underflow, and is lost beside x anyway."""
    far = 2.0 ** (3 * np.finfo(p.word).maxexp // 4)
    is_far = (x > far) & (a.value < math.sqrt(far))
    density, b = poisson_term(p, a, x).times(a), Dual(jnp.full_like(x, np.inf))
    point = Lifted.of(at := jnp.where(is_far, far, x))
    tail = _tail(p, density, a, b, a - at, None, Dual(point.value), False, point.lost)
    return tail._replace(rate=where(is_far, a - x, tail.rate), bend=a - x)


def beta_tail(p: Precision, a: Dual, b: Dual, x: Array, y: Array) -> Tail:
    """For 0 < x < 1, and y = 1 - x."""
    term, part, n = binomial_term(p, a, b, x, y), Lifted.of(jnp.minimum(x, y)), a + b
    share = chain(
        a.value * (b.value / n.value),
        (a, jnp.square(b.value / n.value)),
        (b, jnp.square(a.value / n.value)),
    )
    density = term.times(share)
    return _tail(
        p, density, a, b, a * y - b * x, Dual(part.value), n * part.value, y < x, part.lost
    )


def student_tail(p: Precision, df: Dual, t: Array) -> Tail:
    """Of |T|, for 0 < t < Inf and u = log t.

    For a large df, its effects as a shape and on the point all but cancel. So each slope here is
    that for a fixed t. Up to a t of 1.1, those of the inner part cancel less.
    """
    (near, point, y), v = student_point(df.value, t), df.value
    x = point.value
    density = student_density(p, df, point, y, 0).times(Dual(near * jnp.sqrt(x)))
    is_high, shift = x < y, x * y / v  # as t rises, so does y
    part = chain(jnp.minimum(x, y), (df, jnp.where(is_high, shift, -shift)))
    d = chain((x - v * y) * 0.5, (df, (shift - y * y) * 0.5))
    weight = chain(
        (v + 1) * part.value * 0.5, (df, 0.5 * jnp.where(is_high, x + x * y + shift, y * y - shift))
    )
    half = Dual(barrier(jnp.full_like(t, 0.5)))
    tail = _tail(p, density, half, df * 0.5, d, part, weight, is_high, point.lost, t > 1.1)
    return tail._replace(rate=tail.rate * 2, bend=tail.bend * 2)
