"""Functions of `jax.scipy` whose own formulas cancel, overflow or stop short even in a wide type.

Each is plain JAX, for `accurate` to widen and JAX to differentiate. It takes every argument, in one
type and shape.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy import special

from safenum._arithmetic.functions.fits import horner
from safenum._arithmetic.levels import SPECIAL_LEVELS
from safenum._arithmetic.special.duals import strictly
from safenum._arithmetic.special.stand_ins import record
from safenum._numbers.tables import precise

_ours = functools.partial(record, level=SPECIAL_LEVELS["high"])


def _either(test: Array, first: Callable[..., Any], second: Callable[..., Any], *xs: Array) -> Any:
    """`first(*xs)` where the test holds. No NaN in the other's derivative gets through."""

    def only(where: Array) -> list[Array]:
        return [jnp.where(where, x, lax.stop_gradient(x)) for x in xs]

    return jnp.where(test, first(*only(test)), second(*only(~test)))


def _with_slopes(value: Callable[..., Any], change: Callable[..., Any], *xs: Array) -> Any:
    """`value(*xs)`, whose tangent is `change(xs, tangents)`."""
    function = jax.custom_jvp(lambda *xs: value(*xs))
    function.defjvp(lambda xs, tangents: (function(*xs), change(xs, tangents)))
    return function(*xs)


def _box_cox(logarithm: Callable[[Array], Array], shift: int, x: Array, power: Array) -> Array:
    def near(x: Array, power: Array) -> Array:
        return logarithm(x) * _ours("exprel", logarithm(x) * power)

    def far(x: Array, power: Array) -> Array:
        is_plain = (power == 0) | (x < -shift)
        return jnp.where(is_plain, logarithm(x), ((x + shift) ** power - 1) / power)

    return _either(abs(logarithm(x) * power) < 1, near, far, x, power)


def _dawsn(x: Array) -> Array:
    """JAX's slope is 1 - 2 x dawsn(x). From 7 the asymptotic series takes over."""
    series = [math.prod(k - 0.5 for k in range(1, n + 1)) for n in range(24, -1, -1)]
    return _either(abs(x) > 7, lambda x: horner((1 / x) ** 2, series) * 0.5 / x, special.dawsn, x)


def _wofz(z: Array) -> Array:
    """Weideman, "Computation of the complex error function" (1994), with 44 terms for JAX's 32.

    JAX's slope is 2i / sqrt(pi) - 2 z wofz(z), which cancels. That of the series does not.
    """
    count, width = 44, 5.5
    t = width * np.tan(np.pi * np.fft.fftfreq(4 * count))
    series = np.fft.fft(np.exp(-t * t) * (width**2 + t * t)).real[count:0:-1] / (4 * count)

    def above(z: Array) -> Array:
        r = 1 / (width - 1j * z)
        return r * (2 * r * horner(2 * width * r - 1, series.tolist()) + np.pi**-0.5)

    y = above(jnp.where(z.imag < 0, -z, z))
    return _either(z.imag < 0, lambda z, y: 2 * jnp.exp(-z * z) - y, lambda _, y: y, z, y)


def _spence(x: Array) -> Array:
    def change(xs: Any, tangents: Any) -> Array:
        return -tangents[0] / _ours("exprel", jnp.log(xs[0]))

    return _with_slopes(special.spence, change, x)


def _sici(x: Array) -> tuple[Array, Array]:
    """Beyond 1e9 JAX has only the first term of Ci, and its slope of Si divides x by pi."""

    def value(x: Array) -> tuple[Array, Array]:
        (si, ci), is_far = special.sici(x), (abs(x) > 1e9) & jnp.isfinite(x)
        return si, jnp.where(is_far, (jnp.sin(x) - jnp.cos(x) / x) / x, ci)

    def change(xs: Any, tangents: Any) -> tuple[Array, Array]:
        (x,), (t,) = xs, tangents
        sinc = _either(abs(x) < 1, lambda x: jnp.sinc(x / np.pi), lambda x: jnp.sin(x) / x, x)
        return t * sinc, t * (jnp.cos(x) / x)

    return _with_slopes(value, change, x)


