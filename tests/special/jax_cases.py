"""JAX's special functions and distributions: their definitions, and points over their domains."""

import functools
import zlib
from typing import Any, NamedTuple

import jax.scipy
import mpmath as mp
import numpy as np
from mpmath import exp, expm1, log, log1p, loggamma, pi, sqrt

from safenum import reference
from safenum._programs.scipy_calls import jaxs_function
from safenum.reference._special import FUNCTIONS


def by_reference(name):
    """At the caller's precision. The reference adds 64 bits to what it is asked for."""
    return lambda *xs: reference.special(name, *xs, prec=mp.mp.prec - 64)[()]


class Draw:
    """Each method gives one array. `reach` is the decimal exponent up to which they go."""

    def __init__(self, name, dtype, count):
        self.rng, self.count = np.random.default_rng(zlib.crc32(name.encode())), count
        self.dtype, self.reach = dtype, 300 if dtype == "float64" else 36

    def mixed(self, *choices):
        which = self.rng.integers(len(choices), size=self.count)
        return np.choose(which, choices).astype(self.dtype).astype(float)

    def even(self, low, high):
        return self.rng.uniform(low, high, self.count)

    def spread(self, low, high):
        return 10 ** self.even(low, high)

    def signed(self, x):
        return x * self.rng.choice([-1, 1], self.count)

    def positive(self, top=None):
        top, far = top or self.reach, self.even(0, 2.3 * self.reach)
        wide, large = self.spread(-self.reach, top), self.spread(-12, min(top, 12))
        return self.mixed(self.even(0, 4), self.even(0, 40), far, wide, large, self.spread(-3, 3))

    def real(self, top=None):
        return self.signed(self.positive(top))

    def shape(self):
        return self.mixed(self.spread(-6, 12), self.spread(-1, 2), self.spread(-3, 5))

    def whole(self, top):
        return np.floor(self.mixed(self.spread(0, top), self.spread(0, 1.5)))

    def small(self):
        return self.spread(-15 if self.reach > 99 else -7, 0)

    def chance(self):
        middle = 0.5 + self.signed(self.small()) * 0.49
        tail = self.spread(-self.reach, 0)
        return self.mixed(self.even(0, 1), tail, self.small(), 1 - self.small(), middle)

    def placed(self, z, *shapes, is_quantile=False):
        """With a location and a scale, which are 0 and 1 for half of the points."""
        is_plain = (self.even(0, 1) < 0.5) | (abs(z) > 10.0 ** (self.reach - 7))
        is_plain |= abs(z) < 1e-5
        scale = np.where(is_plain, 1, self.spread(-6, 6))
        loc = np.where(is_plain, 0, self.even(-3, 3) * scale)
        return z if is_quantile else loc + scale * z, *shapes, loc, scale


class Case(NamedTuple):
    definition: Any
    points: Any
    fixed: tuple = ()  # the arguments that have no derivative
    call: Any = lambda f, *xs: f(*xs)
    has_scale: bool = False  # as its last argument, by which the first is measured


def ndtr(x):
    return mp.erfc(-x / sqrt(2)) / 2 if abs(x) < 1e6 else mp.mpf(x > 0)


def log_ndtr(x):
    if x < -1e6:
        return -x * x / 2 + log(erfcx(-x / sqrt(2)) / 2)
    return log1p(-ndtr(-x)) if x > 0 else log(ndtr(x))


def erfcx(x):
    if x > 1e4:
        return mp.hyp2f0(0.5, 1, -1 / x**2) / x / sqrt(pi)
    return mp.erfc(x) * decay(-x * x)


def decay(x):
    return exp(-x) if abs(x) < 1e9 else mp.mpf(0) if x > 0 else mp.inf


def ndtri_exp(y):
    if y > -0.69:
        return -ndtri_exp(log(-expm1(y)))
    x = -sqrt(-2 * y) + 1
    for _ in range(99):
        x -= (step := (log_ndtr(x) - y) * erfcx(-x / sqrt(2)) * sqrt(pi / 2))
        if abs(step) <= (abs(x) + 1) * mp.eps * 2**20:
            return x
    raise ArithmeticError


def ndtri(p):
    return ndtri_exp(log(p)) if p != 0.5 else 0 * p


