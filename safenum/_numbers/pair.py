"""A number as the sum of two floats, its words, and perhaps with an exponent of its own.

Each operation finds its own error, and adds the low words to that. So errors are a few u^2 of the
operands, and not of the result: Lange and Rump, "Faithfully rounded floating-point computations"
(ACM TOMS 46, 2020). The high word alone holds Inf, NaN and the sign of zero. Until a pair is
normalised, that word is what plain arithmetic would give, and beside Inf or NaN the other is junk.
"""

from __future__ import annotations

import enum
import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from safenum._compat.compiler import end_of_chain
from safenum._compat.sharding import zeros_like
from safenum._guards.pin import cast, pin, sign_bit, to_bits, ungrouped
from safenum._numbers.divide import divide, square_root
from safenum._numbers.products import has_fma, product_and_error
from safenum._numbers.scaling import exponent_of, power_of_two
from safenum._numbers.two_sum import bare_two_sum
from safenum._tracing.dtypes import with_parts

ZERO_EXPONENT = -(2.0**22)  # below that of any other number


class Overlap(enum.IntEnum):
    """How far the low word may reach into the high one."""

    NONE = 0  # the pair is normalised: hi is the nearest float, and lo is 0 beside Inf or NaN
    SLIGHT = 1  # by a few bits, as after a product
    ANY = 2  # as after a sum


