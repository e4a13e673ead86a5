"""Stands in for `jax.random`. Names that are not imported here are JAX's own.

A sample is a draw from the exact distribution, rounded to the dtype asked for and kept inside the
support. Samples differ from `jax.random`'s for the same key. See `docs/random.md`.
"""

from typing import TYPE_CHECKING

import jax

from safenum._api.forward import forward
from safenum._api.random.continuous import *  # noqa: F403
from safenum._api.random.counts import *  # noqa: F403
from safenum._api.random.discrete import *  # noqa: F403
from safenum._api.random.gamma import *  # noqa: F403

if TYPE_CHECKING:
    # Ours come both before and after JAX's: mypy keeps the first binding, and pyright the last.
    from jax.random import *  # type: ignore[assignment]  # noqa: F403

    from safenum._api.random.continuous import *  # noqa: F403
    from safenum._api.random.counts import *  # noqa: F403
    from safenum._api.random.discrete import *  # noqa: F403
    from safenum._api.random.gamma import *  # noqa: F403
else:
    forward(globals(), jax.random, exact=True)
