"""A transform as a kernel: a sequence of linear steps, each of which knows its transpose."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from safenum._guards.kernel import Kernel
from safenum._kernels.pair import Number, wordwise
from safenum._kernels.transforms.dft import moveaxis


class Step(Protocol):
    """A linear map over `axes`, which are negative. It is called with them moved last."""

    @property
    def axes(self) -> tuple[int, ...]: ...

    @property
    def result_lengths(self) -> tuple[int, ...]: ...

    @property
    def fft_lengths(self) -> tuple[int, ...]: ...

    def transposed(self) -> Step: ...

    def __call__(self, x: Number) -> Number: ...


@dataclass(frozen=True)
class Resize:
    """Crop, or pad with zeros, from `lengths` to `result_lengths`."""

    axes: tuple[int, ...]
    lengths: tuple[int, ...]
    result_lengths: tuple[int, ...]
    fft_lengths: tuple[int, ...] = ()

    def transposed(self) -> Resize:
        return Resize(self.axes, self.result_lengths, self.lengths)

    def __call__(self, x: Number) -> Number:
        growth = [new - old for old, new in zip(self.lengths, self.result_lengths, strict=True)]
        growth = [0] * (x.ndim - len(growth)) + growth
        padding = [(0, more, 0) for more in growth]
        return wordwise(lambda word: lax.pad(word, np.zeros((), x.dtype), padding), x)


@dataclass(frozen=True)
class Transform(Kernel):
    """The steps in turn, with nothing rounded to the result's type in between.

    Its gradient is another `Transform`, as fast and as accurate. JAX's own transpose of a real
    FFT would go through the backend's inverse, and that of a gather is a scatter.
    """

    steps: tuple[Step, ...]

    @property
    def linear(self) -> bool:
        return True

    @property
    def axes(self) -> tuple[int, ...]:
        return tuple(sorted({axis for step in self.steps for axis in step.axes}))

    @property
    def fft_lengths(self) -> tuple[int, ...]:
        return tuple(n for step in self.steps for n in step.fft_lengths)

    def __call__(self, *operands: Any) -> Any:
        (x,) = operands
        for step in self.steps:
            last = range(-len(step.axes), 0)
            x = moveaxis(step(moveaxis(x, step.axes, last)), last, step.axes)
        return x

    def result(self, *avals: Any) -> Any:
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

    def transposed(self, unknown: tuple[tuple[int, Any], ...], wanted: int) -> Kernel:
        return Transform(tuple(step.transposed() for step in reversed(self.steps)))
