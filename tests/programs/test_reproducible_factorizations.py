"""Factorizations of several blocks and strips keep the bits that they were released with."""

import hashlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from safenum import accurate, reproducible
from safenum._compat.x64 import x64
from tests.support import standard_promotion


def dominant(a):
    return jnp.where(jnp.eye(len(a), dtype=bool), a + len(a), a)


def solve(a):
    return lax.linalg.triangular_solve(dominant(a), a, left_side=True, lower=True)


def work(n):
    return {
        "cholesky": (lambda a: lax.linalg.cholesky(dominant(a), symmetrize_input=False), n, n),
        "lu": (lax.linalg.lu, n, n),
        "tall lu": (lax.linalg.lu, n, 70),
        "wide lu": (lax.linalg.lu, 40, n),
        "solve": (solve, n, n),
        "qr": (jnp.linalg.qr, n, n),
        "wide qr": (jnp.linalg.qr, n - 20, n + 100),
        "batch of qr": (jnp.linalg.qr, 2, n + 8, n - 3),
        "svd": (jnp.linalg.svd, n, n // 7),
    }


def matrices(shape, dtype):
    """A dense one, and one that is mostly zeros of either sign."""
    rng = np.random.default_rng(1)
    x = rng.standard_normal((2, *shape))
    if dtype == "complex128":  # the backend chooses the signs of its zeros
        return [x[0] + 1j * x[1]]
    sparse = np.where(rng.random(x.shape) < 0.9, x * 0, np.round(x * 2))
    return [x[0].astype(dtype), sparse[0].astype(dtype)]


def with_low_bits(fun):
    def both(a):
        ys = jax.tree.leaves(fun(a))
        return ys, [y - y.astype(np.float32) for y in ys if y.dtype.kind == "f"]

    return both


def digest(results):
    return hashlib.md5(b"".join(np.asarray(y).tobytes() for y in jax.tree.leaves(results)))


RELEASED = [
    ("cholesky", 333, "float64", False, "d492d7b3 29ff50cc"),
    ("lu", 333, "float64", False, "0c0d3c72 8e285cf6"),
    ("tall lu", 333, "float64", False, "40ed9200 3a34fa6b"),
    ("wide lu", 333, "float64", False, "47405887 e0fec8e0"),
    ("solve", 333, "float64", False, "c6ce9357 5183630b"),
    ("qr", 333, "float64", False, "eee75f02 33fa7ec6"),
    ("wide qr", 333, "float64", False, "9f15e61d 6b123884"),
    ("batch of qr", 333, "float64", False, "7807da9d cb573e60"),
    ("svd", 333, "float64", False, "6537645d 703121fb"),
    ("cholesky", 333, "complex128", False, "81532d69"),
    ("lu", 333, "complex128", False, "c1aacaad"),
    ("solve", 333, "complex128", False, "61ccfe64"),
    ("qr", 333, "complex128", False, "601a27db"),
    ("cholesky", 290, "float32", False, "6d848300 12397674"),
    ("lu", 290, "float32", False, "29390d11 dac18f0d"),
    ("solve", 290, "float32", False, "84df9955 91971a9d"),
    ("qr", 290, "float32", False, "8f2d5574 5a639c00"),
    ("cholesky", 270, "float64", True, "efefe14e ee0721f1"),
    ("lu", 270, "float64", True, "ea7f1f59 26fccefe"),
    ("solve", 270, "float64", True, "e265c0d8 b7997821"),
    ("qr", 270, "float64", True, "76d800d6 4bf1cad5"),
]


def marked(case):
    is_usual = case[0] in ("cholesky", "lu", "solve", "qr") and case[2:4] == ("float64", False)
    return pytest.param(*case, marks=pytest.mark.slow if is_usual else pytest.mark.exhaustive)


@pytest.mark.parametrize(
    ("name", "n", "dtype", "in_pairs", "released"), list(map(marked, RELEASED))
)
def test_the_bits_are_those_released(name, n, dtype, in_pairs, released):
    fun, *shape = work(n)[name]
    ours = reproducible(accurate(with_low_bits(fun)) if in_pairs else fun)
    with x64(True), standard_promotion():
        found = [digest(ours(a)).hexdigest()[:8] for a in matrices(shape, dtype)]
    assert found == released.split()
