"""Checks of long products, convolutions, polynomials, solvers, factorizations and softmax."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import safenum
from safenum import reference
from safenum.report.check import MAX_ULP, Check
from safenum.testing import ill_conditioned_dot


def _check(label: str, bound: float, *operands: Any, exact: Any = None, use: Any = None) -> Check:
    """Of the function that `label` starts with. `use(function, *operands)` may call it."""
    name, dtype = label.split()[0], operands[0].dtype
    pairs = (jnp, safenum), (jnp.linalg, safenum.linalg), (jax.nn, safenum.nn)
    modules = next(pair for pair in pairs if hasattr(pair[0], name))
    functions: list[Callable[..., Any]] = [getattr(module, name) for module in modules]
    stock, ours = (partial(use, f) if use else f for f in functions)
    label = label.replace(" ", f" {dtype}, ", 1)
    exact = exact or getattr(reference, name)
    return Check(label, MAX_ULP, bound, operands, exact, stock, ours, x64=dtype == np.float64)


def checks(rng: np.random.Generator) -> Iterator[Check]:
    single = partial(np.asarray, dtype=np.float32)
    yield _check("prod 10^4 factors", 0.51, single(1 + rng.standard_normal(10**4) / 100))
    yield _check("cov offset 1e6", 0.51, single(1e6 + rng.standard_normal((2, 300))))
    x, y = ill_conditioned_dot(300, 1e6, np.float32)
    yield _check("correlate condition 1e6", 0.51, x, y, exact=reference.dot)
    yield _check("polyval near a root", 0.51, single([1, -4, 6, -4, 1]), single([1.02, 0.97]))
    powers = np.vander(np.arange(1.0, 9))
    for dtype in (np.float32, np.float64):
        yield _check("solve Vandermonde", 1, powers.astype(dtype), rng.random(8).astype(dtype))
    fit = rng.uniform(3, 9, 40), rng.random(40)
    exact, use = partial(reference.polyfit, deg=7), lambda f, x, y: f(x, y, 7)
    yield _check("polyfit degree 7", 4, *fit, exact=exact, use=use)
    hilbert = single(1 / (1 + np.add.outer(np.arange(6), np.arange(6))))
    yield _check("cholesky Hilbert 6", 0.51, hilbert)
    yield _check("log_softmax tails", 0.51, single(15 * rng.standard_normal((4, 6))))
