"""Sharing a result's error among the sites.

To first order, the error is the sum of each operation's own rounding error times the result's
derivative in that value (Linnainmaa, "Taylor expansion of the accumulated rounding error", BIT 16,
1976). The program runs as written beside a shadow that follows its branches, and one pass backwards
through the shadow gives those derivatives.

JAX makes that pass. Each value has a *handle*, an array of zeros whose cotangent is the derivative.
The sites' totals are the cotangent of one more array, which is passed from site to site.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn

from safenum._programs.diagnose.errors import HostArray
from safenum._programs.diagnose.flows import Flows
from safenum._programs.diagnose.memory import loops_to_repeat
from safenum._programs.diagnose.noise import Noise
from safenum._programs.diagnose.shadow import Shadow
from safenum._programs.diagnose.sites import (
    Site,
    gives_a_decision,
    has_shadow,
    is_costly,
    is_whole,
    only_moves,
)
from safenum._programs.diagnose.subject import Subject, lifted
from safenum._programs.diagnose.weighing import Kept, Totals, differs, weigh
from safenum._programs.kinds import wide_type
from safenum._programs.stable_rules import WideValue
from safenum._tracing.arithmetic import Arithmetic
from safenum._tracing.dtypes import FLOAT64
from safenum._tracing.walk import Walker

# Errors pass through these as they are, whatever JAX's derivative says.
_PASS_ERRORS_ON = ("stop_gradient", "optimization_barrier", "copy", "nextafter")


class Shares(NamedTuple):
    totals: Totals  # of arrays, by site
    shadow: list[HostArray]  # its results


class _Choices(NamedTuple):
    seeds: Any  # the adjoint of each result
    noise: Noise | None
    corrected: Any  # by site: whether both runs take the shadow's decision there
    traced: Any  # the decision whose operands' errors are shared too, or -1


class Sharing:
    def __init__(
        self,
        subject: Subject,
        shadow: Shadow,
        steps: Sequence[int],
        noise: Noise | None,
        step: Any = None,
    ) -> None:
        """With a `step`, the shadow is that of a point nearby."""
        self._step = step
        repeated = loops_to_repeat(subject.sites, steps)
        self._repeated = () if subject.answers else repeated
        self._subject, self._shadow, self._steps, self._noise = subject, shadow, steps, noise
        self._run = subject.compiled(shadow, self._traced, self._choices((), (), None))

    def __call__(
        self,
        seeds: Sequence[Any] = (),
        corrected: Collection[Site] = (),
        traced: Site | None = None,
    ) -> Shares:
        totals, results = self._run(self._choices(seeds, corrected, traced))
        return Shares(Totals(*np.nan_to_num(totals.T, posinf=1e300, neginf=-1e300)), results)

    def _choices(self, seeds: Any, corrected: Any, traced: Site | None) -> _Choices:
        results = self._subject.measured
        seeds = seeds or (np.zeros(y.shape, wide_type(y, FLOAT64)) for y in results)
        seeds = list(itertools.compress(seeds, map(has_shadow, results)))
        mask = np.isin(np.arange(len(self._subject.sites)), [site.index for site in corrected])
        return _Choices(seeds, self._noise, mask, np.int32(traced.index if traced else -1))

    def _traced(self, inputs: list[Any], choices: _Choices) -> Any:
        subject, shadow = self._subject, replace(self._shadow, noise=choices.noise)

        def forward(totals: jax.Array) -> Any:
            notes = {"totals": totals, "has_strayed": jnp.array(False)}
            flows = Flows(subject.sites, notes, self._steps, repeated=self._repeated)
            values = [lifted(shadow, x) for x in inputs]
            values = values if self._step is None else subject.nearby(values, self._step)
            both = _Both(subject, shadow, choices, flows, zip(inputs, values, strict=True))
            results = subject.walk(flows.walker(both), both.inputs)
            handles = flows.notes["totals"], [y.handle for y in results if y.wide]
            return handles, [
                shadow.for_the_host(y.wide.array if y.wide else y.narrow) for y in results
            ]

        totals = jnp.zeros((len(subject.sites), len(Totals._fields)))
        (_, handles), backward, results = jax.vjp(forward, totals, has_aux=True)
        seeds = list(map(jnp.add, handles, choices.seeds))  # which gives them their shardings
        return backward((totals, seeds))[0], results


@dataclass(frozen=True)
class _Value:
    narrow: Any
    wide: Any = None  # a `WideValue`, or None for an integer
    handle: Any = None
    is_given: bool = False  # whether it is a constant or an input

    @classmethod
    def of(cls, narrow: Any, wide: WideValue, is_given: bool = False) -> _Value:
        if not has_shadow(narrow):
            return cls(narrow)
        return cls(narrow, wide, jnp.zeros_like(wide.array), is_given)


jax.tree_util.register_dataclass(_Value, ["narrow", "wide", "handle"], ["is_given"])


class _Both(Arithmetic[_Value]):
    """Each value as written and in the shadow. Integers and other decisions are as written."""

    def __init__(
        self, subject: Subject, shadow: Shadow, choices: _Choices, flows: Flows, inputs: Any
    ) -> None:
        self.subject, self.shadow, self.choices, self.flows = subject, shadow, choices, flows
        self.inputs = [_Value.of(x, wide, True) for x, wide in inputs]
        self.tables = subject.tables(self.inputs)

    def round(self, x: _Value, dtype: Any) -> jax.Array:
        return x.narrow.astype(dtype)

    def constant(self, value: Any, dtype: Any, user: JaxprEqn | None) -> _Value:
        if id(value) in self.tables:
            return self.tables[id(value)]
        wide = self.shadow.constant(value, dtype, user)
        return _Value.of(self.subject.as_written(value, dtype), wide, True)

    def is_whole(self, equation: JaxprEqn) -> bool:
        return is_whole(equation)

    def carried(self, x: _Value) -> _Value:
        return _Value(x.narrow, x.wide and WideValue(x.wide.array), x.handle)

    def stepped(self, values: list[_Value]) -> list[_Value]:
        """In a `while`, a shadow that would have decided otherwise starts again from the values as
        written. Steps that were chosen for other values, as by an adaptive solver, lead it astray.
        """
        loop, notes = self.flows.loop, self.flows.notes
        if loop is None or loop.name != "while":
            return values

        def again(x: _Value) -> _Value:
            wide = jnp.where(notes["has_strayed"], self.shadow.lift(x.narrow).array, x.wide.array)
            return replace(x, wide=WideValue(wide))

        values = [again(x) if x.wide else x for x in values]
        if not loop.loop:
            notes["has_strayed"] = jnp.array(False)
        return values

    def without_rule(
        self, walker: Walker[_Value], equation: JaxprEqn, operands: list[_Value]
    ) -> list[_Value]:
        if not equation.outvars:  # a callback, which has fired already
            return []
        shadow = self.shadow
        site: Any = self.subject.sites.at(walker, equation)  # None for what the walker adds
        arrays = [x.narrow for x in operands]
        narrow = self._if_live(equation, partial(shadow.narrow, equation), arrays)
        if site is None and not any(map(has_shadow, narrow)):
            return list(map(_Value, narrow))
        wide = [x.wide or WideValue(x.narrow) for x in operands]
        if equation.effects and shadow.is_whole(equation):  # which must not happen twice
            clean = noisy = list(map(shadow.lift, narrow))
        else:
            clean, noisy = self._if_live(equation, lambda x: shadow.wide(equation, x, narrow), wide)
        narrow, noisy = (site.cut(narrow), site.cut(noisy)) if site else (narrow, noisy)
        if only_moves(equation) or site.name in _PASS_ERRORS_ON:
            return self._moved(equation, operands, list(map(_Value.of, narrow, noisy)))
        exact = None
        if is_costly(equation) and not shadow.is_whole(equation):  # compiled once for all runs
            quiet = replace(shadow, noise=None)
            exact = _arrays(quiet.wide(equation, list(map(shadow.lift, arrays)))[0])
        kept = Kept(
            arrays,
            _arrays(wide),
            narrow,
            _arrays(noisy),
            None if shadow.noise is None else _arrays(clean),
            exact,
            self.flows.step,
            self.flows.is_live,
        )
        results, decided = list(map(_Value.of, narrow, noisy)), []
        if gives_a_decision(equation):
            self._tied(
                site,
                operands,
                [],
                kept._replace(is_traced=self.choices.traced == np.int32(site.index)),
            )
            results, decided = results[:-1], [self._decided(site, narrow[-1], noisy[-1].array)]
        return [*(results and self._tied(site, operands, results, kept)), *decided]

    def _if_live(self, equation: JaxprEqn, run: Any, operands: Any) -> Any:
        """A callback may raise on the values of a step that the program does not take."""
        if equation.primitive.name != "pure_callback":
            return run(operands)
        nothing = jax.tree.map(jnp.zeros_like, jax.eval_shape(run, operands))
        return lax.cond(self.flows.is_live, run, lambda _: nothing, operands)

    def _moved(self, equation: JaxprEqn, operands: list[_Value], results: Any) -> list[_Value]:
        if only_moves(equation) and all(x.is_given for x in operands if x.wide):
            return [replace(y, is_given=bool(y.wide)) for y in results]
        handles = [WideValue(x.handle if x.wide else x.narrow) for x in operands]
        if equation.primitive.name not in _PASS_ERRORS_ON:
            handles = self.shadow.wide(equation, handles)[1]
        return [
            replace(y, handle=handle.array) if y.wide else y
            for y, handle in zip(results, handles, strict=False)
        ]

    def _decided(self, site: Site, narrow: jax.Array, wide: jax.Array) -> _Value:
        is_corrected = site.own(self.choices.corrected)
        if any(caller.primitive.name == "while" for caller in site.chain):
            self.flows.notes["has_strayed"] |= differs(narrow, wide).any() & ~is_corrected
        y = jnp.where(is_corrected, wide.astype(narrow.dtype), narrow)
        return _Value.of(y, self.shadow.lift(y))

    def _tied(self, site: Site, operands: list[_Value], results: Any, kept: Kept) -> list[_Value]:
        """The results, with handles that lead back to the operands' by way of `weigh`."""
        given = frozenset(i for i, x in enumerate(operands) if x.is_given)

        def backward(kept: Kept, cotangents: Any) -> Any:
            totals, adjoints = cotangents
            row, shares = self.shadow.once(weigh, site.equation, given)(
                site.own(totals), kept, adjoints
            )
            totals = lax.dynamic_update_index_in_dim(totals, row, np.uint32(site.index), 0)
            return totals, shares, None, None

        tie = jax.custom_vjp(lambda totals, taken, made, kept: (totals, made))
        tie.defvjp(lambda totals, taken, made, kept: ((totals, made), kept), backward)
        taken = {i: x.handle for i, x in enumerate(operands) if x.wide and not x.is_given}
        made = {i: y.handle for i, y in enumerate(results) if y.wide}
        self.flows.notes["totals"], made = tie(self.flows.notes["totals"], taken, made, kept)
        return [replace(y, handle=made.get(i)) for i, y in enumerate(results)]


def _arrays(values: list[WideValue]) -> list[Any]:
    return [x.array for x in values]
