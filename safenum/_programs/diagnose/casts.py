"""Writing out the casts that JAX makes on the host, so that they can be blamed and widened."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn, Literal

from safenum._compat.jaxprs import Program, opened, with_fields
from safenum._programs.diagnose.sites import has_shadow, only_moves
from safenum._programs.kinds import widened
from safenum._programs.rewriting import Place, Rewriter, cast_equation, literal
from safenum._tracing.dtypes import FLOAT64


def is_rounded(double: Any, dtype: Any) -> bool:
    """Whether an array on the host changes in that type."""
    if not isinstance(double, np.ndarray | np.generic) and not hasattr(double, "val"):
        return False
    double = np.asarray(double)
    with np.errstate(all="ignore"):
        is_wider = jnp.issubdtype(dtype, jnp.inexact) and double.dtype.itemsize > dtype.itemsize
        return is_wider and not np.array_equal(double.astype(dtype), double, equal_nan=True)


def with_arguments_cast(program: Program, places: Sequence[int]) -> Program:
    """It takes these arguments as doubles. Their casts are its first equations, and on no line."""
    jaxpr = opened(program)[0]
    arguments, casts = list(jaxpr.invars), []
    for i in places:
        casts.append(_cast_to(arguments[i].aval).replace(outvars=[arguments[i]]))
        arguments[i] = casts[-1].invars[0]
    return with_fields(program, invars=arguments, eqns=[*casts, *jaxpr.eqns])


class WithTablesCast(Rewriter):
    """For constants that hold their doubles, or have them in `tables`.

    A number that an operation takes directly is left: it is wider whenever that operation is.
    """

    def __init__(self, tables: Mapping[int, np.ndarray]) -> None:
        self.tables = tables

    def constant(self, place: Place, value: Any, atom: Any) -> Any:
        return Literal(self.tables[id(value)], atom.aval) if id(value) in self.tables else atom

    def equation(self, place: Place, equation: JaxprEqn) -> Sequence[JaxprEqn]:
        casts, operands = [], list[Any](equation.invars)
        for i, x in enumerate(operands):
            is_a_constant = isinstance(x, Literal) and has_shadow(x.aval)
            is_a_table = is_a_constant and (x.aval.ndim or only_moves(equation))
            if is_a_table and not x.aval.weak_type and is_rounded(x.val, x.aval.dtype):
                cast = _cast_to(x.aval).replace(source_info=equation.source_info)
                casts.append(cast.replace(invars=[literal(x.val, cast.invars[0].aval)]))
                operands[i] = cast.outvars[0]
        return [*casts, equation.replace(invars=operands)]


def _cast_to(aval: Any) -> JaxprEqn:
    return cast_equation(widened(aval, FLOAT64), aval.dtype)
