"""The modified Bessel functions of real order.

K is the integral of exp(v t - x cosh t) / 2 over the line, for which the trapezoid rule converges
exponentially. Where both v and x are small the integrand is wide, and Temme's series serves: "On
the numerical evaluation of the modified Bessel function of the third kind" (1975). I follows from
the Wronskian, and Perron's continued fraction: Gautschi and Slavik, "On the computation of modified
Bessel function ratios" (1978).

Until the end, the slope in x is x times the derivative, which cannot overflow.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from safenum._arithmetic.functions.elementary import sin_and_cos_of_pi_times
from safenum._arithmetic.functions.fits import Fit
from safenum._arithmetic.functions.steps import constant, times
from safenum._arithmetic.special import duals
from safenum._arithmetic.special.densities import stirling_rest
from safenum._arithmetic.special.duals import Dual, chain, fitted, select, where
from safenum._arithmetic.special.ends import End, off_zero, valid
from safenum._arithmetic.special.exponents import Lifted, Scaled, exp_parts, exprel, log_and_excess
from safenum._arithmetic.special.precision import Precision, plain
from safenum._numbers.tables import precise

_GAMMA = Fit(lambda mp, m: (mp.gamma(1 + m) - 1) / m, -0.5, 0.5, 72)


def _orders(p: Precision) -> int:
    """Up to which the series and the recurrence serve."""
    return math.ceil(p.reach / 3)


def _terms(p: Precision) -> int:
    """Of a series in (x^2 / 4)^k / k!^2, for x below 1."""
    return next(n for n in range(99) if 2 * math.lgamma(n + 1) + 1.4 * n > p.reach)


def _drop(p: Precision, alpha: Dual, beta: Dual, s: Array) -> tuple[Dual, Array]:
    """That of the exponent at s from its peak, and exp(s) - 1."""
    even, odd = exp_parts(s, p.bits)
    return (alpha + beta) * even + (alpha - beta) * odd, s + even + odd


def _length(p: Precision, alpha: Array, beta: Array, reach: float) -> Array:
    """Where the drop is `reach` on the right, by Newton's method from above."""
    near, far = (math.sqrt(2 * reach) / jnp.sqrt(c) for c in (alpha, beta))
    s = jnp.minimum(jnp.log1p(near + 0.5 * near * near), far + 0.5 * far * far)
    for _ in range(2):
        drop, growth = _drop(p, Dual(alpha), Dual(beta), s)
        s -= (drop.value - reach) / (growth * (alpha + beta / (1 + growth)))
    return s


@plain
def _by_trapezoids(p: Precision, alpha: Dual, beta: Dual) -> tuple[Dual, Dual]:
    """K over the integrand's peak, and x K(v + 1) / 2 likewise."""
    count, shift = math.ceil(0.78 * p.bits), np.finfo(p.word).maxexp // 8
    # The squares of a very narrow peak's nodes would be flushed. It is Gaussian, so stretch it.
    width = jnp.where(alpha.value > 2.0 ** (6 * shift), 2.0**-shift, 1).astype(p.word)
    size, alpha, beta = alpha, alpha * (width * width), beta * (width * width)
    ends = jnp.stack([alpha.value, beta.value])
    right, left = p.roughly(
        p.bits // 2, lambda rough, ends: _length(rough, ends, ends[::-1], p.reach), ends
    )
    spacing = (right + left) / count

    def step(k: Array, totals: tuple[Dual, Dual]) -> tuple[Dual, Dual]:
        drop, growth = _drop(p, alpha, beta, (k.astype(p.word) - first) * spacing)
        term = duals.exp(-drop)
        return totals[0] + term, totals[1] + term * (1 + growth)

    first = jnp.floor(left / spacing)
    total, raised = p.loop(count + 1, step, (0.0, 0.0), (alpha, beta))
    return total * (0.5 * spacing * width), raised * (0.5 * spacing * width) * size


