"""Sharding in types and `shard_map`, which differ the most between JAX versions."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any, cast

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.sharding import NamedSharding, PartitionSpec
from jax.typing import DTypeLike

_SHARDING: Any = jax.sharding

# Without batch dimensions in a gather, a lookup in each row makes every device fetch all indices.
GATHERS_STAY_SHARDED = "operand_batching_dims" in jax.lax.GatherDimensionNumbers._fields


def aval_of(x: Any) -> Any:
    """The abstract value of an array: shape, dtype, weak type and, where typed, sharding."""
    if hasattr(jax, "typeof"):
        return jax.typeof(x)
    core: Any = jax.core
    return without_value(core.get_aval(x))


def without_value(aval: Any) -> Any:
    """Before JAX 0.4.36, the abstract value of a concrete array held the array."""
    core: Any = jax.core
    return core.raise_to_shaped(aval) if hasattr(aval, "val") else aval


def explicit_sharding(aval: Any) -> NamedSharding | None:
    """The sharding in an abstract value, or None unless an explicit mesh axis splits it."""
    sharding = getattr(aval, "sharding", None)
    is_split = sharding is not None and (has_reduced_axes(sharding) or any(sharding.spec))
    return sharding if is_split else None


def has_reduced_axes(sharding: Any) -> bool:
    """Whether a sharding or its spec has `reduced` or `unreduced` axes. It cannot be iterated."""
    spec = getattr(sharding, "spec", sharding)
    return bool(getattr(spec, "reduced", None) or getattr(spec, "unreduced", None))


def _without_reduced_axes(sharding: Any) -> Any:
    if not has_reduced_axes(sharding):
        return sharding
    spec = PartitionSpec(*getattr(sharding, "spec", sharding).partitions)
    return NamedSharding(sharding.mesh, spec) if hasattr(sharding, "mesh") else spec


def unmarked(x: Any) -> Any:
    """`x` with its partial sums added up, and no `reduced` axes. Its cotangent gets them back."""
    sharding = getattr(aval_of(x), "sharding", None)
    return reshard(x, _without_reduced_axes(sharding)) if has_reduced_axes(sharding) else x


def keeping_marks(fun: Callable[..., jax.Array], *operands: jax.Array) -> jax.Array:
    """`fun` of the unmarked operands, marked again if all of them are, as the first one is."""
    y = fun(*map(unmarked, operands))
    shardings = [getattr(aval_of(x), "sharding", None) for x in operands]
    if not all(map(has_reduced_axes, shardings)):
        return y
    first: Any = shardings[0]
    return reshard(y, first.update(spec=first.spec.update(partitions=aval_of(y).sharding.spec)))


def result_sharding(results: Any, operands: Sequence[Any]) -> Any:
    """The sharding in the type of each result, or None if no result or operand is split."""
    is_split = any(map(explicit_sharding, (*jax.tree.leaves(results), *operands)))
    return jax.tree.map(lambda aval: aval.sharding, results) if is_split else None


def reshard(x: jax.Array, sharding: NamedSharding | PartitionSpec | None) -> jax.Array:
    """`x` with `sharding` in its type. None leaves it alone."""
    return x if sharding is None else _explicit("reshard")(x, sharding)


def partitioned_by_compiler(fun: Callable[..., Any], out_sharding: Any) -> Callable[..., Any]:
    """`fun` with only its result's sharding stated, and the rest left to the partitioner."""
    if out_sharding is None:
        return fun
    auto_axes = _explicit("auto_axes")
    mesh = getattr(jax.tree.leaves(out_sharding)[0], "mesh", None) or _SHARDING.get_abstract_mesh()
    plain = auto_axes(
        fun, axes=mesh.explicit_axes, out_sharding=jax.tree.map(_without_reduced_axes, out_sharding)
    )

    def run(*operands: Any) -> Any:
        results = plain(*jax.tree.map(unmarked, operands))
        return jax.tree.map(
            lambda s, y: reshard(y, s) if has_reduced_axes(s) else y, out_sharding, results
        )

    return run


