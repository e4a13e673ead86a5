"""Compiled loops and branches that carry an arithmetic's notes along with its values."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn

from safenum._programs.diagnose.sites import Site, Sites
from safenum._tracing.arithmetic import Arithmetic
from safenum._tracing.control_flow import FLOWS, REMATS_AS_CALLS, scan_by, while_by
from safenum._tracing.target import GPUS
from safenum._tracing.walk import Walker

_NO_STEP = np.int32(-1)


@dataclass
class Flows:
    """`notes` is a dict of arrays, which a rule may replace as it goes.

    If it has "steps", that gets the most steps that each `while` has taken, by site. Given those
    as `lengths`, each `while` becomes a `scan`, and so can be differentiated in reverse.
    """

    sites: Sites | None = None
    notes: dict[str, Any] = field(default_factory=dict)
    lengths: Sequence[int] | None = None
    most_steps: Any = None  # a `while` that takes more is ended
    repeated: Collection[Site] = ()  # the loops whose steps a derivative runs again

    loop: Site | None = None  # the innermost one that the walk is in
    step: Any = _NO_STEP  # of the outermost
    is_live: Any = np.True_  # false in the steps of such a `scan` that are too many

    def walker(self, arithmetic: Arithmetic[Any]) -> Walker[Any]:
        own: dict[str, Any] = {
            "scan": lambda walker, *rest: scan_by(partial(self.scan, walker), walker, *rest),
            "while": lambda walker, *rest: while_by(partial(self._while, walker), walker, *rest),
            "cond": self._cond,
        }
        return Walker(arithmetic, FLOWS | REMATS_AS_CALLS | own)

    def scan(
        self, walker: Any, step: Any, start: Any, rows: Any, length: int, reverse: bool, _: int
    ) -> Any:
        def turn(carry: Any, row: Any) -> Any:
            count, state, self.notes = carry
            with self._inside(walker, length - 1 - count if reverse else count):
                state, outputs = step(state, row)
            return (count + 1, state, dict(self.notes)), outputs

        carry, body = (np.int32(0), start, self.notes), self._body(walker, turn)
        carry, stacked = lax.scan(body, carry, rows, length, reverse)
        self.notes = carry[2]
        return carry[1], stacked

    def _while(self, walker: Any, test: Any, step: Any, start: Any) -> Any:
        def turn(carry: Any) -> Any:
            is_live, count, state, self.notes = carry
            with self._inside(walker, count, is_live):
                following = step(jax.tree.map(lambda x: x, state))
                if self.lengths is not None:
                    following = jax.tree.map(partial(lax.select, is_live), following, state)
                goes_on = is_live & test(following)
            goes_on &= self.most_steps is None or count < self.most_steps
            return goes_on, count + 1, following, dict(self.notes)

        site, carry = self._site(walker), (test(start), np.int32(0), start, self.notes)
        if site is None or self.lengths is None:
            _, count, state, self.notes = lax.while_loop(lambda carry: carry[0], turn, carry)
        else:
            body = self._body(walker, lambda carry, _: (turn(carry), ()))
            (_, count, state, self.notes), _ = lax.scan(body, carry, (), self.lengths[site.index])
        if site and "steps" in self.notes:
            self.notes["steps"] = self.notes["steps"].at[site.index].max(count)
        return state

    def _cond(self, walker: Walker[Any], equation: JaxprEqn, operands: list[Any]) -> list[Any]:
        branches = equation.params["branches"]
        if platforms := equation.params.get("branches_platforms"):  # the others may not compile
            here = set(GPUS if jax.default_backend() == "gpu" else [jax.default_backend()])
            chosen = next(i for i, names in enumerate(platforms) if not names or here & {*names})
            return walker.run(branches[chosen], operands[1:])

        def run(branch: Any, operands: list[Any], notes: Any) -> Any:
            self.notes = notes
            return list(map(walker.arithmetic.carried, walker.run(branch, operands))), self.notes

        index = walker.arithmetic.round(operands[0], np.int32)
        each = [partial(run, branch) for branch in branches]
        results, self.notes = lax.switch(index, each, operands[1:], self.notes)
        return results

    def _site(self, walker: Walker[Any]) -> Site | None:
        return self.sites.at(walker) if self.sites else None

    def _body(self, walker: Walker[Any], turn: Any) -> Any:
        is_repeated = self._site(walker) in self.repeated
        return jax.checkpoint(turn, prevent_cse=False) if is_repeated else turn

    @contextlib.contextmanager
    def _inside(self, walker: Walker[Any], step: Any, is_live: Any = True) -> Iterator[None]:
        outside = self.loop, self.step, self.is_live
        self.step = self.step if self.loop else step
        self.loop, self.is_live = self._site(walker), self.is_live & is_live
        yield
        self.loop, self.step, self.is_live = outside
