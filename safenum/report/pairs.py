"""Float64 programs that lose their digits, as they are and under `accurate`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.linalg
import mpmath
import numpy as np

import safenum
from safenum.report.check import NORMWISE, Check
from safenum.testing import in_mpmath

_DEGREE = 48
_SECONDS = 20 * 365.25 * 86400


def _phase(frequency: Any) -> Any:
    """Of a pulsar after 20 years, in turns."""
    return frequency * _SECONDS % 1


def _legendre(x: Any) -> Any:
    """From its alternating series, whose first term is the product of (1 - 2k) / 2k."""

    def add(state: Any, k: Any) -> Any:
        term, total = state
        term *= -(_DEGREE - 2 * k) * (_DEGREE + 2 * k + 1) * x * x / ((2 * k + 1) * (2 * k + 2))
        return (term, total + term), None

    ks = jnp.arange(_DEGREE // 2, dtype=x.dtype)
    first = jnp.full_like(x, jnp.prod((-1 - 2 * ks) / (2 * ks + 2)))
    return jax.lax.scan(add, (first, first), ks)[0][1]


def _exact_legendre(x: Any) -> Any:
    with mpmath.workprec(256):
        return np.array([mpmath.legendre(_DEGREE, t) for t in x.tolist()])


def _orbit(x: Any) -> Any:
    """Each step of this map loses one bit, and 47 is what 100 has over float64."""
    return jax.lax.fori_loop(0, 47, lambda _, x: 4 * x * (1 - x), x)


def _least_eigenvalue(k: Any) -> Any:
    """Of Hilbert's matrix."""
    return jnp.linalg.eigvalsh(1 / (k[:, None] + k[None] + 1))[:1]


def _likelihood(scales: Any, x: Any) -> Any:
    """Of a Gaussian process. With the report's operands, its matrix has a condition of 1e13."""
    kernel = scales[0] * jnp.exp(-(((x[:, None] - x[None]) / scales[1]) ** 2))
    factor = jnp.linalg.cholesky(kernel + scales[2] * jnp.eye(len(x)))
    z = jax.scipy.linalg.solve_triangular(factor, jnp.sin(9 * x), lower=True)
    return z @ z / 2 + jnp.log(factor.diagonal()).sum()


def _with_gradient(scales: Any, x: Any) -> Any:
    """Each in a row of its own, so that it is measured alone."""
    return jnp.append(*jax.value_and_grad(_likelihood)(scales, x))[:, None]


def checks(rng: np.random.Generator) -> Iterator[Check]:
    process = np.array([1, 1, 1.7e-12]), np.linspace(0, 1, 20)
    programs: Any = (
        ("phase after 20 years", _phase, [rng.uniform(100, 700, 20)]),
        ("Legendre's series of degree 48", _legendre, [np.linspace(0.1, 0.8, 20)]),
        ("47 steps of the logistic map", _orbit, [rng.uniform(0.1, 0.9, 20)]),
        ("least eigenvalue of Hilbert 10", _least_eigenvalue, [np.arange(10.0)]),
        ("Gaussian process and gradient", _with_gradient, process),
    )
    for name, fun, operands in programs:
        exact = _exact_legendre if fun is _legendre else in_mpmath(fun)
        ours = safenum.accurate(fun)
        yield Check(
            f"{name}, float64", NORMWISE, 2.0**-53, (*operands,), exact, fun, ours, x64=True
        )
