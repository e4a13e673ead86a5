"""The primitive that gives a kernel wider arithmetic than its operands, with x64 off too.

Switching x64 on inside a traced function does not survive `grad`: the backward pass is traced
after the scope has closed. So the wide values never appear in a jaxpr. One opaque primitive
maps narrow operands to a narrow result, each transformation of it is the same primitive with
another kernel, and only its lowering opens the scope.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, mlir
from jax.typing import DTypeLike

from safenum._compat.compiler import unfolded
from safenum._compat.jaxprs import register_batching, zero_tangent
from safenum._compat.sharding import (
    allow_in_shard_map,
    aval_of,
    sharded_like,
    without_value,
)
from safenum._guards.debugging import run_compiled
from safenum._tracing.jet import register_jet
from safenum._tracing.kernel import Aval, Kernel
from safenum._tracing.target import Target, lower_function, register_lowering

# A hashable choice of arithmetic. It runs a kernel on its operands in that, and rounds to a dtype.
# It is traced with x64 on if the target has float64, and otherwise with it off.
Level = Callable[[Kernel, Sequence[jax.Array], np.dtype, Target], jax.Array]


def evaluate(
    kernel: Kernel,
    *operands: jax.Array,
    level: Level,
    dtype: DTypeLike,
    weak_type: bool = False,
) -> jax.Array:
    """`kernel(*operands)` computed at `level` and rounded to `dtype`, as are its derivatives.

    Call it under `jit`: an eager bind costs several times a compiled call.
    """
    return kernel_p.bind(
        *operands, kernel=kernel, level=level, dtype=np.dtype(dtype), weak_type=weak_type
    )


kernel_p = Primitive("safenum_kernel")


@kernel_p.def_abstract_eval
def _abstract_eval(
    *avals: Aval, kernel: Kernel, level: Level, dtype: np.dtype, weak_type: bool
) -> Aval:
    # Updated rather than rebuilt, so that it keeps its sharding.
    return kernel.result(*map(without_value, avals)).update(dtype=dtype, weak_type=weak_type)


def _lower(
    target: Target,
    ctx: mlir.LoweringRuleContext,
    *operands: Any,
    kernel: Kernel,
    level: Level,
    dtype: np.dtype,
    weak_type: bool,
) -> Any:
    def body(target: Target, *arrays: jax.Array) -> list[jax.Array]:
        arrays = tuple(map(unfolded, arrays))
        y = kernel(*arrays) if kernel.traits.only_moves else level(kernel, arrays, dtype, target)
        return [sharded_like(arrays[0], y) if kernel.traits.keeps_axes else y]

    return lower_function(body, target, ctx, operands)


def _batch(
    _: Any,
    operands: Sequence[jax.Array],
    axes: Sequence[int | None],
    *,
    kernel: Kernel,
    **params: Any,
) -> tuple[jax.Array, int]:
    kernel, operands = kernel.batched(operands, axes)
    return kernel_p.bind(*operands, kernel=kernel, **params), 0


def _jvp(
    primals: Sequence[jax.Array], tangents: Sequence[Any], *, kernel: Kernel, **params: Any
) -> tuple[jax.Array, jax.Array]:
    result = kernel_p.bind(*primals, kernel=kernel, **params)
    if not jnp.issubdtype(result.dtype, jnp.inexact):
        return result, zero_tangent(result)
    perturbed = tuple(i for i, t in enumerate(tangents) if type(t) is not ad.Zero)
    count = kernel.traits.indices
    if kernel.traits.linear and perturbed == tuple(range(count, len(primals))):
        return result, kernel_p.bind(*primals[:count], *tangents[count:], kernel=kernel, **params)
    # One bind for all the tangents: a sum of two rounded terms would round twice.
    operands = (*primals, *(tangents[i] for i in perturbed))
    return result, kernel_p.bind(*operands, kernel=kernel.tangent(perturbed), **params)


def _transpose(
    cotangent: Any, *operands: Any, kernel: Kernel, level: Level, **_: Any
) -> list[jax.Array | None]:
    results: list[jax.Array | None] = [None] * len(operands)
    if type(cotangent) is ad.Zero:
        return results
    unknown = tuple((i, x.aval) for i, x in enumerate(operands) if ad.is_undefined_primal(x))
    known = [x for x in operands if not ad.is_undefined_primal(x)]
    for wanted, (position, aval) in enumerate(unknown):
        results[position] = evaluate(
            kernel.transposed(unknown, wanted),
            *known,
            cotangent,
            level=level,
            dtype=aval.dtype,
            weak_type=aval.weak_type and aval_of(cotangent).weak_type,
        )
    return results


register_lowering(kernel_p, _lower)
allow_in_shard_map(kernel_p)
run_compiled(kernel_p, lambda kernel, **_: kernel)
register_batching(kernel_p, _batch)
register_jet(kernel_p, lambda kernel, **_: kernel.traits.linear)
ad.primitive_jvps[kernel_p] = _jvp
ad.primitive_transposes[kernel_p] = _transpose
