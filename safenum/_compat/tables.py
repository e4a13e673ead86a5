"""JAX's cache of the NumPy arrays that it has converted.

From JAX 0.10, a float64 table that was traced with x64 off comes in float32 with x64 on too, for as
long as any program holds that conversion. The cache has a weak reference to each table and to each
conversion, and those are the only way back from one to the other.
"""

from __future__ import annotations

import gc
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np

from safenum._compat.jaxprs import Program, opened


def is_a_cached_conversion(constant: Any) -> bool:
    """Whether JAX would hand this constant of a program out again, for a table that still lives."""
    is_converted = isinstance(constant, np.ndarray) and hasattr(constant, "weak_type")
    return is_converted and weakref.getweakrefcount(constant) > 0


def tables_behind(conversions: Iterable[np.ndarray]) -> dict[int, np.ndarray]:
    """The table of each, by the conversion's `id`. `gc.freeze` hides those from before it."""
    shapes = {id(x): x.shape for x in conversions}
    if not shapes:
        return {}
    referents: list[Any] = [x() for x in gc.get_objects() if type(x) is weakref.ref]
    arrays = (x for x in referents if issubclass(type(x), np.ndarray))
    tables = (x for x in arrays if x.dtype.kind in "fc" and x.shape in shapes.values())
    return {key: table for table in tables if (key := id(_conversion(table))) in shapes}


def traced_once(fun: Callable[..., Any], avals: Iterable[Any]) -> Program:
    """JAX does not keep this trace. One that raised would keep its int64 tables, for all code."""
    errors: list[Exception] = []

    def run(*arrays: Any) -> Any:
        try:
            return fun(*arrays)
        except Exception as error:
            errors.append(error)

    program = jax.make_jaxpr(run)(*avals)
    if errors:
        raise errors.pop()
    return program


def _conversion(table: np.ndarray) -> Any:
    """None for an array that is a conversion itself, or of a kind that JAX refuses."""
    if hasattr(table, "weak_type"):
        return None
    try:
        jaxpr, constants = opened(jax.make_jaxpr(lambda: table)())
    except (TypeError, ValueError):
        return None
    return [*constants, getattr(jaxpr.outvars[0], "val", None)][0]
