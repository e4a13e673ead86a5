"""The cosines and sines that transforms need, on the host."""

from __future__ import annotations

import math

import numpy as np

from safenum._numbers.tables import Table, precise

_CHUNK = 1 << 13  # elements at a time, so that NumPy's temporaries stay in cache


def cos_sin(k: np.ndarray, period: int) -> tuple[Table, Table]:
    """cos and sin of 2 pi k / period for a vector of integers, to a relative 2^-102.

    The angle is reduced to the first octant in integers, so that 0 and 1 are exact and symmetric
    entries equal. There it is the sum of a coarse and a fine angle, from two tables of about
    sqrt(period) entries each.
    """
    octant, rest = np.divmod(8 * (np.asarray(k, np.int64) % period), period)
    rest = np.where(octant % 2, period - rest, rest)  # in units of pi / (4 period)
    step = math.isqrt(period) + 1
    fine_cos, fine_sin = _multiples(1, period, step)
    coarse_cos, coarse_sin = _multiples(step, period, step)
    words = np.empty((2, 2, len(rest)))
    for start in range(0, len(rest), _CHUNK):
        part = slice(start, start + _CHUNK)
        i, j = np.divmod(rest[part], step)
        c = coarse_cos[i] * fine_cos[j] + -(coarse_sin[i] * fine_sin[j])
        s = coarse_sin[i] * fine_cos[j] + coarse_cos[i] * fine_sin[j]
        words[:, :, part] = (c.hi, c.lo), (s.hi, s.lo)
    swapped = (octant + 1) & 2 != 0
    cos = np.where(swapped, words[1], words[0]) * np.where((octant + 2) & 4, -1, 1)
    sin = np.where(swapped, words[0], words[1]) * np.where(octant & 4, -1, 1)
    return Table(*cos), Table(*sin)


def _multiples(step: int, period: int, count: int) -> tuple[Table, Table]:
    """cos and sin of 0, a, 2a, ... for the angle a = step pi / (4 period)."""
    mp = precise()
    points = [mp.expjpi(mp.mpf(i * step) / (4 * period)) for i in range(count)]
    return Table.of(z.real for z in points), Table.of(z.imag for z in points)
