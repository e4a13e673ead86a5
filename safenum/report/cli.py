"""The command line: run the checks, print a row as each finishes, and give a verdict."""

from __future__ import annotations

import argparse
import importlib.util
import json
import math
import platform
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TextIO

import jax
import jaxlib
import numpy as np

import safenum
from safenum.report import (
    derivatives,
    error_free,
    plots,
    probes,
    programs,
    reductions,
    rounding,
    same_bits,
    samplers,
    special,
    timings,
    transforms,
)
from safenum.report.check import Result, run

FAMILIES = {
    "transforms": transforms.checks,
    "error-free": error_free.checks,
    "reductions": reductions.checks,
    "numerics": reductions.checks_of_numerics,
    "special": special.checks,
    "rounding": rounding.checks,
    "samplers": samplers.checks,
    "programs": programs.checks,
    "pairs": programs.checks_in_pairs,
    "derivatives": derivatives.checks,
    "reproducible": same_bits.checks,
    "probes": probes.checks,
}
JSON_FORMAT = 1

_ROW = "{:>6}  {:<42} {:>9} {:>9} {:>9}  {:<13} {:<9} {}"
_TIMES = "{:>6}  {:<12} {:<8} {:<11} {:>8} {:>9} {:>6} {:>9} {:>6}"
_STOCK_VERDICTS = {None: "-", True: "affected", False: "ok"}


def _device(text: str) -> jax.Device:
    kind, _, index = text.partition(":")
    try:
        return jax.devices(kind)[int(index or 0)]
    except (RuntimeError, IndexError, ValueError):
        available = ", ".join(f"{d.platform}:{i}" for i, d in enumerate(jax.devices()))
        raise argparse.ArgumentTypeError(f"no device {text!r}; JAX offers {available}") from None


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m safenum",
        description="Measure JAX and safenum against mpmath. Exits 1 if safenum misses a bound.",
    )
    parser.add_argument(
        "--device", type=_device, help="such as cpu or gpu:1; JAX's default if left out"
    )
    parser.add_argument("--only", nargs="+", choices=FAMILIES, help="run just these sections")
    parser.add_argument(
        "--json",
        nargs="?",
        const="-",
        metavar="FILE",
        help="write the results as JSON too; without FILE to stdout, and the table to stderr",
    )
    parser.add_argument(
        "--timings",
        action="store_true",
        help="time JAX and safenum in place of the checks, or after those given with --only",
    )
    parser.add_argument(
        "--plot", type=Path, metavar="DIR", help="draw five pictures in place of the table"
    )
    return parser


def _plot(parser: argparse.ArgumentParser, folder: Path) -> None:
    if importlib.util.find_spec("matplotlib") is None:
        parser.error("--plot needs matplotlib. Install it with: pip install 'safenum[plot]'")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"argument --plot: {error}")
    for plot in plots.PLOTS:
        print(plots.save(plot, folder), flush=True)


def _environment(device: jax.Device) -> dict[str, str]:
    return {
        "safenum": safenum.__version__,
        "jax": jax.__version__,
        "jaxlib": jaxlib.__version__,
        "numpy": np.__version__,
        "python": platform.python_version(),
        "system": f"{platform.system()} {platform.machine()}",
        "device": f"{device.platform}:{device.id} ({device.device_kind})",
    }


def _row(progress: str, result: Result) -> str:
    errors = (
        "-" if x is None else f"{x:.3g}" for x in (result.stock, result.safenum, result.bound)
    )
    verdict = "ok" if result.passed else f"MISSED {result.failure or ''}".strip()
    stock = _STOCK_VERDICTS[result.stock_affected]
    return _ROW.format(progress, result.name, *errors, result.unit, stock, verdict)


def _run_all(names: Sequence[str], out: TextIO) -> list[Result]:
    start = time.perf_counter()
    print(
        "Errors under jit against mpmath; lower is better. '-': not in JAX.", file=out, flush=True
    )
    families = {name: list(FAMILIES[name](np.random.default_rng(0))) for name in names}
    total, results = sum(map(len, families.values())), []
    for family, checks in families.items():
        columns = "JAX", "safenum", "bound", "unit", "JAX", "safenum"
        print("\n" + _ROW.format("", family.upper(), *columns), file=out)
        for check in checks:
            results.append(run(family, check))
            print(_row(f"{len(results)}/{total}", results[-1]), file=out, flush=True)
    met, seconds = sum(result.passed for result in results), time.perf_counter() - start
    print(f"\nsafenum met {met} of {len(results)} bounds, in {seconds:.0f} s.", file=out)
    return results


def _time_all(device: jax.Device, out: TextIO) -> list[timings.Timing]:
    works, found = list(timings.works(device)), []
    print("\nMilliseconds for a warm call under jit, and the ratio to JAX's.\n", file=out)
    print(_TIMES.format("", "", "", "", "JAX", "default", "", '"fast"', ""), file=out, flush=True)
    for work in works:
        found.append(t := timings.measure(work))
        cells = [
            text for s in (t.high, t.fast) for text in (f"{1e3 * s:.2f}", f"{s / t.stock:.1f}x")
        ]
        labels = f"{len(found)}/{len(works)}", t.name, t.dtype, "x".join(map(str, t.shape))
        print(_TIMES.format(*labels, f"{1e3 * t.stock:.2f}", *cells), file=out, flush=True)
    return found


def _as_json(result: Result) -> dict[str, Any]:
    fields = {**vars(result), "stock_affected": result.stock_affected, "passed": result.passed}
    return {
        k: str(v) if isinstance(v, float) and not math.isfinite(v) else v for k, v in fields.items()
    }


def main(argv: Sequence[str] | None = None) -> int:
    """Returns the exit status."""
    parser = _parser()
    options = parser.parse_args(argv)
    if options.json and not Path(options.json).parent.is_dir():
        parser.error(f"argument --json: no folder {Path(options.json).parent}")
    device = options.device or jax.local_devices()[0]
    if options.plot:
        if options.only or options.json or options.timings:
            parser.error("argument --plot: it takes none of --only, --json and --timings")
        with jax.default_device(device):
            _plot(parser, options.plot)
        return 0
    out, environment = sys.stderr if options.json == "-" else sys.stdout, _environment(device)
    print(", ".join(f"{name} {value}" for name, value in environment.items()), file=out)
    report: dict[str, Any] = {"format": JSON_FORMAT, "environment": environment, "results": []}
    with jax.default_device(device):
        if options.only or not options.timings:
            report["results"] = list(map(_as_json, _run_all(options.only or list(FAMILIES), out)))
        if options.timings:
            report["timings"] = list(map(vars, _time_all(device, out)))
    if options.json:
        text = json.dumps(report, indent=2) + "\n"
        (sys.stdout.write if options.json == "-" else Path(options.json).write_text)(text)
    return int(not all(result["passed"] for result in report["results"]))
