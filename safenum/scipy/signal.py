"""Stands in for `jax.scipy.signal`. Names that are not defined here are JAX's own."""

from typing import TYPE_CHECKING

import jax.scipy.signal

from safenum._api.forward import forward
from safenum._api.signal import *  # noqa: F403
from safenum._api.transforms.convolution import fftconvolve as fftconvolve

if TYPE_CHECKING:
    from jax.scipy.signal import *  # type: ignore[assignment]  # noqa: F403

    # isort: split
    # mypy keeps the first binding of a name and pyright the last, so ours stand on both sides.
    from safenum._api.signal import *  # noqa: F403
    from safenum._api.transforms.convolution import fftconvolve as fftconvolve
else:
    forward(globals(), jax.scipy.signal)
