"""The rules for scaled pairs of the operations that add many terms."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, NamedTuple, TypeGuard

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn

from safenum._arithmetic import long_products
from safenum._arithmetic.scaled_pairs.elementwise import NO_ARITHMETIC, linear
from safenum._arithmetic.scaled_pairs.values import Deferred, force, parts, shape_of
from safenum._arithmetic.sums import digits, lanes, products, ranges, sum2
from safenum._arithmetic.sums.contractions import Layout, is_short, slices
from safenum._arithmetic.sums.exact import exact_sum
from safenum._arithmetic.sums.windows import convolved
from safenum._compat.jaxprs import Program
from safenum._guards.pin import pin
from safenum._numbers.complex import Complex
from safenum._numbers.pair import Pair
from safenum._numbers.scaled_pair import ZERO_EXPONENT, ScaledPair, map_words
from safenum._tracing.arithmetic import Rule
from safenum._tracing.target import Target
from safenum._tracing.walk import operations

Grade = Literal["matrix", "twice", "twice by slices", "exact"]

MATRIX_EXTRA_BITS = 12
SCATTERS = ("scatter-add", "scatter_add")
_SUMS = ("reduce_sum", "cumsum", "dot_general", "conv_general_dilated", *SCATTERS)


@dataclass(frozen=True)
class Reductions:
    """Sums are exact at "exact" and otherwise in twice the precision. So are contractions, but
    for "matrix", which gives them `MATRIX_EXTRA_BITS`. "twice by slices" is the faster for large
    matrices, but makes the host wait for an accelerator.
    """

    grade: Grade
    target: Target
    is_result: bool  # the kernel's only arithmetic is one sum, which is rounded to one word

    def rules(self) -> dict[str, Rule]:
        return {
            "reduce_sum": linear(lambda equation, x: self.total(x, tuple(equation.params["axes"]))),
            "cumsum": linear(self._cumsum),
            **dict.fromkeys(SCATTERS, linear(self._scatter_add)),
            "dot_general": partial(_bilinear, self._contract),
            "conv_general_dilated": partial(_bilinear, self._convolve),
            "reduce_prod": lambda e, x: long_products.total(x, e.params["axes"], True, self.target),
            "cumprod": lambda e, x: long_products.running(x, *_direction(e), True),
            **dict.fromkeys(("psum", "psum2", "psum_invariant"), linear(self._across_devices)),
        }

    def total(self, x: ScaledPair | Deferred, axes: tuple[int, ...]) -> ScaledPair:
        shape, on_cpu = shape_of(x), self.target.is_cpu
        n = math.prod(shape[axis] for axis in axes)
        if n == 1:
            return map_words(
                lambda word: word.squeeze(axes), in_one_word(x) if self.is_result else force(x)
            )
        if self.grade == "exact":
            return exact_sum(force(x), digits.along(axes, shape, self.target))
        if (power := _as_power(x)) and self._is_measured(power):
            largest = lanes.largest(lax.abs(power.base), axes, self.target)
            powers = ranges.measured_powers(*power, jnp.expand_dims(largest, axes))
            sums = sum2.along(powers.pair, axes, 4 if on_cpu else None)
            return ScaledPair(sums, powers.exponent.squeeze(axes))
        if (terms := self._in_ranges(x)) is None:
            return self._with_exponents(force(x), axes)

        def add(i: int) -> Pair:
            if i != terms.first_on_cpu or not on_cpu:  # the rare ranges are not worth their code
                return sum2.along(terms.at(i), axes, None)
            if is_short(shape, axes):
                each = slices(terms.operands, axes[0], n)
                sums = sum2.of_terms(terms.scaled(i, *operands) for operands in each)
                return sums if self.is_result else lanes.materialize(sums)
            return sum2.along(terms.at(i), axes, terms.fan_in)

        return self._best_of(terms, add)

    def _is_measured(self, power: _Power) -> bool:
        """A centre that the caller gave may lie far outside the terms' range."""
        is_about_their_mean = not power.centre or power.centre.exponent is not None
        return power.degree > 2 or (not self.target.is_cpu and is_about_their_mean)

    def _with_exponents(self, x: ScaledPair, axes: tuple[int, ...]) -> ScaledPair:
        """Any terms, in units of the largest."""
        x = x.unit()
        groups = digits.along(axes, x.hi.shape, self.target)
        exponent = groups.largest(jnp.broadcast_to(x.exponent, x.hi.shape))
        terms = x.in_units_of(groups.spread(exponent))
        return ScaledPair(sum2.along(terms, axes, 4 if self.target.is_cpu else None), exponent)

    def _in_ranges(self, x: ScaledPair | Deferred) -> ranges.RangedTerms | None:
        """The terms without an exponent for each, if they are of a kind that can do without."""
        if isinstance(x, ScaledPair):
            return ranges.of_numbers(x.pair) if x.exponent is None else None
        if power := _as_power(x):
            return ranges.of_squares(power.base, power.centre)
        if x.operation is operator.mul and _is_double(x.left) and _is_double(x.right):
            return ranges.of_products(x.left.hi, x.right.hi, self.grade != "matrix", self.is_result)
        return None

    def _best_of(self, terms: ranges.RangedTerms, add: Callable[[int], Pair]) -> ScaledPair:
        def attempt(i: int) -> ScaledPair:
            exponent = terms.exponents[max(i, ranges.ORDINARY)]
            return self._kept(ScaledPair(add(i)).times_power_of_two(exponent))

        return ranges.best_of(attempt, len(terms.exponents), self.target, terms.first_on_cpu)

    def _kept(self, x: ScaledPair) -> ScaledPair:
        """All that is needed of a sum. The CPU makes a pass for each word that is stored."""
        return ScaledPair(Pair(x.high_word())) if self.is_result else x.dense()

    def _cumsum(self, equation: JaxprEqn, x: ScaledPair) -> ScaledPair:
        terms = ranges.of_numbers(x.plain())
        return self._best_of(terms, lambda i: sum2.running(terms.at(i), *_direction(equation)))

    def _add(self, x: ScaledPair, groups: digits.Groups) -> ScaledPair:
        return (exact_sum if self.grade == "exact" else digits.sum_by_digits)(x, groups)

    def _across_devices(self, equation: JaxprEqn, x: ScaledPair) -> ScaledPair:
        names = equation.params["axes"]
        total, largest = (lambda x, op=op: op(x, names) for op in (lax.psum, lax.pmax))
        return self._add(x, digits.Groups(total, largest, lambda y: y, lax.psum(1, names)))

    def _scatter_add(
        self, equation: JaxprEqn, start: ScaledPair, indices: Any, x: ScaledPair
    ) -> ScaledPair:
        options = scatter_options(equation)
        if self.target.is_cpu and self.grade != "exact" and x.exponent is None:
            add = partial(sum2.scattered, start.hi, indices, options=options)
            terms = ranges.of_numbers(x.pair)
            return start + self._best_of(terms, lambda i: add(terms.at(i)))
        return start + self._add(x, _scattered(start.hi, indices, x.hi, options))

    def _convolve(self, equation: JaxprEqn, *sides: list[ScaledPair]) -> ScaledPair:
        def dots(a: ScaledPair, b: ScaledPair, axes: tuple[int, ...]) -> ScaledPair:
            return self._kept(self.total(Deferred(operator.mul, a, b), axes))

        pairs = zip(
            *([x if x.exponent is None else x.dense() for x in side] for side in sides), strict=True
        )
        return functools.reduce(
            operator.add, (convolved(equation, a, b, dots, self.target) for a, b in pairs)
        )

    def _contract(self, equation: JaxprEqn, *sides: list[ScaledPair]) -> ScaledPair:
        layout = Layout(equation)
        if 0 in (*layout.shapes[0], *layout.shapes[1]):
            return ScaledPair(Pair(jnp.zeros(layout.result_shape, sides[0][0].hi.dtype)))
        if layout.is_thin and (self.grade != "exact" or len(sides[0]) == 1):
            factors = ([self._factor(layout, i, x) for x in sides[i]] for i in (0, 1))
            terms = (Deferred(operator.mul, a, b) for a, b in zip(*factors, strict=True))
            totals = (self.total(x, layout.summed) for x in terms)
            return map_words(layout.as_result, functools.reduce(operator.add, totals))

        def as_rows(side: int, *words: jax.Array) -> jax.Array:
            return lax.concatenate([layout.as_rows(side, word) for word in words], 2)

        a, b = (map_words(partial(as_rows, i), *sides[i]) for i in (0, 1))
        return map_words(lambda word: word.reshape(layout.result_shape), self._of_rows(a, b))

    def _factor(self, layout: Layout, side: int, x: ScaledPair) -> ScaledPair:
        """Finished before it is broadcast, or the CPU would repeat the work for each copy."""
        if x.exponent is None or not self.target.is_cpu:
            return map_words(partial(layout.as_factor, side), x)
        return replace(
            map_words(partial(layout.as_factor, side), lanes.materialize(x.unit())), is_unit=True
        )

    def _of_rows(self, a: ScaledPair, b: ScaledPair) -> ScaledPair:
        def dots(a: ScaledPair, b: ScaledPair) -> ScaledPair:
            return self._kept(self.total(Deferred(operator.mul, a, b), (2,)))

        if self.grade == "matrix":
            return products.with_extra_bits(a, b, MATRIX_EXTRA_BITS, dots, self.target, self._kept)
        if self.grade == "twice by slices" or (self.grade == "twice" and self.target.is_cpu):
            if self.target.is_cpu and products.is_large(a, b):
                return products.in_blocks(a, b, replace(self, is_result=False)._of_rows)
            return products.in_twice_the_precision(a, b, dots, self.target, self._kept)
        return products.row_by_row(a, b, dots)


