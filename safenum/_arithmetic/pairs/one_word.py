"""Running doubles as single words, where there is no rule for pairs or none is wanted."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.extend.core import JaxprEqn

from safenum._arithmetic.native.arithmetic import AsWritten
from safenum._compat.jaxprs import Program, bind_again, map_programs, opened, traced_like
from safenum._tracing.dtypes import FLOAT64, is_double, with_parts
from safenum._tracing.walk import Walker


@dataclass(frozen=True)
class OneWord(AsWritten):
    """Each double in the type `word`."""

    word: np.dtype

    def type_for(self, dtype: Any) -> Any:
        """For a dtype, or the abstract values of a callback's results. Others stay."""
        if type(dtype) is tuple:
            return tuple(map(self.type_for, dtype))
        if isinstance(dtype, jax.core.ShapedArray):
            return dtype.update(dtype=self.type_for(dtype.dtype))
        is_type = isinstance(dtype, np.dtype)
        return with_parts(dtype, self.word) if is_type and is_double(dtype) else dtype

    def constant(self, value: Any, dtype: Any, user: JaxprEqn | None) -> jax.Array:
        if self.type_for(dtype) != dtype:
            value, dtype = np.asarray(value).astype(self.type_for(dtype)), self.type_for(dtype)
        return super().constant(value, dtype, user)

    def without_rule(self, _: Any, equation: JaxprEqn, operands: list[Any]) -> list[jax.Array]:
        def retraced(program: Program) -> Program:  # such as the combiner of a reduction
            avals = [self.type_for(variable.aval) for variable in opened(program)[0].invars]
            return traced_like(program, lambda *xs: Walker(self).run(program, xs), avals)

        is_same = self.word == FLOAT64 or equation.primitive.name in (
            "safenum_sealed",
            "pallas_call",
        )
        params = {} if is_same else map_programs(retraced, equation.params)
        with equation.ctx.manager:
            return bind_again(
                equation, operands, **{k: self.type_for(v) for k, v in params.items()}
            )
