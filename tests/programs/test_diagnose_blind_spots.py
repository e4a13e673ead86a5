"""The faults that a wider shadow alone would miss, and the remedies that would fail."""

import math
import re

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from jax import lax
from jax.scipy.special import ndtr

import safenum
from safenum import accurate, diagnose
from safenum.testing import in_mpmath, normwise_error
from tests.programs.wrapping import as_remedied
from tests.support import slow, standard_promotion, x64

pytestmark = pytest.mark.usefixtures("_as_users_write")
single = np.float32


@pytest.fixture
def _as_users_write():
    with standard_promotion():
        yield


def line_of(fun, offset):
    return fun.__code__.co_firstlineno + offset


MIRRORED = {
    "sinh": (lambda x: (jnp.exp(x) - jnp.exp(-x)) / 2, 1e-17),
    "a central difference": (lambda x: (jnp.sin(x + 1e-20) - jnp.sin(x - 1e-20)) / 2e-20, 1),
    "atanh": (lambda x: jnp.log(1 + x) - jnp.log(1 - x), 1e-18),
    "swapped operands": (lambda x: (3 + x) / (3 - x) - (3 - x) / (3 + x), 1e-18),
    "a complex part": (lambda x: (jnp.exp(x + 1j) - jnp.exp(-x + 1j)).real, 1e-18),
}


@pytest.mark.parametrize("name", ["sinh", *slow(*list(MIRRORED)[1:])])
def test_mirrored_operands_do_not_share_their_noise(name):
    fun, x = MIRRORED[name]
    report = diagnose(fun)(x := single(x))
    assert report.error == 1
    remedied = as_remedied(fun, report.findings[0].remedy)
    assert normwise_error(remedied(x), in_mpmath(fun)(x)) < 1e-7


UNDERFLOWS = {
    "beside an exact zero": (lambda x: jnp.sqrt(x @ x), np.array([1e-200, 0])),
    "in a sum of squares": (lambda x: jnp.sqrt((x * x).sum()), np.array([1e-200, 0])),
    "of a complex number": (lambda x: abs(jnp.exp(-x + 1j)) ** 0.001, single(800)),
}


@pytest.mark.parametrize("name", slow(*UNDERFLOWS))
def test_an_underflow_in_the_shadow_is_seen(name):
    fun, x = UNDERFLOWS[name]
    with x64(x.dtype == np.float64):
        report = diagnose(fun)(x)
    assert (math.isnan(report.error), report.findings[0].kind) == (True, "underflow")


def test_the_rounding_of_a_numpy_double_counts():
    def fun(x):
        return jnp.asarray(x) - 1

    with x64(False):
        report = diagnose(fun)(x := np.float64(1 + 1e-10))
        assert as_remedied(fun, report.findings[0].remedy)(x) == single(x - 1)
    assert report.error == 1
    assert any("JAX rounds the argument `x`" in f.description for f in report.findings)


CLIPS = {
    "below 1": lambda p, info: jnp.clip(p, 0, 1 - info.eps),
    "by minimum": lambda p, info: jnp.minimum(p, 1 - 2 * info.epsneg),
    "above 0": lambda p, info: 1 - jnp.maximum(1 - p, info.eps),
}


@pytest.mark.parametrize("name", CLIPS)
@pytest.mark.one_in(3)
@pytest.mark.slow
def test_a_clip_at_a_limit_of_the_type_is_named_only_where_it_decides(name):
    def censored(m):
        return jnp.log1p(-CLIPS[name](ndtr(-m), jnp.finfo(m.dtype)))

    report = diagnose(jax.grad(censored))(single(-6))
    exact = mpmath.npdf(6) / mpmath.ncdf(-6)
    assert report.error == pytest.approx(normwise_error(jax.grad(censored)(single(-6)), exact))
    assert (report.findings[0].line, "clips" in str(report)) == (line_of(CLIPS[name], 0), True)
    assert not diagnose(jax.grad(censored))(single(1)).findings


def test_an_integer_result_is_judged():
    def fun(x):
        return jnp.argmax(x + 1e8), jnp.argmax(x)

    report = diagnose(fun)(x := single([1, 2, 3]))
    assert report.error == (1, 0)
    assert "result[0]: it is 0, and should be 2" in str(report)
    assert as_remedied(lambda x: fun(x)[0], report.findings[0].remedy)(x) == 2


