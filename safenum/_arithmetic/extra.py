"""The arithmetics with extra precision, for any kernel."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn

from safenum._arithmetic import compensated
from safenum._arithmetic.in_float64 import in_float64
from safenum._arithmetic.interpreter import (
    ELEMENTWISE_RULES,
    Interpreter,
    Number,
    Value,
    lifted,
    on_parts,
    parts,
)
from safenum._arithmetic.native import in_working_precision
from safenum._arithmetic.reduction_rules import Grade, Reductions, in_one_word, is_one_sum
from safenum._arithmetic.sparse_scatter import SparseScatter, is_sparse
from safenum._compat.sharding import aval_of
from safenum._numbers.scaled_pair import ScaledPair
from safenum._tracing.dtypes import is_double, with_parts
from safenum._tracing.kernel import Kernel
from safenum._tracing.primitive import kernel_p
from safenum._tracing.target import Target
from safenum._tracing.walk import operations


class SelfExtending(Kernel):
    """A kernel of one operand, with a method of its own for extra precision."""

    def with_extra_bits(self, x: jax.Array, dtype: np.dtype, target: Target) -> jax.Array:
        """Its result, rounded once to `dtype`."""
        raise NotImplementedError

    def natively(self, x: jax.Array, dtype: np.dtype, target: Target) -> jax.Array:
        """Its result in working precision."""
        raise NotImplementedError

    def on_scaled_pairs(self, x: Number, target: Target) -> Number:
        """Its rule inside another kernel that runs on scaled pairs."""
        raise NotImplementedError

    def loses_digits(self, target: Target) -> bool:
        """Whether working precision would give more error than it should, on this target."""
        raise NotImplementedError


@dataclass(frozen=True)
class ExtraPrecision:
    """At least twice the result's precision, and no overflow or underflow on the way.

    That is float64 for narrower types, and otherwise scaled pairs: of float64 words, or of
    float32 words on a platform that has no others. The "exact" grade always uses them.
    """

    grade: Grade
    compensates: bool = False  # products and sums of two go without an exponent of their own

    def __call__(
        self, kernel: Kernel, operands: Sequence[jax.Array], dtype: np.dtype, target: Target
    ) -> jax.Array:
        if isinstance(kernel, SelfExtending):
            return kernel.with_extra_bits(operands[0], dtype, target)
        types = [dtype, *(x.dtype for x in operands[kernel.index_operand_count :])]
        is_exact = self.grade == "exact"
        if not is_exact and kernel.scatters and set(types) == {dtype}:
            program = jax.make_jaxpr(kernel)(*operands)
            if is_one_sum(program) and any(map(is_sparse, operations(program))):
                walker = SparseScatter(lambda kernel, rows: self(kernel, rows, dtype, target))
                return walker.run(program, operands)[0]
        if target.has_float64 and not any(map(is_double, types)) and not is_exact:
            return in_float64(kernel, operands, dtype, target)
        word = target.word
        verbatim, numbers = (
            operands[: kernel.index_operand_count],
            operands[kernel.index_operand_count :],
        )
        avals = [
            aval_of(x).update(dtype=with_parts(x.dtype, word), weak_type=False) for x in numbers
        ]
        program = jax.make_jaxpr(kernel)(*map(aval_of, verbatim), *avals)
        values = [lifted(x, word, is_exact) for x in numbers]
        is_result = dtype == word and not is_exact and is_one_sum(program)
        interpreter = _interpreter(Reductions(self.grade, target, is_result), self.compensates)
        (result,) = interpreter.run(program, [*verbatim, *values])
        result = (
            on_parts(compensated.finished, cast(Number, result)) if self.compensates else result
        )
        result = in_one_word(result) if dtype == word and not is_exact else result

        def rounded(x: ScaledPair, real: np.dtype) -> jax.Array:
            # A high word is its pair rounded already, if subnormal results may be flushed.
            return x.high_word() if real == word and not is_exact else x.rounded(real)

        if dtype.kind != "c":
            return rounded(parts(result).real, dtype)
        return lax.complex(*(rounded(part, jnp.finfo(dtype).dtype) for part in parts(result)))


def _interpreter(reductions: Reductions, compensates: bool) -> Interpreter:
    def nested(equation: JaxprEqn, *operands: Value) -> Value | list[Value]:
        kernel = equation.params["kernel"]
        if isinstance(kernel, SelfExtending):
            result = kernel.on_scaled_pairs(cast(Number, operands[0]), reductions.target)
            return result if equation.params["dtype"].kind == "c" else parts(result).real
        program = jax.make_jaxpr(kernel)(*(atom.aval for atom in equation.invars))
        return interpreter.run(program, operands)

    rules = {**ELEMENTWISE_RULES, **reductions.rules(), kernel_p.name: nested}
    interpreter = Interpreter(
        rules | compensated.RULES if compensates else rules, reductions.target
    )
    return interpreter


def extra_where_needed(
    kernel: Kernel, operands: Sequence[jax.Array], dtype: np.dtype, target: Target
) -> jax.Array:
    """Working precision, unless the kernel knows that the target would lose digits in it."""
    if isinstance(kernel, SelfExtending) and kernel.loses_digits(target):
        return kernel.with_extra_bits(operands[0], dtype, target)
    return natively(kernel, operands, dtype, target)


def natively(
    kernel: Kernel, operands: Sequence[jax.Array], dtype: np.dtype, target: Target
) -> jax.Array:
    """Working precision, in the kernel's own form for the target if it has one."""
    if isinstance(kernel, SelfExtending):
        return kernel.natively(operands[0], dtype, target)
    return in_working_precision(kernel, operands, dtype, target)
