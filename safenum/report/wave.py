"""A 3-D k-space acoustic solver, of the kind that gave NaNs under `jit` on a GPU."""

from __future__ import annotations

from typing import Any

import jax
import numpy as np

STEPS, DX, DT, SOUND_SPEED = 200, 1e-4, 2e-5, 1.5


def spike(n: int) -> np.ndarray:
    pressure = np.zeros((n, n, n), np.float32)
    pressure[n // 2, n // 2, n // 2] = 1
    return pressure


def solve(jnp: Any, pressure: Any, scan: Any = jax.lax.scan) -> Any:
    """p'' = c^2 laplacian p in the module `jnp`, by a leapfrog that sinc makes exact in time."""
    n = pressure.shape[0]
    axes = [jnp.fft.fftfreq(n, DX), jnp.fft.fftfreq(n, DX), jnp.fft.rfftfreq(n, DX)]
    cycles = SOUND_SPEED * DT * jnp.sqrt(sum(k**2 for k in jnp.meshgrid(*axes, indexing="ij")))
    # The last factor is 1. A constant like it was what set the bug off.
    operator = -((2 * np.pi * cycles * jnp.sinc(cycles)) ** 2) * jnp.sinc(jnp.zeros(cycles.shape))

    def step(state: Any, _: None) -> Any:
        p, change = state
        spectrum = jnp.fft.rfftn(p)
        change = change + jnp.fft.irfftn(
            operator.astype(spectrum.dtype) * spectrum, p.shape, (0, 1, 2)
        )
        return (p + change, change), None

    return scan(step, (pressure, jnp.zeros_like(pressure)), None, STEPS)[0][0]
