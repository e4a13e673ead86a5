"""Error-free transforms."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from safenum._api.arguments import array_like
from safenum._api.public import public
from safenum._compat.sharding import aval_of
from safenum._guards.debugging import always_jit
from safenum._guards.pin import cast, pin
from safenum._numbers import fma as products, two_sum as kernel
from safenum._tracing.sealed import sealed

ValueAndError = tuple[jax.Array, jax.Array]


@public("safenum", exact=True)
def two_sum(a: ArrayLike, b: ArrayLike) -> ValueAndError:
    """The rounded sum s and its error e, with s + e = a + b exactly, under `jit` too.

    The operands promote and broadcast as in `a + b`. Complex ones go part by part. It is exact
    up to the largest finite numbers, unless the backend flushes subnormals and a, b, s or e is
    one. Where s is Inf or NaN, e is 0. The tangent of s is that of the sum; that of e is 0.

    Examples:
        >>> import jax.numpy as jnp, safenum
        >>> s, e = safenum.two_sum(jnp.bfloat16(256), jnp.bfloat16(0.75))
        >>> float(s), float(e)
        (256.0, 0.75)
    """
    return _sum(array_like(a), array_like(b), kernel.two_sum)


@public("safenum", exact=True)
def fast_two_sum(a: ArrayLike, b: ArrayLike) -> ValueAndError:
    """`two_sum` for |a| >= |b|, in each part if complex. That condition is not checked."""
    return _sum(array_like(a), array_like(b), kernel.fast_two_sum)


def promoted(*operands: jax.Array) -> list[jax.Array]:
    """The operands in the inexact dtype of their sum."""
    dtype = jnp.result_type(*operands)
    if not jnp.issubdtype(dtype, jnp.inexact) or dtype.itemsize == 1:
        raise TypeError(
            f"it needs floating-point operands of at least 16 bits, but they promote to "
            f"{dtype}. Cast one of them to a float type."
        )
    # A Python integer beside a Python float must leave the result weakly typed.
    floats = [x * 1.0 if aval_of(x).weak_type and x.dtype.kind == "i" else x for x in operands]
    return [cast(x, dtype) for x in floats]


@always_jit(static_argnums=2)
def _sum(a: jax.Array, b: jax.Array, method: Callable[..., ValueAndError]) -> ValueAndError:
    return _sum_and_error(method, *promoted(a, b))


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _sum_and_error(
    method: Callable[..., ValueAndError], a: jax.Array, b: jax.Array
) -> ValueAndError:
    if jnp.iscomplexobj(a):
        real = _sum_and_error(method, lax.real(a), lax.real(b))
        imag = _sum_and_error(method, lax.imag(a), lax.imag(b))
        return lax.complex(real[0], imag[0]), lax.complex(real[1], imag[1])

    def add(a: jax.Array, b: jax.Array) -> ValueAndError:
        s, e = method(pin(a), pin(b))
        return s, jnp.where(jnp.isfinite(s), e, 0)

    return sealed(add, a, b)


@_sum_and_error.defjvp
def _sum_jvp(
    method: Callable[..., ValueAndError], primals: Any, tangents: Any
) -> tuple[ValueAndError, ValueAndError]:
    s, e = _sum_and_error(method, *primals)
    return (s, e), (tangents[0] + tangents[1], jnp.zeros_like(e))


@public("safenum", exact=True)
def two_prod(a: ArrayLike, b: ArrayLike) -> ValueAndError:
    """The rounded product p and its error e, with p + e = a * b exactly, for real operands.

    Nothing overflows unless p does, and then e is 0. It is exact unless the error is finer than
    the least subnormal. The tangent of p is that of the product; that of e is 0.
    """
    return _two_prod(array_like(a), array_like(b))


@public("safenum", exact=True)
def fma(a: ArrayLike, b: ArrayLike, c: ArrayLike) -> jax.Array:
    """a * b + c rounded once, for real operands, over the whole range with its subnormals.

    Examples:
        >>> import safenum
        >>> float(safenum.fma(1 + 2.0**-20, 1 - 2.0**-20, -1.0)) == -(2.0**-40)
        True
    """
    return _fma(*(array_like(x) for x in (a, b, c)))


def _real(*operands: jax.Array) -> list[jax.Array]:
    if any(jnp.iscomplexobj(x) for x in operands):
        raise TypeError("it needs real operands. Apply it to the parts of a complex number.")
    return promoted(*operands)


@always_jit()
def _two_prod(a: jax.Array, b: jax.Array) -> ValueAndError:
    return _product_and_error(*_real(a, b))


@always_jit()
def _fma(a: jax.Array, b: jax.Array, c: jax.Array) -> jax.Array:
    return _fused(*_real(a, b, c))


_product_and_error = jax.custom_jvp(lambda a, b: sealed(products.two_prod, a, b))
_fused = jax.custom_jvp(lambda a, b, c: sealed(products.fma, a, b, c))


@_product_and_error.defjvp
def _product_jvp(primals: Any, tangents: Any) -> tuple[ValueAndError, ValueAndError]:
    p, e = _product_and_error(*primals)
    return (p, e), (jax.jvp(jnp.multiply, primals, tangents)[1], jnp.zeros_like(e))


@_fused.defjvp
def _fused_jvp(primals: Any, tangents: Any) -> ValueAndError:
    return _fused(*primals), jax.jvp(lambda a, b, c: a * b + c, primals, tangents)[1]
