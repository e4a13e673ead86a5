"""Zeros that say "this is not used", and so beat a NaN or an Inf in a derivative's products.

A value's `zeros` flag where it is 0 by construction: where a derivative's rule has put a literal 0,
or a false has become a number. They are a scalar or have the value's rank, with axes of length 1
where they do not vary. Most values have none, and cost nothing.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn

from safenum._compat.compiler import barrier
from safenum._compat.jaxprs import avals_of, scan_operands
from safenum._compat.sharding import zeros_like
from safenum._guards.debugging import is_float
from safenum._programs.derivatives.marks import is_of_a_derivative
from safenum._programs.stable_rules import WideValue
from safenum._tracing.control_flow import FLOWS, Flow, cond_by, scan_by, while_by

Run = Callable[[list[WideValue]], list[WideValue]]  # one equation, on any operands

_ELEMENTS = """
    convert_element_type neg real imag conj copy copy_p name stage reduce_precision pvary
    sharding_constraint device_put
"""
KEEP_ZEROS = frozenset(_ELEMENTS.split())
_FILLS = "select_n pad concatenate stack dynamic_update_slice scatter scatter-add scatter_add"
FILLS = frozenset(_FILLS.split())
_MOVES = "broadcast_in_dim transpose squeeze reshape rev slice dynamic_slice split unstack gather"
MOVES = frozenset(_MOVES.split())
_SUMS = ("cumsum", "reduce_window_sum", "reshard", "tile")


def with_masks(equation: JaxprEqn, operands: list[WideValue], run: Run) -> list[WideValue]:
    """The equation's results, with their flags. The program's own products stay IEEE's."""
    name, is_derivative = equation.primitive.name, is_of_a_derivative(equation)
    if is_derivative and name in FILLS:
        operands = list(map(_with_literal_zeros, operands))
    if name in _PRODUCTS:
        zeros, unused = _across_product(equation, operands)
        if is_derivative:
            operands = list(map(_cleared, map(_stored, operands), unused))
    else:
        zeros = _zeros(equation, operands, run)
    results = run(operands)
    if zeros is None:
        return results
    if is_derivative and name in ("mul", "div", "triangular_solve"):
        results = [_cleared(results[0], zeros)]
    each = zeros if isinstance(zeros, list) else [zeros]
    return [replace(y, zeros=flags) for y, flags in zip(results, each, strict=True)]


def _zeros(equation: JaxprEqn, operands: list[WideValue], run: Run) -> Any:
    name, params, flags = equation.primitive.name, equation.params, [x.zeros for x in operands]
    if not operands or not equation.outvars:
        return None
    result: Any = equation.outvars[0].aval
    if getattr(operands[0].array, "dtype", None) == np.bool_ and len(operands) == 1:
        is_mask = name == "convert_element_type" and is_of_a_derivative(equation)
        if not (is_mask and is_float(result)) and name != "broadcast_in_dim":
            return None
        flags = [_falses(operands[0])]
    elif not any(x.zeros is not None and is_float(x.array) for x in operands) or not is_float(
        result
    ):
        return None
    first = flags[0]
    match name:
        case "mul":
            return _either(flags)
        case "add" | "add_any" | "sub" | "complex":
            return None if first is None or flags[1] is None else lax.bitwise_and(*flags)
        case "select_n" if operands[0].array.dtype == np.bool_ and len(operands) == 3:
            falses = _falses(operands[0])
            cases = zip((falses, ~falses), flags[1:], strict=True)
            return _either([lax.bitwise_and(taken, z) for taken, z in cases if z is not None])
        case "broadcast_in_dim":
            places = params["broadcast_dimensions"]
            return onto(first, range(len(places)), places, result.ndim)
        case "transpose":
            return onto(first, params["permutation"], range(result.ndim), result.ndim)
        case "reshape" if (
            params["dimensions"] is None and (short := _reshaped(first, equation)) is not None
        ):
            return short
        case "reduce_sum" | "squeeze":
            gone = params["axes" if name == "reduce_sum" else "dimensions"]
            kept = [axis for axis in range(operands[0].array.ndim) if axis not in gone]
            return onto(first, kept, range(result.ndim), result.ndim)
        case "triangular_solve" if flags[1] is not None:
            kept = [*range(result.ndim - 2), result.ndim - (1 if params["left_side"] else 2)]
            return onto(flags[1], kept, kept, result.ndim)
    if name in KEEP_ZEROS or name == "div":
        return first if len(equation.outvars) == 1 else None
    if name in FILLS or name in MOVES or name in _SUMS:  # as they move or add ones
        return [y.array == 0 for y in run(list(map(_ones_where_used, operands)))]
    return None