def lgamma(x):
    return loggamma(x).real


def betaln(a, b):
    return lgamma(a) + lgamma(b) - lgamma(a + b)


def log_comb(n, k):
    return lgamma(n + 1) - lgamma(k + 1) - lgamma(n - k + 1)


def log1mexp(x):
    return log1p(-decay(x)) if x > 1 else log(-expm1(-x))


def dawsn(x):
    if abs(x) > 1e4:
        return mp.hyp2f0(0.5, 1, 1 / x**2).real / (2 * x)
    return mp.erfi(x) * exp(-x * x) * sqrt(pi) / 2


def expn(n, x):
    if n < 30 or x > 1e4:
        return mp.expint(n, x) if x < 1e4 else 0 * x
    rest = 0
    for k in range(400 + mp.mp.prec, 0, -1):
        rest = k * (n + k - 1) / (x + n + 2 * k - rest)
    return exp(-x) / (x + n - rest)


def owens_t(h, a):
    if abs(h) > 40:
        return 0 * h
    with mp.workprec(80):
        top = min(abs(a), 12 / abs(h), 1e25)
        cuts = [0, *(c / top for c in 16.0 ** np.arange(21) if c < top), 1]
        area = mp.quad(
            lambda u: exp(-((h * u * top) ** 2) / 2) / (1 + (u * top) ** 2) * max(top, 1), cuts
        )
    return mp.sign(a) * area * min(top, 1) * exp(-h * h / 2) / (2 * pi)


SLOPES = {
    "owens_t": (
        lambda h, a: -decay(h * h / 2) * mp.erf(a * h / sqrt(2)) / sqrt(8 * pi),
        lambda h, a: decay(h * h * (1 + a * a) / 2) / (2 * pi * (1 + a * a)),
    )
}


def poisson_entropy(mu):
    if mu > 2000:
        series = [0, -(mp.mpf(1) / 12), -1 / 24, -19 / 360, -9 / 80, -863 / 2520]
        return log(2 * pi * mp.e * mu) / 2 + sum(c / mu**k for k, c in enumerate(series))
    total, logarithm, log_mu = 0, -mu, log(mu)
    for k in range(1, int(mu + 15 * sqrt(mu)) + 60):
        total, logarithm = total - exp(logarithm) * logarithm, logarithm + log_mu - log(k)
    return total


def boxcox(logarithm, power):
    return (expm1(y) if abs(y := power * logarithm) < 1e9 else decay(-y) - 1) / power


def one(definition, points, **options):
    return Case(definition, lambda d: [points(d)], **options)


def of_order(definition, top):
    return {
        n: one(functools.partial(definition, n), top, call=lambda f, x, n=n: f(n, x))
        for n in (0, 1, 7, 60)
    }


def pair_of_shapes(d):
    return d.shape(), d.shape()


def signed_shapes(d):
    return [d.mixed(d.shape(), d.shape(), d.even(-30, 30)) for _ in "ab"]


def near_or_far(d):
    return (p := d.positive()), d.mixed(d.positive(), p * (1 + d.signed(d.small()) / 2))


def powers(d):
    return d.signed(d.mixed(d.even(0, 3), d.spread(-20, 2), d.spread(-d.reach, 0)))


def choices(d):
    n = d.whole(12)
    k = np.minimum(d.whole(3) - 1, n)
    return n, d.mixed(k, n - k, np.floor(n * d.even(0, 1)), k * d.even(0, 1))


def incomplete(d):
    a = d.mixed(d.spread(-6, 6), d.spread(-1, 2))
    return a, d.mixed(abs(a + d.even(-30, 30) * np.sqrt(a)), d.positive(4))


def incomplete_beta(d):
    return d.spread(-3, 4), d.spread(-3, 4), d.chance()


def moderate(d):
    return d.mixed(d.real(2), d.even(-180, 180))


