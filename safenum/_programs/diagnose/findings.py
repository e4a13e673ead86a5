"""From the totals of each site to the few lines that matter."""

import inspect
import linecache
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import jax.numpy as jnp
import numpy as np

from safenum._compat.jaxprs import avals_of
from safenum._compat.origins import is_inner_working
from safenum._compat.source import Frame, calling_frame, scopes_of
from safenum._guards.debugging import is_float
from safenum._programs.diagnose.noise import can_round
from safenum._programs.diagnose.sites import ADDITIONS, SUMS, Site, Sites
from safenum._programs.diagnose.weighing import LEAST_GAIN, Totals

Kind = Literal[
    "rounding",
    "cancellation",
    "absorption",
    "overflow",
    "underflow",
    "nan",
    "singularity",
    "branch",
    "input",
]

MOST_FINDINGS = 5

_CAST = "The constant or table that it takes was cast from float64 to {}, and that error matters."
_HAPPENED = {
    "rounding": "Its result is rounded to {dtype}, and that error matters later.",
    "cancellation": "It subtracts nearly equal numbers, which leaves mostly their errors.",
    "absorption": "It adds small terms to a much larger total, which drops their digits.",
    "overflow": "Its result is too large for {dtype}.",
    "underflow": "Its result, or an input, is too small for its type, and loses digits.",
    "nan": "The first NaN or Inf appears here: an operand is outside its domain.",
}


@dataclass(frozen=True)
class Finding:
    """A line that loses digits.

    Attributes:
        kind: "rounding", "cancellation", "absorption", "overflow", "underflow", "nan",
            "singularity", "branch" or "input".
        file: The user's file. A fault inside a library is put on the user's call.
        line: The line in it.
        code: That line's text, or "" if it cannot be read.
        operation: JAX's name for the operation, and the library function that it is in, if any.
        backward: Whether it is in the backward pass of that line.
        weight: The share of the error that it explains, up to 1. An error that one line makes and
            another amplifies counts for both.
        scopes: The named scopes where it happens, such as Flax's layers, worst first.
        gain: The factor by which it magnifies its operands' relative errors, if that is its fault.
        step: In a loop, the step where it is worst, from 0. The outermost loop counts.
        description: What happened, in a sentence or two.
        remedy: What to do, or "" if an earlier finding's remedy covers it.
    """

    __module__ = "safenum"

    kind: Kind
    file: str
    line: int
    code: str
    operation: str
    backward: bool
    weight: float
    scopes: tuple[str, ...] = field(default=(), kw_only=True)
    gain: float | None = field(default=None, kw_only=True)
    step: int | None = field(default=None, kw_only=True)
    description: str = field(default="", kw_only=True)
    remedy: str = field(default="", kw_only=True)


class Fault(NamedTuple):
    """What one site contributes to a finding."""

    site: Site
    kind: Kind
    weight: float
    step: int = -1
    gain: float | None = None
    description: str = ""
    remedy: str = ""

    def finding(self) -> Finding:
        frames = self.site.frames
        depths = [i for i, frame in enumerate(frames) if frame.is_users]
        depths += [i for i, f in enumerate(frames) if not (f.is_jaxs or f.is_safenums)]
        depth = next(iter(depths), len(frames))  # the function may be wholly a library's
        frame = frames[depth] if frames[depth:] else calling_frame()  # or JAX's
        file, line = frame.file, frame.line
        library = next(filter(None, map(_function_name, reversed(frames[:depth]))), None)
        params = self.site.equation.params  # a sealed function or a call has a name there
        name = str(params.get("traced") or params.get("name") or self.site.name).lstrip("_")
        library = None if self.site.casts_a_table else library
        around = (name for equation in reversed(self.site.chain) for name in scopes_of(equation))
        scopes = dict.fromkeys(name for name in around if not name.startswith("safenum_"))
        floats = filter(is_float, avals_of(self.site.equation.outvars))
        dtype = next((aval.dtype for aval in floats), "its type")
        return Finding(
            self.kind,
            file,
            line,
            linecache.getline(file, line).strip(),
            f"{name} in {library}" if library else name,
            self.site.is_backward,
            self.weight,
            scopes=tuple(filter(None, ["/".join(scopes)])),
            gain=self.gain,
            step=self.step if self.step >= 0 else None,
            description=self.description or _described(self.kind, self.gain).format(dtype=dtype),
            remedy=self.remedy,
        )


def _described(kind: Kind, gain: float | None) -> str:
    if gain is None:
        return _HAPPENED[kind]
    text = (
        "It is very sensitive to its operands' errors." if kind == "rounding" else _HAPPENED[kind]
    )
    return f"{text} They grow {gain:.2g} times." if math.isfinite(gain) else text


