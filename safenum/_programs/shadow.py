"""Running a program as it is written, one operation at a time, beside a float64 shadow.

Integers, comparisons and branches follow the run as written. Loops are run by Python, so each
step of one is on the tape, and a `while` can be gone through backwards.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import IO, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn

from safenum._guards.debugging import is_float
from safenum._programs.kinds import is_narrower, stays_as_written, wide_type
from safenum._programs.spill import loaded, spilled
from safenum._programs.stable_rules import WideValue
from safenum._programs.widening import Widener, in_type
from safenum._tracing.arithmetic import Arithmetic
from safenum._tracing.dtypes import FLOAT64
from safenum._tracing.walk import Walker


class Shadowed:
    """`wide` is None where there is no shadow, as for an integer."""

    __slots__ = ("_narrow", "_wide", "constant")

    def __init__(self, narrow: Any, wide: Any = None, constant: WideValue | None = None) -> None:
        self._narrow, self._wide, self.constant = narrow, wide, constant

    @property
    def narrow(self) -> Any:
        return loaded(self._narrow)

    @property
    def wide(self) -> Any:
        return loaded(self._wide)

    @property
    def has_shadow(self) -> bool:
        return self._wide is not None


@dataclass(eq=False)
class Site:
    """An equation, as reached through one chain of calls. It is listed first."""

    chain: tuple[JaxprEqn, ...]
    operation: Operation
    differences: int = 0  # elements where the shadow would have compared or rounded otherwise
    totals: Counter[str] = field(default_factory=Counter)


class TapeEntry(NamedTuple):
    """One run of a site. Without a site it only splits an array into rows, or stacks them."""

    site: Site | None
    operands: Sequence[Shadowed]
    results: Sequence[Shadowed]
    splits: bool = False


class Operation:
    """An equation's two forms, compiled once for all the equations that are like it."""

    def __init__(
        self, equation: JaxprEqn, widener: Widener, are_constant: tuple[bool, ...]
    ) -> None:
        self.equation, self._widener, self._are_constant = equation, widener, are_constant
        self.both = jax.jit(self._both)

    def in_float64(self, operands: Sequence[Any]) -> list[Any]:
        carried = [WideValue(x, flag) for x, flag in zip(operands, self._are_constant, strict=True)]
        return [y.array for y in Walker(self._widener).equation(self.equation, carried)]

    def _both(self, narrow: list[Any], wide: list[Any]) -> tuple[list[Any], list[Any], Any]:
        equation = self.equation
        avals = [variable.aval for variable in equation.outvars]
        with equation.ctx.manager:
            results = list(map(in_type, self._widener.as_written(equation, narrow), avals))
        if all(x is None for x in wide) and not any(map(is_float, results)):
            return results, [None] * len(results), 0
        if equation.effects:  # which must not happen twice
            return (
                results,
                [self._widener.lift(y).array if is_float(y) else None for y in results],
                0,
            )
        shadows = self.in_float64(
            [n if w is None else w for n, w in zip(narrow, wide, strict=True)]
        )
        pairs = list(zip(results, shadows, strict=True))
        differences = (
            sum(jnp.sum(y != z) for y, z in pairs if y.dtype.kind in "biu") if pairs else 0
        )
        return results, [z if is_narrower(y, FLOAT64) else None for y, z in pairs], differences


class Shadow(Arithmetic[Shadowed]):
    """Each value as written and in float64. Walk it in Python, with x64 on."""

    def __init__(self, widener: Widener, file: IO[bytes]) -> None:
        self.tape: list[TapeEntry] = []
        self.sites: dict[tuple[int, ...], Site] = {}
        self._widener, self._file = widener, file
        self._operations: dict[Any, Operation] = {}
        self._constants: dict[tuple[int, int], WideValue] = {}

    def lift(self, x: Any) -> Shadowed:
        return Shadowed(
            x, jnp.asarray(x, wide_type(x, FLOAT64)) if is_narrower(x, FLOAT64) else None
        )

    def round(self, x: Shadowed, dtype: Any) -> Any:
        return np.asarray(x.narrow)

    def constant(self, value: Any, dtype: Any, user: JaxprEqn | None) -> Shadowed:
        x = value if isinstance(value, jax.Array) else np.asarray(value).astype(dtype, copy=False)
        if isinstance(x, jax.Array) or not is_narrower(x, FLOAT64):
            return self.lift(x)
        if (key := (id(user), id(value))) not in self._constants:
            self._constants[key] = self._widener.constant(value, dtype, user)
        return Shadowed(x, self._constants[key].array, self._constants[key])

    def is_whole(self, equation: JaxprEqn) -> bool:
        return equation.params.get("length") == 0 or stays_as_written(equation)

    def apply(
        self, walker: Walker[Shadowed], equation: JaxprEqn, operands: list[Shadowed]
    ) -> list[Shadowed]:
        chain = (equation, *walker.callers)
        if (site := self.sites.get(key := tuple(map(id, chain)))) is None:
            site = self.sites[key] = Site(chain, self._operation(equation, operands))
        narrow, wide, differences = site.operation.both(
            [x.narrow for x in operands], [x.wide for x in operands]
        )
        results = [
            Shadowed(*(spilled(self._file, x) for x in pair))
            for pair in zip(narrow, wide, strict=True)
        ]
        if any(y.has_shadow for y in results):
            self.tape.append(TapeEntry(site, operands, results))
        if any(not y.has_shadow for y in results):
            site.differences += int(differences)
        return results

    def _operation(self, equation: JaxprEqn, operands: list[Shadowed]) -> Operation:
        are_constant = tuple(x.constant is not None for x in operands)
        avals = tuple(atom.aval for atom in equation.invars)
        params = tuple((k, id(v) if v.__hash__ is None else v) for k, v in equation.params.items())
        key = equation.primitive, params, avals, are_constant, stays_as_written(equation)
        if key not in self._operations:
            self._operations[key] = Operation(equation, self._widener, are_constant)
        return self._operations[key]

    def rows(self, x: Shadowed) -> list[Shadowed]:
        if not x.has_shadow:
            is_key = jnp.issubdtype(x.narrow.dtype, jax.dtypes.extended)
            return list(map(Shadowed, x.narrow if is_key else np.asarray(x.narrow)))
        rows = list(map(Shadowed, np.asarray(x.narrow), np.asarray(x.wide)))
        self.tape.append(TapeEntry(None, [x], rows, splits=True))
        return rows

    def stack(self, rows: Sequence[Shadowed]) -> Shadowed:
        if not is_narrower(rows[0].narrow, FLOAT64):
            is_key = jnp.issubdtype(rows[0].narrow.dtype, jax.dtypes.extended)
            return Shadowed((jnp if is_key else np).stack([x.narrow for x in rows]))
        rows = [self.lift(x.narrow) if not x.has_shadow else x for x in rows]
        stacked = Shadowed(np.stack([x.narrow for x in rows]), np.stack([x.wide for x in rows]))
        self.tape.append(TapeEntry(None, rows, [stacked]))
        return stacked
