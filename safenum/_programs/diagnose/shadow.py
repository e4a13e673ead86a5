"""The two ways to run one operation: as it is written, and in the shadow, which is wider.

The shadow is written in doubles. Where they are not enough, the whole run is turned into pairs.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn

from safenum._arithmetic.formulas.marks import in_one_word
from safenum._arithmetic.pairs.arithmetic import Pairs
from safenum._arithmetic.sums.groups import PSUMS
from safenum._compat.jaxprs import all_avals, avals_of, inner_programs, likeness
from safenum._guards.pin import pin
from safenum._programs.diagnose.errors import HostArray
from safenum._programs.diagnose.flows import Flows
from safenum._programs.diagnose.noise import (
    Noise,
    can_round,
    noisy_operands,
    noisy_result,
    rounds_inside,
)
from safenum._programs.diagnose.sites import (
    has_shadow,
    is_a_long_function,
    only_moves,
)
from safenum._programs.in_pairs import ForPairs
from safenum._programs.stable_rules import WideValue
from safenum._programs.widening import Widener, in_type
from safenum._tracing.dtypes import holds_doubles
from safenum._tracing.target import Target
from safenum._tracing.walk import Walker

R = TypeVar("R")

HAVE_FREE_SIGNS = ("eigh", "svd")


@dataclass(frozen=True)
class Shadow(ForPairs):
    """`accurate`'s arithmetic, with noise on each result that may have been rounded."""

    in_pairs: bool = False
    noise: Noise | None = None
    inputs: Mapping[int, WideValue] = field(default_factory=dict)  # noisy, as `Subject.tables`
    functions: dict[Any, Any] = field(default_factory=dict)  # what all runs share

    @property
    def pairs(self) -> Pairs | None:
        if self.in_pairs and Pairs not in self.functions:
            self.functions[Pairs] = Pairs(Target.of(jax.default_backend()))
        return self.functions[Pairs] if self.in_pairs else None

    def constant(self, value: Any, dtype: Any, user: JaxprEqn | None) -> WideValue:
        if self.noise is not None and id(value) in self.inputs:
            return WideValue(self.inputs[id(value)].array)
        return super().constant(value, dtype, user)

    def around(self, traced: Any, run: Any, operands: list[WideValue]) -> list[Any]:
        """The shadow of a reproducible function need not be one."""
        return run(operands)

    def plain(self, fun: Callable[..., R], *operands: Any) -> R:
        """`fun` on single doubles."""
        return in_one_word(fun, *operands) if self.in_pairs else fun(*operands)

    def high_and_low(self, x: Any) -> tuple[Any, Any]:
        """The nearest double, and the rest."""
        high = self.plain(lambda x: x, x)
        return high, x - high if self.in_pairs else None

    def for_the_host(self, x: Any) -> HostArray:
        return HostArray(*self.high_and_low(x)) if has_shadow(x) else HostArray(x.astype(float))

    def once(self, fun: Callable[..., R], equation: JaxprEqn, *more: Any) -> Callable[..., R]:
        """`fun(shadow, equation, *more, ...)`, with no noise. It is traced once for all like it."""
        like = likeness(equation), self.is_whole(equation)
        if (key := (fun, self.in_pairs, like, *more)) not in self.functions:
            self.functions[key] = jax.jit(partial(fun, replace(self, noise=None), equation, *more))
        return self.functions[key]

    def narrow(self, equation: JaxprEqn, arrays: Sequence[Any]) -> list[Any]:
        """The operation as it is written, on these operands rounded to its types."""
        if equation.effects:  # XLA aborts on an ordered one in a call, in a loop
            return _narrow(self, equation, list(arrays))
        return self.once(_narrow, equation)(list(arrays))

    def without_rule(
        self, walker: Walker[WideValue], equation: JaxprEqn, operands: list[WideValue]
    ) -> list[WideValue]:
        return self.wide(equation, operands)[1]

    def wide(
        self, equation: JaxprEqn, operands: list[WideValue], narrow: Sequence[Any] = ()
    ) -> tuple[list[WideValue], list[WideValue]]:
        """The results before their noise, and after. With `narrow` results, LU has their pivots."""
        name = equation.primitive.name
        is_noisy = self.noise is not None and can_round(equation) and not self.is_whole(equation)
        is_entered = _holds_a_program(equation) or self.is_whole(equation)
        has_one_word = (pairs := self.pairs) and not is_entered and not pairs.has_rule(equation)
        if has_one_word:
            return in_one_word(partial(replace(self, in_pairs=False).wide, equation), operands)
        if is_noisy and rounds_inside(equation):
            arrays = self.once(noisy_operands, equation)(self.noise, [x.array for x in operands])
            operands = list(map(WideValue, arrays))
        if name == "lu" and narrow:
            results = _lu_in_order(partial(self._widened, equation), operands[0].array, narrow[2])
        else:
            results = self._widened(equation, operands)
        if not is_noisy or name in PSUMS:  # whose result must be the same on each device
            return results, results
        floats = [x.array for x in operands if has_shadow(x.array)]
        noisy = partial(self.once(noisy_result, equation), self.noise, floats)
        return results, [
            replace(y, array=noisy(y.array)) if has_shadow(y.array) else y for y in results
        ]

    def _widened(self, equation: JaxprEqn, operands: list[WideValue]) -> list[WideValue]:
        name = equation.primitive.name
        if name == "shard_map":
            return list(Flows().walker(self).equation(equation, operands))
        if is_a_long_function(equation):
            return list(map(WideValue, self.once(_entered, equation)([x.array for x in operands])))
        has_a_combiner = not _holds_a_program(equation) and list(inner_programs(equation))
        inside = replace(self, noise=None, in_pairs=False) if has_a_combiner else self
        results = ForPairs.without_rule(self, Flows().walker(inside), equation, operands)
        if name in HAVE_FREE_SIGNS:
            return list(map(WideValue, _with_fixed_signs(equation, [y.array for y in results])))
        return results


