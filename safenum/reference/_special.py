"""Distributions and special functions, and their derivatives, in mpmath."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from safenum.reference._context import mp
from safenum.reference._numbers import DEFAULT_PRECISION, each, exact

exp, inf, log, loggamma, mpf, nan = mp.exp, mp.inf, mp.log, mp.loggamma, mp.mpf, mp.nan
Tails = tuple[Any, Any]  # the lower and the upper


def _continued_fraction(term: Callable[[int], tuple[Any, Any]]) -> Any:
    """1 / (b0 + a1 / (b1 + a2 / ...)) for the terms (a, b), evaluated backwards ever deeper."""
    depth, last = 16, None
    while True:
        rest = mpf(0)
        for k in range(depth, 0, -1):
            a, b = term(k)
            rest = a / (b + rest)
        value = 1 / (term(0)[1] + rest)
        if last is not None and abs(value - last) <= abs(value) * mp.eps * 2**24:
            return value
        depth, last = 2 * depth, value


def _by_quadrature(log_density: Callable[[Any], Any], x: Any, mean: Any, spread: Any) -> Tails:
    """For a nearly normal distribution, near its mean."""
    step, top = spread if x > mean else -spread, log_density(x)
    ends = mp.linspace(0, mp.sqrt(1.7 * mp.prec), 4)
    area = mp.quad(lambda t: exp(log_density(x + t * step) - top), ends, method="gauss-legendre")
    tail = area * spread * exp(top)
    return (1 - tail, tail) if x > mean else (tail, 1 - tail)


def _log_gamma_density(a: Any, x: Any) -> Any:
    return _log_power(x, a - 1) - x - loggamma(a)


def _log_beta_density(a: Any, b: Any, x: Any) -> Any:
    rest = mp.fsub(1, x, exact=True)
    return (
        _log_power(x, a - 1) + _log_power(rest, b - 1) + loggamma(a + b) - loggamma(a) - loggamma(b)
    )


def _log_power(x: Any, n: Any) -> Any:
    return n * log(x) if n else mpf(0)


def _gamma_tails(a: Any, x: Any) -> Tails:
    if x <= 0 or x == inf:
        return mpf(x > 0), mpf(x <= 0)
    if a > 1e5 and abs(x - a) < 3 * mp.sqrt(a):
        constant = loggamma(a)
        return _by_quadrature(lambda t: (a - 1) * log(t) - t - constant, x, a, mp.sqrt(a))
    front = exp(_log_gamma_density(a, x)) * x
    if x > a + 8:
        upper = front * _continued_fraction(lambda k: (k * (a - k), x - a + 2 * k + 1))
        return 1 - upper, upper
    lower = front * _continued_fraction(lambda k: ((-(a + k // 2) if k % 2 else k // 2) * x, a + k))
    return lower, 1 - lower


def _beta_tails(a: Any, b: Any, x: Any) -> Tails:
    if not 0 < x < 1:
        return mpf(x > 0), mpf(x <= 0)
    if x * (a + b + 2) > a + 1 + (1e-9 if x < 0.5 else -1e-9) * min(x, 1 - x):
        return _lower_beta_tail(b, a, mp.fsub(1, x, exact=True))[::-1]
    return _lower_beta_tail(a, b, x)


def _lower_beta_tail(a: Any, b: Any, x: Any) -> Tails:
    mean, spread = a / (a + b), mp.sqrt(a * b / (a + b) ** 3)
    if min(a, b) > 1e5 and abs(x - mean) < 3 * spread:
        constant = log(mp.beta(a, b))
        return _by_quadrature(
            lambda t: (a - 1) * log(t) + (b - 1) * log(1 - t) - constant, x, mean, spread
        )

    def term(k: int) -> tuple[Any, Any]:
        m = k // 2
        return (-(a + m) * (a + b + m) if k % 2 else m * (b - m)) * x, a + k

    lower = exp(_log_beta_density(a, b, x)) * x * (1 - x) * _continued_fraction(term)
    return lower, 1 - lower


def _student_tails(df: Any, t: Any) -> Tails:
    if t * t < df:
        inner, outer = _beta_tails(mpf(0.5), df / 2, t * t / (df + t * t))
    else:
        outer, inner = _beta_tails(df / 2, mpf(0.5), df / (df + t * t))
    return ((1 + inner) / 2, outer / 2)[:: 1 if t > 0 else -1]


def _log_student_density(df: Any, t: Any) -> Any:
    return -(df + 1) / 2 * mp.log1p(t * t / df) - log(mp.sqrt(df) * mp.beta(df / 2, 0.5))


def _quantile(tails: Callable[[Any], Tails], at: Callable[[Any], Any], q: Any, upper: bool) -> Any:
    """The point `at(u)` where that tail is q, by doubling and then by a bracketing method."""

    def miss(u: Any) -> Any:
        pair = tails(at(u))
        return (log(pair[0] / pair[1]) - log(q / (1 - q)) * (-1) ** upper) if all(pair) else inf * u

    if q in (0, 1):
        return at(inf if q != upper else -inf)
    low, high, sign = mpf(0), mpf(1), -1 if miss(0) > 0 else 1
    while miss(sign * high) * sign < 0:
        low, high = high, 2 * high
        if high > 2048:
            return at(sign * inf)
    low, high = sorted((sign * low, sign * high))
    while max(map(abs, ends := (miss(low), miss(high)))) > 0.25:
        low, high = (low, middle) if miss(middle := (low + high) / 2) > 0 else (middle, high)
    last, now = ends  # the secant method
    while now != last and abs(now) > mp.eps * 2**50:
        low, high = high, high - now * (high - low) / (now - last)
        last, now = now, miss(high)
    return at(high)


def _logistic(u: Any) -> Any:
    small = 1 / (1 + exp(abs(u)))
    return small if u < 0 else mp.fsub(1, small, exact=True)


# The tails, the density's logarithm, and a map from the line to the support.
_CONTINUOUS: dict[str, tuple[Any, Any, Any]] = {
    "gamma": (_gamma_tails, _log_gamma_density, exp),
    "chi2": (
        lambda df, x: _gamma_tails(df / 2, x / 2),
        lambda df, x: _log_gamma_density(df / 2, x / 2) - log(2),
        exp,
    ),
    "beta": (_beta_tails, _log_beta_density, _logistic),
    "t": (_student_tails, _log_student_density, mp.sinh),
}
# The tails up to a count and above it, and the logarithm of its probability.
_DISCRETE: dict[str, tuple[Any, Any]] = {
    "poisson": (
        lambda mu, k: _gamma_tails(k + 1, mu)[::-1],
        lambda mu, k: _log_gamma_density(k + 1, mu),
    ),
    "binom": (
        lambda n, p, k: _beta_tails(k + 1, n - k, p)[::-1] if k < n else (mpf(1), mpf(0)),
        lambda n, p, k: _log_beta_density(k + 1, n - k + 1, p) - log(n + 1),
    ),
    "nbinom": (
        lambda n, p, k: _beta_tails(n, k + 1, p),
        lambda n, p, k: _log_beta_density(n, k + 1, p) + log(p / (n + k)),
    ),
}


def _tail_for(tails: Tails, method: str) -> Any:
    upper = method.endswith("sf")
    if not method.startswith("log"):
        return tails[upper]
    return log(tails[upper]) if tails[upper] < 0.5 else mp.log1p(-tails[not upper])


def _continuous(name: str, method: str, x: Any, *parameters: Any) -> Any:
    (tails, log_density, at), (*shapes, loc, scale) = _CONTINUOUS[name], parameters
    if method in ("ppf", "isf"):
        return loc + scale * _quantile(partial(tails, *shapes), at, x, method == "isf")
    z = (x - loc) / scale
    if not method.endswith("pdf"):
        return _tail_for(tails(*shapes, z), method)
    y = log_density(*shapes, z) - log(scale) if at(-inf) <= z <= at(inf) else -inf
    return y if method == "logpdf" else exp(y)


def _discrete(name: str, method: str, k: Any, *parameters: Any) -> Any:
    (tails, log_mass), (*shapes, loc) = _DISCRETE[name], parameters
    if method.endswith("pmf"):
        return (exp if method == "pmf" else mpf)(log_mass(*shapes, k - loc))
    if method not in ("ppf", "isf"):
        both = tails(*shapes, mp.floor(k - loc)) if k >= loc else (mpf(0), mpf(1))
        return _tail_for(both, method)

    def is_short(count: int) -> bool:
        lower, upper = tails(*shapes, mpf(count))
        return (upper / k if method == "isf" else k / lower) > 1 + mp.eps * 2**60

    low, high = -1, 0
    while is_short(high):
        low, high = high, 2 * high + 1
    while high - low > 1:
        low, high = (middle, high) if is_short(middle := (low + high) // 2) else (low, middle)
    return loc + high


def _real(y: Any) -> Any:
    return y.real if y.imag == 0 else nan


def _bessel_k(v: Any, x: Any) -> Any:
    """mpmath's series take too long for a large order."""
    if abs(v) < 100:
        return mp.besselk(v, x)
    count = mp.prec
    with mp.extraprec(max(mp.mag(x), 0)):
        peak, width = mp.asinh(v / x), mp.hypot(v, x) ** -0.5
        points = (peak + k * width / 6 for k in range(-count, count))
        return sum(exp(v * t - x * mp.cosh(t)) for t in points) * width / 12


