"""A Gaussian process that learns how smooth its data are.

python examples/matern_smoothness.py

The Matern kernel holds a Bessel function whose order is the smoothness. JAX has no such function,
and SciPy's has no derivative in its order, so the smoothness is usually fixed at 1/2, 3/2 or 5/2.
"""

import jax
import jax.numpy as jnp
import numpy as np
import scipy.optimize
import scipy.special

from safenum.scipy.special import gammaln, log_kv

POINTS, NOISE, LENGTH = 200, 1e-3, 0.5

rng = np.random.default_rng(0)
places = rng.uniform(0, 10, POINTS)
distances = abs(places[:, None] - places)
is_self = np.eye(POINTS, dtype=bool)


def covariance(smoothness: jax.Array, length: jax.Array) -> jax.Array:
    """By logarithms, since the power and the Bessel function each leave the range."""
    z = jnp.sqrt(2 * smoothness) * np.where(is_self, 1, distances) / length
    logarithm = smoothness * jnp.log(z / 2) + log_kv(smoothness, z) - gammaln(smoothness)
    return jnp.where(is_self, 1 + NOISE**2, 2 * jnp.exp(logarithm))


@jax.jit
@jax.value_and_grad
def loss(logarithms: jax.Array, data: jax.Array) -> jax.Array:
    """The negative log likelihood, less a constant."""
    factor = jnp.linalg.cholesky(covariance(*jnp.exp(logarithms)))
    whitened = jax.scipy.linalg.solve_triangular(factor, data, lower=True)
    return whitened @ whitened / 2 + jnp.log(jnp.diag(factor)).sum()


def draw(smoothness: float) -> np.ndarray:
    """From the same kernel, in SciPy."""
    z = np.sqrt(2 * smoothness) * np.where(is_self, 1, distances) / LENGTH
    kernel = 2 * (z / 2) ** smoothness * scipy.special.kv(smoothness, z)
    matrix = np.where(is_self, 1 + NOISE**2, kernel / scipy.special.gamma(smoothness))
    return np.linalg.cholesky(matrix) @ rng.standard_normal(POINTS)


def main() -> None:
    jax.config.update("jax_enable_x64", True)
    start = np.zeros(2)
    for truth in (0.4, 1.2, 2.8):
        data = draw(truth)
        fit = scipy.optimize.minimize(loss, start, (data,), "L-BFGS-B", jac=True)
        smoothness, length = np.exp(fit.x)
        print(f"smoothness {truth}: found {smoothness:.2f}, length {length:.2f}, {fit.nit} steps")
        assert abs(smoothness / truth - 1) < 0.25

    # A difference of losses agrees with the slope in the smoothness.
    step = np.array([1e-5, 0])
    difference = (loss(start + step, data)[0] - loss(start - step, data)[0]) / 2e-5
    assert abs(difference / loss(start, data)[1][0] - 1) < 1e-6


if __name__ == "__main__":
    main()
