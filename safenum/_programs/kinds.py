"""Which values are carried in a wider type, and which operations keep their own."""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn

from safenum._compat.jaxprs import Program, equations_in, opened
from safenum._compat.origins import (
    calls_a_special_function,
    is_explicit_bitcast,
    is_from,
    is_from_a_sampler,
)
from safenum._compat.source import scopes_of
from safenum._guards.debugging import is_float
from safenum._tracing.dtypes import FLOAT64, with_parts

P = ParamSpec("P")
R = TypeVar("R")

AS_WRITTEN = "safenum_as_written"  # the name of a `jit` or a scope
DROP_IN = "safenum_drop_in"  # the name of a scope
FOR_CHECKS = "safenum_for_checks"  # the name of a `jit` that has no results

DECOMPOSITION = "safenum_decomposition"  # the name of a scope, around our `eigh` and `svd`
MENDS_TIES = ContextVar("mends_ties", default=False)  # while `accurate` traces their formulas

CALLBACKS = ("pure_callback", "io_callback", "debug_callback", "debug_print", "buffer_callback")
# The user would expect these to be widened, but their types are fixed somewhere out of reach.
OUT_OF_REACH = ("call_exported", "call_tf", "custom_partitioning", "scaled_dot")

# They read a number's bits, or run code that is written for one type.
_BOUND_TO_A_TYPE = frozenset((*CALLBACKS, *OUT_OF_REACH, "ffi_call", "pallas_call", "spsolve"))
_BOUND_TO_A_TYPE |= {"bitcast_convert_type", "nextafter", "rng_uniform", "check"}
# JAX's functions whose cut-offs are about the precision of the data.
_DECIDE_A_RANK = {"pinv", "lstsq", "matrix_rank", "polyfit"}


def marked(scope: str) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """A decorator that puts what a function traces in a named scope."""

    def decorate(fun: Callable[P, R]) -> Callable[P, R]:
        @functools.wraps(fun)
        def run(*args: P.args, **kwargs: P.kwargs) -> R:
            with jax.named_scope(scope):
                return fun(*args, **kwargs)

        return run

    return decorate


def is_bound_to_a_type(equation: JaxprEqn) -> bool:
    return equation.primitive.name in _BOUND_TO_A_TYPE


def is_effectful_callback(equation: JaxprEqn) -> bool:
    return equation.primitive.name in CALLBACKS and bool(equation.effects)


def effectful_callbacks(program: Program) -> list[JaxprEqn]:
    return list(filter(is_effectful_callback, equations_in(program)))


def must_match_narrow_result(equation: JaxprEqn) -> bool:
    """Whether its result must not change: a draw, a cast to 8 bits, or other work for one type."""
    if equation.primitive.name == "convert_element_type":
        dtype = equation.params["new_dtype"]
        if dtype.itemsize == 1 and dtype != np.bool_ and is_float(equation.invars[0].aval):
            return True
    if is_bound_to_a_type(equation) or AS_WRITTEN in (
        equation.params.get("name"),
        *scopes_of(equation),
    ):
        return True
    return is_from_a_sampler(equation)


def stays_as_written(equation: JaxprEqn) -> bool:
    """The same, or a special function of JAX's that works on the bits of a narrow float."""
    if must_match_narrow_result(equation):
        return True
    return calls_a_special_function(equation) and any(
        is_explicit_bitcast(e) and is_narrower(e.invars[0].aval, FLOAT64)
        for e in opened(equation.params["jaxpr"])[0].eqns
    )


def names_own_format(equation: JaxprEqn) -> bool:
    """Such a `reduce_precision` only stops excess precision, and `checkpoint` puts them in."""
    aval: Any = equation.invars[0].aval
    info, params = jnp.finfo(aval.dtype), equation.params
    return params["exponent_bits"] >= info.nexp and params["mantissa_bits"] >= info.nmant


def keeps_its_thresholds(equation: JaxprEqn) -> bool:
    """Whether it is to be widened from its narrow trace, which has the data's cut-offs."""
    is_ours = equation.primitive.name == "safenum_sealed" or DROP_IN in scopes_of(equation)
    return is_ours or is_from(equation, {*_DECIDE_A_RANK, "nan_to_num"})


def decides_a_rank(equation: JaxprEqn) -> bool:
    return is_from(equation, _DECIDE_A_RANK)


def is_narrower(x: Any, dtype: np.dtype | None) -> bool:
    """Whether an array or its abstract value is to be widened. Floats of 8 bits are quantised."""
    return dtype is not None and is_float(x) and 16 <= jnp.finfo(x.dtype).bits < 8 * dtype.itemsize


def wide_type(x: Any, dtype: np.dtype | None) -> Any:
    return with_parts(x.dtype, dtype) if dtype is not None and is_narrower(x, dtype) else x.dtype


def widened(aval: Any, dtype: np.dtype | None) -> Any:
    return aval.update(dtype=wide_type(aval, dtype)) if is_narrower(aval, dtype) else aval
