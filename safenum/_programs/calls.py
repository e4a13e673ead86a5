"""A call of the user's function, as a function of the arrays in it."""

from __future__ import annotations

import inspect
import types
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from safenum._compat.source import reword

Path = tuple[Any, ...]  # the keys that lead to a part of a pytree


@jax.tree_util.register_static
@dataclass(frozen=True, eq=False)
class StaticArguments:
    """A pytree without its arrays. Python numbers stay in it, so they are not rounded."""

    structure: Any
    others: dict[int, Any]

    @classmethod
    def of(cls, tree: Any) -> tuple[StaticArguments, list[Any]]:
        leaves, structure = jax.tree.flatten(tree)
        others = {i: x for i, x in enumerate(leaves) if not _is_traceable(x)}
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


def taken_apart(call: tuple[Any, Any, Any]) -> tuple[StaticArguments, list[Any]]:
    """`(fun, args, kwargs)`. An array that JAX does not take is a mistake, and not static."""
    static, arrays = StaticArguments.of(call)
    for i, x in static.others.items():
        if isinstance(x, np.ndarray):
            raise TypeError(
                f"{described(call[0])} got an array of {x.dtype} as `{names_of_leaves(call)[i]}`, "
                "which JAX does not take. Pass numbers, or a tuple, which is static."
            )
    return static, arrays


def _is_traceable(x: Any) -> bool:
    if not isinstance(x, np.ndarray | np.generic):
        return isinstance(x, jax.Array)
    return x.dtype.kind not in "OSUTMmV" or x.dtype == jax.dtypes.float0 or x.dtype.isbuiltin == 2


def described(fun: Any) -> str:
    """Its name, and where it is defined if that is known."""
    plain = inspect.unwrap(getattr(fun, "func", fun))
    code = getattr(plain if inspect.isroutine(plain) else type(plain).__call__, "__code__", None)
    return name_of(fun) + (f" at {code.co_filename}:{code.co_firstlineno}" if code else "")


def names_of_leaves(call: tuple[Any, Any, Any]) -> list[str]:
    """Such as "params['w']", for each leaf of `(fun, args, kwargs)`."""
    return [_named(call[0], path) for path, _ in jax.tree_util.tree_leaves_with_path(call)]


def _named(fun: Any, path: Path) -> str:
    part, *rest = path
    if part.idx == 0:
        return f"self{jax.tree_util.keystr(tuple(rest))}"
    try:
        parameters = inspect.signature(fun).parameters.values()
        known = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    except (TypeError, ValueError):  # it has no signature
        known = []
    key = rest[0].idx if part.idx == 1 else rest[0].key
    name = key if part.idx == 2 else known[key] if key < len(known) else f"args[{key}]"
    return f"{name}{jax.tree_util.keystr(tuple(rest[1:]))}"


def on_arrays(call: StaticArguments) -> Callable[..., Outcome]:
    """For the static part of `(fun, args, kwargs)`: the call, on a copy with these arrays."""

    def run(*arrays: Any) -> Outcome:
        copy = fun, args, kwargs = call.filled(arrays)
        before = _Contents(copy)
        try:
            result = fun(*args, **kwargs)
        except Exception as error:
            names = names_of_leaves(call.filled(arrays))
            reword(error, described(fun), [n for i, n in enumerate(names) if i not in call.others])
            raise
        return Outcome(*StaticArguments.of(result), _changes(fun, before, _Contents(copy), result))

    return run


class _Contents:
    """What a pytree holds at this moment, by path."""

    def __init__(self, tree: Any) -> None:
        self.leaves: dict[Path, Any] = {}
        self.nodes: dict[Path, tuple[Any, Any]] = {}  # each with its structure, one level deep
        self.spent: list[Path] = []  # those that refuse to be read, as Equinox's old `State` does
        self._add((), tree)

    def _add(self, path: Path, node: Any) -> None:
        try:
            children, structure = _one_level(node)
        except ValueError:
            self.spent.append(path)
            return
        if children and not children[0][0]:
            self.leaves[path] = node
            return
        self.nodes[path] = node, structure
        for key, child in children:
            self._add(path + key, child)


def _one_level(node: Any) -> tuple[list[tuple[Path, Any]], Any]:
    return jax.tree_util.tree_flatten_with_path(node, lambda x: x is not node)


def _has_other_static_fields(node: Any, old: Any, new: Any) -> bool:
    """Some nodes describe themselves with a new object each time, or one that has no `==`."""
    try:
        return old.num_leaves == new.num_leaves and old != new and new == _one_level(node)[1]
    except (TypeError, ValueError):
        return False


def _changes(fun: Any, before: _Contents, after: _Contents, result: Any) -> dict[int, Any]:
    """The new value of each leaf that can be written back. Any other change must be returned."""
    changes, returned = {}, set(map(id, jax.tree.leaves(result)))
    for i, path in enumerate(before.leaves | after.leaves):
        old, new = before.leaves.get(path), after.leaves.get(path)
        if new is old or any(path[: len(spent)] == spent for spent in after.spent):
            continue
        if isinstance(path[-1], jax.tree_util.GetAttrKey) and _are_arrays(old, new):
            changes[i] = new
        elif returned.isdisjoint(map(id, after.leaves.values() if new is None else [new])):
            raise _lost(fun, path, "Return the changed object, and use that.")
    for path, (node, structure) in after.nodes.items():
        if path not in before.nodes:
            continue
        is_changed = _has_other_static_fields(node, before.nodes[path][1], structure)
        if is_changed and all(node is not x for x, _ in _Contents(result).nodes.values()):
            raise _lost(fun, path, "Make that change outside, or return the changed object.")
    return changes


def write_back(call: Any, changes: dict[int, Any]) -> None:
    """Make the changes in the caller's own objects, such as the variables of an NNX module."""
    if not changes:
        return
    contents = _Contents(call)
    paths = list(contents.leaves)
    parents = [contents.nodes[path[:-1]][0] for path in paths]
    counts = Counter((id(parent), path[-1]) for parent, path in zip(parents, paths, strict=True))
    for i in changes:
        if counts[id(parents[i]), paths[i][-1]] > 1:
            raise _lost(call[0], paths[i], "It occurs twice in the call. Pass it only once.")
    for i, value in changes.items():
        if hasattr(parents[i], "set_raw_value"):  # NNX would run its hooks again for `value`
            parents[i].set_raw_value(value)
        else:
            setattr(parents[i], paths[i][-1].name, value)


def _are_arrays(*things: Any) -> bool:
    return all(isinstance(x, jax.Array) for x in things)


def _lost(fun: Any, path: Path, remedy: str) -> ValueError:
    what = f"its argument `{_named(fun, path)}`" if path[0].idx else f"`{_named(fun, path)}`"
    return ValueError(
        f"{described(fun)} changes {what} in place, and the change would be lost. {remedy}"
    )
