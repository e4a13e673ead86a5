"""The prime factors of a length, which set an FFT's speed and its error."""

from __future__ import annotations

import math


def without_factors(n: int, largest: int) -> int:
    """n > 0 with every prime factor up to `largest` divided out."""
    for factor in range(2, largest + 1):
        while n % factor == 0:
            n //= factor
    return n


def is_smooth(n: int, largest: int) -> bool:
    return without_factors(n, largest) == 1


def next_smooth(n: int, largest: int) -> int:
    """The least number from n up that has no prime factor above `largest`."""
    odd = {1}
    for factor in range(3, largest + 1, 2):
        odd = {m * factor**k for m in odd for k in range(n.bit_length()) if m * factor**k < 2 * n}
    return min(m << ((n - 1) // m).bit_length() for m in odd)


def costs_the_backend_digits(n: int) -> bool:
    """Whether the CPU's FFT has up to twice the error that it need have at this length.

    It takes a prime factor from 110 up through a convolution. Below about 400, a direct
    butterfly, which is what pocketfft uses, is the more accurate. At a prime length the two
    libraries choose alike, except for real transforms between 135 and 200.
    """
    if without_factors(n, math.isqrt(n)) == n:
        return 135 <= n < 200
    return without_factors(n, 109) != without_factors(n, 400)
