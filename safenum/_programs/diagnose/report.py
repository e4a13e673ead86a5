"""What `diagnose` returns, and how it reads."""

import html
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from safenum._programs.diagnose.errors import roundoff
from safenum._programs.diagnose.findings import MOST_FINDINGS, Finding, first_of_each_line

_MOST_RESULTS = 8
_MOST_SCOPES = 4


class Result(NamedTuple):
    dtype: np.dtype
    error: float
    holds: bool  # whether the shadow does
    left: float  # the error under `accurate`
    note: str = ""
    leads: bool = True  # false for an integer beside floats


class Table(list[Finding]):
    """A list that prints as a table."""

    def __repr__(self) -> str:
        places = [f"{Path(found.file).name}:{found.line}" for found in self]
        width = max(map(len, places), default=0)
        return "\n".join(
            f"{found.weight:6.1%}  {found.kind:12}  {place:{width}}  {found.code}"
            for found, place in zip(self, places, strict=True)
        )


@dataclass(frozen=True)
class Report:
    """Print it, or show it in a notebook.

    Attributes:
        error: A pytree like the function's result, with the normwise relative error of each array
            of numbers, and None for anything else. It is NaN where no shadow holds, so that it
            cannot be told, and infinite where the result is not finite or should be 0.
        findings: The lines that cause those errors, worst first. A sound program has none.
        branches: Comparisons and roundings to integers that came out differently in the shadow.
            Each one's weight is the number of elements that did.
    """

    __module__ = "safenum"

    error: Any
    findings: list[Finding]
    branches: list[Finding] = field(default_factory=list, kw_only=True)
    _results: Sequence[tuple[str, Result]] = field(default=(), kw_only=True, repr=False)
    _notes: Sequence[Finding] = field(default=(), kw_only=True, repr=False)
    _lines: Sequence[Finding] = field(default=(), kw_only=True, repr=False)
    _tool: str = field(default="", kw_only=True, repr=False)  # that mends it at a special point
    _threshold: float = field(default=0, kw_only=True, repr=False)

    def table(self) -> list[Finding]:
        """Every line's share of the error, worst first, however small that error is.

        Each is the line's worst finding, with the weight of all the roundings that the line makes.
        The weights add up to 1. The list prints as a table.
        """
        return Table(self._lines)

    def __str__(self) -> str:
        paragraphs = [
            self._headline(),
            *(map(_of_finding, self.findings) if self.findings else [self._without_findings()]),
            *(_paragraph(note, "note", note.description, note.remedy) for note in self._notes),
            *map(_of_branch, self._other_branches()[:MOST_FINDINGS]),
        ]
        return "\n\n".join(filter(None, paragraphs))

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(str(self))}</pre>"

    def _headline(self) -> str:
        if not self._results:
            return "It returns no numbers, so there is no error to measure."
        lines = described(self._results)
        results = [r for _, r in self._results if r.leads or r.error > 0]
        if self._tool:
            return "\n".join([*lines, f"This point is special. safenum.{self._tool} mends that."])
        lines.append("This measures rounding only, and not the error of a method or a model.")
        if not all(result.holds for result in results):
            lines.append("No shadow holds: even pairs of float64 fail, at the line below.")
        elif self.findings:
            left = max(result.left for result in results)
            outcome = f"leave an error of {left:.2g}" if left < math.inf else "not help"
            lines.append(f"safenum.accurate around the whole function would {outcome}.")
        return "\n".join(lines)

    def _other_branches(self) -> list[Finding]:
        """One for each line, but for those whose branch is a finding already."""
        known = {(found.file, found.line) for found in self.findings if found.kind == "branch"}
        return first_of_each_line(f for f in self.branches if (f.file, f.line) not in known)

    def _without_findings(self) -> str:
        results = [result for _, result in self._results if result.leads or result.holds]
        if all(result.error <= self._threshold * roundoff(result.dtype) for result in results):
            return f"No line stands out: no result is over {self._threshold:g} roundoffs off."
        return "Do not trust this result. No line was found for it, which is a fault of diagnose."


def described(results: Sequence[tuple[str, Result]]) -> list[str]:
    """A line for each of the worst."""
    worst = sorted(results, key=lambda item: -np.nan_to_num(item[1].error, nan=2 * item[1].leads))
    lines = [f"{name}: {_of_result(result)}" for name, result in worst[:_MOST_RESULTS]]
    more = len(worst[_MOST_RESULTS:])
    return [*lines, f"{more} more results are closer."] if more else lines


def _of_result(result: Result) -> str:
    dtype, error, _, _, note, _ = result
    if not jnp.issubdtype(dtype, jnp.inexact):
        return note
    if math.isnan(error):
        return "cannot tell how many digits are right"
    if note and error < math.inf:
        what = "of the other results" if "should be 0" in note else "in the others"
        return f"{note} (relative error {error:.2g} {what})"
    digits = (jnp.finfo(dtype).nmant + 1) * math.log10(2)
    right = min(digits, max(0, -math.log10(error))) if error else digits
    detail = note or f"relative error {error:.2g}"
    return f"{right:.1f} of {digits:.1f} {dtype} digits are right ({detail})"


def _paragraph(finding: Finding, title: str, *sentences: str) -> str:
    part = f"the backward pass of {finding.operation}" if finding.backward else finding.operation
    step = "" if finding.step is None else f", worst in step {finding.step}"
    lines = [f"{finding.file}:{finding.line}: {title}, at {part}{step}"]
    lines += [f"    {finding.code}"] if finding.code else []
    return "\n".join([*lines, *(f"  {sentence}" for sentence in sentences if sentence)])


def _of_finding(finding: Finding) -> str:
    share = "" if finding.kind == "input" else f" That explains {finding.weight:.0%} of the error."
    more = ", ..." if len(finding.scopes) > _MOST_SCOPES else ""
    scopes = f"In {', '.join(finding.scopes[:_MOST_SCOPES])}{more}" if finding.scopes else ""
    remedy = finding.remedy and f"Remedy: {finding.remedy}"
    return _paragraph(finding, finding.kind, finding.description + share, scopes, remedy)


def _of_branch(finding: Finding) -> str:
    text = f"In the shadow it comes out differently for {finding.weight:.0f} elements."
    return _paragraph(finding, "note", text)
