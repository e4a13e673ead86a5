"""The part that sums, products and scatters share: JAX decides what a call means and returns."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, ParamSpec

import jax
import jax.numpy as jnp
import numpy as np

from safenum._faces.arguments import array_like, as_jax_would, check_accuracy
from safenum._guards.kernel import Kernel
from safenum._guards.sharding import aval_of, partitioned_by_compiler, result_sharding
from safenum._guards.wide import Arithmetic, evaluate
from safenum._kernels.arithmetic import in_working_precision
from safenum._kernels.extended.evaluate import Wider

P = ParamSpec("P")

# From the abstract value of JAX's result to ours.
Recipe = Callable[[Any], jax.Array]

SUMS: dict[str, Arithmetic] = {
    "fast": in_working_precision,
    "high": Wider("twice"),
    "highest": Wider("exact"),
}

# With these, the caller has chosen how JAX is to do the arithmetic.
_CALLERS_CHOICES = ("precision", "reduction_order", "_dot_general")


def by_kernel(kernel: Kernel, operands: Sequence[Any], arithmetic: Arithmetic) -> Recipe:
    def recipe(like: Any) -> jax.Array:
        types = {"dtype": like.dtype, "weak_type": like.weak_type}
        return evaluate(kernel, *operands, arithmetic=arithmetic, **types).reshape(like.shape)

    return recipe


def drop_in(
    path: str, *arrays: str, stock: Callable[..., Any] | None = None
) -> Callable[[Callable[P, Recipe | None]], Callable[P, jax.Array]]:
    """Make the stand-in for `jax.<path>` from a function with its signature that gives a recipe.

    JAX's function is traced first, for its errors and the type of its result. It also serves
    integer results, and calls for which there is no recipe. `arrays` names the parameters that
    take arrays, the required ones first. The rest are static unless they are traced.
    """
    name = f"safenum.{path}"
    theirs = stock or functools.reduce(getattr, path.split("."), jax)

    def decorate(plan: Callable[P, Recipe | None]) -> Callable[P, jax.Array]:
        signature = inspect.signature(plan)
        parameters = signature.parameters
        required = [n for n, p in parameters.items() if p.default is p.empty]

        def call(fun: Any, given: dict[str, Any]) -> Any:
            keywords = {n: value for n, value in given.items() if n not in required}
            return fun(*(given[n] for n in required), **keywords)

        def run(traced: dict[str, Any], static: tuple[tuple[str, Any], ...]) -> jax.Array:
            def in_jax(traced: dict[str, Any]) -> jax.Array:
                return call(theirs, {**traced, **{n: v for n, v in static if n != "accuracy"}})

            def in_safenum(traced: dict[str, Any]) -> jax.Array:
                recipe = call(plan, {**traced, **dict(static)})
                return in_jax(traced) if recipe is None else recipe(like)

            like = as_jax_would(name, in_jax, traced)
            if not jnp.issubdtype(like.dtype, jnp.inexact) or any(
                n in _CALLERS_CHOICES for n, _ in static
            ):
                return in_jax(traced)
            sharding = result_sharding(like, [aval_of(x) for x in jax.tree.leaves(traced)])
            return partitioned_by_compiler(in_safenum, sharding)(traced)

        run.__name__ = plan.__name__
        compiled = jax.jit(run, static_argnums=1)

        @functools.wraps(plan)
        def function(*args: P.args, **kwargs: P.kwargs) -> jax.Array:
            traced, static = {}, []
            for n, value in signature.bind(*args, **kwargs).arguments.items():
                if n == "accuracy":
                    check_accuracy(name, value)
                if value is parameters[n].default:
                    continue  # an older JAX may not know this keyword
                if n in arrays:
                    traced[n] = array_like(name, value)
                elif any(
                    isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(value)
                ) or isinstance(value, Arrays):
                    traced[n] = value
                else:
                    static.append((n, frozen(value)))
            return compiled(traced, tuple(static))

        function.__signature__ = signature.replace(return_annotation="jax.Array")  # type: ignore[attr-defined]
        return function

    return decorate


class Arrays(NamedTuple):
    """Any number of checked arrays, as one argument."""

    operands: tuple[Any, ...]


def frozen(value: Any) -> Any:
    """A hashable form of a static argument."""
    if isinstance(value, np.ndarray | jax.Array):
        value = value.tolist()
    return tuple(map(frozen, value)) if type(value) in (list, tuple, range) else value
