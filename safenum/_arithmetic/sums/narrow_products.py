"""Correctly rounded products and sums of floats of up to 32 bits.

Their terms are exact in float64. So the backend's own sum and a bound on its error settle nearly
every entry, in whatever order it adds. The few near a boundary are left to `second_tries`.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from safenum._arithmetic.sums.contractions import Layout, grouped, plain_dot
from safenum._arithmetic.sums.factors import Factors, Narrow, added, known
from safenum._arithmetic.sums.second_tries import by_slices, entry_by_entry
from safenum._compat import tuning
from safenum._compat.compiler import barrier, repeat
from safenum._compat.sharding import varying_with
from safenum._tracing.target import Target

T = TypeVar("T")

_ROUNDOFF = 2.0**-53 * (1 + 2.0**-16)  # with room for the rounding of a bound
_MOST_TERMS_OF_A_TIE = 2**14  # of a sum, beyond which it is rare for one to lie on a boundary


def product(layout: Layout, a: Array, b: Array, narrow: Narrow, target: Target) -> Array:
    """A `dot_general`. On one CPU the larger factor is widened in blocks that stay in its cache."""
    (batch, m, k), n = (known(layout.row_shape(0)), known(layout.row_shape(1))[1])
    width = int(np.clip(2 * min(m, n), 128, tuning.SHORTEST_BLOCK))
    width = max(width, tuning.DOUBLES_IN_A_BLOCK // (batch * (k + min(m, n))))
    has_blocks = target.is_one_cpu and min(m, n) > 1 and 2 * width <= max(m, n) < 2**31
    is_turned = m > n and (n == 1 or has_blocks)
    side = int(not is_turned)
    axis = 1 if (a, b)[side].ndim - 1 in layout.groups[side][1] else 2
    left, right = layout.as_rows(1 - side, (b, a)[side]), layout.as_rows(side, (a, b)[side], axis)
    left = barrier(narrow.widened(left))
    if min(m, n) == 1:
        y = _settled(Factors(left, right, axis, narrow, True), target)
    else:
        norms = _norms(left, 2)

        def of(block: Array) -> Array:
            return _settled(
                Factors(left, barrier(narrow.widened(block)), axis, narrow, False), target, norms
            )

        y = _by_column_blocks(of, right, 3 - axis, width) if has_blocks else of(right)
    return (y.swapaxes(1, 2) if is_turned else y).reshape(layout.result_shape)


def total(x: Array, axes: tuple[int, ...], narrow: Narrow, target: Target) -> Array:
    kept = [i for i in range(x.ndim) if i not in axes]
    axis = 1 if x.ndim - 1 in kept else 2
    before = [i for i in kept if i < min(axes, default=0)]
    groups = (before, sorted(axes), kept[len(before) :]) if axis == 1 else ([], kept, sorted(axes))
    factors = Factors(None, grouped(x, *groups), axis, narrow, True)
    return _settled(factors, target).reshape([x.shape[i] for i in kept])


def _by_column_blocks(fun: Callable[[Array], T], x: Array, axis: int, most: int) -> T:
    """Results as [batch, i, j], for blocks of j. The last may overlap the one before it."""
    if not isinstance(x.size, int) or (count := -(-x.shape[axis] // most)) < 2:
        return fun(x)
    width = -(-x.shape[axis] // (16 * count)) * 16
    shared = jax.jit(fun)

    def step(i: Array, ys: T) -> T:
        new = shared(lax.dynamic_slice_in_dim(x, i * width, width, axis))
        put = functools.partial(lax.dynamic_update_slice_in_dim, start_index=i * width, axis=2)
        return jax.tree.map(put, ys, new)

    like = jax.eval_shape(shared, lax.slice_in_dim(x, 0, width, axis=axis))
    return repeat(
        count,
        step,
        jax.tree.map(
            lambda y: varying_with(x, jnp.zeros((*y.shape[:2], x.shape[axis]), y.dtype)), like
        ),
    )


def _by_terms(factors: Factors, b: Array) -> tuple[Array, Array, Array]:
    """A thin product, the sum of its terms' magnitudes, and a bound on its error."""
    terms = factors.terms(factors.a, factors.narrow.widened(b))
    has_ties = factors.a is None and factors.length <= _MOST_TERMS_OF_A_TIE
    words = terms, abs(terms), *([jnp.where(terms == 0, np.inf, abs(terms))] if has_ties else [])
    (rough, size, *least), depth = added(words, factors.axis + 1, has_ties)
    # If every partial sum is a multiple of one unit and has few bits, none is rounded.
    is_exact = has_ties and size < 2.0**52 * float(jnp.finfo(b.dtype).eps) / 2 * least[0]
    return rough, size, jnp.where(is_exact, 0, size * (_ROUNDOFF * depth))


def _in_parts(factors: Factors, target: Target) -> tuple[Array, int]:
    """A product, and the most additions that a term meets. Fewer leave fewer float32s unsure."""
    a, b, k = factors.a, factors.b, factors.length
    is_worth_it = target.is_one_cpu and factors.axis == 1 and factors.narrow.dtype == np.float32
    most = k // tuning.SHORTEST_BLOCK if is_worth_it and isinstance(b.size, int) else 1
    count = max(c for c in range(1, max(min(most, 8), 1) + 1) if k % c == 0)
    if count == 1:
        return factors.times(a, b), k
    a, b = a.reshape(*a.shape[:2], count, -1), b.reshape(len(b), count, k // count, -1)
    parts = plain_dot(a, b, (((3,), (2,)), ((0, 2), (0, 1))))
    return functools.reduce(lax.add, (parts[:, i] for i in range(count))), k // count + count


def _norms(x: Array, axis: int) -> Array:
    return jnp.sqrt((x * x).sum(axis))


def _settled(factors: Factors, target: Target, norms: Any = None) -> Array:
    """As [batch, i, j]. `size` is at least the sum of the terms' magnitudes."""
    k, narrow = factors.length, factors.narrow
    if factors.is_thin:
        most = max(64, 4 * tuning.DOUBLES_IN_A_BLOCK // (known(factors.b.shape)[0] * k))
        terms = functools.partial(_by_terms, factors)
        rough, size, error = _by_column_blocks(
            terms, factors.b, 3 - factors.axis, most if target.is_one_cpu else 2**62
        )
        depth = min(k, 3 * tuning.FAN_IN)  # about
    else:
        rough, depth = _in_parts(factors, target)
        size = norms[..., None] * _norms(factors.b, factors.axis)[:, None]
        error = size * (_ROUNDOFF * depth)
    results, is_unsure = narrow.nearest(rough, error)

    # How many are unsure for terms of random signs: those near a boundary, and those on one.
    eps, is_product = float(jnp.finfo(narrow.dtype).eps), factors.a is not None
    chance = depth * k**0.5 * 2.0**-48.5 / eps + is_product * eps * k**-1.5 / 2
    likely = math.prod(known(rough.shape)) * chance
    exactly = functools.partial(by_slices, factors, is_unsure)
    if likely < tuning.LEAST_CHANCE_OF_A_SECOND_TRY or not isinstance(rough.size, int):
        return lax.cond(is_unsure.any(), exactly, lambda y: y, results)

    def mended() -> Array:
        lanes = likely / 8 if target.is_one_cpu else np.inf
        better, has_failed = entry_by_entry(factors, size, results, is_unsure, count, lanes)
        return lax.cond(has_failed, lambda: exactly(results), lambda: better)

    count = is_unsure.sum(dtype=np.float32)
    return lax.cond(count > 0, mended, lambda: results)
