"""The samplers of integers and counts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike, DTypeLike

from safenum._api.arguments import requested_dtype, single_key, static_shape
from safenum._api.random.sampling import (
    Requirement,
    Shape,
    bits_of,
    check_method,
    checked,
    elementwise,
    laid_out,
    parameter,
    requested_float,
    sample_shape,
    with_rank,
)
from safenum._arithmetic import levels
from safenum._compat.x64 import default_float
from safenum._guards.debugging import always_jit
from safenum._kernels.random import counts, discrete
from safenum._kernels.random.threefry import Words
from safenum._numbers.pair import Pair
from safenum._tracing.dtypes import working_type
from safenum._tracing.kernel import Formula, Traits
from safenum._tracing.primitive import evaluate
from safenum._tracing.sealed import sealed

__all__ = ["binomial", "geometric", "poisson", "randint"]


def randint(
    key: ArrayLike,
    shape: Sequence[int],
    minval: ArrayLike,
    maxval: ArrayLike,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> jax.Array:
    """Integers in [minval, maxval), each with a probability within a factor 1 +- 2^-32 of even.

    As in JAX, the bounds are clipped to the range of `dtype`, and an empty range gives `minval`.
    A Python bound that neither `dtype` nor the default integer can hold raises.
    """
    granted = requested_dtype(dtype, int)
    if not jnp.issubdtype(granted, jnp.integer):
        raise TypeError(f"dtype must be an integer dtype, got {granted}.")
    bounds = parameter("minval", minval), parameter("maxval", maxval)
    shape = sample_shape(static_shape(shape), *map(np.shape, bounds))
    for x in bounds:
        _check_bound(x, granted)
    low, high = (x if isinstance(x, jax.Array) else _clipped(x, granted) for x in bounds)
    return _randint(single_key(key), low, high, shape, granted, out_sharding)


def _check_bound(x: Any, dtype: np.dtype) -> None:
    """JAX clips no Python integer that its own integers cannot hold: it refuses it."""
    ranges = jnp.iinfo(dtype), jnp.iinfo(requested_dtype(int))
    if isinstance(x, int) and not any(info.min <= x <= info.max + 1 for info in ranges):
        raise OverflowError(
            f"the bound {x} is beyond the range of {dtype}. "
            "Ask for a wider dtype; int64 needs jax_enable_x64."
        )


def _clipped(x: Any, dtype: np.dtype) -> tuple[Any, Any]:
    """A bound clipped to `dtype`, in 32 or 64 bits, and whether it was above that range."""
    info = jnp.iinfo(dtype)
    word = np.dtype(f"{'int' if info.min else 'uint'}{max(info.bits, 32)}")
    if not isinstance(x, jax.Array):
        x = np.asarray(x)
        if x.dtype.kind not in "iu":  # as Python integers, which have any size
            x = np.asarray(np.frompyfunc(int, 1, 1)(x), object)
            return np.asarray(np.clip(x, info.min, info.max), word), np.asarray(x > info.max, bool)
    x = x if jnp.issubdtype(x.dtype, jnp.integer) else x.astype(int)
    own = jnp.iinfo(x.dtype)
    least, most = (
        np.array(end, x.dtype) for end in (max(info.min, own.min), min(info.max, own.max))
    )
    return x.clip(least, most).astype(word), x > most


@always_jit(static_argnums=(3, 4, 5))
def _randint(
    key: jax.Array, minval: Any, maxval: Any, shape: Shape, dtype: np.dtype, sharding: Any
) -> jax.Array:
    ends = [x if isinstance(x, tuple) else _clipped(x, dtype) for x in (minval, maxval)]
    (low, _), (high, is_beyond) = jax.tree.map(lambda x: with_rank(x, len(shape)), ends)
    last = jnp.where(is_beyond, high, jnp.where(high > low, high - 1, low))

    def sample(key: jax.Array, low: jax.Array, last: jax.Array) -> jax.Array:
        words = bits_of(key, shape, low.dtype.itemsize // 4)
        return discrete.integer(words, low, last).astype(dtype)

    return laid_out(sample, sharding, shape, last)(key, low, last)


def poisson(
    key: ArrayLike,
    lam: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    method: str = "exact",
    out_sharding: Any = None,
) -> jax.Array:
    """Poisson counts, at any rate. `method` is accepted as in JAX, and changes nothing.

    A rate whose counts `dtype` cannot hold raises. In a JAX array it gives the least integer for
    each such count, or the largest if unsigned.

    Examples:
        >>> import jax, safenum
        >>> x = safenum.random.poisson(jax.random.key(0), 1e8, (10**5,))
        >>> round(float((x - 10**8).var()) / 1e8, 1)
        1.0
    """
    check_method(method)
    granted = requested_dtype(dtype, int)
    rule = "lam must not be negative", lambda lam: lam >= 0
    _require_room(granted, lambda lam: lam + 5 * np.sqrt(np.abs(lam)), lam=lam)
    return _counted(counts.poisson, key, shape, granted, out_sharding, rule, lam=lam)


def binomial(
    key: ArrayLike,
    n: ArrayLike,
    p: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> jax.Array:
    """The number of successes in `n` trials. As in JAX, it is a float."""
    granted = requested_float(dtype)
    rule = (
        "n must not be negative, and p must lie in [0, 1]",
        lambda n, p: (n >= 0) & (p >= 0) & (p <= 1),
    )
    return _counted(counts.binomial, key, shape, granted, out_sharding, rule, n=n, p=p)


def geometric(
    key: ArrayLike,
    p: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
) -> jax.Array:
    """The number of trials up to and with the first success. It overflows as `poisson` does."""
    granted = requested_dtype(dtype, int)
    if not jnp.issubdtype(granted, jnp.integer):
        raise ValueError(f"dtype must be an integer dtype, got {granted}.")
    rule = "p must lie in (0, 1]", lambda p: (p > 0) & (p <= 1)
    _require_room(granted, lambda p: np.where(p > 0, -14 / np.log1p(-p), 0), p=p)
    return _counted(counts.geometric, key, shape, granted, out_sharding, rule, p=p)


def _require_room(dtype: np.dtype, rare_count: Callable[[Any], Any], **given: Any) -> None:
    """Refuse a Python or NumPy parameter if `dtype` cannot hold its one count in a million."""
    ((name, x),) = given.items()
    x = parameter(name, x)
    if isinstance(x, jax.Array) or not jnp.issubdtype(dtype, jnp.integer):
        return
    x, largest = np.asarray(x, np.float64), jnp.iinfo(dtype).max
    with np.errstate(all="ignore"):
        is_too_large = rare_count(x) > largest
    if is_too_large.any():
        raise ValueError(
            f"{name}={x[is_too_large][0]} gives counts above {largest}, which {dtype} cannot hold. "
            "Ask for a wider dtype; int64 needs jax_enable_x64."
        )


def _counted(
    function: Any,
    key: Any,
    shape: Any,
    dtype: np.dtype,
    sharding: Any,
    rule: Requirement,
    **parameters: Any,
) -> jax.Array:
    shape, arrays = checked(shape, rule, np.float64, parameters)
    pairs = [x if isinstance(x, jax.Array) else _on_host(x) for x in arrays]
    return _count(function, single_key(key), pairs, shape, dtype, sharding)


def _on_host(x: Any) -> Pair:
    """Two floats that keep a double's digits, with x64 off too."""
    x = np.asarray(x, np.float64)
    with np.errstate(all="ignore"):
        hi = x.astype(default_float())
        return Pair(hi, np.where(np.isfinite(hi), x - hi, 0).astype(hi.dtype))


@always_jit(static_argnums=(0, 3, 4, 5))
def _count(
    function: Any,
    key: jax.Array,
    parameters: list[Any],
    shape: Shape,
    dtype: np.dtype,
    sharding: Any,
) -> jax.Array:
    def sample(bits: Words, *words: jax.Array) -> jax.Array:
        kernel = Formula(function, Traits(indices=2), dtype=dtype)
        return evaluate(kernel, *bits, *words, level=levels.WIDEST_AS_WRITTEN, dtype=dtype)

    pairs = (
        x if isinstance(x, Pair) else sealed(_in_two, lax.stop_gradient(x)) for x in parameters
    )
    words = [word for pair in pairs for word in (pair.hi, pair.lo)]
    return elementwise(sample, key, shape, sharding, words)


def _in_two(x: jax.Array) -> Pair:
    return Pair.exactly(x, working_type(x.dtype)).dense()
