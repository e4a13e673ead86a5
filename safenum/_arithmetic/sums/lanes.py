"""Long reductions in the form that the CPU's compiler fuses and vectorises.

It stores the operand of a plain reduction, but fuses that of one over several arrays. That it
vectorises only across results, and only if it can unroll the loop over each result's terms.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from safenum._compat import tuning
from safenum._compat.sharding import zeros_like
from safenum._tracing.target import Target

T = TypeVar("T")
Arrays = tuple[jax.Array, ...]
_FAN_INS = [tuning.FAN_IN] * 2


def partly_reduced(
    words: Arrays,
    axes: tuple[int, ...],
    fan_in: int,
    reduce: Callable[[Arrays, tuple[int, ...]], Arrays],
    fewest: int = tuning.FEWEST_TERMS_IN_LANES,
) -> Arrays:
    """Fewer terms with the same reduction along `axes`, each made of up to `fan_in` of them."""
    shape, size = words[0].shape, words[0].size
    long = [a for a in sorted(axes) if isinstance(shape[a], int) and shape[a] > 2]
    if not long or (isinstance(size, int) and size < fewest):
        return words
    even = [(f, a) for f in range(fan_in, fan_in // 2, -1) for a in long if shape[a] % f == 0]
    axis = max(long, key=shape.__getitem__)
    fan_in, axis = even[0] if even else (min(fan_in, shape[axis]), axis)
    n, left_over = divmod(shape[axis], fan_in)
    lanes = math.gcd(n, tuning.MOST_LANES)
    lanes = n if lanes < tuning.FEWEST_LANES and axis == len(shape) - 1 else lanes

    def in_rows(word: jax.Array) -> jax.Array:
        word = lax.slice_in_dim(word, 0, n * fan_in, axis=axis)
        return word.reshape(*shape[:axis], n // lanes, fan_in, lanes, *shape[axis + 1 :])

    def whole(partial: jax.Array, word: jax.Array) -> jax.Array:
        partial, rest = (
            lax.collapse(partial, axis, axis + 2),
            lax.slice_in_dim(word, n * fan_in, None, axis=axis),
        )
        return lax.concatenate([partial, rest], axis) if left_over else partial

    return tuple(map(whole, reduce(tuple(map(in_rows, words)), (axis + 1,)), words))


def total(x: jax.Array, axes: tuple[int, ...], target: Target) -> jax.Array:
    """The plain sum of real numbers."""
    terms = reduce_with_dummy_operand(x, axes, lax.add) if target.is_cpu else x
    return jnp.sum(terms, axes, promote_integers=False)


def largest(x: jax.Array, axes: tuple[int, ...], target: Target) -> jax.Array:
    """The largest of numbers that are not negative."""
    terms = reduce_with_dummy_operand(x, axes, lax.max) if target.is_cpu else x
    return jnp.max(terms, axes, initial=0)


def reduced(
    words: Arrays, starts: Any, combine: Callable[[Arrays, Arrays], Arrays], axes: tuple[int, ...]
) -> Arrays:
    """`lax.reduce` with no call in its body, or the compiler crashes if the results are unused."""
    return lax.reduce(words, starts, jax.disable_jit()(combine), axes)


def together(operation: Any, words: Arrays, axes: tuple[int, ...], start: int = 0) -> Arrays:
    """One reduction of several arrays."""
    starts = tuple(np.array(start, word.dtype) for word in words)
    return lax.reduce(words, starts, lambda a, b: tuple(map(operation, a, b)), axes)


def reduce_with_dummy_operand(
    x: jax.Array, axes: tuple[int, ...], operation: Any, fan_ins: Any = _FAN_INS, start: int = 0
) -> jax.Array:
    """By reductions of `x` and a dummy, since only with two arrays does the CPU fuse operands."""
    words: Arrays = x, zeros_like(x, np.int8) + np.int8(start)
    for fan_in in fan_ins:
        words = partly_reduced(
            words, axes, fan_in, functools.partial(together, operation, start=start)
        )
    return x if words[0] is x else operation(words[0], words[1].astype(x.dtype))


def materialize(arrays: T) -> T:
    """A pytree of floats of one shape, computed in a single pass and kept in memory."""
    leaves, tree = jax.tree.flatten(arrays)
    twice = [lax.broadcast(x, (2,)) for x in jnp.broadcast_arrays(*leaves)]
    least = [np.array(-np.inf, x.dtype) for x in leaves]
    return jax.tree.unflatten(
        tree, lax.reduce(twice, least, lambda a, b: list(map(lax.max, a, b)), (0,))
    )
