"""Every input of the 16-bit and 32-bit kernels, with `pytest -m exhaustive`.

mpmath is too slow for 2^32 cases. Each result is instead judged by its definition, in a separate
program that reads codes through tables of float64 values and does only exact arithmetic on them.
"""

import functools
import time
from typing import NamedTuple

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from scipy import special

import safenum
from tests.samplers.random_bits import bound, words
from tests.support import ON_CPU, x64

pytestmark = pytest.mark.exhaustive

CHUNK = 2**19  # inputs at a time, so that temporaries stay in cache


@pytest.fixture
def progress(capsys):
    """A function that rewrites one line of the terminal, at most once a second."""
    last = {"time": 0, "text": ""}

    def show(text, end=""):
        last["text"] = text
        if end or time.monotonic() > last["time"] + 1:
            last["time"] = time.monotonic()
            with capsys.disabled():
                print(f"\r{text:<90}", end=end, flush=True)

    yield show
    show(last["text"], "\n")


class Ladder(NamedTuple):
    """A format's magnitudes by code. The code for overflow stands one step past the largest."""

    dtype: np.dtype
    rungs: np.ndarray
    overflow: int

    @classmethod
    def of(cls, name):
        dtype = np.dtype(name)
        with np.errstate(invalid="ignore"):
            rungs = np.arange(256**dtype.itemsize // 2, dtype=f"u{dtype.itemsize}")
            rungs = rungs.view(dtype).astype(float)
        overflow = int(np.isfinite(rungs).sum())
        rungs[overflow] = 2 * rungs[overflow - 1] - rungs[overflow - 2]
        return cls(dtype, np.append(rungs, np.nan), overflow)

    def rung(self, index):
        return jnp.asarray(self.rungs).at[index].get(mode="clip")

    def split(self, code):
        code, half = code.astype(np.int32), 256**self.dtype.itemsize // 2
        return code >= half, code % half

    def value(self, code):
        negative, index = self.split(code)
        size = jnp.where(index == self.overflow, np.inf, self.rung(index))
        return jnp.where(negative, -size, size)

    def is_nearest(self, code, x):
        """Ties go to the even code. The sign of a zero counts."""
        negative, index = self.split(code)
        here, twice = self.rung(index), 2 * abs(x)
        low = here + self.rung(jnp.maximum(index - 1, 0))
        high = jnp.where(index == self.overflow, np.inf, here + self.rung(index + 1))
        inside = jnp.where(
            index % 2 == 0, (low <= twice) & (twice <= high), (low < twice) & (twice < high)
        )
        inside |= (index == self.overflow) & jnp.isinf(x)
        is_nan = index >= min(self.overflow + 1, self.rungs.size - 2)
        return jnp.where(jnp.isnan(x), is_nan, inside & (negative == jnp.signbit(x)))


def codes_of(results):
    return [jax.lax.bitcast_convert_type(y, f"uint{8 * y.dtype.itemsize}") for y in results]


def sweep_pairs(fun, name, judge, progress):
    """How many pairs `judge` puts in each of its classes."""
    ladder, every = Ladder.of(name), np.arange(2**16, dtype=np.uint16)
    run = jax.jit(lambda a, b: codes_of(fun(a, b)))

    @jax.jit
    def count(a, b, first, second):
        classes = judge(ladder, ladder.value(a), ladder.value(b), first, second)
        return {label: found.sum(dtype=np.int32) for label, found in classes.items()}

    totals = {}
    for a in every.reshape(-1, CHUNK // 2**16, 1):
        results = run(a.view(name), every[None].view(name))
        with x64(True):
            for label, n in count(a, every[None], *results).items():
                totals[label] = totals.get(label, 0) + int(n)
        progress(f"{fun.__name__} {name}: {(int(a.max()) + 1) / 2**16:.0%} of 2^32 pairs, {totals}")
    return totals


def judge_sum(ladder, a, b, s_code, e_code):
    s, e = ladder.value(s_code), ladder.value(e_code)
    # a + b may round, but only where the smaller is too small to matter to the nearest code.
    nearest = ladder.is_nearest(s_code, a + b)
    big, small = (jnp.where(abs(a) >= abs(b), *pair) for pair in ((a, b), (b, a)))
    error = jnp.where(jnp.isfinite(s), small - (s - big), 0)
    exact, tiny = nearest & (e == error), float(ml_dtypes.finfo(ladder.dtype).tiny)
    subnormal = [(x != 0) & (abs(x) < tiny) for x in (a, b, a + b, error)]
    flushed = ~exact & functools.reduce(jnp.logical_or, subnormal) & (abs(e - error) < 2 * tiny)
    return {"exact": exact, "flushed": flushed}


def judge_product(ladder, a, b, p_code, e_code):
    p, e = ladder.value(p_code), ladder.value(e_code)
    nearest, error = ladder.is_nearest(p_code, a * b), jnp.where(jnp.isfinite(p), a * b - p, 0)
    too_fine = error % ladder.rungs[1] != 0
    return {
        "exact": nearest & (e == error),
        "too fine": nearest & too_fine & (abs(e - error) <= ladder.rungs[1] / 2),
    }


@pytest.mark.parametrize("name", ["bfloat16", "float16"])
def test_two_sum_of_every_pair(name, progress):
    totals = sweep_pairs(safenum.two_sum, name, judge_sum, progress)
    assert totals["exact"] + (totals["flushed"] if ON_CPU and name == "bfloat16" else 0) == 2**32


@pytest.mark.parametrize("name", ["bfloat16", "float16"])
def test_two_prod_of_every_pair(name, progress):
    assert sum(sweep_pairs(safenum.two_prod, name, judge_product, progress).values()) == 2**32


@pytest.mark.parametrize("name", ["bfloat16", "float16", "float8_e4m3fn"])
def test_rounding_of_every_float32(name, progress):
    ladder, fraction = Ladder.of(name), np.arange(CHUNK, dtype=np.uint32)
    extremes = [jnp.full(CHUNK, bits, np.uint32) for bits in (np.uint32(0), ~np.uint32(0))]

    @jax.jit
    def run(x, *extremes):
        neighbours = (safenum.stochastic_round_bits(bits, x, name) for bits in extremes)
        return codes_of([safenum.round_nearest(x, name), *neighbours])

    @jax.jit
    def count_right(lead, unit, nearest, down, up):
        """The inputs are (lead + fraction) * unit. No float32 is converted, so none is flushed."""
        steps = lead + jnp.arange(CHUNK, dtype=float)
        x = jnp.where(jnp.isinf(unit) & (steps > 2**23), np.nan, steps * unit)
        negative, index = ladder.split(down)
        below, above = ladder.rung(index), ladder.rung(index + 1)
        moves = abs(x) - below >= 2.0**-32 * (above - below)
        between = (below <= abs(x)) & (abs(x) < above) & (negative == jnp.signbit(x))
        neighbours = jnp.where(
            abs(x) <= ladder.rungs[ladder.overflow - 1],
            between & (up == down + moves.astype(down.dtype)),
            (down == nearest) & (up == nearest),
        )
        return (ladder.is_nearest(nearest, x) & neighbours).sum(dtype=np.int32)

    right = 0
    for first in range(0, 2**32, CHUNK):
        field, sign = (first >> 23) % 256, (-1.0) ** (first >> 31)
        results = run((fraction | np.uint32(first)).view(np.float32), *extremes)
        unit = sign * (np.inf if field == 255 else 2.0 ** (max(field, 1) - 150))
        with x64(True):
            right += int(count_right(2.0**23 * (field > 0) + first % 2**23, unit, *results))
        progress(f"rounding to {name}: {(first + CHUNK) / 2**32:.0%} of 2^32 inputs, {right} right")
    assert right == 2**32


def test_normal_in_every_binade(rng, progress):
    """2^21 points of each binade of the distance to the tail, and of that to the centre.

    The oracle is SciPy's float64 quantile. Complementing the bits gives the upper half.
    """
    run, worst = jax.jit(functools.partial(safenum.random.normal_from_bits, dtype="float32")), 0
    strata = np.arange(2**21, 2**22, dtype=np.uint64) << np.uint64(42)
    for shift in range(2, 65):
        distance = (strata | rng.integers(0, 2**42, strata.size, np.uint64)) >> np.uint64(shift)
        share = (distance + 0.5) / 2.0**64
        for k, exact in (
            (distance, special.ndtri(share)),
            (np.uint64(2**63 - 1) - distance, -np.sqrt(2) * special.erfinv(2 * share)),
        ):
            z = np.asarray(run(words(k)))
            assert (np.asarray(run(~words(k))) == -z).all()
            worst = max(worst, (abs(z - exact) / np.ldexp(1.0, np.frexp(exact)[1] - 24)).max())
            assert np.isfinite(z).all()
        progress(f"normal_from_bits: {shift - 1} of 63 binades, at most {worst:.2f} ulp")
    assert worst <= (2.5 if ON_CPU else bound("float32"))
