"""The error of a floating-point product, exactly. It serves NumPy arrays and JAX's alike.

Dekker, "A floating-point technique for extending the available precision" (1971).
"""

from __future__ import annotations

import operator
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any, cast

import jax
import jax.numpy as jnp
from jax import lax

from safenum._compat.compiler import FMA, relaid
from safenum._compat.context import setting
from safenum._guards.pin import pin, unsigned_like

_may_fuse: ContextVar[bool] = ContextVar("may_fuse", default=True)


def without_fma() -> AbstractContextManager[None]:
    """What is traced inside takes the same steps on the versions of JAX that have none."""
    return setting(_may_fuse, False)


def has_fma(dtype: Any) -> bool:
    """A platform whose widest word is a float32 may have no fused multiply-add."""
    return FMA is not None and dtype == "float64" and _may_fuse.get()


def product_and_error(a: jax.Array, b: jax.Array) -> tuple[jax.Array, jax.Array]:
    """p = RN(a b) and a b - p, for pinned operands that are not near an end of the range."""
    p = pin(lax.mul(a, b))
    if has_fma(p.dtype):
        return p, cast(Any, FMA)(a, b, lax.neg(p))
    return p, product_error(a, b, p)


def product_error(a: Any, b: Any, p: Any) -> Any:
    """With one factor split to nearest, every partial product is exact, so FMA changes nothing."""
    low_bits = (jnp.finfo(a.dtype).nmant + 2) // 2
    a1, a2 = split(a, low_bits, to_nearest=True)
    b1, b2 = (a1, a2) if a is b else split(b, low_bits)
    return (a1 * b1 - p) + a1 * b2 + a2 * b1 + a2 * b2


def split(x: Any, low_bits: int, to_nearest: bool = False) -> tuple[Any, Any]:
    """A head without the low bits, and the rest. Veltkamp's multiplication could overflow."""
    bits = relaid(x).view(unsigned := unsigned_like(x.dtype))
    bits = bits + unsigned.type(2 ** (low_bits - 1)) if to_nearest else bits
    head = (bits & ~unsigned.type(2**low_bits - 1)).view(x.dtype)
    return head, x - head


def power_by_squaring(
    x: Any, n: int, times: Any = operator.mul, normalise: Any = lambda x: x
) -> Any:
    """For n > 0, in any arithmetic. Every few steps, a root is normalised before squaring."""
    if n == 1:
        return x
    root = power_by_squaring(x, n // 2, times, normalise)
    square = times(*[normalise(root) if n % 16 > 7 else root] * 2)
    return times(square, x) if n % 2 else square
