"""Special functions and distributions, on points that each have parameters of their own."""

import functools
import operator

import jax
import jax.scipy.special
import jax.scipy.stats
import numpy as np
import scipy.special
import scipy.stats

import safenum

from ._harness import Comparison, suites

POINTS, STEPS = 10**5, 1000
TARGETS = {"float64": 1, "float32": 0.5}


def spread(rng, low, high):
    return np.exp(rng.uniform(np.log(low), np.log(high), POINTS))


def shape(rng):
    return spread(rng, 0.1, 100)


def between(rng, low=0.001, high=0.999):
    return rng.uniform(low, high, POINTS)


def gamma(rng):
    return (a := shape(rng)), np.maximum(rng.gamma(a), 1e-20)


def beta(rng):
    return (a := shape(rng)), (b := shape(rng)), rng.beta(a, b).clip(1e-20, 1 - 1e-6)


def student(rng):
    return (df := spread(rng, 1, 100)), rng.standard_t(df)


def bessel(rng):
    return between(rng, 0, 10), spread(rng, 0.01, 50)


ARGUMENTS = {
    "special.gammainc": gamma,
    "special.gammaincinv": lambda r: (shape(r), between(r)),
    "special.betainc": beta,
    "special.betaincinv": lambda r: (shape(r), shape(r), between(r)),
    "special.stdtr": student,
    "special.stdtrit": lambda r: (spread(r, 1, 100), between(r)),
    "special.kv": bessel,
    "special.iv": bessel,
    "special.digamma": lambda r: (shape(r),),
    "special.polygamma": lambda r: (r.integers(1, 5, POINTS), shape(r)),
    "special.hyp1f1": lambda r: (between(r, -5, 5), between(r, 0.5, 10), between(r, -20, 20)),
    "special.hyp2f1": lambda r: (*(between(r, 0.1, 5) for _ in "abc"), between(r, -2, 0.95)),
    "special.exprel": lambda r: (between(r, -10, 10),),
    "special.lambertw": lambda r: (spread(r, 0.01, 100) - 0.36,),
    "special.ellipk": lambda r: (between(r),),
    "stats.gamma.logpdf": lambda r: gamma(r)[::-1],
    "stats.t.logpdf": lambda r: student(r)[::-1],
    "stats.poisson.ppf": lambda r: (between(r), spread(r, 0.1, 1000)),
}


def operands(path, dtype, count=POINTS):
    arrays = ARGUMENTS[path](np.random.default_rng(0))
    return [x[:count].astype(dtype if x.dtype.kind == "f" else "int32") for x in arrays]


def with_gradient(fun):
    """In all of its real arguments."""

    def both(*xs):
        real = [i for i, x in enumerate(xs) if x.dtype.kind == "f"]
        y, pull_back = jax.vjp(
            lambda moved: fun(*(moved.get(i, x) for i, x in enumerate(xs))),
            {i: xs[i] for i in real},
        )
        return y, pull_back(jax.numpy.ones_like(y))

    return both


def in_a_scan(fun):
    """On one point at a time, as a sampler calls it."""
    return lambda *xs: jax.lax.map(lambda point: fun(*point), xs)


def comparisons(path, dtype):
    name, find = f"{path.partition('.')[2]} {dtype}", operator.attrgetter(path)
    ours, all_points = find(safenum.scipy), functools.partial(operands, path, dtype)
    steps = functools.partial(operands, path, dtype, STEPS)
    compare = functools.partial(Comparison, x64=dtype == "float64")
    stock = functools.reduce(lambda m, n: getattr(m, n, None), path.split("."), jax.scipy)

    target = TARGETS[dtype]
    yield (
        f"{name}, SciPy",
        compare(all_points, ours, find(scipy), "SciPy", target, to_host=np.array),
    )
    if stock and path != "special.iv":  # JAX's has only whole orders
        yield f"{name}, JAX", compare(all_points, ours, stock, "JAX")
        yield f"{name}, scan", compare(steps, in_a_scan(ours), in_a_scan(stock), "JAX in a scan")
    else:
        yield f"{name}, scan", compare(steps, in_a_scan(ours), ours, "the same points in a batch")
    if path != "stats.poisson.ppf":  # which is a step function
        yield f"{name}, gradient", compare(all_points, with_gradient(ours), ours, "its value", 3)


COMPARISONS = {
    name: comparison
    for path in ARGUMENTS
    for dtype in TARGETS
    for name, comparison in comparisons(path, dtype)
}

Speed, Ratio, Compile, Error = suites("special", COMPARISONS, rounds=5, seconds_per_turn=0.05)