def _owens_t(h: Array, a: Array) -> Array:
    """For |h| > 2, Gauss and Legendre's rule over the part of the integral that counts."""
    nodes, weights = np.polynomial.legendre.leggauss(36)
    stock: Any = vars(special)["owens_t"]

    def value(h: Array, a: Array) -> Array:
        end = jnp.clip(a, -9 / abs(h), 9 / abs(h))
        squares = (0.5 * end[..., None] * (nodes + 1).astype(h.dtype)) ** 2
        heights = jnp.exp(-0.5 * h[..., None] ** 2 * squares) / (1 + squares)
        area = end * (heights * weights.astype(h.dtype)).sum(-1) / (4 * np.pi)
        return jnp.where((abs(h) > 2) & (abs(h) < 40), area * jnp.exp(-0.5 * h * h), stock(h, a))

    return _with_slopes(value, lambda xs, tangents: jax.jvp(stock, xs, tangents)[1], h, a)


def _log_rising(z: Array, m: Array) -> Array:
    """log(Gamma(z + m) / Gamma(z)) for positive z and z + m, by Stirling's series from z + 10.

    No term is much larger than m log z, however large z is. A difference of two values of
    `stirling_rest` would lose the slope in z where m is tiny.
    """
    w, starts = z + 10, z[..., None] + jnp.arange(10, dtype=z.dtype)
    u, v, series, divided = 1 / (w + m), 1 / w, 0 * z, 0 * z
    for k in range(16, 0, -2):  # Horner's rule for the divided difference of the series
        c = float(precise().bernoulli(k) / (k * (k - 1)))
        series, divided = series * v * v + c, divided * u * u + series * (u + v)
    rest = -m * u * v * (divided * u + series)
    shifted = (w - 0.5) * jnp.log1p(m / w) + m * (jnp.log(w + m) - 1) + rest
    return shifted - jnp.log1p(m[..., None] / starts).sum(-1)


def _poch(z: Array, m: Array) -> Array:
    """Between two poles it is the finite product, which is taken from its other end."""
    is_between = (z <= 0) & (z + m <= 0) & (jnp.floor(z) == z) & (jnp.floor(m) == m)
    z, sign = jnp.where(is_between, 1 - z - m, z), jnp.where(is_between, 1 - 2 * (m % 2), 1)

    def signed(z: Array, m: Array) -> Array:
        """Beside a pole at -k, 1 / Gamma(z) is (-1)^k k! (z + k)."""
        fixed = lax.stop_gradient(z)
        is_pole = (z <= 0) & (jnp.floor(z) == z)
        below = _either(is_pole, lambda z: -lax.lgamma(1 - z), lax.lgamma, z)
        factor = jnp.where(is_pole, (1 - 2 * (fixed % 2)) * (z - fixed), special.gammasgn(fixed))
        sign = special.gammasgn(lax.stop_gradient(z + m))
        size = jnp.exp(lax.lgamma(z + m) - below)
        return strictly(size, factor * sign)

    y = _either((z > 0) & (z + m > 0), lambda z, m: jnp.exp(_log_rising(z, m)), signed, z, m)
    y = _either(
        (z > 0) & (z + m == np.inf),
        lambda _, m: np.inf ** lax.stop_gradient(m),
        lambda y, _: y,
        y,
        m,
    )
    return jnp.where((m == 0) & (y != y), 1, sign * y)


def _log_multisets(a: Array, k: Array) -> Array:
    """log(Gamma(a + k) / (Gamma(a) k!)), in terms that grow only with the smaller of the two."""
    is_few = (k <= a - 1) | (k == 0)
    start, count = jnp.where(is_few, a, k + 1), jnp.where(is_few, k, a - 1)
    return _log_rising(start, count) - lax.lgamma(jnp.where(is_few, k + 1, a))


def _comb(n: Array, k: Array) -> Array:
    def possible(n: Array, k: Array) -> Array:
        return jnp.exp(_log_multisets(n - k + 1, k))

    return _either((k >= 0) & (k <= n), possible, lambda *_: 0, n, k)


