"""Each operation rounded once, in the type that it was written in, with subnormals as zeros."""

from __future__ import annotations

from collections import Counter
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn

from safenum._arithmetic import levels
from safenum._arithmetic.extremes import EXTREMES, extreme
from safenum._arithmetic.formulas import complex as complex_formulas
from safenum._arithmetic.functions.records import FUNCTIONS
from safenum._arithmetic.kernels import program_for_pairs
from safenum._arithmetic.native.arithmetic import as_written
from safenum._arithmetic.pairs.by_formula import product_in_type
from safenum._arithmetic.pairs.elementwise import sets_elements
from safenum._arithmetic.pairs.values import takes_complex
from safenum._arithmetic.parameters import unknown_parameters
from safenum._arithmetic.reproducible import sums
from safenum._arithmetic.reproducible.flushing import (
    flushed,
    flushed_basic,
    flushed_cast,
    negated,
    with_one_nan,
)
from safenum._arithmetic.reproducible.fused import FUSED
from safenum._arithmetic.reproducible.moves import moved_bit_for_bit
from safenum._arithmetic.reproducible.pinned import (
    CHOICES,
    COPIES,
    NEVER_ROUNDED,
    OF_COMPLEX,
    REAL_FORMULAS,
    Pinned,
    cpus_branch,
    stable,
)
from safenum._arithmetic.special.stand_ins import PRIMITIVES
from safenum._arithmetic.sums import narrow_products
from safenum._arithmetic.sums.contractions import Layout
from safenum._arithmetic.sums.exact_products import contracted
from safenum._arithmetic.sums.factors import Narrow
from safenum._compat import tuning
from safenum._compat.compiler import barrier, compiled_once
from safenum._compat.jaxprs import (
    all_avals,
    avals_of,
    bind_again,
    likeness,
    opened,
    sharding_of_results,
    trace,
    trace_loosely,
    without_shardings,
)
from safenum._compat.sharding import partitioned_by_compiler
from safenum._guards.debugging import is_float
from safenum._guards.pin import cast
from safenum._numbers.fma import fma
from safenum._numbers.products import has_fma
from safenum._tracing.arithmetic import Rule, in_context
from safenum._tracing.dtypes import FLOAT64, is_double, with_parts
from safenum._tracing.target import Target

_BASIC = ("add", "add_any", "sub", "mul", "div", "sqrt", "square")
_ELEMENTWISE = {*FUNCTIONS, *complex_formulas.FUNCTIONS, *_BASIC, *PRIMITIVES, "safenum_special"}
_ELEMENTWISE |= {"integer_pow", "one_minus_square", "fma", "fmuladd", "polynomial"}
# Their formulas run in the types that are written, since they only move terms to one sum.
_OF_SUMS = {"conv_general_dilated", "reduce_window_sum", "reduce_window", "reduce", "scatter"}
_OF_SUMS |= {"select_and_gather_add", "select_and_scatter_add", "reduce_scatter"}
_OF_SUMS |= {"ragged_dot", "ragged_dot_general"}


RULES = {*COPIES, *NEVER_ROUNDED, *_ELEMENTWISE, *REAL_FORMULAS, *sums.EXACT_SUMS, "platform_index"}
RULES |= {"dot_general", "convert_element_type", "safenum_kernel"}
RULES -= {"tridiagonal_solve", "unreduced_pmax", "unreduced_pmin"}


def has_rule(equation: JaxprEqn) -> bool:
    name = equation.primitive.name
    if name not in RULES or unknown_parameters(equation):
        return False
    return name != "platform_index" or cpus_branch(**equation.params) is not None


