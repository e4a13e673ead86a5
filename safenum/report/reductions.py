"""Checks of sums, statistics, products and scatters."""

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


def _check(name: str, note: str, *operands: Any, accuracy: str = "high", **options: Any) -> Check:
    modules = {"norm": (jnp.linalg, safenum.linalg), "segment_sum": (jax.ops, safenum.ops)}
    stock, ours = (getattr(m, name) for m in modules.get(name, (jnp, safenum)))
    return Check(
        f"{name} {operands[0].dtype}, {note}",
        MAX_ULP,
        0.5 if accuracy == "highest" else 0.51,
        operands,
        partial(getattr(reference, name), **options),
        partial(stock, **options),
        partial(ours, accuracy=accuracy, **options),
        x64=operands[0].dtype == np.float64,
    )


def checks(rng: np.random.Generator) -> Iterator[Check]:
    yield _check("sum", "condition 1e6", ill_conditioned_sum(500, 1e6, np.float32))
    yield _check("sum", "condition 1e12", ill_conditioned_sum(500, 1e12, np.float64))
    hopeless = ill_conditioned_sum(500, 1e100, np.float64)
    yield _check("sum", "highest, condition 1e100", hopeless, accuracy="highest")
    yield _check("mean", "41 ones", np.ones(41, np.float32))
    yield _check("std", "offset 1e6", (1e6 + rng.standard_normal(500)).astype(np.float32))
    yield _check("norm", "near 1e20", 1e20 * rng.standard_normal(500).astype(np.float32))
    yield _check("cumsum", "5000 terms", rng.random(5000).astype(jnp.bfloat16))
    yield _check("dot", "condition 1e12", *ill_conditioned_dot(500, 1e12, np.float64))
    for dtype in (np.float32, np.float64):
        yield _check(
            "dot",
            "matrices",
            rng.random((8, 300)).astype(dtype),
            rng.random((300, 8)).astype(dtype),
        )
    ones, ids = np.ones(2000, jnp.bfloat16), np.arange(2000, dtype=np.int32) % 2
    yield _check("segment_sum", "1000 ones", ones, ids, num_segments=2)
