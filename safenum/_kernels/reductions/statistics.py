"""Sums, statistics and norms, as their textbook formulas.

The arithmetic that they run in has the extra precision and range, so the formulas need no tricks,
and neither do the derivatives that JAX derives from them.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from safenum._kernels.singular import with_slope, without_curvature
from safenum._numbers.complex import real_parts
from safenum._numbers.divide import divide
from safenum._tracing.kernel import Formula, Traits

_SMALL_ORDERS = range(3, 7)  # float64 holds these powers of any float32


class Terms(NamedTuple):
    """The axes to reduce, and a mask of the elements that count."""

    axes: tuple[int, ...]
    mask: Any

    def masked(self, x: Any) -> Any:
        return x if self.mask is None else jnp.where(self.mask, x, 0)

    def total(self, x: Any) -> Any:
        return jnp.sum(self.masked(x), self.axes, keepdims=True)

    def count(self, x: Any) -> Any:
        if self.mask is None:
            count = jnp.asarray(math.prod(x.shape[axis] for axis in self.axes), int)
        else:
            count = jnp.sum(self.mask.astype(int), self.axes, keepdims=True)
        return count.astype(jnp.finfo(x.dtype).dtype)


def reduction(formula: Any, axes: tuple[int, ...], masked: bool, *options: Any) -> Formula:
    """`formula(terms, *numbers, *options)`. If `masked`, the first operand is the mask."""
    traits = Traits(indices=int(masked), linear=formula in (total, mean, running_total))
    return Formula(_reduced, traits, formula=formula, axes=axes, masked=masked, options=options)


def _reduced(*operands: Any, formula: Any, axes: Any, masked: bool, options: Any) -> jax.Array:
    return formula(Terms(axes, operands[0] if masked else None), *operands[masked:], *options)


def total(terms: Terms, x: Any, initial: Any = None) -> Any:
    if initial is None:
        return terms.total(x)
    # As one more term, so that an exact sum stays exact.
    dtype = x.dtype if x.dtype.kind == "c" else initial.dtype
    kept = [n for i, n in enumerate(x.shape) if i not in terms.axes]
    rows = jnp.moveaxis(terms.masked(x), terms.axes, range(-len(terms.axes), 0))
    rows = rows.reshape(*kept, math.prod(x.shape[axis] for axis in terms.axes)).astype(dtype)
    return jnp.concatenate([rows, jnp.broadcast_to(initial.astype(dtype), (*kept, 1))], -1).sum(-1)


def running_total(terms: Terms, x: Any) -> Any:
    return lax.cumsum(terms.masked(x), terms.axes[0])


def mean(terms: Terms, x: Any) -> Any:
    return divide(terms.total(x), terms.count(x))


def weighted_mean(terms: Terms, x: Any, weights: Any) -> Any:
    dtype = x.dtype if x.dtype.kind == "c" else weights.dtype
    top, bottom = terms.total(x.astype(dtype) * weights.astype(dtype)), terms.total(weights)
    return top / bottom if weights.dtype.kind == "c" else divide(top, bottom)


def histogram(cells: Any, weights: Any, *edges: Any, density: bool) -> Any:
    """From each point's cell in row-major order, its weight, and each axis's edges."""
    shape = tuple(ends.size - 1 for ends in edges)
    counts = jax.ops.segment_sum(weights, cells, math.prod(shape)).reshape(shape)
    if not density:
        return counts
    volumes = counts.sum()
    for axis, ends in enumerate(edges):
        volumes *= lax.broadcast_in_dim(ends[1:] - ends[:-1], shape, [axis])
    return counts / volumes


def variance(terms: Terms, x: Any, ddof: Any, centre: Any = None) -> Any:
    """Two passes. NaN where no degree of freedom is left."""
    x = terms.masked(x)
    centres = (
        [None] * 2
        if centre is None
        else real_parts(terms.masked(jnp.broadcast_arrays(centre, x)[0].astype(x.dtype)))
    )
    squares = _add(
        _squares(terms.axes, c is None, terms.mask, part if c is None else part - c)
        for part, c in zip(real_parts(x), centres, strict=False)
    )
    freedom = terms.count(x) - ddof
    return jnp.where(freedom > 0, divide(squares, jnp.where(freedom > 0, freedom, 1)), jnp.nan)


def _deviations(axes: tuple[int, ...], about_mean: bool, mask: Any, x: Any, sign: int = 1) -> Any:
    """With the other sign, XLA does not store the deviations for the sake of a second use."""
    if not about_mean:
        return x
    centre = (terms := Terms(axes, mask)).masked(mean(terms, x))
    return x - centre if sign > 0 else centre - x


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _squares(axes: tuple[int, ...], about_mean: bool, mask: Any, x: Any) -> Any:
    """The sum of squares of real numbers that are 0 outside the mask, or of their deviations."""
    bases = _deviations(axes, about_mean, mask, x, -1)
    return jnp.sum(bases * bases, axes, keepdims=True)


@_squares.defjvp
def _squares_jvp(axes: tuple[int, ...], about_mean: bool, primals: Any, tangents: Any) -> Any:
    """Deviations add up to zero, so the mean's own tangent drops out."""
    tangent = jnp.sum(_deviations(axes, about_mean, *primals) * tangents[1], axes, keepdims=True)
    return _squares(axes, about_mean, *primals), 2 * tangent


