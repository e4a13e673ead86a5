"""Correctly rounded products of matrices. *Rows* are a[batch, i, k] and b[batch, j, k].

Such a result depends on no order of terms, so the backend's own float64 product may do the work.
"""

from __future__ import annotations

import math
import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from safenum._arithmetic.sums import lanes
from safenum._arithmetic.sums.contractions import OF_ROWS, Layout, next_marked, plain_dot
from safenum._compat.sharding import varying_with, zeros_like
from safenum._guards.pin import cast, pin, to_bits, unsigned_like
from safenum._numbers.double_word import normalised
from safenum._numbers.fma import sum_to_odd
from safenum._numbers.formats.patterns import shifted
from safenum._numbers.scaling import Fields, exponent_of, fields_of, power_of_two
from safenum._numbers.subnormals import round_with_subnormals
from safenum._numbers.two_sum import bare_two_sum
from safenum._tracing.dtypes import FLOAT64

_ROUNDOFF = 2.0**-53
_FEWEST_ENTRIES = 2**12  # for which a second try at single entries is worth compiling
_FAR = 300  # bits. What lies so far below a digit only breaks ties


def contracted(layout: Layout, a: jax.Array, b: jax.Array, dtype: np.dtype) -> jax.Array:
    """A `dot_general` of floats. An exact zero is +0, and subnormals count."""
    if 0 in (*a.shape, *b.shape):
        return jnp.zeros(layout.result_shape, dtype)
    if dtype.kind != "c" and FLOAT64 not in (a.dtype, b.dtype, dtype):
        return _of_narrow(layout, a, b, dtype).reshape(layout.result_shape)
    a, b = layout.as_rows(0, a), layout.as_rows(1, b)
    if dtype.kind != "c":
        return of_doubles(a, b, dtype).reshape(layout.result_shape)
    left, real = jnp.concatenate([a.real, a.imag], 2), jnp.finfo(dtype).dtype
    rights = [jnp.concatenate(parts, 2) for parts in ([b.real, -b.imag], [b.imag, b.real])]
    of_rows = Layout.of(left, rights[0], OF_ROWS)
    parts = (contracted(of_rows, left, right, real) for right in rights)
    return lax.complex(*parts).reshape(layout.result_shape)


def of_doubles(a: jax.Array, b: jax.Array, dtype: np.dtype) -> jax.Array:
    """Of rows. The signs of the finite entries are enough to say where Inf and NaN go."""
    signs = (jnp.where(jnp.isfinite(x), jnp.sign(x), x).astype(np.float32) for x in (a, b))
    special = plain_dot(*signs)
    return jnp.where(jnp.isfinite(special), by_digits(a, b, dtype), special.astype(dtype))


def _of_narrow(layout: Layout, a: jax.Array, b: jax.Array, dtype: np.dtype) -> jax.Array:
    """A float64 product and a bound on its error settle nearly every entry."""
    (a_norms, a_units), (b_norms, b_units) = _sizes(layout, 0, a), _sizes(layout, 1, b)
    norms, units = a_norms * b_norms.swapaxes(1, 2), a_units * b_units.swapaxes(1, 2)
    length = _length(math.prod(a.shape[axis] for axis in layout.groups[0][2]))
    # If every partial sum is a multiple of one unit and has few bits, none is rounded.
    error = jnp.where(norms < 2.0**52 * units, 0, norms * (2 * _ROUNDOFF * length))
    rough = plain_dot(_widened(a), _widened(b), layout.dimension_numbers).reshape(norms.shape)
    first = _nearest(rough, error, dtype)

    def mended() -> jax.Array:
        def exactly() -> jax.Array:
            return jnp.where(is_unsure, by_digits(*rows, dtype), results)

        rows, (results, is_unsure) = (layout.as_rows(0, a), layout.as_rows(1, b)), first
        if not isinstance(results.size, int) or results.size < _FEWEST_ENTRIES:
            return exactly()
        results, has_failed = _entry_by_entry(*rows, norms, results, is_unsure)
        return lax.cond(has_failed, exactly, lambda: results)

    return lax.cond(first[1].any(), mended, lambda: first[0])


