"""Stands in for `jax.scipy.stats`. Names that are not defined here are JAX's own."""

from typing import TYPE_CHECKING

import jax.scipy.stats

from safenum._api import distributions as _distributions, mended as _mended
from safenum._api.forward import alias_children, forward

if TYPE_CHECKING:
    from jax.scipy.stats import *  # noqa: F403
else:
    __path__ = []  # so that its modules can be imported
    alias_children(__name__)
    for _name in _distributions.NAMES:
        globals()[_name] = _distributions.distribution(__name__, _name)
    sem = _mended.under_accurate("sem", jax.scipy.stats.sem)
    forward(globals(), jax.scipy.stats)
