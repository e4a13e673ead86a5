"""Stands in for `jax.numpy.linalg`. Names that are not defined here are JAX's own."""

from typing import TYPE_CHECKING

import jax.numpy

from safenum._api.forward import forward
from safenum._api.linalg.factorizations import *  # noqa: F403
from safenum._api.linalg.solvers import *  # noqa: F403
from safenum._api.reductions.linalg import *  # noqa: F403

if TYPE_CHECKING:
    from jax.numpy.linalg import *  # type: ignore[assignment]  # noqa: F403

    # isort: split
    # mypy keeps the first binding of a name and pyright the last, so ours stand on both sides.
    from safenum._api.linalg.factorizations import *  # noqa: F403
    from safenum._api.linalg.solvers import *  # noqa: F403
    from safenum._api.reductions.linalg import *  # noqa: F403
else:
    forward(globals(), jax.numpy.linalg)