REAL, POSITIVE, CHANCE = Draw.real, Draw.positive, Draw.chance
SPECIAL = {
    "beta": Case(lambda a, b: mp.gamma(a) * mp.gamma(b) * mp.rgamma(a + b), signed_shapes),
    "betaln": Case(betaln, signed_shapes),
    "boxcox": Case(lambda x, y: boxcox(log(x), y), lambda d: (d.positive(), powers(d))),
    "boxcox1p": Case(
        lambda x, y: boxcox(log1p(x), y), lambda d: (d.mixed(d.positive(), -d.chance()), powers(d))
    ),
    "comb": Case(lambda n, k: exp(log_comb(n, k)), choices),
    "cosm1": one(lambda x: -2 * mp.sin(x / 2) ** 2, lambda d: d.real(12)),
    "dawsn": one(dawsn, REAL),
    "entr": one(lambda x: -x * log(x), POSITIVE),
    "erf": one(lambda x: mp.erf(x) if abs(x) < 99 else mp.sign(x), REAL),
    "erfc": one(lambda x: 2 * ndtr(-x * sqrt(2)), REAL),
    "erfcinv": one(lambda y: -ndtri(y / 2) / sqrt(2), lambda d: 2 * d.chance()),
    "erfcx": one(erfcx, lambda d: d.mixed(d.positive(), -d.even(0, 27))),
    "erfinv": one(mp.erfinv, lambda d: d.signed(d.chance())),
    "exp1": one(lambda x: expn(1, x), POSITIVE),
    "expi": one(mp.ei, lambda d: d.real(3)),
    "expit": one(lambda x: 1 / (1 + decay(x)), REAL),
    "expn": Case(expn, lambda d: (d.whole(6) - 1, d.positive()), (0,)),
    "factorial": one(mp.factorial, lambda d: d.positive(3)),
    "fresnel/s": one(mp.fresnels, lambda d: d.real(12), call=lambda f, x: f(x)[0]),
    "fresnel/c": one(mp.fresnelc, lambda d: d.real(12), call=lambda f, x: f(x)[1]),
    "gamma": one(mp.gamma, moderate),
    "gammaln": one(lgamma, lambda d: d.mixed(d.positive(), moderate(d))),
    "gammasgn": one(lambda x: mp.sign(mp.gamma(x)), moderate),
    "i0": one(lambda x: mp.besseli(0, x), lambda d: d.real(3)),
    "i0e": one(lambda x: mp.besseli(0, abs(x)) * exp(-abs(x)), REAL),
    "i1": one(lambda x: mp.besseli(1, x), lambda d: d.real(3)),
    "i1e": one(lambda x: mp.sign(x) * mp.besseli(1, abs(x)) * exp(-abs(x)), REAL),
    **{f"jn/{n}": x for n, x in of_order(mp.besselj, lambda d: d.real(12)).items()},
    **{f"yn/{n}": x for n, x in of_order(mp.bessely, lambda d: d.positive(12)).items()},
    **{f"kn/{n}": x for n, x in of_order(by_reference("kv"), lambda d: d.positive(3)).items()},
    "kl_div": Case(lambda p, q: p * log(p / q) - p + q, near_or_far),
    "log_ndtr": one(log_ndtr, REAL),
    "loggamma": one(lgamma, POSITIVE),
    "logit": one(lambda x: log(x / (1 - x)), CHANCE),
    "multigammaln": one(
        lambda a: 1.5 * log(pi) + lgamma(a) + lgamma(a - 0.5) + lgamma(a - 1),
        lambda d: 1 + d.shape(),
        call=lambda f, a: f(a, 3),
    ),
    "ndtr": one(ndtr, REAL),
    "ndtri": one(ndtri, CHANCE),
    "ndtri_exp": one(ndtri_exp, lambda d: -d.positive()),
    "owens_t": Case(owens_t, lambda d: (d.signed(d.mixed(d.positive(2), d.even(0, 38))), d.real())),
    "poch": Case(
        lambda z, m: mp.gamma(z + m) * mp.rgamma(z),
        lambda d: (
            d.mixed(d.shape(), d.shape(), d.even(-300, 30)),
            d.signed(d.mixed(d.spread(-9, 2), d.whole(2), d.even(0, 9))),
        ),
    ),
    "rel_entr": Case(lambda p, q: p * log(p / q), near_or_far),
    "sici/si": one(mp.si, lambda d: d.real(12), call=lambda f, x: f(x)[0]),
    "sici/ci": one(mp.ci, lambda d: d.positive(12), call=lambda f, x: f(x)[1]),
    "spence": one(
        lambda x: mp.polylog(2, 1 - x).real, lambda d: d.mixed(d.positive(), 2 * d.chance())
    ),
    "xlog1py": Case(
        lambda x, y: x * log1p(y), lambda d: (d.real(), d.mixed(d.positive(), -d.chance()))
    ),
    "xlogy": Case(lambda x, y: x * log(y), lambda d: (d.real(), d.positive())),
    "zeta": Case(by_reference("zeta"), lambda d: (1 + d.spread(-6, 2), d.shape())),
}


