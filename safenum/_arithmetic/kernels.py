"""Running a kernel in an arithmetic."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from safenum._compat.jaxprs import Program, trace
from safenum._compat.sharding import aval_of
from safenum._numbers.complex import Complex
from safenum._numbers.tables import for_pairs
from safenum._tracing.dtypes import FLOAT64, retyped, with_parts
from safenum._tracing.kernel import Kernel
from safenum._tracing.target import Target


class SelfExtending(Kernel):
    """A kernel of one operand, with a method of its own for extra precision."""

    def with_extra_bits(self, x: jax.Array, dtype: np.dtype, target: Target) -> jax.Array:
        """Its result, rounded once to `dtype`."""
        raise NotImplementedError

    def on_pairs(self, x: Any, target: Target) -> Complex:
        """Its rule inside another kernel that runs in pairs."""
        raise NotImplementedError

    def loses_digits(self, dtype: np.dtype, target: Target) -> bool:
        """Whether the target's widest float would give more error than it should."""
        raise NotImplementedError


def program_of(kernel: Kernel, operands: Sequence[jax.Array], word: np.dtype) -> Program:
    """The kernel, traced with its numbers in floats of this type."""
    return trace(kernel, *kernel.with_numbers(retyped, map(aval_of, operands), word))


def between_casts(kernel: Kernel, word: np.dtype, dtype: np.dtype, *operands: Any) -> jax.Array:
    """The kernel in floats of the type `word`, from operands of any, and cast to `dtype`."""
    y = kernel(*kernel.with_numbers(lambda x: x.astype(with_parts(x.dtype, word)), operands))
    return (y if dtype.kind == "c" else jnp.real(y)).astype(dtype)


def program_for_pairs(kernel: Kernel, dtype: np.dtype, operands: Sequence[Any]) -> Program:
    with for_pairs():
        return trace(partial(between_casts, kernel, FLOAT64, dtype), *operands)
