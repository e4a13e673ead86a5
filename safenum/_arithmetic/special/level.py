"""Runs a special function's record in the arithmetic that its result needs."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from safenum._arithmetic.native.arithmetic import Native
from safenum._arithmetic.pairs.arithmetic import Pairs
from safenum._arithmetic.special import derivatives
from safenum._arithmetic.special.derivatives import Orders
from safenum._arithmetic.special.precision import Precision
from safenum._arithmetic.special.records import SPECIAL, Shortcut, Special
from safenum._compat.compiler import barrier
from safenum._compat.jaxprs import any_promotion
from safenum._compat.sharding import aval_of
from safenum._tracing.batches import by_effort
from safenum._tracing.dtypes import is_double
from safenum._tracing.target import Target
from safenum._tracing.walk import Walker

_SHORT_BATCH, _LONG_BATCH = 1024, 128  # for a shortcut, and for what it leaves


@dataclass(frozen=True)
class SpecialLevel:
    """A result narrower than a word needs pairs only for spare bits."""

    extra_bits: int  # of its sums, beyond those of a result as wide as a word
    has_pairs: bool = True

    def precision(self, spare: int, dtype: np.dtype, target: Target) -> tuple[Precision, bool]:
        """And whether it is for pairs."""
        word_bits = jnp.finfo(target.word).nmant + 1
        is_narrow = target.has_float64 and not is_double(dtype)
        extra = self.extra_bits if target.has_float64 else 8
        bits = min((32 if is_narrow else word_bits + extra) + spare, 2 * word_bits - 2)
        needs_pairs = bits > word_bits + 1
        in_pairs = (needs_pairs and spare > 0) or (self.has_pairs and not is_narrow)
        exponent_bits = word_bits + in_pairs * (word_bits if needs_pairs else 7)
        return Precision.on(target, bits, exponent_bits, in_pairs and not needs_pairs), in_pairs

    def __call__(
        self, name: str, orders: Orders, operands: Sequence[Array], dtype: np.dtype, target: Target
    ) -> list[Array]:
        def run(record: Special | Shortcut, *xs: Array) -> list[Array]:
            p, in_pairs = self.precision(record.spare_bits, dtype, target)
            program = derivatives.program(
                p, record.formula, orders, list(map(aval_of, xs)), in_pairs
            )
            arithmetic: Any = Native({}, p.word, target)
            walk = Walker(arithmetic).run
            if in_pairs:
                arithmetic = Pairs(target, "twice" if p.is_mixed else "all bits", wide=p.word)
                walk = arithmetic.run
            ys = [arithmetic.round(y, dtype) for y in walk(program, list(map(arithmetic.lift, xs)))]
            return barrier(ys) if target.is_cpu else ys

        record, shortcut, like = SPECIAL[name], SPECIAL[name].shortcut, operands[0]
        if not (shortcut and target.has_float64 and like.size and max(map(len, orders)) < 2):
            return run(record, *operands)
        p, _ = self.precision(shortcut.spare_bits, dtype, target)
        if not p.is_local:
            return run(record, *operands)
        xs = [x.ravel() for x in operands]
        with any_promotion():
            effort = shortcut.effort(p, *(x.astype(p.word) for x in xs))
        ys = [jnp.full_like(xs[0], np.nan, dtype)] * len(orders)
        ys = by_effort(functools.partial(run, shortcut), [*xs, effort], ys, effort, _SHORT_BATCH)
        is_left = functools.reduce(operator.or_, map(jnp.isnan, ys))
        ys = by_effort(functools.partial(run, record), xs, ys, is_left, _LONG_BATCH)
        return [y.reshape(like.shape) for y in ys]
