"""`diagnose` on generated formulas with textbook faults, against mpmath."""

import importlib.util
import math
import random
import sys
from unittest import mock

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
    # Mirrored operands
    "jnp.log(1 + s) - jnp.log(1 - s)",
    "(jnp.cos(c + s) - jnp.cos(c - s)) / s",
    "(c + s) / (c - s) - (c - s) / (c + s)",
    # Exact zeros
    "jnp.sqrt(jnp.vdot(v := jnp.stack([s**4, 0 * c]), v))",
    "jnp.stack([0 * c, b, c, 0 * c, -b]).cumsum()[-1]",
    "jnp.sqrt((jnp.stack([s**4, c - c]) ** 2).sum())",
    # Complex numbers
    "abs(jnp.exp(-(b**0.15) + 1j)) ** 0.001",
    "(jnp.exp(1j * s) - 1).real / s**2",
    "((c + 1j * (c + s)) ** 2).real",
    "jnp.log(1 + s + 1j * s).real",
    # Integers, which `AFTER` leaves as they are
    "jnp.argmax(b + jnp.arange(4) * c)",
    "(jnp.cumsum(jnp.full(50, s).at[0].set(c)) < c + 20.5 * s).sum()",
    "jnp.floor((b + 7.3 * c) - b).astype(int)",
    # Limits of the type, which the exact function does not have
    "jnp.log(jnp.maximum(s * s, limit(jnp.finfo(x.dtype).eps, 0)))",
    "jnp.log1p(-jnp.clip(1 - s, 0, limit(1 - jnp.finfo(x.dtype).eps, 1)))",
    "jnp.log(jnp.clip(s**3, limit(jnp.finfo(x.dtype).tiny, 0)))",
]
AFTER = ["y", "y * c", "y / (1 + c)", "jnp.arctan(y)", "y * y", "jnp.maximum(y, -1e30)", "y + s"]


def generated(seed, dtype, folder):
    """A function in a file of its own, and its operands."""
    choose = random.Random(seed)
    source = f"""import jax, jax.numpy as jnp
limit = lambda given, exact: given
def formula(x, c):
    s = x * {choose.choice([1, 1, 0.3, 2])}
    b = 1 / x
    y = {FAULTS[seed % len(FAULTS)]}
    return y if y.dtype.kind == "i" else {choose.choice(AFTER)}
"""
    (file := folder / f"formula_{seed}_{dtype}.py").write_text(source)
    spec = importlib.util.spec_from_file_location(file.stem, file)
    module = sys.modules[file.stem] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    decades = choose.choice([1, 4, 10, 22]) * (1 + (dtype == "float64"))
    operands = 10 ** -choose.uniform(0, decades), choose.uniform(0.5, 2)
    return module.formula, [jnp.asarray(x, dtype) for x in operands]


def without_limits(fun, operands):
    """Its exact result."""
    with mock.patch.dict(fun.__globals__, limit=lambda given, exact: exact):
        return in_mpmath(lambda *xs: fun(*xs), prec=2000)(*operands)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(i, marks=pytest.mark.exhaustive if i % 29 else pytest.mark.slow)
        for i in range(3 * len(FAULTS))
    ],
)
def test_the_report_is_true_and_its_remedy_works(seed, dtype, tmp_path):
    with standard_promotion():
        fun, operands = generated(seed, dtype, tmp_path)
        report, y, exact = diagnose(fun)(*operands), fun(*operands), without_limits(fun, operands)
        if y.dtype.kind == "i":  # it may say that it cannot tell
            assert math.isnan(report.error) or (report.error == 0) == (y == exact), str(report)
            assert report.findings or y == exact, str(report)
            return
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
