"""The faults that no wider type mends, each with its own remedy."""

from __future__ import annotations

from collections.abc import Sequence

from safenum._compat.source import place_of
from safenum._programs.diagnose.causes import Cause, Origin
from safenum._programs.diagnose.findings import Fault, Finding
from safenum._programs.diagnose.limits import Limit
from safenum._programs.diagnose.shadow import HAVE_FREE_SIGNS
from safenum._programs.diagnose.sites import Site, Sites
from safenum._programs.diagnose.subject import Input, Subject

AT_A_POINT = "at a special point"  # in the place of a remedy, until the tools have been tried
_IN_LOGARITHMS = "Work with logarithms, as logaddexp and logsumexp do, or scale the operands."
_REWRITES = {
    "overflow": _IN_LOGARITHMS,
    "underflow": _IN_LOGARITHMS,
    "nan": "Keep the operand inside the domain, with a clip or a where.",
    "branch": "Let the result change continuously here, or decide on numbers that are exact.",
}
_TAILS = ("cdf", "sf", "ndtr", "erf", "erfc", "igamma", "igammac", "regularized_incomplete_beta")
_OTHER_TAIL = (
    "If this is a distribution's tail, take it directly, by sf, logsf or logcdf of "
    "safenum.scipy.stats. Those hold however far out it is."
)
_WITHOUT_A_DIFFERENCE = (
    "Rewrite it so that no small number meets a large one, as expm1 and log1p do. If the problem "
    "itself is that sensitive, as a chaotic one is, only statistics of its result mean anything."
)


def with_advice(
    remedy: str | None, finding: Finding, suspects: Sequence[Site], sites: Sites
) -> str:
    """Any type fails further out in a tail, so that is said whether or not a wider one helps."""
    if remedy is None:  # the shares may have stopped short of the cause, at a pole
        line = place_of(suspects[0].frames)
        if any(_is_a_tail(site) and place_of(site.frames) == line for site in sites):
            return _OTHER_TAIL
    if finding.kind in ("cancellation", "underflow") and any(map(_is_a_tail, suspects[:2])):
        return f"{remedy or ''} {_OTHER_TAIL}".lstrip()
    rewrite = _REWRITES.get(finding.kind, _WITHOUT_A_DIFFERENCE)
    return remedy or f"No wider type is known to help. {rewrite}"


def _is_a_tail(site: Site) -> bool:
    return site.name in _TAILS or any(f.code.co_name.lstrip("_") in _TAILS for f in site.frames)


def of_cause(
    subject: Subject, cause: Cause, is_by_rounding: bool
) -> tuple[list[Fault], list[Fault]]:
    """The faults behind a NaN or an Inf: those that come before all others, and those after."""
    if cause.origin in (Origin.NAN_INPUT, Origin.INFINITE_INPUT):
        name, _, site = subject.inputs[cause.index]
        what = "a NaN" if cause.origin == Origin.NAN_INPUT else "an Inf"
        remedy = f"Mend {name} where it is made, or replace those elements before they are used."
        text = f"There is {what} in {name}."
        return [Fault(site, "input", 1, description=text, remedy=remedy)] if site else [], []
    fault = Fault(subject.sites[cause.index], "nan", 1, cause.step)
    if is_the_derivative_of_vectors(fault.site):
        return [of_ties(fault.site)._replace(step=cause.step)], []
    if cause.origin == Origin.OVERFLOW:
        fault = fault._replace(kind="overflow")
    elif cause.origin == Origin.POLE and not is_by_rounding:
        text = "Its value or its derivative has a singularity at this point, in any precision."
        fault = fault._replace(kind="singularity", description=text, remedy=AT_A_POINT)
    if cause.mask >= 0:
        text = (
            "The side that is not chosen has a NaN or an Inf, in its value or its derivative. The "
            "gradient multiplies that by 0, which gives NaN."
        )
        masked = Fault(subject.sites[cause.mask], "branch", 1, cause.step, None, text, AT_A_POINT)
        return [masked, fault._replace(remedy="")], []
    return ([], [fault]) if fault.kind == "nan" and is_by_rounding else ([fault], [])


