"""Complex, real and Hermitian Fourier transforms in either direction, from the forward DFT."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from safenum._kernels.transforms.dft import as_complex, dft, dft_before
from safenum._kernels.transforms.stage import (
    ArrayOrPair,
    Stage,
    Term,
    half_spectrum_index,
    hartley,
    take,
    times_table,
)
from safenum._numbers.complex import by_parts
from safenum._numbers.divide import divide
from safenum._numbers.pair import Pair, moved
from safenum._numbers.table_cache import cached
from safenum._numbers.tables import Table, is_for_pairs, square_root

Form = Literal["full", "to_half", "from_half"]


@dataclass(frozen=True)
class Fourier:
    """y[k] = sum_j x[j] exp(-+ 2 pi i j k / n) / sqrt(divisor_squared), over the last axes.

    "to_half" takes a real signal and keeps bins 0 to n/2 of the last axis. "from_half" takes such
    bins and keeps the real part of the sum. With `doubled`, either one counts twice each bin
    that also stands for its conjugate. So the two are each other's transposes, and `irfft` is a
    doubled "from_half" that ignores the imaginary parts that NumPy ignores.
    """

    axes: tuple[int, ...]
    lengths: tuple[int, ...]
    form: Form
    inverse: bool
    divisor_squared: int
    doubled: bool = False

    @property
    def result_lengths(self) -> tuple[int, ...]:
        *outer, n = self.lengths
        return (*outer, n // 2 + 1) if self.form == "to_half" else self.lengths

    def transposed(self) -> Fourier:
        opposite: dict[Form, Form] = {"to_half": "from_half", "from_half": "to_half"}
        return dataclasses.replace(self, form=opposite.get(self.form, self.form))

    @property
    def fft_lengths(self) -> tuple[int, ...]:
        return self.lengths

    def __call__(self, x: Any) -> Any:
        if self.form == "from_half":
            y = self._from_half(as_complex(x))
        elif x.dtype.kind == "c":
            y = self._from_complex(x)
        else:
            y = self._from_real(x)
        if self.divisor_squared == 1:
            return y
        if isinstance(y, Pair) or is_for_pairs():
            scale = Table.square_roots([Fraction(1, self.divisor_squared)])
            return by_parts(lambda part: times_table(part, scale), y)
        return divide(y, float(square_root(self.divisor_squared)))

    def _from_complex(self, x: ArrayOrPair) -> ArrayOrPair:
        """The inverse is the forward transform at negated frequencies."""
        y = dft(x, len(self.lengths))
        return _negated(y, self.lengths) if self.inverse else y

    def _from_real(self, x: ArrayOrPair) -> ArrayOrPair:
        *outer, n = self.lengths
        y = dft(x, len(self.lengths))
        if outer or isinstance(y, Pair):
            y = moved(lambda word: _real_where_self_conjugate(word, self.lengths), y)
        if self.form == "full":
            index, sign = half_spectrum_index(np.arange(n), n)
            y = take(y, index)
            y = _where(sign < 0, moved(jnp.conj, _negated(y, tuple(outer), skipped=1)), y)
        elif self.doubled:
            y = _where(2 * np.arange(n // 2 + 1) % n == 0, y, moved(lambda w: w + w, y))
        return moved(jnp.conj, y) if self.inverse else y

    def _from_half(self, x: ArrayOrPair) -> ArrayOrPair:
        """The sum of a cos + b sin is the Hartley transform of a + b, a even and b odd.

        Bracewell, "Discrete Hartley transform", JOSA 73 (1983). It takes one real FFT.
        """
        x = dft_before(moved(jnp.conj, x) if self.inverse else x, len(self.lengths) - 1, 1)
        before, after = _hartley_stages(self.lengths[-1], self.doubled)
        return after(dft(before(x)))


def _where(along_last: np.ndarray, x: ArrayOrPair, y: ArrayOrPair) -> ArrayOrPair:
    return moved(partial(jnp.where, along_last[(None,) * (x.ndim - 1)]), x, y)


@cached
def _hartley_stages(n: int, doubled: bool) -> tuple[Stage, Stage]:
    k = np.arange(n)
    index, sign = half_spectrum_index(k, n)
    paired = 2 * k % n != 0
    share = np.where(paired & (not doubled), 0.5, 1.0)
    even = Term(index, None if doubled else Table.exactly(share))
    odd = Term(index, Table.exactly(share * sign * paired), "imag")
    return Stage((even, odd)), hartley(k, n)


def _negated(y: ArrayOrPair, lengths: tuple[int, ...], skipped: int = 0) -> ArrayOrPair:
    """y[-k mod n] along the axes that precede the last `skipped`."""
    for axis, n in enumerate(lengths, -len(lengths) - skipped):
        y = take(y, -np.arange(n) % n, axis)
    return y


def _real_where_self_conjugate(y: jax.Array, lengths: tuple[int, ...]) -> jax.Array:
    """Clear the rounding noise from the imaginary parts that a real signal makes exactly zero."""
    imag = lax.imag(y)
    is_real = jnp.full_like(imag, True, bool)
    for axis, n in enumerate(lengths, y.ndim - len(lengths)):
        k = lax.broadcasted_iota(np.int32, y.shape, axis)
        is_real &= (k == 0) | (2 * k == n)
    return lax.complex(lax.real(y), jnp.where(is_real, 0, imag))
