"""Print asv's ratios beside their peers and targets, as Markdown tables.

    python -m tools.ratio_table                    # the latest run with ratios
    python -m tools.ratio_table A=a.json B=b.json  # a column for each run, with its heading

A ratio above its target is in bold.
"""

import argparse
import ast
import importlib
import json
import math
from pathlib import Path

RESULTS = Path(__file__).parents[1] / ".asv/results"
BENCHMARK = "Ratio.track_time_over_peer"


def ratios(path: Path) -> dict[str, dict[str, float | None]]:
    """For each module of benchmarks, each comparison's ratio. It is None where that failed."""
    saved, found = json.loads(path.read_text()), {}
    for name, values in saved["results"].items():
        if name.endswith(BENCHMARK):
            row = dict(zip(saved["result_columns"], values, strict=False))
            works = list(map(ast.literal_eval, row["params"][0]))
            results = row["result"] or [None] * len(works)
            found[name.partition(".")[0]] = dict(zip(works, results, strict=True))
    return found


def cell(ratio: float | None, target: float | None) -> str:
    if ratio is None:
        return "failed"
    if math.isnan(ratio):
        return "-"
    text = f"{ratio:.3g}" if ratio >= 1 else f"{ratio:.2g}"
    return f"**{text}**" if target and ratio > target else text


def tables(runs: dict[str, Path]) -> str:
    columns, lines = [ratios(path) for path in runs.values()], []
    for module in dict.fromkeys(module for column in columns for module in column):
        comparisons = importlib.import_module(f"benchmarks.{module}").COMPARISONS
        rows = [["Work", "Peer", *runs, "Target"], ["---"] * (len(runs) + 3)]
        for work, comparison in comparisons.items():
            found = (column.get(module, {}).get(work, math.nan) for column in columns)
            cells = [cell(ratio, comparison.target) for ratio in found]
            rows.append([work, comparison.peer_name, *cells, str(comparison.target or "")])
        lines += [f"### {module.replace('_', '-').capitalize()}", ""]
        lines += [*(f"| {' | '.join(row)} |" for row in rows), ""]
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("runs", nargs="*", metavar="[HEADING=]FILE")
    named = [run.rpartition("=") for run in parser.parse_args().runs]
    runs = {heading or Path(file).stem: Path(file) for heading, _, file in named}
    if not runs:
        files = [path for path in RESULTS.glob("*/*.json") if BENCHMARK in path.read_text()]
        if not files:
            parser.error(f"no ratios in {RESULTS}; make some with `asv run`")
        runs = {"Ratio": max(files, key=lambda path: path.stat().st_mtime)}
    if not (text := tables(runs)):
        parser.error(f"those results have no {BENCHMARK}")
    print(text, end="")


if __name__ == "__main__":
    main()
