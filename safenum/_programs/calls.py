"""A call of the user's function, as a function of the arrays in it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from safenum._compat.jaxprs import Program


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


def name_of(fun: Any) -> str:
    return getattr(getattr(fun, "func", fun), "__name__", type(fun).__name__)


def on_arrays(call: StaticArguments) -> Callable[..., Any]:
    """For a shell of `(fun, args, kwargs)`: from its arrays to `StaticArguments.of` the result."""

    def run(*arrays: Any) -> tuple[StaticArguments, list[Any]]:
        fun, args, kwargs = call.filled(arrays)
        before = dict(jax.tree_util.tree_leaves_with_path((args, kwargs)))
        result = fun(*args, **kwargs)
        _refuse_lost_changes(
            fun, before, dict(jax.tree_util.tree_leaves_with_path((args, kwargs))), result
        )
        return StaticArguments.of(result)

    return run


def trace(call: StaticArguments, arrays: Sequence[Any]) -> tuple[Program, StaticArguments]:
    """The program, and the shell of its result."""
    program, (result, _) = jax.make_jaxpr(on_arrays(call), return_shape=True)(*arrays)
    return program, result


def _refuse_lost_changes(
    fun: Any, before: dict[Any, Any], after: dict[Any, Any], result: Any
) -> None:
    """The function works on a copy of each argument."""
    returned = set(map(id, jax.tree.leaves(result)))
    is_returned = not returned.isdisjoint(map(id, after.values()))
    for path in before | after:
        if path in after:
            is_lost = after[path] is not before.get(path) and id(after[path]) not in returned
        else:
            is_lost = not is_returned
        if is_lost:
            code = getattr(fun, "__code__", None)
            place = f" at {code.co_filename}:{code.co_firstlineno}" if code else ""
            raise ValueError(
                f"{name_of(fun)}{place} changes its argument{jax.tree_util.keystr(path[1:])} in "
                "place, and the change would be lost. Return the changed object, and use that."
            )
