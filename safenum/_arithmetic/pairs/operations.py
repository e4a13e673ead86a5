"""The four basic operations on real pairs, for each way to deal with the ends of the range.

The rules for all other arithmetic are made of them.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from safenum._arithmetic.pairs.values import each
from safenum._guards.pin import ungrouped
from safenum._numbers.complex import Complex, on_parts
from safenum._numbers.pair import Overlap, Pair, is_near_underflow
from safenum._numbers.products import has_fma, power_by_squaring
from safenum._tracing.arithmetic import Rule


class Operations(NamedTuple):
    add: Callable[[Pair, Pair], Pair]
    times: Callable[[Pair, Pair], Pair]
    over: Callable[[Pair, Pair], Pair]
    root: Callable[[Pair], Pair]
    term: Callable[[Pair, Pair], Pair]  # a product that only a sum takes
    settled: Callable[[Pair], Pair]  # a sum, or a number with an exponent, as the others take it
    has_range: bool = False  # whether overflow and underflow on the way are dealt with
    checked: Callable[[Pair], Pair] = lambda x: x  # before it is normalised

    def rules(self) -> dict[str, Rule]:
        return {
            **dict.fromkeys(("add", "add_any"), lambda _, x, y: on_parts(self.add, x, y)),
            "sub": lambda _, x, y: on_parts(self.add, x, each(operator.neg, y)),
            "mul": lambda _, x, y: self.product(x, y),
            "div": lambda _, x, y: self._quotient(x, y),
            "sqrt": lambda _, x: self.root(x),
            "square": lambda _, x: self.product(x, x),
            "integer_pow": lambda equation, x: self._power(x, equation.params["y"]),
            "one_minus_square": lambda _, x: self.product(self._one(x, -1), self._one(x, 1)),
            **dict.fromkeys(("fma", "fmuladd"), lambda _, *xs: self._multiply_add(*xs)),
        }

    def product(self, x: Any, y: Any) -> Any:
        return x.times(y, self.times, self.add) if isinstance(x, Complex) else self.times(x, y)

    def _quotient(self, x: Any, y: Any) -> Any:
        """For complex numbers, the textbook formula needs more range than one float has."""
        if isinstance(y, Complex):
            conjugate = Complex(y.real, -y.imag)
            x, y = self.product(x, conjugate), self.product(y, conjugate).real
        return each(lambda part: self.over(part, y), x)

    def _power(self, x: Any, n: int) -> Any:
        tidied = partial(each, lambda z: z.normalised() if z.exponent is None else z.rescaled())
        return power_by_squaring(x, n, self.product, tidied)

    def _one(self, x: Any, sign: int) -> Any:
        """1 + x or 1 - x."""
        x = x if sign > 0 else each(operator.neg, x)
        if isinstance(x, Complex):
            return Complex(self._one(x.real, 1), x.imag)
        return self.add(x, x.like(1))

    def _multiply_add(self, x: Any, y: Any, z: Any) -> Any:
        """A large x and z are scaled down: the product may overflow where the result does not."""
        if isinstance(x, Complex) or self is not LAZY:
            return on_parts(self.add, self.product(x, y), z)
        is_large = (lax.abs(x.hi) > 1) & (lax.abs(z.hi) > 1)
        down, up = (jnp.where(is_large, factor, 1).astype(x.dtype) for factor in (0.25, 4))
        x, z = (number.map(lambda word: word * down) for number in (x, z))
        return (x * y + z).normalised().map(lambda word: word * up).unchecked()


# In the range of one float.
LAZY = Operations(operator.add, operator.mul, operator.truediv, Pair.sqrt, operator.mul, Pair.plain)

# The same, with no normalising on the way. On Horner's rule that is the scheme of Graillat,
# Langlois and Louvet, "Algorithms for accurate, validated and fast polynomial evaluation" (2009).
COMPENSATED = LAZY._replace(add=lambda x, y: (x + y).overlapping(Overlap.SLIGHT))


def _of_units(operation: Callable[..., Pair]) -> Callable[..., Pair]:
    return lambda *xs: operation(*map(Pair.unit, xs))


# With an exponent, so that nothing overflows or underflows.
_times = _of_units(operator.mul)
SCALED = Operations(
    _of_units(LAZY.add),
    _times,
    _of_units(LAZY.over),
    _of_units(LAZY.root),
    _times,
    settled=lambda x: x,
    has_range=True,
)

# A term that may have underflowed leaves a mark, which no other can cancel. So a sum of 0 is right.
_LEAST_SUM, _LEAST_TERM, _MARK = 2.0**-750, 2.0**-900, 2.0**-1020


def _unless_below(least: float, size: Any, is_not_zero: Any, x: Pair, mark: float = np.nan) -> Pair:
    hi = jnp.where((lax.abs(size) < least) & is_not_zero, mark, x.hi)
    return x.with_words(hi, x.lo, x.overlap)


def _with_faults_shown(x: Pair) -> Pair:
    """NaN where the low word is not finite, since normalising would drop that."""
    if x.lo is None:
        return x
    return x.with_words(jnp.where(lax.is_finite(x.lo), x.hi, np.nan), x.lo, x.overlap)


def _tried_sum(x: Pair, y: Pair) -> Pair:
    """Only the kernel's own operands can be so small that the sum's error is flushed."""
    x, y = (Pair(ungrouped(z.hi)) if z.lo is None else z for z in (x, y))
    if x.lo is not None or y.lo is not None:
        return x + y
    size = lax.abs(x.hi) + lax.abs(y.hi)
    return _unless_below(_LEAST_TERM, size, size != 0, x + y)


def _tried_product(x: Pair, y: Pair, mark: float = np.nan) -> Pair:
    z = (x := x.as_a_factor()).times(y := y.as_a_factor())
    if not has_fma(z.dtype):  # half of a factor may be flushed
        is_spoilt = is_near_underflow(x.hi, y.hi) & (lax.abs(z.hi) >= _LEAST_TERM)
        z = z.with_words(z.hi, jnp.where(is_spoilt, np.nan, z.lo), z.overlap)
    is_not_zero = x.hi != 0 if x is y else (x.hi != 0) & (y.hi != 0)
    return _unless_below(_LEAST_TERM, z.hi, is_not_zero, z, mark)


def _tried_quotient(x: Pair, y: Pair) -> Pair:
    z = (x := _with_faults_shown(x.as_a_factor())) / _with_faults_shown(y)
    sizes = [x.hi, z.hi, *([] if has_fma(z.dtype) else [y.hi])]
    return _unless_below(np.inf, z.hi, is_near_underflow(*sizes) & (x.hi != 0), z)


def _tried_root(x: Pair) -> Pair:
    x = _with_faults_shown(x.as_a_factor())
    return _unless_below(_LEAST_TERM, x.hi, x.hi != 0, x.sqrt())


def _tried_result(x: Pair) -> Pair:
    y = (x := x.as_a_factor()).plain()
    return _unless_below(_LEAST_SUM, y.hi, x.hi != 0, y.unchecked())


# In the range of one float64, and NaN where that is too little. It takes a third of the steps.
TENTATIVE = Operations(
    _tried_sum,
    _tried_product,
    _tried_quotient,
    _tried_root,
    partial(_tried_product, mark=_MARK),
    _tried_result,
    has_range=True,
    checked=_with_faults_shown,
)