@functools.partial(
    jax.tree_util.register_dataclass,
    data_fields=["hi", "lo", "exponent", "source"],
    meta_fields=["overlap", "is_unit"],
)
@dataclass(frozen=True, eq=False)
class Pair:
    """(hi + lo) * 2^exponent. None is a zero that costs nothing.

    The exponent is an integer held in the words' type, so whatever moves them can move it. If an
    operand has one, so has the result, which then cannot overflow or underflow. The other operand
    of an operator may be a Python or mpmath number.
    """

    hi: Any
    lo: Any = None
    overlap: Overlap = Overlap.NONE
    exponent: Any = None
    is_unit: bool = False  # the words are known to be near 1, as after a product of such
    source: Any = None  # the floats that `read_with_subnormals` took it from

    @classmethod
    def exactly(cls, x: jax.Array, word: np.dtype) -> Pair:
        """In words of this type. An integer as wide as one needs both."""
        if x.dtype.kind in "iu" and x.dtype.itemsize >= word.itemsize:
            low = x & 0xFFFF
            return (cls((x - low).astype(word)) + cls(low.astype(word))).normalised()
        return cls(cast(x, with_parts(x.dtype, word)))

    def like(self, number: Any) -> Pair:
        """A constant in words of this type."""
        if isinstance(number, Pair):
            return number
        hi, lo = words_of(number, self.dtype, 2)
        return Pair(hi, lo or None)

    @property
    def dtype(self) -> np.dtype:
        return self.hi.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self.hi.shape

    @property
    def ndim(self) -> int:
        return self.hi.ndim

    @property
    def low(self) -> jax.Array:
        return zeros_like(self.hi) if self.lo is None else self.lo

    @property
    def dense_exponent(self) -> jax.Array:
        """In the shape of the words."""
        if np.shape(self.exponent) == self.shape and isinstance(self.exponent, jax.Array):
            return self.exponent
        return zeros_like(self.hi) + (0 if self.exponent is None else self.exponent)

    # Other forms of the same number

    def with_words(self, hi: Any, lo: Any, overlap: Overlap = Overlap.NONE) -> Pair:
        return Pair(hi, lo, Overlap.NONE if lo is None else overlap, self.exponent, self.is_unit)

    def overlapping(self, overlap: Overlap) -> Pair:
        return self.with_words(self.hi, self.lo, overlap)

    def unchecked(self) -> Pair:
        """For a pair whose high word may have overflowed."""
        return self.overlapping(max(self.overlap, Overlap.SLIGHT))

    def dense(self) -> Pair:
        return self.with_words(self.hi, self.low, self.overlap)

    def normalised(self) -> Pair:
        """A low word that Inf, NaN or an overflow has spoilt is dropped."""
        if not self.overlap:
            return self
        x = self._summed()
        return x.with_words(x.hi, lax.select(lax.is_finite(x.lo), x.lo, zeros_like(x.lo)))

    def as_a_factor(self) -> Pair:
        """Normalise before multiplying, since after a sum the words may overlap by any amount."""
        return self._summed() if self.overlap == Overlap.ANY else self

    def _summed(self) -> Pair:
        """Dekker's two-sum of the words. Inf and the sign of a zero stay, and so does junk."""
        total = ungrouped(lax.add(self.hi, self.lo))
        step = lax.sub(total, self.hi)
        hi = lax.select(lax.abs(step) > 0, total, self.hi)
        return self.with_words(*end_of_chain((hi, lax.sub(self.lo, step))))

    def map(self, fun: Callable[[Any], Any]) -> Pair:
        """Apply a function to both words that only negates or exactly scales them."""
        return self.with_words(
            fun(self.hi), None if self.lo is None else fun(self.lo), self.overlap
        )

    def scaled(self, exponent: jax.Array) -> Pair:
        """Its words times 2^exponent, in two steps, since that power may be out of range."""
        half = exponent >> 1
        first, second = (power_of_two(e, self.dtype) for e in (half, exponent - half))
        return self.map(lambda word: ungrouped(word * first) * second).unchecked()

    def rounded(self, dtype: np.dtype) -> jax.Array:
        """The nearest float. On the way to a narrower type, the high word is rounded to odd."""
        x = self.normalised()
        if x.exponent is not None:
            return pin(x.plain().hi) if dtype == x.dtype else x.plain().rounded(dtype)
        if x.dtype == np.float64 and dtype.itemsize < 4:  # XLA goes by way of float32
            hi = cast(x.hi, np.float32)
            rest = jnp.where(lax.is_finite(hi), (x.hi - cast(hi, np.float64)) + x.low, 0)
            x = Pair(hi, lax.sign(rest).astype(np.float32))
        if x.lo is None or dtype == x.dtype:
            return cast(x.hi, dtype)
        bits = to_bits(x.hi)
        odd = jnp.where((x.lo < 0) != sign_bit(x.hi), bits - 1, bits) | 1
        return cast(lax.bitcast_convert_type(jnp.where(x.lo == 0, bits, odd), x.dtype), dtype)

    # The exponent

    def times_two_to(self, shift: int | jax.Array) -> Pair:
        exponent = self.dtype.type(0) + shift + (0 if self.exponent is None else self.exponent)
        return replace(self, exponent=exponent, source=None)

    def words(self) -> Pair:
        """With the exponent left out."""
        return Pair(self.hi, self.lo, self.overlap)

    def unit(self) -> Pair:
        """With an exponent, and its words near 1 unless it is 0, Inf or NaN."""
        return self if self.is_unit else self.rescaled()

    def rescaled(self) -> Pair:
        """`unit`, with the high word in [1, 2) unless it was at an end of the range."""
        words, shift = _near_one(self.words())
        exponent = shift if self.exponent is None else shift + self.exponent
        return replace(words, exponent=exponent, is_unit=True)

    def in_units_of(self, exponent: jax.Array) -> Pair:
        """This unit number over 2^exponent, for an exponent at least its own."""
        return _scaled_down(self.words(), self.exponent - exponent)

    def plain(self) -> Pair:
        """With no exponent, so it may overflow or underflow."""
        if self.exponent is None:
            return self
        x, limit = self.words().as_a_factor(), jnp.finfo(self.dtype).maxexp - 2
        if isinstance(self.exponent, np.floating) and abs(self.exponent) < limit:
            return x.map(lambda word: word * 2.0 ** float(self.exponent)).unchecked()
        return _scaled(x, self.exponent).unchecked()

    # Arithmetic

    def __neg__(self) -> Pair:
        return self.map(lax.neg)

    def __abs__(self) -> Pair:
        x = self.as_a_factor()
        lo = None if x.lo is None else jnp.where(x.hi < 0, -x.lo, x.lo)
        return x.with_words(lax.abs(x.hi), lo, min(self.overlap, Overlap.SLIGHT))

    def __add__(self, other: Any) -> Pair:
        """Knuth's two-sum of the high words."""
        x, y, exponent = aligned(self, self.like(other))
        total, error = bare_two_sum(x.hi, y.hi)
        lows = [z.lo for z in (x, y) if z.lo is not None]
        words = end_of_chain((total, functools.reduce(operator.add, [*lows, error])))
        return Pair(*words, Overlap.ANY if lows else Overlap.SLIGHT, exponent)

    def __mul__(self, other: Any) -> Pair:
        x, y = self, self.like(other)
        if x.exponent is None and y.exponent is None:
            return x.as_a_factor().times(y.as_a_factor(), may_underflow=True)
        x, y = x.unit(), y.unit()
        return replace(x.times(y), exponent=x.exponent + y.exponent, is_unit=True)

    def times(self, y: Pair, may_underflow: bool = False) -> Pair:
        """The product of the words as they are."""
        product, error = product_and_error(self.hi, y.hi)
        if may_underflow and not has_fma(product.dtype):
            is_spoilt = is_near_underflow(self.hi, y.hi, product) | ~lax.is_finite(error)
            error = jnp.where(is_spoilt, 0, error)
        if y.lo is not None:
            error += lax.mul(self.hi, y.lo)
        if self.lo is not None:  # after many squarings, the product of the low words counts
            error += lax.mul(self.lo, y.hi + y.lo if self.overlap and y.overlap else y.hi)
        return Pair(*end_of_chain((product, error)), Overlap.SLIGHT)

    def __truediv__(self, other: Any) -> Pair:
        x, y = self, self.like(other)
        if x.exponent is None and y.exponent is None:
            x, y = x.as_a_factor(), y.normalised()
            hi = divide(jnp.asarray(x.hi), jnp.asarray(y.hi))
            return x._corrected(hi, Pair(hi) * y, y.hi)
        x, y = x.unit(), y.unit()
        z = x.words() / y.words()
        exponent = jnp.where(z.hi == 0, ZERO_EXPONENT, x.exponent - y.exponent)
        return replace(z, exponent=exponent, is_unit=True)

    def sqrt(self) -> Pair:
        if self.exponent is not None:
            half = jnp.ceil((x := self.unit()).exponent / 2)
            return replace(x.in_units_of(2 * half).sqrt(), exponent=half, is_unit=True)
        hi = square_root((x := self.normalised()).hi)
        return x._corrected(hi, Pair(hi) * Pair(hi), hi + hi)

    def _corrected(self, hi: jax.Array, back: Pair, slope: Any) -> Pair:
        """Newton's step from `back` to this number. There is none at an exact zero, as 1 / Inf."""
        rest = ungrouped(self.hi - back.hi) - back.lo
        if not has_fma(hi.dtype):
            rest = jnp.where(is_near_underflow(hi, slope), 0, rest)
        rest = jnp.where(is_near_underflow(back.hi), 0, rest)
        # The reciprocal of the largest numbers would be flushed.
        step = (rest if self.lo is None else rest + self.lo) * (4 / slope) * 0.25
        return Pair(*end_of_chain((hi, jnp.where(lax.is_finite(step), step, 0))), Overlap.SLIGHT)

    def floor(self) -> Pair:
        x = self.plain().normalised()
        whole = lax.floor(x.hi)
        if x.lo is None:
            return Pair(whole)
        return Pair(whole, jnp.where(whole == x.hi, lax.floor(x.lo), 0), Overlap.ANY)

    def __sub__(self, other: Any) -> Pair:
        return self + -self.like(other)

    def __rsub__(self, other: Any) -> Pair:
        return -self + other

    __radd__, __rmul__ = __add__, __mul__


