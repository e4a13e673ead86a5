"""Stands in for `jax.scipy.integrate`. Names that are not defined here are JAX's own."""

from typing import TYPE_CHECKING

import jax.scipy.integrate

from safenum._api.forward import forward
from safenum._api.reductions.formulas import trapezoid as trapezoid

if not TYPE_CHECKING:
    forward(globals(), jax.scipy.integrate)
