"""`diagnose` finds the guilty line, and only that."""

import dataclasses
import inspect
import io
import re
import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import io_callback

import safenum
from safenum import diagnose
from safenum._programs.diagnose import progress
from safenum.testing import in_mpmath, normwise_error
from tests.programs.faults import FAULTS, decoy
from tests.programs.transformations import ON_ONE_DEVICE, TRANSFORMATIONS, in_shard_map
from tests.programs.twins import in_float64
from tests.support import draw, slow, standard_promotion

pytestmark = pytest.mark.usefixtures("_as_users_write")


@pytest.fixture
def _as_users_write():
    with standard_promotion():
        yield


QUICK = ["running_sum", "nested"]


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
    assert report.error == {"y": pytest.approx(error, rel=1e-6), "n": None, "count": 0}


@pytest.mark.exhaustive
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", TRANSFORMATIONS)
def test_the_error_is_true_around_each_transformation(name, dtype, rng):
    def versed(x):
        return (1 - jnp.cos(x)) / x**2

    x = rng.uniform(1e-3, 2e-3, 8).astype(dtype)
    fun, twin = TRANSFORMATIONS[name](versed), ON_ONE_DEVICE[name](versed)
    errors = jax.tree.map(normwise_error, fun(x), in_mpmath(twin)(x))
    report = diagnose(fun)(x)
    assert jax.tree.leaves(report.error) == pytest.approx(jax.tree.leaves(errors), rel=0.01)
    assert report.findings


@pytest.mark.parametrize("dtype", slow("float32", "float64"))
def test_a_sum_across_devices(dtype, rng):
    def variance(x):
        return lax.pmean(x * x, "d") - lax.pmean(x, "d") ** 2

    x, fun = (1000 + rng.standard_normal(8)).astype(dtype), in_shard_map(variance, out=())
    error = normwise_error(fun(x), in_mpmath(partial(jnp.var, keepdims=True))(x))
    report = diagnose(fun)(x)
    assert report.error == pytest.approx(error, rel=0.01)
    assert report.findings[0].operation == "shard_map"


@pytest.mark.parametrize("dtype", ["float32", *slow("bfloat16")])
@pytest.mark.slow
def test_a_sound_program_has_no_findings(dtype, rng):
    def fun(x):
        noisy = x + jax.random.normal(jax.random.key(0), x.shape, x.dtype)
        return safenum.var(noisy + 3) * decoy(x), jax.nn.softmax(jnp.where(x > 0, x, -jnp.inf))

    report = diagnose(fun)(draw(rng, 200, dtype))
    assert report.findings == []
    assert "No line stands out" in str(report)


@pytest.mark.slow
def test_a_fault_of_the_backward_pass_is_put_on_the_forward_line(rng):
    def loss(table, weights):
        rows = table[np.zeros(3000, int)]
        return (rows * weights).astype("float32").sum()

    (finding, *_) = diagnose(jax.grad(loss))(
        np.ones(2, "bfloat16"), rng.random(3000).astype("bfloat16")
    ).findings
    assert (finding.code, finding.backward) == ("rows = table[np.zeros(3000, int)]", True)
    assert not diagnose(FAULTS["versine"][0])(FAULTS["versine"][1]).findings[0].backward


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_narrow_step_in_a_wide_program_is_named_with_its_type(rng):
    report = diagnose(lambda x: x.astype("bfloat16").astype(x.dtype) * 3)(draw(rng, 9, "float32"))
    assert "rounded to bfloat16" in report.findings[0].description


@pytest.mark.slow
def test_a_check_that_fails_only_in_a_trial_run_does_not_end_the_diagnosis(caplog):
    def check(first, second):
        if first != second:
            raise RuntimeError("they differ")
        return np.float32(first)

    def fun(x):
        first = (1 + x) - 1 > 0
        second = (2 + x) - 2 > 0
        return 1 + jax.pure_callback(check, x, first, second)

    report = diagnose(fun)(np.float32(1e-9))
    assert report.error == 0.5
    assert "branch" in [finding.kind for finding in report.findings]
    assert "they differ" not in caplog.text


@pytest.mark.slow
def test_a_library_function_is_named_past_its_wrappers(rng):
    eqx = pytest.importorskip("equinox")
    norm = eqx.nn.LayerNorm(100)
    report = diagnose(lambda x: norm.__call__(x))(1000 + draw(rng, 100, "float32"))
    assert report.findings[0].operation == "sub in equinox's LayerNorm"