def _betabinom_logpmf(k: Array, n: Array, a: Array, b: Array, loc: Any = 0) -> Array:
    def inside(k: Array, n: Array, a: Array, b: Array) -> Array:
        terms = _log_multisets(jnp.stack([a, b, a + b]), jnp.stack([k, n - k, n]))
        return terms[0] + terms[1] - terms[2]

    def at_an_end(k: Array, n: Array, a: Array, b: Array) -> Array:
        """There the probability may be near 1, and those terms would cancel."""
        own, other = jnp.where(k == 0, b, a), jnp.where(k == 0, a, b)
        few, many = jnp.where(other < n, other, n), jnp.where(other < n, n, other)
        terms = _log_rising(jnp.stack([own, own + many]), jnp.stack([few, few]))
        by_midpoint = -few * many / (own + 0.5 * (few + many - 1))
        return jnp.where(own > 1e8 * (many + 1), by_midpoint, terms[0] - terms[1])

    k -= loc
    either = functools.partial(_either, (k == 0) | (k == n), at_an_end, inside)
    y = _either((k < 0) | (k > n) | (jnp.floor(k) < k), lambda *_: -np.inf, either, k, n, a, b)
    return jnp.where((n < 0) | (a <= 0) | (b <= 0), np.nan, y)


def bernoulli_numbers(count: int, dtype: Any) -> Array:
    """The first ones, each rounded once."""
    with np.errstate(over="ignore"):
        return jnp.asarray(np.array([float(precise().bernoulli(k)) for k in range(count)], dtype))


def _cauchy_logpdf(x: Array, loc: Array, scale: Array) -> Array:
    def far(d: Array, scale: Array) -> Array:
        return 2 * (jnp.log(abs(d)) - jnp.log(scale)) + jnp.log1p((scale / d) ** 2)

    d = x - loc
    drop = _either(abs(d) > scale, far, lambda d, scale: jnp.log1p((d / scale) ** 2), d, scale)
    return -jnp.log(np.pi * scale) - drop


def _norm_logpdf(x: Array, loc: Array, scale: Array) -> Array:
    """JAX squares the scale, which overflows or underflows."""
    z = (x - loc) / scale
    return -0.5 * z * z - jnp.log(abs(scale)) - 0.5 * math.log(2 * np.pi)


def _normal_mass(high: Array, low: Array) -> Array:
    """Between two points. Above 0 it is taken from the mirror image, where nothing is near 1."""
    sign = jnp.where(low > 0, -1, 1)
    return sign * (special.ndtr(sign * high) - special.ndtr(sign * low))


def _log1mexp(x: Array) -> Array:
    """log(1 - exp(-x))."""
    return _either(x > 1, lambda x: jnp.log1p(-jnp.exp(-x)), lambda x: jnp.log(-jnp.expm1(-x)), x)


def _gumbel_tail(z: Array, scale: Array) -> Array:
    """log(1 - exp(-exp(z)))."""
    y = _either(z < -20, lambda z: z - 0.5 * jnp.exp(z), lambda z: _log1mexp(jnp.exp(z)), z)
    return jnp.where(scale > 0, _either(z > 20, lambda _: 0, lambda y: y, y), np.nan)


def _pareto(tail: Callable[..., Array], before: float, *xs: Array) -> Array:
    """`tail` is a function of -log sf."""

    def inside(x: Array, b: Array, loc: Array, scale: Array) -> Array:
        return tail(strictly(b, jnp.log1p((x - loc - scale) / scale)))

    return _either((xs[0] - xs[2]) / xs[3] < 1, lambda *_: before, inside, *xs)


def _pareto_ppf(q: Array, b: Array, loc: Array, scale: Array) -> Array:
    z = jnp.exp(strictly(jnp.log1p(-q), -1 / b))
    return jnp.where((q >= 0) & (q <= 1), loc + scale * z, np.nan)


def _gennorm_cdf(x: Array, beta: Array) -> Array:
    """Where |x|^beta is tiny or underflows, the density is that at 0."""

    def tails(x: Array, beta: Array) -> Array:
        tail = 0.5 * _ours("gammaincc", 1 / beta, abs(x) ** beta)
        return jnp.where(x < 0, tail, 1 - tail)

    def middle(x: Array, beta: Array) -> Array:
        return 0.5 + 0.5 * x * jnp.exp(-lax.lgamma(1 + 1 / beta))

    return _either(abs(x) ** beta < 1e-30, middle, tails, x, beta)


