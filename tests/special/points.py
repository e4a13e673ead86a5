"""Arguments over each function's whole domain, and the terms beside which a zero is judged."""

import numpy as np
from scipy import special, stats


def spread(rng, low, high, n):
    return 10 ** rng.uniform(low, high, n)


def mixed(rng, n, *choices):
    return np.choose(rng.integers(len(choices), size=n), np.broadcast_arrays(*choices))


def shapes(rng, n):
    wide, usual = spread(rng, -6, 12, n), spread(rng, -1, 2, n)
    return mixed(rng, n, wide, usual, usual, spread(rng, -6, 0, n), rng.integers(1, 9, n) / 2)


def chances(rng, n, reach):
    near_one = 1 - spread(rng, -reach / 20, 0, n)
    return mixed(rng, n, rng.random(n), rng.random(n), spread(rng, -reach, 0, n), near_one)


def scores(rng, n, reach):
    return rng.normal(size=n) * mixed(rng, n, 1, 1, 3, np.sqrt(reach))


def gamma_point(rng, n, reach):
    a = shapes(rng, n)
    near = abs(a + scores(rng, n, reach) * np.sqrt(a))
    return a, mixed(rng, n, near, near, spread(rng, -reach, reach, n), spread(rng, -2, 1.5, n))


def beta_point(rng, n, reach):
    a, b = shapes(rng, n), shapes(rng, n)
    near = special.expit(
        np.log(a / b) + scores(rng, n, reach) * np.sqrt(1 / (a + 0.1) + 1 / (b + 0.1))
    )
    x = mixed(rng, n, near, near, chances(rng, n, reach), spread(rng, -2, 1, n) / (b + 10))
    return a, b, np.clip(x, 10.0**-reach, 1 - 10 ** (-reach / 20) - 1e-7 * (reach < 99))


def student_point(rng, n, reach):
    t = mixed(rng, n, 2, 2, spread(rng, -reach, reach, n), spread(rng, -3, 3, n))
    return shapes(rng, n), t * rng.normal(size=n)


def bessel_point(rng, n, reach):
    v = mixed(
        rng,
        n,
        spread(rng, -2, 5, n),
        rng.uniform(0, 15, n),
        rng.uniform(0, 2, n),
        rng.integers(0, 9, n) / 2,
    )
    x = mixed(
        rng,
        n,
        spread(rng, -reach, reach, n),
        spread(rng, -1, 1, n),
        spread(rng, -3, 3, n),
        (v + 1) * rng.uniform(0.6, 0.7, n),
    )
    return v * mixed(rng, n, 1, 1, 1, -1), x


def parameters(rng, n):
    size = mixed(rng, n, 3, 10, 50)
    real = rng.uniform(-1, 1, n) * size
    return mixed(rng, n, real, real, abs(real), np.rint(real), np.rint(2 * real) / 2)


def no_pole(c):
    return np.where((c <= 0) & (c == np.rint(c)), c + 0.25, c)


def counts(name, rng, n, reach):
    """A count, and then the parameters."""
    size, p = shapes(rng, n), np.clip(chances(rng, n, 12), 1e-12, 1 - 1e-6)
    given = {"poisson": [size], "binom": [np.ceil(size), p], "nbinom": [size, np.maximum(p, 1e-6)]}[
        name
    ]
    mean, variance = getattr(stats, name).stats(*given)
    k = mixed(
        rng, n, *[abs(mean + scores(rng, n, reach) * np.sqrt(variance))] * 2, spread(rng, -1, 2, n)
    )
    return np.floor(np.minimum(k, given[0] if name == "binom" else np.inf)), *given


def _points(name, rng, n, reach):
    family, _, method = name.partition(".")
    signs, zero = rng.choice([-1, 1], n), np.zeros(n)
    is_quantile = name.endswith(("inv", "trit", "ppf", "isf"))
    if family in ("poisson", "binom", "nbinom"):
        k, *given = counts(family, rng, n, reach)
        return chances(rng, n, reach) if is_quantile else k, *given, zero
    for stems, point in [
        (("gamma", "log_gamma", "chi2"), gamma_point),
        (("beta", "log_beta"), beta_point),
        (("t.", "stdtr"), student_point),
    ]:
        if name.startswith(stems):
            *given, x = point(rng, n, reach)
            x, scale = (
                chances(rng, n, reach) if is_quantile else x,
                mixed(rng, n, 1, rng.uniform(1, 9, n)),
            )
            loc = (
                mixed(rng, n, 0, rng.random(n))
                * (not is_quantile)
                * (abs(x) > 1e-3)
                * (x < 0.999 if family == "beta" else 1)
            )
            return (
                (x if is_quantile else x * scale + loc, *given, loc, scale)
                if method
                else (*given, x)
            )
    if name.removeprefix("log_")[:2] in ("kv", "iv"):
        return bessel_point(rng, n, reach)
    wide = mixed(rng, n, spread(rng, -reach, reach, n), spread(rng, -2, 3, n), rng.uniform(0, 3, n))
    if name.startswith("hyp"):
        a, b, c = (parameters(rng, n) for _ in range(3))
        if name == "hyp1f1":
            return a, no_pole(b), signs * mixed(rng, n, wide, spread(rng, 0, 3, n))
        return (
            a,
            b,
            no_pole(c),
            mixed(rng, n, -wide, np.minimum(chances(rng, n, reach), 1 - 1e-7 * (reach < 99))),
        )
    if name == "lambertw":
        k = mixed(rng, n, 0, 0, -1)
        return np.where(
            (k < 0) | (signs < 0),
            -np.minimum(chances(rng, n, reach), 1 - 2e-7 * (reach < 99)) / np.e,
            wide,
        ), k
    x = np.where(wide < 1e5, signs, 1) * wide
    orders = np.floor(mixed(rng, n, rng.uniform(0, 6, n), spread(rng, 0, 5, n)))
    return {
        "digamma": (x,),
        "polygamma": (
            orders,
            mixed(rng, n, x, x, (orders + 1) / np.e * (1 + rng.normal(size=n) / (orders + 9))),
        ),
        "zeta": (1 + spread(rng, -3, 2.5, n), wide),
        "exprel": (signs * wide,),
    }.get(
        name, (mixed(rng, n, -wide, np.minimum(chances(rng, n, reach), 1 - 1e-7 * (reach < 99))),)
    )


def points(name, dtype, n, seed=0):
    """`reach` is the number of decades on either side of 1."""
    reach = 300 if dtype == np.float64 else 36
    with np.errstate(all="ignore"):
        return [np.asarray(x, dtype) for x in _points(name, np.random.default_rng(seed), n, reach)]
