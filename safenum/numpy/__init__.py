"""Stands in for `jax.numpy`. Names that are not defined here are JAX's own."""

from typing import TYPE_CHECKING

import jax.numpy

import safenum.numpy.fft as fft
import safenum.numpy.linalg as linalg
from safenum._faces.forward import forward
from safenum._faces.grids import linspace as linspace, sinc as sinc

if TYPE_CHECKING:
    from jax.numpy import *  # type: ignore[no-redef, assignment]  # noqa: F403

    # mypy keeps the first binding of a name and pyright the last, so ours stand on both sides.
    from safenum.numpy import fft as fft  # isort: skip
    from safenum.numpy import linalg as linalg  # isort: skip
else:
    forward(globals(), jax.numpy)
