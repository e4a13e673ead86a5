"""Stands in for `jax.scipy`.

Submodules other than `fft`, `integrate`, `linalg`, `signal`, `special` and `stats` are JAX's own.
"""

from typing import TYPE_CHECKING

import jax.scipy

from safenum._api.forward import forward
from safenum.scipy import fft as fft

if TYPE_CHECKING:
    from safenum.scipy import (
        cluster as cluster,
        integrate as integrate,
        interpolate as interpolate,
        linalg as linalg,
        ndimage as ndimage,
        signal as signal,
        sparse as sparse,
        special as special,
        stats as stats,
    )
else:
    forward(globals(), jax.scipy)
