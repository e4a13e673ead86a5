"""The O(n) work before and after an FFT: reorderings and twiddle factors, as weighted gathers.

A gather with a constant index compiles to one parallel loop, with the casts on either side
fused in. The same thing made of slices, reversals and a concatenation takes two or three passes.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Literal, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from safenum._numbers.pair import Pair, moved
from safenum._numbers.tables import Table

ArrayOrPair = TypeVar("ArrayOrPair", jax.Array, Pair)


class Term(NamedTuple):
    """`weight[k] * part(x[source[k]])` for each k, along the last axis."""

    source: np.ndarray
    weight: Table | None = None
    part: Literal["real", "imag"] = "real"

    def select(self, outputs: slice) -> Term:
        return Term(self.source[outputs], self.weight and self.weight[outputs], self.part)


class Stage(NamedTuple):
    """A real-linear map: the terms that add up to the real and imaginary parts of its result."""

    real: tuple[Term, ...]
    imag: tuple[Term, ...] = ()

    def map(self, change: Callable[[Term], Term]) -> Stage:
        return Stage(tuple(map(change, self.real)), tuple(map(change, self.imag)))

    def __call__(self, x: ArrayOrPair) -> ArrayOrPair:
        real = _total(self.real, x)
        return moved(lax.complex, real, _total(self.imag, x)) if self.imag else real


def _total(terms: tuple[Term, ...], x: ArrayOrPair) -> ArrayOrPair:
    return functools.reduce(operator.add, (_value(term, x) for term in terms))


def _value(term: Term, x: ArrayOrPair) -> ArrayOrPair:
    picked = moved(getattr(jnp, term.part), take(x, term.source))
    return picked if term.weight is None else times_table(picked, term.weight)


def times_table(x: ArrayOrPair, table: Table) -> ArrayOrPair:
    """Real `x` times constants along its last axis, in the precision of `x`."""
    shaped = table[(None,) * (x.ndim - table.hi.ndim)]
    if (table.hi == 1).all() and not table.lo.any():
        return x
    if not isinstance(x, Pair):
        return x * shaped.constant(x.dtype)
    if not table.lo.any() and np.isin(np.abs(np.frexp(table.hi)[0]), (0, 0.5)).all():
        return x.map(lambda word: times_table(word, table))
    return x * shaped.pair(x.dtype)


def take(x: ArrayOrPair, index: np.ndarray, axis: int = -1) -> ArrayOrPair:
    """`x` at indices along `axis` that are known to be in range."""
    axis %= x.ndim
    if np.array_equal(index, np.arange(x.shape[axis])):
        return x
    others = tuple(i for i in range(x.ndim) if i != axis)
    gather = functools.partial(
        lax.gather,
        start_indices=index.astype(np.int32)[:, None],
        dimension_numbers=lax.GatherDimensionNumbers(others, (axis,), (axis,)),
        slice_sizes=(*x.shape[:axis], 1, *x.shape[axis + 1 :]),
        mode=lax.GatherScatterMode.PROMISE_IN_BOUNDS,
    )
    return moved(gather, x)


def half_spectrum_index(k: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray]:
    """Where bin k of a real signal's DFT lies in its half spectrum, and -1 if as its conjugate."""
    return np.minimum(k, n - k), np.where(2 * k > n, -1.0, 1.0)


def hartley(k: np.ndarray, n: int) -> Stage:
    """From the half spectrum of a real signal of length n to bins `k` of its Hartley transform."""
    index, sign = half_spectrum_index(k, n)
    return Stage((Term(index), Term(index, Table.exactly(-sign), "imag")))
