"""`diagnose` on generated formulas with textbook faults, against mpmath."""

import importlib.util
import math
import random
import sys

import jax.numpy as jnp
import numpy as np
import pytest

from safenum import diagnose
from safenum.testing import in_mpmath, normwise_error, ulp_error
from tests.programs.wrapping import as_remedied
from tests.support import standard_promotion

# Each is at fault where `s` is small, or `b` is big.
FAULTS = [
    "(1 - jnp.cos(s)) / s**2",
    "(jnp.exp(s) - 1) / s",
    "jnp.log(1 + s)",
    "(jnp.sin(s) - s) / s**3",
    "jnp.sqrt(b + 1) - jnp.sqrt(b)",
    "jnp.sqrt(b * b + c) - b",
    "1 / b - 1 / (b + c)",
    "(jnp.sin(c + s) - jnp.sin(c)) / s",
    "jnp.log(b + c) - jnp.log(b)",
    "jnp.log(1 + jnp.exp(b**0.2))",
    "jnp.log(1 - 1 / (1 + jnp.exp(-(b**0.1))))",
    "1 - jnp.tanh(b**0.1)",
    "jnp.arccos(1 - s)",
    "jnp.sqrt((b * b) ** 4 + c) / b**4",
    "jnp.log(jnp.prod(s * jnp.arange(1, 25)))",
    "jnp.mean((b + c * jnp.arange(4)) ** 2) - jnp.mean(b + c * jnp.arange(4)) ** 2",
    "jnp.stack([b, c, -b]).sum()",
    "(1 + s) ** (1 / s)",
    "jnp.where((c + s) - c > 0, c, -c)",
    "jnp.sin(b * c)",
    "(jnp.exp(s) - jnp.exp(-s)) / 2",
    "(1 - jnp.cos(s)) ** 2",
    "jax.nn.logsumexp(jnp.stack([0 * c, -(b**0.1)]))",
    "jax.lax.fori_loop(0, 300, lambda _, t: t + s, c) - c",
]
AFTER = ["y", "y * c", "y / (1 + c)", "jnp.arctan(y)", "y * y", "jnp.maximum(y, -1e30)", "y + s"]


def generated(seed, dtype, folder):
    """A function in a file of its own, and its operands."""
    choose = random.Random(seed)
    source = f"""import jax, jax.numpy as jnp
def formula(x, c):
    s = x * {choose.choice([1, 1, 0.3, 2])}
    b = 1 / x
    y = {FAULTS[seed % len(FAULTS)]}
    return {choose.choice(AFTER)}
"""
    (file := folder / f"formula_{seed}_{dtype}.py").write_text(source)
    spec = importlib.util.spec_from_file_location(file.stem, file)
    module = sys.modules[file.stem] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    decades = choose.choice([1, 4, 10, 22]) * (1 + (dtype == "float64"))
    operands = 10 ** -choose.uniform(0, decades), choose.uniform(0.5, 2)
    return module.formula, [jnp.asarray(x, dtype) for x in operands]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(i, marks=pytest.mark.exhaustive if i % 29 else pytest.mark.slow)
        for i in range(144)
    ],
)
def test_the_report_is_true_and_its_remedy_works(seed, dtype, tmp_path):
    with standard_promotion():
        fun, operands = generated(seed, dtype, tmp_path)
        report, y, exact = (
            diagnose(fun)(*operands),
            fun(*operands),
            in_mpmath(fun, prec=2000)(*operands),
        )
        error, ulps, text = normwise_error(y, exact), ulp_error(y, exact), str(report)
        assert report.findings or ulps <= 100, text
        if "No shadow holds" in text and not math.isfinite(report.error):
            return
        assert not report.findings or ulps > 1, text
        if abs(exact) >= np.finfo(dtype).tiny:
            floor = np.finfo(dtype).eps / 100
            assert error / 2 - floor <= report.error <= 2 * error + floor, text
        if report.findings and (remedy := report.findings[0].remedy).startswith("Wrap"):
            left = normwise_error(as_remedied(fun, remedy)(*operands), exact)
            assert left <= min(error, 1) / 10, text
