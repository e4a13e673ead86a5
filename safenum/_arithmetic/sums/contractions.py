"""Laying out a `dot_general` as rows for a matrix product, or as terms for a sum."""

from __future__ import annotations

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn

from safenum._compat import tuning
from safenum._compat.jaxprs import all_avals

_MATMUL_ORDER = ("batch", "free 0", "summed", "free 1")
OF_ROWS = ((2,), (2,)), ((0,), (0,))  # a[batch, i, k] with b[batch, j, k], over k


def plain_dot(a: jax.Array, b: jax.Array, dimension_numbers: Any = OF_ROWS) -> jax.Array:
    """The backend's product, in the full precision of its operands."""
    return lax.dot_general(a, b, dimension_numbers, lax.Precision.HIGHEST)


def grouped(x: jax.Array, *groups: Any) -> jax.Array:
    """With one axis for each group of axes."""
    shape = [math.prod(x.shape[axis] for axis in axes) for axes in groups]
    return x.transpose([axis for axes in groups for axis in axes]).reshape(shape)


def next_marked(marks: jax.Array, after: Any = -1) -> jax.Array:
    """For each row of marks[batch, i, j], the first j after that one, or else the row's length."""
    columns = lax.broadcasted_iota(np.int32, marks.shape, 2)
    return jnp.where(marks & (columns > after), columns, marks.shape[2]).min(2, keepdims=True)


def is_short(shape: tuple[Any, ...], axes: tuple[int, ...]) -> bool:
    """Whether a sum along these axes is faster as elementwise work on slices."""
    return (
        len(axes) == 1
        and isinstance(n := shape[axes[0]], int)
        and 0 < n <= tuning.MOST_TERMS_AS_SLICES
    )


def sliced(axis: int, i: int, operands: Any) -> Any:
    """A pytree of arrays that broadcast, at one place along an axis."""

    def one(x: jax.Array) -> jax.Array:
        return lax.index_in_dim(x, min(i, x.shape[axis] - 1), axis, False) if x.ndim else x

    return jax.tree.map(one, operands)


class Layout:
    """Side 0 is the left operand, and side 1 the right one."""

    def __init__(self, equation: JaxprEqn) -> None:
        avals = all_avals(equation)
        *self.shapes, self.result_shape = (aval.shape for aval in avals)
        contracted, batched = equation.params["dimension_numbers"]
        self.groups = [
            (b, [i for i in range(len(shape)) if i not in (*b, *c)], c)
            for shape, b, c in zip(self.shapes, batched, contracted, strict=True)
        ]
        sizes = [math.prod(shape) for shape in (*self.shapes, self.result_shape)]
        batch, m, k = self.row_shape(0)
        n, self.k = self.row_shape(1)[1], k
        is_static = all(isinstance(size, int) for size in (batch, m, n, k))
        self._terms = batch * m * n * k / max(sum(sizes), 1) if is_static else math.inf
        self._terms = 0 if 1 in (m, n, k) else self._terms
        # The terms keep the larger operand's order of axes, which is its order in memory.
        larger = int(sizes[1] > sizes[0]) if is_static else int(m == 1)
        own, other = self._labels(larger), self._labels(1 - larger)
        self.labels = [label for label in other if label not in own] + own
        if is_static and k <= tuning.MOST_TERMS_AS_SLICES and m * n > 1:
            self.labels.sort(key=lambda label: (_MATMUL_ORDER.index(label[0]), label[1]))
        self.summed = tuple(i for i, label in enumerate(self.labels) if label[0] == "summed")

    def is_thin(self, most_terms: float = tuning.THIN) -> bool:
        """Whether it has so few terms for each element that reading and writing take longer."""
        return self._terms <= most_terms

    @classmethod
    def of(cls, a: jax.Array, b: jax.Array, dimension_numbers: Any) -> Layout:
        program = jax.make_jaxpr(lambda a, b: lax.dot_general(a, b, dimension_numbers))(a, b)
        return cls(program.eqns[-1])

    def row_shape(self, side: int) -> list[Any]:
        return [math.prod(self.shapes[side][i] for i in axes) for axes in self.groups[side]]

    def _labels(self, side: int) -> list[tuple[str, int]]:
        kinds = zip(("batch", f"free {side}", "summed"), self.groups[side], strict=True)
        labels = {axis: (kind, i) for kind, axes in kinds for i, axis in enumerate(axes)}
        return [labels[axis] for axis in range(len(labels))]

    def as_rows(self, side: int, x: jax.Array, summed_axis: int = 2) -> jax.Array:
        """x[batch, row, k], or else x[batch, k, row]."""
        return grouped(x, *(self.groups[side][i] for i in (0, 3 - summed_axis, summed_axis)))

    def summed_axis(self, side: int) -> int:
        """The one for `as_rows` that leaves the right operand's last axis last.

        The CPU's product is several times slower with a left operand that is transposed.
        """
        return 1 if side and len(self.shapes[1]) - 1 in self.groups[1][1] else 2

    def as_factor(self, side: int, x: jax.Array) -> jax.Array:
        """Shaped to broadcast against the other side, into terms to add along `summed`."""
        places = [self.labels.index(label) for label in self._labels(side)]
        x = x.transpose(sorted(range(x.ndim), key=places.__getitem__))
        return lax.expand_dims(x, [i for i in range(len(self.labels)) if i not in places])

    def as_result(self, sums: jax.Array) -> jax.Array:
        """The sums of those terms, with their axes in the result's order."""
        kept = [label for label in self.labels if label[0] != "summed"]
        return sums.transpose([kept.index(label) for label in sorted(kept)])
