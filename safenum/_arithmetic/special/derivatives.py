"""A record's formula as a program that gives its derivatives of any orders."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from safenum._arithmetic.special.duals import Dual
from safenum._arithmetic.special.precision import Precision
from safenum._compat.compiler import barrier
from safenum._compat.jaxprs import Program, any_promotion, trace
from safenum._compat.x64 import x64
from safenum._numbers.tables import for_pairs
from safenum._tracing.dtypes import FLOAT64

# Each lists the operands, in order, in which the function is differentiated. () is its value.
Orders = tuple[tuple[int, ...], ...]


def _derivatives(
    p: Precision, formula: Callable[..., Dual], orders: Orders, *xs: Array
) -> list[Array]:
    """The first come from dual numbers, and higher ones from JAX's forward mode on those."""
    if max(map(len, orders)) < 2:
        seeds = [Dual(x, {i: jnp.ones_like(x)} if (i,) in orders else {}) for i, x in enumerate(xs)]
        y, zero = formula(p, *seeds), jnp.zeros_like(xs[0])
        results = (y.slopes.get(order[0], zero) if order else y.value for order in orders)
        return [jnp.broadcast_to(x, zero.shape).astype(zero.dtype) for x in results]
    lower = tuple(sorted({order[:-1] if order[1:] else order for order in orders}))
    moved = sorted({order[-1] for order in orders if order[1:]})
    rows = [jnp.stack([x] * len(moved)) for x in xs]  # one for each direction

    def inner(*changed: Array) -> list[Array]:
        operands = dict(enumerate(rows)) | dict(zip(moved, changed, strict=True))
        return _derivatives(p._replace(stores=False), formula, lower, *operands.values())

    units = [jnp.stack([jnp.full_like(xs[i], i == j) for j in moved]) for i in moved]
    values, changes = (
        dict(zip(lower, ys, strict=True)) for ys in jax.jvp(inner, [rows[i] for i in moved], units)
    )
    return [changes[o[:-1]][moved.index(o[-1])] if o[1:] else values[o][0] for o in orders]


def program(
    p: Precision, formula: Callable[..., Dual], orders: Orders, avals: Sequence[Any], in_pairs: bool
) -> Program:
    """For operands in words. The barrier hides which are constants or broadcast scalars.

    XLA would move those through the formula by one step in each pass, give up, and log an error.
    """
    with for_pairs(in_pairs), x64(p.word == FLOAT64), any_promotion():
        words = (aval.update(dtype=p.word, weak_type=False) for aval in avals)
        return trace(lambda *xs: _derivatives(p, formula, orders, *barrier(xs)), *words)
