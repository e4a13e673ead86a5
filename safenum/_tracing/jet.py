"""Taylor-mode differentiation, by `jax.experimental.jet`, for a primitive that has a JVP."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import jet
from jax.extend.core import Primitive

from safenum._tracing.kernel import call_with

# Where `jet` has this option, its rules exchange Taylor coefficients. Before, they got derivatives.
_IN_COEFFICIENTS = "factorial_scaled" in inspect.signature(jet.jet).parameters


def register_jet(primitive: Primitive, is_linear: Callable[..., bool]) -> None:
    """Order k of a nonlinear operation takes k nested JVPs, so its cost doubles with each order."""

    def rule(primals: Sequence[Any], series: Sequence[Sequence[Any]], **params: Any) -> Any:
        start = {i: x for i, x in enumerate(primals) if jnp.issubdtype(x.dtype, jnp.inexact)}
        terms = [
            {i: term[i].astype(x.dtype) for i, x in start.items()}
            for term in zip(*series, strict=True)
        ]
        fun = partial(call_with, partial(primitive.bind, **params), primals)
        if is_linear(**params):
            return fun(start), list(map(fun, terms))
        scales = [math.factorial(k + 1) if _IN_COEFFICIENTS else 1 for k in range(len(terms))]
        path = [start, *({i: t[i] * n for i in t} for t, n in zip(terms, scales, strict=True))]
        result, derivative, orders = fun(start), lambda path: fun(path[0]), []
        for k, n in enumerate(scales):
            derivative = _in_time(derivative)
            orders.append(jax.tree.map(partial(_scaled, n), result, derivative(path[: k + 2])))
        if primitive.multiple_results:
            return result, list(map(list, zip(*orders, strict=True)))
        return result, orders

    rules: dict[Primitive, Any] = jet.jet_rules
    rules[primitive] = rule


def _in_time(fun: Callable[[list[Any]], Any]) -> Callable[[list[Any]], Any]:
    """From a function of x, x', x'', ... to its derivative, which takes one more of them."""
    return lambda path: jax.jvp(fun, (path[:-1],), (path[1:],))[1]


def _scaled(divisor: int, y: jax.Array, derivative: jax.Array) -> jax.Array:
    return derivative / divisor if jnp.issubdtype(y.dtype, jnp.inexact) else jnp.zeros_like(y)
