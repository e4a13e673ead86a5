"""Convolution by FFT."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax import lax

from safenum._arithmetic import levels
from safenum._kernels.transforms.fourier import Fourier
from safenum._kernels.transforms.transform import Resize, Transform
from safenum._tracing.kernel import Kernel
from safenum._tracing.primitive import evaluate


@dataclass(frozen=True)
class Convolution(Kernel):
    """The window `(start, length)` of each axis of the full convolution over `axes`.

    Other axes broadcast. The cyclic convolution has `sizes` points, enough not to wrap around.
    """

    axes: tuple[int, ...]
    sizes: tuple[int, ...]
    windows: tuple[tuple[int, int], ...]

    def __call__(self, *operands: jax.Array) -> jax.Array:
        y = self._cyclic(*operands) if self.axes else operands[0] * operands[1]
        for axis, (start, length) in enumerate(self.windows):
            y = lax.slice_in_dim(y, start, start + length, axis=axis)
        return y

    def _cyclic(self, a: Any, b: Any) -> Any:
        is_real = a.dtype.kind != "c"
        spectral = np.result_type(a.dtype, np.complex64)

        def run(x: Any, dtype: np.dtype, *steps: Any) -> Any:
            return evaluate(Transform(steps), x, level=levels.WORKING, dtype=dtype)

        def spectrum(x: Any) -> Any:
            pad = Resize(self.axes, tuple(x.shape[axis] for axis in self.axes), self.sizes)
            form: Any = "to_half" if is_real else "full"
            return run(x, spectral, pad, Fourier(self.axes, self.sizes, form, False, 1))

        form: Any = "from_half" if is_real else "full"
        inverse = Fourier(self.axes, self.sizes, form, True, math.prod(self.sizes) ** 2, is_real)
        return run(spectrum(a) * spectrum(b), a.dtype, inverse)
