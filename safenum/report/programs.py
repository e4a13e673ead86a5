"""Whole functions, as they are and under `accurate`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.linalg
import numpy as np

import safenum
from safenum import reference
from safenum.report.check import MAX_ULP, NORMWISE, Check
from safenum.testing import in_mpmath

_DEGREE = 48
_SECONDS = 20 * 365.25 * 86400


def _versine(x: Any) -> Any:
    return (1 - jnp.cos(0.1 * x)) / x**2


def _variance(x: Any) -> Any:
    return (x * x).mean() - x.mean() ** 2


def _bias_gradient(x: Any) -> Any:
    return jax.grad(lambda bias: ((x + bias) ** 2).astype(np.float32).sum() / 2)(x[0] * 0)


def _check(name: str, fun: Any, *operands: Any, exact: Any = None) -> Check:
    dtype = operands[0].dtype
    measure, bound = (NORMWISE, 2.0**-53) if dtype == np.float64 else (MAX_ULP, 0.51)
    exact, ours = exact or in_mpmath(fun), safenum.accurate(fun)
    return Check(
        f"{name}, {dtype}", measure, bound, operands, exact, fun, ours, x64=dtype == np.float64
    )


def checks(rng: np.random.Generator) -> Iterator[Check]:
    small, offset = rng.uniform(0.01, 1, 100), 100 + rng.standard_normal(1000)
    yield _check("(1 - cos x) / x^2", _versine, small.astype(np.float32))
    yield _check("mean square less squared mean", _variance, offset.astype(np.float32))
    batch = rng.random((4000, 8)).astype(jnp.bfloat16)
    yield _check("gradient of a bias", _bias_gradient, batch, exact=lambda x: reference.sum(x, 0))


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


def _logistic_map(x: Any) -> Any:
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


def checks_in_pairs(rng: np.random.Generator) -> Iterator[Check]:
    """Float64 programs that lose their digits."""
    yield _check("phase after 20 years", _phase, rng.uniform(100, 700, 20))
    yield _check("Legendre's series of degree 48", _legendre, np.linspace(0.1, 0.8, 20))
    yield _check("47 steps of the logistic map", _logistic_map, rng.uniform(0.1, 0.9, 20))
    yield _check("least eigenvalue of Hilbert 10", _least_eigenvalue, np.arange(10.0))
    process = np.array([1, 1, 1.7e-12]), np.linspace(0, 1, 20)
    yield _check("Gaussian process and gradient", _with_gradient, *process)
