"""Runs in which any chosen sites are wide, and the others as written. Each takes its own branches.

With none wide it is the program as written, and with all it is the reference. Those between show
what a remedy would leave. The choice is an operand, so they are one compiled program.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn

from safenum._compat.jaxprs import opened
from safenum._programs.diagnose.errors import HostArray
from safenum._programs.diagnose.flows import Flows
from safenum._programs.diagnose.limits import Limit, relaxed
from safenum._programs.diagnose.noise import QUIET, Noise
from safenum._programs.diagnose.shadow import Shadow
from safenum._programs.diagnose.sites import Site, has_shadow, is_whole, only_moves
from safenum._programs.diagnose.subject import (
    Subject,
    lifted,
    unless_a_callback_raises,
)
from safenum._programs.stable_rules import WideValue
from safenum._programs.widening import in_type
from safenum._tracing.arithmetic import Arithmetic
from safenum._tracing.walk import Walker

_FLOAT32 = {"exponent_bits": 8, "mantissa_bits": 23}


class _Choices(NamedTuple):
    are_wide: Any  # by site
    shakes: Any  # by input
    noise: Noise
    relaxed: Any  # by limit
    most_steps: Any
    step: Any = np.zeros(2)  # from the point
    in_float32: Any = np.False_  # whether a wide site rounds to that


class Trials:
    def __init__(self, subject: Subject, in_pairs: bool) -> None:
        self.subject, self.shadow = subject, replace(subject.shadow, in_pairs=in_pairs)
        self._most_steps, self._tried = 2**31 - 1, dict[Any, Any]()
        as_written = self._choices(())
        self._compiled = subject.compiled(self.shadow, self._traced, as_written)
        results, self._steps = self._compiled(as_written)
        self.written = self._rounded(results)
        # A loop that waits for a value to stop changing may never end in another arithmetic.
        self._most_steps = min(10 * int(self._steps.max(initial=0)) + 10**4, self._most_steps)

    def reference(
        self,
        noise: Noise = QUIET,
        shakes: Mapping[int, float] = {},
        step: Any = (0.0, 0.0),
        keeping: Limit | None = None,
    ) -> list[HostArray] | None:
        """All in the shadow, unless that fails. `shakes` are by input, as for `Noise.on_input`."""
        choices = self._choices(self.subject.sites)._replace(noise=noise, step=np.array(step))
        choices.relaxed[:] = [limit is not keeping for limit in self.subject.limits]
        choices.shakes[list(shakes)] = list(shakes.values())
        return self._run(choices)[0]

    def with_wide(self, sites: Collection[Site], in_float32: bool = False) -> Any:
        """The results in their own types, or None."""
        if (key := (frozenset(sites), in_float32)) not in self._tried:
            results = self._run(self._choices(sites)._replace(in_float32=np.bool_(in_float32)))[0]
            self._tried[key] = results and self._rounded(results)
        return self._tried[key]

    def most_steps(self) -> list[int]:
        """For each site that is a `while`, as written or in the shadow."""
        if not self._steps.any():
            return self._steps.tolist()
        return np.maximum(self._steps, self._run(self._choices(self.subject.sites))[1]).tolist()

    def _run(self, choices: _Choices) -> tuple[list[HostArray] | None, Any]:
        results, steps = unless_a_callback_raises(lambda: self._compiled(choices)) or (None, 0)
        return (results, steps) if np.max(steps, initial=0) <= self._most_steps else (None, 0)

    def _rounded(self, results: list[HostArray]) -> list[HostArray]:
        """On the device, which may flush a subnormal result."""
        pairs = zip(results, self.subject.measured, strict=True)
        return [HostArray.of(jnp.asarray(y.high).astype(aval.dtype)) for y, aval in pairs]

    def _choices(self, sites: Collection[Site]) -> _Choices:
        subject = self.subject
        are_wide = np.isin(np.arange(len(subject.sites)), [site.index for site in sites])
        shakes, relaxed = np.zeros(len(subject.inputs)), np.zeros(len(subject.limits), bool)
        return _Choices(are_wide, shakes, QUIET, relaxed, np.int32(self._most_steps))

    def _traced(self, inputs: list[Any], choices: _Choices) -> tuple[list[HostArray], jax.Array]:
        subject, shadow = self.subject, replace(self.shadow, noise=choices.noise)
        values = list(map(partial(lifted, shadow), inputs, choices.shakes))
        values = subject.nearby(values, choices.step)
        mixed = _Mixed(subject, replace(shadow, inputs=subject.tables(values)), choices)
        results = subject.walk(mixed.flows.walker(mixed), values)
        return [shadow.for_the_host(y.array) for y in results], mixed.flows.notes["steps"]


class _Mixed(Arithmetic[WideValue]):
    """Each float is held wide. A site that is not chosen rounds them, and runs as written."""

    def __init__(self, subject: Subject, shadow: Shadow, choices: _Choices) -> None:
        self.subject, self.shadow, self.choices = subject, shadow, choices
        self.has_16_bits = any(site.has_16_bits for site in subject.sites)
        steps = jnp.zeros(len(subject.sites), np.int32)
        self.flows = Flows(subject.sites, {"steps": steps}, most_steps=choices.most_steps)

    def round(self, x: WideValue, dtype: Any) -> jax.Array:
        return self.shadow.round(x, dtype)

    def constant(self, value: Any, dtype: Any, user: JaxprEqn | None) -> WideValue:
        x = self.shadow.constant(value, dtype, user)
        for i, limit in enumerate(self.subject.limits):
            is_taken = user is not None and id(user) in limit.equations
            if user and is_taken and (new := relaxed(value, dtype, user, self.shadow.in_pairs)):
                offset = jnp.where(self.choices.relaxed[i], new[1], x.array - new[0])
                return WideValue(new[0] + offset)
        return x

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
        array = wide.array
        if self.has_16_bits and has_shadow(array) and array.dtype.kind != "c":
            single = self.shadow.plain(partial(lax.reduce_precision, **_FLOAT32), array)
            array = jnp.where(self.choices.in_float32, single, array)
        return replace(wide, array=jnp.where(site.own(self.choices.are_wide), array, narrow))