def _vonmises_logpdf(x: Array, kappa: Array) -> Array:
    y = -2 * kappa * jnp.sin(0.5 * x) ** 2 - jnp.log(2 * np.pi * _ours("ive", 0, kappa))
    return jnp.where(kappa >= 0, y, np.nan)


def _wrapcauchy_logpdf(x: Array, c: Array) -> Array:
    ratio = 2 * c * (2 * jnp.sin(0.5 * x) ** 2 - (1 - c)) / ((1 - c) * (1 + c))
    y = jnp.where((x >= 0) & (x <= 2 * np.pi), -jnp.log1p(ratio) - math.log(2 * np.pi), -np.inf)
    return jnp.where((c > 0) & (c < 1), y, np.nan)


def _poisson_entropy(mu: Array, loc: Any = None) -> Array:
    """The sum, or from 40 the asymptotic series, which has Gregory's coefficients."""
    gregory: list[Fraction] = []
    for n in range(1, 22):
        gregory += [Fraction(1, n + 1) - sum(g / (n - i) for i, g in enumerate(gregory))]
    series = [float(gregory[k] * math.factorial(k - 1)) for k in range(20, 0, -1)]

    def by_sum(mu: Array) -> Array:
        k, mean = jnp.arange(2, 128, dtype=mu.dtype), mu[..., None]
        log_factorials = lax.lgamma(k + 1)
        masses = jnp.exp(k * jnp.log(mean) - mean - log_factorials)
        return mu * (1 - jnp.log(mu)) + (masses * log_factorials).sum(-1)

    def by_series(mu: Array) -> Array:
        return 0.5 * (jnp.log(mu) + math.log(2 * np.pi * np.e)) - horner(1 / mu, series) / mu

    return _either(mu == 0, lambda _: 0, lambda mu: _either(mu < 40, by_sum, by_series, mu), mu)


_BY_RECORD = """
    gammaincinv gammainccinv t.logpdf poisson.logpmf binom.logpmf nbinom.logpmf beta.sf
    gamma.logpdf gamma.logcdf gamma.logsf chi2.logpdf chi2.logcdf chi2.logsf
    beta.logpdf beta.logcdf beta.logsf
"""
# By the name in `jax.scipy.special`, or with a dot in `jax.scipy.stats`. JAX makes each `pdf` from
# the `logpdf`, so that gains too.
REWRITTEN: dict[str, Callable[..., Any]] = {
    **{name: functools.partial(_ours, name) for name in _BY_RECORD.split()},
    "bernoulli": bernoulli_numbers,
    "boxcox": functools.partial(_box_cox, jnp.log, 0),
    "boxcox1p": functools.partial(_box_cox, jnp.log1p, 1),
    "comb": _comb,
    "dawsn": _dawsn,
    "owens_t": _owens_t,
    "poch": _poch,
    "sici": _sici,
    "spence": _spence,
    "wofz": _wofz,
    "xlog1py": lambda x, y: special.xlog1py(x, y),  # whose derivatives raise for an integer
    "xlogy": lambda x, y: special.xlogy(x, y),
    "betabinom.logpmf": _betabinom_logpmf,
    "cauchy.logpdf": _cauchy_logpdf,
    "gennorm.cdf": _gennorm_cdf,
    "gumbel_l.logcdf": lambda x, loc, scale: _gumbel_tail((x - loc) / scale, scale),
    "gumbel_r.logsf": lambda x, loc, scale: _gumbel_tail((loc - x) / scale, scale),
    "gumbel_r.sf": lambda x, loc, scale: jnp.exp(_gumbel_tail((loc - x) / scale, scale)),
    "kde.integrate_box_1d": _normal_mass,
    "norm.logpdf": _norm_logpdf,
    "pareto.cdf": functools.partial(_pareto, lambda y: -jnp.expm1(-y), 0),
    "pareto.logcdf": functools.partial(_pareto, _log1mexp, -np.inf),
    "pareto.ppf": _pareto_ppf,
    "poisson.entropy": _poisson_entropy,
    "vonmises.logpdf": _vonmises_logpdf,
    "wrapcauchy.logpdf": _wrapcauchy_logpdf,
}
