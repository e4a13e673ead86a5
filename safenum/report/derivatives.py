"""Derivatives at special points, against closed forms in mpmath."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import safenum
from safenum.report.check import NORMWISE, Check
from safenum.testing import in_mpmath


def _lennard_jones(r: Any) -> Any:
    return r**-12 - r**-6


def _potential(x: Any) -> Any:
    r = jnp.sqrt((x[:, None] - x[None]) ** 2)
    return jnp.where(jnp.eye(2, dtype=bool), 0, _lennard_jones(r)).sum() / 2


def _exponential(t: Any) -> Any:
    w, v = jnp.linalg.eigh(1 + t[0] * jnp.eye(3) + t[1] * (1 - jnp.eye(3)))
    return (v[0] * jnp.exp(w)) @ v[1]


def _rate(u: Any) -> Any:
    return (u / (1 - jnp.exp(-u))).sum()


def checks(_: np.random.Generator) -> Iterator[Check]:
    """Each oracle is the same function, written so that the point is not special."""
    accurate, limit = safenum.accurate, safenum.limit
    rows: list[Any] = [
        ("Hessian of a masked potential", accurate, jax.hessian, [0, 1.25], _potential,
         lambda x: _lennard_jones(x[1] - x[0])),
        ("gradient through a length of 0", accurate, jax.grad, [0, 0],
         lambda x: jnp.cos(jnp.linalg.norm(x)) + x[0], lambda x: x[0] - x @ x / 2),
        ("gradient at equal eigenvalues", accurate, jax.grad, [1, 0], _exponential,
         lambda t: (jnp.exp(3 + t[0] + 2 * t[1]) - jnp.exp(t[0] - t[1])) / 3),
        ("slope of u / (1 - exp(-u)) at 0", limit, jax.grad, [0], _rate, lambda u: u[0] / 2),
    ]  # fmt: skip
    for name, wrap, derivative, point, fun, regular in rows:
        exact, stock, x = (
            in_mpmath(derivative(regular)),
            derivative(fun),
            np.array(point, "float32"),
        )
        yield Check(f"{name}, float32", NORMWISE, 2.0**-22, (x,), exact, stock, wrap(stock))