def _by_series(p: Precision, v: Dual, x: Dual, log: Dual, is_needed: Array) -> tuple[Dual, Dual]:
    """K(v) (x / 2)^v and the same for v + 1, where `log` is that of 2 / x."""
    steps, square = jnp.rint(v.value), x * x * 0.25
    m = v - steps
    up, down = (fitted(_GAMMA, sign * m, p.bits) for sign in (1, -1))
    power = -2 * m * log
    power = where(power.value < (most := 0.5 * np.finfo(p.word).maxexp), power, most)
    first, second = 0.5 + 0.5 * m * up, 0.5 - 0.5 * m * down
    f = 0.5 * (up + down) + 2 * second * log * exprel(p, power)

    def term(i: Array, state: tuple[Dual, ...]) -> tuple[Dual, ...]:
        (f, a, b, total, raised), k = state, (i + 1).astype(p.word)
        scale = square / (k * (k - m) * (k + m))
        f, a, b = (k * f + a + b) * scale, a * (k + m) * scale, b * (k - m) * scale
        return f, a, b, total + f, raised + (a - k * f)

    def raise_order(k: Array, state: tuple[Dual, Dual]) -> tuple[Dual, Dual]:
        return state[1], (m + (k + 1).astype(p.word)) * state[1] + square * state[0]

    start = f, first, second * duals.exp(power), f, first
    *_, low, high = p.loop(_terms(p), term, start, (v, x), is_needed)
    return p.loop(
        _orders(p), raise_order, (low, high), (v, x), lambda k, _: is_needed & (k < steps)
    )


class _K(NamedTuple):
    scaled: Scaled  # K exp(x)
    raised: Dual  # x K(v + 1) / 2, with the same exponent


def _factors(p: Precision, v: Dual, x: Dual, alpha: Dual, log: Dual, is_small: Array) -> list[Dual]:
    series = _by_series(p._replace(bits=p.bits + 4 * p.is_mixed), v, x, log, is_small)
    integrals = _by_trapezoids(p, alpha, x * (0.25 * x / alpha))
    return [where(is_small, *pair) for pair in zip(series, integrals, strict=True)]


def _k(p: Precision, v: Dual, x: Dual) -> _K:
    """For v >= 0 and x > 0. The integrand's peak is where sinh t = v / x."""
    n, z, lifted = v.value, x.value, Lifted.of(x.value)
    large, is_small = jnp.maximum(n, z), (z < 1) & (n < _orders(p))
    half = 0.5 * large * jnp.sqrt(1 + jnp.square(jnp.minimum(n, z) / large))  # of the hypotenuse
    gap = n * (0.5 * n / (half + 0.5 * z))  # by which the hypotenuse exceeds x
    less_one = jnp.where(is_small, 2 - z, n + gap) / lifted.value
    log = log_and_excess(p, less_one + 1, less_one)[0] - lifted.lost
    log_x = duals.over(x, z)
    alpha = chain(half + 0.5 * n, (v, 0.5 + 0.25 * n / half), (x, 0.25 * z / half))
    peak = n * log + jnp.where(is_small, z, -gap)
    exponent = chain(peak, (v, log), (log_x, jnp.where(is_small, z - n, -gap)))
    factors = _factors if v.slopes else plain(_factors)  # the series' slope cancels at small orders
    factor, raised = factors(p, v, x, alpha, chain(log, (log_x, -1)), is_small)
    return _K(Scaled(exponent, factor), raised)


@plain
def _ratio(p: Precision, v: Dual, x: Dual) -> Dual:
    """I(v + 1) / I(v). Each level of the fraction is divided by about x, to stay in range."""
    count, unit = math.ceil(0.9 * p.bits), 8 / (1 + x.value)
    share, twice = x * unit, 2 * v + 2

    def step(i: Array, rest: Dual) -> Dual:
        k = (count - i).astype(p.word)
        return (twice + (2 * k - 1)) * share / ((twice + k - rest) * unit + 2 * share)

    return share / ((twice - p.loop(count, step, 0.0, (v, x))) * unit + share)


def _by_logarithm(x: Dual) -> Dual:
    """x as the formulas take it."""
    return Dual(at := off_zero(x.value), dict.fromkeys(x.slopes, at))


