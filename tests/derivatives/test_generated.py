"""A derivative under `accurate` is right or not finite, and right for the causes that it mends."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import safenum
from tests.derivatives.programs import PIECES, Program, in_jax
from tests.support import standard_promotion, x64

DERIVATIVES = [(1, jax.grad), (1, jax.grad), (1, jax.jacfwd), (2, jax.hessian)]


def marked(seed):
    marks = [pytest.mark.slow] * (seed > 0) + [pytest.mark.exhaustive] * (seed % 5 > 0)
    return pytest.param(seed, marks=marks)


@pytest.mark.parametrize("seed", [marked(seed) for seed in range(80)])
def test_generated_program(seed):
    program, rng = Program.of(seed), np.random.default_rng([seed, 99])
    order, derivative = DERIVATIVES[rng.integers(4)]
    dtype = np.dtype(rng.choice(["float32", "float64"]))
    fun = partial(program, in_jax(safenum.numpy if rng.random() < 0.25 else jnp))
    with x64(dtype == np.float64), standard_promotion():
        inside = rng.random() < 0.5
        wrapped = safenum.accurate(derivative(fun)) if inside else derivative(safenum.accurate(fun))
        compiled = jax.jit(wrapped)
        found = [(x, np.asarray(compiled(x), float)) for x in program.points.astype(dtype)]
    bound = 1e-9 if (order, dtype) == (2, np.float64) else 4 * np.finfo(dtype).eps / 2
    for x, actual in found:
        exact, is_finite = program.differences(x, order), np.isfinite(actual)
        assert is_finite.all() or order > min(map(PIECES.get, program.pieces)), (program, x)
        size = max(abs(exact).max(), 1e-3 / program.scale**order)  # some are 0 by symmetry
        error = abs(actual - exact)[is_finite].max(initial=0)
        assert error <= bound * size, (program, x, actual, exact)
