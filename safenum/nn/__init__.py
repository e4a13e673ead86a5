"""Stands in for `jax.nn`. Names that are not defined here are JAX's own."""

from typing import TYPE_CHECKING

import jax.nn

import safenum.nn.initializers as initializers
from safenum._api.forward import forward
from safenum._api.nn import *  # noqa: F403

if TYPE_CHECKING:
    from jax.nn import *  # type: ignore[no-redef, assignment]  # noqa: F403

    # isort: split
    # mypy keeps the first binding of a name and pyright the last, so ours stand on both sides.
    from safenum._api.nn import *  # noqa: F403
    from safenum.nn import initializers as initializers
else:
    forward(globals(), jax.nn)
