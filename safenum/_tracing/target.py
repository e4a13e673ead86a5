"""The machine that a kernel is compiled for."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

import jax
import numpy as np

from safenum._tracing.dtypes import FLOAT32, FLOAT64

# "gpu" is what a device or the default backend calls CUDA and ROCm. A lowering never sees it.
_PLATFORMS_WITH_FLOAT64 = frozenset({"cpu", "cuda", "rocm", "gpu"})
GPUS = ("cuda", "rocm", "oneapi")

_stand_in: ContextVar[str | None] = ContextVar("stand_in", default=None)


class Target(NamedTuple):
    """A platform as JAX's lowering names it, such as "cpu", "cuda" or "tpu"."""

    platform: str
    has_float64: bool

    @classmethod
    def of(cls, platform: str) -> Target:
        platform = _stand_in.get() or platform
        return cls(platform, platform in _PLATFORMS_WITH_FLOAT64)

    @property
    def is_cpu(self) -> bool:
        return self.platform == "cpu"

    @property
    def is_gpu(self) -> bool:
        return self.platform in GPUS

    @property
    def word(self) -> np.dtype:
        """Its widest float type."""
        return FLOAT64 if self.has_float64 else FLOAT32


@contextmanager
def forms_for(platform: str) -> Iterator[None]:
    """Compile, for whatever device is in use, the forms that `platform` would get.

    It is for tests. JAX's caches do not know of it, so they are emptied on the way in and out.
    """
    token = _stand_in.set(platform)
    jax.clear_caches()
    try:
        yield
    finally:
        _stand_in.reset(token)
        jax.clear_caches()
