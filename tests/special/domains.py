"""A function of each method, with its documented domain.

None has a zero where terms cancel, or a tie, since the bound there is not in ulps of the result.
"""

import jax.numpy as jnp
import numpy as np

import safenum
from safenum.scipy import special, stats

REAL, POSITIVE, UNIT, SHAPE = (-np.inf, np.inf), (0, np.inf), (0, 1), (1e-6, 1e12)
SEARCHED = {
    "sinc": (safenum.numpy.sinc, [REAL]),
    **{name: (getattr(special, name), [REAL]) for name in ("exprel", "lambertw", "ellipe")},
    "log_gammaincc": (special.log_gammaincc, [SHAPE, POSITIVE]),
    "betainc": (special.betainc, [SHAPE, SHAPE, UNIT]),
    "gammaincinv": (special.gammaincinv, [SHAPE, UNIT]),
    "stdtr": (special.stdtr, [SHAPE, REAL]),
    "kve": (special.kve, [(-1e5, 1e5), POSITIVE]),
    "ive": (special.ive, [(0, 1e5), POSITIVE]),
    "beta.pdf": (stats.beta.pdf, [UNIT, SHAPE, SHAPE]),
    "poisson.pmf": (lambda k, mu: stats.poisson.pmf(jnp.floor(k), mu), [SHAPE, SHAPE]),
}
