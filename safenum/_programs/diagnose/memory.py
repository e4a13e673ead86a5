"""What the pass backwards has to keep, and refusing it early if that would not fit."""

import math
import os
from collections import Counter
from collections.abc import Sequence
from typing import Any

import jax

from safenum._compat.jaxprs import avals_of, scan_operands
from safenum._programs.diagnose.sites import LOOPS, Site, Sites, has_shadow, only_moves

_BYTES = 12  # that the pass backwards needs of each element: its value as written, and its shadow


def loops_to_repeat(sites: Sites, steps: Sequence[int] | None = None) -> set[Site]:
    """Those whose state is smaller than what a step makes. Only that is kept of them.

    It raises if the pass would not fit. Before the `steps` of a `while` are known, they count as 1.
    """
    made, repeated = Counter[Site | None](), set()  # in one step of each loop, and outside them all
    for site in reversed(sites):
        results = [aval.size for aval in avals_of(site.equation.outvars) if has_shadow(aval)]
        size = 0 if only_moves(site.equation) else sum(results)
        if site.name in LOOPS:
            length = site.equation.params.get("length", steps[site.index] if steps else 1)
            state = sum(aval.size for aval in _state(site) if has_shadow(aval))
            size += length * min(state, made[site]) + made[site]
            repeated |= {site} if state < made[site] else set()
        made[site.loop] += size
    needed = _BYTES * made[None]
    if needed > (there := _memory()):
        raise MemoryError(
            f"safenum.diagnose: tracing the error would take about {needed / 1e9:,.0f} GB, and the "
            f"device has {there / 1e9:,.0f}. Give it a smaller batch, or fewer steps."
        )
    return repeated


def _state(loop: Site) -> list[Any]:
    equation = loop.equation
    is_a_scan = loop.name == "scan"
    return avals_of(scan_operands(equation, equation.invars)[1] if is_a_scan else equation.outvars)


def _memory() -> float:
    if limit := (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit"):
        return limit
    if not hasattr(os, "sysconf"):  # Windows
        return math.inf
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
