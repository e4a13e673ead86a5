"""What `diagnose` returns, and how it reads."""

import html
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from safenum._programs.findings import MOST_FINDINGS, Finding

_MOST_RESULTS = 8
_MOST_SCOPES = 4

_HAPPENED = {
    "rounding": "Its result is rounded, and that error matters later.",
    "cancellation": "It subtracts nearly equal numbers, which leaves mostly their errors.",
    "absorption": "It adds small terms to a much larger total, which drops their digits.",
    "overflow": "Its result is infinite: it is too large for its type, or a divisor is zero.",
    "underflow": "Its result is too small for its type, and loses digits or becomes zero.",
    "nan": "The first NaN appears here.",
}
_WIDEN = "Wrap this part in safenum.accurate, or give it a wider dtype."
_IN_LOGARITHMS = (
    "Work with logarithms, or subtract the largest exponent first, as softmax and logsumexp do."
)

# By the operation's name, or else by the kind of fault.
_REMEDIES = {
    "reduce_sum": "Use safenum.numpy's sum, mean, var or linalg.norm.",
    "cumsum": "Use safenum.numpy.cumsum.",
    "dot_general": "Use safenum.numpy's dot, matmul or einsum.",
    "scatter-add": "Use safenum.ops.segment_sum, or safenum.numpy.take for a lookup.",
    "fft": "Use safenum.numpy.fft.",
    "log": "Near 1, use log1p of the difference from 1.",
    "cancellation": "Rewrite it without the difference, as with expm1, log1p or safenum.numpy.var.",
    "absorption": "Keep the total in a safenum.DoubleWord, or use log1p for log(1 + x).",
}


class Result(NamedTuple):
    name: str
    dtype: np.dtype
    error: float
    note: str = ""


@dataclass(frozen=True)
class Report:
    """Print it, or show it in a notebook.

    Attributes:
        error: A pytree like the function's result, with the normwise relative error of each float
            array, and None for anything else.
        findings: The lines that cause those errors, worst first. A sound program has none.
        branches: Comparisons and roundings to integers that came out differently in float64. Each
            one's weight is the number of elements that did.
    """

    __module__ = "safenum"

    error: Any
    findings: list[Finding]
    branches: list[Finding] = field(default_factory=list, kw_only=True)
    _results: Sequence[Result] = field(default=(), kw_only=True, repr=False)

    def __str__(self) -> str:
        worst = sorted(self._results, key=lambda result: -result.error)
        lines = list(map(_of_result, worst[:_MOST_RESULTS]))
        if worst[_MOST_RESULTS:]:
            lines.append(f"{len(worst) - _MOST_RESULTS} more results are closer.")
        paragraphs = ["\n".join(lines), *map(_of_finding, self.findings)]
        if not self.findings:
            paragraphs.append("No line stands out.")
        paragraphs += map(_of_branch, self.branches[:MOST_FINDINGS])
        return "\n\n".join(filter(None, paragraphs))

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(str(self))}</pre>"


def _of_result(result: Result) -> str:
    name, dtype, error, note = result
    digits = (jnp.finfo(dtype).nmant + 1) * math.log10(2)
    right = min(digits, max(0, -math.log10(error))) if error else digits
    detail = note or f"relative error {error:.2g}"
    return f"{name}: {right:.1f} of {digits:.1f} {dtype} digits are right ({detail})"


def _heading(finding: Finding, title: str) -> list[str]:
    part = f"the backward pass of {finding.operation}" if finding.backward else finding.operation
    place = f"{finding.file}:{finding.line}: {title}, at {part}"
    return [place, f"    {finding.code}"] if finding.code else [place]


def _of_finding(finding: Finding) -> str:
    happened = _HAPPENED[finding.kind]
    if finding.kind == "rounding" and finding.gain:
        happened = "It is very sensitive to the errors in its operands."
    if finding.gain and math.isfinite(finding.gain):
        happened += f" They grow {finding.gain:.2g} times."
    lines = [
        *_heading(finding, finding.kind),
        f"  {happened} That explains {finding.weight:.0%} of the error.",
    ]
    if finding.scopes:
        more = ", ..." if len(finding.scopes) > _MOST_SCOPES else ""
        lines.append(f"  In {', '.join(finding.scopes[:_MOST_SCOPES])}{more}")
    return "\n".join([*lines, f"  Remedy: {_remedy(finding)}"])


def _remedy(finding: Finding) -> str:
    name = finding.operation.split()[0]
    if finding.kind == "nan":
        return "Mend any other finding first. If the NaN stays, keep the operand inside the domain."
    if finding.kind in ("overflow", "underflow"):
        return _IN_LOGARITHMS if name == "exp" else f"Scale the operands. Or w{_WIDEN[1:]}"
    if finding.backward or "'s " in finding.operation.replace("jax's ", ""):
        return _WIDEN
    special = _REMEDIES.get(name) or _REMEDIES.get(finding.kind)
    return f"{special} Or w{_WIDEN[1:]}" if special else _WIDEN


def _of_branch(finding: Finding) -> str:
    happened = f"  In float64 it comes out differently for {finding.weight:.0f} elements."
    return "\n".join([*_heading(finding, "note"), happened])
