"""Turn each guard and compensation term off in turn, and check that a test fails.

    python -m tools.mutate [WORD ...]   # only those that need a WORD, or have one in their name

A mutant that needs another JAX, or the CUDA plugin, is skipped. The checkout is not touched.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import pytest

from tests.gpu_code.compiler import HAS_PLUGIN
from tools.mutants import MUTANTS, Mutant

ROOT = Path(__file__).parents[1]


def _pytest(mutant: Mutant, *, edited: bool, only: str = "") -> subprocess.CompletedProcess[str]:
    """Run the mutant's tests, with any marker, or `only` one of them, in a copy of the source."""
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(ROOT, folder, ignore=shutil.ignore_patterns(".*"), dirs_exist_ok=True)
        if edited:
            path = Path(folder, "safenum", mutant.file)
            path.write_text(mutant.applied(path.read_text()))
        file, _, words = mutant.tests.partition(" ")
        selection = [only] if only else [f"tests/{file}", "-k", words]
        command = [sys.executable, "-m", "pytest", "-qx", "--tb=no", "-m", "", *selection]
        env = {**os.environ, "COLUMNS": "400"}
        return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)


def verdict(mutant: Mutant) -> tuple[bool, str]:
    """Whether the mutant was noticed, by a test that passes without it, and by which."""
    done = _pytest(mutant, edited=True)
    if done.returncode == pytest.ExitCode.NO_TESTS_COLLECTED:
        return False, f"NO TEST matches {mutant.tests!r}"
    if done.returncode < 0 and _pytest(mutant, edited=False).returncode == pytest.ExitCode.OK:
        return True, "the tests crash"
    if not (found := re.search(r"FAILED (\S+)::(\w+(?:\[.*?\])?)(?: - |$)", done.stdout, re.M)):
        return False, f"SURVIVED: {(done.stdout + done.stderr).splitlines()[-1]}"
    if (
        _pytest(mutant, edited=False, only=f"{found[1]}::{found[2]}").returncode
        != pytest.ExitCode.OK
    ):
        return False, f"FAILS ANYWAY: {found[2]}"
    return True, found[2]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("words", nargs="*", metavar="WORD")
    words = parser.parse_args().words or [""]
    chosen = [m for m in MUTANTS if any(word in m.name or word == m.needs for word in words)]
    offered = (None, jax.__version__, jax.__version__.rpartition(".")[0], *["CUDA"] * HAS_PLUGIN)
    runnable, noticed = [m for m in chosen if m.needs in offered], 0
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for mutant, (red, text) in zip(runnable, pool.map(verdict, runnable), strict=True):
            noticed += red
            print(f"{mutant.name:<44} {text}", flush=True)
    print(f"{noticed} of {len(runnable)} noticed; {len(chosen) - len(runnable)} skipped here.")
    return int(noticed < len(runnable))


if __name__ == "__main__":
    sys.exit(main())
