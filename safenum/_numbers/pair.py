"""Double-word arithmetic: a number as the unevaluated sum of two floats.

The algorithms and their bounds, in units of u^2, are from Joldes, Muller and Popescu, "Tight and
rigorous error bounds for basic building blocks of double-word arithmetic" (ACM TOMS 44, 2017).
They hold while nothing underflows. Where a result is Inf or NaN, its low word is 0.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from safenum._compat.compiler import end_of_chain
from safenum._compat.sharding import zeros_like
from safenum._guards.pin import cast, pin
from safenum._numbers.divide import divide, square_root
from safenum._numbers.products import product_and_error
from safenum._numbers.tables import Table
from safenum._numbers.two_sum import fast_two_sum, two_sum
from safenum._tracing.dtypes import with_parts


@partial(jax.tree_util.register_dataclass, data_fields=["hi", "lo"], meta_fields=[])
@dataclass(frozen=True)
class Pair:
    """hi + lo with hi = RN(hi + lo). A low word of None is a zero that costs nothing.

    Complex words can be moved, as around an FFT. To compute, make a `Complex` of two pairs.
    """

    hi: Any
    lo: Any = None

    @classmethod
    def exactly(cls, x: jax.Array, word: np.dtype) -> Pair:
        """Real or complex `x`, in words of this type. An integer as wide as one needs both."""
        if x.dtype.kind in "iu" and x.dtype.itemsize >= word.itemsize:
            low = x & 0xFFFF
            return cls((x - low).astype(word)) + cls(low.astype(word))
        return cls(cast(x, with_parts(x.dtype, word)))

    @classmethod
    def of_table(cls, table: Table, dtype: np.dtype) -> Pair:
        hi = table.hi.astype(dtype)
        lo = ((table.hi - hi) + table.lo).astype(dtype)
        return cls(hi, lo if lo.any() else None)

    @property
    def dtype(self) -> np.dtype:
        return self.hi.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self.hi.shape

    @property
    def ndim(self) -> int:
        return self.hi.ndim

    def dense(self) -> Pair:
        return Pair(self.hi, zeros_like(self.hi)) if self.lo is None else self

    def __neg__(self) -> Pair:
        return wordwise(jnp.negative, self)

    def __add__(self, other: Pair) -> Pair:
        """Algorithm 6, within 3 u^2; or Algorithm 4, within 2 u^2, if a low word is missing."""
        s, e = two_sum(pin(self.hi), pin(other.hi))
        lows = [pin(x.lo) for x in (self, other) if x.lo is not None]
        if len(lows) < 2:
            return normalised(s, e + lows[0] if lows else e)
        t, f = two_sum(*lows)
        v = normalised(s, e + t)
        return normalised(v.hi, v.lo + f)

    def __sub__(self, other: Pair) -> Pair:
        return self + -other

    def __mul__(self, other: Pair) -> Pair:
        """Algorithm 10, within 7 u^2."""
        p, e = product_and_error(pin(self.hi), pin(other.hi))
        cross = [x.hi * y.lo for x, y in ((self, other), (other, self)) if y.lo is not None]
        return normalised(p, e + sum(cross[1:], cross[0]) if cross else e)

    def __truediv__(self, other: Pair) -> Pair:
        """Algorithm 17, within 15 u^2 + 56 u^3."""
        quotient = divide(self.hi, other.hi)
        back = (Pair(quotient) * other).dense()
        remainder = pin(pin(self.hi) - back.hi) + pin(self.dense().lo - back.lo)
        return normalised(quotient, jnp.where(jnp.isinf(other.hi), 0, divide(remainder, other.hi)))

    def sqrt(self) -> Pair:
        """One Newton step, within 25/8 u^2 (Lefevre et al., ACM TOMS 49, 2023, Algorithm 8)."""
        root = square_root(self.hi)
        square, error = product_and_error(root, root)
        remainder = pin(pin(pin(self.hi) - square) - error) + self.dense().lo
        return normalised(root, jnp.where(root == 0, 0, divide(remainder, 2 * root)))


ArrayOrPair = TypeVar("ArrayOrPair", jax.Array, Pair)


def normalised(big: jax.Array, small: jax.Array) -> Pair:
    """The pair worth big + small, for |big| >= |small|. Inf in `big` survives NaN in `small`."""
    # Adding -0 keeps the sign of a zero.
    hi, lo = fast_two_sum(big, pin(jnp.where(jnp.isfinite(big) & (small != 0), small, -0.0)))
    return end_of_chain(Pair(hi, jnp.where(jnp.isfinite(hi), lo, 0)))


def wordwise(fun: Callable[..., Any], *numbers: Any) -> Any:
    """Apply a function that only moves, negates or exactly scales numbers, to arrays or pairs."""
    if not isinstance(numbers[0], Pair):
        return fun(*numbers)
    hi = fun(*(x.hi for x in numbers))
    if all(x.lo is None for x in numbers):
        return Pair(hi)
    return Pair(hi, fun(*(x.dense().lo for x in numbers)))


def real_parts(x: Any) -> list[Any]:
    """A real array alone, or both parts of a complex one."""
    return [x.real, x.imag] if x.dtype.kind == "c" else [x]


def by_parts(fun: Callable[[Any], Any], x: Any) -> Any:
    """Apply a real function to an array or pair, or to its real and imaginary parts."""
    if x.dtype.kind != "c":
        return fun(x)
    return wordwise(lax.complex, fun(wordwise(lax.real, x)), fun(wordwise(lax.imag, x)))


def times_table(x: ArrayOrPair, table: Table) -> ArrayOrPair:
    """Real `x` times constants along its last axis, in the precision of `x`."""
    shaped = table[(None,) * (x.ndim - table.hi.ndim)]
    if (table.hi == 1).all() and not table.lo.any():
        return x
    if not isinstance(x, Pair):
        return x * shaped.constant(x.dtype)
    if not table.lo.any() and np.isin(np.abs(np.frexp(table.hi)[0]), (0, 0.5)).all():
        return wordwise(lambda word: times_table(word, table), x)
    return x * wordwise(jnp.asarray, Pair.of_table(shaped, x.dtype))
