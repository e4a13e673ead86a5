"""The samplers' definitions, as maps from random bits to exact values.

`bits[..., 0]` and `bits[..., 1]` are the high and low words of k, and u = (k + 1/2) / 2^64. A
continuous sample is the quantile of u. Parameters broadcast against `bits[..., 0]`.
"""

from __future__ import annotations

import bisect
import functools
import itertools
from collections.abc import Callable
from statistics import NormalDist
from typing import Any

import numpy as np

from safenum.reference._context import isolated, mp
from safenum.reference._numbers import DEFAULT_PRECISION, each, exact

__all__ = [
    "bernoulli", "categorical", "cauchy", "choice", "exponential", "geometric", "gumbel", "laplace",
    "logistic", "lognormal", "normal", "pareto", "randint", "rayleigh", "triangular",
    "truncated_normal", "uniform", "weibull_min",
]  # fmt: skip

_SPARE_BITS = 80  # u has 65, and they can all cancel


@isolated
def _of_unit(fun: Callable[..., Any], bits: Any, *parameters: Any, prec: int) -> np.ndarray:
    bits = np.asarray(bits)
    with mp.workprec(prec + _SPARE_BITS):
        return each(
            lambda hi, lo, *rest: fun(mp.ldexp(2 * (hi << 32 | lo) + 1, -65), *rest),
            bits[..., 0],
            bits[..., 1],
            *map(exact, parameters),
        )


def _quantile(p: Any, prec: int) -> Any:
    """Halley's iteration on Phi(z) = p, which triples the good bits at each step."""
    if p > 0.5:
        return -_quantile(1 - p, prec)
    if p > 1e-300:
        z = mp.mpf(NormalDist().inv_cdf(float(p)))
    else:
        square = -2 * mp.log(p)
        z = -mp.sqrt(square - mp.log(2 * mp.pi * square))
    while True:
        step = (mp.ncdf(z) - p) / mp.npdf(z)
        z -= step / (1 + z * step / 2)
        if abs(step) <= mp.ldexp(abs(z), -prec // 3 - 4):
            return z


def normal_from_bits(bits: Any, *, prec: int = DEFAULT_PRECISION) -> np.ndarray:
    """The z with Phi(z) = (k + 1/2) / 2^64, for k = 2^32 bits[..., 0] + bits[..., 1]."""
    return _of_unit(lambda u: _quantile(u, prec), bits, prec=prec)


normal = normal_from_bits


def uniform(
    bits: Any, minval: Any = 0, maxval: Any = 1, *, prec: int = DEFAULT_PRECISION
) -> np.ndarray:
    return _of_unit(lambda u, a, b: (1 - u) * a + u * b, bits, minval, maxval, prec=prec)


def _standard(name: str, quantile: Callable[[Any], Any]) -> Callable[..., np.ndarray]:
    def sample(bits: Any, *, prec: int = DEFAULT_PRECISION) -> np.ndarray:
        return _of_unit(quantile, bits, prec=prec)

    sample.__name__ = sample.__qualname__ = name
    return sample


exponential = _standard("exponential", lambda u: -mp.log(1 - u))
gumbel = _standard("gumbel", lambda u: -mp.log(-mp.log(u)))
laplace = _standard("laplace", lambda u: mp.log(2 * u) if u < 0.5 else -mp.log(2 - 2 * u))
logistic = _standard("logistic", lambda u: mp.log(u / (1 - u)))
cauchy = _standard("cauchy", lambda u: -mp.cospi(u) / mp.sinpi(u))


def lognormal(bits: Any, sigma: Any = 1, *, prec: int = DEFAULT_PRECISION) -> np.ndarray:
    return _of_unit(lambda u, s: mp.exp(s * _quantile(u, prec)), bits, sigma, prec=prec)


def rayleigh(bits: Any, scale: Any, *, prec: int = DEFAULT_PRECISION) -> np.ndarray:
    return _of_unit(lambda u, s: s * mp.sqrt(-2 * mp.log(1 - u)), bits, scale, prec=prec)


def pareto(bits: Any, b: Any, *, prec: int = DEFAULT_PRECISION) -> np.ndarray:
    return _of_unit(lambda u, b: (1 - u) ** (-1 / b), bits, b, prec=prec)


def weibull_min(
    bits: Any, scale: Any, concentration: Any, *, prec: int = DEFAULT_PRECISION
) -> np.ndarray:
    return _of_unit(
        lambda u, s, c: s * (-mp.log(1 - u)) ** (1 / c), bits, scale, concentration, prec=prec
    )


def triangular(
    bits: Any, left: Any, mode: Any, right: Any, *, prec: int = DEFAULT_PRECISION
) -> np.ndarray:
    def solve(u: Any, a: Any, c: Any, b: Any) -> Any:
        if u * (b - a) < c - a:
            return a + mp.sqrt(u * (b - a) * (c - a))
        return b - mp.sqrt((1 - u) * (b - a) * (b - c))

    return _of_unit(solve, bits, left, mode, right, prec=prec)


def geometric(bits: Any, p: Any) -> np.ndarray:
    return _of_unit(lambda u, p: int(mp.log(1 - u) / mp.log1p(-p)) + 1, bits, p, prec=64)


def randint(bits: Any, minval: int, maxval: int) -> np.ndarray:
    """Here `bits[..., :]` are all the words of k: two, or four for 64-bit integers."""
    words = np.moveaxis(np.asarray(bits).astype(object), -1, 0)
    k: Any = sum(word << 32 * i for i, word in enumerate(words[::-1]))
    return minval + (k * (maxval - minval) >> 32 * len(words))


def truncated_normal(
    bits: Any, lower: Any, upper: Any, *, prec: int = DEFAULT_PRECISION
) -> np.ndarray:
    """The x with Phi(x) = (1 - u) Phi(lower) + u Phi(upper)."""
    mass_below = functools.cache(mp.ncdf)

    def solve(u: Any, a: Any, b: Any) -> Any:
        if a > -b:
            return -solve(1 - u, -b, -a)
        return _quantile((1 - u) * mass_below(a) + u * mass_below(b), prec)

    return _of_unit(solve, bits, lower, upper, prec=prec)


def bernoulli(bits: Any, p: Any) -> np.ndarray:
    return _of_unit(lambda u, p: u < p, bits, p, prec=0).astype(bool)


@isolated
def choice(bits: Any, p: Any, *, prec: int = DEFAULT_PRECISION) -> np.ndarray:
    """The first index at which the running sum of the vector `p` exceeds u times its total."""
    with mp.workprec(prec + _SPARE_BITS):
        edges = list(itertools.accumulate(exact(p)))
    return _of_unit(lambda u: bisect.bisect(edges, u * edges[-1]), bits, prec=prec).astype(int)


@isolated
def categorical(bits: Any, logits: Any, *, prec: int = DEFAULT_PRECISION) -> np.ndarray:
    """`choice` with the weights exp(logits), for a vector of logits."""
    with mp.workprec(prec + _SPARE_BITS):
        return choice(bits, each(mp.exp, exact(logits)), prec=prec)
