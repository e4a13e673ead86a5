"""SciPy's spelling of the trapezoidal rule. See `docs/reductions.md`."""

from __future__ import annotations

from typing import Any

import jax
import jax.scipy.integrate

from safenum._api.like_jax import like_jax
from safenum._api.public import signature_of
from safenum._api.reductions import formulas


@like_jax(jax.scipy.integrate.trapezoid, "y", "x", "dx")
@signature_of(formulas.trapezoid)
def trapezoid(**given: Any) -> jax.Array:
    """`safenum.numpy.trapezoid`."""
    return formulas.trapezoid(**given)
