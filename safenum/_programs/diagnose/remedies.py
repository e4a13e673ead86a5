"""Finding a remedy by trying it."""

from __future__ import annotations

import ast
import bisect
import functools
import linecache
import math
from collections.abc import Callable, Iterator, Sequence
from types import CodeType
from typing import Any

import numpy as np
from jax.extend.core import JaxprEqn

from safenum._compat.jaxprs import avals_of
from safenum._compat.source import Frame, frames_of
from safenum._programs.diagnose.errors import HostArray, Reference
from safenum._programs.diagnose.findings import Fault
from safenum._programs.diagnose.sites import LOOPS, Site, Sites, has_shadow
from safenum._programs.diagnose.subject import Input
from safenum._programs.diagnose.trials import Trials
from safenum._tracing.dtypes import holds_doubles

_WORTH = 12  # the factor by which a remedy for a part must lower the error, and
_ENOUGH = 1000  # that beyond which more lines are not worth wrapping
_SMALL = 8  # roundoffs, below which pairs are not worth their cost
_LOOPS_OF_PYTHON = (ast.For, ast.While, ast.comprehension)


def remedy(
    levels: Sequence[Trials], reference: Reference, error: float, suspects: Sequence[Site]
) -> str | None:
    """The least change that helps, in the first of the `levels` that is about as good as any.

    `error` is in roundoffs. `suspects` are the sites that are blamed, worst first.
    """
    sites = levels[0].subject.sites
    bests = [reference.worst(trials.with_wide(sites)) for trials in levels]
    error = min(error, 1 / reference.roundoffs.min())
    if not min(bests) <= error / 2:
        return None
    near_best = max(4 * min(bests), _SMALL)
    trials, best = next(pair for pair in zip(levels, bests, strict=True) if pair[1] <= near_best)
    goal = max(min(max(4 * best, error / _ENOUGH), error / _WORTH), 1.5 * best)
    error = min(error, reference.worst(trials.written))

    def leaves(results: list[HostArray] | None) -> str:
        if reference.worst(results) <= 1:
            return "That leaves at most one roundoff."
        left = reference.left(results)[reference.counts].max()
        return f"That leaves a relative error of about {left:.1g}."

    for site in (site for site in suspects[:3] if site.has_16_bits):
        for how, chosen in _ways_to_keep(sites, site):
            if reference.worst(results := trials.with_wide(chosen, True)) <= error / _WORTH:
                return f"{how}. {leaves(results)}"

    def helps(chosen: Sequence[Site]) -> bool:
        return reference.worst(trials.with_wide(chosen)) <= goal

    found = _smallest_range(sites, suspects[0], helps) if suspects and goal < error else None
    part, chosen = found or ("the whole function", sites)
    results = avals_of(y for site in chosen for y in site.equation.outvars)
    needs_dtype = trials.shadow.in_pairs and not all(
        map(holds_doubles, filter(has_shadow, results))
    )
    option = ", with dtype=safenum.DoubleWord" if needs_dtype else ""
    return f"Wrap {part} in safenum.accurate{option}. {leaves(trials.with_wide(chosen))}"


def limiting_input(trials: Trials, reference: Reference, least: float) -> tuple[Input, Any] | None:
    """The input whose own rounding moves the results most, and the relative size of that."""
    counts = reference.holds & reference.leads

    @functools.cache
    def changes(indices: tuple[int, ...]) -> np.ndarray:
        moved = reference.errors(trials.reference(shakes=dict.fromkeys(indices, 1)))
        return np.where(counts & (moved * reference.scales > 4 * reference.doubts), moved, 0)

    def size(indices: tuple[int, ...]) -> float:
        return float((changes(indices) / reference.roundoffs).max())

    inputs = trials.subject.inputs
    indices = tuple(i for i, x in enumerate(inputs) if x.site and has_shadow(x.value))
    if not indices or not (whole := size(indices)) > least:
        return None
    while len(indices) > 1:  # the squares of the changes add up
        first, second = indices[::2], indices[1::2]
        is_first = size(first) >= whole / 2**0.5
        whole = size(first) if is_first else math.sqrt(whole**2 - size(first) ** 2)
        indices = first if is_first else second
    change = changes(indices).max()
    return (inputs[indices[0]], change) if 0 < change < math.inf else None


