"""The command line: run the checks, print a row as each finishes, and give a verdict."""

from __future__ import annotations

import argparse
import time
from collections.abc import Sequence

import jax
import numpy as np

import safenum
from safenum.report import error_free, reductions, rounding, samplers, transforms
from safenum.report.check import Result, run

FAMILIES = {
    "transforms": transforms.checks,
    "error-free": error_free.checks,
    "reductions": reductions.checks,
    "rounding": rounding.checks,
    "samplers": samplers.checks,
}

_ROW = "{:>7}  {:<40} {:>9} {:>9} {:>9}  {:<13} {}"


def _row(progress: str, result: Result) -> str:
    errors = (
        "-" if x is None else f"{x:.3g}" for x in (result.stock, result.safenum, result.bound)
    )
    verdict = "ok" if result.passed else f"MISSED {result.failure or ''}".strip()
    return _ROW.format(progress, result.name, *errors, result.unit, verdict)


def main(argv: Sequence[str] | None = None) -> int:
    """Returns the exit status: 1 if safenum missed a bound."""
    parser = argparse.ArgumentParser(
        prog="python -m safenum",
        description="Measure stock JAX and safenum against mpmath on the current device.",
    )
    parser.add_argument("--only", nargs="+", choices=FAMILIES, help="run just these sections")
    chosen = parser.parse_args(argv).only or FAMILIES
    start, device = time.perf_counter(), jax.devices()[0]
    print(f"safenum {safenum.__version__}, JAX {jax.__version__}, {device.device_kind}")
    print("Errors under jit against mpmath; lower is better. '-': JAX cannot do it.", flush=True)
    families = {name: list(FAMILIES[name](np.random.default_rng(0))) for name in chosen}
    total, results = sum(map(len, families.values())), []
    for family, checks in families.items():
        print("\n" + _ROW.format("", family.upper(), "JAX", "safenum", "bound", "unit", "verdict"))
        for check in checks:
            results.append(run(family, check))
            print(_row(f"{len(results)}/{total}", results[-1]), flush=True)
    missed = sum(not result.passed for result in results)
    print(
        f"\nsafenum met {total - missed} of {total} bounds, in {time.perf_counter() - start:.0f} s."
    )
    return int(missed > 0)
