"""A 3-D k-space acoustic solver, of the kind that gave NaNs under jit on a GPU."""

import jax
import numpy as np
import pytest

import safenum
from tests.support import assert_same, standard_promotion

STEPS, DX, DT, SOUND_SPEED = 200, 1e-4, 2e-5, 1.5


def solve(jnp, pressure, scan=jax.lax.scan):
    """p'' = c^2 laplacian p, by a leapfrog whose sinc factor makes it exact in time."""
    n = pressure.shape[0]
    axes = [jnp.fft.fftfreq(n, DX), jnp.fft.fftfreq(n, DX), jnp.fft.rfftfreq(n, DX)]
    cycles = SOUND_SPEED * DT * jnp.sqrt(sum(k**2 for k in jnp.meshgrid(*axes, indexing="ij")))
    operator = -((2 * np.pi * cycles * jnp.sinc(cycles)) ** 2) * jnp.sinc(jnp.zeros(cycles.shape))

    def step(state, _):
        p, change = state
        change = change + jnp.fft.irfftn(operator * jnp.fft.rfftn(p), p.shape, (0, 1, 2))
        return (p + change, change), None

    return scan(step, (pressure, jnp.zeros_like(pressure)), None, STEPS)[0][0]


def eager_scan(step, state, _, length):
    for _ in range(length):
        state, _ = step(state, None)
    return state, None


@pytest.mark.parametrize("n", [32, pytest.param(64, marks=pytest.mark.exhaustive)])
def test_repeatable_finite_and_closer_to_float64(n):
    spike = np.zeros((n, n, n))
    spike[n // 2, n // 2, n // 2] = 1
    with standard_promotion():
        exact = solve(np, spike, eager_scan)
        spike = spike.astype("f4")
        compiled = jax.jit(lambda p: solve(safenum, p))
        runs = [np.asarray(compiled(spike)) for _ in range(5)]
        eager = solve(safenum, spike, eager_scan)
        stock = jax.jit(lambda p: solve(jax.numpy, p))(spike)
    assert np.isfinite(runs[0]).all()
    for run in runs[1:]:
        assert_same(run, runs[0])

    def distance(p, q):
        return np.linalg.norm(np.asarray(p, float) - q) / np.linalg.norm(q)

    # The solver's own float32 arithmetic rounds differently when fused: four operations a step.
    assert distance(eager, runs[0]) < 4 * STEPS * 2.0**-24
    assert distance(runs[0], exact) < distance(stock, exact)