def _bessel_i(v: Any, x: Any) -> Any:
    if abs(v) < 100 or x < 0:
        return _real(mp.besseli(v, x, maxterms=10**6))
    if v < 0:
        return _bessel_i(-v, x) - 2 / mp.pi * mp.sinpi(v) * _bessel_k(v, x)
    ratio = x * _continued_fraction(
        lambda k: (-(2 * v + 2 * k + 1) * x, 2 * v + 2 + k + (2 * x if k else x))
    )
    return 1 / (x * (_bessel_k(v + 1, x) + ratio * _bessel_k(v, x)))


def _log_bessel_i(v: Any, x: Any) -> Any:
    with mp.extraprec(0 if v or not x else 2 * max(-mp.mag(x), 0)):
        return _real(log(_bessel_i(v, x)))


def _polygamma(n: Any, x: Any) -> Any:
    return -((-1) ** int(n)) * mp.factorial(n) * _zeta(n + 1, x) if n else mp.digamma(x)


def _zeta(s: Any, q: Any) -> Any:
    """mpmath's own has only an absolute accuracy."""
    if q < 0:
        above, below, sign = q - mp.floor(q), mp.ceil(q) - q, (-1) ** int(s)
        return _zeta(s, above) + sign * _zeta(s, below) - sign * _zeta(s, 1 - q)
    count = mp.prec // 3
    end, total = q + count, sum((q + k) ** -s for k in range(count))
    if s > 3 * end:
        return total
    term, total = s * end ** (-s - 1) / 2, total + end**-s * (end / (s - 1) + 0.5)
    for j in range(2, 2 * count, 2):
        total += mp.bernoulli(j) * term
        term *= (s + j - 1) * (s + j) / ((j + 1) * (j + 2) * end**2)
    return total


