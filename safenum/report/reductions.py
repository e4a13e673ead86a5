"""Checks of sums, statistics, products, scatters, polynomials, linear algebra and softmax."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import safenum
from safenum import reference
from safenum.report.check import MAX_ULP, Check
from safenum.testing import ill_conditioned_dot, ill_conditioned_sum

_MODULES = (
    (jnp, safenum),
    (jnp.linalg, safenum.linalg),
    (jax.nn, safenum.nn),
    (jax.ops, safenum.ops),
)


def _check(
    label: str,
    *operands: Any,
    bound: float = 0.51,
    exact: Any = None,
    accuracy: str = "high",
    **options: Any,
) -> Check:
    """Of the function that `label` starts with."""
    name, dtype = label.split()[0], operands[0].dtype
    modules = next(pair for pair in _MODULES if hasattr(pair[0], name))
    stock, ours = (partial(getattr(module, name), **options) for module in modules)
    exact = partial(exact or getattr(reference, name), **options)
    label, ours = label.replace(" ", f" {dtype}, ", 1), partial(ours, accuracy=accuracy)
    return Check(label, MAX_ULP, bound, operands, exact, stock, ours, x64=dtype == np.float64)


def checks(rng: np.random.Generator) -> Iterator[Check]:
    yield _check("sum condition 1e6", ill_conditioned_sum(500, 1e6, np.float32))
    yield _check("sum condition 1e12", ill_conditioned_sum(500, 1e12, np.float64))
    hopeless = ill_conditioned_sum(500, 1e100, np.float64)
    yield _check("sum highest, condition 1e100", hopeless, bound=0.5, accuracy="highest")
    yield _check("mean 41 ones", np.ones(41, np.float32))
    yield _check("std offset 1e6", (1e6 + rng.standard_normal(500)).astype(np.float32))
    yield _check("norm near 1e20", 1e20 * rng.standard_normal(500).astype(np.float32))
    yield _check("cumsum 5000 terms", rng.random(5000).astype(jnp.bfloat16))
    yield _check("dot condition 1e12", *ill_conditioned_dot(500, 1e12, np.float64))
    for dtype in (np.float32, np.float64):
        a, b = rng.random((8, 300)).astype(dtype), rng.random((300, 8)).astype(dtype)
        yield _check("dot matrices", a, b)
    ones, ids = np.ones(2000, jnp.bfloat16), np.arange(2000, dtype=np.int32) % 2
    yield _check("segment_sum 1000 ones", ones, ids, num_segments=2)


def checks_of_numerics(rng: np.random.Generator) -> Iterator[Check]:
    single = partial(np.asarray, dtype=np.float32)
    yield _check("prod 10^4 factors", single(1 + rng.standard_normal(10**4) / 100))
    yield _check("cov offset 1e6", single(1e6 + rng.standard_normal((2, 300))))
    x, y = ill_conditioned_dot(300, 1e6, np.float32)
    yield _check("correlate condition 1e6", x, y, exact=reference.dot)
    yield _check("polyval near a root", single([1, -4, 6, -4, 1]), single([1.02, 0.97]))
    powers = np.vander(np.arange(1.0, 9))
    for dtype in (np.float32, np.float64):
        yield _check(
            "solve Vandermonde", powers.astype(dtype), rng.random(8).astype(dtype), bound=1
        )
    yield _check("polyfit degree 7", rng.uniform(3, 9, 40), rng.random(40), bound=4, deg=7)
    hilbert = single(1 / (1 + np.add.outer(np.arange(6), np.arange(6))))
    yield _check("cholesky Hilbert 6", hilbert)
    yield _check("log_softmax tails", single(15 * rng.standard_normal((4, 6))))
