"""How far each result is from the reference, and whether the reference is good enough to tell."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np


class HostArray(NamedTuple):
    """An array on the host, as doubles. `low` is None unless they are pairs."""

    high: Any
    low: Any = None

    @classmethod
    def of(cls, x: Any) -> HostArray:
        x = np.asarray(x)
        return cls(x.astype(complex if x.dtype.kind == "c" else float))


def roundoff(dtype: Any) -> float:
    """An integer must be exact."""
    return float(jnp.finfo(dtype if jnp.issubdtype(dtype, jnp.inexact) else float).eps) / 2


def norm(x: np.ndarray) -> float:
    """Of the finite elements. It neither overflows nor underflows."""
    sizes = abs(x[np.isfinite(x)])
    largest = float(sizes.max(initial=0))
    return largest and largest * float(np.linalg.norm(sizes / largest))


def distance(x: HostArray, y: HostArray) -> float:
    """It is infinite unless they have the same infinities and NaNs."""
    is_finite = np.isfinite(x.high) & np.isfinite(y.high)
    if not np.array_equal(x.high[~is_finite], y.high[~is_finite], equal_nan=True):
        return math.inf
    return norm(_difference(x, y))


def _difference(x: HostArray, y: HostArray) -> np.ndarray:
    lows = [0 if z.low is None else np.nan_to_num(z.low) for z in (x, y)]
    return np.asarray((x.high - y.high) + (lows[0] - lows[1]))


def seed(x: HostArray, exact: HostArray, weight: float) -> np.ndarray:
    """The adjoint whose product with the error is `weight`. A NaN or an Inf is wholly wrong."""
    error = np.where(np.isfinite(x.high), _difference(x, exact), -exact.high)
    error = np.where(np.isfinite(error), error, 0)
    size = norm(error) or 1
    return np.asarray(np.conj(error) / size * min(weight / size, 1e300))


class Reference:
    """The shadow's results, and their doubts: how far its noise has moved each.

    `noisy` has the loudness and the results of each run with noise.
    """

    def __init__(
        self,
        results: list[HostArray],
        noisy: Sequence[tuple[float, list[HostArray] | None]],
        dtypes: Sequence[np.dtype],
    ) -> None:
        self.results, self.roundoffs = results, np.array(list(map(roundoff, dtypes)))
        self.doubts = np.max([self._distances(each, results) / k for k, each in noisy], 0)
        self.is_float = np.array([jnp.issubdtype(dtype, jnp.inexact) for dtype in dtypes])
        self.sizes = np.array([norm(y.high) for y in results])
        # Below the normal numbers, an error counts against the least of them.
        least = [jnp.finfo(t).tiny if jnp.issubdtype(t, jnp.inexact) else 1 for t in dtypes]
        self.scales = np.maximum(self.sizes, list(map(float, least)))
        self.holds = self.counts = np.ones(len(results), bool)  # `counts`: for `worst`
        self.vanishes = ~self.holds

    def judge(self, real: list[HostArray], fraction: float) -> None:
        """Settle where it holds: the doubt is far below the error, or that fraction of a roundoff.

        A result that is 0 but for noise is measured against the others.
        """
        errors = np.array(list(map(distance, real, self.results)))
        needed = np.maximum(
            np.minimum(errors, self.scales) / 8, fraction * self.roundoffs * self.scales
        )
        self.holds = self.doubts <= needed
        whole = math.hypot(*self.sizes[self.holds & self.is_float])
        self.vanishes = ~self.holds & (self.sizes <= 8 * self.doubts) & (8 * self.doubts < errors)
        self.vanishes &= self.doubts < self.roundoffs * whole / 256
        self.scales = np.where(self.vanishes, whole, self.scales)
        self.holds = self.counts = self.holds | self.vanishes

    @property
    def leads(self) -> np.ndarray:
        """The floats, if there are any. Beside them, an integer is often only a count of steps."""
        return self.is_float | ~self.is_float.any()

    def is_sharp(self) -> np.ndarray:
        """Where it is good enough to judge results that are right to a roundoff."""
        return self.holds & (self.doubts <= self.roundoffs * self.scales / 4)

    def errors(
        self, results: list[HostArray] | None, others: list[HostArray] | None = None
    ) -> np.ndarray:
        """The relative distance of each result from its own, or from the others."""
        return self._distances(results, others or self.results) / self.scales

    def left(self, results: list[HostArray] | None) -> np.ndarray:
        """The errors of a remedy, which may be the reference itself. None is below its doubt."""
        return np.maximum(self.errors(results), self.doubts / self.scales)

    def worst(self, results: list[HostArray] | None) -> float:
        """The greatest of those in roundoffs, among the results that count."""
        return float(np.max(self.left(results) / self.roundoffs, initial=0, where=self.counts))

    @staticmethod
    def _distances(results: list[HostArray] | None, others: list[HostArray]) -> np.ndarray:
        """A run that has failed is infinitely far off."""
        return np.array(
            list(map(distance, results, others)) if results else [math.inf] * len(others)
        )
