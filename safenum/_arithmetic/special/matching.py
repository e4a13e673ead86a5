"""A hypergeometric function by steps from 0, matched to the two series at the next singular point.

A transformation puts the argument z on the positive side, with the function the larger solution of
its equation. Beside a polynomial, or for a negative c, it may have so little of that solution that
the steps' errors swamp it. So a later attempt follows the series at 0 much further.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from safenum._arithmetic.special import duals
from safenum._arithmetic.special.duals import Dual, chain, select, stack, strictly, where
from safenum._arithmetic.special.ends import off_zero
from safenum._arithmetic.special.exponents import Scaled, exprel
from safenum._arithmetic.special.precision import Precision
from safenum._arithmetic.special.stepping import MOST_TERMS, Equation, Solution, stepped, summed

SPARE_BITS = 48
X = -1  # the position of the slope in x
_LATE = 0.85  # how far a later attempt follows Gauss's series
_RAISED, _RAISED_TERMS = 512, 200  # a rise in c with which that series converges fast at 1
_MOST_DESCENTS = 32


def result_bits(p: Precision) -> int:
    """Pairs of float32 have fewer to spare."""
    return max(p.bits - SPARE_BITS, 28)


def _weights(y: Solution, basis: Solution) -> Dual:
    """Those of the two rows of `basis` that add up to `y`."""
    value, moment = basis
    both = y.value * moment[1] - y.moment * value[1], value[0] * y.moment - moment[0] * y.value
    return stack(*both) / (value[0] * moment[1] - value[1] * moment[0])


def _total(p: Precision, exponents: Dual, values: Dual, slopes: Array) -> Dual:
    """The sum of two rows. If both overflow, the larger has the sign."""
    terms = Scaled(exponents, Dual(values.value, values.slopes | {X: slopes})).number(p)
    sizes = exponents.value + jnp.log(abs(values.value))
    larger = where(sizes[0] > sizes[1], terms[0], terms[1])
    return where(jnp.isinf(larger.value), larger, terms[0] + terms[1])


def _first_row(is_far: Array, far: Any, near: Any) -> Dual:
    return where(is_far, far, stack(near, Dual(jnp.zeros_like(near.value))))


def confluent_by_steps(
    p: Precision, a: Dual, c: Dual, x: Array, lost: list[Array], attempt: Array
) -> Dual:
    """For x < 0, by Kummer's transformation. Far out the solutions are the asymptotic series."""
    is_left, z = x < 0, off_zero(abs(x))
    equation = Equation(a := where(is_left, c - a, a), None, c, (jnp.where(is_left, lost[0], 0), 0))
    sizes, bits = (abs(a.value) + 1, abs(c.value - a.value) + 1), result_bits(p)
    far = jnp.floor(jnp.square(sum(map(jnp.sqrt, sizes)) + (0.75 * bits + 8) ** 0.5))
    start, is_far = jnp.minimum(jnp.where(attempt > 0, far, equation.reach(p)), z), z > far
    y = equation.series(p, start, jnp.where(attempt > 0, MOST_TERMS - 1, equation.terms(p, start)))
    y, size = stepped(p, equation, y, start, jnp.minimum(z, far))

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


def _combined(for_arrays: Any, for_duals: Any, *trees: Any) -> Any:
    def combine(*xs: Any) -> Any:
        return (for_duals if duals.is_dual(xs[0]) else for_arrays)(*xs)

    return jax.tree.map(combine, *trees, is_leaf=duals.is_dual)


def _where_in_trees(test: Array, first: Any, second: Any) -> Any:
    return _combined(partial(jnp.where, test), partial(where, test), first, second)


