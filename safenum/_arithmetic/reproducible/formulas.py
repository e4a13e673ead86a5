"""The formulas of `pairs`, but for those whose steps would depend on the backend or the batch."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import JaxprEqn

from safenum._arithmetic.formulas import orthogonal, triangular, windows
from safenum._arithmetic.formulas.marks import named_call
from safenum._arithmetic.pairs.by_formula import Expansion, of_matrices
from safenum._arithmetic.reproducible.sums import in_a_tree

R = TypeVar("R")

_AS_IT_IS = "safenum_as_it_is"


def as_it_is(fun: Callable[..., R], *operands: Any) -> R:
    """Mark `fun(*operands)` as work whose results do not depend on how it is compiled."""
    return named_call(_AS_IT_IS, fun, operands)


def is_as_it_is(equation: JaxprEqn) -> bool:
    return equation.params.get("name") == _AS_IT_IS


def _reduce(*operands: Array, jaxpr: Any, dimensions: Any, **params: Any) -> list[Array]:
    def combine(*arrays: Array) -> list[Array]:
        one = partial(jax.core.eval_jaxpr, jaxpr, params.get("consts", ()))
        return [y.reshape(arrays[0].shape) for y in jax.vmap(one)(*map(jnp.ravel, arrays))]

    arrays, starts = operands[: len(operands) // 2], operands[len(operands) // 2 :]
    return in_a_tree(combine, arrays, starts, dimensions)


IN_A_FIXED_ORDER: dict[str, Expansion] = {
    "reduce": _reduce,
    "reduce_prod": lambda x, axes, **_: in_a_tree(lax.mul, [x], [1], axes),
    "cumprod": partial(windows.running, lax.mul),
    "triangular_solve": of_matrices(partial(triangular.solve, forward=triangular.substituted)),
    "eigh": of_matrices(partial(orthogonal.eigh, has_guess=False)),
    "svd": of_matrices(partial(orthogonal.svd, has_guess=False)),
}