def _reshaped(zeros: Array, equation: JaxprEqn) -> Array | None:
    """If they do not vary along the axes that change."""
    old, new = (aval.shape for aval in avals_of([equation.invars[0], *equation.outvars]))

    def shared(a: Any, b: Any) -> int:
        return len(list(itertools.takewhile(bool, map(operator.eq, a, b))))

    start = shared(old, new)
    end = shared(old[start:][::-1], new[start:][::-1])
    lengths = zeros.shape or (1,) * len(old)
    if any(n != 1 for n in lengths[start : len(old) - end]):
        return None
    return zeros.reshape(
        (*lengths[:start], *[1] * (len(new) - start - end), *lengths[len(old) - end :])
    )


def _falses(x: WideValue) -> Array:
    return ~x.array if x.zeros is None else x.zeros


def _either(flags: Sequence[Any]) -> Any:
    known = [z for z in flags if z is not None]
    return functools.reduce(lax.bitwise_or, known) if known else None


def _with_literal_zeros(x: WideValue) -> WideValue:
    return replace(x, zeros=jnp.asarray(True)) if x.origin == ("zero",) else x


def _dense(zeros: Any, like: Array) -> Array:
    return _either([zeros, zeros_like(like, np.bool_)])


def _ones_where_used(x: WideValue) -> WideValue:
    return WideValue((~_dense(x.zeros, x.array)).astype(x.array.dtype)) if is_float(x.array) else x


def _stored(x: WideValue) -> WideValue:
    """The CPU would merge a mask into the transposing of a product's operand, which is slow."""
    return x if x.zeros is None else replace(x, array=barrier(x.array))


def _cleared(x: WideValue, zeros: Any) -> WideValue:
    if zeros is None:
        return x
    return replace(x, array=lax.select(_dense(zeros, x.array), zeros_like(x.array), x.array))


def onto(x: Any, axes: Sequence[int], places: Sequence[int], ndim: int, over: Any = jnp.all) -> Any:
    """Reduced `over` its other axes, with `axes` at `places` among `ndim`."""
    if x is None or not x.ndim:
        return x
    others = tuple(axis for axis in range(x.ndim) if axis not in axes)
    order = [sorted(axes).index(axis) for _, axis in sorted(zip(places, axes, strict=True))]
    x = lax.transpose(over(x, others) if others else x, order)
    return lax.expand_dims(x, [axis for axis in range(ndim) if axis not in places])


# Products of matrices

Axes = tuple[list[int], list[int], list[int]]


def _axes_of_dot(equation: JaxprEqn) -> list[Axes]:
    """For each operand: the axes that it shares, those that it keeps, and where it keeps them."""
    found, start = [], None
    for atom, summed, batch in zip(
        equation.invars, *equation.params["dimension_numbers"], strict=True
    ):
        aval: Any = atom.aval
        free = [axis for axis in range(aval.ndim) if axis not in (*summed, *batch)]
        start = len(batch) if start is None else start
        places = [*range(len(batch)), *range(start, start := start + len(free))]
        found.append(([*batch, *summed], [*batch, *free], places))
    return found


def _axes_of_convolution(equation: JaxprEqn) -> list[Axes]:
    params = equation.params
    if params["feature_group_count"] > 1 or params["batch_group_count"] > 1:
        return [([], [], [])] * 2
    *specs, result = params["dimension_numbers"]
    return [([spec[1]], [spec[0]], [result[i]]) for i, spec in enumerate(specs)]


