"""Transformations of whole functions. See `docs/accurate.md`."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import numpy as np
from jax.typing import DTypeLike

from safenum._api.public import errors_of, public
from safenum._compat.jaxprs import Program, expanded, is_ref, opened
from safenum._compat.sharding import aval_of
from safenum._compat.source import frames_of, place_of
from safenum._guards.debugging import show_nans
from safenum._programs.cache import compiled_by_call
from safenum._programs.calls import StaticArguments, name_of, on_arrays, trace
from safenum._programs.constants import Constants
from safenum._programs.diagnosis import diagnosis
from safenum._programs.kinds import AS_WRITTEN, is_narrower
from safenum._programs.report import Report
from safenum._programs.widening import Widened
from safenum._tracing.dtypes import FLOAT32, FLOAT64
from safenum._tracing.sealed import bind_sealed
from safenum._tracing.walk import programs_in

P = ParamSpec("P")
R = TypeVar("R")


@public("safenum")
def accurate(fun: Callable[P, R], *, dtype: DTypeLike = np.float64) -> Callable[P, R]:
    """`fun`, with narrower floats carried in `dtype`, and results and derivatives rounded once.

    It has `fun`'s signature, shapes and dtypes, and works with x64 off. It compiles `fun` as `jit`
    does; arguments that are not arrays are static. Random draws, thresholds from `finfo`, bit
    manipulation and anything under `as_written` give what they gave.

    Args:
        fun: A function of pytrees.
        dtype: float64, or float32 for a 16-bit program.

    Examples:
        >>> import jax.numpy as jnp, safenum
        >>> f = lambda x: (1 - jnp.cos(x)) / x**2
        >>> x = jnp.float32(1e-4)
        >>> float(f(x)), round(float(safenum.accurate(f)(x)), 6)
        (0.0, 0.5)
    """
    if dtype is None or np.dtype(dtype) not in (FLOAT32, FLOAT64):
        raise ValueError(f"dtype must be float32 or float64, got {dtype}.")
    return _wrapped(fun, "accurate", _ACCURATELY[np.dtype(dtype)])


@public("safenum")
def as_written(fun: Callable[P, R]) -> Callable[P, R]:
    """`fun`, which inside `accurate` or `diagnose` runs in the types that it was written in.

    Its arguments are rounded to those types first. Elsewhere it is `fun`, compiled as by `jit`.

    Examples:
        >>> import jax.numpy as jnp, safenum
        >>> to_bfloat16 = safenum.as_written(lambda x: x.astype("bfloat16").astype("float32"))
        >>> float(safenum.accurate(lambda x: to_bfloat16(x + 1))(jnp.float32(0.001)))
        1.0
    """
    return _wrapped(fun, "as_written", _as_written)


@public("safenum")
def diagnose(fun: Callable[P, Any]) -> Callable[P, Report]:
    """A function that runs `fun` beside a float64 shadow, and reports the lines that lose digits.

    `fun` is a 16-bit or float32 program. Call the result on values, outside `jit`, and print it.

    Examples:
        >>> import jax.numpy as jnp, safenum
        >>> report = safenum.diagnose(lambda x: (1 - jnp.cos(x)) / x**2)(jnp.float32(1e-3))
        >>> report.findings[0].kind, round(report.error, 2)
        ('cancellation', 0.05)
    """
    _check_callable(fun)

    @functools.wraps(fun, updated=())
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> Report:
        with errors_of("safenum.diagnose"):
            return diagnosis(*StaticArguments.of((fun, args, kwargs)))

    return wrapper


def _check_callable(fun: Any) -> None:
    if not callable(fun):
        raise TypeError(f"it takes a function, got {type(fun).__name__}.")


def _wrapped(fun: Callable[P, R], name: str, run: Callable[..., Any]) -> Callable[P, R]:
    _check_callable(fun)

    @functools.wraps(fun, updated=())
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        with errors_of(f"safenum.{name}"):
            result, arrays = run(*StaticArguments.of((fun, args, kwargs)))
        return result.filled(arrays)

    return wrapper


def _accurately(
    dtype: np.dtype, call: StaticArguments, arrays: list[Any]
) -> tuple[StaticArguments, list[Any]]:
    name = name_of(call.filled(arrays)[0])
    program, result = trace(call, arrays)
    constants = Constants.of(on_arrays(call), list(map(aval_of, arrays)), dtype)
    _check(name, expanded(program), constants)
    return result, show_nans(bind_sealed(name, Widened(dtype, constants), program, arrays))


_as_written = compiled_by_call(AS_WRITTEN, lambda call, arrays: on_arrays(call)(*arrays))
_ACCURATELY = {
    dtype: compiled_by_call("accurate", functools.partial(_accurately, dtype))
    for dtype in (FLOAT32, FLOAT64)
}


def _check(name: str, program: Program, constants: Constants) -> None:
    for equation in opened(program)[0].eqns:
        if any(is_ref(atom.aval) for atom in (*equation.invars, *equation.outvars)):
            raise NotImplementedError(
                f"{equation.primitive.name} at {place_of(frames_of(equation))} uses a mutable Ref, "
                "which cannot change its type. Pass arrays in, and return the new ones."
            )
    equations = (e for inner in programs_in(program) for e in opened(inner)[0].eqns)
    if not any(
        is_narrower(v.aval, constants.dtype) for e in equations for v in (*e.invars, *e.outvars)
    ):
        _warn(f"{name} computes with no float narrower than {constants.dtype}, so nothing changes.")
    if places := dict.fromkeys(place_of(frames_of(e)) for e in constants.unknown(program)):
        _warn(
            f"some constants of {name} stay rounded, at {', '.join(list(places)[:3])}. Write them "
            "as Python floats or float64 NumPy arrays, and take dtypes from the arguments."
        )


def _warn(message: str) -> None:
    warnings.warn(f"safenum.accurate: {message}", stacklevel=1)