def with_logarithm(name, logarithm, points, *options, **more):
    """A method such as "norm.pdf", and the one that gives its logarithm."""
    return {
        name: Case(lambda *xs: decay(-logarithm(*xs)), points, *options, **more),
        name.replace(".", ".log"): Case(logarithm, points, *options, **more),
    }


def located(name, points, logpdf, logcdf, logsf, ppf, shapes=lambda d: ()):
    """The methods of a distribution with a location and a scale, from its standard form."""

    def at(function, is_density=False):
        return lambda x, *r: function((x - r[-2]) / r[-1], *r[:-2]) - is_density * log(r[-1])

    def draw(d):
        return d.placed(points(d, *(own := shapes(d))), *own)

    def quantile(side):
        return Case(
            lambda q, *r: r[-2] + r[-1] * ppf(*(q, mp.fsub(1, q, exact=True))[::side], *r[:-2]),
            lambda d: d.placed(d.chance(), *shapes(d), is_quantile=True),
        )

    return {
        **with_logarithm(f"{name}.pdf", at(logpdf, True), draw, has_scale=True),
        **with_logarithm(f"{name}.cdf", at(logcdf), draw),
        **with_logarithm(f"{name}.sf", at(logsf), draw),
        **({f"{name}.ppf": quantile(1), f"{name}.isf": quantile(-1)} if ppf else {}),
    }


def symmetric(name, logpdf, logcdf, ppf):
    return located(name, REAL, logpdf, logcdf, lambda z: logcdf(-z), ppf)


def log_of(p, q):
    """log p, where q is 1 - p."""
    return log(p) if p < 0.5 else log1p(-q)


def log_mass(a, b):
    """Of the normal distribution, between them."""
    if a > 0:
        return log_mass(-b, -a)
    return log_ndtr(b) + log1mexp(log_ndtr(b) - log_ndtr(a)) if a < b else -mp.inf


def truncated_logcdf(z, a, b):
    below, above = (log_mass(*ends) - log_mass(a, b) for ends in ((a, z), (z, b)))
    return below if below < above else log1mexp(-above)


def truncated_ppf(p, q, a, b):
    if a + b > 0:
        return -truncated_ppf(q, p, -b, -a)
    return ndtri_exp(log_ndtr(b) + log(p + q * decay(log_ndtr(b) - log_ndtr(a))))


def bounds(d):
    a = d.signed(d.mixed(d.even(0, 4), d.spread(-3, 3)))
    return a, a + d.spread(-3, 2) * np.maximum(1, abs(a) / 10)


def of_record(name, points, fixed=()):
    methods = ("pdf", "logpdf", "pmf", "logpmf", "cdf", "logcdf", "sf", "logsf")
    names = [f"{name}.{method}" for method in methods]
    return {name: Case(by_reference(name), points, fixed) for name in names if name in FUNCTIONS}


def near(d, mean, variance):
    return np.floor(abs(mean + d.signed(d.spread(-1, 1.5)) * np.sqrt(variance)))


def poisson_point(d):
    return near(d, mu := d.mixed(d.spread(-6, 9), d.even(0, 30)), mu), mu, 0 * mu


def binomial_point(d):
    n, p = d.whole(12), d.chance()
    return np.minimum(near(d, n * p, n * p * (1 - p)), n), n, p, 0 * p


def negative_binomial_point(d):
    n, p = d.shape(), d.mixed(d.even(0, 1), d.spread(-4, 0), 1 - d.small())
    return near(d, n * (1 - p) / p, n * (1 - p) / p**2), n, p, 0 * p


