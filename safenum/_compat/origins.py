"""Which function of JAX's, or of a library's, an equation comes from.

This rests on the names of private modules and functions. `tests/tracing/test_origins.py` has a
canary for each.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from jax.extend.core import JaxprEqn

from safenum._compat.jaxprs import called_program, opened, traced_body
from safenum._compat.source import Frame, frames_of, jax_module_of

_ELEMENTARY = ("_src.numpy", "_src.lax", "_src.ops")
_FUNCTIONS = ("_src.numpy", "_src.nn", "_src.scipy", "_src.ops", "_src.image", "_src.random")
_OPERATORS = ("_src.numpy.ufunc", "_src.numpy.array_methods")

_PREPARE_OPERANDS = ("broadcast_in_dim", "convert_element_type", "reshape", "stage", "pvary")


def is_from_a_sampler(equation: JaxprEqn) -> bool:
    modules = jax_module_of(equation), *(frame.jax_module for frame in frames_of(equation))
    return any(module.startswith("_src.random") for module in modules)


def calls_a_special_function(equation: JaxprEqn) -> bool:
    """Whether it is the `jit` of a function in `jax.scipy` or `jax.lax`."""
    return jax_module_of(equation).startswith(("_src.scipy", "_src.lax"))


def calls_scipy_special(equation: JaxprEqn) -> bool:
    """Whether it is the `jit` of a function in `jax.scipy.special`."""
    return jax_module_of(equation) == "_src.scipy.special" or calls_gamma_or_bessel(equation)


def calls_gamma_or_bessel(equation: JaxprEqn) -> bool:
    """Whether it is the `jit` of one that carries two words itself in float64."""
    return jax_module_of(equation) in ("_src.scipy.bessel", "_src.scipy.gamma")


def has_jaxs_own_derivative(equation: JaxprEqn) -> bool:
    """Whether it is a `custom_jvp` in `jax.nn` or `jax.scipy`."""
    return jax_module_of(equation, ("custom_jvp_call",)).startswith(("_src.nn", "_src.scipy"))


def scipy_function_called(equation: JaxprEqn) -> str:
    """The name, less leading underscores, if it is a `jit` or a `custom_jvp` in `jax.scipy`."""
    calls = ("jit", "pjit", "custom_jvp_call", "call_hi_primitive")
    if not jax_module_of(equation, calls).startswith("_src.scipy"):
        return ""
    return opened(traced_body(equation))[0].debug_info.func_src_info.split()[0].lstrip("_")


def scipy_functions_around(equation: JaxprEqn) -> list[str]:
    """Such as "poch" or "norm.cdf": those it was traced in or is a call of, from the outermost."""
    places = [(frame.jax_module, frame.code.co_name) for frame in reversed(frames_of(equation))]
    if called := scipy_function_called(equation):
        places.append((jax_module_of(equation, (equation.primitive.name,)), called))
    paths = (f"{module}.{function}" for module, function in places if "scipy" in module)
    return [x.removeprefix("_src.scipy.special.").removeprefix("_src.scipy.stats.") for x in paths]


def helper_of_a_derivative(equation: JaxprEqn) -> str | None:
    """The name of the private function of `jax.lax` that it calls, if that has its own rule."""
    if not jax_module_of(equation, ("custom_jvp_call",)).startswith("_src.lax"):
        return None
    return opened(called_program(equation))[0].debug_info.func_name


def lax_functions_around(equation: JaxprEqn) -> list[str]:
    """An equation of a derivative rule is traced inside the function that it differentiates."""
    return [f.code.co_name for f in frames_of(equation) if f.jax_module.startswith("_src.lax")]


def made_by_derivative_rules(equations: Sequence[JaxprEqn]) -> Iterator[bool]:
    """For each equation of a differentiated jaxpr, whether it is an addition of a JVP rule.

    A rule calls functions of `lax` from inside JAX's interpreter. Where JAX differentiates a jaxpr,
    all that comes of one equation shares its traceback instead, and the operation comes first.
    """
    seen: set[int] = set()
    for equation in equations:
        own = itertools.takewhile(lambda frame: frame.is_jaxs, frames_of(equation))
        outer = itertools.dropwhile(lambda frame: not frame.jax_module.startswith("_src.lax"), own)
        callers = ((frame.jax_module, frame.code.co_name) for frame in outer)
        traceback = equation.source_info.traceback
        yield id(traceback) in seen or ("_src.interpreters.ad", "process_primitive") in callers
        if traceback and equation.primitive.name not in _PREPARE_OPERANDS:
            seen.add(id(traceback))


def is_from(equation: JaxprEqn, functions: set[str]) -> bool:
    """Whether it is a call of one of these functions of JAX's, or lies inside one."""
    names = [f.code.co_name for f in frames_of(equation) if f.is_jaxs]
    names += [equation.params["name"]] if jax_module_of(equation) else []
    return any(name.lstrip("_") in functions for name in names)


def is_explicit_bitcast(equation: JaxprEqn) -> bool:
    """And not one in a function that JAX has inlined, such as `signbit`."""
    name = "bitcast_convert_type"
    return equation.primitive.name == name and any(
        f.code.co_name == name for f in frames_of(equation)
    )


def einsum_call_of(equation: JaxprEqn) -> Hashable | None:
    """What the equations of one call of `jnp.einsum` or `multi_dot` from outside JAX share.

    JAX inlines them all with one traceback object. Another call at that line gets another.
    """
    frames = [frame for frame in frames_of(equation) if frame.file != contextlib.__file__]
    own = list(itertools.takewhile(lambda frame: frame.is_jaxs, frames))
    names = [f.code.co_name for f in own if f.jax_module.startswith(("_src.numpy", "_src.scipy"))]
    is_in_a_drop_in = any(f.is_in_a_drop_in for f in frames[len(own) :][:1])
    if names[-1:] not in (["einsum"], ["multi_dot"]) or is_in_a_drop_in:
        return None
    return id(equation.source_info.traceback), equation.source_info.name_stack


def passes_constants_on(frame: Frame) -> bool:
    """Whether this code of JAX's has next to none of its own, so any that it traces were handed in.

    That holds for `jax.numpy`, `jax.lax`, and transformations such as `jit` and `custom_jvp`.
    """
    module = frame.jax_module
    return module.rpartition(".")[0] == "_src" or module.startswith(_ELEMENTARY)


def is_inner_working(frame: Frame) -> bool:
    """Whether it is JAX's, and no function that a user would know by name, or only an operator."""
    module = frame.jax_module
    return frame.is_jaxs and (module.startswith(_OPERATORS) or not module.startswith(_FUNCTIONS))


def is_from_a_library(primitive: Any) -> bool:
    """And not from JAX or safenum."""
    code = getattr(primitive.impl, "func", primitive.impl)
    return getattr(code, "__module__", "").partition(".")[0] not in ("jax", "safenum")


def raises_for_equinox(equation: JaxprEqn) -> bool:
    """Whether it is a callback of `equinox.error_if`."""
    function = getattr(equation.params.get("callback"), "callback_func", None)
    return getattr(function, "__module__", "") == "equinox._errors"