def _ways_to_keep(sites: Sites, site: Site) -> Iterator[tuple[str, list[Site]]]:
    """How to keep a result in float32, and the sites that are then wider."""
    name, _, library = Fault(site, "rounding", 1).finding().operation.partition(" in ")
    if name == "convert_element_type" and library in ("", "jax's astype", "jax's asarray"):
        what = "the table that is used" if site.casts_a_table else "it"
        advice = f"Cast {what} at {_place(site.chain)} to float32, and not to 16 bits"
    else:
        is_a_product = "preferred_element_type" in site.equation.params
        how = "with preferred_element_type" if is_a_product else "by casting its operands"
        what = library if name == "convert_element_type" else name
        advice = f"Keep the result of {what} at {_place(site.chain)} in float32, {how}"
    wider, results = {id(site.equation)}, set(map(id, site.equation.outvars))

    def chosen() -> list[Site]:
        inside = (s for s in sites if not s.is_backward and s.name not in LOOPS)
        return [s for s in inside if not wider.isdisjoint(map(id, s.chain))] + loops

    loops: list[Site] = []
    for depth, home in enumerate(site.homes):  # as JAX promotes, up to the next cast
        for equation in (e for e in home.eqns if not results.isdisjoint(map(id, e.invars))):
            is_a_cast = equation.primitive.name == "convert_element_type"
            if not is_a_cast or avals_of(equation.outvars)[0].dtype.itemsize > 2:
                wider.add(id(equation))
            results.update(id(y) for y in equation.outvars if has_shadow(y.aval) and not is_a_cast)
        leaving = results.intersection(map(id, home.outvars))
        if not leaving or depth + 1 == len(site.chain):
            break
        if (caller := site.chain[depth + 1]).primitive.name in (*LOOPS, "cond"):
            last = [e for e in home.eqns if not leaving.isdisjoint(map(id, e.outvars))][-1]
            where = f"{_place([last, *site.chain[depth + 1 :]])} gives to the {caller.primitive}"
            yield f"{advice}, and cast what {where} back to 16 bits", chosen()
            loops += [s for s in sites if s.equation is caller]
            what = "in every branch" if caller.primitive.name == "cond" else "from the start"
            advice += f", and let what {where} be float32 {what}"
        results = set(map(id, caller.outvars))
    yield advice, chosen()


def _smallest_range(
    sites: Sites, suspect: Site, helps: Callable[[Sequence[Site]], bool]
) -> tuple[str, list[Site]] | None:
    """Whole statements of the innermost function that will do, among those around the suspect.

    None inside a loop of Python's: a trial would keep wide what goes from one step to the next.
    """
    path, paths = _path(suspect), {site: _path(site) for site in sites}
    bodies: list[list[Any]] = []
    for frame in path:
        if not (body := _statements(frame.code)):
            break
        bodies.append(body)
        around = (
            node for s in body if s.lineno <= frame.line <= s.end_lineno for node in ast.walk(s)
        )
        if any(isinstance(node, _LOOPS_OF_PYTHON) for node in around):
            break
    for depth, body in reversed(list(enumerate(bodies))):
        lines = {
            site: own[depth].line
            for site, own in paths.items()
            if own[:depth] == path[:depth] and own[depth:] and own[depth].code is path[depth].code
        }
        if helps(list(lines)):
            first, last = _narrowed(body, lines, helps)
            part = f"line {first}" if first == last else f"lines {first}-{last}"
            return f"{part} of {path[depth].file}", _between(lines, first, last)
    return None


def _narrowed(body: list[Any], lines: dict[Site, int], helps: Any) -> tuple[int, int]:
    """The latest start that helps, and then the earliest end."""
    starts, last = [s.lineno for s in body], body[-1].end_lineno
    late = bisect.bisect(starts, False, lo=1, key=lambda n: not helps(_between(lines, n, last)))
    first, ends = starts[late - 1], [s.end_lineno for s in body[late - 1 :]]
    early = bisect.bisect(
        ends, False, hi=len(ends) - 1, key=lambda n: helps(_between(lines, first, n))
    )
    return first, ends[early]


def _between(lines: dict[Site, int], first: int, last: int) -> list[Site]:
    return [site for site, line in lines.items() if first <= line <= last]


def _path(site: Site) -> list[Frame]:
    """The user's frames, from the outermost."""
    return [frame for frame in reversed(site.frames) if frame.is_users]


def _place(chain: Sequence[JaxprEqn]) -> str:
    frames = (frame for equation in chain for frame in frames_of(equation) if frame.is_users)
    return next((f"line {frame.line} of {frame.file}" for frame in frames), "its line")


def _statements(code: CodeType) -> list[Any]:
    """Those of a function's body, if its source can be read."""
    try:
        tree = ast.parse("".join(linecache.getlines(code.co_filename)))
    except SyntaxError:  # such as a notebook's cell
        return []
    for node in ast.walk(tree):
        if isinstance(node, ast.Lambda | ast.FunctionDef):
            first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
            if (getattr(node, "name", "<lambda>"), first) == (code.co_name, code.co_firstlineno):
                return node.body if isinstance(node.body, list) else [node.body]
    return []
