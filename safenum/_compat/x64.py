"""Switching JAX's 64-bit types on for the length of a trace, on every supported version."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import jax
import jax.experimental
import numpy as np
from jax.interpreters import mlir

# Keyed by primitive and operand types, but not by the x64 flag that the entries depend on.
LOWERING_CACHES = ("lowering_cache", "cached_primitive_lowerings")


def x64(enabled: bool) -> AbstractContextManager[Any]:
    """A thread-local scope with `jax_enable_x64` set."""
    owner: Any = jax if hasattr(jax, "enable_x64") else jax.experimental
    return owner.enable_x64(enabled)


def default_float() -> np.dtype:
    """float64 with x64 on, and otherwise float32."""
    return np.dtype(jax.dtypes.canonicalize_dtype(np.float64))


def x64_is_on() -> bool:
    return default_float() == np.float64


def lower_with_x64(
    enabled: bool,
    fun: Callable[..., Sequence[jax.Array]],
    ctx: mlir.LoweringRuleContext,
    operands: Sequence[Any],
) -> Any:
    """Lower `fun` with x64 on or off, into a module that is being lowered with either."""
    lower = mlir.lower_fun(fun, multiple_results=True)
    if x64_is_on() == enabled:
        return lower(ctx, *operands)
    module = ctx.module_context
    caches: dict[str, Any] = {name: {} for name in LOWERING_CACHES if hasattr(module, name)}
    if not caches:
        raise RuntimeError(
            f"safenum cannot find the lowering cache of JAX {jax.__version__}, so float32 and "
            "float64 code could be mixed up. Upgrade safenum, or use an older JAX."
        )
    inner = dataclasses.replace(
        ctx,
        module_context=dataclasses.replace(module, **caches),
        dim_var_values=[_resized(size, 64 if enabled else 32) for size in ctx.dim_var_values],
    )
    with x64(enabled):
        results = lower(inner, *operands)
    ctx.tokens_out = inner.tokens_out
    return results


def _resized(size: Any, bits: int) -> Any:
    """The value of a symbolic dimension, in the type that it has inside the scope."""
    integer = mlir.ir.RankedTensorType.get((), mlir.ir.IntegerType.get_signless(bits))
    return mlir.ir.Operation.create("stablehlo.convert", results=[integer], operands=[size]).result
