"""JAX's derivative rules are made for doubles. In pairs, their constants and helpers need more."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Literal

from safenum._arithmetic.functions.records import FUNCTIONS
from safenum._arithmetic.functions.steps import times
from safenum._compat.jaxprs import Program, opened
from safenum._compat.origins import lax_functions_around
from safenum._numbers.tables import precise
from safenum._tracing.walk import programs_in

# By their names in JAX, which has fits and series for them.
HELPERS: dict[str | None, Callable[..., Array]] = {
    "exp_neg_sq": lambda x: jnp.exp(-(x * x)),
    "erf_inv_jvp_scale": lambda _, y: times(jnp.exp(y * y), precise().sqrt(precise().pi) / 2),
}
_FACTORS = {name: f.derivative_factor for name, f in FUNCTIONS.items() if f.derivative_factor}


def exact_factors(program: Program) -> dict[int, tuple[Any, Any]]:
    """By `id`, each literal that is the factor in a function's derivative, and what it stands for.

    Where JAX inlines a call, the function and its derivative share a traceback in place of a frame.
    """
    equations = [e for inner in programs_in(program) for e in opened(inner)[0].eqns]
    functions = (e for e in equations if e.primitive.name in _FACTORS and e.source_info.traceback)
    inlined = {id(e.source_info.traceback): e.primitive.name for e in functions}
    found: dict[int, tuple[Any, Any]] = {}
    for equation in (e for e in equations if e.primitive.name == "mul"):
        values = [x.val for x in equation.invars if isinstance(x, Literal)]
        names = lax_functions_around(equation) if values else []
        for name in _FACTORS.keys() & {*names, inlined.get(id(equation.source_info.traceback), "")}:
            factor = _FACTORS[name](precise())
            choices = itertools.product(values, (factor, -factor, 1 / factor))
            found |= {id(value): (value, x) for value, x in choices if _is_near(value, x)}
    return found


def _is_near(value: Any, exact: Any) -> bool:
    return not np.ndim(value) and abs(complex(value) / float(exact) - 1) < 2.0**-51