def _restored(y: Scaled, x: Dual, slope: Any = None, is_replaced: Any = True) -> Scaled:
    """With true slopes in x, all in its exponent. `slope` may replace that of log y in log x."""
    exponent = y._replace(factor=Dual(jnp.ones_like(x.value))).times(y.factor).exponent
    slopes = dict(exponent.slopes)
    for i, change in x.slopes.items():
        chosen = slopes[i] if slope is None else jnp.where(is_replaced, slope, slopes[i])
        slopes[i] = chosen * change / off_zero(x.value)
    return Scaled(Dual(exponent.value, slopes), Dual(y.factor.value))


def k(p: Precision, v: Dual, x: Dual, *, scaled: bool = False, log: bool = False) -> Dual:
    z = _by_logarithm(x)
    y = _k(p, abs(v), z).scaled
    y = _restored(y if scaled else y._replace(exponent=y.exponent - z), x)
    is_infinite, zero = (x.value == 0) | jnp.isinf(v.value), -np.inf if log else 0
    result = select(
        (x.value == np.inf, zero), (is_infinite, np.inf), y.log() if log else y.number(p)
    )
    return valid((x.value >= 0) & (v.value == v.value), result)


@plain
def _log_i_by_series(p: Precision, v: Dual, x: Dual) -> Array:
    """For v and x below 1, where the logarithm may be tiny."""
    n, square, total = v.value, 0.25 * x.value * x.value, jnp.zeros_like(x.value)
    for k in range(_terms(p), 0, -1):
        total = (1 + total) * square / (k * (k + n))
    log_factorial = (n + 0.5) * jnp.log1p(n) - n - stirling_rest(p, Dual(n)).value
    return n * (jnp.log(x.value) - constant(precise().ln2, n)) - log_factorial + jnp.log1p(total)


def i(p: Precision, v: Dual, x: Dual, *, scaled: bool = False, log: bool = False) -> Dual:
    """For a negative order it is I(-v) + (2 / pi) sin(-v pi) K(-v)."""
    n, size = abs(v), abs(x)
    z = _by_logarithm(size)
    (other, raised), ratio = _k(p, n, z), _ratio(p, n, z)
    y = Scaled(-other.exponent, 0.5 / (raised + 0.5 * z * ratio * other.factor))
    slope = n.value + z.value * ratio.value
    if scaled:  # whose slope cancels in this form for a large x, and in the other for a small one
        y = _restored(y, size, slope - z.value, z.value < 1)
    else:
        y = _restored(y._replace(exponent=y.exponent + z), size, slope)
    other = _restored(other._replace(exponent=other.exponent - (2 * z if scaled else z)), size)
    sine, cosine = sin_and_cos_of_pi_times(n.value, p.exponent_bits)
    weight = where(v.value < 0, chain(times(sine, 2 / precise().pi), (n, 2 * cosine)), 0)
    is_whole = jnp.floor(n.value) == n.value
    is_flipped = (x.value < 0) & (jnp.floor(n.value * 0.5) != n.value * 0.5)
    end = End(size, jnp.where(is_whole, n.value, v.value))
    holds = ((x.value >= 0) | is_whole) & jnp.isfinite(v.value) & (x.value == x.value)
    mirror = other._replace(factor=other.factor * weight)
    if log:
        own = y.log()
        is_small = (n.value < 1) & (z.value < 1)
        own = Dual(jnp.where(is_small, _log_i_by_series(p, n, z), own.value), own.slopes)
        return valid(
            holds & ~is_flipped,
            where(size.value == np.inf, np.inf, end.log(_log_of_sum(p, own, mirror))),
        )
    total = y.number(p) + mirror.number(p)
    limit = end.number(total)
    limit = where((end.power < 0) & (weight.value < 0) & (x.value == 0), -limit, limit)
    result = where(size.value == np.inf, 0 if scaled else np.inf, limit)
    return valid(holds, where(is_flipped, -result, result))


def _log_of_sum(p: Precision, log: Dual, other: Scaled) -> Dual:
    """log(exp(log) + other). Where `other` is far the larger, the first term is lost."""
    share = other._replace(exponent=other.exponent - log).number(p)
    return where(share.value < 2.0 ** (2 * p.word_bits), log + duals.log1p(share), other.log())
