"""Checks that every family makes, with the exception types that JAX uses."""

from __future__ import annotations

import operator
import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from safenum._compat.export import is_symbolic

_ARRAY_TYPES = (jax.Array, np.ndarray, np.generic, bool, int, float, complex)


def array_like(x: Any) -> Any:
    """`x` as something that `jit` takes for one array. Lists are refused, as in JAX."""
    if isinstance(x, _ARRAY_TYPES):
        return x
    if hasattr(x, "__jax_array__"):
        return x.__jax_array__()
    raise TypeError(
        f"it requires ndarray or scalar arguments, got {type(x)}. Convert it with jnp.asarray."
    )


def array_or_list(x: Any) -> Any:
    """`array_like`, where JAX takes a list or a tuple too."""
    return jnp.asarray(x) if isinstance(x, list | tuple) else array_like(x)


def each_array(arrays: Any) -> tuple[Any, ...]:
    return tuple(map(array_like, arrays))


def static_int(parameter: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError as error:
        raise TypeError(
            f"{parameter} must be an integer that is known at trace time, got {value!r}. "
            "Under jit, mark it static."
        ) from error


def static_whole(parameter: str, value: Any) -> int:
    """`static_int` where JAX takes a whole float too, such as a duration times a rate."""
    is_known = not isinstance(value, jax.core.Tracer) and isinstance(value, _ARRAY_TYPES)
    is_whole = is_known and np.ndim(value) == 0 and np.isrealobj(value) and value % 1 == 0
    return static_int(parameter, int(value) if is_whole else value)


def check_choice(parameter: str, value: Any, *choices: str | None) -> None:
    """The message leaves out a choice of None, which stands for the default."""
    if not isinstance(value, str | None) or value not in choices:
        *others, last = (f'"{choice}"' for choice in choices if choice is not None)
        listed = f"{', '.join(others)} or {last}"
        raise ValueError(f"invalid {parameter} {value!r}; it should be {listed}.")


def negative_axis(axis: int, ndim: int) -> int:
    """`axis` counted from the end, which stays right under `vmap`."""
    if not -ndim <= axis < ndim:
        raise ValueError(f"axis {axis} is out of bounds for an array of dimension {ndim}.")
    return axis % ndim - ndim


def named_dtype(dtype: Any) -> np.dtype:
    """The dtype that a spelling names. A Python type names JAX's default of its kind."""
    is_python = any(dtype is t for t in (int, float, complex))
    return np.dtype(jax.dtypes.canonicalize_dtype(dtype) if is_python else dtype)


def requested_dtype(dtype: Any, default: type = float) -> np.dtype:
    """The dtype that a caller gets by asking for `dtype`, with JAX's warning if it is narrower."""
    dtype = default if dtype is None else dtype
    granted = np.dtype(jax.dtypes.canonicalize_dtype(dtype))
    if granted != named_dtype(dtype):
        warnings.warn(
            f"safenum: dtype {np.dtype(dtype)} is not available and will be truncated to "
            f"{granted}. Set jax_enable_x64 to enable it.",
            stacklevel=4,
        )
    return granted


def single_key(key: Any) -> jax.Array:
    """A typed key, from a typed or a raw one."""
    if not isinstance(key, jax.Array | np.ndarray):
        raise TypeError(
            f"unexpected PRNG key type {type(key)}. Make a key with jax.random.key(seed)."
        )
    typed: Any = key
    if not jnp.issubdtype(key.dtype, jax.dtypes.prng_key):
        # key_data applies JAX's own checks and its jax_legacy_prng_key setting.
        typed = jax.random.wrap_key_data(jax.random.key_data(key))
    if typed.ndim:
        raise ValueError(
            f"it accepts a single key, but was given a key array of shape {typed.shape}. "
            "Use jax.vmap for batching."
        )
    return typed


def uint32_bits(bits: Any) -> Any:
    """Checked before any conversion, since JAX narrows uint64 silently while x64 is off."""
    bits = array_like(bits)
    dtype = getattr(bits, "dtype", type(bits).__name__)
    if isinstance(dtype, str) or dtype != np.uint32:
        raise TypeError(
            f"bits must be uint32, got {dtype}. Draw them with "
            "jax.random.bits(key, shape, jnp.uint32)."
        )
    return bits


def static_shape(shape: Any) -> tuple[Any, ...]:
    """A tuple of lengths, each an integer or, under export, symbolic."""
    lengths = tuple(
        n if is_symbolic(n) else static_int("each length in shape", n)
        for n in (shape if np.iterable(shape) else (shape,))
    )
    if any(isinstance(n, int) and n < 0 for n in lengths):
        raise TypeError(f"shape must have no negative length, got {lengths}.")
    return lengths


def static_ints(parameter: str, values: Any) -> tuple[int, ...] | None:
    """A tuple from one integer or several. None stays None."""
    if values is None:
        return None
    return tuple(static_int(parameter, v) for v in (values if np.iterable(values) else [values]))
