"""Kummer's and Gauss's hypergeometric functions.

A transformation puts the argument z on the positive side, with the function the larger solution of
its equation. Steps carry it to near the next singular point, where it is matched to the two series
there. A polynomial is the smaller solution, and takes its recurrence in the degree.

All of that runs twice. The error in one word tells that in two, and so whether to give NaN.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from safenum._arithmetic.special import duals
from safenum._arithmetic.special.duals import Dual, chain, fixed, select, stack, strictly, where
from safenum._arithmetic.special.ends import off_zero, valid
from safenum._arithmetic.special.exponents import Scaled, exprel
from safenum._arithmetic.special.precision import Precision
from safenum._arithmetic.special.stepping import MOST_TERMS, Equation, Solution, stepped, summed

SPARE_BITS = 48
_MOST_DEGREES = 100
_X = -1  # the position of the slope in x


def _result_bits(p: Precision) -> int:
    """Pairs of float32 have fewer to spare."""
    return max(p.bits - SPARE_BITS, 28)


def _is_a_degree(a: Dual) -> Array:
    return (a.value <= 0) & (jnp.floor(a.value) == a.value)


def _weights(y: Solution, basis: Solution) -> Dual:
    """Those of the two rows of `basis` that add up to `y`."""
    value, moment = basis
    both = y.value * moment[1] - y.moment * value[1], value[0] * y.moment - moment[0] * y.value
    return stack(*both) / (value[0] * moment[1] - value[1] * moment[0])


def _total(p: Precision, exponents: Dual, values: Dual, slopes: Array) -> Dual:
    """The sum of two rows. If both overflow, the larger has the sign."""
    terms = Scaled(exponents, Dual(values.value, values.slopes | {_X: slopes})).number(p)
    sizes = exponents.value + jnp.log(abs(values.value))
    larger = where(sizes[0] > sizes[1], terms[0], terms[1])
    return where(jnp.isinf(larger.value), larger, terms[0] + terms[1])


def _first_row(is_far: Array, far: Any, near: Any, other: Any = 0) -> Dual:
    return where(is_far, far, stack(near, Dual(jnp.full_like(near.value, other))))


def _confluent_by_steps(p: Precision, a: Dual, c: Dual, x: Array) -> Dual:
    """For x < 0, by Kummer's transformation. Far out the solutions are the asymptotic series."""
    is_left, z = x < 0, off_zero(abs(x))
    equation = Equation(a := where(is_left, c - a, a), None, c)
    sizes, bits = (abs(a.value) + 1, abs(c.value - a.value) + 1), _result_bits(p)
    far = jnp.floor(jnp.square(sum(map(jnp.sqrt, sizes)) + (0.75 * bits + 8) ** 0.5))
    start, is_far = jnp.minimum(equation.reach(p), z), z > far
    y, size = stepped(p, equation, equation.series(p, start), start, jnp.minimum(z, far))

    powers, points = stack(a - c, -a), jnp.stack([far, jnp.maximum(z, far)])[:, None]
    others, inverse = stack(1 - a, a - c + 1), 1 / jnp.concatenate([points, -points], 1)
    count = jnp.broadcast_to(0.55 * (far - sum(sizes)) * is_far + 1, inverse.shape)
    sums, moments = summed(
        p,
        lambda k: (k - powers) * (k + others) * (inverse / (k + 1)),
        count,
        (count, a, c),
        2.0**-bits,
    )
    rests, is_growing = (powers * sums - moments) / points, jnp.stack([z > 0, z < 0])
    weights = _weights(y, Solution(sums[0], (rests[0] + sums[0] * is_growing.astype(p.word)) * far))

    shift = jnp.where(is_left, -z, 0)
    exponents = powers * jnp.log(z / far) + jnp.stack([z + shift - far, shift])
    slopes = jnp.where(is_left, -rests[1].value, rests[1].value)
    slopes += jnp.where(is_growing != is_left, sums[1].value, 0)
    slope = jnp.where(is_left, y.value.value - y.moment.value / z, y.moment.value / z)
    return _total(
        p,
        _first_row(is_far, exponents, Dual(shift)) + size,
        _first_row(is_far, weights * sums[1], y.value),
        _first_row(is_far, weights.value * slopes, Dual(slope)).value,
    )


def _larger_solution(p: Precision, equation: Equation, s: Dual, w: Array, log: Array) -> Solution:
    """The one that starts with w^0 at z = 1 - w, for any s = c - a - b >= 0, whole or not.

    With s = m + e, it is the sum of (u + v L) w^k, where L is (exp(e log) - 1) / e and v starts at
    k = m. Nothing is then divided by e.
    """
    m = jnp.rint(s.value)
    e, both = s - m, equation.a + equation.b + (s - m)
    weight = where(log == -np.inf, -1 / e, log * exprel(p, e * log))

    def step(i: Array, state: tuple[Dual, ...]) -> tuple[Dual, ...]:
        (u, v, value, moment), j = state, i.astype(p.word)
        u, k = (equation.top(j) * u + (both + 2 * j) * v) * w, j + 1
        v = where(k == m, u / k, equation.top(j + e) * v * w / ((k + e) * (k - m)))
        u = where(k == m, 0, (u - (2 * k - m) * v) / (k * (k - s)))
        scaled = where(w == 0, 0, v * weight)
        return u, v, value + (u + scaled), moment + (k * (u + scaled) + (v + e * scaled))

    count = equation._replace(c=-s).terms(p, w).astype(np.int32)
    u = (m > 0).astype(p.word)
    start = u, 1 - u, where(m > 0, 1, weight), where(m > 0, 0, 1 + e * weight)
    *_, value, moment = p.loop(MOST_TERMS, step, start, (w, equation), lambda k, _: k < count)
    return Solution(where(count < MOST_TERMS, value, np.nan), moment)


