"""Probes for the bugs in `docs/known-bugs.md`."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import safenum
from safenum import reference
from safenum._compat.program_text import has_lost_a_constant
from safenum.report import wave
from safenum.report.check import MAX_ULP, NORMWISE, WRONG, Check, Measure
from safenum.report.error_free import two_sum_check
from safenum.report.transforms import transform_check


def _counted(name: str, unit: str, probe: Callable[[Any], int], stock: Any, ours: Any) -> Check:
    """A probe that runs its own programs, and counts what goes wrong."""
    stock, ours = partial(probe, stock), partial(probe, ours)
    return Check(name, Measure(unit, lambda n, _: n), 0, (), lambda: 0, stock, ours, jit=False)


def _non_finite_normals(module: Any) -> int:
    count = jax.jit(lambda key: jnp.sum(~jnp.isfinite(module.normal(key, (10**7,)))))
    return sum(int(count(jax.random.key(seed))) for seed in range(10))


def _bad_wave_runs(module: Any) -> int:
    solve = jax.jit(partial(wave.solve, module))
    runs = [np.asarray(solve(wave.spike(32))) for _ in range(5)]
    return sum(not (np.isfinite(run).all() and np.array_equal(run, runs[0])) for run in runs)


def _lossy_texts(texts: Callable[[Any, Any], list[str]]) -> int:
    table = np.linspace(0, 1, 4096, dtype=np.float32)
    return sum(map(has_lost_a_constant, texts(lambda x: x * table, table)))


def _stock_texts(fun: Any, x: Any) -> list[str]:
    return [jax.jit(fun).lower(x).as_text(dialect) for dialect in ("stablehlo", "hlo")]


def _our_texts(fun: Any, x: Any) -> list[str]:
    return [safenum.export.to_text(fun, x), safenum.export.to_text(fun, x, dialect="hlo")]


def checks(rng: np.random.Generator) -> Iterator[Check]:
    for label, name in (("float64 ifft scale", "ifft"), ("float64 idct precision", "idct")):
        yield dataclasses.replace(transform_check(name, np.float64, 31, "high", rng), name=label)
    a, b = rng.standard_normal((2, 1000)).astype(np.float32)
    narrow = a.astype(jnp.bfloat16), b.astype(jnp.bfloat16)
    yield two_sum_check("bfloat16 two-sum under jit", *narrow, lambda a, _: a)
    yield two_sum_check("constant folding", a, b / 1024, lambda *_: np.float32(1))

    def residual(narrowed: Any) -> Callable[[Any], Any]:
        return lambda x: x - narrowed(x, jnp.bfloat16).astype(np.float32)

    exact, stock, ours = map(residual, (reference.round_nearest, jnp.astype, safenum.round_nearest))
    yield Check("deleted casts", WRONG, 0, (a,), exact, stock, ours)
    matrices = tuple(rng.random((2, 32, 32), np.float32))
    fast = partial(safenum.matmul, accuracy="fast")
    yield Check("TF32 products", NORMWISE, 32 * 2.0**-24, matrices, reference.dot, jnp.matmul, fast)
    exact_sum = partial(safenum.sum, accuracy="highest")
    tiny = np.full(8, 2.0**-140, np.float32)
    yield Check("flushed subnormals", MAX_ULP, 0, (tiny,), reference.sum, jnp.sum, exact_sum)
    yield _counted(
        "non-finite normals in 10^8", "samples", _non_finite_normals, jax.random, safenum.random
    )
    yield _counted("FFT wave solver repeats", "bad runs", _bad_wave_runs, jnp, safenum.numpy)
    yield _counted("constants lost in text", "dialects", _lossy_texts, _stock_texts, _our_texts)
