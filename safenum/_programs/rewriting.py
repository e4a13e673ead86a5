"""Going through a program's constants and equations in order, and replacing some."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import source_info_util
from jax.extend.core import JaxprEqn, Literal

from safenum._compat.bytecode import calls_finfo
from safenum._compat.jaxprs import Program, map_equations, map_programs, opened, with_fields
from safenum._compat.origins import has_jaxs_own_derivative, is_from, passes_constants_on
from safenum._compat.source import Frame, frames_of, in_scope, scopes_of, transformations_of
from safenum._programs.kinds import FOR_CHECKS, keeps_its_thresholds, must_match_narrow_result

# JAX's compiled functions that hold a float of the caller's, such as a fill value.
_HAVE_STATIC_FLOATS = {"map_coordinates"}
_JAXS_RULE = "safenum_jaxs_rule"  # the name of a scope


class Place(NamedTuple):
    """Where something was traced. Both traces of a function have the same places."""

    site: Frame | None  # the innermost call from outside JAX
    is_callers: bool  # whether it comes from that call itself, and not from JAX's own algorithm
    has_own_limits: bool = True  # whether JAX's code there calls `finfo` itself
    is_transformed: bool = False  # of a group: whether it is batched or differentiated


class Rewriter:
    """A subclass overrides the hooks. They are called in the order of the program."""

    def constant(self, place: Place, value: Any, atom: Any) -> Any:
        """The atom to use for a float constant that is on the host."""
        return atom

    def integer(self, place: Place, value: Any, atom: Any) -> Any:
        """The same for a constant of integers."""
        return atom

    def array(self, place: Place, value: jax.Array, atom: Any) -> Any:
        """The same for one on a device. That is data, unless it was computed while tracing."""
        return atom

    def equation(self, place: Place, equation: JaxprEqn) -> Sequence[JaxprEqn]:
        return [equation]

    def group(self, place: Place, equation: JaxprEqn, constants: list[Any]) -> Sequence[JaxprEqn]:
        """An equation that is to come from the narrow trace, and so is not entered.

        `constants` has the value of each operand that is one, and otherwise None.
        """
        return [equation]

    def run(self, program: Program, around: Place = Place(None, True)) -> Program:  # noqa: B008
        jaxpr, constants = opened(program)
        held = dict(zip(map(id, jaxpr.constvars), constants, strict=False))

        def value_of(atom: Any) -> Any:
            return atom.val if isinstance(atom, Literal) else held.get(id(atom))

        def visited(place: Place, atom: Any) -> Any:
            if (value := value_of(atom)) is None or isinstance(value, jax.core.Tracer):
                return atom
            is_float = jnp.issubdtype(atom.aval.dtype, jnp.inexact)
            if not is_float and not jnp.issubdtype(atom.aval.dtype, jnp.integer):
                return atom
            if isinstance(value, jax.Array):
                return self.array(place, value, atom)
            return (self.constant if is_float else self.integer)(place, value, atom)

        def rewritten(e: JaxprEqn) -> Sequence[JaxprEqn]:
            if e.params.get("name") == FOR_CHECKS:  # an inner wrapper's, which need not pair
                return []
            place = _place_of(e) or Place(around.site, False, not is_from(e, _HAVE_STATIC_FLOATS))
            is_kept = must_match_narrow_result(e) and _is_in_both_traces(place, e)
            values = [None if isinstance(x, jax.Array) else x for x in map(value_of, e.invars)]
            if not is_kept:
                e = e.replace(invars=[visited(place, atom) for atom in e.invars])
            is_transformed = around.is_transformed or bool(transformations_of(e))
            if is_kept or (keeps_its_thresholds(e) and not _is_a_cast(e)):
                return self.group(Place(place.site, is_kept, True, is_transformed), e, values)
            inside = place._replace(is_transformed=is_transformed)
            params = map_programs(lambda inner: self.run(inner, inside), e.params)
            return self.equation(place, e.replace(params=params))

        equations = list(itertools.chain.from_iterable(map(rewritten, jaxpr.eqns)))
        results = [visited(around, y) for y in jaxpr.outvars]
        return with_fields(program, eqns=equations, outvars=results)


def literal(value: Any, aval: Any) -> Literal:
    """A constant of that type. It is a copy, since JAX caches a table's conversion by identity."""
    return Literal(np.array(value, aval.dtype), aval)


def cast_equation(aval: Any, dtype: Any) -> JaxprEqn:
    """A cast between new variables, which was traced at no place."""
    equation = opened(jax.make_jaxpr(lambda x: x.astype(dtype))(aval))[0].eqns[0]
    return equation.replace(source_info=source_info_util.new_source_info())


def with_jaxs_rules_marked(program: Program) -> Program:
    """What a custom rule traces gets the traceback of its call, and would pass for the caller's."""

    def marked(e: JaxprEqn) -> JaxprEqn:
        return in_scope(_JAXS_RULE, e) if has_jaxs_own_derivative(e) else e

    return map_equations(marked, program, shared={})


def _place_of(equation: JaxprEqn) -> Place | None:
    frames = frames_of(equation)
    depth = next((i for i, frame in enumerate(frames) if not frame.is_jaxs), None)
    if depth is None:
        return None
    if _JAXS_RULE in scopes_of(equation):
        return Place(frames[depth], False)
    has_own_limits = any(map(calls_finfo, frames[:depth]))
    return Place(frames[depth], passes_constants_on(frames[depth - 1]), has_own_limits)


def _is_a_cast(equation: JaxprEqn) -> bool:
    """Casts come and go with the types, so the traces need not agree on them."""
    is_cast = equation.primitive.name in ("convert_element_type", "device_put", "stage")
    aval: Any = equation.outvars[0].aval if is_cast else None
    return is_cast and (aval.dtype == np.bool_ or getattr(aval.dtype, "itemsize", 0) != 1)


def _is_in_both_traces(place: Place, equation: JaxprEqn) -> bool:
    """JAX's own algorithms read the bits of whichever type they get."""
    if equation.primitive.name == "bitcast_convert_type":
        return False
    return place.is_callers if equation.primitive.name == "nextafter" else not _is_a_cast(equation)
