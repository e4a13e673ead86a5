"""Turn each guard and compensation term off in turn, and check that a test fails.

    python -m tools.mutate [WORD ...]   # only the mutants with one of these words in their name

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

from tests.gpu_code.compiler import HAS_PLUGIN
from tools.mutants import MUTANTS, Mutant

ROOT = Path(__file__).parents[1]
_TESTS_FAILED = 1


def verdict(mutant: Mutant) -> tuple[bool, str]:
    """Whether the mutant was noticed, and by what."""
    with tempfile.TemporaryDirectory() as folder:
        for name in ("safenum", "tests"):
            shutil.copytree(ROOT / name, Path(folder, name))
        shutil.copy(ROOT / "pyproject.toml", folder)
        path = Path(folder, "safenum", mutant.file)
        path.write_text(mutant.applied(path.read_text()))
        file, _, words = mutant.tests.partition(" ")
        selection = [f"tests/{file}", "-k", words, "-m", ""]  # with any marker
        command = [sys.executable, "-m", "pytest", "-qx", "--tb=no", *selection]
        env = {**os.environ, "COLUMNS": "170"}
        done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    if done.returncode == _TESTS_FAILED and (found := re.search("FAILED .*::(.*)", done.stdout)):
        return True, found[1]
    return False, f"SURVIVED: {(done.stdout + done.stderr).splitlines()[-1]}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("words", nargs="*", metavar="WORD")
    words = parser.parse_args().words or [""]
    chosen = [m for m in MUTANTS if any(word in m.name for word in words)]
    offered = (None, jax.__version__, *["CUDA"] * HAS_PLUGIN)
    runnable, noticed = [m for m in chosen if m.needs in offered], 0
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for mutant, (red, text) in zip(runnable, pool.map(verdict, runnable), strict=True):
            noticed += red
            print(f"{mutant.name:<44} {text}", flush=True)
    print(f"{noticed} of {len(runnable)} noticed; {len(chosen) - len(runnable)} skipped here.")
    return int(noticed < len(runnable))


if __name__ == "__main__":
    sys.exit(main())
