"""Single operations with subnormals as zeros, and with one NaN.

The CPU flushes subnormals, but not while it folds constants, and a GPU keeps them. So it is done
here.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn

from safenum._arithmetic.reproducible.pinned import converted
from safenum._guards.debugging import is_float
from safenum._guards.pin import cast, pin, sign_bit, to_bits, unsigned_like
from safenum._numbers.complex import by_parts
from safenum._numbers.divide import divide, square_root
from safenum._tracing.dtypes import working_type


def flushed(x: Array, is_zero: Any = False, is_negative: Any = None) -> Array:
    """With zeros for its subnormals, and where `is_zero`. It stops the same rewrites as `pin`."""
    if x.dtype.kind == "c":
        return by_parts(flushed, x)
    if not is_float(x) or (info := jnp.finfo(x.dtype)).bits < 16:
        return x
    bits, sign = to_bits(x), np.array(2 ** (info.bits - 1), f"uint{info.bits}")
    least = 1 if x.dtype == np.float16 else 2**info.nmant  # its subnormals are normal float32s
    zero = bits & sign if is_negative is None else is_negative.astype(bits.dtype) * sign
    is_zero |= bits & ~sign < least
    return lax.select(
        is_zero, lax.bitcast_convert_type(jnp.broadcast_to(zero, x.shape), x.dtype), x
    )


def with_one_nan(y: Any) -> Any:
    """The sign and the payload of a NaN depend on the processor, and on the order of operands."""
    if is_float(y) and y.dtype.kind == "c":
        return by_parts(with_one_nan, y)
    if not is_float(y) or jnp.finfo(y.dtype).bits < 8:
        return y
    nan = np.array(np.nan, y.dtype).view(unsigned_like(y.dtype))
    return lax.bitcast_convert_type(jnp.where(y != y, nan, to_bits(y)), y.dtype)


def flushed_basic(name: str, dtype: np.dtype, operands: Sequence[Array]) -> Array:
    """For 16 bits and fewer, in float32. With so many more bits, rounding twice does no harm."""
    word = working_type(dtype)
    x, y = (z.astype(word) for z in (operands[0], operands[-1]))
    tiny = float(jnp.finfo(word).tiny)
    # Just below the least normal number, x86 rounds and then flushes, as this does. ARM flushes
    # first, and gradual underflow rounds up from further away.
    if name in ("mul", "square"):
        size = abs(larger := pin(pin(4 * x) * y))
        z = flushed(jnp.where(size == 4 * tiny, larger * 0.25, x * y), size < 4 * tiny)
    elif name == "div":
        z = flushed(divide(x, y), abs(x) < abs(y) * tiny)
    elif name == "sqrt":
        z = square_root(x)
    else:  # XLA drops the addition of a constant 0, and so would keep a -0
        y = -y if name == "sub" else y
        z = flushed(x + y, False, (x < -y) | (sign_bit(x) & sign_bit(y)))
    return cast(z, dtype)


def negated(_: JaxprEqn, x: Array) -> Array:
    """A GPU's own negation need not change the sign of a NaN."""
    if (bits := jnp.finfo(x.dtype).bits) < 16:
        return -x
    return lax.bitcast_convert_type(to_bits(x) ^ np.array(2 ** (bits - 1), f"uint{bits}"), x.dtype)


def flushed_cast(x: Array, dtype: np.dtype) -> Array:
    """It gives 0 for what is below the normal numbers of `dtype`."""
    if x.dtype.kind == dtype.kind == "c":
        return lax.complex(
            *(flushed_cast(part, jnp.finfo(dtype).dtype) for part in (x.real, x.imag))
        )
    y = converted(x, dtype)
    if not (is_float(x) and is_float(y)) or dtype.itemsize == 1 or dtype == np.float16:
        return y
    is_wider = jnp.finfo(x.dtype).bits > jnp.finfo(dtype).bits
    return flushed(y, is_wider and abs(x.real) < float(jnp.finfo(dtype).tiny))
