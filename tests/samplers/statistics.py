"""Tests of fit, each at the level 10^-6."""

import numpy as np
from scipy import stats

LEVEL = 1e-6
DRAWS = 2**20


def fits(counts, probabilities):
    """Pearson's test, with neighbouring cells pooled until each expects about 50 draws.

    It has a power of 0.99 against a chi-square divergence of 0.002 in 2^20 draws: cell
    probabilities that are off by 4.5%, root mean square.
    """
    expected = probabilities * counts.sum()
    pools, filled = np.zeros(len(expected), int), 0.0
    for i in range(1, len(expected)):
        filled += expected[i - 1]
        pools[i], filled = (pools[i - 1] + 1, 0.0) if filled >= 50 else (pools[i - 1], filled)
    if filled + expected[-1] < 50:
        pools = np.minimum(pools, pools[-1] - 1)
    counts, expected = np.bincount(pools, counts), np.bincount(pools, expected)
    freedom = len(expected) - 1
    critical = stats.chi2.isf(LEVEL, freedom)
    assert stats.ncx2.sf(critical, freedom, 0.002 * DRAWS) > 0.99
    return ((counts - expected) ** 2 / expected).sum() < critical


def plausible(count, mean):
    least, most = stats.poisson.interval(1 - LEVEL, mean)
    return least <= int(count) <= most