def _length(k: Any) -> int:
    return k if isinstance(k, int) else 2**31


def _widened(x: jax.Array) -> jax.Array:
    """In float64. The CPU's cast would flush a subnormal."""
    info, bits = jnp.finfo(x.dtype), to_bits(x)
    if info.minexp > jnp.finfo(np.float32).minexp:
        return cast(x, FLOAT64)
    size = (bits & (2 ** (info.bits - 1) - 1)).astype(np.int32)
    small = jnp.where(bits == size.astype(bits.dtype), size, -size).astype(FLOAT64)
    return jnp.where(
        size < 2**info.nmant, small * 2.0 ** (info.minexp - info.nmant), x.astype(FLOAT64)
    )


def _sizes(layout: Layout, side: int, a: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Each row's norm, and the greatest power of two of which all its entries are multiples."""
    x = abs(_widened(a))
    bits = to_bits(x)
    lowest = x - lax.bitcast_convert_type(bits & (bits - 1), FLOAT64)
    lowest = jnp.where(x == 0, np.inf, jnp.where(bits << 12 == 0, x, lowest))

    def combine(p: Any, q: Any) -> Any:
        return p[0] + q[0], lax.select(p[1] < q[1], p[1], q[1])

    def reduce(words: Any, axes: tuple[int, ...]) -> Any:
        return lanes.reduced(words, (np.float64(0), np.float64(np.inf)), combine, axes)

    axes = tuple(layout.groups[side][2])
    sums = reduce(lanes.partly_reduced((x * x, lowest), axes, 8, reduce), axes)
    squares, units = (layout.as_rows(side, lax.expand_dims(y, axes)) for y in sums)
    return jnp.sqrt(squares), units


def _nearest(
    y: jax.Array, error: jax.Array, dtype: np.dtype, low: Any = 0
) -> tuple[jax.Array, jax.Array]:
    """`y` rounded, and whether a number within `error` of `y + low` could round otherwise."""
    info, size = jnp.finfo(dtype), abs(y)
    place = jnp.maximum(exponent_of(y), info.minexp) - info.nmant
    scale = power_of_two(-place, FLOAT64)
    whole = jnp.rint(size * scale)
    rest = size * scale - whole
    margin = (0.5 - abs(rest)) - jnp.where((rest < 0) == (y < 0), low, -low) * scale
    margin = jnp.minimum(margin, jnp.minimum(size * scale, 0.24))  # the spacing may halve below
    is_unsure = (error * scale >= margin) & (error > 0) & jnp.isfinite(y)
    rounded = (whole * power_of_two(place, FLOAT64)).astype(dtype)
    if info.bits >= 16:  # from its bits, so that a subnormal is not flushed
        small = lax.bitcast_convert_type(whole.astype(np.int32).astype(unsigned_like(dtype)), dtype)
        rounded = jnp.where(size < float(info.tiny), small, rounded)
    return jnp.where(y < 0, -rounded, rounded), is_unsure


def _entry_by_entry(
    a: jax.Array, b: jax.Array, norms: jax.Array, results: jax.Array, is_unsure: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """A second try at the unsure entries, if they are few: one of each row at a time. It may fail.

    Each product is split on a grid, so that the heads add up exactly and the tails are tiny: the
    extraction of Rump, Ogita and Oishi, "Accurate floating-point summation" (2008).
    """
    n = results.shape[2]
    is_few = is_unsure.sum(2, dtype=np.int32).max() <= 4 + n // 16

    def add(words: Any, axes: tuple[int, ...]) -> Any:
        return lanes.together(operator.add, words, axes)

    def step(state: Any) -> Any:
        at, results, has_failed = state
        partners = jnp.take_along_axis(b, at, 1, mode="clip")
        terms = _widened(a) * _widened(partners)  # which are exact
        bounds = jnp.take_along_axis(norms, at, 2, mode="clip")
        grid = power_of_two(exponent_of(bounds) + 3, FLOAT64)
        heads = pin(terms + grid) - grid
        words = heads, terms - heads, abs(terms - heads)
        head, tail, size = add(lanes.partly_reduced(words, (2,), 8, add), (2,))
        total, error = sum_to_odd(head, tail), size * (4 * _ROUNDOFF * _length(a.shape[2]))
        value, is_open = _nearest(total, error, results.dtype, (head - total) + tail)
        batch, row = (lax.broadcasted_iota(np.int32, value.shape, i) for i in (0, 1))
        results = results.at[batch, row, at[..., 0]].set(value, mode="drop", unique_indices=True)
        has_failed |= (is_open & (at[..., 0] < n)).any()
        return next_marked(is_unsure, at), results, has_failed

    start = next_marked(is_unsure), results, ~is_few
    _, results, has_failed = lax.while_loop(lambda s: (s[0] < n).any() & ~s[2], step, start)
    return results, has_failed


def by_digits(a: jax.Array, b: jax.Array, dtype: np.dtype, less: Any = None) -> jax.Array:
    """The exact product of the finite entries, rounded once.

    The rows are cut into slices of so few bits that their products are exact (Ozaki, Ogita, Oishi
    and Rump, 2012). Those of one weight are a digit's column, and are added from the lowest up,
    with a carry. `less` is subtracted: it must be that product, rounded.
    """
    length_bits = (_length(a.shape[2]) - 1).bit_length()
    width = (53 - length_bits) // 2
    (a_top, a_count), (b_top, b_count) = _slices(a, width), _slices(b, width)
    top, last = a_top + b_top.swapaxes(1, 2), a_count + b_count - 2

    def digits(x: jax.Array, position: jax.Array) -> jax.Array:
        term = _fields(x)
        digit = (shifted(term.significand, position - term.exponent) % 2**width).astype(np.int32)
        return jnp.where(term.negative, -digit, digit)

    def step(count: jax.Array, state: Any) -> Any:
        (carry, hi, lo, latest), place = state, last - count

        def add(i: jax.Array, total: jax.Array) -> jax.Array:
            slices = digits(a, a_top - width * (i + 1)), digits(b, b_top - width * (place - i + 1))
            return total + plain_dot(*(x.astype(FLOAT64) for x in slices)).astype(np.int64)

        span = jnp.maximum(place - b_count + 1, 0), jnp.minimum(place + 1, a_count)
        total = lax.fori_loop(*span, add, carry)
        total -= 0 if less is None else digits(less, top - width * (place + 2)).astype(np.int64)
        carry = (total + 2 ** (width - 1)) >> width
        digit = total - (carry << width)
        scale = power_of_two(-jnp.clip(width * (latest - place), 0, _FAR), FLOAT64)
        head, rest = bare_two_sum(digit.astype(FLOAT64), hi * scale)
        new = head, sum_to_odd(rest, lo * scale), place
        return carry, *(
            jnp.where(digit != 0, *both) for both in zip(new, (hi, lo, latest), strict=True)
        )

    start = tuple(zeros_like(top, dtype) for dtype in (np.int64, FLOAT64, FLOAT64, np.int32))
    steps = last + 5 + length_bits // width  # the last ones only pass the carry on
    _, hi, lo, latest = lax.fori_loop(varying_with(top, jnp.int32(0)), steps, step, start)
    exponent = (top - width * (latest + 2)).astype(FLOAT64)
    return round_with_subnormals(normalised(hi, lo).times_two_to(exponent), dtype)


def _fields(x: jax.Array) -> Fields:
    negative, significand, exponent = fields_of(
        x, np.dtype(np.uint64 if x.itemsize == 8 else np.uint32)
    )
    return Fields(negative, jnp.where(jnp.isfinite(x), significand, 0), exponent.astype(np.int32))


def _slices(x: jax.Array, width: int) -> tuple[jax.Array, jax.Array]:
    """The exponent above each row's bits, and how many slices reach the lowest bit of any row."""
    _, significand, exponent = _fields(x)
    length = 8 * significand.itemsize - lax.clz(significand).astype(np.int32)
    zeros = lax.population_count(~significand & (significand - 1)).astype(np.int32)
    top = jnp.where(significand == 0, -(2**12), exponent + length).max(2, keepdims=True)
    return top, -(-jnp.where(significand == 0, 0, top - exponent - zeros).max() // width)
