"""Cosine and sine transforms of types 1 to 4, each one FFT between two weighted gathers."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from safenum._kernels.transforms.dft import dft
from safenum._kernels.transforms.stage import ArrayOrPair, Stage, Term, half_spectrum_index, hartley
from safenum._numbers.complex import by_parts
from safenum._numbers.roots_of_unity import cos_sin
from safenum._numbers.table_cache import cached
from safenum._numbers.tables import Table

TRANSPOSED_TYPE = {1: 1, 2: 3, 3: 2, 4: 4}


def period(sine: bool, type: int, n: int) -> int:
    """2m: the length of the symmetric signal whose DFT the transform is, and its scale."""
    return 2 * n if type != 1 else 2 * n + 2 if sine else 2 * n - 2


@dataclass(frozen=True)
class Trigonometric:
    """y[k] = scale * v[k] * sum_j u[j] x[j] 2 f(pi (j + a) (k + b) / m), f being cos or sin.

    The type sets a, b and m. u and v are 1 except at an end where f is constant or
    alternates, where they hold the edge weights. Scale and weights are given by their squares,
    which are rational under every normalisation, and are folded into the twiddle factors.
    """

    axes: tuple[int]
    n: int
    sine: bool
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
        if self.type == 1:
            return (period(self.sine, 1, self.n),)
        return (self.n // 2 if self.type == 4 and self.n % 2 == 0 else self.n,)

    def __call__(self, x: ArrayOrPair) -> ArrayOrPair:
        before, after = _stages(dataclasses.replace(self, axes=(-1,)))
        return by_parts(lambda part: after(dft(before(part))), x)


@cached
def _stages(plan: Trigonometric) -> tuple[Stage, Stage]:
    """A sine transform is a cosine transform with one side reversed and the other alternating."""
    methods = {1: _type_1, 2: _type_2, 3: _type_3, 4: _type_4_odd if plan.n % 2 else _type_4_even}
    before, after = methods[plan.type](plan)
    if not plan.sine or plan.type == 1:
        return before, after
    if plan.type == 2:
        before = before.map(lambda term: _alternating(term, term.source))
        return before, after.map(lambda term: term.select(slice(None, None, -1)))
    before = before.map(lambda term: term._replace(source=plan.n - 1 - term.source))
    return before, after.map(lambda term: _alternating(term, np.arange(plan.n)))


def _alternating(term: Term, position: np.ndarray) -> Term:
    signs = Table.exactly(1 - 2 * (position % 2))
    return term._replace(weight=signs if term.weight is None else term.weight * signs)


def _weights(at_edge: np.ndarray, square: Fraction, edge_square: Fraction) -> Table:
    """sqrt(square), times sqrt(edge_square) where `at_edge`."""
    return Table.square_roots([square, square * edge_square])[at_edge.astype(np.intp)]


def _even_then_odd_reversed(n: int) -> np.ndarray:
    return np.concatenate([np.arange(0, n, 2), np.arange(1, n, 2)[::-1]])


def _type_1(plan: Trigonometric) -> tuple[Stage, Stage]:
    """The real FFT of the even or odd extension. Shorter methods lose accuracy as n grows."""
    n, k = plan.n, np.arange(plan.n)
    size = period(plan.sine, 1, n)
    index, sign = half_spectrum_index(np.arange(size), size)
    if plan.sine:
        inside = (index > 0) & (index <= n)
        odd = Term(np.clip(index - 1, 0, n - 1), Table.exactly(sign * inside))
        scale = _weights(k < 0, plan.scale_squared, Fraction(1))
        return Stage((odd,)), Stage((Term(k + 1, -scale, "imag"),))
    # An end appears once in the extension, where the other points appear twice.
    even = Term(index, _weights(index % (n - 1) == 0, Fraction(1), 4 * plan.input_edge_squared))
    scale = _weights(k % (n - 1) == 0, plan.scale_squared, plan.output_edge_squared)
    return Stage((even,)), Stage((Term(k, scale),))


def _type_2(plan: Trigonometric) -> tuple[Stage, Stage]:
    """y[k] = 2 Re(exp(-i pi k / 2n) V[k]), V the DFT of the reordered input.

    Makhoul, "A fast cosine transform in one and two dimensions", IEEE TASSP 28 (1980).
    """
    n, k = plan.n, np.arange(plan.n)
    index, sign = half_spectrum_index(k, n)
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


def _type_4_even(plan: Trigonometric) -> tuple[Stage, Stage]:
    """A complex FFT of n/2 points. With w[j] = exp(-i pi (8j + 1) / 8n),

    y[2k] - i y[n - 1 - 2k] = 2 w[k] DFT(w[j] (x[2j] + i x[n - 1 - 2j]))[k].
    """
    n, j, k = plan.n, np.arange(plan.n // 2), np.arange(plan.n)
    cos, sin = cos_sin(8 * j + 1, 16 * n)
    even, odd = 2 * j, n - 1 - 2 * j
    before = Stage((Term(even, cos), Term(odd, sin)), (Term(odd, cos), Term(even, -sin)))
    index = np.where(k % 2, n - 1 - k, k) // 2
    cos, sin = cos_sin(8 * index + 1 - 4 * n * (k % 2), 16 * n)  # times i for the odd outputs
    scale = Table.square_roots([4 * plan.scale_squared])
    return before, Stage((Term(index, cos * scale), Term(index, sin * scale, "imag")))


def _type_4_odd(plan: Trigonometric) -> tuple[Stage, Stage]:
    """A real FFT of n points between signed permutations, by the Chinese remainder theorem.

    The cosine is Re exp(-2 pi i a b / 8n), with b = 2k + 1 and a = +-(2j + 1) = 1 mod 4. Write
    1/8n = p/8 + q/n. The factor of order 8 is then (-1)^((a - 1)/4) exp(-2 pi i p b / 8), and the
    other is entry (a, q b) of the DFT matrix.
    """
    n, k = plan.n, np.arange(plan.n)
    a, b = np.where(k % 2, -1, 1) * (2 * k + 1), 2 * k + 1
    p, q = n % 8, pow(8, -1, n)
    order = np.argsort(a % n)
    index, sign = half_spectrum_index(q * b % n, n)
    cos, sin = cos_sin(p * b, 8)
    scale = Table.square_roots([4 * plan.scale_squared])
    after = Term(index, cos * scale), Term(index, sin * scale * Table.exactly(sign), "imag")
    return Stage((_alternating(Term(order), (a[order] - 1) // 4),)), Stage(after)