def deviation(terms: Terms, *operands: Any) -> Any:
    return _flat_at_zero(jnp.sqrt, variance(terms, *operands))


def norm_1(terms: Terms, x: Any) -> Any:
    if x.dtype.kind != "c":
        return _powers(terms.axes, 1, x)
    return _sharp_at_zero(terms, x, _powers(terms.axes, 1, _modulus(x)))


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _powers(axes: tuple[int, ...], p: int, x: Any) -> Any:
    """The sum of |x|^p, for real x."""
    return jnp.sum(functools.reduce(operator.mul, [jnp.abs(x)] * p), axes, keepdims=True)


@_powers.defjvp
def _powers_jvp(axes: tuple[int, ...], p: int, primals: Any, tangents: Any) -> Any:
    """A zero has JAX's slope of 1 in the 1-norm, unless the whole norm is zero."""
    (x,) = primals
    if p == 1:
        slope = jnp.any(x != 0, axes, keepdims=True).astype(x.dtype)
        tangent = jnp.sum(jnp.where(x >= 0, slope, -slope) * tangents[0], axes, keepdims=True)
    else:
        slopes = functools.reduce(operator.mul, [jnp.abs(x)] * (p - 2), x)
        tangent = p * jnp.sum(slopes * tangents[0], axes, keepdims=True)
    return _powers(axes, p, x), tangent


def norm_2(terms: Terms, x: Any) -> Any:
    squares = _add(_squares(terms.axes, False, None, part) for part in real_parts(x))
    return _flat_at_zero(jnp.sqrt, squares)


def norm_p(terms: Terms, x: Any, p: float, has_extra_range: bool) -> Any:
    return _sharp_at_zero(terms, x, _norm_p(terms, x, p, has_extra_range))


def _sharp_at_zero(terms: Terms, x: Any, norm: Any) -> Any:
    """The norm of `x`, with a second derivative that is NaN where it is 0."""
    return norm + without_curvature(norm == 0, terms.total(_add(real_parts(x))))


def _norm_p(terms: Terms, x: Any, p: float, has_extra_range: bool) -> Any:
    """Relative to the modulus that dominates, wherever a power could leave the range."""
    sizes = _modulus(x)
    if any(x.shape[axis] == 0 for axis in terms.axes):
        return terms.total(sizes) + (0 if p > 0 else jnp.inf)
    if p < 0:  # a zero makes the norm zero
        has_zero = jnp.any(sizes == 0, terms.axes, keepdims=True)
        inverses = divide(jnp.ones_like(sizes), jnp.where(sizes == 0, 1, sizes))
        inverse = _norm_p(terms, inverses, -p, False)
        return jnp.where(has_zero, 0, divide(jnp.ones_like(inverse), inverse))
    if p in _SMALL_ORDERS and has_extra_range:
        total = _powers(terms.axes, int(p), sizes if x.dtype.kind == "c" else x)
        return _root_of_order(p, total)
    scale = jnp.max(lax.stop_gradient(sizes), terms.axes, keepdims=True)
    scale = jnp.where((scale > 0) & jnp.isfinite(scale), scale, 1)
    ratio = divide(sizes, scale)
    if p in (1, 2, *_SMALL_ORDERS):
        total = terms.total(ratio ** int(p))
    else:
        powers = _flat_at_zero(lambda r: jnp.exp(p * jnp.log(r)), ratio, p < 2)
        if p < 1:  # a zero among other elements has an infinite slope
            is_steep = (ratio == 0) & jnp.any(ratio != 0, terms.axes, keepdims=True)
            powers += with_slope(jnp.where(is_steep, jnp.inf, 0), jnp.where(is_steep, ratio, 0))
        total = terms.total(powers)
    return scale * _root_of_order(p, total)


def _root_of_order(p: float, x: Any) -> Any:
    return _flat_at_zero(lambda x: jnp.exp(jnp.log(x) / p), x, False)


def _flat_at_zero(fun: Callable[[Any], Any], x: Any, is_sharp: bool = True) -> Any:
    """`fun(x)`, with the value 0 and the slope 0 at 0. If it `is_sharp`, the curvature is NaN."""
    zero = without_curvature(x == 0, x) if is_sharp else 0
    return jnp.where(x == 0, zero, fun(jnp.where(x == 0, 1, x)))


def _add(terms: Iterable[Any]) -> Any:
    return functools.reduce(operator.add, terms)


def _modulus(x: Any) -> Any:
    if x.dtype.kind != "c":
        return jnp.abs(x)
    return _flat_at_zero(jnp.sqrt, _add(part * part for part in real_parts(x)), False)
