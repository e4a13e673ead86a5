"""Running a program with each float of one type replaced by a pair. Others stay as they are."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn

from safenum._arithmetic.formulas import complex as complex_formulas
from safenum._arithmetic.formulas.fourier import fft
from safenum._arithmetic.formulas.marks import ONE_WORD, SCALING, inlined, is_marked, mark_of
from safenum._arithmetic.functions.records import FUNCTIONS, Function
from safenum._arithmetic.functions.steps import STEPS, with_exponent
from safenum._arithmetic.kernels import SelfExtending, program_for_pairs
from safenum._arithmetic.native.arithmetic import as_written
from safenum._arithmetic.pairs import elementwise
from safenum._arithmetic.pairs.by_formula import COMPLEX_FORMULAS, FORMULAS, product_in_type
from safenum._arithmetic.pairs.elementwise import ELEMENTWISE_RULES, MOVES, move, on_refs
from safenum._arithmetic.pairs.functions import or_else, remainder
from safenum._arithmetic.pairs.one_word import OneWord
from safenum._arithmetic.pairs.operations import (
    LAZY,
    SCALED,
    TENTATIVE,
    Operations,
    with_faults_shown,
)
from safenum._arithmetic.pairs.reductions import Grade, Reductions
from safenum._arithmetic.pairs.selections import largest_with_exponent, selection_rules
from safenum._arithmetic.pairs.storage import Keep, storage
from safenum._arithmetic.pairs.values import (
    each,
    high_words,
    is_number,
    lifted,
    normalised,
    parts,
    takes_complex,
)
from safenum._arithmetic.parameters import named_with, unknown_parameters
from safenum._arithmetic.sums import lanes
from safenum._compat.compiler import relaid
from safenum._compat.jaxprs import (
    Program,
    avals_of,
    likeness,
    sharding_of_results,
    trace,
    trace_loosely,
    without_shardings,
)
from safenum._compat.sharding import aval_of, partitioned_by_compiler
from safenum._compat.source import frames_of, place_of
from safenum._guards.debugging import is_float
from safenum._guards.pin import pin
from safenum._numbers.complex import Complex, on_parts, real_parts
from safenum._numbers.pair import Overlap, Pair
from safenum._numbers.subnormals import read_with_subnormals, round_with_subnormals
from safenum._tracing.arithmetic import Arithmetic, Rule, in_context
from safenum._tracing.control_flow import FLOWS
from safenum._tracing.dtypes import FLOAT64, with_parts
from safenum._tracing.target import Target
from safenum._tracing.walk import Walker, implementation, operations

# Their results are exact in one word, or are meant to have no more.
_IN_ONE_WORD = ["dce_sink", "empty", "empty2", "nextafter", "reduce_precision", "zeros_like"]
_IN_ONE_WORD += ["pure_callback", "io_callback", "debug_callback", "debug_print", ONE_WORD]
_EXTRA_BITS = 20  # of a function in a drop-in, beyond those of one word


class Pairs(Arithmetic[Any]):
    """The floats of type `wide` become pairs of the target's widest float.

    An operation without a rule runs in one word, with a warning.
    """

    unroll = 1
    formulas, steps = FORMULAS, STEPS

    def __init__(
        self,
        target: Target,
        grade: Grade = "all bits",
        operations: Operations = LAZY,
        wide: np.dtype = FLOAT64,
    ) -> None:
        self.target, self.word, self.wide, self.stores = target, target.word, wide, target.is_cpu
        self.grade, self.operations, self.has_all_bits = grade, operations, grade == "all bits"
        self.in_lanes = target.is_cpu
        self.decisive: list[jax.Array] = []  # numbers whose NaN would not reach the results
        self.one_word = OneWord({}, self.word)
        self.plan: dict[Any, Keep] = {}
        self.compiled: dict[Any, Callable[..., Any]] = {}
        self.rules = self._table()

    # The table

    def _table(self) -> dict[str, Rule]:
        cheap: dict[str, Rule] = {
            **ELEMENTWISE_RULES,
            **self.operations.rules(),
            "mul": self._product,
            **dict.fromkeys(MOVES, move),
            **{name: partial(_step, step.on_pairs) for name, step in self.steps.items()},
            "convert_element_type": partial(elementwise.convert, self.word, self.wide),
            "bitcast_convert_type": partial(elementwise.bitcast, self.word, self.wide),
            **dict.fromkeys(("new_ref", "get", "swap"), self._on_refs),
            **dict.fromkeys(_IN_ONE_WORD, self._in_one_word),
            SCALING: self._scale,
            "safenum_kernel": self._kernel,
        }
        real: dict[str, Rule] = {
            **{name: partial(self._formula, how) for name, how in self.formulas.items()},
            **{name: partial(self._function, record) for name, record in FUNCTIONS.items()},
            **selection_rules(self.target),
            "rem": lambda e, *xs: self.store(self.with_special_values(e, xs, remainder(*xs))),
            "fft": lambda e, x: fft(x, partial(self.store, normalises=False), **e.params),
            "reduce": self._reduce,
        }
        of_complex: dict[str, Rule] = {
            **{name: partial(self._formula, how) for name, how in COMPLEX_FORMULAS.items()},
            **dict.fromkeys(complex_formulas.FUNCTIONS, self._complex_function),
        }
        rules = {name: self._costly(rule) for name, rule in real.items()} | cheap
        for name in self._reductions(None).rules():
            if not self.has_all_bits or name not in self.formulas:
                rules[name] = self._costly(self._reduction, takes_any_form=True)
        if self.operations is SCALED:
            rules["reduce_max"] = partial(largest_with_exponent, self.target)
        for name, formula in of_complex.items():
            if name != "div" or self.operations not in (SCALED, TENTATIVE):
                rules[name] = _either(takes_complex, self._costly(formula), rules[name])
        power = self._costly(real["integer_pow"])
        return rules | {
            "integer_pow": _either(lambda e: e.params["y"] < 1, power, rules["integer_pow"]),
        }

    def rule_for(self, equation: JaxprEqn) -> Rule | None:
        if not any(map(self._is_wide, avals_of(equation.invars + equation.outvars))):
            return as_written
        name = mark_of(equation) or equation.primitive.name
        if name not in _IN_ONE_WORD and name != SCALING and unknown_parameters(equation):
            return None
        rule = move if elementwise.sets_elements(equation) else self.rules.get(name)
        if rule and self.operations is TENTATIVE and _may_hide_nan(equation):
            return partial(self._deciding, rule)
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
            return self._in_one_word(equation, *operands)

    def has_rule(self, equation: JaxprEqn) -> bool:
        """Whether the operation's results have two words."""
        if equation.primitive.name in _IN_ONE_WORD:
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
        """It is pinned, or the caller's last operation could be merged with our first."""
        if self.grade == "exact" and is_float(x) and x.dtype.itemsize > 1:
            words = [read_with_subnormals(part, self.word) for part in real_parts(x)]
            return Complex(*words) if x.dtype.kind == "c" else words[0]
        return lifted(x if self.operations in (SCALED, TENTATIVE) else pin(x), self.word)

    def round(self, x: Any, dtype: Any) -> jax.Array:
        if not is_number(x):
            return x
        dtype = np.dtype(dtype)
        if dtype.kind == "c":
            return jax.lax.complex(*(self.round(z, jnp.finfo(dtype).dtype) for z in parts(x)))
        x = with_faults_shown(parts(x).real) if self.operations is TENTATIVE else parts(x).real
        if not jnp.issubdtype(dtype, jnp.inexact):
            return x.hi != 0 if dtype.kind == "b" else elementwise.to_integer(x.floor(), dtype)
        return round_with_subnormals(x, dtype) if self.grade == "exact" else x.rounded(dtype)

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

    def kept(self, variable: Any, x: Any) -> Any:
        if (keep := self.plan.get(variable)) is None or not is_number(x):
            return x
        if keep.is_last:
            x = Pair(self.round(x, self.word))
            return lanes.materialize(x) if keep.is_stored and self.stores else x
        return self.store(x, keep.is_normalised) if keep.is_stored else x

    def store(self, x: Any, normalises: bool = True) -> Any:
        """Of a pytree of numbers."""

        def tidied(x: Pair) -> Pair:
            if x.exponent is not None:
                return x.unit() if self.stores else x
            if self.operations is TENTATIVE:  # whose faults must stay in the low word
                return x.as_a_factor().unchecked() if normalises and x.overlap else x
            return x.normalised() if normalises else x

        x = jax.tree.map(partial(each, tidied), x, is_leaf=is_number)
        return lanes.materialize(x) if self.stores and len(jax.tree.leaves(x)) > 1 else x

    def carried(self, x: Any) -> Any:
        return each(lambda part: part.plain().normalised().dense(), x)

    def stepped(self, values: list[Any]) -> list[Any]:
        """Store the loop's scalars in one fusion."""
        scalars = {i: x for i, x in enumerate(values) if is_number(x) and not parts(x).real.ndim}
        types = {aval_of(word).update(weak_type=False) for word in jax.tree.leaves(scalars)}
        stored = self.store(scalars) if len(types) == 1 else {}  # in `shard_map` they may differ
        return [stored.get(i, x) for i, x in enumerate(values)]

    # The rules that need the arithmetic itself

    def _costly(self, rule: Rule, takes_any_form: bool = False) -> Rule:
        """In a program, it is traced once for all operations like it, and need not shard."""

        def shared(equation: JaxprEqn, *operands: Any) -> Any:
            if not self.has_all_bits:
                return rule(equation, *operands)
            if not takes_any_form or equation.primitive.name != "reduce_sum":
                operands = normalised(operands)
            if (sharding := sharding_of_results(equation)) is None:
                key = likeness(equation)
                return self.compiled.setdefault(key, jax.jit(partial(rule, equation)))(*operands)

            def unsharded(*operands: Any) -> list[Any]:
                return self.run(without_shardings(equation, operands), operands)

            return partitioned_by_compiler(unsharded, sharding)(*operands)

        return shared

    def _keep(self, equation: JaxprEqn | None) -> Keep:
        return self.plan.get(equation and equation.outvars[0], Keep(False))

    def _reductions(self, equation: JaxprEqn | None) -> Reductions:
        is_last = self._keep(equation).is_last and not self.has_all_bits
        return Reductions(self.grade, self.operations, self.target, self.in_lanes, is_last)

    def _reduction(self, equation: JaxprEqn, *operands: Any) -> Any:
        reductions = self._reductions(equation)
        y = reductions.rules()[equation.primitive.name](equation, *operands)
        return jax.tree.map(partial(each, reductions.finished), y, is_leaf=is_number)

    def _product(self, equation: JaxprEqn, x: Any, y: Any) -> Any:
        if equation.params.get("out_dtype") is not None:
            return self._formula(product_in_type, equation, x, y)
        if isinstance(x, Complex):
            return self.operations.product(x, y)
        if self._keep(equation).is_a_term and self.operations is TENTATIVE:
            return self.operations.term(x, y)
        has_no_checks = self.operations not in (SCALED, TENTATIVE)
        exact = has_no_checks and elementwise.by_power_of_two(equation, x, y)
        return exact or self._reductions(equation).product(x, y)

    def _deciding(self, rule: Rule, equation: JaxprEqn, *operands: Any) -> Any:
        """The kernel's own operands, which have one word, are never NaN for want of range."""
        numbers = jax.tree.leaves(operands, lambda x: isinstance(x, Pair))
        self.decisive += [x.hi + x.lo for x in numbers if is_number(x) and x.lo is not None]
        return in_context(rule, equation, *operands)

    @cached_property
    def _inside_functions(self) -> Pairs:
        """Arguments are reduced, so only the last scaling of a formula can need an exponent."""
        if self.operations is LAZY:
            return self
        pairs = Pairs(self.target, self.grade, LAZY, self.wide)
        pairs.rules["safenum_times_two_to"] = lambda _, x, n: with_exponent(x, n)
        return pairs

    def _function(self, record: Function, equation: JaxprEqn, *xs: Any) -> Any:
        """Nothing is stored on the way, so that it is one fusion."""
        bits = jnp.finfo(self.word).nmant + 1
        formula = partial(record.formula, bits=bits + (bits if self.has_all_bits else _EXTRA_BITS))
        program = trace_loosely(formula, avals_of(equation.invars))
        (y,) = Walker(self._inside_functions).run(program, xs)
        y = y if y.exponent is None else self.operations.settled(y)
        is_whole = record.is_whole and not self.has_all_bits
        return self.store(y if is_whole else self.with_special_values(equation, xs, y))

    def _complex_function(self, equation: JaxprEqn, *xs: Any) -> Any:
        name = equation.primitive.name
        (y,) = self.run(trace(complex_formulas.FUNCTIONS[name], *avals_of(equation.invars)), xs)
        only_picks = name in complex_formulas.SELECTIONS
        return self.store(y if only_picks else self.with_special_values(equation, xs, y))

    def with_special_values(self, equation: JaxprEqn, operands: Sequence[Any], y: Any) -> Any:
        return on_parts(partial(or_else, operands), y, self._in_one_word(equation, *operands)[0])

    def _formula(self, formula: Any, equation: JaxprEqn, *operands: Any) -> Any:
        avals = avals_of(equation.invars)
        if any(0 in aval.shape for aval in avals):
            return self._in_one_word(equation, *operands)
        roundoff, result = float(jnp.finfo(self.word).epsneg) ** 2, equation.outvars[0].aval
        formula = partial(formula, **equation.params, result=result, roundoff=roundoff)
        return self.run(trace_loosely(formula, avals), operands)[: len(equation.outvars)]

    def _kernel(self, equation: JaxprEqn, *operands: Any) -> Any:
        """One of safenum's own functions runs in this arithmetic, whatever its level."""
        kernel, dtype = equation.params["kernel"], equation.params["dtype"]
        if isinstance(kernel, SelfExtending) and not self.has_all_bits:
            y = kernel.on_pairs(operands[0], self.target)
            return y if dtype.kind == "c" else y.real
        avals = avals_of(equation.invars)
        return self.run(program_for_pairs(kernel, dtype, avals, self.wide), operands)

    def _reduce(self, equation: JaxprEqn, *operands: Any) -> list[Any]:
        inside, half = (
            Pairs(self.target, self.grade, self.operations, self.wide),
            len(operands) // 2,
        )
        inside.stores = False

        def combine(a: Any, b: Any) -> Any:
            return tuple(map(self.carried, inside.run(equation.params["jaxpr"], [*a, *b])))

        values = tuple(map(self.carried, operands))
        axes = equation.params["dimensions"]
        return list(lanes.reduced(values[:half], values[half:], combine, axes))

    def _on_refs(self, equation: JaxprEqn, *operands: Any) -> Any:
        return on_refs(equation, *map(self.carried, operands))

    def _scale(self, equation: JaxprEqn, x: Pair, *power: Any) -> list[Any]:
        x = normalised(x)
        (hi, *exponent), (lo, *low_exponent) = (
            [high_words(y) for y in self.run(equation.params["jaxpr"], [Pair(word), *power])]
            for word in (x.hi, x.low)
        )
        if power:
            return [Pair(hi, lo, Overlap.ANY)]
        halves = ((abs(hi) == 0.5) & (lo * hi < 0)).astype(exponent[0].dtype)
        lo = jnp.ldexp(relaid(lo), low_exponent[0] - exponent[0])
        return [Pair(hi, lo).scaled(halves), exponent[0] - halves]

    def _in_one_word(self, equation: JaxprEqn, *operands: Any) -> list[Any]:
        results = Walker(self.one_word).equation(equation, list(map(high_words, operands)))
        pairs = zip(results, avals_of(equation.outvars), strict=True)
        return [lifted(pin(y), self.word) if self._is_wide(aval) else y for y, aval in pairs]


def _either(test: Callable[[JaxprEqn], bool], first: Rule, second: Rule) -> Rule:
    return lambda equation, *xs: (first if test(equation) else second)(equation, *xs)


def _may_hide_nan(equation: JaxprEqn) -> bool:
    return not all(map(is_float, avals_of(equation.outvars)))


def _step(on_pairs: Callable[..., Any], equation: JaxprEqn, *operands: Any) -> list[Any]:
    results = on_pairs(*operands, **equation.params)
    return list(results) if isinstance(results, tuple) else [results]
