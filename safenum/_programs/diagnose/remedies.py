"""Finding a remedy by trying it."""

from __future__ import annotations

import ast
import bisect
import linecache
import math
from collections.abc import Callable, Sequence
from types import CodeType
from typing import Any

import jax.numpy as jnp

from safenum._compat.jaxprs import avals_of
from safenum._compat.source import Frame
from safenum._programs.diagnose.errors import Reference
from safenum._programs.diagnose.sites import LOOPS, Site, Sites, has_shadow
from safenum._programs.diagnose.subject import Input
from safenum._programs.diagnose.trials import Trials
from safenum._tracing.dtypes import holds_doubles

_WORTH = 12  # the factor by which a remedy for a part must lower the error, and
_ENOUGH = 1000  # that beyond which more lines are not worth wrapping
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
    goal = max(min(max(4 * min(bests), error / _ENOUGH), error / _WORTH), 1.5 * min(bests))
    trials = next(trials for trials, best in zip(levels, bests, strict=True) if best <= goal)
    error = min(error, reference.worst(trials.written))

    def leaves(chosen: Sequence[Site]) -> str:
        if reference.worst(results := trials.with_wide(chosen)) <= 1:
            return "That leaves at most one roundoff."
        left = reference.errors(results)[reference.holds].max()
        return f"That leaves a relative error of about {left:.1g}."

    for site in filter(_has_16_bits, suspects[:3]):
        if reference.worst(trials.with_wide(chosen := _promoted(sites, site))) <= error / _WORTH:
            is_a_product = "preferred_element_type" in site.equation.params
            how = "with preferred_element_type" if is_a_product else "by casting its operands"
            what = f"the result of {site.name} at {_place(site)}"
            return f"Keep {what} in float32, {how}. {leaves(chosen)}"

    def helps(chosen: Sequence[Site]) -> bool:
        return reference.worst(trials.with_wide(chosen)) <= goal

    found = _smallest_range(sites, suspects[0], helps) if suspects and goal < error else None
    part, chosen = found or ("the whole function", sites)
    results = avals_of(y for site in chosen for y in site.equation.outvars)
    needs_dtype = trials.shadow.in_pairs and not all(
        map(holds_doubles, filter(has_shadow, results))
    )
    option = ", with dtype=safenum.DoubleWord" if needs_dtype else ""
    return f"Wrap {part} in safenum.accurate{option}. {leaves(chosen)}"


def limiting_input(trials: Trials, reference: Reference, least: float) -> tuple[Input, Any] | None:
    """The input whose own rounding moves the results most, and the relative size of that."""

    def moved(indices: Sequence[int]) -> float:
        return reference.worst(trials.reference(shaken=indices))

    indices = [i for i, x in enumerate(trials.subject.inputs) if x.site and has_shadow(x.value)]
    if not indices or not (whole := moved(indices)) > least:
        return None
    while len(indices) > 1:
        halves = indices[::2], indices[1::2]
        first = moved(halves[0])
        indices, whole = (
            (halves[0], first) if first >= whole / 2**0.5 else (halves[1], moved(halves[1]))
        )
    change = reference.errors(trials.reference(shaken=indices))[reference.holds].max()
    return (trials.subject.inputs[indices[0]], change) if math.isfinite(change) else None


def _has_16_bits(site: Site) -> bool:
    results = filter(has_shadow, avals_of(site.equation.outvars))
    return not site.is_backward and any(jnp.finfo(aval.dtype).bits == 16 for aval in results)


def _promoted(sites: Sites, site: Site) -> list[Site]:
    """The sites that are wider if this one's result is: up to the next cast, as JAX promotes."""
    wider, results = {id(site.equation)}, set(map(id, site.equation.outvars))
    for depth, home in enumerate(site.homes):
        for equation in home.eqns:
            if not results.isdisjoint(map(id, equation.invars)):
                is_a_cast = equation.primitive.name == "convert_element_type"
                if not is_a_cast or avals_of(equation.outvars)[0].dtype.itemsize > 2:
                    wider.add(id(equation))
                results.update(
                    id(y) for y in equation.outvars if has_shadow(y.aval) and not is_a_cast
                )
        if results.isdisjoint(map(id, home.outvars)) or depth + 1 == len(site.chain):
            break
        results = set(map(id, site.chain[depth + 1].outvars))
    around = [s for s in sites if s.name in LOOPS and any(s.equation is e for e in site.chain)]
    return around + [
        s for s in sites if not s.is_backward and not wider.isdisjoint(map(id, s.chain))
    ]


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


def _place(site: Site) -> str:
    return next((f"line {f.line} of {f.file}" for f in site.frames if f.is_users), "its line")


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
