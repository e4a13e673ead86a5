"""Stands in for `jax.numpy.fft`. Names that are not defined here are JAX's own.

At the default accuracy, results of up to 32 bits are computed in float64 and rounded once, with
x64 on or off. The error bound is normwise. See `docs/transforms.md`.
"""

from typing import TYPE_CHECKING

import jax.numpy

from safenum._api.forward import forward
from safenum._api.grids import fftfreq as fftfreq, rfftfreq as rfftfreq
from safenum._api.transforms.fourier import *  # noqa: F403

if TYPE_CHECKING:
    from jax.numpy.fft import fftshift as fftshift, ifftshift as ifftshift
else:
    forward(globals(), jax.numpy.fft)
