"""Our elementwise functions, each with the bounds of its documented domain."""

import jax.numpy as jnp
import numpy as np

import safenum
from safenum.scipy import special, stats

REAL, POSITIVE, UNIT, SHAPE = (-np.inf, np.inf), (0, np.inf), (0, 1), (1e-6, 1e12)
ORDER, PARAMETER, COUNT = (-1e5, 1e5), (-50, 50), (0, 1e12)
_SIDES = ["{}inc", "{}incc", "log_{}inc", "log_{}incc", "{}incinv", "{}inccinv"]
_METHODS = ["pdf", "logpdf", "cdf", "sf", "logcdf", "logsf", "ppf", "isf"]


def _of_special(name, *bounds):
    return {name: (getattr(special, name), bounds)}


def _of_stats(name, support, *bounds):
    """A count is the whole part of its argument."""
    found = {}
    for method in _METHODS:
        method = method.replace("pdf", "pmf") if support is COUNT else method
        fun, is_quantile = getattr(getattr(stats, name), method), method in ("ppf", "isf")

        def whole(x, first, *rest, fun=fun, floors=support is COUNT and not is_quantile):
            return fun(
                jnp.floor(x) if floors else x, jnp.floor(first) if name == "binom" else first, *rest
            )

        found[f"{name}.{method}"] = whole, (UNIT if is_quantile else support, *bounds)
    return found


DOMAINS = {"sinc": (safenum.numpy.sinc, [REAL])}
for _side in _SIDES:
    DOMAINS |= _of_special(_side.format("gamma"), SHAPE, UNIT if "inv" in _side else POSITIVE)
    DOMAINS |= _of_special(_side.format("beta"), SHAPE, SHAPE, UNIT)
DOMAINS |= _of_special("stdtr", SHAPE, REAL) | _of_special("stdtrit", SHAPE, UNIT)
for _name in ["kv", "kve", "log_kv", "iv", "ive", "log_iv"]:
    DOMAINS |= _of_special(_name, ORDER, POSITIVE)
for _name in ["digamma", "exprel", "lambertw", "ellipk", "ellipe"]:
    DOMAINS |= _of_special(_name, REAL)
DOMAINS["lambertw/-1"] = lambda x: special.lambertw(x, -1), [(-1, 0)]
DOMAINS["polygamma"] = lambda n, x: special.polygamma(n.astype(np.int32), x), [(0, 1e5), REAL]
DOMAINS |= _of_special("hyp1f1", PARAMETER, PARAMETER, REAL)
DOMAINS |= _of_special("hyp2f1", PARAMETER, PARAMETER, PARAMETER, (-np.inf, 1))
DOMAINS |= _of_stats("gamma", POSITIVE, SHAPE) | _of_stats("chi2", POSITIVE, SHAPE)
DOMAINS |= _of_stats("beta", UNIT, SHAPE, SHAPE) | _of_stats("t", REAL, SHAPE)
DOMAINS |= _of_stats("poisson", COUNT, SHAPE) | _of_stats("binom", COUNT, COUNT, UNIT)
DOMAINS |= _of_stats("nbinom", COUNT, SHAPE, (1e-30, 1))
