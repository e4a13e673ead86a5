"""How wrong each result of one call is, by the narrowest shadow that can tell."""

from __future__ import annotations

import math

import numpy as np

from safenum._programs.diagnose import advice
from safenum._programs.diagnose.causes import NO_CAUSE, Origin, causes
from safenum._programs.diagnose.errors import HostArray, Reference, norm
from safenum._programs.diagnose.noise import NOISES
from safenum._programs.diagnose.progress import Progress
from safenum._programs.diagnose.report import Result
from safenum._programs.diagnose.shadow import HAVE_FREE_SIGNS
from safenum._programs.diagnose.subject import Subject
from safenum._programs.diagnose.trials import Trials


class Measurement:
    def __init__(self, subject: Subject, real: list[HostArray], now: Progress) -> None:
        self.subject, self.real, self.causes = subject, real, [NO_CAUSE] * len(real)
        self.dtypes = [aval.dtype for aval in subject.measured]
        if not all(np.isfinite(y.high).all() for y in real):
            now.stage = "tracing a NaN or an Inf to its cause"
            self.causes = causes(subject)
        self.is_hopeless = np.array([advice.is_hopeless(subject, cause) for cause in self.causes])
        self.levels: list[Trials] = []
        for in_pairs in (True,) if subject.has_doubles else (False, True):
            now.stage = f"running a shadow in {'pairs' if in_pairs else 'float64'}"
            self._measure(Trials(subject, in_pairs))
            if (self.reference.is_sharp() | self.is_hopeless | ~self.reference.leads).all():
                break

    def _measure(self, trials: Trials) -> None:
        self.levels.append(trials)
        if any(site.name in HAVE_FREE_SIGNS for site in self.subject.sites):
            self.real = trials.written  # whose signs are those of the shadow
        quiet, noisy = trials.reference(), [(x, trials.reference(x)) for x in NOISES]
        runs = [(abs(noise.scale), results if quiet else None) for noise, results in noisy]
        self.reference = reference = Reference(quiet or trials.written, runs, self.dtypes)
        reference.judge(self.real, 1 / 4 if trials.shadow.in_pairs else 1 / 256)
        self.noisy = [(noise, results or trials.written) for noise, results in noisy]

        def faults(results: list[HostArray]) -> tuple[int, bool]:
            broken = sum((~np.isfinite(y.high)).sum() for y in results)
            return broken, not reference.errors(results).any()

        self.telling = min(self.noisy, key=lambda run: faults(run[1]))  # of those runs

    def results(self) -> list[Result]:
        accurate = self.levels[0].with_wide(self.subject.sites)
        errors, left = self.reference.errors(self.real), self.reference.left(accurate)
        found = []
        for i, (y, _) in enumerate(self.real):
            holds = bool(self.reference.holds[i] | self.is_hopeless[i])
            is_finite = accurate and np.isfinite(accurate[i].high[~np.isfinite(y)]).all()
            result = Result(self.dtypes[i], float(errors[i]), holds, left[i])
            has_cause = self.causes[i].origin != Origin.NONE or errors[i] == math.inf
            if np.isnan(y).any() or (has_cause and np.isinf(y).any()):
                result = result._replace(left=left[i] if is_finite else math.inf)
                found.append(result._replace(error=math.inf, note="it is not finite"))
            else:
                describe = self._of_floats if self.reference.is_float[i] else self._of_integers
                found.append(describe(i, y, result))
        return found

    def _of_floats(self, i: int, y: np.ndarray, result: Result) -> Result:
        size, doubt = self.reference.sizes[i], self.reference.doubts[i]
        if self.reference.vanishes[i]:
            return result._replace(note=f"it should be 0, to within {doubt:.0e}")
        if not result.holds:
            is_wrong = norm(y) > 16 * (size + doubt)
            note = f"it should be 0, to within {size + doubt:.0e}" if is_wrong else ""
            return result._replace(error=math.inf if is_wrong else math.nan, note=note)
        if count := np.isinf(y).sum():
            return result._replace(note=f"{count} of {y.size} elements are infinite, as written")
        return result

    def _of_integers(self, i: int, y: np.ndarray, result: Result) -> Result:
        exact, result = (
            self.reference.results[i].high,
            result._replace(leads=self.reference.leads[i]),
        )
        if not result.holds:
            return result._replace(error=math.nan, note="cannot tell whether it is right")
        if not (wrong := np.flatnonzero(y != exact)).size:
            return result._replace(note="it is right")
        ours, right = (np.ravel(x)[wrong[0]].astype(result.dtype) for x in (y, exact))
        which = f"{wrong.size} of {y.size} elements differ. The first" if y.ndim else "it"
        return result._replace(note=f"{which} is {ours}, and should be {right}")
