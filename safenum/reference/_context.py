"""The oracles' own mpmath context, so that they neither read nor set the user's precision.

A number computes at the precision of the context that made it. So arguments are moved into this
context, and results back into the user's. One thread at a time works in it.
"""

import functools
import threading
from collections.abc import Callable
from typing import Any

import mpmath
import numpy as np

mp: Any = mpmath.mp.clone()
mp.prec = 53
_LOCK = threading.RLock()


def isolated(fun: Callable[..., Any]) -> Callable[..., Any]:
    """`fun` holds the context while it runs, and returns ordinary mpmath numbers."""

    @functools.wraps(fun)
    def locked(*args: Any, **kwargs: Any) -> Any:
        with _LOCK:
            return _exported(fun(*args, **kwargs))

    return locked


def _exported(x: Any) -> Any:
    if type(x) in (tuple, list):
        return type(x)(map(_exported, x))
    if isinstance(x, np.ndarray) and x.dtype == object:
        return np.frompyfunc(_exported, 1, 1)(x, out=np.empty(x.shape, object))
    return mpmath.mpmathify(x) if isinstance(x, mp.mpf | mp.mpc) else x
