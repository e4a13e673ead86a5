"""Constants made on the host, to about 104 bits."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Iterable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from safenum._compat.context import setting
from safenum._numbers.pair import Pair
from safenum._numbers.products import product_error


@functools.partial(jax.tree_util.register_dataclass, data_fields=["hi", "lo"], meta_fields=[])
@dataclass(frozen=True)
class Table:
    """Real numbers as unevaluated sums of two doubles, `hi` the nearest double."""

    hi: np.ndarray
    lo: np.ndarray

    @classmethod
    def exactly(cls, values: ArrayLike) -> Table:
        hi = np.asarray(values, np.float64)
        return cls(hi, np.zeros_like(hi))

    @classmethod
    def of(cls, values: Iterable[Any]) -> Table:
        """From numbers of `precise()`, or fractions."""
        words = [(hi := float(v), float(v - type(v)(hi))) for v in values]
        return cls(*np.array(words).T)

    @classmethod
    def square_roots(cls, squares: Iterable[Fraction | int]) -> Table:
        return cls.of(square_root(square) for square in squares)

    def constant(self, dtype: np.dtype) -> Any:
        """For a program in plain floats."""
        hi = self.hi.astype(dtype)
        return jax.numpy.asarray(hi) + self.lo.astype(dtype) if is_for_pairs() else hi

    def pair(self, dtype: np.dtype) -> Pair:
        hi = self.hi.astype(dtype)
        lo = ((self.hi - hi) + self.lo).astype(dtype)
        return Pair(hi, lo if lo.any() else None).map(jax.numpy.asarray)

    def __getitem__(self, index: Any) -> Table:
        return Table(self.hi[index], self.lo[index])

    def __neg__(self) -> Table:
        return Table(-self.hi, -self.lo)

    def __add__(self, other: Table) -> Table:
        s = self.hi + other.hi
        t = s - self.hi
        return _normalised(s, ((self.hi - (s - t)) + (other.hi - t)) + (self.lo + other.lo))

    def __mul__(self, other: Table) -> Table:
        error = product_error(self.hi, other.hi, p := self.hi * other.hi)
        return _normalised(p, error + (self.hi * other.lo + self.lo * other.hi))


_walked_in_pairs: ContextVar[bool] = ContextVar("walked_in_pairs", default=False)
is_for_pairs = _walked_in_pairs.get


def for_pairs(enabled: bool = True) -> AbstractContextManager[None]:
    """What is traced inside will be walked in pairs, so its constants are to keep both words."""
    return setting(_walked_in_pairs, enabled)


def _normalised(big: np.ndarray, small: np.ndarray) -> Table:
    hi = big + small
    return Table(hi, small - (hi - big))


@functools.cache
def precise() -> Any:
    """An mpmath context of 192 bits, apart from the user's. mpmath is imported on first use."""
    context = importlib.import_module("mpmath").mp.clone()
    context.prec = 192
    return context


def square_root(square: Fraction | int) -> Any:
    return precise().sqrt(precise().mpf(square.numerator) / square.denominator)
