"""The doubles behind constants that even a wide trace has rounded."""

from __future__ import annotations

import itertools
import math
import warnings
from collections.abc import Sequence
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn

from safenum._compat.bytecode import literal_operands
from safenum._compat.jaxprs import (
    Program,
    all_avals,
    equations_in,
    inner_programs,
    opened,
)
from safenum._compat.source import Frame
from safenum._compat.tables import is_a_cached_conversion, tables_behind
from safenum._guards.debugging import is_float
from safenum._programs.kinds import is_narrower, wide_type
from safenum._programs.rewriting import Place, Rewriter, cast_equation, literal
from safenum._tracing.dtypes import FLOAT64, is_double
from safenum._tracing.walk import programs_in


def rounds_to(wide: np.ndarray, narrow: np.ndarray) -> np.ndarray:
    """For each element, directly or by way of float32."""
    if wide.dtype.kind == "c" and narrow.dtype.kind != "c":
        return np.zeros(wide.shape, bool)
    with np.errstate(all="ignore"):
        single = wide.astype(np.complex64 if wide.dtype.kind == "c" else np.float32)
        roundings = wide.astype(narrow.dtype), single.astype(narrow.dtype)
    return np.asarray((roundings[0] == narrow) | (roundings[1] == narrow) | (wide != wide))


def looks_rounded(x: np.ndarray) -> bool:
    """Whether a scalar fills over half of its significand, and is no small whole number."""
    info, parts = jnp.finfo(x.dtype), np.array([x.real, x.imag], float)
    parts = parts[abs(parts) < float(info.max)]
    leading = np.ldexp(np.frexp(parts)[0], info.nmant // 2 + 1)
    return bool(
        (((parts % 1 != 0) | (abs(parts) > 2 ** (info.nmant + 1))) & (leading % 1 != 0)).any()
    )


def written_at(frames: list[Frame], x: np.ndarray) -> np.ndarray | None:
    """The number that a call has as an operand, if `x` is its rounding: 0.1 in `bf16 * 0.1`."""
    if x.ndim:
        return None
    calls = frames[: next((i + 1 for i, frame in enumerate(frames) if not frame.is_jaxs), None)]
    numbers = {n for frame in calls for n in literal_operands(frame) if rounds_to(np.array(n), x)}
    return np.array(numbers.pop()) if len(numbers) == 1 else None


def sizes_in(program: Program) -> np.ndarray:
    """Of the program's arrays, and of any adjacent axes of those."""
    shapes = {getattr(x.aval, "shape", ()) for e in equations_in(program) for x in e.invars}
    ends = ((s, *ij) for s in shapes for ij in itertools.combinations(range(len(s) + 1), 2))
    sizes = {math.prod(shape[i:j]) for shape, i, j in ends}
    return np.array([n for n in sizes if isinstance(n, int) and n], float)


def is_from_a_size(x: np.ndarray, sizes: np.ndarray) -> bool:
    """As 1024 and its inverse may be from 1025 in bfloat16, though they look exact."""
    with np.errstate(all="ignore"):
        inexact = sizes[sizes.astype(x.dtype).real.astype(float) != sizes]
    return bool(rounds_to(np.concatenate([inexact, 1 / inexact]), abs(x)).any())


def with_own_integers(program: Program) -> Program:
    """With copies of its integer tables, so that JAX forgets in which width it converted them."""
    jaxpr, constants = opened(program)
    copies = [
        np.array(x)
        if not isinstance(x, jax.Array) and jnp.issubdtype(v.aval.dtype, np.integer)
        else x
        for x, v in zip(constants, cast(list[Any], jaxpr.constvars), strict=True)
    ]
    return program.replace(consts=copies)


def cached_tables(narrow: Program) -> dict[int, np.ndarray]:
    """The float64 tables of a program, by the identity of their float32 conversions."""
    held: list[Any] = [x for program in programs_in(narrow) for x in opened(program)[1]]
    held += [getattr(x, "val", None) for e in equations_in(narrow) for x in e.invars]
    conversions = [x for x in held if is_a_cached_conversion(x) and x.dtype.char in "fF"]
    tables = tables_behind(conversions)
    if lost := [x.shape for x in conversions if id(x) not in tables and is_a_cached_conversion(x)]:
        warnings.warn(
            f"safenum: the NumPy table of shape {lost[0]} counts as float32, since JAX has kept it "
            "so and `gc.freeze` hides the original. Use `table.copy()` inside the function.",
            stacklevel=1,
        )
    return {key: np.asarray(table) for key, table in tables.items() if is_double(table.dtype)}


class WithTables(Rewriter):
    """Puts the tables back into a wide trace, which takes their conversions for float64."""

    def __init__(self, tables: dict[int, np.ndarray]) -> None:
        self.tables = tables

    def constant(self, place: Place, value: Any, atom: Any) -> Any:
        if (table := self.tables.get(id(value))) is None:
            return atom
        return literal(table, atom.aval.update(dtype=table.dtype))

    def equation(self, place: Place, equation: JaxprEqn) -> Sequence[JaxprEqn]:
        """A loop or branch takes such a table as float32, and uses it as float64. Add the cast."""
        avals = all_avals(equation)
        is_mixed = any(is_narrower(aval, FLOAT64) for aval in avals[: len(equation.invars)])
        is_mixed &= any(is_float(aval) and is_double(aval.dtype) for aval in avals)
        if not is_mixed or "new_dtype" in equation.params or list(inner_programs(equation)):
            return [equation]
        casts, operands = [], list(equation.invars)
        for i, aval in enumerate(avals[: len(operands)]):
            if is_narrower(aval, FLOAT64):
                widen = cast_equation(aval, wide_type(aval, FLOAT64))
                casts.append(widen.replace(invars=[operands[i]]))
                operands[i] = casts[-1].outvars[0]
        return [*casts, equation.replace(invars=operands)]