class Reproducible(Pinned):
    """An operation that `has_rule` refuses is JAX's own here. Walk it with x64 on."""

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.inside, self.compiled = Pinned(target), dict[Any, Any]()
        self.counts = Counter[Any]()  # of like operations in the program
        self.transposes: dict[int, Any] = {}  # by the id of a result, with what it came from

    def rule_for(self, equation: JaxprEqn) -> Rule | None:
        name, avals = equation.primitive.name, all_avals(equation)
        is_ours = any(map(is_float, avals)) or name in CHOICES or sets_elements(equation)
        if not is_ours or not has_rule(equation):
            return None
        if name == "neg" and jnp.issubdtype(avals[0].dtype, jnp.floating):
            return partial(in_context, negated)
        if name == "transpose":
            return partial(in_context, self._transposed)
        if name in COPIES or name == "platform_index":
            return super().rule_for(equation)
        rules: dict[str, Rule] = {"dot_general": self._product, "reduce_sum": self._sum}
        return partial(in_context, rules.get(name, self._shared))

    def _shared(self, equation: JaxprEqn, *operands: Array) -> list[Array]:
        """Like operations are traced once. On one CPU, long or frequent ones compile once."""
        if (key := likeness(equation)) not in self.compiled:
            is_long = equation.primitive.name in ("dot_general", "reduce_sum")
            is_alone = self.target.is_one_cpu and (
                is_long or self.counts[key] >= tuning.FEWEST_SHARED
            )
            jit = compiled_once if is_alone else jax.jit
            self.compiled[key] = jit(partial(self._without_sharding, equation))
        return self.compiled[key](*operands)

    def _sum(self, equation: JaxprEqn, x: Array) -> list[Array]:
        """Whole sums of many shapes, as of a model's leaves, share the code for a few lengths."""
        is_whole = self.target.is_one_cpu and len(equation.params["axes"]) == x.ndim
        if is_whole and isinstance(x.size, int) and 0 < x.size <= tuning.MOST_PADDED_TERMS:
            bits = max((x.size - 1).bit_length(), 6)
            padding = 2 ** (bits + bits % 2 * (bits < 14)) - x.size
            zero = np.zeros((), x.dtype)
            x = lax.pad(lax.reshape(x, (x.size,)), zero, [(0, padding, 0)])
            equation = opened(trace(lambda x: lax.reduce(x, zero, lax.add, [0]), x))[0].eqns[-1]
        return self._shared(equation, x)

    def _transposed(self, equation: JaxprEqn, x: Array) -> Array:
        (y,) = as_written(equation, x)
        self.transposes[id(y)] = y, x, equation.invars[0], equation.params["permutation"]
        return y

    def _product(self, equation: JaxprEqn, *operands: Array) -> list[Array]:
        """A matrix is read as it lies. XLA would copy it to transpose it."""
        xs, atoms = list(operands), list(equation.invars)
        summed, batched = map(list, equation.params["dimension_numbers"])
        for i, operand in enumerate(operands):
            _, x, source, order = self.transposes.get(id(operand), [None] * 4)
            free = [
                axis for j, axis in enumerate(order or ()) if j not in (*summed[i], *batched[i])
            ]
            if order and free == sorted(free) and self.target.is_one_cpu:
                xs[i], atoms[i] = x, source
                summed[i], batched[i] = (
                    tuple(order[j] for j in axes[i]) for axes in (summed, batched)
                )
        numbers = {"dimension_numbers": (tuple(summed), tuple(batched))}
        return self._shared(equation.replace(invars=atoms, params=equation.params | numbers), *xs)

    def _without_sharding(self, equation: JaxprEqn, *operands: Array) -> list[Array]:
        """A formula need not say how it is sharded."""
        sharding = sharding_of_results(equation)
        if sharding is None or equation.primitive.name in NEVER_ROUNDED:
            return self._rounded(equation, *operands)

        def unsharded(*operands: Array) -> list[Array]:
            return self.run(without_shardings(equation, operands), operands)

        return partitioned_by_compiler(unsharded, sharding)(*operands)

    def _rounded(self, equation: JaxprEqn, *operands: Array) -> list[Array]:
        """Work that only moves a NaN keeps its sign, and all other gives one NaN."""
        if sets_elements(equation):
            return moved_bit_for_bit(self.target, equation, *operands)
        if (y := self._of_narrow(equation, *operands)) is not None:
            return [with_one_nan(flushed(y))]
        xs = list(map(flushed, operands))
        if equation.primitive.name in ("sort", "top_k"):
            return stable(equation, *xs)
        return list(map(with_one_nan, self._computed(equation, xs)))

    def _of_narrow(self, equation: JaxprEqn, *xs: Array) -> Array | None:
        """A sum or a product that flushes its operands as it reads them."""
        name, dtype = equation.primitive.name, avals_of(equation.outvars)[0].dtype
        if (
            name not in ("dot_general", "reduce_sum")
            or not all(x.size != 0 and _is_narrow(x.dtype) for x in xs)
            or not _is_narrow(dtype)
        ):
            return None
        narrow = Narrow(dtype, keeps_subnormals=False)
        if name == "dot_general":
            return narrow_products.product(Layout(equation), xs[0], xs[1], narrow, self.target)
        return (
            narrow_products.total(xs[0], equation.params["axes"], narrow, self.target)
            if self.target.is_cpu
            else None
        )

    def _computed(self, equation: JaxprEqn, xs: list[Array]) -> list[Array]:
        name, has_parts = equation.primitive.name, takes_complex(equation)
        result: Any = equation.outvars[0].aval
        if name == "mul" and equation.params.get("out_dtype") is not None:
            formula = partial(product_in_type, **equation.params)
            return self.run(trace_loosely(formula, *xs), xs)
        if name in _BASIC and not has_parts:
            return [flushed_basic(name, result.dtype, xs)]
        if name in ("fma", "fmuladd") and not has_parts:
            return [flushed(fma(*jnp.broadcast_arrays(*xs)))]
        if name in FUSED and _is_narrow(result.dtype) and has_fma(FLOAT64):
            return [flushed_cast(FUSED[name](xs[0].astype(FLOAT64)), result.dtype)]
        if name in EXTREMES and not has_parts:
            return extreme(equation, *xs)
        if name == "clamp" and not has_parts:
            return self.run(trace_loosely(complex_formulas.SELECTIONS[name], *xs), xs)
        if name in NEVER_ROUNDED and not (has_parts and name in OF_COMPLEX):
            return list(map(flushed, bind_again(equation, xs)))
        if name == "convert_element_type":
            return [flushed_cast(xs[0], result.dtype)]
        if name == "dot_general":
            xs = [x if is_float(x) else x.astype(result.dtype) for x in xs]
            return [flushed(contracted(Layout(equation), xs[0], xs[1], result.dtype, self.target))]
        if name in sums.EXACT_SUMS:
            return list(map(flushed, jax.tree.leaves(sums.exactly(self.target, equation, *xs))))
        if name in _OF_SUMS:
            return self._in_its_own_types(equation, xs)
        return self._in_wider_types(equation, barrier(xs) if is_double(result.dtype) else xs)

    def _in_its_own_types(self, equation: JaxprEqn, xs: list[Array]) -> list[Array]:
        result: Any = equation.outvars[0].aval
        if equation.primitive.name == "conv_general_dilated":
            xs = [cast(x, jnp.promote_types(x.dtype, result.dtype)) for x in xs]
        formula = partial(REAL_FORMULAS[equation.primitive.name], **equation.params, result=result)
        first, *others = self.run(trace_loosely(formula, *xs), xs)
        return [cast(first, result.dtype), *others]

    def _in_wider_types(self, equation: JaxprEqn, xs: list[Array]) -> list[Array]:
        """In doubles, or in pairs for a function of doubles."""
        params, avals = equation.params, avals_of(equation.outvars)
        if equation.primitive.name == "safenum_kernel":
            program = program_for_pairs(params["kernel"], params["dtype"], xs)
            is_exact = params["level"] in (levels.EXACT, levels.nearest)
            if is_exact or (is_double(params["dtype"]) and params["level"] is not levels.WORKING):
                return list(map(flushed, self.inside.in_pairs(program, xs)))
            return self.run(program, xs)
        if 0 in (n for x in xs for n in x.shape):
            return as_written(equation, *xs)
        wide = [cast(x, with_parts(x.dtype, FLOAT64)) if is_float(x) else x for x in xs]
        types = {"dtype": FLOAT64} if equation.primitive.name == "safenum_special" else {}
        program = trace(partial(as_written, equation.replace(params=params | types)), *wide)
        in_pairs = equation.primitive.name in _ELEMENTWISE and is_double(avals[0].dtype)
        results = (self.inside.in_pairs if in_pairs else self.inside.run)(program, wide)
        return [flushed_cast(y, aval.dtype) for y, aval in zip(results, avals, strict=True)]


def _is_narrow(dtype: np.dtype) -> bool:
    return jnp.issubdtype(dtype, jnp.floating) and not is_double(dtype)
