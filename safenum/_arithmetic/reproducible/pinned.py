"""Doubles whose every step happens as written. Longer operations are formulas of such steps."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn

from safenum._arithmetic.extremes import EXTREMES
from safenum._arithmetic.formulas import complex as complex_formulas, fourier
from safenum._arithmetic.formulas.marks import inlined
from safenum._arithmetic.functions.records import FUNCTIONS, Function
from safenum._arithmetic.levels import SPECIAL_LEVELS
from safenum._arithmetic.native.arithmetic import AsWritten, as_written
from safenum._arithmetic.pairs.by_formula import COMPLEX_FORMULAS, FORMULAS
from safenum._arithmetic.pairs.elementwise import COMPARISONS, MOVES, rounded
from safenum._arithmetic.pairs.values import lifted, takes_complex
from safenum._arithmetic.reproducible import sums
from safenum._arithmetic.reproducible.formulas import (
    IN_A_FIXED_ORDER,
    is_as_it_is,
    with_special_values,
)
from safenum._arithmetic.reproducible.in_pairs import FixedPairs
from safenum._arithmetic.reproducible.moves import moved_bit_for_bit, shifts_elements
from safenum._arithmetic.special import derivatives
from safenum._arithmetic.special.records import SPECIAL
from safenum._compat.jaxprs import Program, all_avals, bind_again, trace, trace_loosely
from safenum._compat.sharding import aval_of
from safenum._guards.debugging import is_float
from safenum._guards.pin import pin, ungrouped
from safenum._numbers.complex import Complex
from safenum._numbers.divide import divide, is_rounded_once, square_root
from safenum._numbers.products import power_by_squaring, without_fma
from safenum._numbers.tables import for_pairs
from safenum._tracing.arithmetic import Rule, in_context
from safenum._tracing.control_flow import FLOWS
from safenum._tracing.dtypes import FLOAT32, FLOAT64, is_double
from safenum._tracing.target import Target
from safenum._tracing.walk import Walker

# They compute nothing, and read no float's value.
COPIES = {*MOVES, "select_n", "real", "imag", "complex", "conj", "neg", "bitcast_convert_type"}
COPIES |= {"empty", "empty2", "zeros_like", "dce_sink", "iota", "new_ref", "get", "swap"}
NEVER_ROUNDED = {*EXTREMES, "clamp", "abs", "sign", "floor", "ceil", "round", "rem", "is_finite"}
NEVER_ROUNDED |= {*COMPARISONS, "argmax", "argmin", "sort", "top_k"}
NEVER_ROUNDED |= {"nextafter", "reduce_precision"}
# A backend may choose their order or their result, for integers too.
CHOICES = ("sort", "top_k", "reduce", "reduce_window", "platform_index")


def stable(equation: JaxprEqn, *operands: Array) -> list[Array]:
    """`sort` or `top_k`, with equal elements in their order."""
    changes = {"is_stable": True} if "is_stable" in equation.params else {}
    return bind_again(equation, operands, **changes)


def cpus_branch(platforms: Sequence[Any], has_default: bool = False) -> int | None:
    """The one that `platform_dependent` takes on a CPU, and so on every platform here."""
    found = (i for i, names in enumerate(platforms) if names is None or "cpu" in names)
    return next(found, len(platforms) if has_default else None)


def _cond(walker: Walker[Any], equation: JaxprEqn, operands: list[Any]) -> Sequence[Any]:
    if (platforms := equation.params.get("branches_platforms")) is None:
        return FLOWS["cond"](walker, equation, operands)
    return walker.run(equation.params["branches"][cpus_branch(platforms)], operands[1:])


CPU_FLOWS = FLOWS | {"cond": _cond}


def _sum(operation: Callable[..., Array], _: JaxprEqn, x: Array, y: Array) -> Array:
    return ungrouped(operation(x, y))


def _complex_product(z: Array, w: Array, **_: Any) -> Array:
    return lax.complex(z.real * w.real - z.imag * w.imag, z.real * w.imag + z.imag * w.real)


def _power(x: Array, *, y: int, **_: Any) -> Array:
    return power_by_squaring(x, y) if y > 0 else 1 / _power(x, y=-y) if y else jnp.ones_like(x)


def _fft(x: Array, **params: Any) -> Array:
    y = fourier.fft(Complex(x.real, x.imag) if x.dtype.kind == "c" else x, lambda z: z, **params)
    return lax.complex(*y) if isinstance(y, Complex) else y


_ROUNDED: dict[str, Any] = {"mul": lambda x, y: pin(x * y), "div": divide, "sqrt": square_root}
REAL_FORMULAS: dict[str, Any] = {
    **FORMULAS,
    "square": lambda x, **_: x * x,
    "integer_pow": _power,
    "one_minus_square": lambda x, **_: (1 - x) * (1 + x),
    **dict.fromkeys(("fma", "fmuladd"), lambda x, y, z, **_: x * y + z),
    "reduce_sum": sums.sum_in_a_tree,
    "fft": _fft,
    **IN_A_FIXED_ORDER,
}
_COMPLEX_FORMULAS = COMPLEX_FORMULAS | {"mul": _complex_product}
OF_COMPLEX = {*_COMPLEX_FORMULAS, *complex_formulas.FUNCTIONS, *REAL_FORMULAS}


class Pinned(AsWritten):
    """An operation without a rule is JAX's own. Walk it with x64 on."""

    unroll = 1

    def __init__(self, target: Target) -> None:
        def by(formula: Callable[..., Any]) -> Rule:
            return partial(self._by_formula, formula)

        def expansions(table: dict[str, Any]) -> dict[str, Rule]:
            return {name: by(partial(_expanded, formula)) for name, formula in table.items()}

        real: dict[str, Rule] = {
            **{k: rule for k, rule in expansions(REAL_FORMULAS).items() if k not in NEVER_ROUNDED},
            **{name: by(partial(_function, record)) for name, record in FUNCTIONS.items()},
            **{name: partial(_in_doubles, operation) for name, operation in _ROUNDED.items()},
            "dot_general": by(sums.product_in_order),
        }
        of_complex: dict[str, Rule] = {
            **expansions(REAL_FORMULAS | _COMPLEX_FORMULAS),
            **dict.fromkeys(complex_formulas.FUNCTIONS, by(_complex_function)),
            "dot_general": real["dot_general"],
        }
        of_both: dict[str, Rule] = {
            **dict.fromkeys(sums.EXACT_SUMS.keys() - {"reduce_sum"}, partial(sums.exactly, target)),
            **dict.fromkeys(("add", "add_any"), partial(_sum, lax.add)),
            "sub": partial(_sum, lax.sub),
            "convert_element_type": lambda e, x: converted(x, e.params["new_dtype"]),
            **dict.fromkeys(("sort", "top_k"), stable),
            "platform_index": lambda e: jnp.int32(cpus_branch(**e.params)),
            "iota": as_written,
            "safenum_special": self._special,
        }
        super().__init__(real | of_both)
        self.target, self.complex_rules = target, of_complex | of_both

    def is_whole(self, equation: JaxprEqn) -> bool:
        return is_as_it_is(equation)

    def rule_for(self, equation: JaxprEqn) -> Rule | None:
        name = equation.primitive.name
        has_floats = any(map(is_float, all_avals(equation)))
        if is_as_it_is(equation) or _is_exact_too(equation) or not (has_floats or name in CHOICES):
            return None
        if shifts_elements(equation):
            return partial(in_context, partial(moved_bit_for_bit, self.target))
        rule = (self.complex_rules if takes_complex(equation) else self.rules).get(name)
        return rule and partial(in_context, rule)

    def _by_formula(self, formula: Callable[..., Any], equation: JaxprEqn, *xs: Array) -> Any:
        with without_fma(), for_pairs(False):
            program = trace_loosely(partial(formula, equation), *xs)
        return self.run(program, xs)[: len(equation.outvars)]

    def _special(self, equation: JaxprEqn, *xs: Array) -> list[Array]:
        """To the bits of a float32."""
        record = SPECIAL[equation.params["function"]]
        p, in_pairs = SPECIAL_LEVELS["high"].precision(record.spare_bits, FLOAT32, self.target)
        p = p._replace(stores=False)
        xs = tuple(converted(x, FLOAT64) for x in xs)
        with without_fma():
            program = derivatives.program(
                p, record.formula, equation.params["orders"], list(map(aval_of, xs)), in_pairs
            )
        return (self.in_pairs if in_pairs else self.run)(program, xs)

    def run(self, program: Program, operands: Sequence[Array]) -> list[Array]:
        return Walker(self, CPU_FLOWS).run(program, operands)

    def in_pairs(self, program: Program, operands: Sequence[Array]) -> list[Array]:
        """A program's results, with its doubles carried in pairs."""
        with without_fma():
            run = partial(FixedPairs(self.target).between_arrays, inlined(program))
            steps = trace(lambda *xs: run(xs), *operands)
        return self.run(steps, operands)


