"""Measure the float64 FFT at accuracy="highest" on random input, for docs/transforms.md.

    python -m tools.transform_shares

Past 4096 points it judges 4096 evenly spaced bins. Those are the DFT of the input wrapped around
and added up, which is short enough for mpmath.
"""

import math

import jax
import mpmath
import numpy as np

import safenum
from safenum import reference, testing

POWERS, BINS, ROWS = (5, 10, 16, 18, 20, 22, 24), 4096, 2


def exact_sum(terms: np.ndarray) -> mpmath.mpf:
    """To 106 bits."""
    head = math.fsum(terms)
    return mpmath.fadd(head, math.fsum([*terms, -head]), exact=True)


def measure(n: int, rng: np.random.Generator) -> tuple[float, float]:
    bins = min(n, BINS)
    shape = (ROWS * BINS // bins, n)
    x = rng.standard_normal(shape) + 1j * rng.standard_normal(shape)
    y = np.asarray(safenum.fft.fft(x, accuracy="highest"))[:, :: n // bins]
    columns = x.reshape(shape[0], -1, bins).swapaxes(1, 2).reshape(-1, n // bins)
    with mpmath.workprec(128):
        wrapped = [mpmath.mpc(exact_sum(z.real), exact_sum(z.imag)) for z in columns]
    exact = reference.fft(np.array(wrapped).reshape(y.shape))
    return testing.correctly_rounded_share(y, exact), float(testing.normwise_error(y, exact))


def main() -> None:
    jax.config.update("jax_enable_x64", True)
    rng = np.random.default_rng(0)
    shares, errors = zip(*(measure(2**power, rng) for power in POWERS), strict=True)
    for row in (
        ["n", *(f"2^{power}" for power in POWERS)],
        ["---"] * (len(POWERS) + 1),
        ["Correctly rounded", *(f"{share:.2%}" for share in shares)],
        ["Normwise error / u", *(f"{error * 2**53:.2f}" for error in errors)],
    ):
        print(f"| {' | '.join(row)} |")


if __name__ == "__main__":
    main()
