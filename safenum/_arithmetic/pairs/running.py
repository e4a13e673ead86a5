"""From arrays to arrays, by way of pairs."""

from __future__ import annotations

from collections.abc import Sequence

import jax

from safenum._arithmetic.pairs.arithmetic import Pairs
from safenum._compat.jaxprs import Program, trace
from safenum._tracing.dtypes import FLOAT64
from safenum._tracing.target import Target
from safenum._tracing.walk import Walker


def in_pairs(program: Program, operands: Sequence[jax.Array], target: Target) -> list[jax.Array]:
    """The results of a program that has no calls, from pairs of the target's widest float."""
    pairs = Pairs(target)
    run = pairs.between_arrays
    if target.word == FLOAT64:
        return run(program, operands)
    # With x64 on, the Python floats in the rules are doubles.
    return Walker(pairs.one_word).run(trace(lambda *xs: run(program, xs), *operands), operands)