def of_ties(site: Site) -> Fault:
    text = "The derivative of the vectors divides by the gaps of the values, and some are equal."
    return Fault(site, "singularity", 1, description=text, remedy=AT_A_POINT)


def of_jump(site: Site) -> Fault:
    text = (
        "The derivative at this exact point differs from that at all points nearby, where this "
        "comes out otherwise. A guard has the derivative of what it puts in, which is often 0."
    )
    return Fault(site, "singularity", 1, description=text, remedy=AT_A_POINT)


def without_a_tool(has_tried: bool) -> str:
    if not has_tried:
        return "Try safenum.accurate, or safenum.limit around the smallest function that holds it."
    return (
        "Neither safenum.accurate nor safenum.limit finds a value, so there may be none: a slope "
        "may be infinite, or a result may depend on which vectors of equal values are taken. An "
        "offset or a clip would give a number, but of another function."
    )


def is_hopeless(subject: Subject, cause: Cause) -> bool:
    """Whether the result is lost in any precision, so that its rounding errors do not matter."""
    if cause.origin in (Origin.NONE, Origin.NAN_INPUT, Origin.INFINITE_INPUT):
        return cause.origin == Origin.NAN_INPUT
    return is_the_derivative_of_vectors(subject.sites[cause.index])


def is_the_derivative_of_vectors(site: Site) -> bool:
    functions = {frame.code.co_name for frame in site.frames if frame.is_jaxs}
    return site.name not in HAVE_FREE_SIGNS and not functions.isdisjoint(HAVE_FREE_SIGNS)


def of_decision(site: Site, weight: float, step: int = -1) -> Fault:
    text = "Rounding errors make it come out otherwise, and so another branch is taken."
    return Fault(site, "branch", weight, step, description=text)


def of_limit(limit: Limit, weight: float) -> Fault:
    text = "It clips at a limit of the type, such as finfo.eps, and that decides the result."
    remedy = (
        "Write it so that it needs no clip: in logarithms, or with the other tail, as log_ndtr and "
        "log_sigmoid do. safenum.accurate keeps such a limit as it is."
    )
    if limit.is_a_cut_off:
        text = "The cut-off drops a singular value that float64 keeps."
        remedy = (
            "Pass a smaller cut-off, such as rcond=1e-12, and wrap the call in safenum.accurate. "
            "If the matrix is meant to have a lower rank, pass the cut-off that says so."
        )
    return Fault(limit.site, "branch", weight, description=text, remedy=remedy)


def of_subnormals(flushed: Input) -> Fault:
    name, value, site = flushed
    assert site is not None
    text = f"There are subnormal numbers in {name}, and the device flushes them to 0."
    remedy = (
        f"Scale them into the normal range of {value.dtype} with NumPy, before JAX gets them, or "
        "take their logarithms there. Inside the function it is too late."
    )
    return Fault(site, "underflow", 1, description=text, remedy=remedy)


def at_its_argument(subject: Subject, fault: Fault) -> Fault:
    """The cast of a NumPy double is on no line, so its fault goes to the argument's first use."""
    if (x := subject.rounded_arguments.get(id(fault.site.equation))) is None or not x.site:
        return fault
    text = f"With x64 off, JAX rounds {x.name} from {x.value.dtype}, and that error matters."
    return fault._replace(site=x.site, kind="input", description=text)


def of_rounded_input(limiting: Input, change: float, error: float) -> Fault:
    name, value, site = limiting
    assert site is not None
    text = (
        f"If {name} was rounded to {value.dtype}, that moves the result by about {change:.1g}. "
        "It is not counted above, and no wrapper can undo it."
    )
    remedy = "To go below that, compute it inside safenum.accurate, or keep it in a wider type."
    return Fault(site, "input", min(1, change / error) if error else 1, -1, None, text, remedy)
