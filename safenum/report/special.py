"""Special functions and distributions, in their tails and for large parameters."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

import safenum
from safenum import reference
from safenum._programs.scipy_calls import jaxs_function
from safenum.report.check import MAX_ULP, Check

# A function, its type, its arguments at a few points, and the one in which to differentiate.
_ROWS: list[Any] = [
    ("poisson.cdf", "float32", [[1e6, 9e4, 3], [1e6, 9.1e4, 20], 0], ()),
    ("gamma.logsf", "float64", [[800, 1e-9, 1.01e6], [2, 1.5, 1e6], 0, 1], ()),
    ("betainc", "float32", [[0.5, 40, 3e4], [2.5, 0.1, 1e4], [0.25, 0.5, 0.74]], (0,)),
    ("kv", "float32", [[0.3, 2.5, 60], [1e-3, 40, 30]], (0,)),
    ("hyp2f1", "float32", [[1, 0.5, -7.5], [2, 1.5, 9], [1.5, 2, 3.25], [-1.3, 0.99, 0.6]], ()),
]


def checks(_: np.random.Generator) -> Iterator[Check]:
    for name, dtype, arguments, order in _ROWS:
        operands = tuple(np.array(x, dtype) for x in np.broadcast_arrays(*arguments))
        stock, ours = (
            jax.vmap(jax.grad(fun, *order)) if fun and order else fun
            for fun in (jaxs_function(name), jaxs_function(name, safenum.scipy))
        )
        exact = functools.partial(reference.special, name, order=order)
        is_double = dtype == "float64"
        label = f"{name}'s slope in a parameter, {dtype}" if order else f"{name}, {dtype}"
        yield Check(label, MAX_ULP, 16 if is_double else 1, operands, exact, stock, ours, is_double)
