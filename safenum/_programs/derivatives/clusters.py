"""Moving the equal values of a decomposition apart, which makes it that of a nearby matrix."""

from __future__ import annotations

import enum
from collections.abc import Iterator
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from safenum._compat.sharding import zeros_like
from safenum._programs.derivatives.extrapolation import scattered
from safenum._programs.derivatives.marks import VALUES
from safenum._programs.stable_rules import WideValue


class Unit(enum.IntEnum):
    """What a step is measured in. A function must be smooth on that scale."""

    MATRIX = 0
    VALUE = 1  # as for `log` of small ones
    ONE = 2  # as for `exp` of a small matrix


class Move(NamedTuple):
    step: Array
    unit: Array  # of the step
    probe: Array  # from 1, in a run where the derivative's products are shaken
    seeds: Iterator[int]  # one for each product, or their shakes could cancel


def apart(
    name: str, matrix: Array, results: list[Array], move: Move, nearest: float, roundoff: float
) -> list[WideValue]:
    """The results of `eigh` or `svd`. Values within `nearest` of the largest's size are moved."""
    values, is_svd = results[VALUES[name]], name == "svd"
    size = abs(values).max(-1, keepdims=True, initial=0)
    size = jnp.where((size == 0) | ((move.unit == Unit.ONE) & (size < 1)), 1, size)
    own_size = abs(values)
    ranks = _ranks(values[..., ::-1] if is_svd else values, nearest * size, is_svd)
    ranks = ranks[..., ::-1] if is_svd else ranks
    if len(results) > 1:  # a value that is itself a rounding error has no size of its own
        vectors = results[1 - VALUES[name]][..., : values.shape[-1]]
        terms = (abs(vectors) * abs(matrix).max(-1, keepdims=True, initial=0)).sum(-2)
        own_size = jnp.where(own_size > 2**8 * roundoff * terms, own_size, jnp.nan)
    unit = jnp.where(move.unit == Unit.VALUE, own_size, size)
    based = _in_fixed_bases(name, results, unit * (roundoff**0.5 / 64), jnp.isnan(own_size))
    moves = ranks.astype(unit.dtype) * move.step.astype(unit.dtype) * unit
    moved = list(map(WideValue, based))  # a comparison must see these vectors, as for their signs
    moved[VALUES[name]] = WideValue(values + jnp.where(ranks > 0, moves, 0), unmoved=values)
    return moved


def _ranks(ascending: Array, nearest: Array, from_zero: bool) -> Array:
    """The place of each value in its cluster, from 1. It is 0 for a value that is alone."""
    lowest = zeros_like(ascending[..., :1]) - (0 if from_zero else jnp.inf)
    follows = ascending - jnp.concatenate([lowest, ascending[..., :-1]], -1) < nearest
    leads = jnp.concatenate([follows[..., 1:], zeros_like(follows[..., :1])], -1)
    start = lax.cummax(jnp.where(follows, 0, index(follows)), follows.ndim - 1)
    return jnp.where(follows | leads, index(follows) - start + 1, 0)


def _in_fixed_bases(name: str, results: list[Array], least: Array, is_noise: Array) -> list[Array]:
    """Rounding picks the vectors of values that differ by less, and would pick others each step.

    So those are made by Gram and Schmidt's process, from fixed vectors projected on their space.
    A lone singular value has vectors with signs that agree, unless it `is_noise`.
    """
    values = results[VALUES[name]]
    if len(results) == 1 or (name == "svd" and results[1].shape[-1] != results[2].shape[-2]):
        return list(results)
    is_same = abs(values[..., None, :] - values[..., None]) < least[..., None, :]
    is_diagonal = index(is_same) == index(is_same, -2)
    has_others = (is_same & ~is_diagonal).any(-2)
    is_zero = ((values < least) & (has_others | is_noise))[..., None, :] & (name == "svd")
    is_free = is_same & (is_zero | has_others[..., None, :])

    def turn(vectors: Array) -> Array:
        q, r = jnp.linalg.qr(
            jnp.where(
                is_free,
                _times(vectors.mT.conj(), scattered(vectors.shape[-2:], 0).astype(vectors.dtype)),
                is_diagonal,
            )
        )
        return q * jnp.where(r.real < 0, -1, 1).diagonal(0, -2, -1)[..., None, :]

    if name == "eigh":
        return [_times(results[0], turn(results[0])), values]
    left, right = results[1], results[2].mT.conj()
    of_left = turn(left)
    of_right = jnp.where(is_zero, turn(right), of_left)
    return [values, _times(left, of_left), _times(right, of_right).mT.conj()]


def _times(a: Array, b: Array) -> Array:
    return jnp.matmul(a, b, precision="highest")


def index(like: Array, axis: int = -1) -> Array:
    return zeros_like(like, np.int32) + lax.broadcasted_iota(np.int32, like.shape, like.ndim + axis)
