"""Products of large matrices of pairs: of a[batch, i, k] with b[batch, j, k], over k.

Ozaki, Ogita, Oishi and Rump, "Error-free transformations of matrix multiplication" (2012). Each row
is cut into slices so short that the backend's products of them are exact. What lies deeper than so
many bits below the row's largest entry needs only a plain product.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from safenum._arithmetic.sums import lanes, ranges, sum2
from safenum._arithmetic.sums.contractions import next_marked, plain_dot
from safenum._compat.compiler import repeat
from safenum._compat.sharding import zeros_like
from safenum._numbers.pair import Overlap, Pair, moved, where
from safenum._numbers.scaling import exponent_of, power_of_two
from safenum._tracing.target import Target

EXTRA_BITS = 12
_SHORTEST_RUN = 512
_ROWS_IN_A_TURN = 16
_MOST_UNROLLED = 3  # products. A loop over more keeps both the program and the memory small
_END = 0
_DEPTHS = {32: 33, 64: 63}  # of the exact products, for all the bits of a pair
_SPARE_BITS = {32: 10, 64: 13}  # of those, beyond what 44 and 100 bits need


class _Rows(NamedTuple):
    words: Pair
    taken: jax.Array  # the exponent that each row was divided by
    top: Any  # the exponent above its words


@dataclass(frozen=True)
class Slices:
    target: Target
    dots: Callable[[Pair, Pair, int], Pair]  # exact products that broadcast, added along an axis
    kept: Callable[[Pair], Pair]  # a result, in the one form that loops and branches pass on

    def row_by_row(self, a: Pair, b: Pair) -> Pair:
        """With no slices. One row at a time keeps the memory small."""
        m, n = a.shape[1], b.shape[1]
        if isinstance(n, int) and (not isinstance(m, int) or n < m):
            return _swapped(self.row_by_row(b, a), 1, 2)
        rows = moved(lambda word: word.swapaxes(0, 1)[:, :, None], a)
        return _swapped(lax.map(lambda row: self.kept(self.dots(row, b, 2)), rows), 0, 1)

    def with_extra_bits(self, a: Pair, b: Pair) -> Pair:
        """`EXTRA_BITS` more than a plain product has, relative to the rows' largest entries.

        Whatever the scaling, the componentwise error is within the bound of a plain product. For
        that, large rows are scaled down, which may flush small entries, only after an overflow.
        """
        x, y = (z.plain().normalised() for z in (a, b))

        def product(scales_down: Any) -> Pair:
            rows = (self._scaled(z, scales_down) for z in (x, y))
            return self._sliced(*rows, EXTRA_BITS, x.dtype != np.float64)

        if self.target.is_cpu:
            again = partial(product, True)
            return ranges.retry_if_out_of_range(product(False), again, self.kept, self.target)
        largest = self._largest(x.hi, 1) * self._largest(y.hi, 1)
        return self.kept(product(~lax.is_finite(4 * largest.sum(2, keepdims=True))))

    def to_each_entry(self, a: Pair, b: Pair, has_all_bits: bool) -> Pair:
        """Within k^2 u^2 of the sum of each entry's terms' magnitudes, or to all a pair's bits.

        An entry whose terms lie far below their rows' largest gets too few from the slices, and is
        worked out again term by term. So is one that is not finite.
        """
        k, info = a.shape[2], jnp.finfo(a.dtype)
        depth, spare = _DEPTHS[info.bits], _SPARE_BITS[info.bits]
        if not has_all_bits and isinstance(k, int):
            # The plain products err by u 2^-depth for each term, times the length of a run.
            slack = int(math.log2(k * k / _run(a, b)))
            spare, depth = 8, max(info.nmant + 1 + 8 + 1 - slack, EXTRA_BITS)
        x, y = (self._scaled(z, True) for z in _balanced(*(z.plain().normalised() for z in (a, b))))
        sums = self._sliced(x, y, depth, True)
        sizes = plain_dot(_magnitudes(x.words, a), _magnitudes(y.words, b))

        def are_rough(count: Any) -> jax.Array:
            return (sizes < count * 2.0 ** (1 - spare)) & (sizes > 0) | ~lax.is_finite(sizes)

        def by_count() -> jax.Array:
            return are_rough(plain_dot(*((z.hi != 0).astype(np.float32) for z in (a, b))))

        at_most = are_rough(jnp.asarray(k, np.float32))
        is_cpu = self.target.is_cpu
        is_rough = lax.cond(at_most.any(), by_count, lambda: at_most) if is_cpu else by_count()
        return self._repaired(a, b, self.kept(sums), is_rough)

    def _repaired(self, a: Pair, b: Pair, sums: Pair, is_rough: jax.Array) -> Pair:
        m, rows = a.shape[1], is_rough.any((0, 2))[None, None]
        count = min(m, _ROWS_IN_A_TURN) if isinstance(m, int) else 1
        columns = moved(lambda word: word.swapaxes(1, 2)[:, :, None], b)

        def step(state: tuple[jax.Array, Pair]) -> tuple[jax.Array, Pair]:
            """The next row that has a rough entry, and a few after it."""
            at, sums = state[0].reshape(()), state[1]
            block = partial(lax.dynamic_slice_in_dim, start_index=at, slice_size=count, axis=1)
            own = moved(lambda word: block(word).swapaxes(1, 2)[..., None], a)
            new = where(block(is_rough), self.kept(self.dots(own, columns, 1)), moved(block, sums))
            update = partial(lax.dynamic_update_slice_in_dim, start_index=at, axis=1)
            return next_marked(rows, at + count - 1), moved(update, sums, new)

        return lax.while_loop(lambda s: (s[0] < m).all(), step, (next_marked(rows), sums))[1]

    def _largest(self, x: jax.Array, axis: int) -> jax.Array:
        return jnp.expand_dims(lanes.largest(lax.abs(x), (axis,), self.target), axis)

    def _scaled(self, x: Pair, scales_down: Any) -> _Rows:
        """A small row is brought to between 1 and 2, and perhaps a large one. No sign is lost."""
        exponent = exponent_of(largest := self._largest(x.hi, 2))
        taken = jnp.where(scales_down, exponent, jnp.minimum(exponent, 0))
        y = x.map(partial(jnp.multiply, scale := power_of_two(-taken, x.dtype)))
        if scales_down is not False:
            tiny = jnp.finfo(x.dtype).tiny
            y = y.with_words(jnp.where(abs(y.hi) < tiny, lax.sign(x.hi) * tiny, y.hi), y.lo)
        return _Rows(y, taken, jnp.maximum(exponent_of(largest * scale), 0) + 1)

    def _sliced(self, a: _Rows, b: _Rows, depth: int, in_runs: bool) -> Pair:
        batch, _, k = a.words.shape
        run = _run(a.words, b.words) if in_runs else k
        count = (k + run - 1) // run if in_runs else 1

        def as_runs(word: jax.Array) -> jax.Array:
            word = jnp.pad(word, [(0, 0), (0, 0), (0, count * run - k)])
            return word.reshape(batch, -1, count, run).transpose(2, 0, 1, 3)

        length_bits = (run - 1).bit_length() if isinstance(run, int) else 31
        bits = jnp.finfo(a.words.dtype).nmant + 1 - length_bits
        plan = min((_plan(left, bits - left, depth) for left in range(bits // 2, bits)), key=len)
        left, right = (
            _pieces(moved(as_runs, x.words), x.top, np.array(plan, np.int32)[:, side])
            for side, x in enumerate((a, b))
        )

        def product(i: Any) -> Pair:
            return Pair(plain_dot(left(i), right(i), (((3,), (3,)), ((0, 1), (0, 1)))))

        if len(plan) <= _MOST_UNROLLED:
            sums = product(0) + Pair(sum(product(i).hi for i in range(1, len(plan))))
        else:
            zeros = zeros_like(left(0)[..., :1] + right(0)[..., None, :, 0])
            sums = repeat(len(plan), lambda i, y: y + product(i), Pair(zeros, zeros, Overlap.ANY))
        total = moved(lambda word: word[0], sums) if count == 1 else self._of_runs(sums)
        return total.times_two_to((a.taken + b.taken.swapaxes(1, 2)).astype(total.dtype))

    def _of_runs(self, sums: Pair) -> Pair:
        return sum2.in_a_tree(sums, (0,), lanes.FAN_IN, not self.target.is_cpu)


def _swapped(x: Pair, i: int, j: int) -> Pair:
    return moved(lambda word: word.swapaxes(i, j), x)


def _run(a: Pair, b: Pair) -> int:
    """A long sum is cut into runs, since a longer run needs shorter slices, and so more of them."""
    (_, m, k), n = a.shape, b.shape[1]
    run = max(_SHORTEST_RUN, min(m, n) if isinstance(m * n, int) else 0)
    return -(-k // -(-k // run)) if isinstance(k, int) else run


def _magnitudes(scaled: Pair, x: Pair) -> jax.Array:
    """In float32, where no product of two of them underflows."""
    return jnp.where(x.hi == 0, 0, jnp.maximum(abs(scaled.hi), 2.0**-60)).astype(np.float32)


def _balanced(a: Pair, b: Pair) -> tuple[Pair, Pair]:
    """With a power of two moved from one side to the other for each k, while nothing underflows."""

    def largest_and_room(x: jax.Array) -> tuple[jax.Array, jax.Array]:
        info, size = jnp.finfo(x.dtype), lax.abs(x)
        largest, least = lax.reduce(
            (size, lax.select(size > 0, size, lax.full_like(size, np.inf))),
            (np.zeros((), x.dtype), np.array(np.inf, x.dtype)),
            lambda p, q: (lax.max(p[0], q[0]), lax.min(p[1], q[1])),
            (1,),
        )
        room = exponent_of(least) - (info.minexp + 2 * info.nmant)
        return exponent_of(largest), jnp.maximum(room, 0)

    (a_size, a_room), (b_size, b_room) = largest_and_room(a.hi), largest_and_room(b.hi)
    shift = jnp.clip((a_size - b_size) >> 1, -b_room, a_room)[:, None]
    down, up = (power_of_two(sign * shift, a.dtype) for sign in (-1, 1))
    return a.map(lambda word: word * down), b.map(lambda word: word * up)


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


def _pieces(x: Pair, top: jax.Array, ends: np.ndarray) -> Callable[[Any], jax.Array]:
    """The factors, by number. Cut towards zero, their magnitudes add up to the entry's.

    Slices never take all of an entry. So the last product, of the rests of `a` with all of `b`, has
    Inf and NaN where exact arithmetic does, and the others leave them out.
    """
    is_finite = lax.is_finite(x.hi)

    def above(place: Any) -> jax.Array:
        if isinstance(place, np.integer) and not place:
            return jnp.zeros_like(x.hi)
        down, up = (power_of_two(sign * (top - place), x.dtype)[None] for sign in (-1, 1))
        size = lax.max(lax.ceil(abs(x.hi) * down) - 1, x.dtype.type(0)) * up
        return jnp.where(is_finite, jnp.where(x.hi < 0, -size, size), 0)

    def piece(i: Any) -> jax.Array:
        start, stop = ends[i] if isinstance(i, int) else jnp.asarray(ends)[i]
        rest = x.hi - above(start) if x.lo is None else (x.hi - above(start)) + x.lo
        rest = jnp.where(is_finite | (i == len(ends) - 1), rest, 0)
        return jnp.where(stop == _END, rest, above(stop) - above(start))

    return piece
