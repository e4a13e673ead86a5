"""`diagnose` finds the guilty line, and only that."""

import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import safenum
from safenum import diagnose
from tests.programs.faults import FAULTS, decoy
from tests.programs.twins import in_float64
from tests.support import draw, slow, standard_promotion

pytestmark = pytest.mark.usefixtures("_as_users_write")


@pytest.fixture
def _as_users_write():
    with standard_promotion():
        yield


QUICK = ["versine", "running_sum", "nested"]


@pytest.mark.parametrize("name", [*QUICK, *slow(*(name for name in FAULTS if name not in QUICK))])
@pytest.mark.one_in(3)
def test_the_guilty_line_is_among_the_first_two(name):
    fun, x = FAULTS[name]
    report = diagnose(fun)(x)
    assert any(f.code.endswith(f"# {f.kind}") for f in report.findings[:2]), str(report)
    assert not [f for f in report.findings if f.code in inspect.getsource(decoy)], str(report)
    assert all(0 < f.weight <= 1 and f.file.endswith("faults.py") for f in report.findings)


def test_the_error_is_that_against_float64():
    fun, x = FAULTS["versine"]
    report = diagnose(lambda x: {"y": fun(x), "n": 3, "count": x.argmax()})(x)
    exact = in_float64(fun, x)
    error = np.linalg.norm(fun(jnp.asarray(x)) - exact) / np.linalg.norm(exact)
    assert report.error == {"y": pytest.approx(error, rel=1e-6), "n": None, "count": None}


@pytest.mark.parametrize("dtype", ["float32", *slow("bfloat16")])
def test_a_sound_program_has_no_findings(dtype, rng):
    def fun(x):
        noisy = x + jax.random.normal(jax.random.key(0), x.shape, x.dtype)
        return safenum.var(noisy + 3) * decoy(x), jax.nn.softmax(jnp.where(x > 0, x, -jnp.inf))

    report = diagnose(fun)(draw(rng, 200, dtype))
    assert report.findings == []
    assert "No line stands out" in str(report)


def test_a_fault_of_the_backward_pass_is_put_on_the_forward_line(rng):
    def loss(table, weights):
        rows = table[np.zeros(3000, int)]
        return (rows * weights).astype("float32").sum()

    (finding, *_) = diagnose(jax.grad(loss))(
        np.ones(2, "bfloat16"), rng.random(3000).astype("bfloat16")
    ).findings
    assert (finding.code, finding.backward) == ("rows = table[np.zeros(3000, int)]", True)
    assert not diagnose(FAULTS["versine"][0])(FAULTS["versine"][1]).findings[0].backward


def test_a_fault_in_a_library_is_put_on_the_users_call(rng):
    def fun(x):
        return jax.nn.standardize(x)

    x = 1000 + draw(rng, 100, "float32")
    jax.nn.standardize(x)  # so that JAX has its inner lines cached from another caller
    finding = diagnose(fun)(x).findings[0]
    assert (finding.code, finding.operation) == (
        "return jax.nn.standardize(x)",
        "sub in jax's standardize",
    )


def test_a_branch_that_differs_is_reported():
    def fun(x):
        return lax.cond(x + 1 > 1, jnp.cos, jnp.sin, x)

    report = diagnose(fun)(np.float32(1e-9))
    assert [(f.operation, f.weight) for f in report.branches] == [("gt", 1)]
    assert "comes out differently" in str(report)


def test_a_while_under_vmap():
    def count(x):
        return lax.while_loop(
            lambda s: s[0] < x, lambda s: (s[0] + 1, s[1] + 0.01), (0, jnp.bfloat16(0))
        )[1]

    assert diagnose(jax.vmap(count))(np.array([3, 900])).findings[0].kind == "absorption"


def test_what_is_written_off_is_not_blamed():
    fun, x = FAULTS["versine"]
    for wrapped in (safenum.as_written(fun), safenum.accurate(fun)):
        assert diagnose(wrapped)(x).findings == []


def test_a_callback_fires_once():
    heard = []
    diagnose(lambda x: jax.debug.callback(heard.append, x) or x * 2)(np.float32(1))
    jax.effects_barrier()
    assert heard == [1]


def test_how_the_report_reads():
    def fun(x):
        return jnp.where(x < 1, 1 - jnp.cos(x), 0)  # <b>

    report = diagnose(fun)(np.float32(1e-3))
    text, line = str(report), report.findings[0].line
    assert text.startswith("result: 1.3 of 7.2 float32 digits are right")
    assert f"test_diagnose.py:{line}: cancellation, at sub\n    return jnp.where" in text
    assert "explains 100% of the error.\n  Remedy: " in text
    assert "&lt;b&gt;" in report._repr_html_()
    assert "<b>" not in report._repr_html_()


def test_source_that_cannot_be_read():
    fun = eval(compile("lambda x: 1 - jnp.cos(x)", "<stdin>", "eval"))
    finding = diagnose(fun)(np.float32(1e-3)).findings[0]
    assert (finding.file, finding.line, finding.code) == ("<stdin>", 1, "")


def test_float64_and_tracers_are_refused(x64_on):
    with pytest.raises(ValueError, match=r"diagnose: sin at .*py:\d+ is in float64"):
        diagnose(lambda x: jnp.sin(x))(np.ones(2))
    with pytest.raises(TypeError, match="cannot be traced"):
        jax.jit(diagnose(jnp.sin))(np.ones(2, "f4"))
    assert diagnose(FAULTS["versine"][0])(FAULTS["versine"][1]).findings


@pytest.mark.slow
def test_it_names_the_layers_of_a_transformer():
    pytest.importorskip("flax")
    from examples.accurate_transformer import problem

    loss, params, tokens = problem("bfloat16")
    text = str(report := diagnose(jax.grad(loss))(params, tokens))
    assert all(finding.backward for finding in report.findings[:2])
    for words in ("['head']['bias']", "Transformer/head", "flax's Dense", "flax's Embed"):
        assert words in text, text
