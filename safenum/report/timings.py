"""What the accuracy levels cost on a device, beside JAX."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import jax.scipy.fft
import numpy as np

import safenum
from safenum._compat.x64 import x64
from safenum._tracing.target import Target

_SECONDS_PER_SIDE = 0.4


class Work(NamedTuple):
    """`run(library, *operands, **accuracy)` is written for either library."""

    name: str
    dtype: str
    shapes: Sequence[tuple[int, ...]]
    run: Callable[..., jax.Array]


@dataclass(frozen=True)
class Timing:
    """Median seconds of a warm call under `jit`."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    stock: float
    high: float
    fast: float


def _segments(library: Any, x: jax.Array, **level: str) -> jax.Array:
    return library.ops.segment_sum(x, jnp.arange(x.size) * 389 % 1024, 1024, **level)


def _layer(tool: Callable[..., Any], library: Any, *operands: jax.Array, **level: str) -> Any:
    """A whole-function tool has no `accuracy=`, so at "fast" the layer goes without it."""

    def layer(x: jax.Array, w: jax.Array) -> jax.Array:
        return jnp.tanh(x @ w)

    return (layer if library is jax or level else tool(layer))(*operands)


def works(device: jax.Device) -> Iterator[Work]:
    """An accelerator gets arrays that outgrow its caches, or only the dispatch would be timed."""
    size, side = (2**22, 1024) if device.platform == "cpu" else (2**26, 4096)
    long, rows, square = [(size,)], [(size // 4096, 1024)], [(side, side)] * 2
    has_float64 = Target.of(device.platform).has_float64
    for dtype in ("float32", "float64") if has_float64 else ("float32",):
        work = partial(Work, dtype=dtype)
        yield work("sum", shapes=long, run=lambda m, x, **k: m.numpy.sum(x, **k))
        yield work("var", shapes=long, run=lambda m, x, **k: m.numpy.var(x, **k))
        yield work("dot", shapes=long * 2, run=lambda m, *x, **k: m.numpy.dot(*x, **k))
        yield work("matmul", shapes=square, run=lambda m, *x, **k: m.numpy.matmul(*x, **k))
        yield work("segment_sum", shapes=[(size // 4,)], run=_segments)
        yield work("rfft", shapes=rows, run=lambda m, x, **k: m.numpy.fft.rfft(x, **k))
        yield work("dct", shapes=rows, run=lambda m, x, **k: m.scipy.fft.dct(x, **k))
        tools: list[Any] = [safenum.accurate, safenum.reproducible]
        for tool in tools if has_float64 else tools[:1]:
            yield work(tool.__name__, shapes=[(side // 2,) * 2] * 2, run=partial(_layer, tool))


def _seconds(fun: Callable[..., jax.Array], operands: list[jax.Array]) -> float:
    compiled, times = jax.jit(fun), list[float]()
    compiled(*operands).block_until_ready()
    while len(times) < 3 or math.fsum(times) < _SECONDS_PER_SIDE:
        start = time.perf_counter()
        compiled(*operands).block_until_ready()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def measure(work: Work) -> Timing:
    rng = np.random.default_rng(0)
    stock = partial(work.run, jax)
    ours = partial(work.run, safenum)
    with x64(work.dtype == "float64"):
        operands = [
            jnp.asarray(rng.random(shape, np.float32) - 0.5, work.dtype) for shape in work.shapes
        ]
        times = [_seconds(f, operands) for f in (stock, ours, partial(ours, accuracy="fast"))]
    return Timing(work.name, work.dtype, work.shapes[0], *times)
