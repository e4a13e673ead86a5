"""For drop-ins where JAX's own function decides what a call means and what type it returns."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator, Sequence, Set, ValuesView
from contextvars import ContextVar
from typing import Any, NamedTuple, ParamSpec, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from safenum._api.arguments import array_like
from safenum._api.public import lowerable
from safenum._arithmetic.levels import Accuracy
from safenum._compat.context import setting
from safenum._compat.sharding import aval_of, partitioned_by_compiler, result_sharding
from safenum._guards.debugging import always_jit, is_float, show_to_checks
from safenum._programs.kinds import DROP_IN, marked
from safenum._tracing.kernel import Formula, Kernel, Traits
from safenum._tracing.primitive import Level, evaluate

P = ParamSpec("P")
R = TypeVar("R")

_HIGHEST = (lax.Precision.HIGHEST, "highest", "float32")
_ONLY_FOR_TYPES = ("dtype", "precision", "preferred_element_type", "out_sharding")
_MASKS = ("where", "fweights", "pivots")
_LAZY = Iterator | ValuesView  # JAX takes these as axes, but warns of them in a pytree


class _Unstated(str):
    """Equal to the default accuracy, but known not to come from the caller."""


UNSTATED = cast(Accuracy, _Unstated("high"))


class JaxCall(NamedTuple):
    """The same call of JAX's function."""

    function: Callable[..., Any]
    required: tuple[str, ...]  # the parameters that go by position
    traced: dict[str, Any]
    static: dict[str, Any]
    result: Any = None  # abstract values: shape, dtype, weak type and sharding

    @property
    def dtype(self) -> np.dtype:
        """That of the first result."""
        return jax.tree.leaves(self.result)[0].dtype

    def run(self) -> Any:
        return _call(self.function, self.required, self.traced | self.static)


def _call(fun: Callable[..., Any], required: tuple[str, ...], given: dict[str, Any]) -> Any:
    keywords = {n: value for n, value in given.items() if n not in required}
    return fun(*(given[n] for n in required), **keywords)


_current: ContextVar[JaxCall] = ContextVar("jax_call")


def jax_call() -> JaxCall:
    """Inside the body of a `like_jax` function, the call that it stands in for."""
    return _current.get()


def by_kernel(kernel: Kernel, operands: Sequence[Any], level: Level, like: Any = None) -> jax.Array:
    """The kernel's result, with the shape and type of JAX's first, or of the abstract `like`."""
    like = jax.tree.leaves(jax_call().result)[0] if like is None else like
    types = {"dtype": like.dtype, "weak_type": like.weak_type}
    return evaluate(kernel, *operands, level=level, **types).reshape(like.shape)


def by_formula(level: Level, function: Any = None, **options: Any) -> Any:
    """JAX's function, or one that stands in for it, on this call's arguments at `level`.

    `options` are static, and take the place of any arguments of their names.
    """
    call = jax_call()
    static = {n: value for n, value in call.static.items() if n not in _ONLY_FOR_TYPES} | options
    names = sorted((n for n in call.traced if n not in options), key=lambda n: n not in _MASKS)
    likes, tree = jax.tree.flatten(call.result)
    operands = [call.traced[n] for n in names]
    if "dtype" in call.static and likes[0].dtype.kind != "c":  # JAX drops imaginary parts first
        operands = [x.real if jnp.iscomplexobj(x) else x for x in operands]

    def result(i: int, like: Any) -> jax.Array:
        part = function or call.function, call.required, tuple(names), i
        kernel = Formula(_part, Traits(indices=sum(n in _MASKS for n in names)), _of=part, **static)
        return by_kernel(kernel, operands, level, like)

    return jax.tree.unflatten(tree, [result(i, like) for i, like in enumerate(likes)])


def _part(*operands: jax.Array, _of: tuple[Any, ...], **options: Any) -> jax.Array:
    """One of a function's results. The compiler merges the work that they share."""
    function, required, names, index = _of
    given = dict(zip(names, operands, strict=True)) | options
    return jax.tree.leaves(_call(function, required, given))[index]