def _bilinear(products: Callable[..., ScaledPair], equation: JaxprEqn, a: Any, b: Any) -> Any:
    """`products(equation, left, right)` adds those of each real left operand with its right one."""
    if not isinstance(a, Complex) and not isinstance(b, Complex):
        return products(equation, [a], [b])
    (ar, ai), (br, bi) = parts(a), parts(b)
    return Complex(products(equation, [ar, ai], [br, -bi]), products(equation, [ar, ai], [bi, br]))


def _direction(equation: JaxprEqn) -> tuple[int, bool]:
    return equation.params["axis"], equation.params["reverse"]


def is_one_sum(program: Program) -> bool:
    """Whether a program only moves real floats, and adds them up at most once."""
    steps = 0
    for equation in operations(program):
        atoms: list[Any] = [*equation.invars, *equation.outvars]
        types = [atom.aval.dtype for atom in atoms]
        if any(jnp.issubdtype(dtype, jnp.complexfloating) for dtype in types):
            return False
        has_floats = any(jnp.issubdtype(dtype, jnp.floating) for dtype in types)
        name = equation.primitive.name
        of_one_term = name == "reduce_sum" and atoms[0].aval.size == atoms[1].aval.size
        if has_floats and name not in NO_ARITHMETIC and not of_one_term:
            steps += 1 if name in _SUMS else 2
    return steps <= 1


