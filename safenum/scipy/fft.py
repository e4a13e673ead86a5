"""Stands in for `jax.scipy.fft`, with SciPy's fuller signatures. See `docs/transforms.md`."""

from typing import TYPE_CHECKING

import jax.scipy.fft

from safenum._api.forward import forward
from safenum._api.transforms.scipy_backend import Backend as Backend
from safenum._api.transforms.trigonometric import (
    dct as dct,
    dctn as dctn,
    dst as dst,
    dstn as dstn,
    idct as idct,
    idctn as idctn,
    idst as idst,
    idstn as idstn,
    next_fast_len as next_fast_len,
)

backend = Backend()
"""Pass it to `scipy.fft.set_backend`, or pass `backend(accuracy="highest")`."""

if not TYPE_CHECKING:
    forward(globals(), jax.scipy.fft, unlisted=["Backend"])
