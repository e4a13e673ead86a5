"""The arithmetics with extra precision, for any kernel."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from safenum._guards.float64 import widest_float, x64_is_on
from safenum._guards.kernel import Kernel, with_parts
from safenum._guards.sharding import aval_of
from safenum._guards.wide import wide_p
from safenum._kernels.arithmetic import in_precision
from safenum._kernels.extended import elementary, shortcut
from safenum._kernels.extended.interpreter import ELEMENTWISE_RULES, Rule, interpret, lifted, parts
from safenum._kernels.extended.reduction_rules import Level, reduction_rules
from safenum._kernels.extended.spectral import transform_rule
from safenum._kernels.transforms.transform import Transform


@dataclass(frozen=True)
class Wider:
    """At least twice the result's precision, and no overflow or underflow on the way.

    That is float64 for narrower types, and otherwise extended numbers: of float64 words, or of
    float32 words on a platform that has no others. The "exact" level always uses them.
    """

    level: Level = "twice"

    def __call__(self, kernel: Kernel, operands: Sequence[jax.Array], dtype: np.dtype) -> jax.Array:
        types = [dtype, *(x.dtype for x in operands[kernel.verbatim :])]
        narrow = all(jnp.finfo(t).bits < 64 for t in types if jnp.issubdtype(t, jnp.inexact))
        if narrow and x64_is_on() and self.level != "exact":
            return in_precision(np.dtype(np.float64), kernel, operands, dtype)
        carefully = partial(self._run, self.rules(), kernel, operands, dtype)
        if self.level == "twice" and shortcut.applies(kernel, operands, dtype):
            rules = {**self.rules(), **shortcut.RULES}
            return shortcut.checked(self._run(rules, kernel, operands, dtype), carefully)
        return carefully()

    def rules(self) -> Mapping[str, Rule]:
        return {
            **ELEMENTWISE_RULES,
            **reduction_rules(self.level),
            "exp": lambda _, x: elementary.exp(x),
            "log": lambda _, x: elementary.log(x),
            wide_p.name: self._nested,
        }

    def _nested(self, equation: Any, *operands: Any) -> Any:
        kernel = equation.params["kernel"]
        if isinstance(kernel, Transform):
            return transform_rule(equation, *operands)
        jaxpr = jax.make_jaxpr(kernel)(*(atom.aval for atom in equation.invars))
        return interpret(jaxpr, operands, self.rules())

    def _run(
        self, rules: Mapping[str, Rule], kernel: Kernel, operands: Sequence[Any], dtype: np.dtype
    ) -> jax.Array:
        word = widest_float()
        verbatim, numbers = operands[: kernel.verbatim], operands[kernel.verbatim :]
        avals = [
            aval_of(x).update(dtype=with_parts(x.dtype, word), weak_type=False) for x in numbers
        ]
        jaxpr = jax.make_jaxpr(kernel)(*map(aval_of, verbatim), *avals)
        values = [lifted(x, word, self.level == "exact") for x in numbers]
        (result,) = interpret(jaxpr, [*verbatim, *values], rules)
        if dtype.kind != "c":
            return parts(result).real.rounded(dtype)
        return lax.complex(*(part.rounded(jnp.finfo(dtype).dtype) for part in parts(result)))
