"""The rules that pick one float type from another type."""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)


def working_type(dtype: DTypeLike) -> np.dtype:
    """float64 for numbers of 64 bits, or with parts of 64 bits, and otherwise float32."""
    dtype = np.dtype(dtype)
    return FLOAT64 if dtype.itemsize == (16 if dtype.kind == "c" else 8) else FLOAT32


def is_double(dtype: DTypeLike) -> bool:
    """Whether it is float64 or complex128."""
    return dtype in (np.float64, np.complex128)


def holds_doubles(aval: object) -> bool:
    """The same for an abstract value, which may have no dtype."""
    return is_double(getattr(aval, "dtype", FLOAT32))


def inexact_type(dtype: DTypeLike) -> np.dtype:
    """`dtype`, or the float type that JAX promotes an integer or a boolean to."""
    return np.dtype(dtype) if jnp.issubdtype(dtype, jnp.inexact) else working_type(dtype)


def with_parts(dtype: DTypeLike, real: DTypeLike) -> np.dtype:
    """`real`, or the complex type made of it if `dtype` is complex."""
    if jnp.issubdtype(dtype, jnp.complexfloating):
        return np.result_type(working_type(real), np.complex64)
    return np.dtype(real)


def retyped(aval: Any, real: DTypeLike) -> Any:
    """The abstract value with parts of that type. It keeps its sharding."""
    return aval.update(dtype=with_parts(aval.dtype, real), weak_type=False)
