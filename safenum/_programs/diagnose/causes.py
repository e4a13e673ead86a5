"""Where a NaN or an Inf in a result began. The run is the program's own, and has no shadow."""

from __future__ import annotations

import enum
import functools
import operator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn

from safenum._guards.debugging import is_float
from safenum._programs.diagnose.flows import Flows
from safenum._programs.diagnose.sites import Site, is_elementwise, is_whole, only_moves
from safenum._programs.diagnose.subject import Subject
from safenum._tracing.arithmetic import Arithmetic
from safenum._tracing.walk import Walker

_SOLVES = ("triangular_solve", "tridiagonal_solve", "lu")


class Origin(enum.IntEnum):
    """Where two meet, the later one in this list goes on."""

    NONE = 0
    INFINITE_INPUT = 1  # which may be a mask
    DOMAIN = 2
    POLE = 3
    OVERFLOW = 4
    NAN_INPUT = 5


class Cause(NamedTuple):
    origin: Any
    index: Any  # of the site or the input
    step: Any
    mask: Any  # the site of a `where` whose zero cotangent it has met, or -1


class _Value(NamedTuple):
    array: Any
    cause: jax.Array  # a `Cause` as an array
    mask: jax.Array  # the site of a `where` that its zeros come from, or -1


_NO_MASK: Any = np.int32(-1)
NO_CAUSE = Cause(Origin.NONE, 0, -1, -1)
_NO_CAUSE: Any = np.array(NO_CAUSE, np.int32)


def causes(subject: Subject) -> list[Cause]:
    """For each result that is measured."""

    def run(inputs: list[Any]) -> list[jax.Array]:
        tracking = _Tracking(subject, list(map(_of_input, range(len(inputs)), inputs)))
        results = subject.walk(tracking.flows.walker(tracking), tracking.inputs)
        return [_if_shown(y.array, y.cause) for y in results]

    return [Cause(*cause.tolist()) for cause in subject.compiled(subject.shadow, run)()]


def _of_input(index: int, x: Any) -> _Value:
    if not is_float(x):
        return _Value(x, _NO_CAUSE, _NO_MASK)
    origin = jnp.where(jnp.isnan(x).any(), Origin.NAN_INPUT, Origin.INFINITE_INPUT)
    return _Value(x, _if_shown(x, jnp.array(Cause(origin, index, -1, -1), np.int32)), _NO_MASK)


def _if_shown(x: jax.Array, cause: jax.Array) -> jax.Array:
    return jnp.where(jnp.isfinite(x).all(), _NO_CAUSE, cause)


def _graver(a: jax.Array, b: jax.Array) -> jax.Array:
    return jnp.where(b[0] > a[0], b, a)


class _Flows(Flows):
    def scan(self, walker: Any, step: Any, start: Any, rows: Any, length: int, *rest: Any) -> Any:
        """A slice inherits its array's cause. A stack keeps the first of the most severe ones."""

        def stacked(y: _Value) -> _Value:
            causes = jnp.vstack([y.cause[::-1] if rest[0] else y.cause, _NO_CAUSE])
            return _Value(y.array, causes[causes[:, 0].argmax()], y.mask.max(initial=_NO_MASK))

        rows = [_Value(x.array, *(lax.broadcast(n, (length,)) for n in x[1:])) for x in rows]
        state, outputs = super().scan(walker, step, start, rows, length, *rest)
        return state, list(map(stacked, outputs))


class _Tracking(Arithmetic[_Value]):
    """Each array as written, with the cause of whatever in it is not finite."""

    def __init__(self, subject: Subject, inputs: list[_Value]) -> None:
        self.subject, self.inputs, self.flows = subject, inputs, _Flows(subject.sites)
        self.tables = subject.tables(inputs)

    def round(self, x: _Value, dtype: Any) -> jax.Array:
        return x.array.astype(dtype)

    def constant(self, value: Any, dtype: Any, user: JaxprEqn | None) -> _Value:
        if id(value) in self.tables:
            return self.tables[id(value)]
        return _Value(self.subject.as_written(value, dtype), _NO_CAUSE, _NO_MASK)

    def is_whole(self, equation: JaxprEqn) -> bool:
        return is_whole(equation)

    def without_rule(
        self, walker: Walker[_Value], equation: JaxprEqn, operands: list[_Value]
    ) -> list[_Value]:
        if not equation.outvars:  # a callback, which has fired already
            return []
        results = self.subject.shadow.narrow(equation, [x.array for x in operands])
        site = self.subject.sites.at(walker, equation)
        floats = [x for x in operands if is_float(x.array)]
        cause = functools.reduce(_graver, (x.cause for x in floats), _NO_CAUSE)
        mask = functools.reduce(jnp.maximum, (x.mask for x in floats), _NO_MASK)
        if site is not None and site.name == "select_n" and site.is_backward:
            mask = np.int32(site.index)

        def tracked(y: Any) -> _Value:
            if site is None or not is_float(y):
                return _Value(y, cause if is_float(y) else _NO_CAUSE, _NO_MASK)
            if "update" in site.name or site.name == "scatter":  # or each step would read all of it
                return _Value(y, cause, mask)
            found = self._cause(site, floats, y, jnp.asarray(cause))
            return _Value(y, _if_shown(y, found), jnp.where((y == 0).any(), mask, _NO_MASK))

        return list(map(tracked, results))

    def _cause(self, site: Site, operands: list[_Value], y: jax.Array, cause: Any) -> jax.Array:
        def anywhere(test: Any) -> Any:
            """Of each element of `y`: whether the test holds for an operand that it is made of."""
            each = (test(x) if is_elementwise(site.equation) else test(x).any() for x in operands)
            return functools.reduce(operator.or_, each, np.False_)

        is_broken = ~jnp.isfinite(y)
        is_new = jnp.isnan(y) | (is_broken & ~anywhere(lambda x: ~jnp.isfinite(x.array)))
        if only_moves(site.equation):
            is_new = jnp.isnan(y)
        at_a_pole = site.name in _SOLVES or (
            is_elementwise(site.equation)
            and (is_new & anywhere(lambda x: (x.array == 0) | (abs(x.array) == 1))).any()
        )
        has_inf = (is_new & jnp.isinf(y)).any()
        is_zero_by_zero = (is_new & anywhere(lambda x: x.array == 0)).any() & at_a_pole
        origin = jnp.where(
            has_inf,
            jnp.where(at_a_pole, Origin.POLE, Origin.OVERFLOW),
            jnp.where(is_zero_by_zero, Origin.POLE, Origin.DOMAIN),
        )
        own = jnp.array(Cause(origin, site.index, self.flows.step, -1), np.int32)
        cause = jnp.where(is_new.any() & (cause[0] == Origin.NONE), own, cause)
        is_masked = anywhere(lambda x: (x.array == 0) & (x.mask >= 0))
        if only_moves(site.equation) or not site.is_backward:
            return cause
        mask = functools.reduce(jnp.maximum, (x.mask for x in operands), _NO_MASK)
        return jnp.where(
            (is_masked | ~is_broken).all() & (cause[3] < 0), cause.at[3].set(mask), cause
        )