def own_faults(sites: Sites, totals: Totals, part: float) -> list[Fault]:
    """The errors that each site makes itself. Their weights add up to `part`."""
    sizes = np.maximum(abs(totals.own), totals.infinite)
    sizes = np.maximum(sizes, totals.lost * [site.name not in ADDITIONS for site in sites])

    def fault(site: Site, own: Totals) -> Fault:
        size = sizes[site.index]
        fault = Fault(site, "rounding", float(part * size / sizes.sum()), int(own.step))
        if own.infinite > size / 2:
            return fault._replace(kind="overflow")
        if site.name not in ADDITIONS and own.lost > size / 2:
            return fault._replace(kind="underflow")
        if site.casts_a_table:
            return fault._replace(description=_CAST.format(site.equation.params["new_dtype"]))
        if site.name in SUMS and (gain := _gain(own)) >= LEAST_GAIN:
            return fault._replace(kind="cancellation", gain=gain)
        if site.name in SUMS and (_piles_up(site, own) or own.lost > size / 2):
            return fault._replace(kind="absorption")
        return fault

    return [fault(site, own) for site, own in _each(sites, totals) if sizes[site.index]]


def other_faults(sites: Sites, totals: Totals, part: float) -> Iterator[Fault]:
    """The sites that magnify errors, and those that turn them into NaN."""
    whole = min(max(abs(totals.own.sum()), abs(totals.own).sum() / 100), 1)
    for site, own in _each(sites, totals):
        if own.nan > 2 * own.infinite:
            yield Fault(site, "nan", part * min(1, float(own.nan)), int(own.step))
        if whole and own.inherited and _gain(own) >= LEAST_GAIN and can_round(site.equation):
            kind: Kind = "cancellation" if site.name in SUMS else "rounding"
            weight = part * min(1, float(abs(own.inherited) / whole))
            yield Fault(site, kind, weight, int(own.step), _gain(own))


def _each(sites: Sites, totals: Totals) -> Iterator[tuple[Site, Totals]]:
    return zip(sites, map(Totals, *totals), strict=True)


def _gain(totals: Totals) -> float:
    return float(totals.taken) / float(totals.given) if totals.given else math.inf


def _piles_up(site: Site, totals: Totals) -> bool:
    """Whether a sum rounds many times, and not just its result."""
    if site.name in ADDITIONS:
        return site.loop is not None
    return (
        totals.rounded
        > float(jnp.finfo(avals_of(site.equation.outvars)[0].dtype).eps) * totals.given
    )


def merged(faults: Iterable[Fault]) -> list[tuple[Finding, Site]]:
    """One finding for each kind of fault in one operation of a line, with its worst site."""
    groups: dict[Finding, list[tuple[Finding, Site]]] = defaultdict(list)
    for fault in sorted(faults, key=lambda fault: -fault.weight):
        found = fault.finding()
        key = replace(found, weight=0, scopes=(), gain=found.gain and 1, step=0, description="")
        groups[key].append((found, fault.site))

    def together(group: list[Finding]) -> Finding:
        scopes = (s for f in group if f.weight >= group[0].weight / 20 for s in f.scopes)
        weight = min(1, sum(f.weight for f in group))
        return replace(group[0], weight=weight, scopes=tuple(dict.fromkeys(scopes)))

    return [(together([f for f, _ in group]), group[0][1]) for group in groups.values()]


def by_line(faults: Iterable[Fault]) -> list[Finding]:
    """The worst finding of each line, with the weight of them all."""
    worst_first = sorted((found for found, _ in merged(faults)), key=lambda found: -found.weight)
    return sorted(first_of_each_line(worst_first), key=lambda found: -found.weight)


def first_of_each_line(findings: Iterable[Finding]) -> list[Finding]:
    """With the sum of that line's weights."""
    lines: dict[tuple[str, int], Finding] = {}
    for found in findings:
        first = lines.setdefault((found.file, found.line), replace(found, weight=0))
        lines[found.file, found.line] = replace(first, weight=first.weight + found.weight)
    return list(lines.values())


def urgency(finding: Finding) -> float:
    """A cause goes before its effect, but an amplifier before the errors that it amplifies."""
    factors = {"overflow": 2, "underflow": 2, "nan": 1.3, "branch": 1.2}
    return finding.weight * (1.5 if finding.gain else factors.get(finding.kind, 1))


def _function_name(frame: Frame) -> str | None:
    """As its users know it; None for a wrapper, an operator, and the inner workings of JAX."""
    name = frame.code.co_qualname.removesuffix(".__call__").removesuffix(".__init__")
    only_forwards = frame.code.co_argcount <= 1 and frame.code.co_flags & inspect.CO_VARKEYWORDS
    is_hidden = any(part.startswith("_") or part.endswith("Meta") for part in name.split("."))
    if is_inner_working(frame) or is_hidden or (only_forwards and not frame.is_jaxs) or "<" in name:
        return None
    return None if frame.package is None else f"{frame.package}'s {name}"
