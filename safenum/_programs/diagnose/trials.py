"""Runs in which any chosen sites are wide, and the others as written. Each takes its own branches.

With none wide it is the program as written, and with all it is the reference. Those between show
what a remedy would leave. The choice is an operand, so they are one compiled program.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn

from safenum._compat.jaxprs import opened
from safenum._programs.diagnose.errors import HostArray
from safenum._programs.diagnose.flows import Flows
from safenum._programs.diagnose.noise import Noise
from safenum._programs.diagnose.shadow import Shadow
from safenum._programs.diagnose.sites import Site, has_shadow, is_whole, only_moves
from safenum._programs.diagnose.subject import (
    Subject,
    lifted,
    unless_a_callback_raises,
    with_float64s_cut_off,
)
from safenum._programs.stable_rules import WideValue
from safenum._programs.widening import in_type
from safenum._tracing.arithmetic import Arithmetic
from safenum._tracing.walk import Walker

QUIET = Noise(np.float64(0), np.uint64(1))
NOISES = [Noise(np.float64(sign), np.uint64(salt)) for sign, salt in ((1, 1), (-1, 1), (1, 2**40))]


class _Choices(NamedTuple):
    are_wide: Any  # by site
    shakes: Any  # by input
    noise: Noise
    has_wide_cut_offs: Any
    most_steps: Any
    step: Any = np.zeros(2)  # from the point


class Trials:
    def __init__(self, subject: Subject, in_pairs: bool) -> None:
        self.subject, self.shadow = subject, replace(subject.shadow, in_pairs=in_pairs)
        self._most_steps = 2**31 - 1
        as_written = self._choices((), (), QUIET, False)
        self._compiled = subject.compiled(self.shadow, self._traced, as_written)
        results, self._steps = self._compiled(as_written)
        self.written = self._rounded(results)
        # A loop that waits for a value to stop changing may never end in another arithmetic.
        self._most_steps = min(10 * int(self._steps.max(initial=0)) + 10**4, self._most_steps)

    def reference(
        self, noise: Noise = QUIET, shaken: Collection[int] = (), step: Any = (0.0, 0.0)
    ) -> list[HostArray] | None:
        """All in the shadow, unless that fails. `shaken` inputs move as in their own rounding."""
        choices = self._choices(self.subject.sites, shaken, noise, True)
        return self._run(choices._replace(step=np.array(step)))[0]

    def with_wide(self, sites: Collection[Site]) -> list[HostArray] | None:
        """The results in their own types."""
        results = self._run(self._choices(sites, (), QUIET, False))[0]
        return results and self._rounded(results)

    def most_steps(self) -> list[int]:
        """For each site that is a `while`, as written or in the shadow."""
        if not self._steps.any():
            return self._steps.tolist()
        steps = self._run(self._choices(self.subject.sites, (), QUIET, True))[1]
        return np.maximum(self._steps, steps).tolist()

    def _run(self, choices: _Choices) -> tuple[list[HostArray] | None, Any]:
        results, steps = unless_a_callback_raises(lambda: self._compiled(choices)) or (None, 0)
        return (results, steps) if np.max(steps, initial=0) <= self._most_steps else (None, 0)

    def _rounded(self, results: list[HostArray]) -> list[HostArray]:
        pairs = zip(results, self.subject.floats, strict=True)
        return [HostArray.of(y.high.astype(aval.dtype)) for y, aval in pairs]

    def _choices(self, sites: Any, shaken: Any, noise: Noise, cut_offs: bool) -> _Choices:
        are_wide = np.zeros(len(self.subject.sites), bool)
        are_wide[[site.index for site in sites]] = True
        shakes = np.isin(np.arange(len(self.subject.inputs)), list(shaken)).astype(float)
        return _Choices(are_wide, shakes, noise, np.bool_(cut_offs), np.int32(self._most_steps))

    def _traced(self, inputs: list[Any], choices: _Choices) -> tuple[list[HostArray], jax.Array]:
        subject, shadow = self.subject, replace(self.shadow, noise=choices.noise)
        values = list(map(partial(lifted, shadow), inputs, choices.shakes))
        values = subject.nearby(values, choices.step)
        mixed = _Mixed(subject, replace(shadow, inputs=subject.tables(values)), choices)
        floats = subject.walk(mixed.flows.walker(mixed), values)
        arrays = [HostArray(*shadow.high_and_low(y.array)) for y in floats]
        return arrays, mixed.flows.notes["steps"]


class _Mixed(Arithmetic[WideValue]):
    """Each float is held wide. A site that is not chosen rounds them, and runs as written."""

    def __init__(self, subject: Subject, shadow: Shadow, choices: _Choices) -> None:
        self.subject, self.shadow, self.choices = subject, shadow, choices
        steps = jnp.zeros(len(subject.sites), np.int32)
        self.flows = Flows(subject.sites, {"steps": steps}, most_steps=choices.most_steps)

    def round(self, x: WideValue, dtype: Any) -> jax.Array:
        return self.shadow.round(x, dtype)

    def constant(self, value: Any, dtype: Any, user: JaxprEqn | None) -> WideValue:
        x = self.shadow.constant(value, dtype, user)
        if (cut_off := with_float64s_cut_off(value, dtype, user)) is None:
            return x
        return WideValue(jnp.where(self.choices.has_wide_cut_offs, cut_off, x.array))

    def is_whole(self, equation: JaxprEqn) -> bool:
        return is_whole(equation)

    def carried(self, x: WideValue) -> WideValue:
        return WideValue(x.array)

    def stepped(self, values: list[WideValue]) -> list[WideValue]:
        """A loop that is not chosen carries its state in the types that are written."""
        loop: Any = self.flows.loop
        body = opened(loop.equation.params["jaxpr" if loop.name == "scan" else "body_jaxpr"])[0]
        # A buffer that is filled bit by bit is left alone, or each step would pass over all of it.
        buffers = [id(e.outvars[0]) for e in body.eqns if "dynamic_update" in e.primitive.name]
        buffers += [id(e.outvars[0]) for e in body.eqns if "scatter" in e.primitive.name]

        def rounded(x: WideValue, aval: Any) -> WideValue:
            narrow = self.shadow.plain(lambda y: self.shadow.lift(in_type(y, aval)), x.array)
            return self._chosen(loop, x, narrow.array)

        return [
            rounded(x, y.aval) if has_shadow(y.aval) and id(y) not in buffers else x
            for x, y in zip(values, body.outvars, strict=True)
        ]

    def without_rule(
        self, walker: Walker[WideValue], equation: JaxprEqn, operands: list[WideValue]
    ) -> Sequence[WideValue]:
        site, arrays = self.subject.sites.at(walker, equation), [x.array for x in operands]
        wide = self.shadow.wide(equation, operands)[1]
        if site is None or only_moves(equation) or self.shadow.is_whole(equation):
            return site.cut(wide) if site else wide
        narrow = (self.shadow.lift(y).array for y in self.shadow.narrow(equation, arrays))
        return site.cut(list(map(partial(self._chosen, site), wide, narrow)))

    def _chosen(self, site: Site, wide: WideValue, narrow: jax.Array) -> WideValue:
        return replace(wide, array=jnp.where(site.own(self.choices.are_wide), wide.array, narrow))
