"""Follow an orbit of Lorenz's equations in float64, and in pairs of float64.

python examples/chaotic_orbit.py orbit.png  # the plot needs safenum[plot]

Any rounding error grows tenfold in about 2.5 units of time. The reference takes the same steps in
mpmath, so the errors here are those of rounding alone, and not of the method.
"""

import argparse

import jax
import jax.numpy as jnp
import numpy as np

import safenum
from safenum.testing import in_mpmath

STEP, STEPS = 0.02, 4500


def slope(u: jax.Array) -> jax.Array:
    x, y, z = u
    return jnp.stack([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z])


def orbit(start: jax.Array) -> jax.Array:
    def step(u: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
        u += STEP * slope(u + STEP / 2 * slope(u))
        return u, u

    return jax.lax.scan(step, start, None, STEPS)[1]


def plot(errors: dict[str, np.ndarray], path: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 3.5), layout="constrained")
    axes = figure.subplots()
    for name, error in errors.items():
        axes.semilogy(STEP * np.arange(1, STEPS + 1), error, label=name, linewidth=1)
    axes.set(xlabel="time", ylabel="relative error of the state", ylim=(1e-18, 10))
    axes.legend()
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", nargs="?", help="where to save a plot of the errors")
    output = parser.parse_args().output
    jax.config.update("jax_enable_x64", True)

    start = np.array([-6.0, -9.0, 20.0])
    exact, errors, ends = in_mpmath(orbit)(start), {}, {}
    for name, fun in (("float64", jax.jit(orbit)), ("accurate", safenum.accurate(orbit))):
        errors[name] = safenum.testing.normwise_error(fun(start), exact, axis=-1)
        ends[name] = [STEP * np.append(errors[name] > e, True).argmax() for e in (2.0**-53, 0.1)]
        print(
            "{}: all digits are right until t = {:.0f}, one until {:.0f}".format(name, *ends[name])
        )
    if output:
        plot(errors, output)
    assert ends["accurate"][0] > 30
    assert ends["accurate"][1] > 1.7 * ends["float64"][1]


if __name__ == "__main__":
    main()
