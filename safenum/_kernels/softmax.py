"""The softmax family, with the largest term kept out of the sum so that the tails count.

Blanchard, Higham and Higham, "Accurately computing the log-sum-exp and softmax functions" (IMA J.
Numer. Anal. 41, 2021). A masked entry is -inf here. `bits` is the width of the caller's type, or 0
at "fast". Where the kernel runs in that very width, it compensates for the errors that would grow.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from safenum._arithmetic import levels
from safenum._arithmetic.sums.lanes import materialize
from safenum._guards.pin import pin
from safenum._kernels.reductions import statistics
from safenum._numbers.divide import divide
from safenum._numbers.two_sum import bare_two_sum
from safenum._tracing.primitive import evaluate


class Rows(NamedTuple):
    axes: tuple[int, ...]
    bits: int

    def is_tight(self, x: Array) -> bool:
        return jnp.finfo(x.dtype).bits == self.bits

    def total(self, x: Array) -> Array:
        if not self.is_tight(x):
            return jnp.sum(x, self.axes, keepdims=True)
        kernel = statistics.reduction(statistics.total, self.axes, False)
        return evaluate(kernel, x, level=levels.TWICE, dtype=x.dtype)

    def largest(self, x: Array) -> Array:
        return jnp.max(x, self.axes, keepdims=True, initial=-jnp.inf)

    def exp(self, x: Array, top: Array) -> Array:
        """exp(x - top). A roundoff in that difference would be hundreds in the result."""
        if not self.is_tight(x):
            return jnp.exp(x - top)
        difference, error = bare_two_sum(pin(x), pin(-jnp.broadcast_to(top, x.shape)))
        power = jnp.exp(difference)
        # A larger error belongs to a power of 0, and could overflow in the gradient.
        return power + power * jnp.where(jnp.abs(error) < 1, error, 0)

    def excess(self, x: Array) -> tuple[Array, Array]:
        """The largest entry, and the sum of exp(x - largest), less 1."""
        top = self.largest(x)
        is_top = (x - top == 0) | (x == top)  # an infinite top too, so only a NaN gives NaN
        ties = jnp.sum(is_top.astype(x.dtype), self.axes, keepdims=True) - 1
        return top, self.total(jnp.where(is_top, 0, self.exp(x, top))) + ties


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def softmax(rows: Rows, x: Array) -> Array:
    top = rows.largest(x)
    powers = rows.exp(x, top)
    if rows.is_tight(x):
        return divide(powers, rows.total(powers))
    return jnp.exp((x - top) - jnp.log(rows.total(powers)))  # so that no wide array is stored


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def log_softmax(rows: Rows, x: Array) -> Array:
    top, excess = rows.excess(x)
    return (x - top) - materialize(jnp.where(jnp.isinf(top), jnp.nan, jnp.log1p(excess)))


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def logsumexp(rows: Rows, x: Array) -> Array:
    top, excess = rows.excess(x)
    return top + jnp.log1p(excess)  # across devices, a NaN reaches the sum but not the top


def _shares(rows: Rows, x: Array) -> Array:
    return jnp.where(x == -jnp.inf, 0, softmax(rows, x))


def _log_tangent(rows: Rows, x: Array, tangent: Array) -> Array:
    """t - sum(p t). If one entry has most of the weight, tangents count from its own."""
    shares, is_masked = _shares(rows, x), x == -jnp.inf
    leads = shares > 0.75
    moves = tangent - rows.total(jnp.where(leads, tangent, 0))
    moves = jnp.where(leads | is_masked, 0, moves)
    return jnp.where(is_masked, 0, moves - rows.total(shares * moves))


@softmax.defjvp
def _(rows: Rows, primals: Any, tangents: Any) -> Any:
    (x,), (tangent,) = primals, tangents
    return softmax(rows, x), _shares(rows, x) * _log_tangent(rows, x, tangent)


@log_softmax.defjvp
def _(rows: Rows, primals: Any, tangents: Any) -> Any:
    return log_softmax(rows, *primals), _log_tangent(rows, *primals, *tangents)


@logsumexp.defjvp
def _(rows: Rows, primals: Any, tangents: Any) -> Any:
    terms = jnp.where(primals[0] == -jnp.inf, 0, _shares(rows, *primals) * tangents[0])
    return logsumexp(rows, *primals), rows.total(terms)


def weighted_logsumexp(rows: Rows, x: Array, weights: Array) -> tuple[Array, Array]:
    """log |sum(weights exp(x))|, and the sign of that sum."""
    top = lax.stop_gradient(rows.largest(jnp.where(weights == 0, -jnp.inf, x)))
    shift = jnp.where(jnp.isinf(top), 0, top)
    is_left_out = (x == -jnp.inf) | ((weights == 0) & ~jnp.isfinite(jnp.exp(x - shift)))
    x, weights = jnp.where(is_left_out, shift, x), jnp.where(is_left_out, 0, weights)
    is_top = x == shift
    lead = rows.total(jnp.where(is_top, weights, 0))
    rest = rows.total(weights * jnp.where(is_top, jnp.expm1(x - shift), rows.exp(x, shift)))
    sign = jnp.sign(lead + rest)
    size, excess = sign * (lead + rest), (sign * lead - 1) + sign * rest
    is_near_one = jnp.abs(excess) < 0.5
    near = jnp.log1p(jnp.where(is_near_one, excess, 0))
    far = jnp.where(size == 0, -jnp.inf, jnp.log(jnp.where(size == 0, 1, size)))
    return shift + jnp.where(is_near_one, near, far), sign


def logsumexp_and_sign(
    a: Any, axis: Rows, b: Any = None, return_sign: bool = False, where: Any = None, **_: Any
) -> Any:
    a = a if where is None else jnp.where(where, a, -jnp.inf)
    if b is None:
        y = logsumexp(axis, a)
        return y, jnp.where(jnp.isnan(y), jnp.nan, (y > -jnp.inf).astype(y.dtype))
    y, sign = weighted_logsumexp(axis, *jnp.broadcast_arrays(a, b))
    return y if return_sign else jnp.where(sign < 0, jnp.nan, y), sign


def masked(
    x: Array, axis: Rows, of_rows: Callable[..., Array], fill: Any, where: Any = None, **_: Any
) -> Array:
    if where is None:
        return of_rows(axis, x)
    return jnp.where(where, of_rows(axis, jnp.where(where, x, -jnp.inf)), fill)


def standardize(x: Array, axes: tuple[int, ...], epsilon: Any, where: Any) -> Array:
    """An entry outside the mask has its value, and no derivative."""
    mask = None if where is None else jnp.broadcast_to(where, x.shape).astype(bool)
    is_empty = False if mask is None else ~mask.any(axes, keepdims=True)
    terms = statistics.Terms(axes, None if mask is None else mask | is_empty)
    inside = statistics.Terms(axes, mask).masked(x)
    centre = statistics.mean(terms, inside)
    scale = lax.rsqrt(statistics.variance(terms, inside, 0) + jnp.where(is_empty, 1, epsilon))
    if mask is None:
        return (x - centre) * scale
    outside = jnp.where(is_empty, jnp.nan, lax.stop_gradient((x - centre) * scale))
    return jnp.where(mask, (inside - centre) * scale, outside)