@pytest.mark.slow
def test_a_branch_that_differs_is_reported():
    def fun(x):
        return lax.cond(x + 1 > 1, jnp.cos, jnp.sin, x)

    report = diagnose(fun)(np.float32(1e-9))
    assert [(f.operation, f.weight) for f in report.branches] == [("gt", 1)]
    assert report.error == pytest.approx(1)
    assert "comes out differently" not in str(report)

    def harmless(x):
        return lax.cond((x + 1 > 1) | (x + 2 > 2), jnp.cos, jnp.exp, x)

    report = diagnose(harmless)(np.float32(1e-9))
    assert not report.findings
    assert re.findall(r"comes out differently for (\d)", str(report)) == ["2"]


@pytest.mark.slow
def test_a_while_under_vmap():
    def count(x):
        return lax.while_loop(
            lambda s: s[0] < x, lambda s: (s[0] + 1, s[1] + 0.01), (0, jnp.bfloat16(0))
        )[1]

    assert diagnose(jax.vmap(count))(np.array([3, 900])).findings[0].kind == "absorption"


@pytest.mark.slow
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
    assert "measures rounding only" in text
    left = abs(
        float(safenum.accurate(fun)(np.float32(1e-3))) / in_float64(fun, np.float32(1e-3)) - 1
    )
    assert f"safenum.accurate around the whole function would leave an error of {left:.2g}" in text
    assert "&lt;b&gt;" in report._repr_html_()
    assert "<b>" not in report._repr_html_()


def test_source_that_cannot_be_read():
    fun = eval(compile("lambda x: 1 - jnp.cos(x)", "<stdin>", "eval"))
    finding = diagnose(fun)(np.float32(1e-3)).findings[0]
    assert (finding.file, finding.line, finding.code) == ("<stdin>", 1, "")


def test_what_is_refused():
    with pytest.raises(TypeError, match="cannot be traced"):
        jax.jit(diagnose(jnp.sin))(np.ones(2, "f4"))
    for threshold in (-1, np.nan, "8"):
        with pytest.raises(ValueError, match="diagnose: threshold must be a number of roundoffs"):
            diagnose(jnp.sin, threshold=threshold)
    with pytest.raises(NotImplementedError, match=r"rng_uniform at .*test_diagnose.py.* no key"):
        diagnose(lambda x: lax.rng_uniform(x, x + 1, (2,)))(np.float32(0))

    def endless(x):
        return lax.scan(lambda y, _: (jnp.sin(y), None), x, None, 10**9)[0]

    with pytest.raises(MemoryError, match=r"would take about .* GB.*smaller batch, or fewer steps"):
        diagnose(endless)(np.ones(10**4, "f4"))


@pytest.mark.slow
def test_a_callback_with_an_answer_is_asked_once():
    answers = iter(np.float32([1e-3, 2e-3]))

    def fun(x):
        ask = partial(io_callback, lambda: next(answers), x, ordered=True)
        return lax.scan(lambda total, _: (total + (1 - jnp.cos(ask())), None), x, None, 2)[0]

    assert diagnose(fun)(np.float32(0)).findings[0].kind == "cancellation"


@pytest.mark.slow
def test_the_error_is_that_of_the_call_as_it_is_made(rng):
    """Under `jit`, the compiler leaves out the rounding."""

    def fun(x):
        return (x + 100).astype("bfloat16").astype("float32") - 100

    x = draw(rng, 9, "float32")
    for form in (fun, jax.jit(fun), jax.jit(fun, donate_argnums=0)):
        operand = jnp.array(x)
        report = diagnose(form)(operand)
        assert report.error == pytest.approx(normwise_error(form(operand), x), rel=0.01)


@pytest.mark.slow
@pytest.mark.parametrize(
    "dtype", ["float32", "complex64", pytest.param("float64", marks=pytest.mark.exhaustive)]
)
def test_the_signs_of_vectors_are_free(dtype, rng):
    def fun(a):
        return jnp.linalg.eigh(a[:6]), jnp.linalg.svd(a)

    report = diagnose(fun, threshold=100)(draw(rng, (7, 6), dtype))
    assert max(jax.tree.leaves(report.error)) < 50 * np.finfo(dtype).eps
    assert not report.findings


@pytest.mark.slow
def test_exact_zeros_counts_and_masks_raise_no_alarm(either_x64):
    def fun(x):
        count = jnp.floor(jnp.ones_like(x).sum() / 3)
        return x - x, 1 - jnp.cos(0 * x), x[count.astype(int)], jnp.where(x > 1, x, -jnp.inf)

    report = diagnose(fun)(jnp.linspace(0.1, 2, 9))
    assert (report.error, report.findings) == ((0, 0, 0, 0), [])
    assert "4 of 9 elements are infinite" in str(report)