def beta_binomial_point(d):
    n, a, b = d.whole(12), d.shape(), d.shape()
    k = d.mixed(n * a / (a + b), n * d.even(0, 1), 0 * n, n)
    return np.minimum(np.floor(k), n), n, a, b


def dirichlet_point(d):
    alphas = np.array([d.shape() for _ in "abc"])
    shares = np.where(d.even(0, 1) < 0.5, alphas, [d.even(0, 1) for _ in "abc"])
    shares = np.maximum(shares / shares.sum(0), 1e-5) * 0.9999 ** (
        shares.min(0) < 1e-5 * shares.sum(0)
    )
    return *shares[:2], *alphas


def dirichlet(x, y, *alphas):
    terms = ((a - 1) * log(z) - lgamma(a) for a, z in zip(alphas, (x, y, 1 - x - y), strict=True))
    return sum(terms) + lgamma(sum(alphas))


def multinomial_point(d):
    n, p = d.whole(7), np.round(d.even(0.001, 0.999) * 4096) / 4096
    return np.minimum(near(d, n * p, n * p * (1 - p)), n), n, p, 1 - p


def multinomial(f, k, n, p, q):
    k, n = k.astype("int32"), n.astype("int32")
    return jax.vmap(f)(jax.numpy.stack([k, n - k], 1), n, jax.numpy.stack([p, q], 1))


def bivariate_normal(x, y, a, b, c):
    determinant = a * c - b * b
    return -(c * x * x - 2 * b * x * y + a * y * y) / determinant / 2 - log(
        2 * pi * sqrt(determinant)
    )


def bivariate_point(d):
    s, t, r = d.spread(-3, 3), d.spread(-3, 3), d.signed(1 - d.spread(-5, 0))
    z, w = d.even(-9, 9), d.even(-9, 9)
    return s * z, t * (r * z + np.sqrt(1 - r * r) * w), s * s, r * s * t, t * t


def bivariate(f, x, y, a, b, c):
    points, stack = jax.numpy.stack([x, y], 1), jax.numpy.stack
    return jax.vmap(f)(points, 0 * points, stack([a, b, b, c], 1).reshape(-1, 2, 2))


def gennorm_cdf(x, b):
    size = b * log(abs(x))
    tail = by_reference("gammaincc")(1 / b, exp(size)) / 2 if size < 20 else 0
    return tail if x < 0 else 1 - tail


def gennorm_point(d):
    b = d.mixed(d.spread(-1.5, 2), d.even(0.5, 4))
    return d.signed(d.mixed(d.spread(-9, 1), np.minimum(d.positive(3) ** (1 / b), 1e30) + 1e-30)), b


def gumbel_logcdf(z):
    return z if z < -1e4 else log1mexp(decay(-z))


