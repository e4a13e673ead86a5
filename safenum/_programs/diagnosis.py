"""Measuring the error of one call, and tracing it to its lines."""

from __future__ import annotations

import contextlib
import math
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from safenum._compat.jaxprs import Program, expanded, opened
from safenum._compat.sharding import aval_of
from safenum._compat.source import frames_of, place_of
from safenum._compat.x64 import x64
from safenum._guards.debugging import is_float
from safenum._programs.blame import blame, error_of
from safenum._programs.calls import StaticArguments, on_arrays
from safenum._programs.constants import cached_tables
from safenum._programs.findings import findings_of, located
from safenum._programs.kinds import stays_as_written
from safenum._programs.pairing import with_doubles
from safenum._programs.report import Report, Result
from safenum._programs.shadow import Shadow, Shadowed
from safenum._programs.wide_trace import wide_trace, widely
from safenum._programs.widening import Widener
from safenum._tracing.dtypes import FLOAT64, is_double
from safenum._tracing.target import Target
from safenum._tracing.walk import Walker, programs_in

_SOUND = 8  # roundoffs: an error of less than one digit is not worth a finding
_MOST_BITS = 24
_VANISHES = 2.0**-20  # beside the computed value, so that the exact one may be 0


def diagnosis(call: StaticArguments, arrays: Sequence[Any]) -> Report:
    arrays = list(map(jnp.asarray, arrays))
    fun = on_arrays(call)
    program, outcome = jax.make_jaxpr(lambda *xs: fun(*xs)._replace(changes={}), return_shape=True)(
        *arrays
    )
    tables, shell = cached_tables(call, program), outcome.static
    _check(program := expanded(program), arrays)
    with contextlib.suppress(Exception), widely(FLOAT64):  # it may refuse wider arguments
        wide = wide_trace(fun, list(map(aval_of, arrays)), FLOAT64, tables)
        program = with_doubles(program, expanded(wide))
    with (
        tempfile.TemporaryFile() as file,
        x64(True),
        jax.debug_nans(False),
        jax.debug_infs(False),
        jax.numpy_dtype_promotion("standard"),
    ):
        shadow = Shadow(Widener(FLOAT64, tables=tables), file)
        values = Walker(shadow, in_python=True).run(program, list(map(shadow.lift, arrays)))
        values = [shadow.lift(y.narrow) if not y.has_shadow else y for y in values]
        floats = [y for y in values if y.has_shadow]
        errors = dict(zip(floats, map(_relative_error, floats, _scales(floats)), strict=True))
        blame(shadow.tape, _seeds(errors))
        named = jax.tree_util.tree_leaves_with_path(shell.filled(values))
        results = [
            Result(f"result{jax.tree_util.keystr(path)}", y.narrow.dtype, errors[y], _note(y))
            for path, y in named
            if isinstance(y, Shadowed) and y in errors
        ]
    sites = shadow.sites.values()
    branches = (
        replace(located(s, "rounding"), weight=s.differences) for s in sites if s.differences
    )
    return Report(
        jax.tree.map(
            lambda y: errors.get(y) if isinstance(y, Shadowed) else None, shell.filled(values)
        ),
        findings_of(sites),
        branches=[finding for finding in branches if not finding.backward],
        _results=results,
    )


def _check(program: Program, arrays: Sequence[Any]) -> None:
    if any(isinstance(x, jax.core.Tracer) for x in (*arrays, *opened(program)[1])):
        raise TypeError("it needs values, so it cannot be traced. Put jit, vmap or grad inside it.")
    if not Target.of(platform := jax.default_backend()).has_float64:
        raise ValueError(f"the shadow needs float64, which {platform!r} lacks. Run it on the CPU.")
    for inner in programs_in(program, stays_as_written):
        for equation in opened(inner)[0].eqns:
            avals: list[Any] = [variable.aval for variable in equation.outvars]
            if any(is_float(a) and is_double(a.dtype) and not a.weak_type for a in avals):
                raise ValueError(
                    f"{equation.primitive.name} at {place_of(frames_of(equation))} is in float64, "
                    "and there is no wider type for its shadow. Give the function float32 arrays."
                )


def _norm(x: Any) -> float:
    x = np.asarray(x).astype(complex)
    return float(np.linalg.norm(x[np.isfinite(x)]))


def _scales(results: list[Shadowed]) -> list[float]:
    """What each error is relative to. One result that should be 0 is measured by the others."""
    exact = [_norm(y.wide) for y in results]
    computed = [_norm(y.narrow) for y in results]
    return [
        size if size > _VANISHES * found else max(math.hypot(*exact), found)
        for size, found in zip(exact, computed, strict=True)
    ]


def _is_spoilt(y: Shadowed) -> bool:
    """Whether it has a NaN, or an Inf that the shadow has not."""
    narrow = np.asarray(y.narrow).astype(complex)
    return bool((np.isnan(narrow) | (np.isinf(narrow) & np.isfinite(np.asarray(y.wide)))).any())


def _relative_error(y: Shadowed, scale: float) -> float:
    return math.inf if _is_spoilt(y) else _norm(error_of(y)) / scale if scale else 0.0


def _note(y: Shadowed) -> str:
    if _is_spoilt(y):
        return "it is not finite"
    return "it should be 0" if _norm(y.wide) < _VANISHES * _norm(y.narrow) else ""


def _seeds(errors: dict[Shadowed, float]) -> dict[Shadowed, Any]:
    """Adjoints whose products with the errors add up to 1. A result counts by the bits it lost."""
    roundoffs = {y: e / float(jnp.finfo(y.narrow.dtype).eps / 2) for y, e in errors.items()}
    if max(roundoffs.values(), default=0) <= _SOUND:
        return {}
    lost = {y: min(math.log2(r), _MOST_BITS) for y, r in roundoffs.items() if r > _SOUND / 2}

    def seed(y: Shadowed) -> Any:
        size = _norm(error := error_of(y)) or 1
        return np.conj(error) / size / size * (lost[y] / sum(lost.values()))

    return {y: seed(y) for y in lost}