def aligned(a: Pair, b: Pair) -> tuple[Pair, Pair, Any]:
    """Both numbers in units of the larger one's power of two, and its exponent if any."""
    if a.exponent is None and b.exponent is None:
        return a, b, None
    a, b = a.unit(), b.unit()
    exponent = _larger(a.exponent, b.exponent)
    return a.in_units_of(exponent), b.in_units_of(exponent), exponent


def compare(test: Callable[[Any, Any], jax.Array], x: Pair, y: Pair) -> jax.Array:
    x, y = (z.normalised() for z in aligned(x, y)[:2])
    if x.lo is y.lo is None:
        return test(x.hi, y.hi)
    return jnp.where((x.hi == y.hi) & (x.low != y.low), test(x.low, y.low), test(x.hi, y.hi))


def moved(fun: Callable[..., Any], *numbers: Any) -> Any:
    """Apply a function that only moves or selects elements, or fills in zeros, to arrays or pairs.

    The words of these pairs may be complex.
    """
    if not isinstance(numbers[0], Pair):
        return fun(*numbers)
    hi, lo, exponent = fun(*(x.hi for x in numbers)), None, None
    if any(x.lo is not None for x in numbers):
        lo = fun(*(x.low for x in numbers))
    if any(x.exponent is not None for x in numbers):
        exponent = fun(*(x.dense_exponent for x in numbers))
    return Pair(hi, lo, max(x.overlap for x in numbers), exponent)


