"""The manual's code runs, and the tests that it cites exist."""

import os
import re
from pathlib import Path

import jax
import pytest

from tests.released import public_objects
from tests.support import DROP_INS, run_python, slow, standard_promotion

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCKS = {
    f"{page.name}:{i}": block
    for page in PAGES
    for i, block in enumerate(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S))
}


def libraries(name):
    """The optional ones that a block imports."""
    found = re.findall(
        r"^(?:from (flax) import (\w+)|import (equinox|numpyro))", BLOCKS[name], re.M
    )
    return [".".join(filter(None, parts)) for parts in found]


@pytest.mark.parametrize("name", [slow(name)[0] if libraries(name) else name for name in BLOCKS])
@pytest.mark.one_in(5)
def test_code_block(name):
    for library in libraries(name):
        pytest.importorskip(library, exc_type=ImportError)  # NNX fails to import on the newest JAX
    if "jax.enable_x64" in BLOCKS[name] and not hasattr(jax, "enable_x64"):
        pytest.skip("this JAX has it in jax.experimental")
    with standard_promotion():
        exec(compile(BLOCKS[name], name, "exec"), {})


def test_the_table_of_functions_is_complete():
    listed = {
        f"{module}.{name}"
        for modules, names in re.findall(
            r"^\| (`.*?`) \| (.*?) \|", (ROOT / "docs/functions.md").read_text(), re.M
        )
        for module in re.findall(r"`([\w.]+)`", modules)
        for name in re.findall(r"`(\w+)`", names)
    }
    ours = {name.removeprefix("safenum.") for name in public_objects()}
    drop_ins = {name for name in ours if name.rpartition(".")[0] in (*DROP_INS, "nn.initializers")}
    assert listed == drop_ins - {"scipy.fft.next_fast_len", "random.normal_from_bits"}


def test_cited_tests_exist():
    files = list(ROOT.glob("tests/**/test_*.py"))
    known = {file.stem for file in files}
    known |= {name for file in files for name in re.findall(r"def (test_\w+)", file.read_text())}
    cited = {name for page in PAGES for name in re.findall(r"\btest_\w+", page.read_text())}
    assert cited
    assert cited <= known


@pytest.mark.slow
@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
def test_example(example, tmp_path):
    """Each one asserts what it shows."""
    if "import flax" in example.read_text():
        pytest.importorskip("flax")
    env = {**os.environ, "PYTHONPATH": str(ROOT)}  # a checkout need not be installed
    assert run_python(example, cwd=tmp_path, env=env).stdout
