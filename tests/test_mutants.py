"""The table of `tools.mutate` keeps up with the source."""

import ast
from pathlib import Path

from tools.mutants import MUTANTS

ROOT = Path(__file__).parents[1]


def test_each_mutant_is_a_valid_edit():
    for mutant in MUTANTS:
        source = (ROOT / "safenum" / mutant.file).read_text()
        assert ast.dump(ast.parse(mutant.applied(source))) != ast.dump(ast.parse(source))
        assert (ROOT / "tests" / mutant.tests.split()[0]).exists()