def _holds_a_program(equation: JaxprEqn) -> bool:
    is_sealed = equation.primitive.name in ("safenum_sealed", "shard_map")
    return is_sealed or is_a_long_function(equation)


def _entered(shadow: Shadow, equation: JaxprEqn, arrays: list[Any]) -> list[Any]:
    results = Flows().walker(shadow).equation(equation, list(map(WideValue, arrays)))
    return [y.array for y in results]


def _narrow(shadow: Shadow, equation: JaxprEqn, arrays: list[Any]) -> list[Any]:
    def run(arrays: list[Any]) -> list[Any]:
        arrays = list(map(in_type, arrays, avals_of(equation.invars)))
        results = Widener(shadow.dtype, shadow.silent, shadow.tables).as_written(equation, arrays)
        results = list(map(in_type, results, avals_of(equation.outvars)))
        return (
            results
            if only_moves(equation)
            else list(map(pin, _with_fixed_signs(equation, results)))
        )

    has_doubles = any(map(holds_doubles, all_avals(equation)))
    return shadow.plain(run, arrays) if has_doubles and not only_moves(equation) else run(arrays)


def _with_fixed_signs(equation: JaxprEqn, results: list[Any]) -> list[Any]:
    """Each eigenvector or singular vector leans towards one fixed direction, in any arithmetic."""

    def signs(columns: jax.Array) -> jax.Array:
        direction = np.cos(1 + np.arange(columns.shape[-2]) ** 2).astype(columns.dtype)
        leaning = jnp.einsum("i,...ij->...j", direction, columns)[..., None, :]
        return jnp.where(leaning == 0, 1, jnp.conj(jnp.sign(leaning)))

    if equation.primitive.name == "eigh":
        return [results[0] * signs(results[0]), *results[1:]]
    if equation.primitive.name != "svd" or len(results) == 1:
        return results
    values, left, right = results
    paired = jnp.conj(signs(left)[..., : values.shape[-1]])
    of_rows = jnp.concatenate([paired, signs(right.mT)[..., values.shape[-1] :]], -1)
    return [values, left * signs(left), right * of_rows.mT]


def _lu_in_order(lu: Any, a: jax.Array, order: jax.Array) -> list[WideValue]:
    """Each row is scaled below the one before it in `order`, so that it is the next pivot."""
    rows, columns = a.shape[-2:]
    scales = 2.0 ** (-min(2, 400 / max(rows, 1)) * np.arange(max(rows, columns)))
    down = np.broadcast_to(scales[:rows, None], a.shape[-2:])
    ordered = jnp.take_along_axis(a, jnp.broadcast_to(order[..., None], a.shape), -2)
    factors, *pivots = lu([WideValue(ordered * jnp.broadcast_to(down, a.shape))])
    up = jnp.where(jnp.tri(rows, columns, -1, bool), scales[None, :columns], 1) / down
    return [WideValue(factors.array * jnp.broadcast_to(up, a.shape)), *pivots]