@pytest.mark.slow
def test_a_gradient_that_should_be_zero_is_measured_by_the_others(rng):
    def loss(shift, x):
        return jax.nn.softmax(x + shift)[0]

    report = diagnose(jax.grad(loss, (0, 1)))(np.float32(0.3), draw(rng, 9, "float32"))
    assert max(report.error) < 1e-6
    assert not report.findings


@pytest.mark.slow
def test_a_loop_that_would_not_end_in_the_shadow():
    def fun(x):
        return lax.while_loop(lambda y: y + 1 != y, lambda y: y + 1, x)

    assert np.isnan(diagnose(fun)(np.float32(2**24 - 5)).error)


@pytest.mark.slow
def test_a_large_error_without_a_finding_is_no_all_clear():
    report = dataclasses.replace(diagnose(FAULTS["versine"][0])(FAULTS["versine"][1]), findings=[])
    assert "Do not trust this result" in str(report)
    assert "No line stands out" not in str(report)


@pytest.mark.slow
@pytest.mark.parametrize("reverse", [False, True])
def test_the_step_and_the_layer(reverse):
    def layers(x, weights):
        def layer(x, weight):
            with jax.named_scope("block"):
                return jnp.tanh(x), jnp.exp(x * weight)

        return lax.scan(layer, x, weights, reverse=reverse)[1]

    report = diagnose(layers)(np.ones(3, "f4"), np.float32([1, 1, 150, 1]))
    first = report.findings[0]
    assert (first.kind, first.step, first.scopes) == ("overflow", 2, ("block",))
    assert "at exp, worst in step 2" in str(report)

    def sums(x):
        return lax.scan(
            lambda total, v: (total + (1 - jnp.cos(v)) / v**2, None), x[0], x, reverse=reverse
        )[0]

    assert diagnose(sums)(np.float32([1, 1e-3, 1, 1])).findings[0].step == 1


@pytest.mark.slow
def test_what_lies_below_the_threshold(rng):
    def fun(x):
        y = jnp.exp(x)
        return y * 3.3

    x = draw(rng, 99, "bfloat16")
    report = diagnose(fun)(x)
    assert not report.findings
    assert {f.code for f in report.table()} == {"y = jnp.exp(x)", "return y * 3.3"}
    assert sum(f.weight for f in report.table()) == pytest.approx(1)
    assert report.table()[0].weight >= report.table()[1].weight
    assert re.match(r" *\d+\.\d%  rounding +test_diagnose.py:\d+  ", str(report.table()))
    assert {f.operation for f in diagnose(fun, threshold=0)(x).findings} == {"exp", "mul"}


@pytest.mark.parametrize("where", ["a terminal", "a notebook", "a file"])
def test_progress_and_the_headline_are_shown_to_whoever_watches(where, monkeypatch):
    class Stream(io.StringIO):
        __module__ = "ipykernel.iostream" if where == "a notebook" else __name__

        def isatty(self):
            return where == "a terminal"

    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0.01)
    monkeypatch.setattr(sys, "stderr", stream := Stream())
    report = diagnose(lambda x: 1 - jnp.cos(x))(np.float32(1e-3))
    before, headline, after = stream.getvalue().partition(str(report).splitlines()[0])
    shown = ("safenum.diagnose: running a shadow" in before, bool(headline), "remedies" in after)
    assert shown == (where != "a file",) * 3


@pytest.mark.slow
def test_a_long_scan_and_a_buffer_that_is_read_as_it_fills():
    def fun(x):
        def step(i, path):
            return path.at[i].set(path[i - 1] + 0.1)

        return lax.fori_loop(1, 10**5, step, jnp.full(10**5, x))

    report = diagnose(fun)(np.float32(0))
    assert report.error == pytest.approx(
        normwise_error(fun(0.0)[::99], np.arange(10**5)[::99] / 10), rel=0.1
    )
    assert report.findings[0].kind == "absorption"


@pytest.mark.exhaustive
def test_it_names_the_layers_of_a_transformer():
    pytest.importorskip("flax")
    from examples.accurate_transformer import problem

    loss, params, tokens = problem("bfloat16")
    report = diagnose(jax.grad(loss), threshold=4)(params, tokens)  # the embedding is 7 off
    text = str(report)
    assert all(finding.backward for finding in report.findings[:2])
    for words in ("['head']['bias']", "Transformer/head", "flax's Dense", "flax's Embed"):
        assert words in text, text
