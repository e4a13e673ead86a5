"""Finding the calls of `jax.scipy` that have a better formula, and putting that in their place.

Most of those functions leave no call in a jaxpr, only their operations. A traceback tells which
function those may be from. Its own trace, laid over them from the result backwards, finds the
arguments. Where the two differ, as after differentiation, the operations stay as they are.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.special
import jax.scipy.stats
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn, Literal

from safenum._arithmetic.special import rewritten
from safenum._arithmetic.special.harmonics import sph_harm_y
from safenum._arithmetic.special.rewritten import REWRITTEN
from safenum._compat.jaxprs import (
    Program,
    all_avals,
    any_promotion,
    as_a_call,
    avals_of,
    equations_in,
    opened,
    traced_body,
    with_fields,
)
from safenum._compat.origins import scipy_function_called, scipy_functions_around
from safenum._compat.source import site_of
from safenum._compat.x64 import x64, x64_is_on
from safenum._guards.debugging import is_float
from safenum._programs.kinds import must_match_narrow_result
from safenum._tracing.dtypes import holds_doubles
from safenum._tracing.walk import needed

_PROMOTIONS = ("broadcast_in_dim", "convert_element_type", "stage", "pvary")


def jaxs_function(name: str, library: Any = jax.scipy) -> Any:
    """Or that of another library with SciPy's layout. None if it lacks it."""
    if name == "kde.integrate_box_1d":  # of which only this part is at fault
        return lambda high, low: library.special.ndtr(high) - library.special.ndtr(low)
    module = library.stats if "." in name else library.special
    return functools.reduce(lambda x, part: getattr(x, part, None), name.split("."), module)


def calling(stand_in: Callable[..., Any], equation: JaxprEqn) -> JaxprEqn:
    """The equation as a call of `stand_in` on its operands. `trace` might drop custom rules."""
    with equation.ctx.manager, x64(_needs_x64(equation)), any_promotion():
        return as_a_call(equation, jax.make_jaxpr(stand_in)(*avals_of(equation.invars)))


def _needs_x64(equation: JaxprEqn) -> bool:
    return x64_is_on() or any(map(holds_doubles, all_avals(equation)))


def _names_around(equation: JaxprEqn) -> list[str]:
    """Those in `REWRITTEN` that it was traced in or is a call of, from the outermost."""
    return [name for name in scipy_functions_around(equation) if name in (*REWRITTEN, "sph_harm")]


def _outline(equation: JaxprEqn, is_shaped: bool) -> Any:
    """With shapes, it shows whether `vmap` has paired other axes than broadcasting would."""
    program = traced_body(equation)
    inside = equations_in(program) if program and is_shaped else ()
    moves: list[Any] = [e for e in inside if e.primitive.name in ("broadcast_in_dim", "transpose")]
    axes = [(e.params.get("broadcast_dimensions"), e.outvars[0].aval.shape) for e in moves]
    return (
        equation.primitive,
        program is None,  # as for a custom rule that `vmap` has wrapped
        len(equation.invars),
        len(equation.outvars),
        {x for x in axes if x[0] != ()},
    )


def _arguments(pattern: Program, last: JaxprEqn, own: list[JaxprEqn], is_shaped: bool) -> Any:
    """The atoms from which the `own` equations, up to `last`, follow the pattern, or None."""
    jaxpr = opened(pattern)[0]
    makers = {id(y): e for e in [*jaxpr.eqns, *own] for y in e.outvars}
    found: dict[int, Any] = dict.fromkeys(map(id, [*jaxpr.invars, *jaxpr.constvars]))

    def unpromoted(x: Any) -> Any:
        while (e := makers.get(id(x))) and e.primitive.name in _PROMOTIONS:
            axes = e.params.get("broadcast_dimensions", ())
            if axes != tuple(range(x.aval.ndim - len(axes), x.aval.ndim)):
                break
            x = e.invars[0]
        return x

    def same(x: Any, y: Any) -> bool:
        are_numbers = isinstance(x, Literal) and isinstance(y, Literal)
        return x is y or (are_numbers and np.allclose(x.val, y.val, 1e-6, 0, equal_nan=True))

    def fits(x: Any, y: Any) -> bool:
        x, y = unpromoted(x), unpromoted(y)
        if id(x) in found:
            found[id(x)] = y if found[id(x)] is None else found[id(x)]
            return same(found[id(x)], y)
        if not (a := makers.get(id(x))) or not (b := makers.get(id(y))):
            return same(x, y)
        found[id(x)] = y
        is_alike = _outline(a, is_shaped) == _outline(b, is_shaped)
        return is_alike and all(map(fits, a.invars, b.invars))

    if len(jaxpr.outvars) != len(last.outvars) or not all(map(fits, jaxpr.outvars, last.outvars)):
        return None
    return [found[id(x)] for x in jaxpr.invars]


@functools.lru_cache(256)
def _pattern(name: str, keys: tuple[str, ...], has_x64: bool, *types: Any) -> Program:
    with x64(has_x64), any_promotion():
        operands = (jax.ShapeDtypeStruct(*x) for x in types)
        return jax.make_jaxpr(_by_keys(jaxs_function(name), keys))(*operands)


