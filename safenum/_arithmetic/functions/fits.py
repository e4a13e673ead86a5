"""Polynomials that fit a smooth function to the bits asked for. They are made on first use."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.polynomial import chebyshev

from safenum._arithmetic.functions.steps import step
from safenum._compat import tuning
from safenum._compat.compiler import FMA, end_of_chain, repeat
from safenum._guards.pin import pin
from safenum._numbers.pair import Overlap, Pair, words_of
from safenum._numbers.products import has_fma
from safenum._numbers.tables import precise


@dataclass(frozen=True)
class Fit:
    """`function(mp, t)` on an interval: its Chebyshev series, cut short."""

    function: Callable[[Any, Any], Any]
    start: float
    stop: float
    nodes: int = 32  # even, so that none is the middle
    order: int = 0  # of the derivative that it gives
    is_in_a_loop: bool = False  # where the time is that of the longest chain of steps

    def __call__(self, t: jax.Array, bits: int) -> jax.Array:
        """To an absolute 2^-bits."""
        return _evaluate(t, fit=self, bits=bits)

    def coefficients(self, word: np.dtype, bits: int) -> list[Any]:
        """In one word, from the highest power down."""
        head, tail, _ = _coefficients(self, word, bits)
        return [*tail, *head[:, 0]]

    @property
    def derivative(self) -> Fit:
        return replace(self, order=self.order + 1)


def _plainly(t: jax.Array, fit: Fit, bits: int) -> jax.Array:
    coefficients = fit.coefficients(t.dtype, bits)
    if fit.is_in_a_loop and len(coefficients) > 2:
        return _estrin(t, coefficients[-2::-1]) * t + coefficients[-1]
    return horner(t, coefficients)


def _estrin(t: jax.Array, terms: list[Any]) -> jax.Array:
    """For coefficients from the lowest up, in a number of rounds that is their logarithm."""
    pairs = [low + high * t for low, high in zip(terms[::2], terms[1::2], strict=False)]
    return _estrin(t * t, pairs + terms[2 * len(pairs) :]) if terms[1:] else terms[0]


def horner(t: jax.Array, coefficients: list[Any]) -> jax.Array:
    first, *others = coefficients or [0]
    return functools.reduce(lambda y, c: y * t + c, others, jnp.full_like(t, first))


def _in_pairs(t: Pair, fit: Fit, bits: int) -> Pair:
    """Horner's rule, in which the small terms need one word."""
    t = t.normalised()
    head, tail, falls_fast = _coefficients(fit, t.dtype, bits)
    next_of = _quick_step if falls_fast else _step
    y = Pair(jnp.full_like(t.hi, head[0, 0]), horner(t.hi, [*tail, head[0, 1]]), Overlap.SLIGHT)

    def steps(y: Pair, rows: Any) -> Pair:
        return functools.reduce(lambda y, c: next_of(y, t, Pair(*c)), rows, y)

    if len(head) <= tuning.MOST_UNROLLED_TERMS:
        return steps(y, head[1:])
    count, first = divmod(len(head) - 1, tuning.TERMS_IN_A_TURN)
    blocks = jnp.asarray(head[1 + first :].reshape(count, -1, 2))
    return repeat(count, lambda i, y: steps(y, blocks[i]), steps(y, head[1 : 1 + first]))


_evaluate = step("fit", _in_pairs, _plainly, slope=lambda t, fit, bits: fit.derivative(t, bits))


def _step(y: Pair, t: Pair, c: Pair) -> Pair:
    return (y * t + c).overlapping(Overlap.SLIGHT)  # the error that counts is the absolute one


def _quick_step(y: Pair, t: Pair, c: Pair) -> Pair:
    """y t + c, where that is within a factor of 2 of c, so that their difference is exact."""
    if not has_fma(t.hi.dtype):
        product = y.times(t)
        hi = pin(c.hi + product.hi)
        return end_of_chain(
            Pair(hi, (c.hi - hi + product.hi) + (product.lo + c.lo), Overlap.SLIGHT)
        )
    fma: Any = FMA
    hi = fma(y.hi, t.hi, c.hi)
    lo = fma(y.hi, t.hi, c.hi - hi) + c.lo
    return Pair(hi, fma(y.lo, t.hi, lo if t.lo is None else fma(y.hi, t.lo, lo)), Overlap.SLIGHT)


@functools.cache
def _coefficients(fit: Fit, word: np.dtype, bits: int) -> tuple[np.ndarray, list[Any], bool]:
    """Those of the powers of t that need two words, and the others, both from the highest down.

    Then whether each of the first is at least twice what the higher terms add to it.
    """
    mp, roundoff, n = precise(), float(jnp.finfo(word).epsneg), fit.nodes
    tolerance = 2.0**-bits
    middle, half = (mp.mpf(fit.stop) + fit.start) / 2, (mp.mpf(fit.stop) - fit.start) / 2
    cosines = [mp.cospi(mp.mpf(j) / (2 * n)) for j in range(4 * n)]
    values = [fit.function(mp, middle + half * cosines[2 * j + 1]) for j in range(n)]
    series = [
        mp.fdot(values, (cosines[k * (2 * j + 1) % (4 * n)] for j in range(n))) * min(k + 1, 2) / n
        for k in range(n)
    ]
    series = list(chebyshev.chebder(series, fit.order, 1 / half))
    powers = np.array([mp.zero])
    for c in chebyshev.cheb2poly(series[: _count(series, tolerance / 4)])[::-1]:
        powers = np.append(c, powers / half) - np.append(powers * (middle / half), 0)
    radius = max(-fit.start, fit.stop)
    sizes = [abs(float(c)) * radius**k for k, c in enumerate(powers)]
    count = max(_count(sizes, tolerance / roundoff), 1)
    falls_fast = all(sizes[k] >= 2 * sum(sizes[k + 1 :]) for k in range(count))
    head = np.array([words_of(c, word, 2) for c in powers[count - 1 :: -1]])
    return head, [word.type(float(c)) for c in powers[-2 : count - 1 : -1]], falls_fast


def _count(terms: list[Any], tolerance: float) -> int:
    """How many of the terms to take, so that the others add up to less than `tolerance`."""
    return int((np.cumsum([abs(float(term)) for term in terms[::-1]]) > tolerance).sum())
