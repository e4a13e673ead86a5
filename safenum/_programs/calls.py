"""A call of the user's function, as a function of the arrays in it."""

from __future__ import annotations

import types
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np


@jax.tree_util.register_static
@dataclass(frozen=True, eq=False)
class StaticArguments:
    """A pytree without its arrays. Python numbers stay in it, so they are not rounded."""

    structure: Any
    others: dict[int, Any]

    @classmethod
    def of(cls, tree: Any) -> tuple[StaticArguments, list[Any]]:
        leaves, structure = jax.tree.flatten(tree)
        others = {
            i: x
            for i, x in enumerate(leaves)
            if not isinstance(x, jax.Array | np.ndarray | np.generic)
        }
        return cls(structure, others), [x for i, x in enumerate(leaves) if i not in others]

    def filled(self, arrays: Sequence[Any]) -> Any:
        remaining, count = iter(arrays), self.structure.num_leaves
        leaves = [self.others[i] if i in self.others else next(remaining) for i in range(count)]
        return jax.tree.unflatten(self.structure, leaves)

    def owner(self) -> list[Any]:
        """For `(fun, args, kwargs)`: `fun`, or the object of a method, unless it is a pytree."""
        is_leaf = jax.tree_util.treedef_is_leaf(self.structure.children()[0])
        return (
            [getattr(self.others[0], "__self__", self.others[0])]
            if is_leaf and 0 in self.others
            else []
        )


class Outcome(NamedTuple):
    """What a call returned, and the new value of each leaf of the call that it replaced."""

    static: StaticArguments
    arrays: list[Any]
    changes: dict[int, Any]


def as_a_tree(fun: Any) -> Any:
    """A method of a pytree becomes a pytree, so that the object's arrays are arguments."""
    is_method = isinstance(fun, types.MethodType)
    if is_method and not jax.tree_util.treedef_is_leaf(jax.tree.structure(fun.__self__)):
        return jax.tree_util.Partial(fun.__func__, fun.__self__)
    return fun


def name_of(fun: Any) -> str:
    return getattr(getattr(fun, "func", fun), "__name__", type(fun).__name__)


def on_arrays(call: StaticArguments) -> Callable[..., Outcome]:
    """For the static part of `(fun, args, kwargs)`: the call, on a copy with these arrays."""

    def run(*arrays: Any) -> Outcome:
        copy = fun, args, kwargs = call.filled(arrays)
        before = dict(jax.tree_util.tree_leaves_with_path(copy))
        result = fun(*args, **kwargs)
        after = dict(jax.tree_util.tree_leaves_with_path(copy))
        returned, changes = set(map(id, jax.tree.leaves(result))), {}
        for i, path in enumerate(before | after):
            old, new = before.get(path), after.get(path)
            if new is old:
                continue
            if isinstance(path[-1], jax.tree_util.GetAttrKey) and _are_arrays(old, new):
                changes[i] = new
            elif returned.isdisjoint(map(id, after.values() if new is None else [new])):
                raise _lost(fun, path, "Return the changed object, and use that.")
        return Outcome(*StaticArguments.of(result), changes)

    return run


def write_back(call: Any, changes: dict[int, Any]) -> None:
    """Make the changes in the caller's own objects, such as the variables of an NNX module."""
    if not changes:
        return
    paths, parents = [path for path, _ in jax.tree_util.tree_leaves_with_path(call)], _parents(call)
    counts = Counter((id(parent), path[-1]) for parent, path in zip(parents, paths, strict=True))
    for i in changes:
        if counts[id(parents[i]), paths[i][-1]] > 1:
            raise _lost(call[0], paths[i], "It occurs twice in the call. Pass it only once.")
    for i, value in changes.items():
        if hasattr(parents[i], "set_raw_value"):  # NNX would run its hooks again for `value`
            parents[i].set_raw_value(value)
        else:
            setattr(parents[i], paths[i][-1].name, value)


def _parents(node: Any) -> list[Any]:
    """For each leaf, the node that holds it."""
    children = jax.tree.leaves(node, lambda x: x is not node)
    return [
        parent
        for child in children
        for parent in ([node] if jax.tree_util.all_leaves([child]) else _parents(child))
    ]


def _are_arrays(*things: Any) -> bool:
    return all(isinstance(x, jax.Array) for x in things)


def _lost(fun: Any, path: Any, remedy: str) -> ValueError:
    code = getattr(fun, "__code__", None)
    place = f" at {code.co_filename}:{code.co_firstlineno}" if code else ""
    what = "its argument" if path[0].idx else "itself"
    return ValueError(
        f"{name_of(fun)}{place} changes {what}{jax.tree_util.keystr(path[1:])} in place, and the "
        f"change would be lost. {remedy}"
    )
