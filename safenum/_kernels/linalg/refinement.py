"""Iterative refinement around an accurate residual.

Each step multiplies the error by about u times the condition number: Higham, "Accuracy and
stability of numerical algorithms" (2002), chapter 12.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from safenum._arithmetic import levels
from safenum._compat.sharding import zeros_like
from safenum._tracing.kernel import Formula
from safenum._tracing.primitive import Level, evaluate

Residual = Callable[..., Array]  # of (a, x, *terms): the sum of the terms, less a x

MOST_COLUMNS = 4  # beyond that, a residual in twice the precision costs more than the solve
_MOST_STEPS = 100  # enough for the slowest rate that does not count as stalled
_CONVERGED = 2.0**-10
_PIECE = 64


class Goal(NamedTuple):
    """What the caller asked for: a level of residuals, and this many bits to a real part."""

    residuals: Level
    bits: int

    @property
    def always_refines(self) -> bool:
        return self.residuals is levels.SLICES

    def has_spare_bits(self, dtype: np.dtype) -> bool:
        return jnp.finfo(dtype).bits > max(self.bits, 32)

    def is_near_the_noise(self, dtype: np.dtype) -> bool:
        """Whether the limit on the condition is within a few digits of the working precision."""
        is_tight = self.always_refines or jnp.finfo(dtype).bits == 32
        return is_tight and not self.has_spare_bits(dtype)

    def refinement(self, dtype: np.dtype, columns: int) -> Refinement:
        if self.always_refines:
            return Refinement(levels.SLICES, is_tight=self.is_near_the_noise(dtype))
        if self.has_spare_bits(dtype) or self.residuals is levels.WORKING:
            return Refinement(None)
        is_thin = isinstance(columns, int) and columns <= MOST_COLUMNS
        if is_thin:
            return Refinement(levels.TWICE, is_tight=self.is_near_the_noise(dtype))
        return Refinement(levels.SLICES, levels.EXTRA_BITS)


class _State(NamedTuple):
    """All but the first two fields have an entry for each column."""

    steps: Array | int
    x: Array
    correction: Array  # the size of the last one
    change: Array  # that size, relative to x
    earlier: Array  # the change of the step before
    is_open: Array


class Refinement(NamedTuple):
    """The arithmetic of the residuals, if any are needed, and a cheaper one to try first."""

    level: Level | None
    cheaper: Level | None = None
    is_tight: bool = False  # whether the bound needs all of the residuals' bits

    def solution(
        self,
        inverse: Callable[[Array], Array],
        residual: Callable[[Residual, Array], Array],
        b: Array,
        change_of: Callable[[Array, Array], Array] | None = None,
        first: Array | None = None,
    ) -> Array:
        """Steps go on until each column has converged or stalled.

        A column that does not converge stays as in `first`, by default `inverse(b)`.
        `change_of(dx, x)` measures a correction for each column, by default by `relative_size`.
        """
        first = inverse(b) if first is None else first
        if self.level is None:
            return first
        eps = float(jnp.finfo(b.dtype).eps)

        def step(level: Level, tolerance: Array | float, state: _State) -> _State:
            dx = inverse(residual(partial(_residual_in, level, self.is_tight), state.x))
            x = state.x + dx
            change = (change_of or relative_size)(dx, x)
            # Over two steps, since least squares can lose ground in one.
            is_open = state.is_open & (change > tolerance) & (change < state.earlier / 2)
            return _State(state.steps + 1, x, _size(dx), change, state.change, is_open)

        unknown = zeros_like(_size(first)) + jnp.inf
        state = _State(0, first, unknown, unknown, unknown, unknown > 0)
        if self.cheaper is not None:
            state = step(self.cheaper, _settled_by_one_step(b.shape[0], eps), state)
        state = lax.while_loop(
            lambda state: state.is_open.any() & (state.steps < _MOST_STEPS),
            partial(step, self.level, eps),
            state,
        )
        return jnp.where(state.correction < _CONVERGED * _size(state.x), state.x, first)


def _settled_by_one_step(rows: int, eps: float) -> Array:
    """The largest relative correction that leaves no error worth a second step.

    What is left is its square, and the share of it that the cheaper residual missed: about 2^-19.
    The allowance grows with the rows, as the error of a well-conditioned system does.
    """
    return jnp.minimum(32 * eps * jnp.asarray(rows), min(2**15 * eps, eps**0.5 / 32))


def _size(z: Array) -> Array:
    return jnp.abs(z).max(0, initial=0)


def relative_size(part: Array, *wholes: Array) -> Array:
    """For each column, the largest entry of `part` over that of the `wholes`."""
    whole = reduce(jnp.maximum, map(_size, wholes))
    return _size(part) / jnp.maximum(whole, jnp.finfo(part.dtype).tiny)


def _residual_in(level: Level, is_tight: bool, a: Array, x: Array, *terms: Array) -> Array:
    kernel = Formula(_residual, is_tight=is_tight)
    return evaluate(kernel, a, x, *terms, level=level, dtype=x.dtype)


def _residual(a: Array, x: Array, first: Array, *others: Array, is_tight: bool) -> Array:
    return sum(others, first) - (in_pieces(a, x) if is_tight else a @ x)


def is_long(x: Array) -> bool:
    """Whether it has few columns, and so many rows that a sum over them loses digits."""
    rows, columns = (n if isinstance(n, int) else 0 for n in x.shape)
    return rows > _PIECE**2 and 0 < columns <= MOST_COLUMNS


def in_pieces(a: Array, x: Array) -> Array:
    """a x, by a tree of short sums if `x` is long."""
    if not is_long(x):
        return a @ x

    def pieces(y: Array) -> Array:
        *others, n = y.shape
        y = jnp.pad(y, [*[(0, 0)] * len(others), (0, -n % _PIECE)])
        return y.reshape(*others, -(-n // _PIECE), _PIECE)

    sums = (pieces(a)[:, None] * pieces(x.T)).sum(3)
    while sums.shape[2] > _PIECE:
        sums = pieces(sums).sum(3)
    return sums.sum(2)
