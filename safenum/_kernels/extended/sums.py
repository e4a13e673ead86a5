"""Sums of extended numbers, from parts that add up without error in any order.

Each group of terms shares a grid of powers of two. A term's digits on that grid are integers,
whose sums are exact, so the backend's own parallel reductions and scatters do the adding. This is
the extraction of Rump, Ogita and Oishi, "Accurate floating-point summation" (SIAM J. Sci. Comput.
31, 2008), as Demmel and Nguyen use it in "Fast reproducible floating-point summation" (2013).
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from safenum._guards.pin import pin
from safenum._kernels.arithmetic import paired
from safenum._kernels.extended.number import ZERO_EXPONENT, Extended, moved
from safenum._kernels.pair import Pair, normalised, wordwise
from safenum._kernels.scaling import power_of_two

_FAN_IN = 16


class Groups(NamedTuple):
    """How terms are gathered into sums: along axes, by a scatter, or across devices."""

    total: Callable[[jax.Array], jax.Array]
    largest: Callable[[jax.Array], jax.Array]  # ZERO_EXPONENT for an empty group
    spread: Callable[[jax.Array], jax.Array]  # from each group back to its terms
    size: Any  # of the largest group, at most

    @property
    def size_bits(self) -> int:
        """A symbolic size is taken to be as large as an int32 allows."""
        return (self.size - 1).bit_length() if isinstance(self.size, int) else 31


def along(axes: tuple[int, ...], shape: tuple[Any, ...]) -> Groups:
    return Groups(
        lambda x: jnp.sum(x, axes, promote_integers=False),
        lambda x: jnp.max(x, axes, initial=ZERO_EXPONENT),
        lambda y: jnp.expand_dims(y, axes),
        math.prod(shape[axis] for axis in axes),
    )


def digit_type(word: np.dtype, groups: Groups, width: int) -> np.dtype:
    """The integer type of the words' size, if the sum of `width`-bit digits fits in it."""
    if width + groups.size_bits >= 8 * word.itemsize:
        raise ValueError(
            f"safenum: this sum of {groups.size} terms is longer than the "
            f"{2 ** (8 * word.itemsize - 1 - width)} that its bound covers with {word} words. "
            "Sum it in pieces, or lower the accuracy."
        )
    return np.dtype(f"int{8 * word.itemsize}")


def compensated_sum(x: Extended, groups: Groups) -> Extended:
    """Within 3 u^2 |sum| + n^2 u^2 max |x|: as if in twice the precision.

    The digits cover p bits below the largest term. The rest is added in working precision.
    """
    word = x.hi.dtype
    precision = jnp.finfo(word).nmant + 1
    width = min(max(8 * word.itemsize - 3 - groups.size_bits, 3), precision)
    integer = digit_type(word, groups, width + 2)
    x = x.rescaled()
    exponent = groups.largest(x.exponent)
    terms = x.in_units_of(groups.spread(exponent))
    finite = jnp.isfinite(terms.hi)
    rest, totals = jnp.where(finite, terms.hi, 0), []
    for shift in range(width, precision + width, width):
        digit = jnp.trunc(rest * 2.0**shift)
        rest = rest - digit * 2.0**-shift
        total = paired(groups.total(digit.astype(integer)), word)
        totals.append(wordwise(lambda w, unit=2.0**-shift: w * unit, total))
    rest = jnp.where(finite, rest if terms.lo is None else rest + terms.lo, terms.hi)
    return Extended(functools.reduce(operator.add, [*totals, Pair(groups.total(rest))]), exponent)


def compensated_sum_along(x: Extended, axes: tuple[int, ...]) -> Extended:
    """`compensated_sum`, after one cheap pass that shortens the longest axis of plain floats."""

    def in_full(x: Extended) -> Extended:
        return compensated_sum(x, along(axes, x.hi.shape)).dense()

    static = [axis for axis in axes if isinstance(x.hi.shape[axis], int)]
    axis = max(static, key=lambda axis: x.hi.shape[axis], default=None)
    if x.exponent is not None or axis is None or x.hi.shape[axis] < 2 * _FAN_IN:
        return in_full(x)
    partial = _partial_sums(x.pair, axis)
    # That pass has no exponent of its own, so it may have overflowed, or flushed an error.
    info, largest = jnp.finfo(x.hi.dtype), jnp.max(jnp.abs(partial.hi), axes)
    safe = (largest == 0) | ((largest > float(info.tiny / info.eps**2)) & (largest <= info.max))
    return lax.cond(safe.all(), lambda: in_full(Extended(partial)), lambda: in_full(x))


