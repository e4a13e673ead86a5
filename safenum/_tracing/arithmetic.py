"""What the walker needs to know of a way to compute."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import jax
import jax.numpy as jnp
from jax.extend.core import JaxprEqn

if TYPE_CHECKING:
    from safenum._tracing.walk import Walker

V = TypeVar("V")

# From an equation and its operands to its result, or to a list of several.
Rule = Callable[..., Any]


def in_context(rule: Rule, equation: JaxprEqn, *operands: Any) -> Any:
    with equation.ctx.manager:  # which holds its mesh
        return rule(equation, *operands)


class Arithmetic(Generic[V]):
    """How an array is lifted to a `V`, how that is rounded back, and a rule for each primitive.

    A `V` that is to pass through a compiled loop or branch must be a pytree of arrays.
    """

    rules: Mapping[str, Rule] = MappingProxyType({})
    unroll: int | None = None  # the steps in one turn of a loop, if not the program's own number

    def lift(self, x: jax.Array) -> V:
        raise NotImplementedError

    def round(self, x: V, dtype: Any) -> jax.Array:
        raise NotImplementedError

    def constant(self, value: Any, dtype: Any, user: JaxprEqn | None) -> V:
        """A constant of the program, for the equation that uses it. A result has no user."""
        return self.lift(jnp.asarray(value, dtype))

    def rule_for(self, equation: JaxprEqn) -> Rule | None:
        return self.rules.get(equation.primitive.name)

    def without_rule(self, walker: Walker[V], equation: JaxprEqn, operands: list[V]) -> Sequence[V]:
        """The one fallback. An arithmetic that treats all operations alike needs nothing else."""
        raise NotImplementedError(
            f"{type(self).__name__} has no rule for JAX's {equation.primitive.name!r} operation."
        )

    def is_whole(self, equation: JaxprEqn) -> bool:
        """Whether a call, loop or branch counts as one operation, and is not entered."""
        return False

    def kept(self, variable: Any, x: V) -> V:
        """What the variable is to hold, for an equation's result `x`."""
        return x

    def carried(self, x: V) -> V:
        """`x` in the one form that all steps of a loop, or all branches, can agree on."""
        return x

    def stepped(self, values: list[V]) -> list[V]:
        """What a step of a loop gives, once each value is `carried`."""
        return values
