"""Factorizations under `reproducible` and in pairs, beside LAPACK's in plain JAX."""

import jax.numpy as jnp
import jax.scipy.linalg
import numpy as np

import safenum

from ._harness import Comparison, normal_array, suites

WORK = {
    "cholesky": (jnp.linalg.cholesky, 1000),
    "lu": (jax.scipy.linalg.lu_factor, 1000),
    "triangular solve": (lambda a: jax.scipy.linalg.solve_triangular(a, a.T, lower=True), 1000),
    "qr": (jnp.linalg.qr, 1000),
    "eigh": (jnp.linalg.eigh, 200),
    "svd": (jnp.linalg.svd, 200),
}


def comparison(wrap, fun, n):
    def operands():
        a = normal_array((n, n), "float64")
        return [a @ a.T + n * np.eye(n)]

    return Comparison(operands, wrap(fun), fun, "plain JAX", x64=True)


COMPARISONS = {
    f"{name} {n}^2 float64, {wrap.__name__}": comparison(wrap, fun, n)
    for wrap in (safenum.reproducible, safenum.accurate)
    for name, (fun, n) in WORK.items()
}

Speed, Ratio, Compile = suites("reproducible", COMPARISONS)[:3]
