"""One row of the report: a computation done both ways, and how to score it."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from safenum import testing
from safenum._compat.x64 import x64


@dataclass(frozen=True)
class Measure:
    """An error, so lower is better."""

    unit: str
    of: Callable[[Any, Any], float]


MAX_ULP = Measure("ulp", lambda actual, exact: testing.ulp_error(actual, exact).max())
MISROUNDED = Measure("% misrounded", lambda a, e: 100 - 100 * testing.correctly_rounded_share(a, e))
NORMWISE = Measure("normwise", lambda a, e: np.max(testing.normwise_error(a, e, axis=-1)))
WRONG = Measure("wrong", lambda a, e: float(np.count_nonzero(testing.ulp_error(a, e))))


@dataclass(frozen=True)
class Check:
    """`stock` and `ours` run under `jit` on `operands`; `exact` runs on the host."""

    name: str
    measure: Measure
    bound: float
    operands: tuple[Any, ...]
    exact: Callable[..., Any]
    stock: Callable[..., Any] | None
    ours: Callable[..., Any]
    x64: bool = False
    jit: bool = True


@dataclass(frozen=True)
class Result:
    """`stock` is None where JAX has no such function or refuses the input."""

    family: str
    name: str
    unit: str
    bound: float
    stock: float | None
    safenum: float
    failure: str | None = None

    @property
    def passed(self) -> bool:
        return self.safenum <= self.bound

    @property
    def stock_affected(self) -> bool | None:
        return None if self.stock is None else not self.stock <= self.bound


def run(family: str, check: Check) -> Result:
    """An exception is a finding to report, so it does not end the run."""
    exact = check.exact(*check.operands)

    def score(fun: Callable[..., Any]) -> tuple[float, str | None]:
        try:
            with x64(check.x64):
                actual = np.asarray((jax.jit(fun) if check.jit else fun)(*check.operands))
        except Exception as error:
            return math.inf, f"{type(error).__name__}: {error}".splitlines()[0]
        return float(check.measure.of(actual, exact)), None

    stock, refusal = score(check.stock) if check.stock else (None, None)
    ours = score(check.ours)
    return Result(
        family, check.name, check.measure.unit, check.bound, None if refusal else stock, *ours
    )
