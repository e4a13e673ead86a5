"""Products of large matrices of pairs.

Ozaki, Ogita, Oishi and Rump, "Error-free transformations of matrix multiplication" (2012). Each row
is cut into slices so short that the backend's products of them are exact. What lies deeper than so
many bits below the row's largest entry needs only a plain product.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from safenum._arithmetic.sums import lanes, sum2
from safenum._arithmetic.sums.blocks import Factor
from safenum._arithmetic.sums.contractions import next_marked, plain_dot
from safenum._arithmetic.sums.digits import length_bits
from safenum._compat import tuning
from safenum._compat.compiler import repeat
from safenum._compat.sharding import zeros_like
from safenum._numbers.pair import Overlap, Pair, moved, where
from safenum._numbers.scaling import exponent_of, power_of_two
from safenum._tracing.target import Target

EXTRA_BITS = 12
_SHORTEST_RUN = 512
_END = 0
_DEPTHS = {32: 33, 64: 63}  # of the exact products, for all the bits of a pair
_SPARE_BITS = {32: 10, 64: 13}  # of those, beyond what 44 and 100 bits need


class _Scaled(NamedTuple):
    words: Factor
    taken: jax.Array  # the exponent that each row was divided by, as [batch, row, 1]
    top: jax.Array  # the exponent above each row's words


@dataclass(frozen=True)
class Slices:
    """Each product comes as it is `kept`."""

    target: Target
    dots: Callable[[Pair, Pair, int], Pair]  # exact products that broadcast, added along an axis
    kept: Callable[[Pair], Pair]  # a result, in the one form that loops and branches pass on
    may_unroll: bool

    def row_by_row(self, a: Factor, b: Factor) -> Pair:
        """With no slices. One row at a time keeps the memory small."""
        if isinstance(b.rows, int) and (not isinstance(a.rows, int) or b.rows < a.rows):
            return moved(lambda word: word.swapaxes(1, 2), self.row_by_row(b, a))
        rows = moved(lambda word: a.by_rows(word).swapaxes(0, 1)[:, :, None], a.x)
        sums = lax.map(lambda row: self.dots(row, moved(b.by_rows, b.x), 2), rows)
        return moved(lambda word: word.swapaxes(0, 1), sums)

    def with_extra_bits(self, a: Factor, b: Factor, may_overflow: bool) -> Pair:
        """`EXTRA_BITS` more than a plain product has, relative to the rows' largest entries.

        Whatever the scaling, the componentwise error is within the bound of a plain product. For
        that, large rows are scaled down, which may flush small entries, only against overflow.
        """
        a, b = (Factor(z.x.plain().normalised(), z.axis) for z in (a, b))
        scales_down: Any = False
        if not may_overflow:
            terms = math.prod(self._largest(z.x.hi, 3 - z.axis).squeeze(3 - z.axis) for z in (a, b))
            scales_down = ~lax.is_finite(4 * jnp.sum(terms, 1))[:, None, None]
        x, y = (self._scaled(z, scales_down) for z in (a, b))
        return self.kept(self._sliced(x, y, EXTRA_BITS, places_inf=True))

    def to_each_entry(self, a: Factor, b: Factor, length: Any) -> Pair:
        """Within length^2 u^2 of the sum of each entry's terms' magnitudes. None asks for all bits.

        An entry whose terms lie far below their rows' largest gets too few from the slices, and is
        worked out again term by term. So is an infinite one.
        """
        info, numbers = jnp.finfo(a.x.dtype), (((a.axis,), (b.axis,)), ((0,), (0,)))
        depth, spare = _DEPTHS[info.bits], _SPARE_BITS[info.bits]
        if isinstance(length, int):
            # The plain products err by u 2^-depth for each term, times the length of a run.
            slack = int(math.log2(length * length / _run(a, b)))
            spare, depth = 8, max(info.nmant + 1 + 8 + 1 - slack, EXTRA_BITS + 1)
        x, y = (self._scaled(z, True) for z in (_balanced(a, b) if length is None else (a, b)))
        sums = self.kept(self._sliced(x, y, depth, places_inf=False))
        sizes = plain_dot(_magnitudes(x.words.x, a.x), _magnitudes(y.words.x, b.x), numbers)

        def are_rough(count: Any) -> jax.Array:
            share = 1 if length is None else jnp.minimum(count / _run(a, b), 1)
            return (sizes < count * share * 2.0 ** (1 - spare)) & (sizes > 0) | (sizes == np.inf)

        def repaired() -> Pair:
            left, right = ((z.x.hi != 0).astype(np.float32) for z in (a, b))
            return self._repaired(a, b, sums, are_rough(plain_dot(left, right, numbers)))

        if not self.target.is_cpu:
            return repaired()
        return lax.cond(are_rough(jnp.asarray(a.k, np.float32)).any(), repaired, lambda: sums)

    def _repaired(self, a: Factor, b: Factor, sums: Pair, is_rough: jax.Array) -> Pair:
        m, rows = a.rows, is_rough.any((0, 2))[None, None]
        count = min(m, tuning.ROWS_IN_A_TURN) if isinstance(m, int) else 1
        columns = moved(lambda word: b.by_rows(word).swapaxes(1, 2)[:, :, None], b.x)

        def step(state: tuple[jax.Array, Pair]) -> tuple[jax.Array, Pair]:
            """The next row that has a rough entry, and a few after it."""
            at, sums = state[0].reshape(()), state[1]
            block = partial(lax.dynamic_slice_in_dim, start_index=at, slice_size=count, axis=1)
            own = moved(lambda word: block(a.by_rows(word)).swapaxes(1, 2)[..., None], a.x)
            new = where(block(is_rough), self.dots(own, columns, 1), moved(block, sums))
            update = partial(lax.dynamic_update_slice_in_dim, start_index=at, axis=1)
            return next_marked(rows, at + count - 1), moved(update, sums, new)

        return lax.while_loop(lambda s: (s[0] < m).all(), step, (next_marked(rows), sums))[1]

    def _largest(self, x: jax.Array, axis: int) -> jax.Array:
        return jnp.expand_dims(lanes.largest(lax.abs(x), (axis,), self.target), axis)

    def _scaled(self, factor: Factor, scales_down: Any) -> _Scaled:
        """A small row is brought to between 1 and 2, and perhaps a large one. No sign is lost."""
        x, axis, shared = factor.x.normalised(), factor.axis, 0
        if (y := x).exponent is not None:
            y = x.unit().in_units_of(shared := x.unit().exponent.max(axis, keepdims=True))
        exponent = exponent_of(largest := self._largest(y.hi, axis))
        taken = jnp.where(scales_down, exponent, jnp.minimum(exponent, 0))
        y = y.map(partial(jnp.multiply, scale := power_of_two(-taken, x.dtype)))
        if scales_down is not False:
            tiny = jnp.finfo(x.dtype).tiny
            y = y.with_words(jnp.where(abs(y.hi) < tiny, lax.sign(x.hi) * tiny, y.hi), y.lo)
        top = jnp.maximum(exponent_of(largest * scale), 0) + 1
        return _Scaled(Factor(y, axis), factor.by_rows(taken.astype(x.dtype) + shared), top)

    def _sliced(self, a: _Scaled, b: _Scaled, depth: int, places_inf: bool) -> Pair:
        k, word = a.words.k, a.words.x.dtype
        in_runs = depth > EXTRA_BITS or word != np.float64
        run = _run(a.words, b.words) if in_runs else k
        count = (k + run - 1) // run if in_runs else 1
        bits = jnp.finfo(word).nmant + 1 - length_bits(run)
        plan = min((_plan(left, bits - left, depth) for left in range(bits // 2, bits)), key=len)

        def pieces(side: int, words: Factor, top: jax.Array) -> Callable[[Any], jax.Array]:
            def as_runs(x: jax.Array) -> jax.Array:
                x = jnp.pad(x, [(0, (i == words.axis) * (count * run - k)) for i in range(3)])
                x = x.reshape(*x.shape[: words.axis], count, run, *x.shape[words.axis + 1 :])
                return jnp.moveaxis(x, words.axis, 1)

            ends = np.array(plan, np.int32)[:, side]
            return _pieces(moved(as_runs, words.x), top[:, None], ends, places_inf)

        left, right = (pieces(side, z.words, z.top) for side, z in enumerate((a, b)))
        numbers = ((a.words.axis + 1,), (b.words.axis + 1,)), ((0, 1), (0, 1))

        def product(i: Any) -> Pair:
            return Pair(plain_dot(left(i), right(i), numbers))

        entries = a.words.x.hi.size + b.words.x.hi.size + a.taken.size * b.words.rows
        is_small = (
            self.may_unroll and isinstance(entries, int) and entries <= tuning.MOST_ENTRIES_UNROLLED
        )
        if len(plan) <= 3 or is_small:
            exact = [product(i) for i, ends in enumerate(plan) if _END not in np.array(ends)[:, 1]]
            rest = reduce(operator.add, (product(i).hi for i in range(len(exact), len(plan))))
            sums = reduce(operator.add, [*exact, Pair(rest)])
        else:  # a loop keeps both the program and the memory small
            zeros = zeros_like(product(0).hi)
            sums = repeat(len(plan), lambda i, y: y + product(i), Pair(zeros, zeros, Overlap.ANY))
        if count == 1:
            total = moved(lambda word: word[:, 0], sums)
        else:
            total = sum2.in_a_tree(sums, (1,), tuning.FAN_IN, not self.target.is_cpu)
        return total.times_two_to(a.taken + b.taken.swapaxes(1, 2))


def _run(a: Factor, b: Factor) -> int:
    """A long sum is cut into runs, since a longer run needs shorter slices, and so more of them."""
    run = max(_SHORTEST_RUN, min(a.rows, b.rows) if isinstance(a.rows * b.rows, int) else 0)
    return -(-a.k // -(-a.k // run)) if isinstance(a.k, int) else run


def _magnitudes(scaled: Pair, x: Pair) -> jax.Array:
    """In float32, where no product of two of them underflows."""
    return jnp.where(x.hi == 0, 0, jnp.maximum(abs(scaled.hi), 2.0**-60)).astype(np.float32)


def _balanced(a: Factor, b: Factor) -> list[Factor]:
    """With a power of two moved from one side to the other for each k, while nothing underflows."""

    def largest_and_room(z: Factor) -> tuple[jax.Array, jax.Array]:
        info, size = jnp.finfo(z.x.dtype), lax.abs(z.x.hi)
        largest, least = lax.reduce(
            (size, lax.select(size > 0, size, lax.full_like(size, np.inf))),
            (np.zeros((), size.dtype), np.array(np.inf, size.dtype)),
            lambda p, q: (lax.max(p[0], q[0]), lax.min(p[1], q[1])),
            (3 - z.axis,),
        )
        room = exponent_of(least) - (info.minexp + 2 * info.nmant)
        return exponent_of(largest), jnp.maximum(room, 0)

    def scaled(z: Factor, shift: jax.Array) -> Factor:
        scale = jnp.expand_dims(power_of_two(shift, z.x.dtype), 3 - z.axis)
        return Factor(z.x.map(partial(jnp.multiply, scale)), z.axis)

    (a_size, a_room), (b_size, b_room) = largest_and_room(a), largest_and_room(b)
    shift = jnp.clip((a_size - b_size) >> 1, -b_room, a_room)
    return [scaled(a, -shift), scaled(b, shift)]


def _plan(left: int, right: int, depth: int) -> list[tuple[tuple[int, int], ...]]:
    """The products to take, for slices of so many bits. All are exact down to `depth`.

    A factor is the bits from one place below the row's top down to another, or to `_END`.
    """
    exact, rests = [], dict[int, tuple[int, int]]()
    for i in range(0, depth, left):
        places = range(0, depth - i, right)
        exact += [((i, i + left), (j, j + right)) for j in places]
        rest = places[-1] + right  # neighbouring slices that meet the same rest go as one
        rests[rest] = rests.get(rest, (i,))[0], i + left
    return [*exact, *((x, (j, _END)) for j, x in rests.items()), ((i + left, _END), (0, _END))]


def _pieces(x: Pair, top: jax.Array, ends: np.ndarray, places_inf: bool) -> Callable[[Any], Any]:
    """The factors, by number. Cut towards zero, their magnitudes add up to the entry's.

    With `places_inf`, slices never take all of an entry. So the last product, of the rests of `a`
    with all of `b`, has Inf and NaN where exact arithmetic does, and the others leave them out.
    """
    nearly_one = x.dtype.type(1 - places_inf * jnp.finfo(x.dtype).epsneg)
    finite = x.map(lambda word: jnp.where(lax.is_finite(x.hi), word, 0)) if places_inf else x

    def above(place: Any) -> jax.Array:
        down, up = (power_of_two(sign * (top - place), x.dtype) for sign in (-1, 1))
        return jnp.trunc(finite.hi * (down * nearly_one)) * up

    def piece(i: Any) -> jax.Array:
        """In a loop `i` is traced, and the choices are selects."""
        start, stop = ends[i] if isinstance(i, int) else jnp.asarray(ends)[i]
        pick: Any = (lambda test, a, b: a if test else b) if isinstance(i, int) else where
        head = pick(start == 0, Pair(jnp.zeros_like(x.hi)), Pair(above(start))).hi
        whole = pick(i == len(ends) - 1, x, finite)
        rest = whole.hi - head if x.lo is None else (whole.hi - head) + whole.lo
        return pick(stop == _END, Pair(rest), Pair(above(stop) - head)).hi

    return piece
