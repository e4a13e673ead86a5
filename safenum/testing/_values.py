"""The oracle's values: floats are object arrays of mpmath numbers, and the rest plain arrays."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from safenum.reference._context import mp

# A rule takes an operation's operands by position and its parameters by name.
Rules = dict[str, Callable[..., Any]]


class Unsupported(Exception):
    """Raised by a rule that cannot do this case. The evaluator adds the operation and the line."""

    operation: str | None = None
    line: str | None = None


def is_float(dtype: Any) -> bool:
    """Whether it is a real or complex floating-point type."""
    return jnp.issubdtype(dtype, jnp.inexact)


def each(fun: Callable[..., Any], *arrays: Any) -> np.ndarray:
    """Apply a scalar function to broadcast arrays."""
    return np.asarray(np.frompyfunc(fun, len(arrays), 1)(*arrays), object)


def as_value(x: Any, dtype: Any) -> np.ndarray:
    """`x` as a value of type `dtype`. Nothing is rounded; a real type drops imaginary parts."""
    x = np.asarray(x)
    if not is_float(dtype):
        return x.astype(dtype, copy=False)
    if x.dtype != object and is_float(x.dtype):
        x = x.astype(np.complex128 if x.dtype.kind == "c" else np.float64)
    return each(_complex if np.dtype(dtype).kind == "c" else _real, x)


def _real(x: Any) -> Any:
    return x if type(x) is mp.mpf else mp.convert(x).real


def _complex(x: Any) -> Any:
    return x if type(x) is mp.mpc else mp.mpc(x)
