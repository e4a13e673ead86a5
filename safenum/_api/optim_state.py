"""The wrappers' states, and the parts of an optimizer's that hold a number for each parameter.

Shapes alone cannot tell them: a scalar parameter looks like a learning rate, and a bfloat16 matrix
like its float32 neighbour. So a mirror is a subtree of the state with the structure of the
parameters, less any branches that `optax.masked` cut off.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from safenum._guards.debugging import is_float
from safenum._guards.pin import tied
from safenum._kernels.optimizer import STATE_DTYPE, in_float32

# The running sums in optax's states whose dtype an argument can set.
_ACCUMULATORS = frozenset(["mu", "trace", "ema", "acc_grads", "z"])


class StochasticRoundingState(NamedTuple):
    """Plain arrays only, so that any checkpoint format holds it."""

    step: jax.Array  # uint32: how many updates there have been
    seed: jax.Array  # uint32[2]: the high and the low word
    inner_state: Any


class KahanState(NamedTuple):
    """`compensation` has a tree for the parameters, then one for each of their mirrors in state."""

    compensation: tuple[Any, ...]
    inner_state: Any


StochasticRoundingState.__module__ = KahanState.__module__ = "safenum.optim"


class Chosen(NamedTuple):
    """Some of a tree's leaves."""

    flags: list[bool]

    def of(self, tree: Any) -> list[jax.Array]:
        return [x for x, flag in zip(jax.tree.leaves(tree), self.flags, strict=True) if flag]

    def into(self, tree: Any, values: Iterable[jax.Array]) -> Any:
        (leaves, structure), supply = jax.tree.flatten(tree), iter(values)
        pairs = zip(leaves, self.flags, strict=True)
        return jax.tree.unflatten(structure, [next(supply) if flag else x for x, flag in pairs])


class Slots:
    """The leaves that a wrapper rounds: the narrow parameters, then their twins in the state."""

    def __init__(
        self, tx: optax.GradientTransformation, params: Any, keep_wide: frozenset[str]
    ) -> None:
        state = jax.eval_shape(lambda: tx.init(narrow_leaves_in_float32(params)))
        self._params, structure = jax.tree.flatten(params)
        in_params = list(map(is_narrow, self._params))
        names = [set(map(_name, path)) for path, _ in jax.tree_util.tree_leaves_with_path(state)]
        if self._params and (unknown := keep_wide.difference(*names)):
            known = sorted(filter(None, set[str]().union(*names)))
            raise ValueError(f"keep_wide names {min(unknown)!r}, but the state has only {known}.")

        self._partners, mirrors = find_mirrors(state, params)
        in_state = [
            i is not None and in_params[i] and keep_wide.isdisjoint(path)
            for i, path in zip(self._partners, names, strict=True)
        ]
        flags = (jax.tree.map(in_state.__getitem__, mirror) for mirror in mirrors)
        # `tree_map_params` passes no leaves, and needs every mirror.
        narrowed = (tree for tree in flags if any(jax.tree.leaves(tree)) or not self._params)
        self._flags = (jax.tree.unflatten(structure, in_params), *narrowed)
        self.params, self.state = Chosen(in_params), Chosen(in_state)
        self.count = sum(in_params) + sum(in_state)

    def stored(self, tree: Any) -> list[jax.Array]:
        """`state.of` for the caller's state, which might have been made for other parameters."""
        leaves = jax.tree.leaves(tree)
        if len(leaves) != len(self._partners):
            raise foreign_state()
        for x, i, is_narrowed in zip(leaves, self._partners, self.state.flags, strict=True):
            if i is not None and (x.dtype == STATE_DTYPE) != is_narrowed:
                raise foreign_state()
        return self.state.of(tree)

    def beside_params(self, state: Any) -> Any:
        """Each twin made to depend on its parameter, so that under `jit` it takes its sharding."""
        leaves, structure = jax.tree.flatten(state)
        pairs = zip(leaves, self._partners, strict=True)
        return jax.tree.unflatten(
            structure, [x if i is None else tied(x, self._params[i]) for x, i in pairs]
        )

    def as_trees(self, values: Iterable[jax.Array]) -> tuple[Any, ...]:
        """One value for each slot, in trees shaped like the parameters, with None elsewhere."""
        supply = iter(values)
        return jax.tree.map(lambda flag: next(supply) if flag else None, self._flags)


def narrow_leaves_in_float32(tree: Any) -> Any:
    def widen(path: Any, x: Any) -> Any:
        if hasattr(x, "dtype") and jnp.issubdtype(x.dtype, jnp.floating) and x.dtype.itemsize == 1:
            raise TypeError(
                f"params{jax.tree_util.keystr(path)} is {x.dtype}, to which "
                "optax.apply_updates cannot add a float32 update. Keep it in bfloat16 or float16."
            )
        return in_float32(x) if is_narrow(x) else x

    return jax.tree_util.tree_map_with_path(widen, tree)


