"""Tracing the error of one call to its lines, and trying remedies."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from safenum._compat.jaxprs import any_promotion
from safenum._compat.x64 import x64
from safenum._programs.calls import StaticArguments
from safenum._programs.diagnose import advice
from safenum._programs.diagnose.causes import Origin
from safenum._programs.diagnose.errors import HostArray, seed
from safenum._programs.diagnose.findings import (
    MOST_FINDINGS,
    Fault,
    Finding,
    by_line,
    merged,
    other_faults,
    own_faults,
    urgency,
)
from safenum._programs.diagnose.measurement import Measurement
from safenum._programs.diagnose.memory import loops_to_repeat
from safenum._programs.diagnose.noise import FOR_SUBNORMALS, QUIET
from safenum._programs.diagnose.progress import Progress, progress
from safenum._programs.diagnose.remedies import limiting_input, remedy
from safenum._programs.diagnose.report import Report, Result, described
from safenum._programs.diagnose.shares import Sharing
from safenum._programs.diagnose.sites import Site, has_shadow, is_measured
from safenum._programs.diagnose.special_points import NEARBY, Tools, seems_to_jump
from safenum._programs.diagnose.subject import Subject, unless_a_callback_raises

_LEAST_SHARE = 0.05
_MOST_BITS = 24  # that count towards a result's weight
_MOST_DECISIONS_TRIED = 4


def diagnosis(threshold: float, call: StaticArguments, arrays: Sequence[Any]) -> Report:
    with progress() as now, jax.debug_nans(False), jax.debug_infs(False):
        subject = Subject(call, arrays)
        loops_to_repeat(subject.sites)  # which refuses what would not fit
        now.stage = "running it"
        real = [HostArray.of(y) for y in subject.real_results() if is_measured(y)]
        if not real:
            return Report(_like_the_result(subject, []), [])
        with x64(True), jax.disable_jit(False), any_promotion(), np.errstate(all="ignore"):
            return _Inquiry(Measurement(subject, real, now), threshold, now).report()


def _like_the_result(subject: Subject, values: Sequence[Any]) -> Any:
    """With one of the values for each array that is measured, and None for anything else."""
    remaining, shell = iter(values), subject.shell
    leaves = [next(remaining) if is_measured(aval) else None for aval in subject.results]
    return replace(shell, others=dict.fromkeys(shell.others)).filled(leaves)


class _Inquiry:
    def __init__(self, measured: Measurement, threshold: float, now: Progress) -> None:
        self.measured, self.threshold, self.now = measured, threshold, now
        self.subject, self.trials = measured.subject, measured.levels[-1]
        self.reference = reference = measured.reference
        self.errors = np.where(reference.holds, reference.errors(measured.real), math.inf)

    def report(self) -> Report:
        subject, reference, real = self.subject, self.reference, self.measured.real
        results = self.measured.results()
        paths = jax.tree_util.tree_leaves_with_path(_like_the_result(subject, range(len(real))))
        names = {i: f"result{jax.tree_util.keystr(path)}" for path, i in paths}
        self.now.headline = described([(name, results[i]) for i, name in names.items()])[0]
        is_off = (self.errors > self.threshold * reference.roundoffs) & ~self.measured.is_hopeless
        is_off &= reference.leads | (reference.holds & ~(is_off & reference.leads).any())
        reference.counts = reference.holds & (reference.leads | is_off)
        first, last = self._faults_of_causes()
        tools = Tools(subject, reference)
        if at_limits := list(self._at_limits(is_off)):
            first, last, is_off = at_limits, [], is_off & (at_limits[0].weight < 1 / 2)
        first = first or self._at_a_special_point(tools)
        is_off &= reference.holds | (not first)
        self.now.stage = "tracing the error to its lines"
        own, ranked, differences = self._ranked(is_off)
        self.now.stage = "trying remedies"
        found = _in_order(first, ranked if is_off.any() else [], last)
        findings = self._with_remedy(found, sorted(own, key=lambda fault: -fault.weight))
        mended = tools.best() if any(f.remedy == advice.AT_A_POINT for f in findings) else None
        text = mended.remedy() if mended else advice.without_a_tool(tools.can_find_limit)
        findings = [
            replace(f, remedy=text) if f.remedy == advice.AT_A_POINT else f for f in findings
        ]
        notes = []
        if limit := limiting_input(self.trials, reference, max(self.threshold, 1)):
            notes = [advice.of_rounded_input(*limit, min(self.errors.max(), 1)).finding()]
        for i, error in enumerate(mended.errors(real) if mended else ()):
            is_better = error > tools.tolerances[i] or not results[i].holds
            if error < math.inf and is_better and reference.is_float[i]:
                results[i] = Result(results[i].dtype, float(error), True, 0)
        has_room = 0 < len(findings) < MOST_FINDINGS
        return Report(
            _like_the_result(subject, [result.error for result in results]),
            findings + notes if has_room else findings,
            branches=[
                advice.of_decision(site, count).finding()
                for site, count in differences.items()
                if not site.is_backward
            ],
            _results=[(name, results[i]) for i, name in names.items()],
            _notes=[] if has_room else notes,
            _lines=by_line(own),
            _threshold=self.threshold,
            _tool=mended.tool if mended else "",
        )

    def _ranked(self, is_off: np.ndarray) -> tuple[list[Fault], list[Any], dict[Site, int]]:
        """The sites' own errors, the findings that matter, and the decisions that differ."""
        reference = self.reference
        weights = np.minimum(np.log2(1 + self.errors / reference.roundoffs), _MOST_BITS)
        weights *= is_off if is_off.any() else reference.leads
        weights /= weights.sum() or 1
        # Where the shadow loses what the program loses, only its noise shows the line.
        for is_noisy in (True,) if (is_off & ~reference.holds).any() else (False, True):
            own, others, differences, is_explained = self._shared(weights, is_noisy)
            if is_explained or not is_off.any():
                break
        own = [advice.at_its_argument(self.subject, fault) for fault in own]
        ranked = sorted(merged([*own, *others]), key=lambda pair: -urgency(pair[0]))
        least = _LEAST_SHARE if self.threshold else 0
        return own, [x for i, x in enumerate(ranked) if x[0].weight >= least or not i], differences

    def _at_limits(self, is_off: np.ndarray) -> Iterator[Fault]:
        """The clips, cut-offs and flushed inputs without which the results would be otherwise."""
        subject, reference, trials = self.subject, self.reference, self.trials

        def share(results: Any, others: Any) -> float:
            gaps = reference.errors(results, others)
            matters = is_off & (gaps > self.threshold * reference.roundoffs)
            shares = np.where(reference.holds, np.fmin(gaps / self.errors, 1), 1)
            return float(shares.max(initial=0, where=matters))

        runs = [(QUIET, reference.results), *self.measured.noisy[: 2 * (not reference.holds.all())]]
        for limit in subject.limits if is_off.any() else ():
            shares = (share(trials.reference(noise, keeping=limit), ys) for noise, ys in runs)
            if (weight := max(shares)) >= _LEAST_SHARE:
                yield advice.of_limit(limit, weight)
        for i, x in enumerate(subject.inputs) if (is_off & ~reference.holds).any() else ():
            has_subnormals = x.site and has_shadow(x.value) and _has_subnormals(x.value)
            if has_subnormals and share(trials.reference(shakes={i: FOR_SUBNORMALS}), None):
                yield advice.of_subnormals(x)

    def _faults_of_causes(self) -> tuple[list[Fault], list[Fault]]:
        """Those that come before the worst rounding error, and those that follow from it."""
        first, last = list[Fault](), list[Fault]()
        measured = self.measured
        for cause, real, noisy in zip(
            measured.causes, measured.real, measured.telling[1], strict=True
        ):
            if cause.origin != Origin.NONE and (is_broken := ~np.isfinite(real.high)).any():
                is_by_rounding = bool(np.isfinite(noisy.high[is_broken]).all())
                before, after = advice.of_cause(self.subject, cause, is_by_rounding)
                first, last = first + before, last + after
        return first, last

    def _at_a_special_point(self, tools: Tools) -> list[Fault]:
        """A derivative that is finite, and wrong in any precision."""
        subject, trials = self.subject, self.trials
        if not (self.reference.holds | ~self.reference.leads).all():
            divisions = filter(advice.is_the_derivative_of_vectors, subject.sites)
            site = next((s for s in divisions if s.name in ("integer_pow", "div")), None)
            return [advice.of_ties(site)] if site and tools.accurate else []
        if not subject.variables or not seems_to_jump(trials, self.reference):
            return []
        self.now.stage = "comparing with the points nearby"
        if not (limit := tools.limit) or not tools.differs_from_limit(self.reference.results):
            return []
        sharing = Sharing(subject, trials.shadow, trials.most_steps(), None, NEARBY)
        counts, gap = sharing().totals.differences, limit.errors(self.reference.results).max()
        differing = [site for site in subject.sites if counts[site.index]] or subject.sites[:1]
        return [
            advice.of_jump(_decisive(sharing, differing, lambda y: limit.errors(y).max() < gap / 2))
        ]

    def _shared(
        self, weights: np.ndarray, is_noisy: bool
    ) -> tuple[list[Fault], list[Fault], dict[Site, int], bool]:
        """The sites' own errors, other faults, differing decisions, and whether they suffice."""
        subject, reference, sites = self.subject, self.reference, self.subject.sites
        noise, exact = self.measured.telling if is_noisy else (None, reference.results)
        sharing = Sharing(subject, self.trials.shadow, self.trials.most_steps(), noise)
        shares = sharing(list(map(seed, self.trials.written, exact, weights)))

        def apart(results: list[HostArray], others: list[HostArray]) -> float:
            return float(np.minimum(reference.errors(results, others), 1) @ weights)

        # The shadow that follows the program's branches lies between it and the reference.
        gap, rest = apart(shares.shadow, exact), apart(self.trials.written, shares.shadow)
        counts = shares.totals.differences
        differing = [site for site in sites if counts[site.index]]
        unexplained = abs(1 - shares.totals.own.sum())
        part = min(gap / (gap + rest), unexplained) if differing and gap else 0
        own, others = (list(f(sites, shares.totals, 1 - part)) for f in (own_faults, other_faults))
        if part >= _LEAST_SHARE:
            site = _decisive(sharing, differing, lambda shadow: apart(shadow, exact) <= gap / 2)
            others.append(advice.of_decision(site, part, int(shares.totals.step[site.index])))
            behind = sharing(traced=site).totals
            own += own_faults(sites, behind, part)
            others += other_faults(sites, behind, part)
        elif unexplained > 1 / 2 and shares.totals.overflows.any():  # which no derivative shows
            site = sites[np.flatnonzero(shares.totals.overflows)[0]]
            others.append(Fault(site, "overflow", min(1, float(unexplained))))
        found = part + abs(shares.totals.own).sum() + shares.totals.infinite.sum()
        return own, others, {site: int(counts[site.index]) for site in differing}, found > 1e-3

    def _with_remedy(self, found: list[tuple[Finding, Site]], own: list[Fault]) -> list[Finding]:
        """The first finding that has no remedy of its own gets the one that the trials find."""
        findings = [finding for finding, _ in found]
        if not findings or findings[0].remedy:
            return findings
        error = self.reference.worst(self.measured.real)
        suspects = [found[0][1], *(fault.site for fault in own)]
        text = remedy(self.measured.levels, self.reference, error, suspects) if error else None
        text = advice.with_advice(text, findings[0], suspects, self.subject.sites)
        return [replace(findings[0], remedy=text), *findings[1:]]