STATS = {
    **symmetric(
        "cauchy",
        lambda z: -log(pi * (1 + z * z)),
        lambda z: log_of(mp.atan2(1, -z) / pi, mp.atan2(1, z) / pi),
        lambda p, q: mp.sign(p - q) * mp.cospi(min(p, q)) / mp.sinpi(min(p, q)),
    ),
    **symmetric(
        "laplace",
        lambda z: -abs(z) - log(2),
        lambda z: z - log(2) if z < 0 else log1p(-decay(z) / 2),
        None,
    ),
    **symmetric(
        "logistic",
        lambda z: -abs(z) - 2 * log1p(decay(abs(z))),
        lambda z: min(z, 0) - log1p(decay(abs(z))),
        lambda p, q: log(p / q),
    ),
    **symmetric(
        "norm",
        lambda z: -z * z / 2 - log(2 * pi) / 2,
        log_ndtr,
        lambda p, q: ndtri(p) if p < q else -ndtri(q),
    ),
    **located("expon", POSITIVE, lambda z: -z, log1mexp, lambda z: -z, lambda p, q: -log_of(q, p)),
    **located(
        "gumbel_l",
        REAL,
        lambda z: z - decay(-z),
        gumbel_logcdf,
        lambda z: -decay(-z),
        lambda p, q: log(-log_of(q, p)),
    ),
    **located(
        "gumbel_r",
        REAL,
        lambda z: -z - decay(z),
        lambda z: -decay(z),
        lambda z: gumbel_logcdf(-z),
        lambda p, q: -log(-log_of(p, q)),
    ),
    **located(
        "pareto",
        lambda d, b: 1 + d.mixed(d.positive(), d.small()) + 9 * np.finfo(d.dtype).eps,
        lambda z, b: log(b) - (b + 1) * log(z),
        lambda z, b: log1mexp(b * log(z)),
        lambda z, b: -b * log(z),
        lambda p, q, b: decay(log_of(q, p) / b),
        lambda d: [d.shape()],
    ),
    **located(
        "truncnorm",
        lambda d, a, b: a + (b - a) * d.mixed(d.even(0, 1), d.spread(-3, 0)),
        lambda z, a, b: -z * z / 2 - log(2 * pi) / 2 - log_mass(a, b) if a < z < b else mp.nan,
        truncated_logcdf,
        lambda z, a, b: truncated_logcdf(-z, -b, -a),
        truncated_ppf,
        bounds,
    ),
    **located(
        "uniform",
        lambda d: d.chance() * 0.999,
        lambda z: 0 * z,
        log,
        lambda z: log1p(-z),
        lambda p, q: p,
    ),
    **with_logarithm(
        "bernoulli.pmf",
        lambda k, p: log(p) if k else log1p(-p),
        lambda d: (d.mixed(0, 1), d.chance()),
        (0,),
    ),
    "bernoulli.cdf": Case(lambda k, p: 1 - p * (k < 1), lambda d: (d.even(0, 2), d.chance())),
    "bernoulli.ppf": Case(lambda q, p: mp.mpf(q > 1 - p), lambda d: (d.even(0, 1), d.chance())),
    **with_logarithm(
        "betabinom.pmf",
        lambda k, n, a, b: log_comb(n, k) + betaln(k + a, n - k + b) - betaln(a, b),
        beta_binomial_point,
        (0, 1),
    ),
    **with_logarithm(
        "dirichlet.pdf",
        dirichlet,
        dirichlet_point,
        call=lambda f, *xs: jax.vmap(f)(jax.numpy.stack(xs[:2], 1), jax.numpy.stack(xs[2:], 1)),
    ),
    **with_logarithm(
        "gennorm.pdf", lambda x, b: log(b / 2) - lgamma(1 / b) - abs(x) ** b, gennorm_point
    ),
    "gennorm.cdf": Case(gennorm_cdf, gennorm_point),
    **with_logarithm(
        "geom.pmf",
        lambda k, p: (k - 1) * log1p(-p) + log(p),
        lambda d: (d.whole(12), d.chance()),
        (0,),
    ),
    **with_logarithm(
        "multinomial.pmf",
        lambda k, n, p, q: log_comb(n, k) + k * log(p) + (n - k) * log(q),
        multinomial_point,
        (0, 1),
        multinomial,
    ),
    **with_logarithm("multivariate_normal.pdf", bivariate_normal, bivariate_point, call=bivariate),
    **with_logarithm(
        "vonmises.pdf",
        lambda x, k: k * mp.cos(x) - log(2 * pi * mp.besseli(0, k)),
        lambda d: (d.even(-3, 3) / d.mixed(1, np.sqrt(1 + (k := d.shape()))), k),
    ),
    **with_logarithm(
        "wrapcauchy.pdf",
        lambda x, c: log((1 - c * c) / (2 * pi * (1 + c * c - 2 * c * mp.cos(x)))),
        lambda d: (6.283 * d.chance(), d.chance()),
    ),
    "poisson.entropy": one(poisson_entropy, lambda d: d.mixed(d.positive(), d.even(0, 150))),
    **of_record("gamma", lambda d: d.placed(*incomplete(d)[::-1])),
    **of_record("chi2", lambda d: d.placed(*(2 * x for x in incomplete(d)[::-1]))),
    **of_record("beta", lambda d: (*incomplete_beta(d)[::-1], d.mixed(0), d.mixed(1))),
    **of_record("t", lambda d: d.placed(d.real(), d.shape())),
    **of_record("poisson", poisson_point, (0, 2)),
    **of_record("binom", binomial_point, (0, 1, 3)),
    **of_record("nbinom", negative_binomial_point, (0, 3)),
}