def is_narrow(x: Any) -> bool:
    return getattr(x, "dtype", None) in (jnp.bfloat16, jnp.float16)


def find_mirrors(state: Any, params: Any) -> tuple[list[int | None], list[Any]]:
    """For each leaf of `state`, the number of the parameter whose float32 twin it is, or None.

    The second result has a tree for each mirror, of the numbers of its leaves in `state`.
    """
    leaves, structure = jax.tree.flatten(params)
    positions = jax.tree.unflatten(structure, range(len(leaves)))
    ambiguous = isinstance(positions, int) and np.ndim(params) == 0  # every scalar would match

    def twins(node: Any) -> list[int | None] | None:
        """The same for the leaves of `node`, or None if it is no mirror."""
        outline: Any
        entries, outline = jax.tree.flatten(node, is_leaf=_is_masked)
        try:
            pairs = zip(entries, outline.flatten_up_to(positions), strict=True)
        except (TypeError, ValueError):
            return None
        found = [(entry, i) for entry, i in pairs if not _is_masked(entry)]
        if not all(isinstance(i, int) for _, i in found):
            return None
        return [i if _is_twin(entry, leaves[i]) else None for entry, i in found]

    partners: list[int | None] = []
    mirrors = []
    for path, node in jax.tree_util.tree_leaves_with_path(state, lambda x: twins(x) is not None):
        injected = any(getattr(step, "name", None) == "hyperparams" for step in path)
        found = None if ambiguous or injected or _is_masked(node) else twins(node)
        outline: Any = jax.tree.structure(node)
        numbers = range(len(partners), len(partners) + outline.num_leaves)
        mirrors += [] if found is None else [jax.tree.unflatten(outline, numbers)]
        partners += [None] * len(numbers) if found is None else found
    return partners, mirrors


def check_accumulators(state: Any, params: Any, keep_wide: frozenset[str]) -> None:
    """Refuse a state, made for float32 parameters, that its optimizer narrows by itself."""
    widened = jax.tree.map(lambda x: jax.ShapeDtypeStruct(np.shape(x), np.float32), state)
    leaves, partners = jax.tree.leaves(params), find_mirrors(widened, params)[0]
    for (path, x), i in zip(jax.tree_util.tree_leaves_with_path(state), partners, strict=True):
        names = set(map(_name, path))
        is_ours = i is not None and is_narrow(leaves[i]) and keep_wide.isdisjoint(names)
        if is_ours and names & _ACCUMULATORS and is_float(x) and x.dtype.itemsize < 4:
            raise ValueError(
                f"tx rounds its state{jax.tree_util.keystr(path)} to the nearest {x.dtype}, which "
                "loses small changes before the wrapper sees them. Leave out mu_dtype, "
                "accumulator_dtype or the like: the wrapper stores the state in bfloat16."
            )


def _name(step: Any) -> str:
    """That of an attribute or a dictionary key in a path. A position has none."""
    return str(getattr(step, "name", getattr(step, "key", "")))


def _is_masked(node: Any) -> bool:
    return isinstance(node, optax.MaskedNode)


def _is_twin(entry: Any, param: Any) -> bool:
    return is_float(param) and entry.dtype == np.float32 and entry.shape == param.shape


def foreign_state() -> ValueError:
    return ValueError(
        "the state does not fit params: their leaves or dtypes have changed since init(params). "
        "If an update has widened them, as equinox.apply_updates does with float32 "
        "gradients, use safenum.optim.apply_updates. Cast the parameters before init(params), "
        "and keep the state's dtypes and keep_wide the same across checkpoints."
    )


def update_dtypes(gradients: Any, params: Any, steps: Any) -> Any:
    """A tree like `steps`, of the gradients' dtypes. A gradient that is no float sets none.

    `optax.lookahead` has more updates than gradients. There the parameters stand in for them.
    """

    def dtype_of(step: Any, like: Any) -> np.dtype:
        own, wanted = jnp.result_type(step), jnp.result_type(like)
        kind = jnp.complexfloating if own.kind == "c" else jnp.floating
        return wanted if jnp.issubdtype(wanted, kind) else own

    leaves, structure = jax.tree.flatten(steps)
    likes = jax.tree.leaves(gradients)
    likes = likes if len(likes) == len(leaves) else jax.tree.leaves(params)
    return jax.tree.unflatten(structure, map(dtype_of, leaves, likes))