def _gauss_by_steps(p: Precision, a: Dual, b: Dual, c: Dual, x: Array) -> Dual:
    """By Pfaff's or Euler's transformation, it is w^power times one with s >= 0 at z = 1 - w."""
    is_left, x = x < 0, jnp.where(x > 1, 0, x)
    a, b = (where(a.value < b.value, *pair) for pair in ((a, b), (b, a)))
    s = where(is_left, b - a, c - a - b)
    is_turned, w = s.value < 0, jnp.where(is_left, 1 / (1 - x), 1 - x)
    power, z = select((is_left, a), (is_turned, s), 0), off_zero(jnp.where(is_left, -x * w, x))
    a, b, s = where(is_turned, c - a, a), where(is_turned | is_left, c - b, b), abs(s)
    equation, smaller = Equation(a, b, c), Equation(s + a, s + b, s + 1)
    edge = jnp.minimum(equation._replace(c=s).reach(p), smaller.reach(p))
    turned = Equation(c - a, c - b, c)  # whose series may cancel less
    is_better = abs(turned.top(0).value) < abs(equation.top(0).value)
    first = jax.tree.map(partial(where, is_better), turned, equation, is_leaf=duals.is_dual)
    start, is_far, lead = jnp.minimum(first.reach(p), z), w < edge, where(is_better, s, 0)
    points = jnp.stack([edge, jnp.minimum(w, edge)])

    rows = jax.tree.map(stack, first, smaller, smaller, is_leaf=duals.is_dual)
    sums, moments = rows.series(p, jnp.concatenate([start[None], points]))
    y = Solution(sums[0], moments[0] - lead * sums[0] * (start / (1 - start)))
    y, size = stepped(p, equation, y, start, jnp.minimum(z, 1 - edge))
    y = Solution(y.value, -y.moment * jnp.where(is_far, edge / (1 - edge), w / z))
    log_w = jnp.where(is_left, -1, 1) * jnp.log1p(-x)
    logs = jnp.stack([jnp.zeros_like(w), jnp.where(is_far, log_w - jnp.log(edge), 0)])
    larger = _larger_solution(p, equation, s, points, logs)
    matched, last = (
        Solution(
            stack(sums[i + 1], larger.value[i]),
            stack(moments[i + 1] + s * sums[i + 1], larger.moment[i]),
        )
        for i in (0, 1)
    )
    weights = _weights(y, matched)
    values = _first_row(is_far, weights * last.value, y.value)
    moment = _first_row(is_far, weights * last.moment, y.moment).value + power.value * values.value
    front = chain(strictly(power.value, log_w), (power, jnp.where(w == 0, 0, log_w)))
    front += lead * jnp.log1p(-start) + size
    own = chain(strictly(s.value, logs[1]), (s, logs[1]))
    exponents = stack(front + own, front)
    return _total(p, exponents, values, moment * jnp.where(is_left, w, -1 / w))


def _polynomials(p: Precision, equation: Equation, x: Dual, front: Scaled) -> Dual:
    """Where a is minus a degree, by the recurrence for the differences, times `front`."""
    (a, b, c), size = equation, jnp.maximum(abs(x.value), 1)
    degree = jnp.where(_is_a_degree(a) & (a.value >= -_MOST_DEGREES), -a.value, -1)
    kept, taken = (1 / size, x / size) if b is None else ((1 - x) / size, b * (x / size))

    def step(i: Array, state: tuple[Dual, Dual]) -> tuple[Dual, Dual]:
        change = (i.astype(p.word) * kept * state[1] - taken * state[0]) / (c + i.astype(p.word))
        return state[0] / size + change, change

    y, _ = p.loop(_MOST_DEGREES, step, (1.0, 0.0), (equation, x), lambda k, _: k < degree)
    y = Scaled(front.exponent + degree * jnp.log(size), front.factor * y).number(p)
    slopes = {i: jnp.where(a.slopes.get(i, 0) == 0, slope, np.nan) for i, slope in y.slopes.items()}
    return Dual(jnp.where(degree < 0, np.nan, y.value), slopes)


def _confluent(p: Precision, a: Dual, c: Dual, x: Dual) -> list[Dual]:
    zero = Dual(jnp.zeros_like(x.value))
    front = Scaled(stack(zero, x), Dual(jnp.ones_like(x.value)))
    rows = _polynomials(p, Equation(stack(a, c - a), None, stack(c, c)), stack(x, -x), front)
    return [_confluent_by_steps(p, a, c, x.value), rows[0], rows[1]]