def like_jax(
    stock: Callable[..., Any],
    *arrays: str,
    named_or_arrays: Sequence[str] = (),
    counts: bool = False,
    read: Callable[[Any], Any] = array_like,
    complete: Callable[[dict[str, Any]], None] | None = None,
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Compile a body that has the signature of `stock`, and perhaps `accuracy`.

    `stock` is traced first, for its errors, the types of its results, and JAX's debugging tools. It
    also serves integer results, unless the body `counts` by floats. `arrays` names the parameters
    that take arrays, and `named_or_arrays` those that take a string, a tuple or None too. The rest
    are static unless they are traced. `read` checks each of the `arrays`. Before that, `complete`
    may add the arguments that depend on their values.
    """

    def decorate(body: Callable[P, R]) -> Callable[P, R]:
        signature = inspect.signature(body)
        parameters = signature.parameters
        required = tuple(n for n, p in parameters.items() if p.default is p.empty)

        def run(traced: dict[str, Any], static: tuple[tuple[str, Any], ...], _: Any) -> R:
            call = JaxCall(stock, required, traced, {n: v for n, v in static if n != "accuracy"})
            shown = show_to_checks(lambda traced: call._replace(traced=traced).run(), traced)
            like = jax.tree.map(aval_of, shown)

            def in_safenum(traced: dict[str, Any]) -> Any:
                with setting(_current, call._replace(traced=traced, result=like)):
                    return _call(body, required, traced | dict(static))

            rounds = counts or any(map(is_float, jax.tree.leaves(like)))
            if not rounds or _leaves_it_to_jax(dict(static)):
                return call.run()
            sharding = result_sharding(like, [aval_of(x) for x in jax.tree.leaves(traced)])
            return partitioned_by_compiler(in_safenum, sharding)(traced)

        run.__name__ = body.__name__
        compiled = marked(DROP_IN)(always_jit(static_argnums=(1, 2))(run))

        @lowerable(*(n for n in parameters if n not in arrays))
        @functools.wraps(body)
        def function(*args: P.args, **kwargs: P.kwargs) -> R:
            given = signature.bind(*args, **kwargs).arguments
            if complete:
                complete(given)
            traced, static = {}, []
            for n, value in given.items():
                if value is (UNSTATED if n == "accuracy" else parameters[n].default):
                    continue  # an older JAX may not know this keyword
                if n in arrays:
                    traced[n] = read(value)
                elif n in named_or_arrays and not isinstance(value, str | tuple | None):
                    traced[n] = jnp.asarray(value)
                elif _holds_data(value, parameters[n].default):
                    traced[n] = value
                else:
                    static.append((n, frozen(value)))
            # The types are for the cache, to which 1, 1.0 and np.float64(1) are one key.
            return compiled(traced, tuple(static), tuple(type(value) for _, value in static))

        return function

    return decorate


def _holds_data(value: Any, default: Any) -> bool:
    """Whether an option cannot be static: it is traced, or is an array to compute with."""
    leaves = jax.tree.leaves(value, lambda x: isinstance(x, _LAZY))
    is_traced = any(isinstance(x, jax.core.Tracer) for x in leaves)
    has_axes = not isinstance(value, type) and getattr(value, "ndim", 0) > 0  # unlike `np.float32`
    is_array = has_axes and (is_float(value) or isinstance(default, float))
    return is_traced or is_array


def _leaves_it_to_jax(options: dict[str, Any]) -> bool:
    """Whether the caller has chosen how JAX is to do the arithmetic, and stated no accuracy."""
    precision = options.get("precision", "highest")
    is_lower = any(
        p not in _HIGHEST for p in (precision if type(precision) is tuple else [precision])
    )
    chosen = is_lower or "reduction_order" in options or "_dot_general" in options
    return chosen and "accuracy" not in options


def frozen(value: Any) -> Any:
    """A static argument in one hashable spelling. A float keeps its type, for JAX's promotion."""
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        is_typed = value.ndim == 0 and is_float(value) and not getattr(value, "weak_type", False)
        value = np.asarray(value)[()] if is_typed else value.tolist()
    is_several = type(value) in (list, tuple, range) or isinstance(value, Set | _LAZY)
    return tuple(map(frozen, value)) if is_several else value
