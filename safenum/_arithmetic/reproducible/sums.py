"""Sums that are exact and rounded once, and reductions in a fixed order."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import JaxprEqn

from safenum._arithmetic.formulas.sparse import bcoo_terms
from safenum._arithmetic.sums import digits
from safenum._arithmetic.sums.contractions import Layout
from safenum._arithmetic.sums.exact import exact_sum
from safenum._arithmetic.sums.groups import (
    PSUMS,
    across_devices,
    scatter_names,
    scatter_options,
    scattered,
)
from safenum._compat import tuning
from safenum._compat.compiler import barrier, repeat
from safenum._compat.jaxprs import avals_of
from safenum._compat.sharding import zeros_like
from safenum._guards.debugging import is_float
from safenum._numbers.pair import Pair
from safenum._numbers.subnormals import read_with_subnormals, round_with_subnormals
from safenum._tracing.arithmetic import Rule
from safenum._tracing.dtypes import FLOAT64
from safenum._tracing.target import Target


def exactly(target: Target, equation: JaxprEqn, *operands: Array) -> Any:
    """One of the `EXACT_SUMS`, of real or complex numbers."""
    rule = partial(EXACT_SUMS[equation.primitive.name], target)
    if rule.func is _sparse_product or not any(map(jnp.iscomplexobj, operands)):
        return rule(equation, *operands)
    real, imag = (
        rule(equation, *(part(x) if jnp.iscomplexobj(x) else x for x in operands))
        for part in (lax.real, lax.imag)
    )
    return jax.tree.map(lax.complex, real, imag)


def _rounded(x: Array, groups: digits.Groups) -> Array:
    return round_with_subnormals(exact_sum(read_with_subnormals(x, FLOAT64), groups), x.dtype)


def _total(target: Target, equation: JaxprEqn, x: Array) -> Array:
    """A narrow sum of any length takes one pass on an accelerator, so that its host never waits."""
    axes = tuple(equation.params["axes"])
    groups = digits.along(axes, x.shape, target)._replace(axes=None if target.is_cpu else axes)
    return _rounded(x, groups) if 0 not in x.shape else x.sum(axes)


def _prefixes(_: Target, equation: JaxprEqn, x: Array) -> Array:
    """All prefixes of a row share one grid of digits, so Inf and NaN are added apart."""
    running = partial(lax.cumsum, axis=equation.params["axis"], reverse=equation.params["reverse"])

    def largest(exponents: Array) -> Array:
        return jnp.broadcast_to(exponents.max(equation.params["axis"], keepdims=True), x.shape)

    if 0 in x.shape:
        return x
    groups = digits.Groups(running, largest, lambda y: y, x.shape[equation.params["axis"]])
    special = running(jnp.where(jnp.isfinite(x), 0, x))
    return jnp.where(special == 0, _rounded(jnp.where(jnp.isfinite(x), x, 0), groups), special)


def _scattered(_: Target, equation: JaxprEqn, start: Array, indices: Array, x: Array) -> Array:
    """The elements of `start` are terms too."""
    if 0 in (*start.shape, *x.shape):
        return start
    own = scattered(start.astype(FLOAT64), indices, x.astype(FLOAT64), scatter_options(equation))

    def joined(start: Array, x: Array) -> Array:
        return jnp.concatenate([start.ravel(), x.ravel()])

    def gathered(of_updates: Any, combine: Any, z: Array) -> Array:
        updates = of_updates(z[start.size :].reshape(x.shape))
        return combine(z[: start.size].reshape(start.shape), updates)

    total, largest = partial(gathered, own.total, lax.add), partial(gathered, own.largest, lax.max)
    groups = digits.Groups(total, largest, lambda y: joined(y, own.spread(y)), own.size + 1)
    return _rounded(joined(start, -x if equation.primitive.name.endswith("sub") else x), groups)


def _sparse_product(_: Target, equation: JaxprEqn, *operands: Array) -> Array:
    """A product of two floats is exactly a pair with an exponent."""
    (result,) = avals_of(equation.outvars)
    if 0 in (n for x in (*operands[::2], result) for n in x.shape):
        return jnp.zeros(result.shape, result.dtype)
    a, b, rows = bcoo_terms(*operands, **equation.params)
    a, b = (x if is_float(x) else x.astype(result.dtype) for x in (a, b))

    def total(*products: tuple[Array, Array]) -> Array:
        a, b = map(jnp.concatenate, zip(*products, strict=True))
        x, y = (Pair.exactly(z, FLOAT64) for z in jnp.broadcast_arrays(a, b))
        terms = x.unit() * y.unit() if FLOAT64 in (a.dtype, b.dtype) else Pair(x.hi * y.hi)
        like = jnp.zeros(result.shape, FLOAT64).reshape(-1, b.shape[1])
        options = {
            "dimension_numbers": lax.ScatterDimensionNumbers((1,), (0,), (0,)),
            "mode": "drop",
        }
        groups = scattered(like, jnp.tile(rows, len(products))[:, None], terms.hi, options)
        sums = round_with_subnormals(exact_sum(terms, groups), jnp.finfo(result.dtype).dtype)
        return sums.reshape(result.shape)

    if result.dtype.kind != "c":
        return total((a, b))
    real = total((a.real, b.real), (-a.imag, b.imag))
    return lax.complex(real, total((a.real, b.imag), (a.imag, b.real)))


def _across_devices(_: Target, equation: JaxprEqn, *operands: Array) -> list[Array]:
    def summed(x: Array) -> Array:
        groups = across_devices(equation, x.shape)
        return _rounded(x, groups) if jnp.issubdtype(x.dtype, jnp.floating) else groups.total(x)

    return list(map(summed, operands))


EXACT_SUMS: dict[str, Rule] = {
    "reduce_sum": _total,
    "cumsum": _prefixes,
    "bcoo_dot_general": _sparse_product,
    **dict.fromkeys(scatter_names("add", "sub"), _scattered),
    **dict.fromkeys(PSUMS, _across_devices),
}


def in_a_tree(
    combine: Callable[..., Any], arrays: Sequence[Array], starts: Sequence[Any], axes: Sequence[int]
) -> list[Array]:
    """Neighbours are combined, then their results, and so on. So a padded end changes nothing."""
    kept = [n for axis, n in enumerate(arrays[0].shape) if axis not in axes]
    n = math.prod(arrays[0].shape[axis] for axis in axes)
    xs = [jnp.moveaxis(x, tuple(axes), range(len(axes))).reshape(n, *kept) for x in arrays]
    while n != 1:
        padding = [(0, n % 2 if n else 2, 0)] + [(0, 0, 0)] * len(kept)
        xs = [
            lax.pad(x, jnp.asarray(start, x.dtype), padding)
            for x, start in zip(xs, starts, strict=True)
        ]
        xs = jax.tree.leaves(combine(*(x[::2] for x in xs), *(x[1::2] for x in xs)))
        n = len(xs[0])
    return [x[0] for x in xs]


def sum_in_a_tree(x: Array, axes: Sequence[int], **_: Any) -> Array:
    """The bits of `in_a_tree`, with three levels in each pass over a long axis."""

    def of_eights(x: Array) -> Array:
        terms = [x.reshape(-1, 8, *x.shape[1:])[:, i] for i in range(8)]
        while len(terms) > 1:
            terms = list(map(lax.add, terms[::2], terms[1::2]))
        return barrier(terms[0])

    x = lax.collapse(jnp.moveaxis(x, tuple(axes), range(len(axes))), 0, len(axes))
    while (n := len(x)) > tuning.MOST_TERMS_LEVEL_BY_LEVEL and 0 not in x.shape:
        whole, rest = x[: n // 8 * 8], x[n // 8 * 8 :]  # a fused pad is not vectorised
        rest = jnp.pad(rest, [(0, -n % 8)] + [(0, 0)] * (x.ndim - 1))
        x = barrier(jnp.concatenate([of_eights(y) for y in (whole, rest) if len(y)]))
    return in_a_tree(lax.add, [x], [0], [0])[0]


def product_in_order(equation: JaxprEqn, a: Array, b: Array) -> Array:
    """A `dot_general`, for the inside of a factorisation. Zeros fill the first pass."""
    layout = Layout(equation)
    a, b = (jnp.moveaxis(layout.as_rows(i, x), 2, 0) for i, x in enumerate(barrier((a, b))))
    a, b, n = a[..., None], b[:, :, None], a.shape[0]
    if 1 in (a.shape[2], b.shape[3]):
        return sum_in_a_tree(a * b, [0]).reshape(layout.result_shape)
    # With one pass, XLA would drop the first addition, to 0, and so keep a -0.
    size = tuning.TERMS_IN_A_PASS if isinstance(n, int) and n > tuning.TERMS_IN_A_PASS else 1
    count, start = -(-n // size), zeros_like(a[0] * b[0])
    padding = [(-n % size, 0)] + [(0, 0)] * 3
    a, b = (jnp.pad(x, padding).reshape(count, size, *x.shape[1:]) for x in (a, b))

    def step(k: Array, total: Array) -> Array:
        return sum(map(lax.mul, *barrier((a[k], b[k]))), total)

    return repeat(count, step, start).reshape(layout.result_shape)
