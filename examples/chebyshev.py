"""Differentiate a smooth function by Chebyshev collocation, in float32.

The derivative multiplies the error of coefficient k by up to k^2, so the transform's own rounding
errors show. The method is in Trefethen, "Spectral Methods in MATLAB" (SIAM, 2000), chapter 8.
"""

from functools import partial

import jax
import numpy as np

import safenum.numpy as jnp
from safenum.scipy.fft import dct, dst, idct

N = 128


def derivative(values: jax.Array, accuracy: str) -> jax.Array:
    """From f to f', both at the points cos(theta) with theta = pi (j + 1/2) / n."""
    n = values.shape[-1]
    coefficients = dct(values, norm="forward", accuracy=accuracy)
    # f is a cosine series in theta, and df/dx = -(df/dtheta) / sin(theta).
    slopes = jnp.roll(jnp.arange(n) * coefficients, -1, -1)
    sines = np.sin(np.pi * (np.arange(n) + 0.5) / n).astype(np.float32)
    return dst(slopes, type=3, accuracy=accuracy) / sines


def main() -> None:
    x = np.cos(np.pi * (np.arange(N) + 0.5) / N)
    frequencies = np.linspace(1, 20, 200)[:, None]
    values = (np.exp(x) * np.sin(frequencies * x)).astype(np.float32)
    exact = np.exp(x) * (np.sin(frequencies * x) + frequencies * np.cos(frequencies * x))

    errors = {}
    for accuracy in ("fast", "high"):
        slopes = jax.jit(partial(derivative, accuracy=accuracy))(values)
        errors[accuracy] = np.sqrt(np.mean((np.asarray(slopes) - exact) ** 2))
        print(f'accuracy="{accuracy}": RMS error of the derivative {errors[accuracy]:.2e}')
    print('What is left at "high" comes from rounding the samples to float32.')
    assert errors["high"] < errors["fast"] / 2
    assert np.abs(idct(dct(values)) - values).max() < 1e-6


if __name__ == "__main__":
    main()
