"""A 3-D k-space acoustic solver in float32, with `jax.numpy` and with `safenum.numpy`.

The solver is written once, and only the module differs. NumPy in float64 is the yardstick.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy
import numpy as np

import safenum.numpy

N, STEPS = 32, 200
SPACING, TIME_STEP, SOUND_SPEED = 1e-4, 2e-8, 1500.0  # m, s, m/s


def cycles_per_step(jnp: Any) -> Any:
    """How far each Fourier mode turns in one step."""
    axes = [jnp.fft.fftfreq(N, SPACING)] * 2 + [jnp.fft.rfftfreq(N, SPACING)]
    return SOUND_SPEED * TIME_STEP * jnp.sqrt(sum(k**2 for k in jnp.meshgrid(*axes, indexing="ij")))


def solve(jnp: Any, pressure: jax.Array) -> jax.Array:
    """p'' = c^2 laplacian p from rest, by a leapfrog that the sinc makes exact in time."""
    cycles = cycles_per_step(jnp)
    operator = -((2 * np.pi * cycles * jnp.sinc(cycles)) ** 2)

    def acceleration(p: jax.Array) -> jax.Array:
        return jnp.fft.irfftn(operator * jnp.fft.rfftn(p), p.shape)

    def step(state: Any, _: None) -> Any:
        p, change = state
        change = change + acceleration(p)
        return (p + change, change), None

    return jax.lax.scan(step, (pressure, -acceleration(pressure) / 2), None, STEPS)[0][0]


def main() -> None:
    spike = np.zeros((N, N, N), np.float32)
    spike[N // 2, N // 2, N // 2] = 1
    modes = np.fft.rfftn(spike.astype(float)) * np.cos(2 * np.pi * STEPS * cycles_per_step(np))
    exact = np.fft.irfftn(modes, spike.shape, (0, 1, 2))

    errors = []
    for jnp in (jax.numpy, safenum.numpy):
        pressure = jax.jit(partial(solve, jnp))(spike)
        errors.append(np.linalg.norm(np.asarray(pressure) - exact) / np.linalg.norm(exact))
        print(f"{jnp.__name__}: relative error {errors[-1]:.2e} after {STEPS} steps")
    assert errors[1] < errors[0] < 1e-3


if __name__ == "__main__":
    main()
