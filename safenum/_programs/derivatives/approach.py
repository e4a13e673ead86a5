"""`limit`: a function's arguments, moved from the point along two fixed directions."""

from __future__ import annotations

import itertools
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from safenum._compat.jaxprs import any_promotion
from safenum._guards.debugging import is_float
from safenum._programs.accurate import accurately
from safenum._programs.calls import Outcome, StaticArguments, on_arrays
from safenum._programs.derivatives.extrapolation import scattered
from safenum._programs.derivatives.limits import Limited
from safenum._tracing.dtypes import FLOAT64

Argnums = tuple[int, ...] | None


def with_a_step(argnums: Argnums, call: StaticArguments, arrays: list[Any]) -> Any:
    """The call, with arrays for the Python numbers that approach. The last array is the step."""
    leaves = call.structure.flatten_up_to(call.filled(arrays))
    if argnums is not None or not any(map(is_float, arrays)):
        for i in _chosen(argnums, call):
            leaves[i] = np.asarray(x) if type(x := leaves[i]) in (float, complex) else x
    call, arrays = StaticArguments.of(call.structure.unflatten(leaves))
    if not _approaching(argnums, call, arrays):
        raise TypeError("no argument that is to approach its value holds a float.")
    return call, [*arrays, np.zeros(2, np.float32)]


def _chosen(argnums: Argnums, call: StaticArguments) -> list[int]:
    """The places of those arguments' leaves, among the call's."""
    if argnums is None:
        return list(range(call.structure.num_leaves))
    fun, args, _ = call.structure.children()
    ends = list(itertools.accumulate(x.num_leaves for x in (fun, *args.children())))
    spans = list(itertools.starmap(range, itertools.pairwise(ends)))
    if not all(-len(spans) <= i < len(spans) for i in argnums):
        raise ValueError(
            f"argnums is {argnums}, but the call has {len(spans)} positional arguments."
        )
    return [leaf for i in argnums for leaf in spans[i]]


def _approaching(argnums: Argnums, call: StaticArguments, arrays: list[Any]) -> set[int]:
    chosen = set(_chosen(argnums, call))
    places = (i for i in range(call.structure.num_leaves) if i not in call.others)
    return {i for i, place in enumerate(places) if place in chosen and is_float(arrays[i])}


def in_the_limit(argnums: Argnums, call: StaticArguments, operands: Any) -> Outcome:
    approaching = _approaching(argnums, call, operands[0])

    def nearby(*arrays: Any) -> Outcome:
        *own, step = arrays
        return on_arrays(call)(
            *(moved(x, step, i) if i in approaching else x for i, x in enumerate(own))
        )

    return accurately(FLOAT64, "always", call, operands, nearby, Limited)


@any_promotion()
def moved(x: Array, step: Array, seed: int) -> Array:
    """By the step along each direction, in sizes of each element, or of 1 for a 0."""
    size = abs(lax.stop_gradient(x))
    size = jnp.where((size > 0) & (size < jnp.inf), size, 1)

    def part(seed: int) -> Array:
        each = (
            step[i].astype(size.dtype)
            * ((3 + scattered(size.shape, seed + i)) / 4).astype(size.dtype)
            for i in (0, 1)
        )
        return size * sum(each)

    move = (
        lax.complex(part(4 * seed), part(4 * seed + 2)) if x.dtype.kind == "c" else part(4 * seed)
    )
    return x + move
