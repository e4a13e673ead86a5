"""Finding the parts of an optimizer's state that hold one number for each parameter.

Shapes alone cannot tell them: a scalar parameter looks like a learning rate, and a bfloat16 matrix
like its float32 neighbour. So a mirror is a subtree of the state with the structure of the
parameters, less any branches that `optax.masked` cut off.
"""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax


def is_narrow(x: Any) -> bool:
    return getattr(x, "dtype", None) in (jnp.bfloat16, jnp.float16)


def find_mirrors(state: Any, params: Any) -> tuple[list[bool], list[Any]]:
    """Which leaves of `state` are float32 twins of narrow parameters, and the same by mirror.

    The first result follows the leaves of `state`. The second has a tree of flags for each mirror.
    """
    leaves, structure = jax.tree.flatten(params)
    positions = jax.tree.unflatten(structure, range(len(leaves)))
    ambiguous = isinstance(positions, int) and np.ndim(params) == 0  # every scalar would match

    def twins(node: Any) -> Any:
        """Flags in the structure of `node`, or None if it is no mirror."""
        outline: Any
        entries, outline = jax.tree.flatten(node, is_leaf=_is_masked)
        try:
            partners = outline.flatten_up_to(positions)
        except (TypeError, ValueError):
            return None
        flags = []
        for entry, i in zip(entries, partners, strict=True):
            if _is_masked(entry):
                flags.append(entry)
            elif isinstance(i, int):
                flags.append(_is_twin(entry, leaves[i]))
            else:
                return None
        return jax.tree.unflatten(outline, flags)

    chosen, mirrors = [], []
    nodes, _ = jax.tree_util.tree_flatten_with_path(state, lambda node: twins(node) is not None)
    for path, node in nodes:
        injected = any(getattr(step, "name", None) == "hyperparams" for step in path)
        flags = None if ambiguous or injected or _is_masked(node) else twins(node)
        if flags is None:
            chosen += [False] * len(jax.tree.leaves(node))
        else:
            chosen += jax.tree.leaves(flags)
            if any(jax.tree.leaves(flags)) or not leaves:  # `tree_map_params` passes no leaves
                mirrors.append(flags)
    return chosen, mirrors


def _is_masked(node: Any) -> bool:
    return isinstance(node, optax.MaskedNode)


def _is_twin(entry: Any, param: Any) -> bool:
    return is_narrow(param) and entry.dtype == np.float32 and entry.shape == param.shape