def _by_keys(function: Callable[..., Any], keys: tuple[str, ...]) -> Callable[..., Any]:
    return lambda *xs: function(**dict(zip(keys, xs, strict=True))) if keys else function(*xs)


def _in_one_type(function: Callable[..., Any], like: Any, *xs: jax.Array) -> Any:
    """On operands with the shape and the sharding of the result, in at least 32 bits."""
    operands = [jnp.astype(x, jnp.promote_types(like.dtype, np.float32)) for x in xs]
    total = lax.stop_gradient(sum(operands[1:], operands[0]))
    # XLA moves a broadcast through a formula by one step a pass, and logs an error after 50.
    always = (total == total) | (total != total)
    results = function(*(jnp.where(always, x, total) for x in operands))
    return jax.tree.map(lambda y: y.astype(like.dtype), results)


def _as_our_harmonics(call: JaxprEqn) -> JaxprEqn | None:
    """JAX's takes vectors, and a highest degree that shows only in the shape of its table."""
    if scipy_function_called(call) != "sph_harm" or len(call.invars) != 4:
        return None
    *avals, like = avals_of([*call.invars, *call.outvars])
    gathers = (e for e in opened(traced_body(call))[0].eqns if e.primitive.name == "gather")
    n_max = avals_of(next(gathers).invars)[0].shape[-2] - 1
    stock = functools.partial(jaxs_function("sph_harm_y"), n_max=n_max)
    for rank in range(2, like.ndim + 1):
        stock = jax.vmap(stock, [0 if x.ndim >= rank else None for x in avals])

    def ours(n: Any, m: Any, theta: Any, phi: Any) -> jax.Array:  # JAX's clips the degree
        return sph_harm_y(jnp.minimum(n, n_max), m, theta, phi, None, n_max).astype(like.dtype)

    with x64(_needs_x64(call)), any_promotion(), contextlib.suppress(ValueError, TypeError):
        is_alike = _arguments(jax.make_jaxpr(stock)(*avals), call, [call], True)
        if is_alike and np.broadcast_shapes(*(x.shape for x in avals)) == like.shape:
            return calling(ours, call)
    return None  # `vmap` has put the axes in another order


def _as_ours(name: str, last: JaxprEqn, own: list[JaxprEqn]) -> JaxprEqn | None:
    like: Any = last.outvars[0].aval
    if name == "sph_harm":
        return _as_our_harmonics(last)
    if name == "bernoulli":  # which has no operand, and whose last step fills the table
        table = functools.partial(REWRITTEN[name], like.size, like.dtype)
        return calling(table, last.replace(invars=[])) if last.primitive.name == "scatter" else None
    parameters = inspect.signature(function := jaxs_function(name)).parameters.values()
    count = sum(p.kind != p.KEYWORD_ONLY for p in parameters)
    keys: Any = ()
    if hasattr(function, "lower"):  # it is compiled, and its operands go by their names
        if scipy_function_called(last) != function.__name__:
            return None
        atoms, keys = last.invars, opened(traced_body(last))[0].debug_info.arg_names
        if not keys or not {p.name for p in parameters}.issuperset(keys):
            return None
    else:
        scalars = _pattern(name, keys, _needs_x64(last), *[((), like.dtype)] * count)
        atoms = _arguments(scalars, last, own, False)
    if not atoms or any(x is None for x in atoms):
        return None
    avals = avals_of(atoms)
    if name.startswith("xlog") and all(map(is_float, avals)):
        return None
    pattern = _pattern(name, keys, _needs_x64(last), *((x.shape, like.dtype) for x in avals))
    if not _arguments(pattern, last, own, True):
        return None
    formula = functools.partial(_in_one_type, _by_keys(REWRITTEN[name], keys), like)
    return calling(formula, last.replace(invars=atoms))


def with_better_formulas(program: Program) -> Program:
    """For its own equations, and not those inside them. It is the same object if none changes."""
    equations, old = list(opened(program)[0].eqns), opened(program)[0].eqns
    names, replaced = list(map(_names_around, old)), set[int]()
    for i, last in reversed(list(enumerate(old))):
        for name in names[i] if last.primitive.name not in _PROMOTIONS else ():
            like: Any = last.outvars[0].aval
            is_ours = (site := site_of(last)) and site.file == rewritten.__file__
            kinds = "c" if name in ("wofz", "sph_harm") else "fV"
            if is_ours or like.dtype.kind not in kinds or must_match_narrow_result(last):
                break
            start = next((j for j in range(i, 0, -1) if name not in names[j - 1]), 0)
            own = old[start : i + 1]
            if (new := _as_ours(name, last, own)) is not None:
                equations[i] = new
                replaced.update(map(id, own))
                break
    if not replaced:
        return program
    dead = replaced - set(map(id, needed(opened(with_fields(program, eqns=equations))[0])))
    return with_fields(program, eqns=[e for e in equations if id(e) not in dead])
