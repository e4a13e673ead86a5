"""The table of `tools.mutate` keeps up with the source."""

import ast
from pathlib import Path

import pytest

from tests.support import run_python
from tools.mutants import MUTANTS, Mutant
from tools.mutate import verdict

ROOT = Path(__file__).parents[2]


def test_each_mutant_is_a_valid_edit():
    for mutant in MUTANTS:
        source = (ROOT / "safenum" / mutant.file).read_text()
        assert ast.dump(ast.parse(mutant.applied(source))) != ast.dump(ast.parse(source))
        assert (ROOT / "tests" / mutant.tests.split()[0]).exists()


@pytest.mark.slow
def test_each_word_of_a_selector_names_a_test():
    listed = run_python("-m", "pytest", "--co", "-q", "-m", "", "tests", cwd=ROOT).stdout.split(
        "\n"
    )
    for mutant in MUTANTS:
        file, *words = mutant.tests.split()
        tests = [line for line in listed if line.startswith(f"tests/{file}")]
        assert tests, mutant.name
        for word in set(words) - {"and", "or"}:
            assert any(word in test for test in tests), (mutant.name, word)


@pytest.mark.slow
def test_a_test_that_fails_anyway_notices_nothing(tmp_path, monkeypatch):
    files = {
        "pyproject.toml": "[tool.pytest.ini_options]\npythonpath = ['.']",
        "safenum/__init__.py": "ONE = 1",
        "tests/test_it.py": "import safenum\n"
        "def test_sound(): assert safenum.ONE == 1\n"
        "def test_broken(): assert False",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr("tools.mutate.ROOT", tmp_path)
    verdicts = [
        verdict(Mutant("one", "__init__.py", "1", "2", f"test_it.py {word}"))
        for word in ("sound", "broken", "missing")
    ]
    assert [noticed for noticed, _ in verdicts] == [True, False, False]
