"""The arithmetics that run a kernel in one of the target's own float types."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn

from safenum._compat.compiler import CPU_DELETES_CASTS
from safenum._guards.debugging import is_float
from safenum._guards.pin import cast, pin, tied, to_bits
from safenum._numbers.divide import divide
from safenum._tracing.dtypes import with_parts, working_type
from safenum._tracing.kernel import Kernel
from safenum._tracing.target import Target
from safenum._tracing.walk import ArrayWalker


def in_working_precision(
    kernel: Kernel, operands: Sequence[jax.Array], dtype: np.dtype, target: Target
) -> jax.Array:
    """Run in the result's precision, or float32 if that is narrower."""
    operands = as_operands(kernel, operands, working_type(dtype), target)
    return as_result(Dividing().run(jax.make_jaxpr(kernel)(*operands), operands)[0], dtype)


class Dividing(ArrayWalker):
    """Stops a quotient becoming a product, after which the mean of 41 ones is not 1."""

    def operation(self, equation: JaxprEqn, operands: list[jax.Array]) -> Sequence[jax.Array]:
        if equation.primitive.name != "div" or not is_float(operands[0]):
            return super().operation(equation, operands)
        a, d = jnp.broadcast_arrays(*operands)
        return [a / tied(d, a) if a.dtype.kind == "c" else divide(*operands)]


@dataclass(frozen=True)
class Unpinned:
    """In `real` or wider, by plain casts, so that the CPU can run a whole kernel as one fusion.

    As for JAX's own function, the compiler may then leave out a rounding on either side.
    """

    real: np.dtype

    def __call__(
        self, kernel: Kernel, operands: Sequence[jax.Array], dtype: np.dtype, target: Target
    ) -> jax.Array:
        real = np.promote_types(working_type(dtype), self.real if target.has_float64 else "f4")
        numbers = (x.astype(real) for x in operands[kernel.index_operand_count :])
        return kernel(*operands[: kernel.index_operand_count], *numbers).astype(dtype)


def as_operands(
    kernel: Kernel, operands: Sequence[jax.Array], real: np.dtype, target: Target
) -> list[jax.Array]:
    """The kernel's indices and masks as they are, then its numbers in `real`."""
    numbers = (as_operand(x, real, target) for x in operands[kernel.index_operand_count :])
    return [*operands[: kernel.index_operand_count], *numbers]


def as_operand(x: jax.Array, real: np.dtype, target: Target) -> jax.Array:
    """`x` in `real`, or in the complex type made of it."""
    if x.dtype in (np.float32, np.complex64) and target.is_cpu and not CPU_DELETES_CASTS:
        return x.astype(with_parts(x.dtype, real))  # a pin would bar the CPU's fast reductions
    if x.dtype == jnp.bfloat16 and not target.is_cpu:  # there a pin would be a pass of its own
        return lax.bitcast_convert_type(to_bits(x).astype(np.uint32) << 16, np.float32).astype(real)
    return cast(x, with_parts(x.dtype, real))


def as_result(y: jax.Array, dtype: np.dtype) -> jax.Array:
    """`y` rounded to `dtype`. The cotangent of a real operand is the real part of a complex one."""
    return cast(y if dtype.kind == "c" else jnp.real(y), dtype)


def in_words(
    kernel: Kernel, operands: Sequence[jax.Array], dtype: np.dtype, target: Target
) -> jax.Array:
    """Run in the target's widest float type."""
    return as_result(pin(kernel(*as_operands(kernel, operands, target.word, target))), dtype)
