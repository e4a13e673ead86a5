"""Which values are carried in a wider type, and which operations keep their own."""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn

from safenum._compat.source import frames_of
from safenum._guards.debugging import is_float
from safenum._tracing.dtypes import with_parts

AS_WRITTEN = "safenum_as_written"  # the name of a `jit`, which every transformation keeps

CALLBACKS = ("pure_callback", "io_callback", "debug_callback", "debug_print", "buffer_callback")

# They read a number's bits, or run code that is written for one type.
_BOUND_TO_A_TYPE = frozenset(
    (*CALLBACKS, "bitcast_convert_type", "nextafter", "rng_uniform", "ffi_call", "pallas_call")
) | {"call_exported", "call_tf", "custom_partitioning", "check"}
_JAXS_SAMPLERS = ("_src/random",)
_OUR_EXACT_WORK = (
    "_api/random/",
    "_api/rounding.py",
    "_api/quantization.py",
    "_api/error_free.py",
    "_api/double_word.py",
)


def is_bound_to_a_type(equation: JaxprEqn) -> bool:
    return equation.primitive.name in _BOUND_TO_A_TYPE


def stays_as_written(equation: JaxprEqn) -> bool:
    if is_bound_to_a_type(equation) or equation.params.get("name") == AS_WRITTEN:
        return True
    return any(frame.is_in(_JAXS_SAMPLERS, _OUR_EXACT_WORK) for frame in frames_of(equation))


def is_narrower(x: Any, dtype: np.dtype | None) -> bool:
    """Whether an array or its abstract value is to be widened. Floats of 8 bits are quantised."""
    return dtype is not None and is_float(x) and 16 <= jnp.finfo(x.dtype).bits < 8 * dtype.itemsize


def wide_type(x: Any, dtype: np.dtype | None) -> Any:
    return with_parts(x.dtype, dtype) if dtype is not None and is_narrower(x, dtype) else x.dtype


def widened(aval: Any, dtype: np.dtype | None) -> Any:
    return aval.update(dtype=wide_type(aval, dtype)) if is_narrower(aval, dtype) else aval
