"""Stands in for `jax.numpy.linalg`. Names that are not defined here are JAX's own."""

from typing import TYPE_CHECKING

import jax.numpy

from safenum._faces.forward import forward

if TYPE_CHECKING:
    from jax.numpy.linalg import *  # noqa: F403
else:
    forward(globals(), jax.numpy.linalg)
