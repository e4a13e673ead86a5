"""The operands of a correctly rounded product of narrow floats, and steps on them in float64."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from safenum._arithmetic.sums import lanes
from safenum._arithmetic.sums.contractions import plain_dot
from safenum._compat import tuning
from safenum._guards.pin import cast, pin, to_bits, unsigned_like
from safenum._tracing.dtypes import FLOAT64


class Narrow(NamedTuple):
    """The type of a result, and what a subnormal of float32's range is taken for."""

    dtype: np.dtype
    keeps_subnormals: bool

    def widened(self, x: Array) -> Array:
        """In float64. The CPU's cast would flush a subnormal, and a GPU's keep it."""
        info = jnp.finfo(x.dtype)
        if info.minexp != jnp.finfo(np.float32).minexp:
            return cast(x, FLOAT64)
        if not self.keeps_subnormals:
            return jnp.where(abs(y := x.astype(FLOAT64)) < float(info.tiny), 0, y)
        bits = to_bits(x)
        size = bits & (2 ** (info.bits - 1) - 1)
        small = (
            jnp.where(bits == size, 1, -1) * size.astype(FLOAT64) * float(info.smallest_subnormal)
        )
        return jnp.where(size < 2**info.nmant, small, x.astype(FLOAT64))

    def nearest(self, y: Array, error: Any, low: Any = 0) -> tuple[Array, Array]:
        """`y` rounded, and whether a number within `error` of `y + low` could round otherwise."""
        info, size = jnp.finfo(self.dtype), abs(y)
        top = np.array(np.inf).view(np.uint64) & to_bits(size)
        unit = jnp.clip(lax.bitcast_convert_type(top, FLOAT64), float(info.tiny), 2.0**300)
        unit *= float(info.eps)
        near = pin(size + unit * 2.0**52) - unit * 2.0**52
        margin = (0.5 * unit - abs(size - near)) - jnp.where((size < near) == (y < 0), low, -low)
        # The spacing may halve below, and a zero has a sign.
        is_unsure = (error >= margin) | (error >= 0.24 * unit) | (error >= size)
        rounded = near.astype(self.dtype)
        if self.keeps_subnormals and info.bits >= 16:
            bits = (near * (1 / float(info.smallest_subnormal))).astype(np.int32)
            small = lax.bitcast_convert_type(bits.astype(unsigned_like(self.dtype)), self.dtype)
            rounded = jnp.where(size < float(info.tiny), small, rounded)
        return jnp.where(y < 0, -rounded, rounded), is_unsure & (error > 0) & (size < np.inf)


class Factors(NamedTuple):
    """a[batch, i, k] in float64, or None for a sum. b is [batch, j, k] or [batch, k, j]."""

    a: Any
    b: Array
    axis: int  # that of k in b
    narrow: Narrow
    is_thin: bool  # whether `a` has one row, so that `b` is best widened as it is read

    @property
    def length(self) -> int:
        return known(self.b.shape)[self.axis]

    def terms(self, a: Array | None, b: Array) -> Array:
        """With an axis for i after the first."""
        return b[:, None] if a is None else jnp.expand_dims(a, 4 - self.axis) * b[:, None]

    def times(self, a: Any, b: Array) -> Array:
        if self.is_thin:
            return added((terms := self.terms(a, b), abs(terms)), self.axis + 1)[0][0]
        return plain_dot(a, b, (((2,), (self.axis,)), ((0,), (0,))))


def known(shape: Sequence[Any]) -> list[int]:
    """A symbolic length is taken to be as large as an int32 allows."""
    return [n if isinstance(n, int) else 2**31 for n in shape]


def lowest_bit(x: Array) -> Array:
    """The greatest power of two of which a double is a multiple. It is Inf for 0."""
    bits, size = to_bits(abs(x)), abs(x)
    lowest = size - lax.bitcast_convert_type(bits & (bits - 1), FLOAT64)
    return jnp.where(x == 0, np.inf, jnp.where(bits << 12 == 0, size, lowest))


def added(
    words: tuple[Array, ...], axis: int, ends_in_least: bool = False, fewest: int = 2**12
) -> tuple[Any, int]:
    """Their sums along an axis, or the last one's least. Then the most additions a term meets."""
    count = len(words) - ends_in_least
    starts = tuple(np.float64(0 if i < count else np.inf) for i in range(len(words)))

    def combine(p: Any, q: Any) -> Any:
        return *map(lax.add, p[:count], q), *(
            lax.select(x < y, x, y) for x, y in zip(p[count:], q[count:], strict=True)
        )

    def reduce(words: Any, axes: tuple[int, ...]) -> Any:
        return lanes.reduced(words, starts, combine, axes)

    depth = 0
    while known(words[0].shape)[axis] > tuning.FAN_IN:
        # Once there is a level, more of them keep the bound small for a sum of any length.
        fewer = lanes.partly_reduced(
            words, (axis,), tuning.FAN_IN, reduce, 2**8 if depth else fewest
        )
        if fewer is words:
            break
        words, depth = fewer, depth + tuning.FAN_IN
    return reduce(words, (axis,)), depth + known(words[0].shape)[axis]
