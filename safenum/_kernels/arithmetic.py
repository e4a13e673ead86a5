"""Moving operands into the arithmetic that a kernel runs in, and its result out again."""

from __future__ import annotations

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from safenum._guards.float64 import caller_has_float64
from safenum._guards.kernel import Kernel, with_parts
from safenum._guards.pin import convert
from safenum._kernels.pair import Pair


def in_working_precision(
    kernel: Kernel, operands: Sequence[jax.Array], dtype: np.dtype
) -> jax.Array:
    """Run in the result's precision, or float32 if that is narrower."""
    real = np.dtype(np.float64 if jnp.finfo(dtype).bits == 64 else np.float32)
    return in_precision(real, kernel, operands, dtype)


def in_precision(
    real: np.dtype, kernel: Kernel, operands: Sequence[jax.Array], dtype: np.dtype
) -> jax.Array:
    """Run in the float type `real`, and round to `dtype`."""
    numbers = (converted(x, real) for x in operands[kernel.verbatim :])
    return rounded(kernel(*operands[: kernel.verbatim], *numbers), dtype)


def converted(x: jax.Array, real: np.dtype) -> jax.Array:
    """`x` in `real`, or in the complex type made of it."""
    if x.dtype in (np.float32, np.complex64) and not caller_has_float64():
        # No cast can have made `x`, and a pin would keep this one out of the CPU's fast reductions.
        return x.astype(with_parts(x.dtype, real))
    return convert(x, with_parts(x.dtype, real))


def paired(x: jax.Array, real: np.dtype) -> Pair:
    """`x` exactly. An integer as wide as a word needs both of them."""
    if x.dtype.kind in "iu" and x.dtype.itemsize >= real.itemsize:
        low = x & 0xFFFF
        return Pair((x - low).astype(real)) + Pair(low.astype(real))
    return Pair(converted(x, real))


def rounded(result: jax.Array, dtype: np.dtype) -> jax.Array:
    """The cotangent of a real operand is the real part of a complex one."""
    return convert(result if dtype.kind == "c" else jnp.real(result), dtype)
