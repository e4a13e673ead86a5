"""Training with parameters and optimizer state in 16 bits, for any optax transformation.

Both wrappers widen their inputs, let the transformation take a float32 step, and narrow the
results in a way that loses no small change. `docs/training.md` specifies the stored state.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

try:
    import optax
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "safenum.optim needs optax. Install it with: pip install 'safenum[optim]'", name=error.name
    ) from error

from safenum._faces.mirrors import find_mirrors, is_narrow
from safenum._faces.rounding import leaf_streams, round_with_stream
from safenum._guards.pin import convert, pin
from safenum._kernels.formats import format_of
from safenum._kernels.threefry import threefry

__all__ = ["KahanState", "StochasticRoundingState", "kahan", "stochastic_rounding"]

# For float16 parameters too: the square of a gradient would underflow in float16.
_STATE_DTYPE = np.dtype(jnp.bfloat16)


class StochasticRoundingState(NamedTuple):
    """Plain arrays only, so that any checkpoint format holds it."""

    step: jax.Array  # uint32: how many updates there have been
    seed: jax.Array  # uint32[2]: the high and the low word
    inner_state: Any


class KahanState(NamedTuple):
    """`compensation` has a tree for the parameters, then one for each of their mirrors in state."""

    compensation: tuple[Any, ...]
    inner_state: Any


def stochastic_rounding(
    tx: optax.GradientTransformation, *, seed: int
) -> optax.GradientTransformationExtraArgs:
    """Wrap `tx` so that 16-bit parameters and their state are rounded without bias at each step.

    State that mirrors a bfloat16 or float16 parameter is kept in bfloat16. All else keeps its
    width. The updates are float32, and take `optax.apply_updates` to the rounded parameters, so
    the wrapper must go outermost: a transformation after it undoes the rounding.

    Args:
        tx: Any optax transformation.
        seed: An integer in [0, 2^64). Give every replica the same one.

    Examples:
        >>> import jax.numpy as jnp, optax, safenum
        >>> tx = safenum.optim.stochastic_rounding(optax.sgd(1e-3), seed=0)
        >>> params = jnp.ones(10**6, jnp.bfloat16)
        >>> updates, state = tx.update(jnp.ones_like(params), tx.init(params), params)
        >>> round(float(updates.mean()), 4)  # though each is 0 or -1/256
        -0.001
    """
    name = "safenum.optim.stochastic_rounding"
    tx, words = _transformation(name, tx), _seed_words(name, seed)

    def init(params: Any) -> StochasticRoundingState:
        inner = tx.init(_widened(name, params))
        slots = _Slots(name, tx, params)
        narrowed = (convert(x, _STATE_DTYPE) for x in slots.of_state(inner))
        return StochasticRoundingState(
            jnp.zeros((), np.uint32), jnp.array(words), slots.into_state(inner, narrowed)
        )

    def update(
        updates: Any, state: StochasticRoundingState, params: Any = None, **extra_args: Any
    ) -> tuple[Any, StochasticRoundingState]:
        _check_update(name, state, StochasticRoundingState, params)
        slots = _Slots(name, tx, params)
        inner = slots.into_state(state.inner_state, map(_widen, slots.stored(state.inner_state)))
        updates, inner = tx.update(
            _widened(name, updates), inner, _widened(name, params), **extra_args
        )

        words = jnp.stack(threefry((state.seed[0], state.seed[1]), (np.uint32(0), state.step)))
        key = jax.random.wrap_key_data(words, impl="threefry2x32")
        streams = leaf_streams(key, slots.count)

        def rounded(x: jax.Array, dtype: np.dtype) -> jax.Array:
            return round_with_stream(streams.pop(0), x, format_of(dtype), False)

        moves = [
            _move(p, rounded(_sum(p, u), p.dtype))
            for p, u in zip(slots.of_params(params), slots.of_params(updates), strict=True)
        ]
        inner = slots.into_state(inner, [rounded(x, _STATE_DTYPE) for x in slots.of_state(inner)])
        state = StochasticRoundingState(state.step + np.uint32(1), state.seed, inner)
        return slots.into_params(updates, moves), state

    return optax.GradientTransformationExtraArgs(init, update)


def kahan(tx: optax.GradientTransformation) -> optax.GradientTransformationExtraArgs:
    """Wrap `tx` so that what rounding takes from a 16-bit parameter or its state is carried over.

    It is `stochastic_rounding` without the randomness, for one more bfloat16 beside each narrow
    number: the compensation of Kahan, "Further remarks on reducing truncation errors" (1965).
    The pair holds about 16 bits. This wrapper too must go outermost.
    """
    name = "safenum.optim.kahan"
    tx = _transformation(name, tx)

    def init(params: Any) -> KahanState:
        inner = tx.init(_widened(name, params))
        slots = _Slots(name, tx, params)
        values = slots.of_state(inner)
        heads = [convert(x, _STATE_DTYPE) for x in values]
        tails = [jnp.zeros_like(p, _STATE_DTYPE) for p in slots.of_params(params)]
        tails += [_remainder(x, head) for x, head in zip(values, heads, strict=True)]
        return KahanState(slots.as_trees(tails), slots.into_state(inner, heads))

    def update(
        updates: Any, state: KahanState, params: Any = None, **extra_args: Any
    ) -> tuple[Any, KahanState]:
        _check_update(name, state, KahanState, params)
        slots = _Slots(name, tx, params)
        narrow = slots.of_params(params)
        heads, tails = narrow + slots.stored(state.inner_state), jax.tree.leaves(state.compensation)
        if len(tails) != slots.count:
            raise _foreign_state(name)
        n = len(narrow)
        # Stored state was pinned when it was rounded. Pins here would cost float32 copies.
        wide = [*map(_widen, narrow), *(head.astype(np.float32) for head in heads[n:])]
        values = [x + tail.astype(np.float32) for x, tail in zip(wide, tails, strict=True)]
        updates, inner = tx.update(
            _widened(name, updates),
            slots.into_state(state.inner_state, values[n:]),
            slots.into_params(params, values[:n]),
            **extra_args,
        )

        moved = list(map(_carry_param, narrow, tails, slots.of_params(updates)))
        split = list(map(_carry_state, heads[n:], tails[n:], slots.of_state(inner)))
        compensation = slots.as_trees(tail for _, tail in moved + split)
        inner = slots.into_state(inner, (head for head, _ in split))
        updates = slots.into_params(updates, (move for move, _ in moved))
        return updates, KahanState(compensation, inner)

    return optax.GradientTransformationExtraArgs(init, update)


def _widen(x: jax.Array) -> jax.Array:
    return convert(jnp.asarray(x), np.float32)


def _sum(x: jax.Array, change: jax.Array) -> jax.Array:
    # Pinned: fused with a product in `change`, the sum could be one that `_move` cannot reach.
    return _widen(x) + pin(_widen(change))


def _move(old: jax.Array, new: jax.Array) -> jax.Array:
    """The float32 update that takes `old` to `new`, where `new` is a `_sum` with `old`, rounded.

    If `new` is much the smaller, it came of cancellation, so it lies on the grid of float32
    numbers near `old` and the difference is exact. Otherwise the difference errs by far less than
    an ulp of `new`, and the cast in `apply_updates` removes that. Adding -0 keeps even Inf and -0.
    """
    old, new = _widen(old), _widen(new)
    return jnp.where(new == old, np.float32(-0.0), new - old)


def _remainder(x: jax.Array, taken: jax.Array) -> jax.Array:
    rest = x - _widen(taken)
    return convert(jnp.where(jnp.isfinite(rest), rest, 0), _STATE_DTYPE)


# A tail may have been rounded up to half an ulp of its head. Where nothing changed, as in a step
# that the transformation skipped, these two keep that tie from moving the head.


@jax.jit
def _carry_param(param: jax.Array, tail: jax.Array, update: jax.Array) -> tuple[Any, Any]:
    owed = _sum(tail, update)
    move = _move(param, jnp.where(update == 0, param, convert(_sum(param, owed), param.dtype)))
    return move, _remainder(owed, move)


@jax.jit
def _carry_state(head: jax.Array, tail: jax.Array, new: jax.Array) -> tuple[Any, Any]:
    new = _widen(new)
    head = jnp.where(
        new - head.astype(new.dtype) == tail.astype(new.dtype), head, convert(new, _STATE_DTYPE)
    )
    return head, _remainder(new, head)


class _Slots:
    """The leaves that a wrapper rounds: the narrow parameters, then their twins in the state."""

    def __init__(self, name: str, tx: optax.GradientTransformation, params: Any) -> None:
        state = jax.eval_shape(lambda: tx.init(_widened(name, params)))
        narrow = jax.tree.map(is_narrow, params)
        self._in_state, mirrors = find_mirrors(state, params)
        self._in_params = jax.tree.leaves(narrow)
        self._name, self._flags = name, (narrow, *mirrors)
        self.count = sum(self._in_params) + sum(self._in_state)

    def of_params(self, tree: Any) -> list[jax.Array]:
        return _chosen(tree, self._in_params)

    def of_state(self, tree: Any) -> list[jax.Array]:
        return _chosen(tree, self._in_state)

    def stored(self, tree: Any) -> list[jax.Array]:
        """`of_state` for the caller's state, which might have been made for other parameters."""
        if len(jax.tree.leaves(tree)) == len(self._in_state):
            leaves = self.of_state(tree)
            if all(x.dtype == _STATE_DTYPE for x in leaves):
                return leaves
        raise _foreign_state(self._name)

    def into_params(self, tree: Any, values: Iterable[jax.Array]) -> Any:
        return _replaced(tree, self._in_params, values)

    def into_state(self, tree: Any, values: Iterable[jax.Array]) -> Any:
        return _replaced(tree, self._in_state, values)

    def as_trees(self, values: Iterable[jax.Array]) -> tuple[Any, ...]:
        """One value for each slot, in trees shaped like the parameters, with None elsewhere."""
        supply = iter(values)
        return jax.tree.map(lambda flag: next(supply) if flag else None, self._flags)


