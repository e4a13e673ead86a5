"""The rules for pairs of the operations that add or multiply many numbers."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn

from safenum._arithmetic import long_products
from safenum._arithmetic.pairs.operations import SCALED, TENTATIVE, Operations
from safenum._arithmetic.pairs.values import Number, is_number, linear
from safenum._arithmetic.sums import digits, sum2
from safenum._arithmetic.sums.blocks import SUMMED, Factor, block_of, in_blocks
from safenum._arithmetic.sums.contractions import Layout, is_short, sliced
from safenum._arithmetic.sums.exact import exact_sum
from safenum._arithmetic.sums.groups import (
    PSUMS,
    across_devices,
    scatter_names,
    scatter_options,
    scattered,
)
from safenum._arithmetic.sums.slices import Slices
from safenum._arithmetic.sums.windows import convolved
from safenum._compat import tuning
from safenum._compat.jaxprs import bind_again
from safenum._guards.pin import pin
from safenum._numbers.complex import Complex, parts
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

# After the first shift no error of a sum is flushed. After the second no sum overflows, and what is
# flushed is nothing beside terms that did before.
_RANGES = {8: (60, -64), 4: (24, -40)}


@dataclass(frozen=True)
class Reductions:
    grade: Grade
    operations: Operations
    target: Target
    in_lanes: bool
    is_result: bool = False  # the sum is only moved from here on, and rounded to one word

    def rules(self) -> dict[str, Rule]:
        return {
            "reduce_sum": linear(lambda e, x: self.total([x], tuple(e.params["axes"]))),
            "cumsum": linear(self._cumsum),
            **dict.fromkeys(scatter_names("add", "sub"), linear(self._scatter_add)),
            **dict.fromkeys(PSUMS, linear(self._across_devices)),
            "dot_general": partial(_bilinear, self._contract),
            "conv_general_dilated": partial(_bilinear, self._convolve),
            "reduce_prod": self._prod,
            "cumprod": lambda e, x: long_products.running(x, *_direction(e), True),
        }

    def total(self, factors: Sequence[Pair], axes: tuple[int, ...]) -> Pair:
        """The sum of one array of terms, or of the products of two that broadcast."""
        shape = jnp.broadcast_shapes(*(x.shape for x in factors))
        terms: Any = partial(functools.reduce, self.operations.term)
        if math.prod(shape[axis] for axis in axes) == 1 and self.grade != "all bits":
            return moved(lambda word: word.squeeze(axes), self.product(*factors))
        if self.grade == "exact":
            return exact_sum(terms(factors), digits.along(axes, shape, self.target))

        is_plain = self.is_result and all(x.lo is None for x in factors)
        if self.operations is TENTATIVE and len(factors) == 2 and is_plain:
            terms = _shifted_product
        has_steps = bool(factors[0].overlap)  # which the CPU would store for the sake of slices

        def add(*factors: Pair) -> Pair:
            if self.in_lanes and is_short(shape, axes) and (len(factors) > 1 or not has_steps):
                places = range(shape[axes[0]])
                return sum2.of_terms(terms(sliced(axes[0], i, factors)) for i in places)
            x = terms(factors)
            if x.is_unit:
                return sum2.along(x, axes, tuning.FAN_INS_WITH_EXPONENTS if self.in_lanes else ())
            is_light = has_fma(x.dtype) or terms is _shifted_product
            fan_in = tuning.FAN_IN_OF_PAIRS if is_light else tuning.FAN_IN_WITHOUT_FMA
            fan_in = fan_in if self.in_lanes and x.lo is not None else tuning.FAN_IN
            if self.grade == "all bits":
                return sum2.in_a_tree(x, axes, fan_in, not self.target.is_cpu)
            return sum2.along(x, axes, (fan_in, tuning.FAN_IN) if self.in_lanes else ())

        if len(factors) > 1 or self.grade == "all bits":
            return add(*factors)
        if (x := factors[0]).exponent is not None:
            return add(x.unit())
        return add(x) if self.operations is TENTATIVE and x.overlap else self._in_ranges(add, x)

    def product(self, x: Pair, y: Pair | None = None) -> Pair:
        """The plain product of two single words is already rounded once."""
        if y is None:
            return x
        if self.is_result and all(z.lo is z.exponent is None for z in (x, y)):
            return Pair(pin(pin(x.hi) * pin(y.hi)))
        return self.operations.times(x, y)

    def _in_ranges(self, add: Callable[[Pair], Pair], x: Pair) -> Pair:
        """The terms share one power of two, which costs less than an exponent for each."""
        x, (up, down) = x.plain(), _RANGES[x.dtype.itemsize]

        def in_range(shift: int) -> Pair:
            return add(_shifted(x, shift)).times_two_to(-shift)

        if self.operations is TENTATIVE:
            return in_range(up)
        is_second_attempt = self.target.is_cpu and not self.in_lanes
        if is_second_attempt and self.is_result and x.lo is None:
            return in_range(down)  # which is taken only where the first has overflowed
        first = in_range(up)
        return where(lax.is_finite(first.hi + first.low), first, in_range(down))

    def _dots(self, a: Pair, b: Pair, axis: int) -> Pair:
        return self._kept(self.total((a, b), (axis,)))

    def _kept(self, x: Pair) -> Pair:
        """All that is needed of a sum. The CPU makes a pass for each word that is stored."""
        x = self.finished(x)
        if self.is_result:
            return Pair(x.rounded(x.dtype))
        x = moved(lambda word: word, x.times_two_to(0)) if self.operations is SCALED else x
        return x.dense().overlapping(Overlap.ANY)

    def finished(self, x: Pair) -> Pair:
        """A result that has an exponent needs no checks of its range."""
        x = self.operations.checked(x)
        is_final = self.is_result and (x.exponent is not None or x.lo is None)
        return x if is_final else self.operations.settled(x)

    def _cumsum(self, equation: JaxprEqn, x: Pair) -> Pair:
        axis, reverse = _direction(equation)
        return self._in_ranges(partial(sum2.running, axis=axis, reverse=reverse), x)

    def _prod(self, equation: JaxprEqn, x: Number) -> Number:
        axes = equation.params["axes"]
        if not self.in_lanes or isinstance(x, Complex) or not is_short(x.shape, axes):
            return long_products.total(x, axes, True, self.target)
        factors = (sliced(axes[0], i, x).unit() for i in range(x.shape[axes[0]]))
        return functools.reduce(operator.mul, factors)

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
            sums = self._in_ranges(partial(sum2.scattered, start.hi, indices, options=options), x)
        else:
            sums = self._in_groups(x, groups)
        if self.is_result:
            return Pair(pin(start.hi) + self._kept(sums).hi)
        if self.grade != "all bits":
            return self.operations.add(start, self.finished(sums))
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
        if is_thin(layout, self.grade) and (self.grade != "exact" or len(sides[0]) == 1):
            factors = ([_as_factor(layout, i, x) for x in sides[i]] for i in (0, 1))
            totals = (self.total(pair, layout.summed) for pair in zip(*factors, strict=True))
            return moved(layout.as_result, functools.reduce(operator.add, totals))

        axes = [layout.summed_axis(side) for side in (0, 1)]

        def as_matrix(side: int, *words: jax.Array) -> jax.Array:
            matrices = [layout.as_rows(side, word, axes[side]) for word in words]
            return lax.concatenate(matrices, axes[side])

        a, b = (Factor(moved(partial(as_matrix, i), *sides[i]), axes[i]) for i in (0, 1))
        return moved(lambda word: word.reshape(layout.result_shape), self._of_matrices(a, b, a.k))

    def _of_matrices(self, a: Factor, b: Factor, length: Any) -> Pair:
        """`length` is that of the whole sum, of which this may be a block."""
        slices = Slices(
            self.target, self._dots, self._kept, self.in_lanes and self.grade != "all bits"
        )
        if self.grade == "exact" or (self.grade == "twice" and not self.target.is_cpu):
            return slices.row_by_row(a, b)
        if self.target.is_one_cpu and (cut := block_of(a, b)):
            inside = replace(self, is_result=self.is_result and cut[0] != SUMMED)
            return in_blocks(a, b, *cut, partial(inside._of_matrices, length=length), inside._kept)
        if self.grade == "matrix":
            return slices.with_extra_bits(a, b, may_overflow=self.operations is TENTATIVE)
        return slices.to_each_entry(a, b, None if self.grade == "all bits" else length)


def is_thin(layout: Layout, grade: Grade) -> bool:
    """Whether a contraction is taken term by term."""
    return layout.is_thin(
        tuning.THIN if grade in ("matrix", "exact") else tuning.THIN_BESIDE_SLICES
    )


def _shifted(x: Pair, shift: int) -> Pair:
    return x.map(partial(lax.mul, np.array(2.0**shift, x.dtype)))


def _shifted_product(factors: Sequence[Pair]) -> Pair:
    """It needs no checks, for a sum that is a result, and so may underflow."""
    x, y = (_shifted(z, _RANGES[8][0]) for z in factors)
    return x.times(y).times_two_to(-2 * _RANGES[8][0])


def _as_factor(layout: Layout, side: int, x: Pair) -> Pair:
    y = moved(partial(layout.as_factor, side), x)
    return Pair(y.hi, y.lo, y.overlap, y.exponent, x.is_unit)


def _bilinear(products: Callable[..., Pair], equation: JaxprEqn, a: Any, b: Any) -> Any:
    """`products(equation, left, right)` adds those of each real left operand with its right one."""
    if not isinstance(a, Complex) and not isinstance(b, Complex):
        return products(equation, [a], [b])
    (ar, ai), (br, bi) = parts(a), parts(b)
    return Complex(products(equation, [ar, ai], [br, -bi]), products(equation, [ar, ai], [bi, br]))


def _direction(equation: JaxprEqn) -> tuple[int, bool]:
    return equation.params["axis"], equation.params["reverse"]
