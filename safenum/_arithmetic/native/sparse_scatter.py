"""Scattering a few rows into a large table, as the gradient of a lookup does.

Rows that share an index are added up accurately in the place of one of them, and the others
become zero. A plain scatter of that is exact, so the table is never held in a wider type.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn

from safenum._arithmetic.native.arithmetic import as_written
from safenum._arithmetic.sums.groups import SCATTERS, scatter_options, spread
from safenum._compat.jaxprs import avals_of
from safenum._tracing.arithmetic import Rule
from safenum._tracing.kernel import Formula, Kernel, Traits

Accurately = Callable[[Kernel, Sequence[jax.Array]], jax.Array]

_MOST_ROWS = 2**24  # they are numbered in float32


def is_sparse(equation: JaxprEqn) -> bool:
    if equation.primitive.name not in SCATTERS:
        return False
    table, _, rows = (aval.size for aval in avals_of(equation.invars))
    numbers = equation.params["dimension_numbers"]
    in_whole_rows = set(numbers.scatter_dims_to_operand_dims) <= set(numbers.inserted_window_dims)
    is_static = isinstance(table, int) and isinstance(rows, int)
    return in_whole_rows and is_static and 0 < rows <= min(table // 2, _MOST_ROWS)


_MERGE = Formula(lambda at, rows: jax.ops.segment_sum(rows, at, len(rows)), Traits(indices=1))


def sparse_scatters(run_accurately: Accurately) -> dict[str, Rule]:
    """For a program whose only arithmetic is such a scatter, in the operands' own type."""

    def rule(equation: JaxprEqn, table: jax.Array, indices: jax.Array, rows: jax.Array) -> Any:
        if is_sparse(equation) and not equation.params["unique_indices"]:
            rows = _with_repeats_summed(
                run_accurately, table, indices, rows, scatter_options(equation)
            )
        return as_written(equation, table, indices, rows)

    return dict.fromkeys(SCATTERS, rule)


def _with_repeats_summed(
    run_accurately: Accurately,
    table: jax.Array,
    indices: jax.Array,
    rows: jax.Array,
    options: dict[str, Any],
) -> jax.Array:
    numbers = options["dimension_numbers"]
    indexed = (*numbers.inserted_window_dims, *getattr(numbers, "operand_batching_dims", ()))
    window = numbers.update_window_dims
    thin_rows = [1 if i in window else n for i, n in enumerate(rows.shape)]
    thin_table = [n if i in indexed else 1 for i, n in enumerate(table.shape)]
    count = math.prod(thin_rows)
    places = 1 + lax.iota(np.float32, count).reshape(thin_rows)
    chosen = lax.scatter(jnp.zeros(thin_table, np.float32), indices, places, **options)
    places = spread(chosen, indices, places, options).astype(np.int32).ravel() - 1
    last = range(rows.ndim - len(window), rows.ndim)
    in_order = jnp.moveaxis(rows, window, last)
    sums = run_accurately(_MERGE, (places, in_order.reshape(count, -1)))
    return jnp.moveaxis(sums.reshape(in_order.shape), last, window)
