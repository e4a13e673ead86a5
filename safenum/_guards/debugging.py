"""Showing JAX's debugging tools what they look for, and none of the steps in between."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Primitive

P = ParamSpec("P")
R = TypeVar("R")

_CONFIG: Any = jax.config


def always_jit(**options: Any) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """`jax.jit` that holds under `disable_jit`, where `debug_nans` would see unused NaNs."""

    def decorate(fun: Callable[P, R]) -> Callable[P, R]:
        compiled: Any = jax.jit(fun, **options)

        @functools.wraps(fun)
        def run(*args: P.args, **kwargs: P.kwargs) -> R:
            if not _CONFIG.jax_disable_jit:
                return compiled(*args, **kwargs)
            with jax.disable_jit(False):
                return compiled(*args, **kwargs)

        return run

    return decorate


def run_compiled(primitive: Primitive, describe: Callable[..., Any]) -> None:
    """Let an eager bind compile the primitive. `describe(**params)` names it in a NaN report."""

    @functools.partial(jax.jit, static_argnums=0)
    def compiled(params: tuple[tuple[str, Any], ...], *operands: jax.Array) -> Any:
        return primitive.bind(*operands, **dict(params))

    @primitive.def_impl
    def run(*operands: jax.Array, **params: Any) -> Any:
        watched = [("nan", jnp.isnan)] if _CONFIG.jax_debug_nans else []
        watched += [("inf", jnp.isinf)] if _CONFIG.jax_debug_infs else []
        # Each of these modes re-runs a jitted call eagerly, which would come back here for ever.
        with jax.disable_jit(False), jax.debug_nans(False), jax.debug_infs(False):
            results = compiled(tuple(params.items()), *operands)
            for name, test in watched:
                if any(test(y).any() for y in _floats(results)):
                    message = f"invalid value ({name}) encountered in {describe(**params)}"
                    raise FloatingPointError(message)
        return results


def show_to_checks(fun: Callable[..., R], *operands: Any) -> R:
    """Trace `fun` for `checkify` and the key reuse checker. Use only the type of its result.

    They read the jaxpr, where it stays. The compiler removes it, and `grad` skips it.
    """
    return fun(*jax.tree.map(lambda x: lax.stop_gradient(x) if _floats(x) else x, operands))


def show_nans(results: R) -> R:
    """Let `checkify` find a NaN among the results of an operation that it does not know."""
    for y in _floats(results):
        show_to_checks(lax.add, y, y)
    return results


def is_float(x: Any) -> bool:
    """Whether it is an array, or an abstract value, of real or complex floats."""
    return hasattr(x, "dtype") and jnp.issubdtype(x.dtype, jnp.inexact)


def _floats(tree: Any) -> list[jax.Array]:
    return list(filter(is_float, jax.tree.leaves(tree)))
