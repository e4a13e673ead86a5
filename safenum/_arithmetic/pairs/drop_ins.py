"""Running a kernel in pairs, with nothing overflowing or underflowing on the way.

An exponent beside each pair makes sure of that, at three times the steps. So the CPU first tries
without, and takes the slower branch only for results that have left the range. A branch would make
an accelerator's host wait.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn, jaxpr_as_fun

from safenum._arithmetic.formulas.marks import inlined
from safenum._arithmetic.functions.records import FUNCTIONS
from safenum._arithmetic.kernels import SelfExtending, program_of
from safenum._arithmetic.native.arithmetic import as_written
from safenum._arithmetic.pairs.arithmetic import Pairs
from safenum._arithmetic.pairs.operations import SCALED, TENTATIVE, Operations
from safenum._arithmetic.pairs.reductions import Grade, is_thin
from safenum._arithmetic.pairs.storage import computes
from safenum._arithmetic.pairs.values import each, pairs_in
from safenum._arithmetic.sums.contractions import Layout, is_short
from safenum._arithmetic.sums.groups import PSUMS
from safenum._compat.compiler import barrier
from safenum._compat.jaxprs import Program, avals_of, trace
from safenum._guards.debugging import is_float
from safenum._tracing.arithmetic import Rule
from safenum._tracing.control_flow import FLOWS
from safenum._tracing.dtypes import is_double
from safenum._tracing.kernel import Kernel
from safenum._tracing.target import Target
from safenum._tracing.walk import operations

# These need exponents anyway, or cannot stand in a branch.
_NOT_TRIED = {"cumprod", "safenum_kernel", *PSUMS, *FLOWS}


def in_pairs(
    kernel: Kernel,
    operands: Sequence[jax.Array],
    dtype: np.dtype,
    target: Target,
    grade: Grade,
    steps: Operations,
) -> jax.Array:
    program = _flat(program_of(kernel, operands, target.word))

    def run(pairs: Pairs) -> jax.Array:
        numbers = kernel.with_numbers(pairs.lift, operands)
        return pairs.round(pairs.run_flat(program, numbers, dtype == target.word)[0], dtype)

    last = Pairs(target, grade, steps, target.word)
    may_try = target.is_cpu and steps is SCALED and grade != "exact"
    if not may_try or not _is_worth_trying(program, dtype, grade):
        return run(last)
    operands = list(map(barrier, operands))  # or the caller's product could be fused into a sum
    y = run(first := _FirstAttempt(target, grade))
    is_decided = jnp.isfinite(sum(map(jnp.sum, first.decisive), 0.0))
    last.in_lanes = last.stores = False  # it is seldom run, and should take no memory until then

    def mended() -> jax.Array:
        return jnp.where(jnp.isfinite(y) & is_decided, y, run(last))

    return lax.cond(jnp.isfinite(y.sum()) & is_decided, lambda: y, mended)


class _FirstAttempt(Pairs):
    """It lists the numbers whose NaN would not reach the results, as in a comparison."""

    def __init__(self, target: Target, grade: Grade) -> None:
        super().__init__(target, grade, TENTATIVE)
        self.decisive: list[jax.Array] = []

    def rule_for(self, equation: JaxprEqn) -> Rule | None:
        rule = super().rule_for(equation)
        gives_floats = all(map(is_float, avals_of(equation.outvars)))
        if rule is None or (gives_floats and equation.primitive.name not in FUNCTIONS):
            return rule

        def checked(equation: JaxprEqn, *operands: Any) -> Any:
            operands = each(TENTATIVE.checked, operands)
            if not gives_floats:  # the kernel's own operands have one word, and are right as NaN
                self.decisive += [x.hi for x in pairs_in(operands) if x.lo is not None]
            return rule(equation, *operands)

        return checked


def _is_worth_trying(program: Program, dtype: np.dtype, grade: Grade) -> bool:
    steps = list(filter(computes, operations(program)))
    sizes = [aval.size for e in steps for aval in avals_of(e.invars)]
    largest = max((size for size in sizes if isinstance(size, int)), default=0)

    def forbids(equation: JaxprEqn) -> bool:
        """A long product needs exponents, and a function costs more than they do."""
        name, (x, *_) = equation.primitive.name, avals_of(equation.invars)
        if name == "reduce_prod":
            return len(steps) == 1 or not is_short(x.shape, equation.params["axes"])
        return name in _NOT_TRIED or (name in FUNCTIONS and x.size == largest)

    def gains(equation: JaxprEqn) -> bool:
        """One product of two words needs no more range than its result. Slices have their own."""
        if equation.primitive.name != "dot_general":
            return len(steps) > 1 or equation.primitive.name != "mul"
        is_one_product = (layout := Layout(equation)).k == 1 and len(steps) == 1
        return not is_one_product and (grade == "matrix" or is_thin(layout, grade))

    return is_double(dtype) and not any(map(forbids, steps)) and any(map(gains, steps))


def _flat(program: Program) -> Program:
    """With its calls and kernels inlined, so that the walker sees all that is dead.

    A matrix that is transposed for a product goes into that as it was.
    """
    transposed: dict[int, Any] = {}

    def inline(equation: JaxprEqn, *operands: jax.Array) -> list[jax.Array]:
        if isinstance(kernel := equation.params["kernel"], SelfExtending):
            return as_written(equation, *operands)
        return jaxpr_as_fun(_flat(trace(kernel, *operands)))(*operands)

    def transpose(equation: JaxprEqn, x: jax.Array) -> jax.Array:
        (y,) = as_written(equation, x)
        transposed[id(y)] = x, y  # which keeps that `id` taken
        return y

    def dot(equation: JaxprEqn, *sides: jax.Array) -> Any:
        summed, batch = equation.params["dimension_numbers"]
        if batch[0] or any(x.ndim != 2 for x in sides) or len(summed[0]) != 1:
            return as_written(equation, *sides)
        axes: Any = [
            (axis ^ (id(x) in transposed),) for x, (axis,) in zip(sides, summed, strict=True)
        ]
        a, b = (transposed.get(id(x), [x])[0] for x in sides)
        return lax.dot_general(a, b, (axes, batch))

    return inlined(program, {"safenum_kernel": inline, "transpose": transpose, "dot_general": dot})