def in_one_word(x: Any) -> Any:
    """`force`, for a result: the plain product of two float64s is already rounded once."""
    is_product = isinstance(x, Deferred) and x.operation is operator.mul
    if is_product and _is_double(x.left) and _is_double(x.right):
        return ScaledPair(Pair(pin(pin(x.left.hi) * pin(x.right.hi))))
    return force(x)


class _Power(NamedTuple):
    """(base - centre)^degree, of float64s. Only a square has a centre."""

    base: jax.Array
    centre: ScaledPair | None
    degree: int


def _as_power(x: ScaledPair | Deferred) -> _Power | None:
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


def _is_double(x: Any) -> TypeGuard[ScaledPair]:
    """Whether it is one float64 and no more."""
    is_bare = isinstance(x, ScaledPair) and x.exponent is None and x.pair.lo is None
    return is_bare and x.hi.dtype == np.float64


def _scattered(
    like: jax.Array, indices: Any, terms: jax.Array, options: dict[str, Any]
) -> digits.Groups:
    def total(x: jax.Array) -> jax.Array:
        return lax.scatter_add(jnp.zeros_like(like, x.dtype), indices, x, **options)

    def largest(x: jax.Array) -> jax.Array:
        """In int32, for which a GPU has an atomic maximum."""
        none = jnp.full_like(like, ZERO_EXPONENT, np.int32)
        return lax.scatter_max(none, indices, x.astype(np.int32), **options).astype(x.dtype)

    size = math.prod(indices.shape[:-1])
    return digits.Groups(total, largest, lambda y: spread(y, indices, terms, options), size)


def scatter_options(equation: JaxprEqn) -> dict[str, Any]:
    names = ("dimension_numbers", "indices_are_sorted", "unique_indices", "mode")
    return {name: equation.params[name] for name in names}


def spread(table: jax.Array, indices: Any, terms: jax.Array, options: dict[str, Any]) -> jax.Array:
    """For each of the terms, the element of the table that it is scattered to, or else 0."""
    floats = table.astype(terms.dtype)
    scatter = partial(lax.scatter_add, jnp.zeros_like(floats), indices, **options)
    return jax.linear_transpose(scatter, terms)(floats)[0].astype(table.dtype)
