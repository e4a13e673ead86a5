"""Cosine transforms, each one FFT between two weighted gathers."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from safenum._kernels.pair import Number, by_parts
from safenum._kernels.tables import Table, cached, cos_sin
from safenum._kernels.transforms.dft import dft
from safenum._kernels.transforms.stage import Stage, Term, folded, hartley

TRANSPOSED_TYPE = {1: 1, 2: 3, 3: 2, 4: 4}


@dataclass(frozen=True)
class Trigonometric:
    """y[k] = scale * v[k] * sum_j u[j] x[j] 2 cos(pi (j + a) (k + b) / m), along the last axis.

    The type sets a, b and m. u and v are 1 except at an end whose cosine is constant or
    alternates, where they hold the edge weights. Scale and weights are given by their squares,
    which are rational under every normalisation, and are folded into the twiddle factors.
    """

    axes: tuple[int]
    n: int
    type: int
    scale_squared: Fraction
    input_edge_squared: Fraction
    output_edge_squared: Fraction

    @property
    def result_lengths(self) -> tuple[int, ...]:
        return (self.n,)

    def transposed(self) -> Trigonometric:
        return dataclasses.replace(
            self,
            type=TRANSPOSED_TYPE[self.type],
            input_edge_squared=self.output_edge_squared,
            output_edge_squared=self.input_edge_squared,
        )

    @property
    def fft_lengths(self) -> tuple[int, ...]:
        return (self.n,)

    def __call__(self, x: Number) -> Number:
        before, after = _stages(dataclasses.replace(self, axes=(-1,)))
        return by_parts(lambda part: after(dft(before(part))), x)


@cached
def _stages(plan: Trigonometric) -> tuple[Stage, Stage]:
    return _METHODS[plan.type](plan)


def _weights(at_edge: np.ndarray, square: Fraction, edge_square: Fraction) -> Table:
    """sqrt(square), times sqrt(edge_square) where `at_edge`."""
    return Table.square_roots([square, square * edge_square])[at_edge.astype(np.intp)]


def _even_then_odd_reversed(n: int) -> np.ndarray:
    return np.concatenate([np.arange(0, n, 2), np.arange(1, n, 2)[::-1]])


def _type_2(plan: Trigonometric) -> tuple[Stage, Stage]:
    """y[k] = 2 Re(exp(-i pi k / 2n) V[k]), V the DFT of the reordered input.

    Makhoul, "A fast cosine transform in one and two dimensions", IEEE TASSP 28 (1980).
    """
    n, k = plan.n, np.arange(plan.n)
    index, sign = folded(k, n)
    cos, sin = cos_sin(k, 4 * n)
    scale = _weights(k == 0, 4 * plan.scale_squared, plan.output_edge_squared)
    after = Term(index, cos * scale), Term(index, sin * scale * Table.exactly(sign), "imag")
    return Stage((Term(_even_then_odd_reversed(n)),)), Stage(after)


def _type_3(plan: Trigonometric) -> tuple[Stage, Stage]:
    """Makhoul's inverse, with its real inverse DFT done as a Hartley transform.

    The spectrum is V[k] = (x[k] - i x[n - k]) exp(i t), t = pi k / 2n, and the Hartley transform
    takes Re V - Im V = sqrt 2 (x[k] cos(t + pi/4) + x[n - k] sin(t + pi/4)).
    """
    n, k = plan.n, np.arange(plan.n)
    cos, sin = cos_sin(2 * k + n, 8 * n)
    # At k = 0 both terms read x[0], and add up to its factor of 2.
    scale = _weights(k == 0, 2 * plan.scale_squared, plan.input_edge_squared)
    before = Term(k, cos * scale), Term(-k % n, sin * scale)
    return Stage(before), hartley(np.argsort(_even_then_odd_reversed(n)), n)


_METHODS: dict[int, Callable[[Trigonometric], tuple[Stage, Stage]]] = {2: _type_2, 3: _type_3}
