"""SciPy's spelling of the trapezoidal rule. See `docs/reductions.md`."""

from __future__ import annotations

import jax
import jax.scipy.integrate
from jax.typing import ArrayLike

from safenum._api.like_jax import like_jax
from safenum._api.public import public
from safenum._api.reductions import formulas
from safenum._arithmetic.levels import Accuracy


@public("safenum.scipy.integrate")
@like_jax(jax.scipy.integrate.trapezoid, "y", "x", "dx")
def trapezoid(
    y: ArrayLike,
    x: ArrayLike | None = None,
    dx: ArrayLike = 1.0,
    axis: int = -1,
    *,
    accuracy: Accuracy = "high",
) -> jax.Array:
    """`safenum.numpy.trapezoid`."""
    return formulas.trapezoid(y, x, dx, axis, accuracy=accuracy)
