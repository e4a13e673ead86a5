"""Correctly rounded products of matrices. *Rows* are a[batch, i, k] and b[batch, j, k].

Such a result depends on no order of terms, so the backend's own float64 product may do the work.
"""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from safenum._arithmetic.sums import narrow_products
from safenum._arithmetic.sums.contractions import OF_ROWS, Layout, plain_dot
from safenum._arithmetic.sums.digits import carry_and_digit, length_bits
from safenum._arithmetic.sums.factors import Narrow
from safenum._compat.sharding import varying_with, zeros_like
from safenum._numbers.double_word import normalised
from safenum._numbers.fma import sum_to_odd
from safenum._numbers.formats.patterns import shifted
from safenum._numbers.scaling import Fields, fields_of, power_of_two
from safenum._numbers.subnormals import round_with_subnormals
from safenum._numbers.two_sum import bare_two_sum
from safenum._tracing.dtypes import FLOAT64
from safenum._tracing.target import Target

_FAR = 300  # bits. What lies so far below a digit only breaks ties


def contracted(
    layout: Layout, a: jax.Array, b: jax.Array, dtype: np.dtype, target: Target
) -> jax.Array:
    """A `dot_general` of floats. An exact zero is +0, and subnormals count."""
    if 0 in (*a.shape, *b.shape):
        return jnp.zeros(layout.result_shape, dtype)
    if dtype.kind != "c" and FLOAT64 not in (a.dtype, b.dtype, dtype):
        return narrow_products.product(layout, a, b, Narrow(dtype, keeps_subnormals=True), target)
    a, b = layout.as_rows(0, a), layout.as_rows(1, b)
    if dtype.kind != "c":
        return of_doubles(a, b, dtype).reshape(layout.result_shape)
    left, real = jnp.concatenate([a.real, a.imag], 2), jnp.finfo(dtype).dtype
    rights = [jnp.concatenate(parts, 2) for parts in ([b.real, -b.imag], [b.imag, b.real])]
    of_rows = Layout.of(left, rights[0], OF_ROWS)
    parts = (contracted(of_rows, left, right, real, target) for right in rights)
    return lax.complex(*parts).reshape(layout.result_shape)


def of_doubles(a: jax.Array, b: jax.Array, dtype: np.dtype) -> jax.Array:
    """Of rows. The signs of the finite entries are enough to say where Inf and NaN go."""
    signs = (jnp.where(jnp.isfinite(x), jnp.sign(x), x).astype(np.float32) for x in (a, b))
    special = plain_dot(*signs)
    return jnp.where(jnp.isfinite(special), by_digits(a, b, dtype), special.astype(dtype))


def by_digits(a: jax.Array, b: jax.Array, dtype: np.dtype, less: Any = None) -> jax.Array:
    """The exact product of the finite entries, rounded once.

    The rows are cut into slices of so few bits that their products are exact (Ozaki, Ogita, Oishi
    and Rump, 2012). Those of one weight are a digit's column, and are added from the lowest up,
    with a carry. `less` is subtracted: it must be that product, rounded.
    """
    width = (53 - length_bits(a.shape[2])) // 2
    (a_top, a_count), (b_top, b_count) = _slices(a, width), _slices(b, width)
    top, last = a_top + b_top.swapaxes(1, 2), a_count + b_count - 2

    def digits(x: jax.Array, position: jax.Array) -> jax.Array:
        term = _fields(x)
        digit = (shifted(term.significand, position - term.exponent) % 2**width).astype(np.int32)
        return jnp.where(term.negative, -digit, digit)

    def step(count: jax.Array, state: Any) -> Any:
        (carry, hi, lo, latest), place = state, last - count

        def add(i: jax.Array, total: jax.Array) -> jax.Array:
            slices = digits(a, a_top - width * (i + 1)), digits(b, b_top - width * (place - i + 1))
            return total + plain_dot(*(x.astype(FLOAT64) for x in slices)).astype(np.int64)

        span = jnp.maximum(place - b_count + 1, 0), jnp.minimum(place + 1, a_count)
        total = lax.fori_loop(*span, add, carry)
        total -= 0 if less is None else digits(less, top - width * (place + 2)).astype(np.int64)
        carry, digit = carry_and_digit(total, width)
        scale = power_of_two(-jnp.clip(width * (latest - place), 0, _FAR), FLOAT64)
        head, rest = bare_two_sum(digit.astype(FLOAT64), hi * scale)
        new = head, sum_to_odd(rest, lo * scale), place
        return carry, *(
            jnp.where(digit != 0, *both) for both in zip(new, (hi, lo, latest), strict=True)
        )

    start = tuple(zeros_like(top, dtype) for dtype in (np.int64, FLOAT64, FLOAT64, np.int32))
    steps = last + 5 + length_bits(a.shape[2]) // width  # the last ones only pass the carry on
    _, hi, lo, latest = lax.fori_loop(varying_with(top, jnp.int32(0)), steps, step, start)
    exponent = (top - width * (latest + 2)).astype(FLOAT64)
    return round_with_subnormals(normalised(hi, lo).times_two_to(exponent), dtype)


def _fields(x: jax.Array) -> Fields:
    negative, significand, exponent = fields_of(
        x, np.dtype(np.uint64 if x.itemsize == 8 else np.uint32)
    )
    return Fields(negative, jnp.where(jnp.isfinite(x), significand, 0), exponent.astype(np.int32))


def _slices(x: jax.Array, width: int) -> tuple[jax.Array, jax.Array]:
    """The exponent above each row's bits, and how many slices reach the lowest bit of any row."""
    _, significand, exponent = _fields(x)
    length = 8 * significand.itemsize - lax.clz(significand).astype(np.int32)
    zeros = lax.population_count(~significand & (significand - 1)).astype(np.int32)
    top = jnp.where(significand == 0, -(2**12), exponent + length).max(2, keepdims=True)
    return top, -(-jnp.where(significand == 0, 0, top - exponent - zeros).max() // width)
