"""Products of many factors, and their prefixes, with the exponent kept apart.

With `twice`, the relative errors of the steps are added up and put back. That is within n^2 u^2:
Graillat, "Accurate floating-point product and exponentiation" (IEEE Trans. Computers 58, 2009).
"""

from __future__ import annotations

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from safenum._arithmetic.pairs.values import Number
from safenum._arithmetic.sums.lanes import Arrays, partly_reduced, reduced
from safenum._arithmetic.sums.sum2 import previous
from safenum._guards.pin import pin
from safenum._numbers.complex import Complex, on_parts, parts, real_parts
from safenum._numbers.pair import Overlap, Pair, aligned, moved
from safenum._numbers.products import product_and_error
from safenum._numbers.scaling import power_of_two
from safenum._tracing.target import Target


def total(x: Number, axes: tuple[int, ...], twice: bool, target: Target) -> Number:
    if isinstance(x, Complex):
        return _last_prefix(x, axes, twice)
    x = x.rescaled()
    words = _below_two(x.hi, x.exponent, *([x.low] if twice else []))
    # The first pass also rescales each factor. With more than four, its loop is not unrolled.
    for fan_in in ((4, 4, 4) if twice else (4, 8, 8)) if target.is_cpu else ():
        words = partly_reduced(words, axes, fan_in, _reduce)
    hi, exponent, *low = _reduce(words, axes)
    return Pair(hi, low[0], Overlap.ANY, exponent) if twice else Pair(hi, exponent=exponent)


def _below_two(hi: jax.Array, exponent: jax.Array, *low: jax.Array) -> Arrays:
    is_large = lax.abs(hi) >= 2
    hi, *low_words = (lax.select(is_large, word * 0.5, word) for word in (hi, *low))
    return hi, lax.select(is_large, exponent + 1, exponent), *low_words


def _reduce(words: Arrays, axes: tuple[int, ...]) -> Arrays:
    def times(a: Arrays, b: Arrays) -> Arrays:
        if len(a) == 2:
            return _below_two(a[0] * b[0], a[1] + b[1])
        hi, error = product_and_error(a[0], b[0])
        return _below_two(hi, a[1] + b[1], error + (a[0] * b[2] + a[2] * b[0]))

    one = tuple(np.array(i == 0, word.dtype) for i, word in enumerate(words))
    return reduced(words, one, times, axes)


def _last_prefix(x: Complex, axes: tuple[int, ...], twice: bool) -> Number:
    shape = x.real.shape
    kept, n = [m for i, m in enumerate(shape) if i not in axes], math.prod(shape[i] for i in axes)
    if n == 0:
        return parts(Pair(jnp.ones(kept, x.real.dtype)))

    def in_a_row(word: jax.Array) -> jax.Array:
        return jnp.moveaxis(word, axes, range(len(axes))).reshape(n, *kept)

    prefixes = running(on_parts(lambda z: moved(in_a_row, z), x), 0, False, twice)
    return on_parts(lambda z: moved(lambda word: word[-1], z), prefixes)


def running(x: Number, axis: int, reverse: bool, twice: bool) -> Number:
    """Every prefix. The factors are scaled so that any run of them has a product near 1."""
    x = on_parts(Pair.unit, x)
    units: Any = aligned(*x) if isinstance(x, Complex) else (x.words(), x.exponent)
    *pairs, exponent = units
    word = exponent.dtype
    size = jnp.log2(jnp.abs(_joined([pair.hi for pair in pairs])).astype(np.float32)).astype(word)
    exponent, size = (jnp.where(lax.is_finite(size), y, 0) for y in (exponent, size))
    level = jnp.rint(lax.cumsum(exponent + size, axis, reverse))
    shift = jnp.clip(exponent - (level - previous(level, 0, axis, reverse)), -60, 60)
    scale = power_of_two(shift.astype(np.int32), word)
    pairs = [pair.map(lambda y: y * scale) for pair in pairs]

    # Pinned, or its last product is fused into the differences below.
    prefixes = pin(lax.cumprod(_joined([pair.hi for pair in pairs]), axis, reverse))
    results = list(map(Pair, real_parts(prefixes)))
    if twice:
        before = list(map(Pair, real_parts(previous(prefixes, 1, axis, reverse))))
        steps = (
            Complex(*before).times(Complex(*pairs), Pair.times)
            if isinstance(x, Complex)
            else [before[0].times(pairs[0])]
        )
        both = zip(steps, results, strict=True)
        wrong = _joined([(step.hi - prefix.hi) + step.lo for step, prefix in both]) / prefixes
        wrong = jnp.where(jnp.isfinite(wrong), wrong, 0)
        # The product of the (1 + wrong), to second order, through its logarithm.
        log = lax.cumsum(wrong - wrong * wrong / 2, axis, reverse)
        fix = prefixes * (log + log * log / 2)
        results = [
            Pair(y.hi, lo, Overlap.ANY) for y, lo in zip(results, real_parts(fix), strict=True)
        ]
    return _number([pair.times_two_to(level) for pair in results])


def _joined(words: list[jax.Array]) -> jax.Array:
    return lax.complex(*words) if len(words) == 2 else words[0]


def _number(words: list[Pair]) -> Number:
    return Complex(*words) if len(words) == 2 else words[0]