def _chosen(tree: Any, flags: list[bool]) -> list[jax.Array]:
    return [x for x, flag in zip(jax.tree.leaves(tree), flags, strict=True) if flag]


def _replaced(tree: Any, flags: list[bool], values: Iterable[jax.Array]) -> Any:
    (leaves, structure), supply = jax.tree.flatten(tree), iter(values)
    return jax.tree.unflatten(
        structure, [next(supply) if flag else x for x, flag in zip(leaves, flags, strict=True)]
    )


def _widened(name: str, tree: Any) -> Any:
    def widen(path: Any, x: Any) -> Any:
        if hasattr(x, "dtype") and jnp.issubdtype(x.dtype, jnp.floating) and x.dtype.itemsize == 1:
            raise TypeError(
                f"{name}: params{jax.tree_util.keystr(path)} is {x.dtype}, to which "
                "optax.apply_updates cannot add a float32 update. Keep it in bfloat16 or float16."
            )
        return _widen(x) if is_narrow(x) else x

    return jax.tree_util.tree_map_with_path(widen, tree)


def _transformation(name: str, tx: Any) -> optax.GradientTransformationExtraArgs:
    if isinstance(tx, optax.MultiSteps):  # it takes extra arguments, but its type does not say so
        return optax.GradientTransformationExtraArgs(tx.init, tx.update)
    if not (hasattr(tx, "init") and hasattr(tx, "update")):
        raise TypeError(
            f"{name}: tx must be an optax transformation such as optax.adam(1e-3), got {tx!r}."
        )
    return optax.with_extra_args_support(tx)


def _seed_words(name: str, seed: Any) -> np.ndarray:
    try:
        seed = operator.index(seed)
    except TypeError:
        raise TypeError(f"{name}: seed must be an integer such as 0, got {seed!r}.") from None
    if not 0 <= seed < 2**64:
        raise ValueError(f"{name}: seed must be in [0, 2^64), got {seed}. Take it modulo 2**64.")
    return np.array(divmod(seed, 2**32), np.uint32)


def _check_update(name: str, state: Any, kind: type, params: Any) -> None:
    if params is None:
        raise ValueError(
            f"{name} needs the parameters to round them, but params is None. "
            "Call update(grads, state, params)."
        )
    if not isinstance(state, kind):
        raise TypeError(
            f"{name}: state must be a {kind.__name__}, got {type(state).__name__}. "
            "Make it with init(params), and restore a checkpoint into that structure."
        )


def _foreign_state(name: str) -> ValueError:
    return ValueError(
        f"{name}: the state does not fit params, in its leaves or their dtypes. "
        "Cast the parameters before init(params), and keep the state's dtypes in checkpoints."
    )
