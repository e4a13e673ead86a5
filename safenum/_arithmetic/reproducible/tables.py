"""Scatters of a few updates, at a cost that does not grow with their table.

A scatter also tidies the elements that it does not touch: it flushes them, gives them one NaN, and
if it adds turns -0 into +0. So a loop carries a flag with each array, and does that only once.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import JaxprEqn

from safenum._arithmetic.formulas.scatters import METHODS, has_few_updates, in_few_places
from safenum._arithmetic.reproducible.arithmetic import Reproducible, has_rule
from safenum._arithmetic.reproducible.flushing import flushed, with_one_nan
from safenum._arithmetic.reproducible.pinned import CPU_FLOWS
from safenum._compat.compiler import barrier
from safenum._compat.jaxprs import Program, avals_of, equations_in, sharding_of_results, trace
from safenum._compat.sharding import zeros_like
from safenum._guards.pin import sign_bit
from safenum._tracing.arithmetic import Arithmetic
from safenum._tracing.walk import Walker


class _Table(NamedTuple):
    array: Array
    is_tidy: Array  # whether it is known to have no subnormal number, no -0 and no other NaN


def _array(x: Any) -> Any:
    return x.array if isinstance(x, _Table) else x


def _has_no_minus_zero(x: Array) -> Array:
    return ~((x == 0) & sign_bit(x)).any(keepdims=True)


class WithTables(Arithmetic[Any]):
    """All else is left to the arithmetic inside."""

    def __init__(self, inside: Reproducible) -> None:
        self.inside, self.unroll, self.shapes = inside, inside.unroll, set[Any]()

    def run(self, program: Program, operands: Sequence[Array]) -> list[Array]:
        tables = avals_of(e.outvars[0] for e in equations_in(program) if self._serves(e))
        self.shapes |= {table.shape for table in tables}
        return list(map(_array, Walker(self, CPU_FLOWS).run(program, operands)))

    def _serves(self, equation: JaxprEqn) -> bool:
        if not (
            equation.primitive.name in METHODS and has_few_updates(self.inside.target, equation)
        ):
            return False
        result: Any = equation.outvars[0].aval
        is_real = jnp.issubdtype(result.dtype, jnp.floating) and result.dtype.itemsize > 1
        return is_real and has_rule(equation) and sharding_of_results(equation) is None

    def round(self, x: Any, dtype: Any) -> Array:
        return self.inside.round(_array(x), dtype)

    def constant(self, value: Any, dtype: Any, user: JaxprEqn | None) -> Any:
        return self.inside.constant(value, dtype, user)

    def is_whole(self, equation: JaxprEqn) -> bool:
        return self.inside.is_whole(equation)

    def carried(self, x: Any) -> Any:
        is_a_table = isinstance(x, Array) and x.shape in self.shapes
        x = _Table(x, zeros_like(x, bool)) if is_a_table else x
        return _Table(x.array, x.is_tidy.all(keepdims=True)) if isinstance(x, _Table) else x

    def without_rule(self, walker: Walker[Any], equation: JaxprEqn, operands: list[Any]) -> Any:
        name, arrays = equation.primitive.name, list(map(_array, operands))
        if not self._serves(equation):
            return replace(walker, arithmetic=self.inside).equation(equation, arrays)

        def tidied(state: tuple[_Table, Array]) -> tuple[_Table, Array]:
            x, sign = state[0].array, jnp.bool_(False) if name.endswith(("add", "sub")) else None
            x = with_one_nan(flushed(x, False, sign))
            return _Table(x, _has_no_minus_zero(x)), ~state[1]

        def run(scatter: Any, *xs: Array) -> Array:
            return self.inside.run(trace(scatter, *xs), xs)[0]

        with equation.ctx.manager:
            # Updates that read the table must come first, or it is copied.
            start, indices, x = barrier((self.carried(operands[0]), *arrays[1:]))
            start, _ = lax.while_loop(
                lambda s: ~s[1].all(), tidied, (start, start.is_tidy)
            )  # in place
            y, touched = in_few_places(name, start.array, indices, x, run, **equation.params)
            return [_Table(y, start.is_tidy & _has_no_minus_zero(touched).all())]
