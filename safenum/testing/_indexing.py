"""Rules for operations that move elements. JAX works out the intricate ones, on their positions."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import lax

from safenum.testing._elementwise import sort_key
from safenum.testing._values import Rules, each

# By name: how many leading operands hold the elements, or None for all. The others are indices.
MOVES = {
    **dict.fromkeys(["split", "stack", "unstack", "tile", "pad"]),
    **{"gather": 1, "dynamic_slice": 1, "dynamic_update_slice": 2},
}


def move(primitive: Any, *operands: np.ndarray, **params: Any) -> Any:
    """Run one of `MOVES` on the positions of the elements, and fetch what is at those it gives."""
    sources = operands[: MOVES[primitive.name]]
    pool = [x.ravel() for x in sources]
    starts = np.cumsum([0, *(x.size for x in sources)])
    positions = [
        np.arange(start, start + x.size).reshape(x.shape)
        for start, x in zip(starts, sources, strict=False)
    ]
    if params.get("fill_value") is not None:
        pool.append(np.array([params["fill_value"]]).astype(sources[0].dtype))
        params["fill_value"] = int(starts[-1])
    elements = np.concatenate(pool)
    found = primitive.bind(*positions, *map(np.array, operands[len(sources) :]), **params)
    return jax.tree.map(lambda at: elements[np.asarray(at)], found)


@partial(jax.jit, static_argnums=(2, 3, 4))
def _targets(numbered: Any, indices: Any, shape: Any, dimension_numbers: Any, mode: str) -> Any:
    """The element of `numbered` that each update lands on, or 0: the transpose of a scatter."""

    def add(updates: Any) -> Any:
        return lax.scatter_add(numbered, indices, updates, dimension_numbers, mode=mode)

    return jax.vjp(add, np.zeros(shape))[1](numbered)[0]


def scatter(
    combine: Callable[[Any, Any], Any],
    x: np.ndarray,
    indices: np.ndarray,
    updates: np.ndarray,
    *,
    dimension_numbers: Any,
    mode: Any = None,
) -> np.ndarray:
    """Apply the updates one at a time, in order."""
    if not x.size:
        return x
    mode = "clip" if mode == lax.GatherScatterMode.CLIP else "drop"
    numbered = np.arange(1.0, x.size + 1).reshape(x.shape)
    targets = _targets(numbered, np.array(indices), updates.shape, dimension_numbers, mode)
    result = x.flatten()
    for target, update in zip(np.asarray(targets, int).flat, updates.flat, strict=True):
        if target:
            result[target - 1] = combine(result[target - 1], update)
    return result.reshape(x.shape)


def _broadcast(x: np.ndarray, *, shape: Any, broadcast_dimensions: Any) -> np.ndarray:
    lengths = dict(zip(broadcast_dimensions, x.shape, strict=True))
    x = x.transpose(np.argsort(broadcast_dimensions))
    return np.broadcast_to(x.reshape([lengths.get(i, 1) for i in range(len(shape))]), shape)


def _slice(
    x: np.ndarray, *, start_indices: Any, limit_indices: Any, strides: Any = None
) -> np.ndarray:
    return x[tuple(map(slice, start_indices, limit_indices, strides or [1] * x.ndim))]


def _reshape(x: np.ndarray, *, new_sizes: Any, dimensions: Any = None) -> np.ndarray:
    return (x if dimensions is None else x.transpose(dimensions)).reshape(new_sizes)


def _select(which: np.ndarray, *cases: np.ndarray) -> np.ndarray:
    which = np.broadcast_to(np.clip(which.astype(int), 0, len(cases) - 1), cases[0].shape)
    return np.take_along_axis(np.stack(cases), which[None], 0)[0]


def _order(keys: Any, axis: int) -> np.ndarray:
    """The indices of a stable sort along `axis`, by several arrays of keys."""
    return each(lambda *entry: tuple(map(sort_key, entry)), *keys).argsort(axis, kind="stable")


def _sort(*operands: np.ndarray, dimension: int, num_keys: int) -> list[np.ndarray]:
    indices = _order(operands[:num_keys], dimension)
    return [np.take_along_axis(x, indices, dimension) for x in operands]


def _top_k(x: np.ndarray, *, k: int, axis: int = -1) -> list[np.ndarray]:
    # Of equal elements the first comes first, so sort the reversed array and read it from the end.
    indices = x.shape[axis] - 1 - _order([np.flip(x, axis)], axis).take(-1 - np.arange(k), axis)
    return [np.take_along_axis(x, indices, axis), indices]


_IDENTITIES = (
    *("copy", "stop_gradient", "reduce_precision", "name", "stage"),
    *("sharding_constraint", "reshard", "mesh_cast"),
)
RULES: Rules = {
    **dict.fromkeys(_IDENTITIES, lambda x, **_: x),
    **dict.fromkeys(["optimization_barrier", "device_put"], lambda *xs, **_: list(xs)),
    **dict.fromkeys(["empty", "empty2"], lambda shape=(): np.zeros(shape)),
    "iota": lambda shape, dimension: np.indices(shape)[dimension],
    "broadcast_in_dim": _broadcast,
    "reshape": _reshape,
    "squeeze": lambda x, dimensions: x.squeeze(tuple(dimensions)),
    "transpose": lambda x, permutation: x.transpose(permutation),
    "rev": lambda x, dimensions: np.flip(x, dimensions),
    "slice": _slice,
    "concatenate": lambda *xs, dimension: np.concatenate(xs, dimension),
    "select_n": _select,
    "sort": _sort,
    "top_k": _top_k,
}
