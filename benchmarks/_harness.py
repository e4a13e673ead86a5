"""Turns a table of comparisons into asv benchmarks of time, compile time, memory and error."""

import functools
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from safenum._compat.x64 import x64
from safenum.report.check import run
from safenum.report.cli import FAMILIES


@dataclass(frozen=True)
class Comparison:
    """Two ways to do one job on the same `operands()`. Both are jitted unless said otherwise."""

    operands: Callable
    ours: Callable
    peer: Callable
    peer_name: str
    target: float | None = None  # the most that our time may be, over the peer's
    x64: bool = False
    eager: bool = False
    to_host: Callable | None = None  # converts each operand for a peer outside JAX


def normal_array(shape, dtype, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal(shape)
    return (x + 1j * rng.standard_normal(shape) if np.dtype(dtype).kind == "c" else x).astype(dtype)


@functools.cache
def _ready(comparison, side):
    """A warm call that waits for its result. Cached, since asv runs `setup` for every sample."""
    jax.config.update("jax_enable_x64", comparison.x64)
    fun, operands = getattr(comparison, side), comparison.operands()
    if side == "peer" and comparison.to_host:
        operands = [comparison.to_host(x) for x in operands]
    else:
        fun = fun if comparison.eager else jax.jit(fun)
        operands = jax.tree.map(jnp.asarray, operands)

    def call():
        return jax.block_until_ready(fun(*operands))

    call()
    return call


def _median_seconds(call, seconds):
    times, end = [], time.perf_counter() + seconds
    while (start := time.perf_counter()) < end:
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def ratio_suite(comparisons, rounds=12, seconds_per_turn=0.1):
    class Ratio:
        params = [list(comparisons)]
        param_names = ["work"]
        timeout = 300

        def track_time_over_peer(self, work):
            """The two sides take turns in one process, so that a slow spell hits both."""
            ours, peer = (_ready(comparisons[work], side) for side in ("ours", "peer"))
            return statistics.median(
                _median_seconds(ours, seconds_per_turn) / _median_seconds(peer, seconds_per_turn)
                for _ in range(rounds)
            )

        track_time_over_peer.unit = "ratio"

    return Ratio


def suites(family, comparisons, **turns):
    """The `Speed`, `Ratio`, `Compile` and `Error` classes of a family of `python -m safenum`."""

    class Speed:
        params = [list(comparisons), ["ours", "peer"]]
        param_names = ["work", "side"]
        timeout = 300

        def setup(self, work, side):
            self.call = _ready(comparisons[work], side)

        def time_call(self, work, side):
            self.call()

        def peakmem_call(self, work, side):
            self.call()

    class Compile:
        params = [list(comparisons), ["ours", "peer"]]
        param_names = ["work", "side"]
        timeout = 300

        def track_seconds(self, work, side):
            comparison = comparisons[work]
            if side == "peer" and comparison.to_host:
                return float("nan")
            with x64(comparison.x64):
                operands = jax.tree.map(jnp.asarray, comparison.operands())
                start = time.perf_counter()
                jax.jit(getattr(comparison, side)).lower(*operands).compile()
                return time.perf_counter() - start

        track_seconds.unit = "seconds"

    checks = {check.name: check for check in FAMILIES[family](np.random.default_rng(0))}

    class Error:
        params = [list(checks), ["safenum", "stock"]]
        param_names = ["check", "side"]

        def track_error(self, check, side):
            """In the unit that `python -m safenum` prints for the check."""
            error = getattr(run(family, checks[check]), side)
            return float("nan") if error is None else error

        track_error.unit = "error"

    return Speed, ratio_suite(comparisons, **turns), Compile, Error
