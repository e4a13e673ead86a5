"""`checkify.check` in a program that `checkify` cannot see into."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
from jax.experimental import checkify
from jax.extend.core import JaxprEqn

from safenum._compat.jaxprs import (
    Program,
    as_a_call,
    avals_of,
    bind_again,
    equations_in,
    map_equations,
    opened,
)


def has_checks(program: Program) -> bool:
    """The class of their effect is private, and is taken from an example."""
    effects = opened(program)[0].effects
    return bool(effects) and type(next(iter(_a_check().effects))) in map(type, effects)


def _a_check() -> JaxprEqn:
    return opened(jax.make_jaxpr(lambda x: checkify.check(x, ""))(True))[0].eqns[-1]


def needs_checkify(program: Program) -> bool:
    """Whether it has a `check`, and not only a `debug_check`, which does nothing elsewhere."""
    return any(is_a_check(e) and not e.params["debug"] for e in equations_in(program))


def is_a_check(equation: JaxprEqn) -> bool:
    return equation.primitive.name == "check"


def error_of(fun: Callable[..., Any], *operands: Any) -> Any:
    """The first check that fails, as a pytree of arrays."""
    return _checkified(partial(fun, *operands), checkify.user_checks)[0]


def without_checks(fun: Callable[..., Any], *operands: Any) -> Any:
    return _checkified(partial(fun, *operands), frozenset())[1]


def _checkified(fun: Callable[[], Any], errors: Any) -> tuple[Any, Any]:
    program, shapes = jax.make_jaxpr(fun, return_shape=True)()
    program = map_equations(_with_usual_codes, program, shared={})
    error, leaves = checkify.checkify(lambda: jax.core.eval_jaxpr(*opened(program)), errors)()
    return error, jax.tree.unflatten(jax.tree.structure(shapes), leaves)


def _with_usual_codes(equation: JaxprEqn) -> JaxprEqn:
    """Up to JAX 0.10, a check's number must be a default integer, and x64 may be on by now."""
    if not is_a_check(equation):
        return equation
    dtype, count = avals_of(_a_check().invars)[1].dtype, len(equation.effects)
    if avals_of(equation.invars)[count].dtype == dtype:
        return equation

    def again(*xs: Any) -> list[Any]:
        codes = (jax.lax.convert_element_type(x, dtype) for x in xs[count : 2 * count])
        return bind_again(equation, [*xs[:count], *codes, *xs[2 * count :]])

    return as_a_call(equation, jax.make_jaxpr(again)(*avals_of(equation.invars)))


def check_again(error: Any, debug: bool) -> None:
    """`checkify.check_error`, which has no public form for a `debug_check`."""
    program = map_equations(
        lambda e: e.replace(params={**e.params, "debug": debug}) if is_a_check(e) else e,
        jax.make_jaxpr(checkify.check_error)(error),
    )
    jax.core.eval_jaxpr(*opened(program), *jax.tree.leaves(error))


def has_side_effects(program: Program) -> bool:
    """To name the axis of a collective counts as an effect too, but is none."""
    return any(type(effect).__name__ != "NamedAxisEffect" for effect in opened(program)[0].effects)
