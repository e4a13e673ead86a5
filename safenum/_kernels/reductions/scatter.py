"""Scattered sums, and the gathers whose transposes they are."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax

from safenum._tracing.kernel import Kernel


@dataclass(frozen=True)
class Indexed(Kernel):
    """`function(data, indices, **options)`: a scatter, or a gather whose transpose is one.

    The operands are the indices and then the data.
    """

    function: Callable[..., Any]
    options: tuple[tuple[str, Any], ...]
    gathers: bool

    index_operand_count = 1

    @property
    def linear(self) -> bool:
        return not self.gathers  # which may fill in a constant

    scatters = True

    @property
    def only_moves(self) -> bool:
        return self.gathers

    def __call__(self, *operands: jax.Array) -> jax.Array:
        return self.function(operands[1], operands[0], **dict(self.options))


@dataclass(frozen=True)
class Histogram(Kernel):
    """The operands are each sample's bin, its weight, and the edges."""

    density: bool

    index_operand_count = 1

    def __call__(self, *operands: jax.Array) -> jax.Array:
        bins, weights, edges = operands
        counts = jax.ops.segment_sum(weights, bins, edges.size - 1)
        return counts / ((edges[1:] - edges[:-1]) * counts.sum()) if self.density else counts