def with_whole_axes(
    fun: Callable[[jax.Array], jax.Array], x: jax.Array, axes: Sequence[int]
) -> jax.Array:
    """Apply `fun` to `x` gathered along `axes`, and split the result again where it divides."""
    sharding = explicit_sharding(aval_of(x))
    if has_reduced_axes(sharding):
        return keeping_marks(lambda x: with_whole_axes(fun, x, axes), x)
    if sharding is None or not any(sharding.spec[axis] for axis in axes):
        return fun(x)
    spec = list(sharding.spec)
    for axis in axes:
        spec[axis] = None
    y = fun(reshard(x, NamedSharding(sharding.mesh, PartitionSpec(*spec))))
    shard = sharding.shard_shape(x.shape)
    for axis in axes:
        if y.shape[axis] % (x.shape[axis] // shard[axis]) == 0:
            spec[axis] = sharding.spec[axis]
    return reshard(y, NamedSharding(sharding.mesh, PartitionSpec(*spec)))


def as_a_constraint(sharding: Any) -> Any:
    """An entry of a `jit`'s `in_shardings` or `out_shardings` for `with_sharding_constraint`.

    None if it asks nothing of the compiler. Explicit axes are settled by the types already.
    """
    if not isinstance(sharding, _SHARDING.Sharding):
        return None
    mesh: Any = getattr(sharding, "mesh", None)
    if not getattr(mesh, "explicit_axes", ()):
        return sharding
    auto = mesh.auto_axes
    spec = (tuple(x for x in jax.tree.leaves(axes) if x in auto) for axes in sharding.spec)
    return NamedSharding(mesh, PartitionSpec(*spec)) if auto else None


def sharded_like(x: jax.Array, y: jax.Array) -> jax.Array:
    """`y`, which automatic sharding splits as it does `x`, if its lengths are multiples of those.

    A sharding does not pass along the axis of a gather, but it passes through a select, which the
    compiler removes afterwards.
    """
    lengths = list(zip(x.shape, y.shape, strict=True))
    if any(new != old and new % old for old, new in lengths):
        return y
    growth = [(0, new - old, 0) for old, new in lengths]
    return jnp.where(True, y, jax.lax.pad(x.real.astype(y.dtype), jnp.zeros((), y.dtype), growth))


def zeros_like(x: jax.Array, dtype: DTypeLike | None = None) -> jax.Array:
    """Zeros that vary over the same axes of `shard_map` as `x`, which JAX 0.6's own do not.

    The carry of a loop needs that, and so do the operands of a primitive that is bound directly.
    """
    zeros = jnp.zeros_like(x, dtype)
    if jax.__version_info__[:2] == (0, 6):
        return cast(Any, jax.lax).pvary(zeros, tuple(aval_of(x).vma - aval_of(zeros).vma))
    return zeros


def varying_with(other: jax.Array, x: jax.Array) -> jax.Array:
    """`x`, typed as varying over the axes of `shard_map` that `other` varies over too."""
    return jnp.where(zeros_like(other, bool).any(), x, x)


def allow_in_shard_map(primitive: Primitive) -> None:
    """Before varying axes were part of types, `shard_map` wanted a rule for each primitive."""
    if hasattr(jax, "shard_map"):
        return
    rules = importlib.import_module("jax.experimental.shard_map")
    for name in ("register_standard_check", "register_standard_rewrite"):
        if hasattr(rules, name):
            getattr(rules, name)(primitive)


def may_check_replication(primitives: Iterable[str]) -> bool:
    """Whether such an old `shard_map`, around this trace or among these, may look at each step."""
    if hasattr(jax, "shard_map"):
        return False
    core: Any = jax.core
    if hasattr(core, "nonempty_axis_env_DO_NOT_USE"):
        return "shard_map" in primitives or core.nonempty_axis_env_DO_NOT_USE()
    return "shard_map" in primitives or bool(core.thread_local_state.trace_state.axis_env)


def shard_map_like(params: dict[str, Any], fun: Callable[..., Any]) -> Callable[..., Any]:
    """`fun` under the `shard_map` that an equation's parameters describe."""
    mesh = params["mesh"]
    if "in_specs" in params:
        names = params["newly_manual_axes" if "newly_manual_axes" in params else "manual_axes"]
        specs = {side: tuple(params[side]) for side in ("in_specs", "out_specs")}
        return cast(Any, jax).shard_map(
            fun, mesh=mesh, axis_names=set(names), check_vma=params["check_vma"], **specs
        )

    def spec(names: dict[int, Any]) -> PartitionSpec:
        return PartitionSpec(*map(names.get, range(max(names, default=-1) + 1)))

    ins, outs = (tuple(map(spec, params[side])) for side in ("in_names", "out_names"))
    shard_map = importlib.import_module("jax.experimental.shard_map").shard_map
    return shard_map(fun, mesh, ins, outs, check_rep=False, auto=params["auto"])


def _explicit(name: str) -> Any:
    if hasattr(_SHARDING, name):
        return getattr(_SHARDING, name)
    try:
        return getattr(importlib.import_module("jax.experimental.shard"), name)
    except ImportError:
        raise TypeError(
            f"out_sharding needs explicit sharding, which JAX {jax.__version__} lacks. "
            "Upgrade JAX, or use jax.lax.with_sharding_constraint on the result."
        ) from None


def spans_devices(ctx: Any) -> bool:
    """Whether the program that a lowering context belongs to may run on several devices."""
    return getattr(ctx.module_context.axis_context, "num_devices", None) != 1