@pytest.mark.slow
def test_the_count_that_top_p_keeps(rng):
    def kept(logits):
        p = jax.nn.softmax(jnp.sort(logits)[::-1])
        return (jnp.cumsum(p) < 0.999).sum()

    logits = jnp.asarray(2 * rng.standard_normal(50_000), "bfloat16")
    weights = np.exp(np.sort(np.asarray(logits, float))[::-1])
    exact = (np.cumsum(weights) < 0.999 * weights.sum()).sum()
    report = diagnose(kept)(logits)
    assert f"it is {kept(logits)}, and should be {exact}" in str(report)
    assert report.findings[0].remedy.startswith("Keep the result of jax's softmax")
    assert abs(kept(logits.astype(single)) - exact) < abs(kept(logits) - exact) / 100


@pytest.mark.slow
def test_what_a_remedy_leaves_is_measured_against_something_better():
    def fun(d):
        return jnp.exp(d) - d - 1

    report, exact = diagnose(fun)(d := single(1.1e-6)), in_mpmath(fun)(d)
    left = float(re.search(r"would leave an error of (\S+)\.\n", str(report))[1])
    assert left == pytest.approx(normwise_error(accurate(fun)(d), exact), rel=0.05)
    assert "dtype=safenum.DoubleWord" in report.findings[0].remedy
    assert normwise_error(accurate(fun, dtype=safenum.DoubleWord)(d), exact) < 1e-7
    assert "was rounded" not in str(report)  # that of `d` moves the result by 1e-7


TABLE = np.cumprod(1 - np.linspace(1e-4, 0.02, 10))


@pytest.mark.parametrize("on_the_host", slow(False, True))
def test_the_cast_of_a_table_is_named(on_the_host):
    def spread(x):
        a = jnp.asarray(TABLE, x.dtype) if on_the_host else jnp.asarray(TABLE).astype(x.dtype)
        return jnp.sqrt(1 - a[0]) * x

    report = diagnose(spread)(jnp.bfloat16(1))
    what = "the table that is used" if on_the_host else "it"
    line = line_of(spread, 1 + on_the_host)
    assert report.findings[0].remedy.startswith(f"Cast {what} at line {line} of ")
    assert normwise_error(spread(single(1)), 0.01) < 1e-3 < report.error


@pytest.mark.slow
def test_a_remedy_in_a_scan_says_where_to_cast_back():
    def layers(x, dtype=None):
        def layer(x, _):
            centred = x - x.mean()
            variance = jnp.dot(centred, centred, preferred_element_type=dtype) / x.size
            y = centred * lax.rsqrt(variance + 1e-5)
            return (300 * y).astype(x.dtype) if dtype else 300 * y, None

        return lax.scan(layer, x, None, 3)[0]

    remedy = diagnose(layers)(x := np.float16([600, 200, 100, -100])).findings[0].remedy
    assert remedy.startswith(f"Keep the result of dot_general at line {line_of(layers, 3)} of ")
    assert re.search(f"cast what line {line_of(layers, 5)} of .* gives to the scan back", remedy)
    assert normwise_error(layers(x, single), in_mpmath(layers)(x)) < 1e-3


@pytest.mark.slow
def test_a_flushed_argument_is_named():
    if np.isfinite(jnp.log(x := single(1e-40))):
        pytest.skip("this device keeps subnormal numbers")
    first = diagnose(lambda x: jnp.log(x))(x).findings[0]
    assert "subnormal numbers in the argument `x`" in first.description
    assert "with NumPy" in first.remedy


@pytest.mark.slow
def test_the_line_that_cancels_is_named_with_the_one_that_rounds():
    def root(b):
        radical = jnp.sqrt(b * b - 4e-12)
        return (radical - b) / 2

    found = [(f.kind, f.line) for f in diagnose(root)(single(7e4)).findings]
    assert found[:2] == [("cancellation", line_of(root, 2)), ("rounding", line_of(root, 1))]


@pytest.mark.slow
def test_a_function_of_jaxs_that_is_passed_itself_is_put_on_the_call():
    first = diagnose(jnp.quantile)(single([-1.1, 1.1000001, 3]), single(0.2500001)).findings[0]
    assert first.code.startswith("first = diagnose(jnp.quantile)")


@pytest.mark.slow
def test_a_long_special_function_is_one_operation(x64_on):
    def fun(x):
        return jax.scipy.special.expi(x) - 1.8951178163559368

    report = diagnose(fun)(x := np.float64(1 + 1e-9))
    assert report.error == pytest.approx(normwise_error(fun(x), in_mpmath(fun)(x)), rel=0.05)
    assert len(report.table()) <= 2