_PRODUCTS = {"dot_general": _axes_of_dot, "conv_general_dilated": _axes_of_convolution}


def _across_product(equation: JaxprEqn, operands: list[WideValue]) -> tuple[Any, list[Any]]:
    """The result's flags, and the entries of each operand that meet only flagged ones."""
    axes = _PRODUCTS[equation.primitive.name](equation)
    unused = [
        onto(operands[1 - i].zeros, axes[1 - i][0], axes[i][0], operands[i].array.ndim)
        for i in (0, 1)
    ]
    return _either(into_product(equation, [x.zeros for x in operands])), unused


def into_product(equation: JaxprEqn, arrays: list[Any], over: Any = jnp.all) -> list[Any]:
    """An array for each operand, reduced `over` the terms of each entry of the result."""
    axes, result = _PRODUCTS[equation.primitive.name](equation), avals_of(equation.outvars)[0]
    each = zip(arrays, axes, strict=True)
    return [onto(x, kept, places, result.ndim, over) for x, (_, kept, places) in each]


# Loops and branches


def carried(x: WideValue) -> WideValue:
    is_flagged = x.zeros is not None and is_float(x.array)
    return WideValue(x.array, zeros=_dense(x.zeros, x.array) if is_flagged else None)


class _NewFlagsError(Exception):
    """A step or a branch has flags for a value that had none, so the flow is traced again."""


def _agreed(flagged: set[int], values: Sequence[WideValue]) -> list[WideValue]:
    found = {i for i, x in enumerate(values) if x.zeros is not None}
    if not found <= flagged:
        flagged |= found
        raise _NewFlagsError
    each = enumerate(values)
    return [replace(x, zeros=_dense(x.zeros, x.array)) if i in flagged else x for i, x in each]


def _until_agreed(flow: Any, walker: Any, equation: JaxprEqn, operands: list[WideValue]) -> Any:
    agreed = partial(_agreed, set())
    while True:
        with contextlib.suppress(_NewFlagsError):
            return flow(agreed, walker, equation, operands)


def _scan(agreed: Any, walker: Any, equation: JaxprEqn, operands: list[WideValue]) -> Any:
    def run(step: Any, start: Any, rows: Any, *options: Any) -> Any:
        def agreeing(state: Any, row: Any) -> Any:
            following, results = step(state, row)
            return agreed(following), results

        return lax.scan(agreeing, agreed(start), list(map(carried, rows)), *options)

    fixed, start, rows = scan_operands(equation, operands)
    if is_of_a_derivative(equation):  # the cotangent of a last state that nothing uses
        start = list(map(_with_literal_zeros, start))
    return scan_by(run, walker, equation, [*fixed, *start, *rows])


def _while(agreed: Any, *loop: Any) -> Any:
    def run(test: Any, step: Any, start: Any) -> Any:
        return lax.while_loop(test, lambda state: agreed(step(state)), agreed(start))

    return while_by(run, *loop)


def _cond(agreed: Any, walker: Any, equation: JaxprEqn, operands: list[WideValue]) -> Any:
    def finish(results: list[WideValue]) -> list[WideValue]:
        if is_of_a_derivative(equation):  # the cotangent of what only another branch uses
            results = list(map(_with_literal_zeros, results))
        return agreed(list(map(carried, results)))

    if equation.params.get("branches_platforms"):
        return cond_by(finish, walker, equation, operands)

    def run(branch: Any, operands: list[WideValue]) -> list[WideValue]:
        return finish(walker.run(branch, operands))

    each = [partial(run, branch) for branch in equation.params["branches"]]
    return lax.switch(operands[0].array, each, operands[1:])  # which may close over a step


MASKED_FLOWS: dict[str, Flow] = FLOWS | {
    "scan": partial(_until_agreed, _scan),
    "while": partial(_until_agreed, _while),
    "cond": partial(_until_agreed, _cond),
    "shard_map": lambda walker, e, xs: FLOWS["shard_map"](walker, e, list(map(carried, xs))),
}
