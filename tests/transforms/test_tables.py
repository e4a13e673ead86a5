"""Host tables against mpmath, and the bound on their cache."""

import mpmath
import numpy as np
import pytest

from safenum._numbers import table_cache
from safenum._numbers.roots_of_unity import cos_sin


@pytest.mark.parametrize("period", [1, 2, 12, 31, 1024, 4 * 1009, 2**27 + 1])
def test_cos_sin_has_102_bits(period, rng):
    near_zeros = np.arange(9)[:, None] * period // 8 + np.arange(-1, 2)
    k = np.concatenate([near_zeros.ravel(), rng.integers(-period, 3 * period, 200)])
    with mpmath.workprec(200):
        for table, exact in zip(cos_sin(k, period), (mpmath.cospi, mpmath.sinpi), strict=True):
            for i, hi, lo in zip(k.tolist(), table.hi, table.lo, strict=True):
                want = exact(mpmath.mpf(2 * i) / period)
                assert abs(mpmath.mpf(hi) + lo - want) <= mpmath.ldexp(abs(want), -102)


def test_cache_is_bounded_and_evicts_the_oldest(monkeypatch):
    monkeypatch.setattr(table_cache, "CACHE_BYTES", 2500)
    builds = []

    @table_cache.cached
    def build(name, size):
        builds.append(name)
        return np.zeros(size, np.uint8)

    for name, size in [("a", 1000), ("b", 1000), ("a", 1000), ("c", 1000), ("huge", 9000)] * 2:
        build(name, size)
        assert table_cache.cached_bytes() <= 2500
    assert builds == ["a", "b", "c", "huge", "b", "c", "huge"]
