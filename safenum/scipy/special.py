"""Stands in for `jax.scipy.special`. Names that are not defined here are JAX's own."""

from typing import TYPE_CHECKING

import jax.scipy.special

from safenum._api import mended as _mended
from safenum._api.forward import forward
from safenum._api.special import *  # noqa: F403
from safenum.nn import logsumexp as logsumexp

if TYPE_CHECKING:
    from jax.scipy.special import *  # type: ignore[assignment]  # noqa: F403

    # isort: split
    # mypy keeps the first binding of a name and pyright the last, so ours stand on both sides.
    from safenum._api.special import *  # noqa: F403
    from safenum.nn import logsumexp as logsumexp
else:
    globals().update(_mended.mended())
    forward(globals(), jax.scipy.special)