def where(test: jax.Array, x: Any, y: Any) -> Pair:
    """One of the two may be a constant."""
    x, y = (x, x.like(y)) if isinstance(x, Pair) else (y.like(x), y)
    return moved(functools.partial(jnp.where, test), x, y)


def words_of(number: Any, dtype: np.dtype, count: int) -> list[Any]:
    """Floats that add up to a Python or mpmath number, the largest first."""
    head = dtype.type(float(number))
    rest = number - float(head) if np.isfinite(head) else 0
    return [head, *(words_of(rest, dtype, count - 1) if count > 1 else ())]


def is_near_underflow(*words: Any) -> jax.Array:
    """Whether a part of one of them, or its rounding error, may be flushed."""
    info = jnp.finfo(words[0].dtype)
    return functools.reduce(lax.min, map(lax.abs, words)) < info.tiny * 2 ** (info.nmant + 5)


def _power(exponent: jax.Array) -> jax.Array:
    """2^exponent, or 0 just below the normal range. Adding 2^p puts an integer in the low bits."""
    info = jnp.finfo(exponent.dtype)
    field = to_bits(exponent + (2.0**info.nmant + 1 - info.minexp))
    return lax.bitcast_convert_type(field << info.nmant, exponent.dtype)


def _larger(a: jax.Array, b: jax.Array) -> jax.Array:
    """An exponent is never NaN, and a maximum would pay for that case."""
    return jnp.where(a > b, a, b)


@jax.jit
def _near_one(x: Pair) -> tuple[Pair, jax.Array]:
    """Pinned, or the scales of two constants may be multiplied first, and overflow."""
    x = x.as_a_factor().overlapping(min(x.overlap, Overlap.SLIGHT))
    shift = exponent_of(x.hi).astype(x.dtype)
    down = _power(-shift)
    return x.map(lambda word: pin(word * down)), jnp.where(x.hi == 0, ZERO_EXPONENT, shift)


@jax.jit
def _scaled_down(x: Pair, shift: jax.Array) -> Pair:
    """Inf is not multiplied by 0."""
    least = x.dtype.type(jnp.finfo(x.dtype).minexp)
    factor = _power(_larger(shift, jnp.where(lax.is_finite(x.hi), least - 1, least)))
    return x.map(lambda word: word * factor)


@jax.jit
def _scaled(x: Pair, exponent: jax.Array) -> Pair:
    """In three steps of one direction, which reach from one end of the range to the other."""
    limit = 3 * (jnp.finfo(x.dtype).maxexp - 6)
    exponent = jnp.clip(exponent, -limit, limit)
    third = jnp.trunc(exponent * 0.333)
    step, last = _power(third), _power(exponent - 2 * third)
    return x.map(lambda word: pin(pin(word * step) * step) * last)
