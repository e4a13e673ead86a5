"""Functions of `jax.scipy` that we offer as JAX's own under `accurate`. See `docs/special.md`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from inspect import signature
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from safenum._api.arguments import array_like
from safenum._api.programs import accurate
from safenum._api.public import signature_of
from safenum._arithmetic.special.harmonics import sph_harm_y
from safenum._programs.scipy_calls import jaxs_function

# As JAX runs them, a value or a first derivative is over 1000 ulp off, or raises. The key is the
# distribution, or "" for `jax.scipy.special`.
MENDED = {
    "": "beta betaln boxcox boxcox1p comb dawsn expit fresnel i0e i1e owens_t poch sici spence "
    "sph_harm_y wofz xlog1py xlogy",
    "betabinom": "pmf logpmf",
    "cauchy": "pdf logpdf",
    "dirichlet": "pdf logpdf",
    "gennorm": "pdf logpdf cdf",
    "geom": "pmf",
    "gumbel_l": "pdf logpdf cdf logcdf sf logsf ppf",
    "gumbel_r": "pdf logpdf cdf logcdf sf logsf ppf",
    "logistic": "cdf sf",
    "multinomial": "pmf logpmf",
    "multivariate_normal": "pdf logpdf",
    "norm": "pdf logpdf cdf logcdf sf logsf",
    "pareto": "pdf logpdf cdf logcdf sf logsf ppf",
    "poisson": "entropy",
    "truncnorm": "pdf logpdf cdf logcdf sf logsf",
    "vonmises": "pdf logpdf",
    "wrapcauchy": "pdf logpdf",
}
_STATIC = ("repetition", "allow_singular", "axis", "nan_policy", "keepdims", "diff_n", "n_max")


def under_accurate(name: str, stock: Callable[..., Any]) -> Callable[..., Any]:
    """With the signature of JAX's function, and its options kept static."""
    formula: Any = sph_harm_y if name == "sph_harm_y" else stock

    @functools.cache
    def compiled(**options: Any) -> Callable[..., Any]:
        def run(**arrays: jax.Array) -> Any:
            with jax.numpy_rank_promotion("allow"):  # which JAX's `entropy` needs itself
                return formula(**arrays, **options)

        # Samplers call that one all the time, and only its range was at fault.
        return accurate(run, dtype=np.float64 if stock is jaxs_function("norm.logpdf") else None)

    def function(**given: Any) -> jax.Array:
        if given.get("n_max", 0) is None:  # the degrees will be traced
            given["n_max"] = int(np.max(given["n"]))
        options = {key: given.pop(key) for key in _STATIC if key in given}
        arrays = {key: jnp.asarray(array_like(x)) for key, x in given.items()}
        if name != "wofz" and any(map(jnp.iscomplexobj, arrays.values())):
            return stock(**given, **options)
        return compiled(**options)(**arrays)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"JAX's `{name}` under `safenum.accurate`."
    function.__doc__ += " For complex arguments it is JAX's." * (name != "wofz")
    return signature_of(stock)(function)


def mended(distribution: str = "") -> dict[str, Callable[..., Any]]:
    """Those that this JAX has, by name. JAX 0.4.30's `beta` has no signature to go by."""
    names = MENDED.get(distribution, "").split()
    found = {name: jaxs_function(f"{distribution}.{name}".lstrip(".")) for name in names}
    usable = {name: x for name, x in found.items() if x and "args" not in signature(x).parameters}
    return {name: under_accurate(name, stock) for name, stock in usable.items()}
