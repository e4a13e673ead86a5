"""Running a program with each float of one type replaced by a pair. Others stay as they are."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn

from safenum._arithmetic.formulas.marks import SCALING, inlined, is_marked, mark_of
from safenum._arithmetic.functions.records import Function
from safenum._arithmetic.functions.steps import STEPS
from safenum._arithmetic.native.arithmetic import as_written
from safenum._arithmetic.pairs import elementwise
from safenum._arithmetic.pairs.by_formula import FORMULAS
from safenum._arithmetic.pairs.elementwise import move
from safenum._arithmetic.pairs.functions import or_else
from safenum._arithmetic.pairs.one_word import OneWord
from safenum._arithmetic.pairs.operations import (
    LAZY,
    Operations,
)
from safenum._arithmetic.pairs.reductions import Grade
from safenum._arithmetic.pairs.rules import IN_ONE_WORD, by_record, table
from safenum._arithmetic.pairs.storage import Keep, storage
from safenum._arithmetic.pairs.values import each, high_words, is_number, lifted, normalised
from safenum._arithmetic.parameters import named_with, unknown_parameters
from safenum._arithmetic.sums import lanes
from safenum._compat import tuning
from safenum._compat.compiler import REASSOCIATES, barrier
from safenum._compat.jaxprs import (
    Program,
    all_avals,
    avals_of,
    trace,
)
from safenum._compat.sharding import aval_of
from safenum._compat.source import frames_of, place_of
from safenum._guards.debugging import is_float
from safenum._guards.pin import pin
from safenum._numbers.complex import Complex, on_parts, parts, real_parts
from safenum._numbers.pair import Pair
from safenum._numbers.subnormals import read_with_subnormals, round_with_subnormals
from safenum._tracing.arithmetic import Arithmetic, Rule, in_context
from safenum._tracing.control_flow import FLOWS
from safenum._tracing.dtypes import FLOAT64, with_parts
from safenum._tracing.target import Target
from safenum._tracing.walk import Walker, implementation, operations


class Pairs(Arithmetic[Any]):
    """The floats of type `wide` become pairs of the target's widest float.

    An operation without a rule runs in one word, with a warning.
    """

    unroll = 1
    formulas, steps, takes_filters = FORMULAS, STEPS, True

    def __init__(
        self,
        target: Target,
        grade: Grade = "all bits",
        operations: Operations = LAZY,
        wide: np.dtype = FLOAT64,
    ) -> None:
        self.target, self.word, self.wide, self.stores = target, target.word, wide, target.is_cpu
        self.grade, self.operations, self.has_all_bits = grade, operations, grade == "all bits"
        self.in_lanes = target.is_cpu  # which is faster there, and takes longer to compile
        self.one_word = OneWord({}, self.word)
        self.plan: dict[Any, Keep] = {}
        self.rules: dict[str, Rule] = table(self)

    def with_operations(self, operations: Operations) -> Pairs:
        pairs = Pairs(self.target, self.grade, operations, self.wide)
        pairs.stores = self.stores
        return pairs

    def rule_for(self, equation: JaxprEqn) -> Rule | None:
        if not any(map(self._is_wide, all_avals(equation))):
            return as_written
        name = mark_of(equation) or equation.primitive.name
        if name not in IN_ONE_WORD and name != SCALING and unknown_parameters(equation):
            return None
        rule = move if elementwise.sets_elements(equation) else self.rules.get(name)
        return rule and partial(in_context, rule)

    def without_rule(self, walker: Walker[Any], equation: JaxprEqn, operands: list[Any]) -> Any:
        """A library's primitive may be written in other operations."""
        traced, operands = equation.params.get("traced"), normalised(operands)
        with equation.ctx.manager:
            if traced and (results := traced.lowering.on_pairs(traced, self.target, operands)):
                return results
            if (program := implementation(equation)) is not None:
                return self.run(program, operands, walker.inside(equation))
            place = place_of([f for e in (equation, *walker.callers) for f in frames_of(e)])
            unknown = unknown_parameters(equation) if equation.primitive.name in self.rules else {}
            warnings.warn(
                f"safenum.accurate: {named_with(equation, unknown)} at {place} has no rule for "
                f"pairs, and runs in {self.word}. Wrap it in safenum.as_written if that is what "
                "you want.",
                stacklevel=1,
            )
            return self.on_high_words(equation, *operands)

    def has_rule(self, equation: JaxprEqn) -> bool:
        """Whether the operation's results have two words."""
        if equation.primitive.name in IN_ONE_WORD:
            return False
        if equation.primitive.name in self.rules or elementwise.sets_elements(equation):
            return not unknown_parameters(equation)
        if (program := implementation(equation)) is None:
            return False
        inner = (e for e in operations(program) if any(map(is_float, avals_of(e.outvars))))
        return all(e.primitive.name in FLOWS or self.has_rule(e) for e in inner)

    def is_whole(self, equation: JaxprEqn) -> bool:
        return is_marked(equation)

    def _is_wide(self, aval: Any) -> bool:
        return is_float(aval) and aval.dtype == with_parts(aval.dtype, self.wide)

    # From arrays to arrays

    def run(self, program: Program, operands: Sequence[Any], around: Any = None) -> list[Any]:
        """Inline its calls, choose what to store, and walk it, perhaps as part of another walk."""
        self.plan |= storage(program := inlined(program), False)
        return (around or Walker(self)).run(program, operands)

    def run_flat(self, program: Program, operands: Sequence[Any], to_words: bool) -> list[Any]:
        """For a program that has no calls. With `to_words`, its results need only one word."""
        self.plan |= storage(program, to_words and self.grade != "exact")
        return Walker(self).run(program, operands)

    def between_arrays(self, program: Program, operands: Sequence[jax.Array]) -> list[jax.Array]:
        """Lift the operands of a program that has no calls, walk it, and round its results."""

        def run(*operands: jax.Array) -> list[jax.Array]:
            numbers = [self.lift(x) if self._is_wide(x) else x for x in operands]
            results = self.run_flat(program, numbers, self.word == self.wide)
            return [self.round(y, a.dtype) for y, a in zip(results, program.out_avals, strict=True)]

        if self.word == self.wide:
            return run(*operands)
        # With x64 on, the Python floats in the rules are doubles.
        return Walker(self.one_word).run(trace(run, *operands), operands)

    def lift(self, x: jax.Array) -> Any:
        """It is guarded, or the caller's last operation could be merged with our first."""
        if self.grade == "exact" and is_float(x) and x.dtype.itemsize > 1:
            words = [read_with_subnormals(part, self.word) for part in real_parts(x)]
            return Complex(*words) if x.dtype.kind == "c" else words[0]
        is_large = isinstance(x.size, int) and x.size >= tuning.FEWEST_TERMS_IN_LANES
        # The CPU would store a pinned copy for several users.
        guard = barrier if is_large and self.stores and not REASSOCIATES else pin
        return lifted(x if self.operations.has_range else guard(x), self.word)

    def round(self, x: Any, dtype: Any) -> jax.Array:
        """An integer is rounded down."""
        if not is_number(x):
            return x
        x, dtype = each(self.operations.checked, x), np.dtype(dtype)
        nearest = round_with_subnormals if self.grade == "exact" else Pair.rounded
        x = each(Pair.floor, x) if dtype.kind in "iu" else x
        return elementwise.rounded(x, dtype, nearest)

    def constant(self, value: Any, dtype: Any, user: JaxprEqn | None) -> Any:
        if not self._is_wide(jax.core.ShapedArray((), dtype) if dtype else None):
            return self.one_word.constant(value, dtype, user)
        if isinstance(value, jax.Array) and self.word == self.wide:
            return lifted(value, self.word)

        def split(x: np.ndarray) -> Pair:
            hi = x.astype(self.word)
            lo = np.subtract(x, hi, np.zeros_like(x), where=np.isfinite(hi)).astype(self.word)
            return Pair(jnp.asarray(hi), jnp.asarray(lo) if lo.any() else None)

        x = np.asarray(value, dtype)
        return Complex(split(x.real), split(x.imag)) if x.dtype.kind == "c" else split(x)

    # What is kept of a value

    def keep(self, variable: Any) -> Keep:
        return self.plan.get(variable, Keep(False))

    def kept(self, variable: Any, x: Any) -> Any:
        if not is_number(x):
            return x
        if (keep := self.keep(variable)).is_last:
            x = Pair(self.round(x, self.word))
            return lanes.materialize(x) if keep.is_stored and self.stores else x
        return self.store(x, keep.is_normalised) if keep.is_stored else x

    def store(self, x: Any, normalises: bool = True) -> Any:
        """Of a pytree of numbers."""

        def tidied(x: Pair) -> Pair:
            if x.exponent is not None:
                return x.unit() if self.stores else x
            return self.operations.checked(x).normalised() if normalises else x

        x = each(tidied, x)
        return lanes.materialize(x) if self.stores and len(jax.tree.leaves(x)) > 1 else x

    def carried(self, x: Any) -> Any:
        return each(lambda part: part.plain().normalised().dense(), x)

    def stepped(self, values: list[Any]) -> list[Any]:
        """Store the loop's scalars in one fusion."""
        scalars = {i: x for i, x in enumerate(values) if is_number(x) and not parts(x).real.ndim}
        types = {aval_of(word).update(weak_type=False) for word in jax.tree.leaves(scalars)}
        stored = self.store(scalars) if len(types) == 1 else {}  # in `shard_map` they may differ
        return [stored.get(i, x) for i, x in enumerate(values)]

    # What the rules share

    def function(self, record: Function, equation: JaxprEqn, *operands: Any) -> Any:
        return by_record(self, record, equation, *operands)

    def with_special_values(self, equation: JaxprEqn, operands: Sequence[Any], y: Any) -> Any:
        return on_parts(partial(or_else, operands), y, self.on_high_words(equation, *operands)[0])

    def on_high_words(self, equation: JaxprEqn, *operands: Any) -> list[Any]:
        results = Walker(self.one_word).equation(equation, list(map(high_words, operands)))
        pairs = zip(results, avals_of(equation.outvars), strict=True)
        return [lifted(pin(y), self.word) if self._is_wide(aval) else y for y, aval in pairs]
