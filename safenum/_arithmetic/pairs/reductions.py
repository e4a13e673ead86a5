"""The rules for pairs of the operations that add or multiply many numbers."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple, TypeGuard

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn

from safenum._arithmetic import long_products
from safenum._arithmetic.pairs.values import (
    Deferred,
    Number,
    force,
    is_number,
    linear,
    map_operands,
    parts,
    shape_of,
)
from safenum._arithmetic.sums import digits, lanes, ranges, sum2
from safenum._arithmetic.sums.contractions import Layout, is_short, sliced
from safenum._arithmetic.sums.exact import exact_sum
from safenum._arithmetic.sums.groups import PSUMS, across_devices, scatter_options, scattered
from safenum._arithmetic.sums.slices import Slices
from safenum._arithmetic.sums.windows import convolved
from safenum._compat.jaxprs import bind_again
from safenum._guards.pin import pin
from safenum._numbers.complex import Complex
from safenum._numbers.pair import Overlap, Pair, moved, where
from safenum._numbers.products import has_fma
from safenum._tracing.arithmetic import Rule
from safenum._tracing.target import Target

# How accurate a sum or a contraction is:
#   "all bits"         to all the bits of a pair at any length, in the range of one float
#   "twice"            as if in twice the precision, with no early overflow or underflow
#   "twice by slices"  the same. It is faster for large matrices, but an accelerator's host waits
#   "matrix"           the same, but for products of matrices, which get some extra bits
#   "exact"
Grade = Literal["all bits", "twice", "twice by slices", "matrix", "exact"]
Summands = Pair | Deferred

# For each element of the operands and the result. Up to so many, exact products beat slices.
_MOST_TERMS = {"all bits": 12, "twice": 12, "twice by slices": 12, "matrix": 2, "exact": 2}


@dataclass(frozen=True)
class Reductions:
    grade: Grade
    target: Target
    is_result: bool = False  # the sum is only moved from here on, and rounded to one word

    def rules(self) -> dict[str, Rule]:
        scatters = (f"scatter{dash}{name}" for dash in "-_" for name in ("add", "sub"))
        return {
            "reduce_sum": linear(lambda e, x: self.total(lambda: x, tuple(e.params["axes"]))),
            "cumsum": linear(self._cumsum),
            **dict.fromkeys(scatters, linear(self._scatter_add)),
            **dict.fromkeys(PSUMS, linear(self._across_devices)),
            "dot_general": partial(_bilinear, self._contract),
            "conv_general_dilated": partial(_bilinear, self._convolve),
            "reduce_prod": self._prod,
            "cumprod": self._cumprod,
        }

    def total(self, terms: Callable[[], Summands], axes: tuple[int, ...]) -> Pair:
        """The sum of `terms()`. A slower branch makes its own, so that none are stored for it."""
        shape, on_cpu = shape_of(x := terms()), self.target.is_cpu
        if math.prod(shape[axis] for axis in axes) == 1 and self.grade != "all bits":
            return moved(lambda w: w.squeeze(axes), (as_result if self.is_result else force)(x))
        if self.grade == "exact":
            return exact_sum(force(x), digits.along(axes, shape, self.target))

        def add(form: Callable[[Any], Any], x: Summands, *fan_ins: int) -> Pair:
            if fan_ins and (few := self._few(x, axes)):
                sums = sum2.of_terms(map(form, few))
                is_stored = not self.is_result and self.grade != "all bits"
                return lanes.materialize(sums) if is_stored else sums
            if self.grade == "all bits":
                return sum2.in_a_tree(form(x), axes, fan_ins[0], not on_cpu)
            return sum2.along(form(x), axes, fan_ins if on_cpu else ())

        if self.grade == "all bits":
            is_cheap = not on_cpu or (isinstance(x, Pair) and not x.overlap)
            return add(_without_exponent, x, 16 if is_cheap else _fan_ins(None, True)[0])
        if isinstance(x, Pair) and x.exponent is None:
            first = add(ranges.of_numbers, x, 16 if x.lo is None else 8, 16)
            return self._with_retry(first, lambda: add(ranges.of_huge_numbers, terms()))
        if on_cpu and (_as_power(x) or _is_product(x)):
            first = add(self._in_one_range, x, *_fan_ins(_as_power(x), not self.is_result))
            return self._with_retry(first, lambda: add(_as_units, terms()), not self.is_result)
        return add(_as_units, x, 4, 8, 8)

    def _with_retry(self, first: Pair, again: Callable[[], Pair], has_marks: bool = False) -> Pair:
        return ranges.retry_if_out_of_range(
            first.dense(), again, self._kept, self.target, has_marks
        )

    def _in_one_range(self, x: Any) -> Pair:
        power = _as_power(x)
        if power is None:
            return ranges.of_products(x.left.hi, x.right.hi, self.is_result)
        return ranges.of_powers(*power)

    def _of_numbers(self, x: Pair, add: Callable[[Pair], Pair]) -> Pair:
        return self._with_retry(add(ranges.of_numbers(x)), lambda: add(ranges.of_huge_numbers(x)))

    def _dots(self, factors: Callable[[], Sequence[Pair]], axes: tuple[int, ...]) -> Pair:
        return self._kept(self.total(lambda: Deferred(operator.mul, *factors()), axes))

    def _kept(self, x: Pair) -> Pair:
        """All that is needed of a sum. The CPU makes a pass for each word that is stored."""
        if self.is_result:
            return Pair(x.rounded(x.dtype))
        x = x.plain() if self.grade == "all bits" else moved(lambda w: w, x.times_two_to(0))
        return x.dense().overlapping(Overlap.ANY)

    def _few(self, x: Any, axes: tuple[int, ...]) -> list[Any]:
        """The slices of real `x` along a short axis, on which the CPU is faster. Or else none."""
        if not self.target.is_cpu or isinstance(x, Complex) or not is_short(shape_of(x), axes):
            return []
        places = range(shape_of(x)[axes[0]])
        return [map_operands(partial(sliced, axes[0], i), x) for i in places]

    def _cumsum(self, equation: JaxprEqn, x: Pair) -> Pair:
        axis, reverse = _direction(equation)
        return self._of_numbers(x, partial(sum2.running, axis=axis, reverse=reverse))

    def _prod(self, equation: JaxprEqn, x: Number) -> Number:
        if factors := self._few(x, axes := equation.params["axes"]):
            return functools.reduce(operator.mul, map(Pair.unit, factors))
        return long_products.total(x, axes, True, self.target)

    def _cumprod(self, equation: JaxprEqn, x: Number) -> Number:
        axis, reverse = _direction(equation)
        if reverse or not (factors := self._few(x, (axis,))):
            return long_products.running(x, axis, reverse, True)
        prefixes = map(self._kept, itertools.accumulate(map(Pair.unit, factors), operator.mul))
        return moved(lambda *words: jnp.stack(words, axis), *prefixes)

    def _in_groups(self, x: Pair, groups: digits.Groups) -> Pair:
        return (exact_sum if self.grade == "exact" else digits.sum_by_digits)(x, groups)

    def _across_devices(self, equation: JaxprEqn, *operands: Any) -> list[Any]:
        """A collective has several operands on an older JAX."""
        return [
            self._in_groups(x, across_devices(equation, x.shape))
            if is_number(x)
            else bind_again(equation, [x])[0]
            for x in operands
        ]

    def _scatter_add(self, equation: JaxprEqn, start: Pair, indices: Any, x: Pair) -> Pair:
        groups = scattered(start.hi, indices, x.hi, options := scatter_options(equation))
        x = -x if equation.primitive.name.endswith("sub") else x
        if options["unique_indices"] or groups.size == 1:
            sums = moved(groups.total, x)
        elif self.target.is_cpu and self.grade not in ("exact", "all bits") and x.exponent is None:
            sums = self._of_numbers(x, partial(sum2.scattered, start.hi, indices, options=options))
        else:
            sums = self._in_groups(x, groups)
        if self.grade != "all bits":
            return start.unit() + sums
        y = (start + sums.plain()).normalised()
        plain = lax.scatter_add(start.hi, indices, x.hi, **options)
        return where((y.hi == 0) & (plain == 0), Pair(plain), y)  # for the sign

    def _convolve(self, equation: JaxprEqn, *sides: list[Pair]) -> Pair:
        pairs = zip(*([moved(lambda w: w, x) for x in side] for side in sides), strict=True)
        return functools.reduce(
            operator.add, (convolved(equation, a, b, self._dots, self.target) for a, b in pairs)
        )

    def _contract(self, equation: JaxprEqn, *sides: list[Pair]) -> Pair:
        layout = Layout(equation)
        if 0 in (*layout.shapes[0], *layout.shapes[1]):
            return Pair(jnp.zeros(layout.result_shape, sides[0][0].dtype))
        if layout.is_thin(_MOST_TERMS[self.grade]) and (
            self.grade != "exact" or len(sides[0]) == 1
        ):
            factors = ([_as_factor(layout, i, x) for x in sides[i]] for i in (0, 1))
            terms = (partial(Deferred, operator.mul, *pair) for pair in zip(*factors, strict=True))
            totals = (self.total(x, layout.summed) for x in terms)
            return moved(layout.as_result, functools.reduce(operator.add, totals))

        def as_rows(side: int, *words: jax.Array) -> jax.Array:
            return lax.concatenate([layout.as_rows(side, word) for word in words], 2)

        a, b = (moved(partial(as_rows, i), *sides[i]) for i in (0, 1))
        return moved(lambda word: word.reshape(layout.result_shape), self._of_rows(a, b))

    def _of_rows(self, a: Pair, b: Pair) -> Pair:
        slices = Slices(self.target, lambda x, y, k: self._dots(lambda: (x, y), (k,)), self._kept)
        if self.grade == "matrix":
            return slices.with_extra_bits(a, b)
        if self.grade == "exact" or (self.grade == "twice" and not self.target.is_cpu):
            return slices.row_by_row(a, b)
        return slices.to_each_entry(a, b, self.grade == "all bits")


def _as_factor(layout: Layout, side: int, x: Pair) -> Pair:
    y = moved(partial(layout.as_factor, side), x)
    return Pair(y.hi, y.lo, y.overlap, y.exponent, x.is_unit)


def _as_units(x: Summands) -> Pair:
    return force(x).unit()


def _without_exponent(x: Summands) -> Pair:
    return x if isinstance(x, Pair) else x.operation(x.left, x.right)  # type: ignore[arg-type]


def _bilinear(products: Callable[..., Pair], equation: JaxprEqn, a: Any, b: Any) -> Any:
    """`products(equation, left, right)` adds those of each real left operand with its right one."""
    if not isinstance(a, Complex) and not isinstance(b, Complex):
        return products(equation, [a], [b])
    (ar, ai), (br, bi) = parts(a), parts(b)
    return Complex(products(equation, [ar, ai], [br, -bi]), products(equation, [ar, ai], [bi, br]))


def _direction(equation: JaxprEqn) -> tuple[int, bool]:
    return equation.params["axis"], equation.params["reverse"]


def as_result(x: Any) -> Any:
    """`force`, for a result: the plain product of two float64s is already rounded once."""
    return Pair(pin(pin(x.left.hi) * pin(x.right.hi))) if _is_product(x) else force(x)


class _Power(NamedTuple):
    """(base - centre)^degree, of float64s. Only a square has a centre."""

    base: jax.Array
    centre: Pair | None
    degree: int


def _as_power(x: Summands) -> _Power | None:
    if not isinstance(x, Deferred) or x.operation is not operator.mul:
        return None
    base = x.right
    if x.left is not base:
        lower = _as_power(x.left)
        is_same = lower and not lower.centre and _is_double(base) and lower.base is base.hi
        return lower._replace(degree=lower.degree + 1) if lower and is_same else None
    if isinstance(base, Deferred) and base.operation is operator.sub and _is_double(base.left):
        return _Power(base.left.hi, force(base.right), 2)
    return _Power(base.hi, None, 2) if _is_double(base) else None


def _fan_ins(power: _Power | None, has_marks: bool) -> tuple[int, ...]:
    """The CPU's compiler unrolls a loop over eight powers or products only if they are cheap."""
    if power is None:
        is_cheap = has_fma(np.float64) or not has_marks
    else:
        is_cheap = power.degree == 2 and power.centre is None
    return (8, 16) if is_cheap else (4, 8, 8)


def _is_product(x: Any) -> bool:
    """Whether it is one of two float64s."""
    is_product = isinstance(x, Deferred) and x.operation is operator.mul
    return is_product and _is_double(x.left) and _is_double(x.right)


def _is_double(x: Any) -> TypeGuard[Pair]:
    """Whether it is one float64 and no more."""
    return isinstance(x, Pair) and x.exponent is x.lo is None and x.dtype == np.float64
