"""From the totals of each site to the few lines that matter."""

import linecache
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from safenum._compat.source import Frame, frames_of
from safenum._programs.blame import ADDITIONS
from safenum._programs.shadow import Site

Kind = Literal["rounding", "cancellation", "absorption", "overflow", "underflow", "nan"]

MOST_FINDINGS = 5
_LEAST_SHARE = 0.05
_LEAST_GAIN = 8  # the condition number from which an operation is said to amplify errors
_LONG_RUN = 16

SUMS = (
    *ADDITIONS,
    "reduce_sum",
    "cumsum",
    "dot_general",
    "scatter-add",
    "scatter_add",
    "reduce_window_sum",
    "conv_general_dilated",
)
_JAXS_FUNCTIONS = ("_src.numpy", "_src.nn", "_src.scipy", "_src.ops", "_src.image", "_src.random")


@dataclass(frozen=True)
class Finding:
    """A line that loses digits.

    Attributes:
        kind: "rounding", "cancellation", "absorption", "overflow", "underflow" or "nan".
        file: The user's file. A fault inside a library is put on the user's call.
        line: The line in it.
        code: That line's text, or "" if it cannot be read.
        operation: JAX's name for the operation, and the library function that it is in, if any.
        backward: Whether it is in the backward pass of that line.
        weight: The share of the error that it explains, up to 1. An error that one line makes and
            another amplifies counts for both.
        scopes: The named scopes where it happens, such as Flax's layers, worst first.
        gain: The factor by which it magnifies its operands' relative errors, if that is its fault.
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


def findings_of(sites: Iterable[Site]) -> list[Finding]:
    """The worst first. A NaN's cause goes before it, and an amplifier before what it amplifies."""
    sites = list(sites)
    spread = max(1, sum(max(site.totals["own"], 0) for site in sites))  # shares may cancel
    groups: dict[Finding, list[Finding]] = defaultdict(list)
    for site in sites:
        for kind, weight, gain in _faults(site, spread):
            found = replace(located(site, kind), weight=weight, gain=gain)
            groups[replace(found, weight=0, scopes=(), gain=gain and 1)].append(found)
    merged = (_merged(sorted(group, key=lambda f: -f.weight)) for group in groups.values())
    ranked = sorted(
        merged, key=lambda f: -f.weight * (1.5 if f.gain else 0.4 if f.kind == "nan" else 1)
    )
    return [finding for finding in ranked if finding.weight >= _LEAST_SHARE][:MOST_FINDINGS]


def _merged(group: list[Finding]) -> Finding:
    scopes = dict.fromkeys(s for f in group if f.weight >= group[0].weight / 20 for s in f.scopes)
    return replace(group[0], weight=min(1, sum(f.weight for f in group)), scopes=tuple(scopes))


def _faults(site: Site, spread: float) -> Iterator[tuple[Kind, float, float | None]]:
    totals: Any = site.totals
    is_sum = site.chain[0].primitive.name in SUMS
    if totals["nan"]:
        yield "nan", 1, None
    if totals["infinite"] or totals["overflowed"]:
        yield "overflow", max(totals["infinite"], totals["overflowed"]), None
    gain = totals["in"] / totals["out"] if totals["out"] else math.inf
    if gain >= _LEAST_GAIN and totals["inherited"]:
        yield "cancellation" if is_sum else "rounding", totals["inherited"], gain
    if not (own := totals["own"]):
        return
    is_long = totals["runs"] > _LONG_RUN or totals["slack"] > 2 * totals["out"]
    if totals["flushed"] / own > 0.5:
        yield "underflow", own / spread, None
    elif is_sum and gain >= _LEAST_GAIN:
        yield "cancellation", own / spread, gain
    elif is_sum and (is_long or totals["absorbed"] / own > 0.5):
        yield "absorption", own / spread, None
    else:
        yield "rounding", own / spread, None


def located(site: Site, kind: Kind) -> Finding:
    """With the place of a site, and no weight."""
    frames = [frame for equation in site.chain for frame in frames_of(equation)]
    depth = next((i for i, frame in enumerate(frames) if frame.is_users), len(frames))
    file, line = (frames[depth].file, frames[depth].line) if frames[depth:] else ("<unknown>", 0)
    operation = site.chain[0].primitive.name
    if library := next(filter(None, map(_function_name, reversed(frames[:depth]))), None):
        operation += f" in {library}"
    stacks = [e.source_info.name_stack.stack for e in reversed(site.chain)]
    names = Counter((type(part).__name__, part.name) for stack in stacks for part in stack)
    scope = "/".join(
        name for kind, name in names if kind == "Scope" and not name.startswith("safenum_")
    )
    code, backward = linecache.getline(file, line).strip(), ("Transform", "transpose") in names
    return Finding(kind, file, line, code, operation, backward, 0, scopes=(scope,) if scope else ())


def _function_name(frame: Frame) -> str | None:
    """As its users know it; None for a wrapper, an operator, and the inner workings of JAX."""
    name = frame.code.co_qualname.removesuffix(".__call__")
    is_elementary = frame.jax_module.startswith(("_src.numpy.ufunc", "_src.numpy.array_methods"))
    is_inner = frame.is_jaxs and (is_elementary or not frame.jax_module.startswith(_JAXS_FUNCTIONS))
    if is_inner or "<" in name or any(part.startswith("_") for part in name.split(".")):
        return None
    return None if frame.package is None else f"{frame.package}'s {name}"
