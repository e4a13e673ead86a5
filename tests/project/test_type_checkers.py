"""A type checker sees JAX's names through the drop-ins, and our own signatures."""

import pytest

from tests.support import run_python

PROGRAM = """
import safenum as sn
import safenum.numpy as jnp
from safenum import random
from safenum.scipy.fft import dct, dctn
from safenum.scipy.linalg import expm, toeplitz
from safenum.scipy.special import erf

x = erf(jnp.linalg.inv(sn.eye(2)))
jnp.fft.fftshift(jnp.fft.fft(x, accuracy="fast") + sn.fft.rfft(dct(dctn(x)), accuracy="high"))
jnp.linalg.eigh(expm(toeplitz(x), accuracy="fast"), accuracy="fast")
sn.two_sum(random.normal(random.key(0), mode="low"), 1.0)
jnp.fft.fft(x, accuracy="best")  # wrong
jnp.nanstd(jnp.fft.ifft(x, n=2), ddof=1)
jnp.fft.ifft(x, length=2)  # wrong
jnp.no_such_name  # wrong
sn.no_such_name  # wrong
"""


@pytest.mark.slow
def test_mypy_sees_the_drop_in_names(tmp_path, pytestconfig):
    pytest.importorskip("mypy")
    (tmp_path / "program.py").write_text(PROGRAM)
    arguments = "-m", "mypy", "--follow-imports=silent", str(tmp_path / "program.py")
    output = run_python(*arguments, cwd=pytestconfig.rootpath, check=False).stdout
    flagged = {int(line.split(":")[1]) for line in output.splitlines() if ": error:" in line}
    wrong = {i for i, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")}
    assert flagged == wrong, output
