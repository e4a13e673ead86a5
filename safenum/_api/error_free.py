"""Error-free transforms."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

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
    return _transform(_TWO_SUM, array_like(a), array_like(b))


@public("safenum", exact=True)
def fast_two_sum(a: ArrayLike, b: ArrayLike) -> ValueAndError:
    """`two_sum` for |a| >= |b|, in each part if complex. That condition is not checked."""
    return _transform(_FAST_TWO_SUM, array_like(a), array_like(b))


@public("safenum", exact=True)
def two_prod(a: ArrayLike, b: ArrayLike) -> ValueAndError:
    """The rounded product p and its error e, with p + e = a * b exactly, for real operands.

    Nothing overflows unless p does, and then e is 0. It is exact unless the error is finer than
    the least subnormal. The tangent of p is that of the product; that of e is 0.
    """
    return _transform(_TWO_PROD, array_like(a), array_like(b))


@public("safenum", exact=True)
def fma(a: ArrayLike, b: ArrayLike, c: ArrayLike) -> jax.Array:
    """a * b + c rounded once, for real operands, over the whole range with its subnormals.

    Examples:
        >>> import safenum
        >>> float(safenum.fma(1 + 2.0**-20, 1 - 2.0**-20, -1.0)) == -(2.0**-40)
        True
    """
    return _transform(_FMA, *(array_like(x) for x in (a, b, c)))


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


class _Transform(NamedTuple):
    exact: Callable[..., Any]  # of real operands
    plain: Callable[..., jax.Array]  # its tangent is that of the first result


def _sum_and_error(
    method: Callable[..., ValueAndError], a: jax.Array, b: jax.Array
) -> ValueAndError:
    s, e = method(pin(a), pin(b))
    return s, jnp.where(jnp.isfinite(s), e, 0)


_TWO_SUM = _Transform(partial(_sum_and_error, kernel.two_sum), jnp.add)
_FAST_TWO_SUM = _Transform(partial(_sum_and_error, kernel.fast_two_sum), jnp.add)
_TWO_PROD = _Transform(products.two_prod, jnp.multiply)
_FMA = _Transform(products.fma, lambda a, b, c: a * b + c)


@always_jit(static_argnums=0)
def _transform(transform: _Transform, *operands: jax.Array) -> Any:
    if transform.plain is not jnp.add and any(map(jnp.iscomplexobj, operands)):
        raise TypeError("it needs real operands. Apply it to the parts of a complex number.")
    return _exactly(transform, *promoted(*operands))


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _exactly(transform: _Transform, *operands: jax.Array) -> Any:
    if jnp.iscomplexobj(operands[0]):
        parts = (_exactly(transform, *map(part, operands)) for part in (lax.real, lax.imag))
        return jax.tree.map(lax.complex, *parts)
    return sealed(transform.exact, *operands)


@_exactly.defjvp
def _exactly_jvp(transform: _Transform, primals: Any, tangents: Any) -> Any:
    results, change = _exactly(transform, *primals), jax.jvp(transform.plain, primals, tangents)[1]
    return results, (change, jnp.zeros_like(results[1])) if isinstance(results, tuple) else change
