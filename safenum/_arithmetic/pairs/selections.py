"""The rules for pairs of the operations that pick or order numbers. These come normalised."""

from __future__ import annotations

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn

from safenum._arithmetic.extremes import ACROSS_DEVICES, by_order, extreme
from safenum._arithmetic.native.arithmetic import as_written
from safenum._arithmetic.pairs.values import is_number
from safenum._arithmetic.sums.groups import array_axes, scatter_options, spread
from safenum._numbers.pair import ZERO_EXPONENT, Overlap, Pair, where
from safenum._tracing.arithmetic import Rule
from safenum._tracing.target import Target


def selection_rules(target: Target) -> dict[str, Rule]:
    return {
        **dict.fromkeys(("reduce_max", "reduce_min", "pmax", "pmin"), partial(_extremes, target)),
        **dict.fromkeys(("argmax", "argmin"), _place_of_extreme),
        **{name: _scatter_extreme for name in ACROSS_DEVICES if "scatter" in name},
        "sort": _sort,
    }


def _extremes(target: Target, equation: JaxprEqn, *operands: Any) -> list[Any]:
    """A collective has several operands on an older JAX."""

    def best(x: Pair) -> Pair:
        (hi,) = (extreme if target.spans_devices else as_written)(equation, x.hi)
        if x.lo is None:
            return Pair(hi)
        tied = _tied_low_words(equation, x, jnp.expand_dims(hi, array_axes(equation)))
        return Pair(hi, as_written(equation, tied)[0], Overlap.ANY)

    return [best(x) if is_number(x) else extreme(equation, x)[0] for x in operands]


def largest_with_exponent(target: Target, equation: JaxprEqn, x: Pair) -> Pair:
    """The sign and the exponent decide first, and then the words."""
    if x.exponent is None:
        return _extremes(target, equation, x.normalised())[0]
    x, axes = x.normalised().rescaled(), equation.params["axes"]
    is_finite = lax.is_finite(x.hi)
    rank = lax.sign(x.hi) * jnp.where(is_finite, x.exponent - ZERO_EXPONENT, np.inf)
    best = jnp.where(rank == rank, rank, np.inf).max(axes, keepdims=True)
    (y,) = _extremes(target, equation, where(rank < best, -np.inf, x.words()))
    return y.times_two_to(
        jnp.where(lax.is_finite(best), abs(best) + ZERO_EXPONENT, 0).squeeze(axes)
    )


def _tied_low_words(equation: JaxprEqn, x: Pair, best: jax.Array) -> jax.Array:
    """The low words where the high word is the best one, and the worst number elsewhere."""
    worst = -np.inf if equation.primitive.name.endswith("max") else np.inf
    return jnp.where(x.hi != x.hi, -worst, jnp.where(x.hi == best, x.low, worst))


def _place_of_extreme(equation: JaxprEqn, x: Pair) -> jax.Array:
    reduce = jnp.max if equation.primitive.name == "argmax" else jnp.min
    best = reduce(x.hi, equation.params["axes"], keepdims=True)
    keys = x.hi if x.lo is None else _tied_low_words(equation, x, best)
    return equation.primitive.bind(keys, **equation.params)


def _scatter_extreme(equation: JaxprEqn, start: Pair, indices: Any, x: Pair) -> Pair:
    options, is_max = scatter_options(equation), equation.primitive.name.endswith("max")

    def scatter(start: jax.Array, x: jax.Array) -> jax.Array:
        return (lax.scatter_max if is_max else lax.scatter_min)(start, indices, x, **options)

    hi = by_order(scatter, is_max, start.hi, x.hi)
    old = _tied_low_words(equation, start, hi)
    new = _tied_low_words(equation, x, spread(hi, indices, x.hi, options))
    return Pair(hi, scatter(old, new), Overlap.ANY).normalised()


def _sort(equation: JaxprEqn, *operands: Any) -> list[Any]:
    """The words in their order are the keys."""
    params, (words, structure) = equation.params, jax.tree.flatten(list(operands))
    count = len(jax.tree.leaves(operands[: params["num_keys"]]))
    return jax.tree.unflatten(
        structure, lax.sort(words, params["dimension"], params["is_stable"], count)
    )
