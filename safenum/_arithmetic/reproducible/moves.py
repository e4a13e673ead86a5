"""Moves that keep every bit across devices.

XLA may fetch an element from another device by adding zeros to it, which turns -0 into +0. So where
there may be several devices, it is the floats' bits that move.
"""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn

from safenum._arithmetic.formulas.scatters import combined, has_few_updates
from safenum._arithmetic.pairs.elementwise import sets_elements
from safenum._compat.jaxprs import bind_again
from safenum._guards.debugging import is_float
from safenum._guards.pin import to_bits, unsigned_like
from safenum._tracing.target import Target

_SHIFTS = {"gather", "slice", "dynamic_slice", "dynamic_update_slice", "concatenate", "pad"}
_SHIFTS |= {"split", "stack", "unstack", "tile"}


def shifts_elements(equation: JaxprEqn) -> bool:
    return equation.primitive.name in _SHIFTS or sets_elements(equation)


def moved_bit_for_bit(target: Target, equation: JaxprEqn, *operands: Array) -> list[Array]:
    dtype, fill = operands[0].dtype, equation.params.get("fill_value")
    if not (target.spans_devices and is_float(operands[0])) or (info := jnp.finfo(dtype)).bits < 8:
        return _moved(target, equation, *operands)

    def of(part: str) -> list[Array]:
        changes = {}
        if fill is not None:
            filling = np.asarray(getattr(np.array(fill, dtype), part), info.dtype)
            changes["fill_value"] = filling.view(unsigned_like(info.dtype))[()]
        bits = (to_bits(getattr(x, part)) if is_float(x) else x for x in operands)
        return [_as_floats(y, info.dtype) for y in _moved(target, equation, *bits, **changes)]

    return list(map(lax.complex, of("real"), of("imag"))) if dtype.kind == "c" else of("real")


def _as_floats(x: Array, dtype: np.dtype) -> Array:
    """An axis of length 1 would stay on one device, and be fetched from there later, as floats."""
    axes = [axis for axis, n in enumerate(x.shape) if n == 1]
    return lax.expand_dims(lax.bitcast_convert_type(lax.squeeze(x, axes), dtype), axes)


def _moved(target: Target, equation: JaxprEqn, *operands: Array, **changes: Any) -> list[Array]:
    """Of several updates of one element, the last counts."""
    if not sets_elements(equation):
        return bind_again(equation, operands, **changes)
    (start, indices, x), params = operands, equation.params
    if 0 in (*start.shape, *x.shape):
        return [start]
    if params["unique_indices"] or indices.size == indices.shape[-1]:
        return bind_again(equation, operands)
    if has_few_updates(target, equation):
        return [combined(lambda _, later: later, *operands, **params)]
    options = {name: params[name] for name in ("dimension_numbers", "mode")}
    numbers = jnp.arange(x.size).reshape(x.shape)
    last = lax.scatter_max(jnp.full_like(start, -1, numbers.dtype), indices, numbers, **options)
    return [jnp.where(last < 0, start, x.ravel()[last])]
