"""Which of ml_dtypes' types the installed JAX can work with."""

from __future__ import annotations

import functools

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np


@functools.cache
def can_hold(dtype: np.dtype) -> bool:
    """Found by trying: JAX 0.10 names the float6 types, yet its runtime rejects them."""
    if dtype.itemsize > 1:
        return True
    try:
        with jax.ensure_compile_time_eval():
            jnp.asarray(np.zeros(1, dtype))
    except (TypeError, RuntimeError):
        return False
    return True


@functools.cache
def can_read(dtype: np.dtype) -> bool:
    """On CPU, JAX 0.12 makes float6 arrays but fails to compile any use of one."""
    if ml_dtypes.finfo(dtype).bits != 6 or not can_hold(dtype):
        return can_hold(dtype)
    try:
        jax.jit(lambda x: x.astype(np.float32)).lower(np.zeros(1, dtype)).compile()
    except RuntimeError:
        return False
    return True
