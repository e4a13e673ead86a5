"""Trying `accurate` and `limit` at a point where more digits do not help."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import numpy as np

from safenum._compat.jaxprs import avals_of
from safenum._compat.x64 import x64
from safenum._programs.accurate import accurately
from safenum._programs.derivatives.approach import in_the_limit, with_a_step
from safenum._programs.diagnose.errors import HostArray, Reference, distance, norm
from safenum._programs.diagnose.sites import has_shadow, is_measured
from safenum._programs.diagnose.subject import Subject, unless_a_callback_raises
from safenum._programs.diagnose.trials import Trials
from safenum._programs.kinds import effectful_callbacks
from safenum._tracing.dtypes import FLOAT64

NEARBY = np.array([2.0**-12, 0])  # a step from the point

_MOST_FOR_A_LIMIT = 10**6  # elements that the program computes, since it runs 81 times in pairs


class Mended(NamedTuple):
    tool: str
    results: list[HostArray]

    def errors(self, others: list[HostArray]) -> np.ndarray:
        """The relative distance of each of those from its own."""
        pairs = zip(others, self.results, strict=True)
        return np.array([distance(x, y) / (norm(y.high) or norm(x.high) or 1) for x, y in pairs])

    def remedy(self) -> str:
        values = np.concatenate([y.high.ravel() for y in self.results])
        shown = ", ".join(f"{x:.6g}" for x in values) if values.size <= 4 else "finite results"
        return f"Wrap the function in safenum.{self.tool}. That gives {shown}."


class Tools:
    """What each gives, if all of that is finite. Neither runs if it would repeat a callback."""

    def __init__(self, subject: Subject, reference: Reference) -> None:
        self.subject, tolerances = subject, np.maximum(64 * reference.roundoffs, 1e-8)
        self.tolerances = np.where(reference.is_float, tolerances, math.inf)
        self.can_run = not effectful_callbacks(subject.program)
        avals = avals_of(y for site in subject.sites for y in site.equation.outvars)
        is_small = sum(getattr(aval, "size", 0) for aval in avals) <= _MOST_FOR_A_LIMIT
        self.can_find_limit = self.can_run and is_small and any(map(has_shadow, subject.arrays))

    def best(self) -> Mended | None:
        """`limit` where they differ, since a mask may be a guard that makes a derivative 0."""
        if self.accurate and not self.differs_from_limit(self.accurate.results):
            return self.accurate
        return self.limit

    def differs_from_limit(self, results: list[HostArray]) -> bool:
        return self.limit is not None and bool((self.limit.errors(results) > self.tolerances).any())

    @cached_property
    def accurate(self) -> Mended | None:
        run = partial(accurately, FLOAT64, "without float64", self.subject.call)
        return self._tried("accurate", run, self.subject.arrays) if self.can_run else None

    @cached_property
    def limit(self) -> Mended | None:
        if not self.can_find_limit:
            return None
        call, arrays = with_a_step(None, self.subject.call, self.subject.arrays)
        return self._tried("limit", partial(in_the_limit, None, call), arrays)

    def _tried(self, tool: str, run: Any, arrays: Sequence[Any]) -> Mended | None:
        with x64(self.subject.has_x64), warnings.catch_warnings(action="ignore"):
            compiled = jax.jit(lambda arrays: run((arrays, {})).arrays)
            try:
                results = unless_a_callback_raises(lambda: jax.device_get(compiled(arrays)))
            except NotImplementedError:  # as it refuses an operation that it cannot widen
                return None
        floats = [HostArray.of(y) for y in results or () if is_measured(y)]
        return (
            Mended(tool, floats)
            if floats and all(np.isfinite(y.high).all() for y in floats)
            else None
        )


def seems_to_jump(trials: Trials, reference: Reference) -> bool:
    """Whether the results at four points around are much nearer to each other than to its own."""
    around = [trials.reference(step=part * NEARBY) for part in (1 / 4, -1 / 4, 1, -1)]
    if not around[0]:
        return False
    spread = np.max([reference.errors(results, around[0]) for results in around[1:]], 0)
    jump = reference.errors(around[0]) * reference.is_float
    return bool(((jump > 8 * spread) & (jump > 64 * reference.roundoffs) & (jump < math.inf)).any())