def _gauss(p: Precision, a: Dual, b: Dual, c: Dual, x: Dual) -> list[Dual]:
    s, rest, zero = c - a - b, 1 - x, Dual(jnp.zeros_like(x.value))
    turn = jnp.where(
        jnp.floor(s.value) != s.value, np.nan, 1 - 2 * (s.value - 2 * jnp.floor(s.value * 0.5))
    )
    log = where(x.value < 1, duals.log1p(-x), duals.log(abs(rest)))
    front = Scaled(stack(zero, s * log), stack(zero + 1, Dual(jnp.where(x.value > 1, turn, 1))))
    first, second = stack(a, c - a), stack(b, c - b)
    is_second = _is_a_degree(second) & ~(_is_a_degree(first) & (first.value > second.value))
    equation = Equation(
        where(is_second, second, first), where(is_second, first, second), stack(c, c)
    )
    rows = _polynomials(p, equation, stack(x, x), front)
    return [valid(x.value <= 1, _gauss_by_steps(p, a, b, c, x.value)), rows[0], rows[1]]


def _checked(p: Precision, methods: Callable[..., list[Dual]], *xs: Dual, reach: Array) -> Dual:
    """The best of the steps and the two polynomials. `reach` is the scale of x, to judge a zero by.

    A slope in the degree comes from the steps. Where c is a pole, no transformation holds.
    """
    *parameters, c, x = xs
    seeded = Dual(x.value, {_X: jnp.ones_like(x.value)})
    found = methods(p, *parameters, c, seeded)
    rough = p.roughly(p.bits, lambda p, *xs: [y.value for y in methods(p, *xs)], *fixed(xs))
    goal = min(_result_bits(p) - 4, p.word_bits + 1)
    least, best = 2.0 ** (p.bits - p.word_bits - goal), found[0]
    errors = jnp.full_like(x.value, np.inf)
    for i, (y, other) in enumerate(zip(found, rough, strict=True)):
        scale = abs(y.value) + jnp.nan_to_num(abs(y.slopes[_X]) * reach, posinf=0) * 2.0**-8
        error = jnp.where(
            y.value == other,
            least * (~jnp.isfinite(scale) | (scale == 0)),
            abs(y.value - other) / scale,
        )
        is_better = (error <= errors) & ((i == 1) | ~_is_a_degree(c))
        slopes = {
            k: jnp.where(jnp.isnan(slope), found[0].slopes[k], slope)
            for k, slope in y.slopes.items()
        }
        best, errors = (
            where(is_better, Dual(y.value, slopes), best),
            jnp.where(is_better, error, errors),
        )
    best = valid(errors <= least, best)
    own = {i: slope for i, slope in best.slopes.items() if i != _X}
    return chain(best.value, (Dual(best.value, own), None), (x, best.slopes[_X]))


def _at_special_points(y: Dual, tops: list[Dual], c: Dual, x: Dual) -> Dual:
    ends_first = [_is_a_degree(a) & (a.value >= c.value) for a in tops]
    is_a_pole = _is_a_degree(c) & ~ends_first[0] & ~ends_first[-1]
    slope = tops[0].value * (tops[1].value if tops[1:] else 1) / c.value
    y = select((is_a_pole, np.inf), (x.value == 0, chain(1.0, (x, jnp.nan_to_num(slope)))), y)
    return valid(~jnp.isnan(sum(abs(z.value) for z in (*tops, c, x))), y)


def confluent(p: Precision, a: Dual, c: Dual, x: Dual) -> Dual:
    largest = float(np.finfo(p.word).max) / 2
    near = where(jnp.isinf(x.value), jnp.sign(x.value) * largest, x)
    y = _checked(p, _confluent, a, c, near, reach=jnp.minimum(abs(x.value), 1024))
    limit = jnp.where(abs(y.value) == 1, y.value, jnp.where(abs(y.value) < 1, 0, y.value * np.inf))
    return _at_special_points(where(jnp.isinf(x.value), limit, y), [a], c, x)


def gauss(p: Precision, a: Dual, b: Dual, c: Dual, x: Dual) -> Dual:
    s, ends = (c - a - b).value, _is_a_degree(a) | _is_a_degree(b)
    is_rational = (_is_a_degree(c - a) | _is_a_degree(c - b)) & (jnp.floor(s) == s)
    y = _checked(
        p, _gauss, a, b, c, x, reach=jnp.minimum(abs(x.value), abs(1 - x.value) + 2.0**-20)
    )
    slope = jnp.where(
        s > 1, a.value * b.value * y.value / (s - 1), np.inf * a.value * b.value * c.value
    )
    at_one = Dual(y.value, y.slopes | {i: slope * dx for i, dx in x.slopes.items()})
    is_infinite = ~ends & (((x.value > 1) & ~is_rational) | ((x.value == 1) & (s <= 0)))
    return _at_special_points(
        select((is_infinite, np.inf), ((x.value == 1) & ~ends, at_one), y), [a, b], c, x
    )
