"""Stands in for `jax.scipy`. Submodules other than `fft` are JAX's own."""

from typing import TYPE_CHECKING

import jax.scipy

from safenum._faces.forward import forward
from safenum.scipy import fft as fft

if TYPE_CHECKING:
    from safenum.scipy import cluster as cluster
    from safenum.scipy import integrate as integrate
    from safenum.scipy import interpolate as interpolate
    from safenum.scipy import linalg as linalg
    from safenum.scipy import ndimage as ndimage
    from safenum.scipy import signal as signal
    from safenum.scipy import sparse as sparse
    from safenum.scipy import special as special
    from safenum.scipy import stats as stats
else:
    forward(globals(), jax.scipy)
