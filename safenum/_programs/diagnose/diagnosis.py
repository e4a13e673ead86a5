"""Measuring the error of one call, tracing it to its lines, and trying remedies."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from safenum._compat.jaxprs import any_promotion
from safenum._compat.x64 import x64
from safenum._programs.calls import StaticArguments
from safenum._programs.diagnose import advice
from safenum._programs.diagnose.causes import NO_CAUSE, Origin, causes
from safenum._programs.diagnose.errors import HostArray, Reference, distance, norm, seed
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
from safenum._programs.diagnose.memory import loops_to_repeat
from safenum._programs.diagnose.progress import progress
from safenum._programs.diagnose.remedies import limiting_input, remedy
from safenum._programs.diagnose.report import Report, Result
from safenum._programs.diagnose.shadow import HAVE_FREE_SIGNS
from safenum._programs.diagnose.shares import Sharing
from safenum._programs.diagnose.sites import Site, has_shadow
from safenum._programs.diagnose.special_points import NEARBY, Tools, seems_to_jump
from safenum._programs.diagnose.subject import Subject, unless_a_callback_raises
from safenum._programs.diagnose.trials import NOISES, Trials

_LEAST_SHARE = 0.05
_MOST_BITS = 24  # that count towards a result's weight
_MOST_DECISIONS_TRIED = 4


def diagnosis(threshold: float, call: StaticArguments, arrays: Sequence[Any]) -> Report:
    with progress() as announce, jax.debug_nans(False), jax.debug_infs(False):
        announce("tracing")
        subject = Subject(call, arrays)
        loops_to_repeat(subject.sites)  # which refuses what would not fit
        announce("running it")
        real = [HostArray.of(y) for y in subject.real_results() if has_shadow(y)]
        if not real:
            return Report(_like_the_result(subject, []), [])
        with x64(True), jax.disable_jit(False), any_promotion(), np.errstate(all="ignore"):
            return _Inquiry(subject, real, threshold, announce).report()


def _like_the_result(subject: Subject, values: Sequence[Any]) -> Any:
    """With one of the values for each array of floats, and None for anything else."""
    remaining, shell = iter(values), subject.shell
    leaves = [next(remaining) if has_shadow(aval) else None for aval in subject.results]
    return replace(shell, others=dict.fromkeys(shell.others)).filled(leaves)


class _Inquiry:
    def __init__(
        self,
        subject: Subject,
        real: list[HostArray],
        threshold: float,
        announce: Callable[[str], None],
    ) -> None:
        self.subject, self.real, self.threshold, self.announce = subject, real, threshold, announce
        self.dtypes = [aval.dtype for aval in subject.floats]
        self.causes = [NO_CAUSE] * len(real)
        if not all(np.isfinite(y.high).all() for y in real):
            announce("tracing a NaN or an Inf to its cause")
            self.causes = causes(subject)
        self.is_hopeless = np.array([advice.is_hopeless(subject, cause) for cause in self.causes])
        self.levels: list[Trials] = []
        for in_pairs in (True,) if subject.has_doubles else (False, True):
            announce(f"running a shadow in {'pairs' if in_pairs else 'float64'}")
            self._measure(Trials(subject, in_pairs))
            if (self.reference.holds | self.is_hopeless).all():
                break

    def _measure(self, trials: Trials) -> None:
        self.levels.append(trials)
        self.trials, self.written = trials, trials.written
        if any(site.name in HAVE_FREE_SIGNS for site in self.subject.sites):
            self.real = self.written  # whose signs are those of the shadow
        quiet, noisy = trials.reference(), list(map(trials.reference, NOISES))
        self.reference = Reference(quiet or self.written, noisy if quiet else [None], self.dtypes)
        self.reference.judge(self.real, 1 / 4 if trials.shadow.in_pairs else 1 / 256)
        self.noise, self.noisy = min(
            zip(NOISES, (results or self.written for results in noisy), strict=True),
            key=lambda run: sum((~np.isfinite(y.high)).sum() for y in run[1]),
        )

    def report(self) -> Report:
        subject, reference = self.subject, self.reference
        errors = np.where(reference.holds, reference.errors(self.real), math.inf)
        is_off = (errors > self.threshold * reference.roundoffs) & ~self.is_hopeless
        first, last = self._faults_of_causes()
        tools = Tools(subject, reference.roundoffs)
        first = first or self._at_a_special_point(tools)
        is_off &= reference.holds | (not first)
        self.announce("tracing the error to its lines")
        weights = np.minimum(np.log2(1 + errors / reference.roundoffs), _MOST_BITS)
        weights *= (is_off | ~is_off.any()) / (weights[is_off | ~is_off.any()].sum() or 1)
        # Where the shadow loses what the program loses, only its noise shows the line.
        for is_noisy in (True,) if (is_off & ~reference.holds).any() else (False, True):
            own, others, differences, is_explained = self._shared(weights, is_noisy)
            if is_explained or not is_off.any():
                break
        ranked = sorted(merged([*own, *others]), key=lambda pair: -urgency(pair[0]))
        least = _LEAST_SHARE if self.threshold else 0
        ranked = [pair for i, pair in enumerate(ranked) if pair[0].weight >= least or not i]
        found = _in_order(first, ranked if is_off.any() else [], last)
        self.announce("trying remedies")
        findings = self._with_remedy(found, sorted(own, key=lambda fault: -fault.weight))
        mended = tools.best() if any(f.remedy == advice.AT_A_POINT for f in findings) else None
        text = mended.remedy() if mended else advice.without_a_tool(tools.can_find_limit)
        findings = [
            replace(f, remedy=text) if f.remedy == advice.AT_A_POINT else f for f in findings
        ]
        notes = []
        if limit := limiting_input(self.trials, reference, max(self.threshold, 1)):
            worst = min(errors.max(), 1)
            notes = [advice.of_rounded_input(*limit, worst).finding()]
        accurate = self.levels[0].with_wide(subject.sites) or [
            HostArray(y.high * math.nan) for y in self.real
        ]
        results = list(map(self._result, range(len(errors)), accurate))
        for i, error in enumerate(mended.errors(self.real) if mended else ()):
            if error < math.inf and (error > tools.tolerances[i] or not results[i].holds):
                results[i] = Result(self.dtypes[i], float(error), True, 0)
        has_room = 0 < len(findings) < MOST_FINDINGS
        names = jax.tree_util.tree_leaves_with_path(_like_the_result(subject, range(len(errors))))
        return Report(
            _like_the_result(subject, [result.error for result in results]),
            findings + notes if has_room else findings,
            branches=[
                advice.of_decision(site, count).finding()
                for site, count in differences.items()
                if not site.is_backward
            ],
            _results=[(f"result{jax.tree_util.keystr(path)}", results[i]) for path, i in names],
            _notes=[] if has_room else notes,
            _lines=by_line(own),
            _threshold=self.threshold,
            _tool=mended.tool if mended else "",
        )

    def _result(self, i: int, accurate: HostArray) -> Result:
        reference, y = self.reference, self.real[i].high
        error = float(distance(self.real[i], reference.results[i]) / reference.scales[i])
        doubt = reference.doubts[i]
        left = distance(accurate, reference.results[i]) / reference.scales[i]
        result = Result(self.dtypes[i], error, bool(reference.holds[i] | self.is_hopeless[i]), left)
        has_cause = self.causes[i].origin != Origin.NONE or error == math.inf
        if np.isnan(y).any() or (has_cause and np.isinf(y).any()):
            left = left if np.isfinite(accurate.high[~np.isfinite(y)]).all() else math.inf
            return result._replace(error=math.inf, left=left, note="it is not finite")
        if reference.vanishes[i]:
            return result._replace(note=f"it should be 0, to within {doubt:.0e}")
        if not result.holds:
            is_wrong = norm(y) > 16 * (reference.sizes[i] + doubt)
            note = f"it should be 0, to within {reference.sizes[i] + doubt:.0e}" if is_wrong else ""
            return result._replace(error=math.inf if is_wrong else math.nan, note=note)
        if count := np.isinf(y).sum():
            return result._replace(note=f"{count} of {y.size} elements are infinite, as written")
        return result

    def _faults_of_causes(self) -> tuple[list[Fault], list[Fault]]:
        """Those that come before the worst rounding error, and those that follow from it."""
        first, last = list[Fault](), list[Fault]()
        for cause, real, noisy in zip(self.causes, self.real, self.noisy, strict=True):
            if cause.origin != Origin.NONE and (is_broken := ~np.isfinite(real.high)).any():
                is_by_rounding = bool(np.isfinite(noisy.high[is_broken]).all())
                before, after = advice.of_cause(self.subject, cause, is_by_rounding)
                first, last = first + before, last + after
        return first, last

    def _at_a_special_point(self, tools: Tools) -> list[Fault]:
        """A derivative that is finite, and wrong in any precision."""
        subject, trials = self.subject, self.trials
        if not self.reference.holds.all():
            divisions = filter(advice.is_the_derivative_of_vectors, subject.sites)
            site = next((s for s in divisions if s.name in ("integer_pow", "div")), None)
            return [advice.of_ties(site)] if site and tools.accurate else []
        if not subject.variables or not seems_to_jump(trials, self.reference):
            return []
        self.announce("comparing with the points nearby")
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
        noise, exact = (self.noise, self.noisy) if is_noisy else (None, reference.results)
        sharing = Sharing(subject, self.trials.shadow, self.trials.most_steps(), noise)
        shares = sharing(list(map(seed, self.written, exact, weights)))

        def apart(results: list[HostArray], others: list[HostArray]) -> float:
            return float(np.minimum(reference.errors(results, others), 1) @ weights)

        # The shadow that follows the program's branches lies between it and the reference.
        gap, rest = apart(shares.shadow, exact), apart(self.written, shares.shadow)
        counts = shares.totals.differences
        differing = [site for site in sites if counts[site.index]]
        unexplained = abs(1 - shares.totals.own.sum())
        part = min(gap / (gap + rest), unexplained) if differing and gap else 0
        own, others = (list(f(sites, shares.totals, 1 - part)) for f in (own_faults, other_faults))
        if part >= _LEAST_SHARE:
            site = _decisive(sharing, differing, lambda shadow: apart(shadow, exact) <= gap / 2)
            others.append(advice.of_decision(site, part, int(shares.totals.step[site.index])))
            if advice.is_a_cut_off(site):
                own.append(others.pop())
            else:
                behind = sharing(traced=site).totals
                own += own_faults(sites, behind, part)
                others += other_faults(sites, behind, part)
        found = part + abs(shares.totals.own).sum() + shares.totals.infinite.sum()
        return own, others, {site: int(counts[site.index]) for site in differing}, found > 1e-3

    def _with_remedy(self, found: list[tuple[Finding, Site]], own: list[Fault]) -> list[Finding]:
        """The first finding that has no remedy of its own gets the one that the trials find."""
        findings = [finding for finding, _ in found]
        if not findings or findings[0].remedy:
            return findings
        error = self.reference.worst(self.real)
        suspects = [found[0][1], *(fault.site for fault in own)]
        text = remedy(self.levels, self.reference, error, suspects) if error else None
        return [replace(findings[0], remedy=text or advice.rewrite_for(findings[0])), *findings[1:]]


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
