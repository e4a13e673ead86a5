"""The optimizer wrappers of `safenum.optim`."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.typing import ArrayLike

from safenum._api.optim_state import (
    KahanState,
    Slots,
    StochasticRoundingState,
    check_accumulators,
    foreign_state,
    is_narrow,
    narrow_leaves_in_float32,
    update_dtypes,
)
from safenum._api.public import errors_of, public
from safenum._api.rounding import stochastic_add
from safenum._guards.pin import cast, tied
from safenum._kernels.optimizer import (
    STATE_DTYPE,
    carried_state,
    carried_update,
    in_float32,
    remainder,
    unbiased_update,
)
from safenum._kernels.random.threefry import threefry
from safenum._kernels.rounding import leaf_streams, round_with_stream
from safenum._numbers.formats.format import format_of


@public("safenum.optim")
def stochastic_rounding(
    tx: optax.GradientTransformation, *, seed: int, keep_wide: Iterable[str] = ()
) -> optax.GradientTransformationExtraArgs:
    """Wrap `tx` so that 16-bit parameters and their state are rounded without bias at each step.

    State that mirrors a bfloat16 or float16 parameter is kept in bfloat16. All else keeps its
    width. The updates have the gradients' dtypes, and take `apply_updates` to the rounded
    parameters, so nothing may change them afterwards: `tx` must include the learning rate. The
    wrapper may go inside `optax.apply_if_finite`, `MultiSteps` and `inject_hyperparams`.

    Args:
        tx: Any optax transformation.
        seed: An integer in [0, 2^64). Give every replica the same one.
        keep_wide: Names of state to keep in float32, such as "acc_grads" in `optax.MultiSteps`.

    Examples:
        >>> import jax.numpy as jnp, optax, safenum
        >>> tx = safenum.optim.stochastic_rounding(optax.sgd(1e-3), seed=0)
        >>> params = jnp.ones(10**6, jnp.bfloat16)
        >>> updates, state = tx.update(jnp.ones_like(params), tx.init(params), params)
        >>> round(float(updates.mean()), 4)  # though each is 0 or -1/256
        -0.001
    """
    tx, words, names = _transformation(tx), _seed_words(seed), _names(keep_wide)

    @errors_of("safenum.optim.stochastic_rounding", exact=True)
    def init(params: Any) -> StochasticRoundingState:
        slots = Slots(tx, params, names)
        inner = slots.beside_params(_checked_init(tx, params, names))
        narrowed = (cast(x, STATE_DTYPE) for x in slots.state.of(inner))
        return StochasticRoundingState(
            jnp.zeros((), np.uint32), jnp.array(words), slots.state.into(inner, narrowed)
        )

    @errors_of("safenum.optim.stochastic_rounding", exact=True)
    def update(
        updates: Any, state: StochasticRoundingState, params: Any = None, **extra_args: Any
    ) -> tuple[Any, StochasticRoundingState]:
        _check_update(state, StochasticRoundingState, params)
        slots = Slots(tx, params, names)
        inner = slots.state.into(
            state.inner_state, map(in_float32, slots.stored(state.inner_state))
        )
        steps, inner = tx.update(
            narrow_leaves_in_float32(updates), inner, narrow_leaves_in_float32(params), **extra_args
        )
        dtypes = update_dtypes(updates, params, steps)

        words = jnp.stack(threefry((state.seed[0], state.seed[1]), (np.uint32(0), state.step)))
        key = jax.random.wrap_key_data(words, impl="threefry2x32")
        streams = iter(leaf_streams(key, slots.count + len(jax.tree.leaves(steps))))

        def rounded(x: jax.Array, dtype: np.dtype) -> jax.Array:
            return round_with_stream(next(streams), x, format_of(dtype), False)

        def as_update(x: Any, dtype: np.dtype) -> Any:
            is_narrowed = dtype.itemsize == 2 and x.dtype != dtype
            return rounded(x, dtype) if is_narrowed else _as_update(x, dtype)

        each = zip(*map(slots.params.of, (params, steps, dtypes)), strict=True)
        moves = [unbiased_update(next(streams), *leaf) for leaf in each]
        inner = slots.state.into(inner, [rounded(x, STATE_DTYPE) for x in slots.state.of(inner)])
        updates = jax.tree.map(as_update, slots.params.into(steps, moves), dtypes)
        return updates, StochasticRoundingState(state.step + np.uint32(1), state.seed, inner)

    return optax.GradientTransformationExtraArgs(init, update)


@public("safenum.optim")
def kahan(
    tx: optax.GradientTransformation, *, keep_wide: Iterable[str] = ()
) -> optax.GradientTransformationExtraArgs:
    """Wrap `tx` so that what rounding takes from a 16-bit parameter or its state is carried over.

    It is `stochastic_rounding` without the randomness, for one more bfloat16 beside each narrow
    number: the compensation of Kahan, "Further remarks on reducing truncation errors" (1965).
    The pair holds about 16 bits. Here too, nothing may change the updates afterwards.
    """
    tx, names = _transformation(tx), _names(keep_wide)

    @errors_of("safenum.optim.kahan", exact=True)
    def init(params: Any) -> KahanState:
        slots = Slots(tx, params, names)
        inner = slots.beside_params(_checked_init(tx, params, names))
        values = slots.state.of(inner)
        heads = [cast(x, STATE_DTYPE) for x in values]
        tails = [tied(jnp.zeros_like(p, STATE_DTYPE), p) for p in slots.params.of(params)]
        tails += [remainder(x, head) for x, head in zip(values, heads, strict=True)]
        return KahanState(slots.as_trees(tails), slots.state.into(inner, heads))

    @errors_of("safenum.optim.kahan", exact=True)
    def update(
        updates: Any, state: KahanState, params: Any = None, **extra_args: Any
    ) -> tuple[Any, KahanState]:
        _check_update(state, KahanState, params)
        slots = Slots(tx, params, names)
        narrow = slots.params.of(params)
        heads, tails = narrow + slots.stored(state.inner_state), jax.tree.leaves(state.compensation)
        if len(tails) != slots.count:
            raise foreign_state()
        n = len(narrow)
        # Stored state was pinned when it was rounded. Pins here would cost float32 copies.
        wide = [*map(in_float32, narrow), *(head.astype(np.float32) for head in heads[n:])]
        values = [x + tail.astype(np.float32) for x, tail in zip(wide, tails, strict=True)]
        steps, inner = tx.update(
            narrow_leaves_in_float32(updates),
            slots.state.into(state.inner_state, values[n:]),
            slots.params.into(params, values[:n]),
            **extra_args,
        )
        dtypes = update_dtypes(updates, params, steps)

        moved = list(map(carried_update, narrow, tails, *map(slots.params.of, (steps, dtypes))))
        split = list(map(carried_state, heads[n:], tails[n:], slots.state.of(inner)))
        compensation = slots.as_trees(tail for _, tail in moved + split)
        inner = slots.state.into(inner, (head for head, _ in split))
        updates = slots.params.into(steps, (move for move, _ in moved))
        return jax.tree.map(_as_update, updates, dtypes), KahanState(compensation, inner)

    return optax.GradientTransformationExtraArgs(init, update)


@public("safenum.optim", exact=True)
def apply_updates(params: Any, updates: Any) -> Any:
    """Each parameter plus its update, in the parameter's own dtype. An update of None is skipped.

    Use it in the place of `optax.apply_updates` or `equinox.apply_updates`.
    """

    def apply(update: Any, param: Any) -> Any:
        if update is None or param is None:
            return param
        with jax.numpy_dtype_promotion("standard"):
            total = jnp.add(in_float32(param) if is_narrow(param) else param, update)
        return cast(total, jnp.result_type(param))

    return jax.tree.map(apply, updates, params, is_leaf=lambda x: x is None)


@public("safenum.optim", exact=True)
def incremental_update(key: ArrayLike, new_tensors: Any, old_tensors: Any, step_size: Any) -> Any:
    """The moving average old + step_size (new - old), with 16-bit leaves rounded without bias.

    Other leaves are as in `optax.incremental_update`. Use a new key at each step.

    Examples:
        >>> import jax, jax.numpy as jnp, safenum
        >>> old = jnp.ones(10**6, jnp.bfloat16)
        >>> mean = safenum.optim.incremental_update(jax.random.key(0), 2 * old, old, 1e-3)
        >>> round(float(mean.astype(jnp.float32).mean()), 4)  # optax gives 1
        1.001
    """
    structure: Any
    olds, structure = jax.tree.flatten(old_tensors)
    pairs = list(zip(structure.flatten_up_to(new_tensors), olds, strict=True))
    narrow = [(new, old) for new, old in pairs if is_narrow(old)]
    steps = [in_float32(step_size) * (in_float32(new) - in_float32(old)) for new, old in narrow]
    rounded = iter(stochastic_add(key, [old for _, old in narrow], steps))

    def average(new: Any, old: Any) -> Any:
        if not is_narrow(old):
            return optax.incremental_update(new, old, step_size)
        mean = next(rounded)  # a difference in float32 could lose a `new` that is much the smaller
        return jnp.where(step_size == 1, new, mean) if new.dtype == old.dtype else mean

    return structure.unflatten(average(*pair) for pair in pairs)


def _as_update(x: Any, dtype: np.dtype) -> Any:
    return x if jnp.result_type(x) == dtype else cast(jnp.asarray(x), dtype)


def _checked_init(tx: optax.GradientTransformation, params: Any, keep_wide: frozenset[str]) -> Any:
    """The float32 state of `tx`, unless it is sure to train these parameters badly."""
    state = tx.init(narrow_leaves_in_float32(params))
    check_accumulators(state, params, keep_wide)
    if (trial := _trial_steps(tx, params)) is None:
        return state
    uphill, has_narrow_one = trial
    if uphill.min() > max(0.5, uphill.max() / 2):
        raise ValueError(
            f"tx has no learning rate: its first step is {uphill.max():.2g} uphill, whatever the "
            "size of the gradient. Scaling the updates after the wrapper undoes its rounding, and "
            "freezes the parameters. Wrap the whole chain, scale_by_learning_rate included. "
            "If you do mean to ascend at that rate, negate the gradients instead."
        )
    if has_narrow_one and not np.isfinite(uphill).any():
        raise ValueError(
            "tx has 16-bit hyperparameters, and its first step is not finite: bfloat16 rounds a "
            "decay of 0.999 to 1. Give optax.inject_hyperparams hyperparam_dtype=jnp.float32, "
            "or put it inside the wrapper."
        )
    return state


def _trial_steps(tx: optax.GradientTransformation, params: Any) -> tuple[np.ndarray, bool] | None:
    """How far uphill the first update takes one narrow weight, for a few gradients.

    With it comes whether `tx` computes with a 16-bit constant of 1. Each parameter has a stand-in
    of one element. None if `tx` cannot be tried on those, or has side effects.
    """
    narrow = [i for i, x in enumerate(jax.tree.leaves(params)) if is_narrow(x)]
    if not narrow:
        return None

    def step(gradient: jax.Array) -> jax.Array:
        ones = jax.tree.map(lambda x: jnp.ones((1,) * np.ndim(x), np.float32), params)
        updates, _ = tx.update(jax.tree.map(lambda x: gradient * x, ones), tx.init(ones), ones)
        return jnp.sign(gradient) * jax.tree.leaves(updates)[narrow[0]].reshape(())

    gradients = np.array([2**-6, 1, -1], np.float32)
    try:
        traced = jax.jit(step).trace(gradients[0])
        if traced.jaxpr.effects:
            return None
        compiled = traced.lower().compile()  # so that it runs at once, even under jit
        uphill = np.array([compiled(gradient) for gradient in gradients], float)
    except Exception:  # tx may need extra arguments, real shapes or values that are being traced
        return None
    operands = (x for equation in traced.jaxpr.eqns for x in equation.invars)
    return uphill, any(is_narrow(x.aval) and np.all(getattr(x, "val", 0) == 1) for x in operands)


def _transformation(tx: Any) -> optax.GradientTransformationExtraArgs:
    if isinstance(tx, optax.MultiSteps):  # it takes extra arguments, but its type does not say so
        return optax.GradientTransformationExtraArgs(tx.init, tx.update)
    if not (hasattr(tx, "init") and hasattr(tx, "update")):
        raise TypeError(f"tx must be an optax transformation such as optax.adam(1e-3), got {tx!r}.")
    return optax.with_extra_args_support(tx)


def _names(keep_wide: Any) -> frozenset[str]:
    names = frozenset([keep_wide] if isinstance(keep_wide, str) else keep_wide)
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f'keep_wide must hold names such as "acc_grads", got {keep_wide!r}.')
    return names


def _seed_words(seed: Any) -> np.ndarray:
    try:
        seed = operator.index(seed)
    except TypeError:
        raise TypeError(
            f"seed must be an integer such as 0, got {seed!r}. "
            'If optax.inject_hyperparams passes it, give that static_args="seed".'
        ) from None
    if not 0 <= seed < 2**64:
        raise ValueError(f"seed must be in [0, 2^64), got {seed}. Take it modulo 2**64.")
    return np.array(divmod(seed, 2**32), np.uint32)


def _check_update(state: Any, kind: type, params: Any) -> None:
    if params is None:
        raise ValueError(
            "it needs the parameters to round them, but params is None. "
            "Call update(grads, state, params)."
        )
    if not isinstance(state, kind):
        raise TypeError(
            f"state must be a {kind.__name__}, got {type(state).__name__}. "
            "Make it with init(params), and restore a checkpoint into that structure."
        )
