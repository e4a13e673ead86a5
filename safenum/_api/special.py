"""SciPy's spellings of the softmax family. See `docs/softmax.md`."""

from __future__ import annotations

import jax
from jax.typing import ArrayLike

from safenum._api import nn
from safenum._api.reductions.sums import Axis
from safenum._arithmetic.levels import Accuracy


def softmax(x: ArrayLike, /, *, axis: Axis = None, accuracy: Accuracy = "high") -> jax.Array:
    """`safenum.nn.softmax`, by default over all axes."""
    return nn.softmax(x, axis, accuracy=accuracy)


def log_softmax(x: ArrayLike, /, *, axis: Axis = None, accuracy: Accuracy = "high") -> jax.Array:
    """`safenum.nn.log_softmax`, by default over all axes."""
    return nn.log_softmax(x, axis, accuracy=accuracy)
