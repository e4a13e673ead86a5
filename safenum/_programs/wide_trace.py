"""The second trace of a function, on wider arguments, and what to say where it falls short.

It must come after the narrow trace. JAX caches a NumPy table's conversion by identity, whatever
x64 is, and the user's own code would crash on a float64 one.
"""

from __future__ import annotations

import contextlib
import threading
import types
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import jax
import numpy as np

from safenum._compat.jaxprs import Program, opened
from safenum._compat.source import Frame, frames_of, place_of
from safenum._compat.tables import traced_once
from safenum._compat.x64 import x64, x64_is_on
from safenum._programs.constants import (
    WithTables,
    is_from_a_size,
    looks_rounded,
    sizes_in,
    with_own_integers,
    written_at,
)
from safenum._programs.kinds import OUT_OF_REACH, is_narrower, widened
from safenum._programs.pairing import Listing, MismatchError


def wide_trace(
    fun: Callable[..., Any], avals: Sequence[Any], dtype: np.dtype, tables: dict[int, np.ndarray]
) -> Program:
    """It raises whatever `fun` does, which may refuse other types than it was written for."""
    avals = [widened(aval, dtype) for aval in avals]
    with widely(dtype):
        try:
            program = traced_once(fun, avals)
        except Exception:
            if not x64_is_on() or not any(aval.dtype == np.int32 for aval in avals):
                raise
            longer = (
                a.update(dtype=np.dtype(np.int64)) if a.dtype == np.int32 else a for a in avals
            )
            program = traced_once(fun, longer)  # as the counters are
        program = with_own_integers(program)
        return WithTables(tables).run(program) if tables and x64_is_on() else program


@contextlib.contextmanager
def widely(dtype: np.dtype) -> Iterator[None]:
    """The settings of a wide trace. Its warnings repeat the narrow one's, or are of our making."""
    # `catch_warnings` would swap the filters of all threads.
    threads, filters = {threading.get_ident()}, cast(list[Any], warnings.filters)
    here = types.SimpleNamespace(match=lambda _: threading.get_ident() in threads)
    filters.insert(0, entry := ("ignore", here, Warning, None, 0))
    try:
        with x64(dtype == np.float64 or x64_is_on()), jax.numpy_dtype_promotion("standard"):
            yield
    finally:
        threads.clear()  # for any copy of the filters
        filters.remove(entry)


def warn(message: str) -> None:
    warnings.warn(f"safenum.accurate: {message}", stacklevel=1)


def warn_of_failure(name: str, dtype: np.dtype, error: Exception, narrow: Program) -> None:
    """At the user's innermost line that the error came through, or else at their first one."""
    frames = error.frames if isinstance(error, MismatchError) else _lines_of(error)[::-1]
    frames += [frame for equation in opened(narrow)[0].eqns[:9] for frame in frames_of(equation)]
    reason = str(error).strip().partition("\n")[0] or type(error).__name__
    warn(
        f"{name} cannot be traced in {dtype}, at {place_of(frames)}: {reason}\n"
        "So its narrow trace is widened. There computed constants stay rounded, and JAX's "
        "functions keep their narrow algorithms. Let that line take its dtypes from the arguments, "
        "and pass any state that it closes over as an argument."
    )


def _lines_of(error: Exception) -> list[Frame]:
    frames, step = [], error.__traceback__
    while step is not None:
        frames.append(Frame(step.tb_frame.f_code, step.tb_lasti))
        step = step.tb_next
    return frames


def warn_of_what_stays_narrow(name: str, dtype: np.dtype, program: Program) -> None:
    sites = [site for site in rounded_constants(program, dtype) if site.is_users]
    if places := dict.fromkeys(place_of([site]) for site in sites):
        warn(
            f"some constants of {name} stay rounded, at {', '.join(list(places)[:3])}. Write them "
            "as Python floats, and let what they meet take its dtype from the arguments."
        )
    for place, (equation, _) in Listing(program).entries("group"):
        operation, avals = equation.primitive.name, (y.aval for y in equation.outvars)
        if operation in OUT_OF_REACH and any(is_narrower(aval, dtype) for aval in avals):
            frames = [*frames_of(equation), *filter(None, [place.site])]
            warn(
                f"{operation} at {place_of(frames)} cannot be widened, and runs as written. "
                "Wrap it in safenum.as_written if that is what you want."
            )


def rounded_constants(program: Program, dtype: np.dtype | None) -> list[Frame]:
    """The calls that are handed a narrow number which seems to be rounded from an unknown one."""
    sizes, sites = sizes_in(program), []
    for place, x in Listing(program).entries("constant"):
        if is_narrower(x, dtype) and not x.ndim and place.is_callers and place.site:
            is_suspect = looks_rounded(x) or (0 < abs(x) < np.inf and is_from_a_size(x, sizes))
            if is_suspect and written_at([place.site], x) is None:
                sites.append(place.site)
    return sites
