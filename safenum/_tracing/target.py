"""The machine that a kernel is compiled for."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import mlir

from safenum._compat.context import setting
from safenum._compat.sharding import partitioned_by_compiler, result_sharding, spans_devices
from safenum._compat.x64 import lower_with_x64
from safenum._tracing.dtypes import FLOAT32, FLOAT64, is_double

# "gpu" is what a device or the default backend calls CUDA and ROCm. A lowering never sees it.
_PLATFORMS_WITH_FLOAT64 = frozenset({"cpu", "cuda", "rocm", "gpu"})
GPUS = ("cuda", "rocm", "oneapi")

_stand_in: ContextVar[str | None] = ContextVar("stand_in", default=None)


class Target(NamedTuple):
    """A platform as JAX's lowering names it, such as "cpu", "cuda" or "tpu"."""

    platform: str
    has_float64: bool
    spans_devices: bool = True  # false where the program is known to run on one

    @classmethod
    def of(cls, platform: str) -> Target:
        platform = _stand_in.get() or platform
        return cls(platform, platform in _PLATFORMS_WITH_FLOAT64)

    @property
    def is_cpu(self) -> bool:
        return self.platform == "cpu"

    @property
    def is_one_cpu(self) -> bool:
        return self.is_cpu and not self.spans_devices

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
    with setting(_stand_in, platform), ExitStack() as on_exit:
        jax.clear_caches()
        on_exit.callback(jax.clear_caches)
        yield


def lower_function(
    fun: Callable[..., list[jax.Array]], target: Target, ctx: Any, operands: Sequence[Any]
) -> Any:
    """Lower `fun(target, *arrays)`, with x64 on if the target or the types have float64."""
    if any(is_double(aval.dtype) for aval in (*ctx.avals_in, *ctx.avals_out)):
        target = target._replace(has_float64=True)  # emulated if need be, since the caller asked
    sharding = result_sharding(list(ctx.avals_out), ctx.avals_in)
    sharded = partitioned_by_compiler(lambda *arrays: fun(target, *arrays), sharding)
    return lower_with_x64(target.has_float64, sharded, ctx, operands)


def register_lowering(primitive: Primitive, rule: Callable[..., Any]) -> None:
    """`rule(target, ctx, *operands, **params)`. An export for several platforms holds each form.

    All platforms but the CPU and GPUs get the same form, so they share the rule for None.
    """

    def lower(platform: str | None, ctx: Any, *operands: Any, **params: Any) -> Any:
        platforms = ctx.platforms or ctx.module_context.platforms
        other = next((name for name in platforms if name not in ("cpu", *GPUS)), platforms[0])
        target = Target.of(platform or other)._replace(spans_devices=spans_devices(ctx))
        return rule(target, ctx, *operands, **params)

    for platform in (None, "cpu", *GPUS):
        with suppress(NotImplementedError):  # this JAX does not know the platform
            mlir.register_lowering(primitive, partial(lower, platform), platform=platform)