def _partial_sums(x: Pair, axis: int) -> Pair:
    """Sum2 of Ogita, Rump and Oishi (2005), over rows of lanes, unrolled into one fused loop."""
    n = x.shape[axis]
    lanes = min(n // _FAN_IN, 1024) if n % (_FAN_IN * 1024) == 0 else -(-n // _FAN_IN)
    blocks = -(-n // (_FAN_IN * lanes))

    def rows(word: jax.Array) -> list[jax.Array]:
        padding = [(0, blocks * _FAN_IN * lanes - n if i == axis else 0) for i in range(x.ndim)]
        shape = (*x.shape[:axis], blocks, _FAN_IN, lanes, *x.shape[axis + 1 :])
        word = jnp.pad(word, padding).reshape(shape)
        return [lax.index_in_dim(word, i, axis + 1, keepdims=False) for i in range(_FAN_IN)]

    total, *others = rows(x.hi)
    errors = [] if x.lo is None else rows(x.lo)
    for term in others:
        previous, total = total, pin(total + term)
        virtual = total - previous
        errors.append((previous - (total - virtual)) + (term - virtual))
    pair = normalised(total, functools.reduce(operator.add, errors))
    shape = (*x.shape[:axis], blocks * lanes, *x.shape[axis + 1 :])
    return wordwise(lambda word: word.reshape(shape), pair)


def running_sum(x: Extended, axis: int) -> Extended:
    """Each prefix within 3 u^2 n sum |x| of its own terms, in about 3 cbrt(n) parallel steps."""
    x = moved(lambda word: jnp.moveaxis(word, axis, 0), x.dense())
    n = x.hi.shape[0]
    steps = n if n <= 256 else math.ceil(n ** (1 / 3)) + 1
    return moved(lambda word: jnp.moveaxis(word, 0, axis), _prefixes(x, steps))


def _prefixes(x: Extended, steps: int) -> Extended:
    n, *batch = x.hi.shape

    def scan(x: Extended) -> Extended:
        zero = moved(lambda word: jnp.zeros_like(word.sum(0)), x)
        return lax.scan(lambda total, term: ((total + term).dense(),) * 2, zero, x)[1]

    if n <= steps:
        return scan(x)
    blocks = -(-n // steps)

    def padded(word: jax.Array, before: int, after: int) -> jax.Array:
        return jnp.pad(word, [(before, after)] + [(0, 0)] * len(batch))

    def in_columns(word: jax.Array) -> jax.Array:
        return padded(word, 0, blocks * steps - n).reshape(blocks, steps, *batch).swapaxes(0, 1)

    within = scan(moved(in_columns, x))
    totals = _prefixes(moved(lambda word: word[-1], within), steps)
    prefixes = within + moved(lambda word: padded(word[:-1], 1, 0)[None], totals)
    return moved(lambda word: word.swapaxes(0, 1).reshape(blocks * steps, *batch)[:n], prefixes)


class _Leading(NamedTuple):
    """Three consecutive digits, most significant first, and the sign of all that lies below."""

    digits: tuple[jax.Array, jax.Array, jax.Array]
    below: jax.Array
    position: jax.Array


def exact_sum(x: Extended, groups: Groups) -> Extended:
    """A pair that rounds as the exact sum does, into any format, whatever the order of the terms.

    One pass for each digit position that the terms occupy, from the lowest up, with a carry. So
    a group needs a few integers, and no long accumulator. With digits between -2^(w-1) and
    2^(w-1), the sum is set to within the sign of the rest by its leading three.
    """
    word = x.hi.dtype
    fraction_bits = jnp.finfo(word).nmant
    width = 31 if word == np.float64 else 14
    integer = digit_type(word, groups, width + 1)
    words = [Extended(Pair(w), x.exponent).rescaled() for w in (x.hi, x.pair.lo) if w is not None]
    terms = [jnp.where(jnp.isfinite(w.hi), w.hi, 0) for w in words]

    def extreme(sign: int) -> tuple[jax.Array, jax.Array]:
        """The outermost exponent on one side, and the infinity of that sign if there is one."""
        masked = (
            jnp.where(t == 0, ZERO_EXPONENT, sign * w.exponent)
            for t, w in zip(terms, words, strict=True)
        )
        bounded = sign * x.hi < jnp.inf  # NaN counts as both infinities
        found = groups.largest(jnp.where(bounded, functools.reduce(jnp.maximum, masked), jnp.inf))
        return sign * jnp.where(jnp.isinf(found), ZERO_EXPONENT, found), jnp.where(
            jnp.isinf(found), sign * found, 0
        )

    (lowest, below_all), (highest, above_all) = extreme(-1), extreme(1)
    lowest -= fraction_bits
    passes = jnp.max((highest - lowest).astype(np.int32) // width + 1, initial=0)
    heights = [(w.exponent - groups.spread(lowest)).astype(np.int32) for w in words]

    def digits_at(position: jax.Array, term: jax.Array, height: jax.Array) -> jax.Array:
        shifted = term * power_of_two(jnp.clip(height - position, -2, fraction_bits + width), word)
        return (jnp.trunc(shifted) - jnp.trunc(shifted * 2.0**-width) * 2.0**width).astype(integer)

    def push(state: Any, column: Any) -> Any:
        carry, (window, below, position), best = state
        carry, previous = (carry + column + (1 << (width - 1))) >> width, carry + column
        digit = previous - (carry << width)
        below = jnp.where(window[2] == 0, below, jnp.sign(window[2]))
        latest = _Leading((digit, *window[:2]), below, position + width)
        return carry, latest, jax.tree.map(lambda a, b: jnp.where(digit != 0, a, b), latest, best)

    def one_pass(i: jax.Array, state: Any) -> Any:
        digits = (digits_at(i * width, *each) for each in zip(terms, heights, strict=True))
        return push(state, groups.total(functools.reduce(operator.add, digits)))

    zero = jnp.zeros_like(lowest, integer)
    start = _Leading((zero, zero, zero), zero, zero - 3 * width)
    state = lax.fori_loop(jnp.zeros_like(passes), passes, one_pass, (zero, start, start))
    _, _, (digits, below, position) = push(push(state, 0), 0)
    first, second, third = (digit.astype(word) for digit in digits)
    top = normalised(first * 2.0 ** (2 * width), second * 2.0**width)
    pair = normalised(top.hi, top.lo + (third + below.astype(word) / 4))
    return Extended(
        normalised(pair.hi + (below_all + above_all), pair.lo), lowest + position.astype(word)
    )