def _in_doubles(operation: Callable[..., Array], _: JaxprEqn, *operands: Array) -> Array:
    return operation(*(x.astype(FLOAT64) for x in operands))


def _expanded(formula: Callable[..., Any], equation: JaxprEqn, *operands: Array) -> Any:
    result = equation.outvars[0].aval if equation.outvars else None
    return formula(*operands, **equation.params, result=result, roundoff=2.0**-53)


def _function(record: Function, equation: JaxprEqn, *operands: Array) -> Array:
    y = record.formula(*operands, bits=53)
    return y if record.is_whole else with_special_values(equation, operands, y)


def _complex_function(equation: JaxprEqn, *operands: Array) -> Array:
    y = complex_formulas.FUNCTIONS[name := equation.primitive.name](*operands)
    return y if name in complex_formulas.SELECTIONS else with_special_values(equation, operands, y)


def _is_exact_too(equation: JaxprEqn) -> bool:
    """A quotient or root of ours, or the maxima that store a pair."""
    params = equation.params
    if equation.primitive.name == "reduce":
        return all(e.primitive.name == "max" for e in params["jaxpr"].eqns)
    return is_rounded_once(params.get("kernel"))


def converted(x: Array, dtype: np.dtype) -> Array:
    """A cast that rounds once. XLA goes by way of float32, on some versions and devices."""
    x = x if dtype.kind in "cb" else jnp.real(x)
    is_long = is_double(x.dtype) or (x.dtype.kind in "iu" and x.dtype.itemsize >= 4)
    if not is_long or is_double(dtype) or not jnp.issubdtype(dtype, jnp.inexact):
        return pin(pin(x).astype(dtype))
    return rounded(lifted(x, FLOAT64), dtype)
