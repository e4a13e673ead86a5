"""A transform as a kernel: a sequence of linear steps, each of which knows its transpose."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from safenum._arithmetic import levels
from safenum._arithmetic.kernels import SelfExtending
from safenum._kernels.transforms import precision
from safenum._kernels.transforms.bluestein import MAX_LENGTH
from safenum._kernels.transforms.dft import moveaxis, rows_apart
from safenum._kernels.transforms.fourier import Fourier
from safenum._kernels.transforms.lengths import costs_the_backend_digits
from safenum._kernels.transforms.stage import ArrayOrPair
from safenum._kernels.transforms.trigonometric import Trigonometric
from safenum._numbers.complex import Complex
from safenum._numbers.pair import Pair, moved
from safenum._tracing.dtypes import is_double
from safenum._tracing.kernel import Aval, Kernel, Traits
from safenum._tracing.primitive import Level
from safenum._tracing.target import Target


@dataclass(frozen=True)
class Resize:
    """Crop, or pad with zeros, from `lengths` to `result_lengths`."""

    axes: tuple[int, ...]
    lengths: tuple[int, ...]
    result_lengths: tuple[int, ...]
    fft_lengths: tuple[int, ...] = ()

    def transposed(self) -> Resize:
        return Resize(self.axes, self.result_lengths, self.lengths)

    def __call__(self, x: ArrayOrPair) -> ArrayOrPair:
        growth = [new - old for old, new in zip(self.lengths, self.result_lengths, strict=True)]
        growth = [0] * (x.ndim - len(growth)) + growth
        padding = [(0, more, 0) for more in growth]
        return moved(lambda word: lax.pad(word, np.zeros((), x.dtype), padding), x)


# A linear map over its `axes`, which are negative. It is called with them moved last.
Step = Resize | Fourier | Trigonometric


@dataclass(frozen=True)
class Transform(SelfExtending):
    """The steps in turn, with nothing rounded to the result's type in between.

    Its gradient is another `Transform`, as fast and as accurate. JAX's own transpose of a real
    FFT would go through the backend's inverse, and that of a gather is a scatter.
    """

    steps: tuple[Step, ...]
    keeps_rows_apart: bool = False

    traits = Traits(linear=True, keeps_axes=True)

    @property
    def axes(self) -> tuple[int, ...]:
        return tuple(sorted({axis for step in self.steps for axis in step.axes}))

    @property
    def fft_lengths(self) -> tuple[int, ...]:
        return tuple(n for step in self.steps for n in step.fft_lengths)

    def __call__(self, *operands: jax.Array) -> jax.Array:
        (x,) = operands
        if self.keeps_rows_apart:
            return rows_apart(Transform(self.steps), self.axes, x)
        for step in self.steps:
            last = range(-len(step.axes), 0)
            x = moveaxis(step(moveaxis(x, step.axes, last)), last, step.axes)
        return x

    def _for(self, target: Target) -> Transform:
        return Transform(self.steps, keeps_rows_apart=target.is_gpu)

    def natively(self, operands: Sequence[jax.Array], dtype: np.dtype, target: Target) -> Kernel:
        # Between complex rows the guard would cost more than the transform.
        return self if operands[0].dtype.kind == dtype.kind == "c" else self._for(target)

    def with_extra_bits(self, x: jax.Array, dtype: np.dtype, target: Target) -> jax.Array:
        return precision.with_extra_bits(self._for(target), self.axes, x, dtype, target)

    def on_pairs(self, x: Pair | Complex, target: Target) -> Complex:
        return precision.on_pairs(self._for(target), self.axes, x)

    def loses_digits(self, dtype: np.dtype, target: Target) -> bool:
        lengths = self.fft_lengths
        return (
            target.is_cpu
            and any(map(costs_the_backend_digits, lengths))
            and max(lengths) <= MAX_LENGTH
        )

    def result(self, *avals: Aval) -> Aval:
        (aval,) = avals
        return aval.update(shape=self.result_shape(aval.shape))

    def result_shape(self, operand_shape: Sequence[Any]) -> tuple[Any, ...]:
        shape = list(operand_shape)
        for step in self.steps:
            for axis, n in zip(step.axes, step.result_lengths, strict=True):
                shape[axis] = n
        return tuple(shape)

    def batched(
        self, operands: Sequence[jax.Array], axes: Sequence[Any]
    ) -> tuple[Kernel, Sequence[jax.Array]]:
        return self, [jnp.moveaxis(operands[0], axes[0], 0)]

    def transposed(self, unknown: tuple[tuple[int, Aval], ...], wanted: int) -> Kernel:
        return Transform(tuple(step.transposed() for step in reversed(self.steps)))


def transform_level(lengths: tuple[int, ...], dtype: np.dtype, accuracy: levels.Accuracy) -> Level:
    """For FFTs of these lengths. One that is too long to round once is refused."""
    if not is_double(dtype):
        return levels.ROUNDED_ONCE[accuracy]
    level = levels.TRANSFORM_64_BIT[accuracy]
    if level is levels.TWICE and max(lengths, default=0) > MAX_LENGTH:
        raise ValueError(
            f'the bound of accuracy="highest" covers FFTs of up to {MAX_LENGTH} points, '
            f'and this one has {max(lengths)}. Pass accuracy="high".'
        )
    return level
