"""The discrete samplers of `safenum.random`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from safenum._api.arguments import array_like, negative_axis, single_key, static_int, static_shape
from safenum._api.random.counts import randint
from safenum._api.random.sampling import (
    Shape,
    bits_of,
    check_mode,
    elementwise,
    in_working_type,
    laid_out,
    parameter,
    require,
    sample_shape,
    with_rank,
)
from safenum._guards.debugging import always_jit
from safenum._kernels.random import discrete
from safenum._kernels.random.threefry import Words
from safenum._tracing.sealed import sealed

__all__ = ["bernoulli", "categorical", "choice"]


def bernoulli(
    key: ArrayLike,
    p: ArrayLike = 0.5,
    shape: Sequence[int] | None = None,
    mode: str | None = "low",
    *,
    out_sharding: Any = None,
) -> jax.Array:
    """True with a probability within 2^-65 of `p`, whatever its dtype.

    A `p` outside [0, 1] raises. In a JAX array it counts as the nearer end, and NaN counts as 0.
    """
    check_mode(mode)
    p = array_like(p)
    if not jnp.issubdtype(jnp.result_type(p), jnp.floating):
        raise TypeError(f"p must have a real float dtype, got {jnp.result_type(p)}.")
    require("p must lie in [0, 1]", lambda p: (p >= 0) & (p <= 1), np.float64, p=p)
    shape = sample_shape(shape, np.shape(p))
    chance = p if isinstance(p, jax.Array) else discrete.threshold(np.asarray(p, np.float64))
    return _bernoulli(single_key(key), chance, shape, out_sharding)


@always_jit(static_argnums=(2, 3))
def _bernoulli(key: jax.Array, chance: Any, shape: Shape, sharding: Any) -> jax.Array:
    """`chance` is an array of probabilities, or their threshold."""
    if not isinstance(chance, tuple):
        chance = sealed(discrete.threshold, in_working_type(jax.lax.stop_gradient(chance)))
    return elementwise(discrete.bernoulli, key, shape, sharding, chance)


def categorical(
    key: ArrayLike,
    logits: ArrayLike,
    axis: int = -1,
    shape: Sequence[int] | None = None,
    replace: bool = True,
    mode: str | None = None,
    *,
    out_sharding: Any = None,
) -> jax.Array:
    """Indices along `axis`, with probabilities softmax(logits). Memory is for draws plus logits.

    A logit of -Inf is never drawn. A draw that does not exist is -2^31: one from a row with a NaN,
    or with no class left to draw.
    """
    check_mode(mode)
    logits = jnp.asarray(array_like(logits))
    if not jnp.issubdtype(logits.dtype, jnp.floating):
        raise ValueError(f"logits must have a real float dtype, got {logits.dtype}.")
    axis = negative_axis(static_int("axis", axis), logits.ndim)
    batch = list(logits.shape)
    classes = batch.pop(axis)
    shape = sample_shape(shape, tuple(batch))
    _check_population(classes, math.prod(shape[: len(shape) - len(batch)]), replace)
    return _categorical(single_key(key), logits, axis, shape, bool(replace), out_sharding)


@always_jit(static_argnums=(2, 3, 4, 5))
def _categorical(
    key: jax.Array, logits: jax.Array, axis: int, shape: Shape, replace: bool, sharding: Any
) -> jax.Array:
    def sample(key: jax.Array, logits: jax.Array) -> jax.Array:
        if replace:
            return _with_replacement(key, shape, *sealed(discrete.shares_of_logits, logits))
        return _without_replacement(key, shape, logits)

    logits = in_working_type(jnp.moveaxis(jax.lax.stop_gradient(logits), axis, -1))
    return laid_out(sample, sharding, shape, jnp.zeros_like(logits).sum(-1))(key, logits)


def choice(
    key: ArrayLike,
    a: int | ArrayLike,
    shape: Sequence[int] = (),
    replace: bool = True,
    p: ArrayLike | None = None,
    axis: int = 0,
    mode: str | None = None,
) -> jax.Array:
    """Entries of `a` along `axis`, or of `range(a)`, with probabilities in proportion to `p`.

    A weight of zero is never drawn. Weights that are negative, not finite or too few raise. In a
    JAX array they give the index -2^31, and so what `jnp.take` fills in: NaN for a float `a`.
    Without `p`, entries are equally likely.
    """
    check_mode(mode)
    typed, a = single_key(key), array_like(a)
    if not isinstance(shape, Sequence):
        raise TypeError(f"shape must be a sequence, got {shape!r}.")
    shape = static_shape(shape)
    if np.ndim(a):
        axis = negative_axis(static_int("axis", axis), np.ndim(a))
        classes, entries = np.shape(a)[axis], a
    else:
        classes, entries, axis = static_int("a scalar a", a) if p is not None else int(a), None, -1
    count = math.prod(shape)
    if count == 0:
        before, after = np.shape(a)[:axis], np.shape(a)[axis:][1:]
        return jnp.zeros((*before, *shape, *after), jnp.result_type(a))
    _check_population(classes, count, replace)
    if p is None:
        return _evenly(typed, entries, classes, axis, shape, bool(replace))
    p = parameter("p", array_like(p))
    if np.shape(p) != (classes,):
        raise ValueError(f"p must have shape ({classes},) to match a, got {np.shape(p)}.")
    require(
        "weights must be finite and not negative",
        lambda p: (p >= 0) & (p < np.inf),
        np.float64,
        p=p,
    )
    needed = 1 if replace else count
    if isinstance(p, np.ndarray) and (found := np.count_nonzero(p)) < needed:
        raise ValueError(f"p needs at least {needed} positive weights, got {found}.")
    chances = p if isinstance(p, jax.Array) else _odds(np.asarray(p, np.float64), replace)
    return _choice(typed, entries, chances, axis, shape, bool(replace))


@always_jit(static_argnums=(2, 3, 4, 5))
def _evenly(
    key: jax.Array, entries: jax.Array | None, classes: Any, axis: int, shape: Shape, replace: bool
) -> jax.Array:
    if replace:
        index = randint(
            key, shape, 0, classes if isinstance(classes, int) else jnp.asarray(classes)
        )
    else:
        index = discrete.shuffled(bits_of(key, (classes,))[0])[: math.prod(shape)].reshape(shape)
    return index if entries is None else jnp.take(entries, index, axis, mode="clip")


def _odds(p: Any, replace: bool) -> tuple[Any, ...]:
    """What a draw needs of the weights: their shares, or without replacement their logarithms."""
    if replace:
        return discrete.shares(p)
    if isinstance(p, jax.Array):
        return (jnp.log(jnp.where(p < np.inf, p, np.nan)),)
    with np.errstate(divide="ignore"):
        return (np.log(p),)


@always_jit(static_argnums=(3, 4, 5))
def _choice(
    key: jax.Array, entries: jax.Array | None, p: Any, axis: int, shape: Shape, replace: bool
) -> jax.Array:
    """`p` is an array of weights, or their odds."""
    if not isinstance(p, tuple):
        p = sealed(partial(_odds, replace=replace), in_working_type(jax.lax.stop_gradient(p)))
    index = (_with_replacement if replace else _without_replacement)(key, shape, *p)
    return index.astype(int) if entries is None else jnp.take(entries, index, axis, mode="fill")


def _check_population(classes: Any, count: Any, replace: bool) -> None:
    if isinstance(classes, int) and classes <= 0:
        raise ValueError(f"there must be at least one class to draw, got {classes}.")
    if not replace and count > classes:
        raise ValueError(
            f"cannot draw {count} of {classes} classes without replacement. "
            "Draw fewer, or pass replace=True."
        )


def _with_replacement(key: jax.Array, shape: Shape, shares: Words, valid: jax.Array) -> jax.Array:
    weights = tuple(with_rank(word, len(shape) + 1) for word in shares)
    valid = with_rank(valid, len(shape))
    return sealed(discrete.with_replacement, bits_of(key, shape)[0], weights, valid).astype(int)


def _without_replacement(key: jax.Array, shape: Shape, logits: jax.Array) -> jax.Array:
    """The leading axes of `shape`, which `logits` lacks, hold each row's draws in order."""
    lead = len(shape) - (logits.ndim - 1)
    words = bits_of(key, (*shape[lead:], logits.shape[-1]))[0]
    order = sealed(
        partial(discrete.without_replacement, count=math.prod(shape[:lead])), words, logits
    )
    return jnp.moveaxis(order, -1, 0).reshape(shape)