def _has_subnormals(x: Any) -> bool:
    sizes = abs(np.asarray(x))
    return bool(((sizes > 0) & (sizes < jnp.finfo(x.dtype).tiny)).any())


def _decisive(
    sharing: Sharing, sites: list[Site], is_near: Callable[[list[HostArray]], bool]
) -> Site:
    """The first decision that, if it and those before it were right, would close the gap."""

    def closes(corrected: list[Site]) -> bool:
        shares = unless_a_callback_raises(lambda: sharing(corrected=corrected))
        return shares is not None and is_near(shares.shadow)

    sites = sites[:_MOST_DECISIONS_TRIED]
    closing = (site for i, site in enumerate(sites) if closes(sites[: i + 1]))
    return sites[0] if len(sites) == 1 else next(closing, sites[0])


def _in_order(
    first: list[Fault], ranked: list[tuple[Finding, Site]], last: list[Fault]
) -> list[tuple[Finding, Site]]:
    """Each kind of fault at one operation of a line only once."""
    once: dict[Any, tuple[Finding, Site]] = {}
    known = {(fault.site, "nan") for fault in last}
    ranked = [pair for pair in ranked if (pair[1], pair[0].kind) not in known]
    for found, site in [*merged(first), *ranked[:1], *merged(last), *ranked[1:]]:
        once.setdefault((found.kind, found.file, found.line, found.operation), (found, site))
    return list(once.values())[:MOST_FINDINGS]
