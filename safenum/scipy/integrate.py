"""Stands in for `jax.scipy.integrate`. Names that are not defined here are JAX's own."""

from typing import TYPE_CHECKING

import jax.scipy.integrate

from safenum._api.forward import forward
from safenum._api.integrate import trapezoid as trapezoid

if TYPE_CHECKING:
    from jax.scipy.integrate import *  # type: ignore[assignment]  # noqa: F403

    # isort: split
    # mypy keeps the first binding of a name and pyright the last, so ours stand on both sides.
    from safenum._api.integrate import trapezoid as trapezoid
else:
    forward(globals(), jax.scipy.integrate)
