"""`diagnose` at special points: the line, and a remedy that it has tried."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from safenum import diagnose
from tests.derivatives.test_cases import DEFINITE, matern, of_values, rate

single = np.float32


def guarded(u):
    decay = jnp.exp(-u)
    is_apart = u != 0
    return jnp.where(is_apart, u / jnp.where(is_apart, 1 - decay, 1), 1)


@pytest.mark.parametrize(
    ("fun", "operands", "code", "words"),
    [
        (jax.grad(guarded), [0], "is_apart = u != 0", "limit. That gives 0.5."),
        pytest.param(
            jax.grad(jax.grad(matern), 1),
            [1, 1],
            "1e-36",
            "limit. That gives 1.66667.",
            marks=pytest.mark.slow,
        ),
        pytest.param(
            jax.grad(rate), [-40], "return u /", "limit. That gives 0.05.", marks=pytest.mark.slow
        ),
        pytest.param(
            jax.grad(lambda a: of_values(jnp.sqrt)(a)[0, 1]),
            [DEFINITE],
            "eigh(a)",
            "accurate. That gives finite results.",
            marks=pytest.mark.exhaustive,
        ),
    ],
)
def test_a_wrong_derivative_is_traced_to_its_line(fun, operands, code, words):
    report = diagnose(fun)(*map(single, operands))
    first = report.findings[0]
    assert report.error > 0.01
    assert (first.kind, code in first.code, words in first.remedy) == ("singularity", True, True), (
        str(report)
    )


@pytest.mark.slow
def test_a_mask_that_is_a_guard_gets_the_limit():
    report = diagnose(jax.grad(lambda u: jnp.where(u == 0, 1, u / jnp.expm1(u))))(single(0))
    assert "limit. That gives -0.5." in report.findings[0].remedy


@pytest.mark.parametrize(
    ("fun", "operands"),
    [
        (jax.nn.relu, [0]),
        (lambda x, label: jnp.where(label == 1, x * x, x), [3, 1]),
        (lambda x: jnp.tanh(x * 1e9) ** 2 + x * x * 1e18, [0]),
    ],
)
@pytest.mark.slow
def test_a_kink_a_label_and_a_narrow_function_are_not_blamed(fun, operands):
    assert not diagnose(jax.grad(fun))(*map(single, operands)).findings