def _standard(name: str, method: str) -> Callable[..., Any]:
    return lambda *xs: _continuous(name, method, xs[-1], *xs[:-1], 0, 1)


_SIDES = {
    "{}": "cdf",
    "{}c": "sf",
    "log_{}": "logcdf",
    "log_{}c": "logsf",
    "{}inv": "ppf",
    "{}cinv": "isf",
}
_METHODS = tuple(_SIDES.values())
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{k.format(f"{n}inc"): _standard(n, x) for n in ("gamma", "beta") for k, x in _SIDES.items()},
    **{
        f"{n}.{x}": partial(_continuous, n, x)
        for n in _CONTINUOUS
        for x in ("pdf", "logpdf", *_METHODS)
    },
    **{
        f"{n}.{x}": partial(_discrete, n, x)
        for n in _DISCRETE
        for x in ("pmf", "logpmf", *_METHODS)
    },
    "stdtr": _standard("t", "cdf"),
    "stdtrit": _standard("t", "ppf"),
    "kv": _bessel_k,
    "kve": lambda v, x: _bessel_k(v, x) * exp(x),
    "log_kv": lambda v, x: log(_bessel_k(v, x)),
    "iv": _bessel_i,
    "ive": lambda v, x: _bessel_i(v, x) * exp(-abs(x)),
    "log_iv": _log_bessel_i,
    "digamma": mp.digamma,
    "polygamma": _polygamma,
    "zeta": _zeta,
    "hyp1f1": partial(mp.hyp1f1, zeroprec=4000),
    "hyp2f1": lambda *xs: _real(mp.hyp2f1(*xs, zeroprec=4000)),
    "exprel": lambda x: mp.expm1(x) / x if x else mpf(1),
    "lambertw": lambda x, k: _real(mp.lambertw(x, int(k))),
    "ellipk": lambda m: _real(mp.ellipk(m)),
    "ellipe": lambda m: _real(mp.ellipe(m)),
}


def _derivative(fun: Callable[..., Any], order: Sequence[int], bits: int, *xs: Any) -> Any:
    """By central differences, with a step of 2^-bits of the argument."""
    if not order:
        return fun(*xs)
    i = order[0]
    size = abs(xs[i]) or min(abs(x) for x in (*xs, mpf(1)) if x)
    step = mp.ldexp(size, -bits)
    with mp.extraprec(0 if xs[i] else 1 - mp.mag(size)):
        moved = ((*xs[:i], xs[i] + h, *xs[i + 1 :]) for h in (step, -step))
        above, below = (_derivative(fun, order[1:], bits, *row) for row in moved)
        return (above - below) / (2 * step)


def special(
    name: str, *arguments: Any, order: Sequence[int] = (), prec: int = DEFAULT_PRECISION
) -> np.ndarray:
    """A special function, such as "kv", or a distribution's method, such as "t.logsf".

    Give every argument, `loc` and `scale` too, inside the function's domain. `order` lists those
    in which to differentiate. A derivative has `prec` bits of the function over that argument.
    """
    with mp.workprec(prec + 64 + len(order) * (bits := prec // 2 + 32)):
        return each(partial(_derivative, FUNCTIONS[name], order, bits), *map(exact, arguments))
