"""Kummer's and Gauss's hypergeometric functions.

They come from `matching`, but a polynomial takes its recurrence in the degree. All of that runs
twice. The error in one word tells that in two, and so whether to try again, and at last give NaN.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from safenum._arithmetic.functions.steps import leading
from safenum._arithmetic.special import duals
from safenum._arithmetic.special.duals import Dual, chain, fixed, select, stack, where
from safenum._arithmetic.special.ends import valid
from safenum._arithmetic.special.exponents import Scaled
from safenum._arithmetic.special.matching import X, confluent_by_steps, gauss_by_steps, result_bits
from safenum._arithmetic.special.precision import Precision
from safenum._arithmetic.special.stepping import Equation

_MOST_DEGREES = 100


def _is_a_degree(a: Dual) -> Array:
    return (a.value <= 0) & (jnp.floor(a.value) == a.value)


def _polynomials(p: Precision, equation: Equation, x: Dual, front: Scaled, attempt: Array) -> Dual:
    """Where a is minus a degree, by the recurrence for the differences, times `front`.

    That is unstable as the degree nears a pole of c. There a later attempt adds up the terms.
    """
    (a, b, c, _), size = equation, jnp.maximum(abs(x.value), 1)
    degree = jnp.where(_is_a_degree(a) & (a.value >= -_MOST_DEGREES), -a.value, -1)
    kept, taken = (1 / size, x / size) if b is None else ((1 - x) / size, b * (x / size))
    by_terms = (attempt > 0) & _is_a_degree(c)

    def step(i: Array, state: tuple[Dual, Dual]) -> tuple[Dual, Dual]:
        k = i.astype(p.word)
        ratio = where(by_terms, equation.top(k) * (x / size / (k + 1)), k * kept)
        change = (ratio * state[1] - where(by_terms, 0, taken * state[0])) / (c + k)
        return state[0] / size + change, change

    y, _ = p.loop(_MOST_DEGREES, step, (1.0, 1.0), (equation, x), lambda k, _: k < degree)
    y = Scaled(front.exponent + degree * jnp.log(size), front.factor * y).number(p)
    slopes = {i: jnp.where(a.slopes.get(i, 0) == 0, slope, np.nan) for i, slope in y.slopes.items()}
    return Dual(jnp.where(degree < 0, np.nan, y.value), slopes)


def _confluent(p: Precision, a: Dual, c: Dual, x: Dual, *how: Any) -> list[Dual]:
    zero = Dual(jnp.zeros_like(x.value))
    front = Scaled(stack(zero, x), Dual(jnp.ones_like(x.value)))
    rows = _polynomials(
        p, Equation(stack(a, c - a), None, stack(c, c)), stack(x, -x), front, how[1]
    )
    return [confluent_by_steps(p, a, c, x.value, *how), rows[0], rows[1]]


def _gauss(p: Precision, a: Dual, b: Dual, c: Dual, x: Dual, *how: Any) -> list[Dual]:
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
    rows = _polynomials(p, equation, stack(x, x), front, how[1])
    return [valid(x.value <= 1, gauss_by_steps(p, a, b, c, x.value, *how)), rows[0], rows[1]]


def _attempted(
    p: Precision, methods: Callable[..., list[Dual]], attempt: Array, *xs: Dual, reach: Array
) -> Dual:
    """The best of the steps and the two polynomials. `reach` is the scale of x, to judge a zero by.

    A slope in the degree comes from the steps. Where c is a pole, no transformation holds.
    """
    *parameters, c, x = xs
    seeded = Dual(x.value, {X: jnp.ones_like(x.value)})
    found = methods(p, *parameters, c, seeded, [jnp.zeros_like(x.value)] * 2, attempt)
    lost = [(c - a).value - leading((c - a).value) for a in parameters]
    rough = p.roughly(
        p.bits, lambda p, *xs: [y.value for y in methods(p, *xs)], *fixed(xs), lost, attempt
    )
    goal = min(result_bits(p) - 2, p.word_bits + 1)
    least, best = 2.0 ** (p.bits - p.word_bits - goal), found[0]
    errors, off = jnp.full_like(x.value, np.inf), abs(best.value - rough[0]) / least
    spares = {
        k: jnp.where(off > abs(v) + abs(best.value), np.nan, v) for k, v in best.slopes.items()
    }
    for i, (y, other) in enumerate(zip(found, rough, strict=True)):
        scale = abs(y.value) + jnp.nan_to_num(abs(y.slopes[X]) * reach, posinf=0) * 2.0**-8
        error = jnp.where(
            y.value == other,
            least * (~jnp.isfinite(scale) | (scale == 0)),
            abs(y.value - other) / scale,
        )
        is_better = (error <= errors) & ((i == 1) | ~_is_a_degree(c))
        slopes = {k: jnp.where(jnp.isnan(slope), spares[k], slope) for k, slope in y.slopes.items()}
        best, errors = (
            where(is_better, Dual(y.value, slopes), best),
            jnp.where(is_better, error, errors),
        )
    best = valid(errors <= least, best)
    own = {i: slope for i, slope in best.slopes.items() if i != X}
    return chain(best.value, (Dual(best.value, own), None), (x, best.slopes[X]))


def _checked(
    p: Precision, methods: Callable[..., list[Dual]], attempts: int, *xs: Dual, reach: Array
) -> Dual:
    def attempt(k: Array, last: Dual) -> Dual:
        # Tied to k, or XLA would move hundreds of arrays out of the loop, which takes it minutes.
        y = _attempted(p, methods, k, *(where(k < 0, 0, x) for x in xs), reach=reach)
        return where(jnp.isnan(y.value), last, y)

    def is_needed(_: Array, y: Dual) -> Array:
        return jnp.isnan(sum(map(abs, jax.tree.leaves(y))))

    return p.loop(attempts, attempt, np.nan, xs, is_needed)


def _at_special_points(y: Dual, tops: list[Dual], c: Dual, x: Dual) -> Dual:
    ends_first = [_is_a_degree(a) & (a.value >= c.value) for a in tops]
    is_a_pole = _is_a_degree(c) & ~ends_first[0] & ~ends_first[-1]
    slope = tops[0].value * (tops[1].value if tops[1:] else 1) / c.value
    y = select((is_a_pole, np.inf), (x.value == 0, chain(1.0, (x, jnp.nan_to_num(slope)))), y)
    return valid(~jnp.isnan(sum(abs(z.value) for z in (*tops, c, x))), y)


def confluent(p: Precision, a: Dual, c: Dual, x: Dual) -> Dual:
    largest = float(np.finfo(p.word).max) / 2
    near = where(jnp.isinf(x.value), jnp.sign(x.value) * largest, x)
    y = _checked(p, _confluent, 2, a, c, near, reach=jnp.minimum(abs(x.value), 1024))
    limit = jnp.where(abs(y.value) == 1, y.value, jnp.where(abs(y.value) < 1, 0, y.value * np.inf))
    return _at_special_points(where(jnp.isinf(x.value), limit, y), [a], c, x)


def gauss(p: Precision, a: Dual, b: Dual, c: Dual, x: Dual) -> Dual:
    s, ends = (c - a - b).value, _is_a_degree(a) | _is_a_degree(b)
    is_rational = (_is_a_degree(c - a) | _is_a_degree(c - b)) & (jnp.floor(s) == s)
    y = _checked(
        p,
        _gauss,
        4,
        a,
        b,
        c,
        x,
        reach=jnp.minimum(abs(x.value), abs(1 - x.value) + 2.0**-20 * (x.value == 1)),
    )
    slope = jnp.where(
        s > 1, a.value * b.value * y.value / (s - 1), np.inf * a.value * b.value * c.value
    )
    at_one = Dual(y.value, y.slopes | {i: slope * dx for i, dx in x.slopes.items()})
    is_infinite = ~ends & (((x.value > 1) & ~is_rational) | ((x.value == 1) & (s <= 0)))
    return _at_special_points(
        select((is_infinite, np.inf), ((x.value == 1) & ~ends, at_one), y), [a, b], c, x
    )