def function_in(package, name):
    """From `jax.scipy` or `safenum.scipy`, or None if it lacks that."""
    return jaxs_function(name.partition("/")[0], package)


CASES = {name: case for name, case in (SPECIAL | STATS).items() if function_in(jax.scipy, name)}


def points(name, dtype, count):
    with np.errstate(all="ignore"):
        return [np.asarray(x, dtype) for x in CASES[name].points(Draw(name, dtype, count))]


def exactly(name, xs, i):
    """The value, or the slope in argument i. It is NaN outside the domain.

    It takes more bits for a slope that is lost beside the value, and for extreme arguments.
    """
    definition, xs = CASES[name].definition, [mp.mpf(x) for x in xs]
    extreme = max(abs(mp.mag(x)) for x in [*xs, 1] if x)
    for bits in (320 + extreme * (extreme > 60), 1400 + extreme):
        with mp.workprec(bits):
            try:
                if i is None or name in SLOPES:
                    y = (definition if i is None else SLOPES[name][i])(*xs)
                    break
                step = mp.ldexp(abs(xs[i]) or min(abs(xs[0]), 1) or 1, -110)
                above, below = (definition(*xs[:i], xs[i] + h, *xs[i + 1 :]) for h in (step, -step))
            except (ValueError, ZeroDivisionError, TypeError):  # a pole, or a complex number
                return mp.nan
            y = (above - below) / (2 * step)
            if not abs(above - below) < mp.ldexp(abs(above), 100 - bits):
                break
    return mp.mpmathify(y).real if mp.im(y) == 0 else mp.nan


def ulps(name, xs, i, got, want):
    """The error. Where 1% of an argument would change the sign, it is beside the size there."""
    info = np.finfo(got.dtype)
    largest, least = float(info.max), float(info.tiny) * 2**12
    if mp.isnan(want) or (abs(want) > largest / 4 and float(got) * mp.sign(want) > largest / 8):
        return 0.0
    if not np.isfinite(got):
        return np.inf
    miss = abs(float(got) - want) / float(info.eps) * 2  # no less than in ulps
    sizes = [abs(want), least / float(info.eps)]
    steps = [(j, x / 100) for j, x in enumerate(xs) if j not in CASES[name].fixed]
    steps += [(0, xs[-1] / 100)] * CASES[name].has_scale
    for j, step in steps if miss > 500 * max(sizes) else ():
        nearby = [exactly(name, [*xs[:j], xs[j] + h, *xs[j + 1 :]], i) for h in (step, -step)]
        sizes += [min(map(abs, nearby))] if nearby[0] * nearby[1] < 0 else []
    return float(miss / max(sizes))


@functools.cache
def expected(name, dtype, count):
    """By None the values, and by an argument's position the slopes where the value is in range."""
    rows, info = np.transpose(points(name, dtype, count)).tolist(), np.finfo(dtype)
    found = {None: [exactly(name, row, None) for row in rows]}
    for i in sorted({*range(len(rows[0]))} - {*CASES[name].fixed}):
        found[i] = [
            exactly(name, row, i) if float(info.tiny) < abs(y) < float(info.max) else mp.nan
            for row, y in zip(rows, found[None], strict=True)
        ]
    return found


def results(name, function, dtype, count, wrap=lambda f: f):
    xs = points(name, dtype, count)
    moved = [i for i in range(len(xs)) if i not in CASES[name].fixed]
    whole = wrap(lambda *xs: CASES[name].call(function, *xs))

    @jax.jit
    def run(*xs):
        y, back = jax.vjp(
            lambda own: whole(*(own.get(i, x) for i, x in enumerate(xs))), {i: xs[i] for i in moved}
        )
        return y, back(jax.numpy.ones_like(y))[0]

    y, slopes = jax.tree.map(np.asarray, run(*xs))
    return {None: y, **slopes}


def errors(name, found, dtype, count):
    """In ulps, for the values and each slope."""
    rows, wanted = np.transpose(points(name, dtype, count)).tolist(), expected(name, dtype, count)
    return {
        i: np.array(
            [ulps(name, row, i, *ys) for row, *ys in zip(rows, found[i], wanted[i], strict=True)]
        )
        for i in wanted
    }