def _descended(
    p: Precision, raised: Equation, y: Solution, z: Array, w: Array, n: Array
) -> Solution:
    """For a - n, b - n and c - 2 n, as in Gauss's continued fraction. Moments are in log w."""

    def step(i: Array, y: Solution) -> Solution:
        a, b = _where_in_trees(i % 2 == 0, raised[:2], raised[1::-1])
        a, b = a - (i // 2 + 1).astype(p.word), b - ((i + 1) // 2).astype(p.word)
        inverse, part = 1 / (raised.c - (i + 1).astype(p.word)), b * y.value
        return Solution(
            y.value - (y.moment + part) * inverse * z, (y.moment * z - part * w) * a * inverse
        )

    return p.loop(2 * _MOST_DESCENTS, step, y, (y, raised), lambda k, _: k < 2 * n)


def _gauss_factor(p: Precision, turned: Equation, s: Dual, is_needed: Array) -> Dual:
    """What turns the value at 1 for c + _RAISED into the weight of `_larger_solution` for c."""

    def step(i: Array, product: Dual) -> Dual:
        k = i.astype(p.word)
        below = where((k == 0) & (jnp.rint(s.value) == 0), -1, s + k)
        return product * (turned.factors(k) / ((turned.c + k) * below))

    return p.loop(_RAISED, step, 1.0, turned, is_needed)


def gauss_by_steps(
    p: Precision, a: Dual, b: Dual, c: Dual, x: Array, lost: list[Array], attempt: Array
) -> Dual:
    """By Pfaff's or Euler's transformation, it is w^power times one with s >= 0 at z = 1 - w.

    A later attempt takes the larger solution's weight from Gauss's sum at 1. From the third, it
    starts with larger parameters, since the descent to a negative c keeps its digits.
    """
    is_left, x, zero = x < 0, jnp.where(x > 1, 0, x), jnp.zeros_like(x)
    tops = [(a, lost[0]), (b, lost[1])]
    (a, lost_a), (b, lost_b) = _where_in_trees(a.value < b.value, tops, tops[::-1])
    s = where(is_left, b - a, c - a - b)
    is_turned, w = s.value < 0, jnp.where(is_left, 1 / (1 - x), 1 - x)
    power, z = select((is_left, a), (is_turned, s), 0), off_zero(jnp.where(is_left, -x * w, x))
    forms = [(a, zero), (c - a, lost_a)], [(b, zero), (c - b, lost_b)]
    n = jnp.clip(
        jnp.ceil(-0.25 * c.value * jnp.maximum(attempt - 1, 0).astype(p.word)), 0, _MOST_DESCENTS
    )
    both = (
        _where_in_trees(t, f[::-1], f)
        for t, f in zip((is_turned, is_turned | is_left), forms, strict=True)
    )
    equation, turned = (
        Equation(u[0] + n, v[0] + n, c + 2 * n, (u[1], v[1])) for u, v in zip(*both, strict=True)
    )
    s = abs(s)
    smaller = turned._replace(c=s + 1)
    edge = jnp.minimum(equation._replace(c=s).reach(p), smaller.reach(p))
    is_better = abs(turned.top(0).value) < abs(equation.top(0).value)
    first, is_late = _where_in_trees(is_better, turned, equation), (attempt > 0) & (attempt < 3)
    start = jnp.minimum(jnp.where(is_late, jnp.minimum(_LATE, 1 - edge), first.reach(p)), z)
    is_far, lead = w < edge, where(is_better, s, 0)
    points = jnp.stack([edge, jnp.minimum(w, edge)])

    raised = equation._replace(c=equation.c + _RAISED)
    rows = _combined(lambda *xs: jnp.stack(xs), stack, first, smaller, smaller, raised)
    counts = (
        jnp.where(is_late, MOST_TERMS - 1, first.terms(p, start)),
        *smaller.terms(p, points),
        zero + _RAISED_TERMS * (attempt > 0),
    )
    sums, moments = rows.series(p, jnp.stack([start, *points, zero + 1]), jnp.stack(counts))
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
    weights, is_known = _weights(y, matched), is_far & (attempt > 0)
    weights = stack(
        weights[0], where(is_known, sums[3] * _gauss_factor(p, turned, s, is_known), weights[1])
    )
    y = Solution(
        *(_first_row(is_far, weights * far, near) for far, near in zip(last, y, strict=True))
    )
    values, moments = _descended(p, equation, y, z, w, n)
    moment = moments.value + power.value * values.value
    front = chain(strictly(power.value, log_w), (power, jnp.where(w == 0, 0, log_w)))
    scale = lead * jnp.log1p(-start) + size
    own = chain(strictly(s.value, logs[1]), (s, logs[1]))
    exponents = stack(front + scale + own, front + where(is_known, 0, scale))
    return _total(p, exponents, values, moment * jnp.where(is_left, w, -1 / w))
