"""How one long float64 FFT at accuracy="highest" grows with its length."""

import time
from functools import partial

import jax
import jax.numpy as jnp

import safenum

from ._harness import normal_array


class Highest:
    params = [[14, 17, 20, 23]]
    param_names = ["log2 n"]
    timeout = 600

    def setup(self, power):
        jax.config.update("jax_enable_x64", True)
        self.x = jnp.asarray(normal_array(2**power, "complex128"))
        self.fft = jax.jit(partial(safenum.fft.fft, accuracy="highest"))

    def _seconds(self):
        start = time.perf_counter()
        self.fft(self.x).block_until_ready()
        return time.perf_counter() - start

    def track_first_call_seconds(self, power):
        """Tables and compilation included."""
        return self._seconds()

    def track_nanoseconds_per_n_log_n(self, power):
        return min(self._seconds() for _ in range(5)) * 1e9 / (power * 2**power)

    def peakmem_call(self, power):
        self._seconds()

    track_first_call_seconds.unit = "seconds"
    track_nanoseconds_per_n_log_n.unit = "nanoseconds"
