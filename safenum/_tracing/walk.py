"""The one evaluator of jaxprs. It knows calls and control flow, and no kind of number."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Generic, NamedTuple

from jax.extend import source_info_util
from jax.extend.core import Jaxpr, JaxprEqn, Literal
from jax.lax import with_sharding_constraint

from safenum._compat.jaxprs import Program, called_program, inner_programs, is_ref, opened, trace
from safenum._compat.sharding import as_a_constraint
from safenum._compat.source import own_tracebacks
from safenum._tracing.arithmetic import Arithmetic, V
from safenum._tracing.control_flow import FLOWS, Flow


class _Constant(NamedTuple):
    """One of a program's constants. The arithmetic lifts it anew for each use."""

    value: Any


@dataclass(frozen=True)
class Walker(Generic[V]):
    """Runs a program in an arithmetic. What a rule traces keeps the source line of its equation.

    `callers` are the equations that it is inside, innermost first.
    """

    arithmetic: Arithmetic[V]
    flows: Mapping[str, Flow] = field(default_factory=lambda: FLOWS)
    callers: tuple[JaxprEqn, ...] = ()

    def run(self, program: Program, operands: Sequence[V]) -> list[V]:
        jaxpr, constants = opened(program)
        inputs = *map(_Constant, constants), *operands
        values: dict[Any, Any] = dict(zip((*jaxpr.constvars, *jaxpr.invars), inputs, strict=True))

        def read(atom: Any, user: JaxprEqn | None) -> V:
            x = _Constant(atom.val) if isinstance(atom, Literal) else values[atom]
            if not isinstance(x, _Constant):
                return x
            return self.arithmetic.constant(x.value, getattr(atom.aval, "dtype", None), user)

        for equation in needed(jaxpr):
            with source_info_util.user_context(equation.source_info.traceback):
                results = self.equation(equation, [read(x, equation) for x in equation.invars])
                for variable, y in zip(equation.outvars, results, strict=True):
                    values[variable] = self.arithmetic.kept(variable, y)
        return [read(atom, None) for atom in jaxpr.outvars]

    def equation(self, equation: JaxprEqn, operands: list[V]) -> Sequence[V]:
        program = called_program(equation)
        flow = self.flows.get(equation.primitive.name)
        if (program is None and flow is None) or self.arithmetic.is_whole(equation):
            if (rule := self.arithmetic.rule_for(equation)) is None:
                return self.arithmetic.without_rule(self, equation, operands)
            return results if type(results := rule(equation, *operands)) is list else [results]
        if flow is None:
            inside = self.inside(equation)
            results = inside.run(program, inside.placed("in_shardings", equation.invars, operands))
            return inside.placed("out_shardings", equation.outvars, results)
        with equation.ctx.manager:  # which holds its mesh
            return flow(self.inside(equation), equation, operands)

    def placed(self, parameter: str, atoms: Sequence[Any], values: list[V]) -> list[V]:
        """Sharded as the call that it is inside asks, since that call is inlined."""
        call, values = self.callers[0], list(values)
        for i, sharding in enumerate(map(as_a_constraint, call.params.get(parameter, ()))):
            if sharding is not None:
                with call.ctx.manager:
                    constrain = partial(with_sharding_constraint, shardings=sharding)
                    (values[i],) = self.run(trace(constrain, atoms[i].aval), [values[i]])
        return values

    def inside(self, equation: JaxprEqn) -> Walker[V]:
        return replace(self, callers=(equation, *self.callers))


def operations(program: Program) -> Iterator[JaxprEqn]:
    """The equations that a walker meets, with calls inlined."""
    for equation in needed(opened(program)[0]):
        inner = called_program(equation)
        yield from [equation] if inner is None else operations(inner)


def programs_in(
    program: Program, is_closed: Callable[[JaxprEqn], bool] = lambda _: False
) -> Iterator[Program]:
    """The program, and those that it holds at any depth, but for those of closed equations."""
    yield program
    for equation in opened(program)[0].eqns:
        for inner in () if is_closed(equation) else inner_programs(equation):
            yield from programs_in(inner, is_closed)


def implementation(equation: JaxprEqn) -> Program | None:
    """What the operation does when it runs eagerly, if that is written in other operations."""
    code = partial(equation.primitive.impl, **equation.params)
    try:
        with own_tracebacks():
            program = trace(code, *(atom.aval for atom in equation.invars))
    except Exception:  # one that cannot run eagerly says so in its own way
        return None
    return None if any(e.primitive is equation.primitive for e in operations(program)) else program


def needed(jaxpr: Jaxpr) -> list[JaxprEqn]:
    """The equations that a result or an effect depends on. A derivative leaves many others."""
    used, found = set(map(id, jaxpr.outvars)), []
    for equation in reversed(jaxpr.eqns):
        # Under `jax_scan3` a loop writes to a Ref, and declares no effect.
        acts = equation.effects or any(is_ref(atom.aval) for atom in equation.invars)
        if acts or any(id(variable) in used for variable in equation.outvars):
            used.update(map(id, equation.invars))
            found.append(equation)
    return found[::-1]
