"""What each kernel should compute, in mpmath and exact integers.

Nothing here uses JAX or shares code with the kernels. Inputs are read exactly. Real-valued
results are NumPy object arrays of `mpf` or `mpc`, good to `prec` bits, for
`safenum.testing.ulp_error`; results that are floating-point numbers by definition come in their
dtype.
"""

from safenum.reference._numbers import exact
from safenum.reference._quantile import normal_from_bits
from safenum.reference._rounding import (
    neighbours,
    round_nearest,
    stochastic_add_bits,
    stochastic_round_bits,
    two_sum,
)
from safenum.reference._transforms import dct, fft, idct, ifft, irfft, rfft

__all__ = [
    "dct",
    "exact",
    "fft",
    "idct",
    "ifft",
    "irfft",
    "neighbours",
    "normal_from_bits",
    "rfft",
    "round_nearest",
    "stochastic_add_bits",
    "stochastic_round_bits",
    "two_sum",
]
