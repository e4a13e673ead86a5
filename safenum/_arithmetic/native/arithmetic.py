"""Running a kernel in one of the target's own float types."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn

from safenum._compat.compiler import CPU_DELETES_CASTS
from safenum._compat.jaxprs import bind_again
from safenum._guards.pin import cast
from safenum._tracing.arithmetic import Arithmetic, Rule
from safenum._tracing.dtypes import with_parts
from safenum._tracing.target import Target


@dataclass(frozen=True)
class AsWritten(Arithmetic[jax.Array]):
    """Each float as the program has it. An operation without a rule is JAX's own."""

    rules: Mapping[str, Rule] = field()

    def lift(self, x: jax.Array) -> jax.Array:
        return x

    def round(self, x: jax.Array, dtype: Any) -> jax.Array:
        return as_result(x, np.dtype(dtype))

    def constant(self, value: Any, dtype: Any, user: JaxprEqn | None) -> jax.Array:
        return value if isinstance(value, jax.Array) else jnp.asarray(value, dtype)

    def without_rule(self, _: Any, equation: JaxprEqn, operands: list[Any]) -> list[jax.Array]:
        return as_written(equation, *operands)


@dataclass(frozen=True)
class Native(AsWritten):
    """Each float in the type `word`."""

    word: np.dtype
    target: Target

    def lift(self, x: jax.Array) -> jax.Array:
        return as_operand(x, self.word, self.target)


class Unpinned(Native):
    """With plain casts, so that the CPU can run a whole kernel as one fusion.

    As for JAX's own function, the compiler may then leave out a rounding on either side.
    """

    def lift(self, x: jax.Array) -> jax.Array:
        return x.astype(self.word)

    def round(self, x: jax.Array, dtype: Any) -> jax.Array:
        return x.astype(dtype)


def as_written(equation: JaxprEqn, *operands: jax.Array) -> list[jax.Array]:
    with equation.ctx.manager:  # which holds its mesh
        return bind_again(equation, operands)


def as_operand(x: jax.Array, real: np.dtype, target: Target) -> jax.Array:
    """`x` in `real`, or in the complex type made of it."""
    if x.dtype in (np.float32, np.complex64) and target.is_cpu and not CPU_DELETES_CASTS:
        return x.astype(with_parts(x.dtype, real))  # a pin would bar the CPU's fast reductions
    if x.dtype == jnp.bfloat16 and not target.is_cpu:  # a select would be a pass of its own
        return lax.reduce_precision(x.astype(np.float32), 8, 7).astype(real)
    return cast(x, with_parts(x.dtype, real))


def as_result(y: jax.Array, dtype: np.dtype) -> jax.Array:
    """`y` rounded to `dtype`. The cotangent of a real operand is the real part of a complex one."""
    return cast(y if dtype.kind == "c" else jnp.real(y), dtype)
