"""For each kind of fault: a true headline, the right line, and a first remedy that works."""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from jax import lax

from safenum import accurate, diagnose
from safenum.testing import in_mpmath, normwise_error
from tests.programs import faults
from tests.programs.wrapping import as_remedied
from tests.support import draw, slow, standard_promotion, x64

pytestmark = pytest.mark.usefixtures("_as_users_write")
single = np.float32


@pytest.fixture
def _as_users_write():
    with standard_promotion():
        yield


def versine(x):
    return (1 - jnp.cos(x)) / x**2


def slope_of_sigmoid(x):
    return jax.grad(jax.nn.sigmoid)(x)


def log_of_complement(x):
    return jnp.log(1 - 1 / (1 + jnp.exp(-x)))


def guarded(x):
    variance = jnp.mean(x * x) - jnp.mean(x) ** 2
    y = jnp.log(variance)
    return jnp.where(jnp.isfinite(y), y, -jnp.inf)


def guarded_factor(a):
    y = jnp.linalg.cholesky(a @ a.T)[-1, -1]
    return jnp.where(jnp.isfinite(y), y, -jnp.inf)


def layer_norm(x):
    mean = x.mean()
    variance = jnp.maximum(0, (x * x).mean() - mean * mean)
    return (x - mean) * lax.rsqrt(variance + 1e-6)


def solve(a):
    return jnp.linalg.solve(a, a[0] ** 2)


def inverse(a):
    return jnp.linalg.inv(a)


def before_a_scatter(x):
    gap = 1 - jnp.cos(x)
    return jnp.ones(2, x.dtype).at[np.zeros(2, int)].mul(gap)[0]


def before_a_callback(x):
    gap = 1 - jnp.cos(x)
    return jax.pure_callback(np.negative, x, gap)


def tie(x):
    return lax.cond(x + 1 > 1, jnp.cos, jnp.sin, x)


def mixed(x):
    big = x.astype(float) * 1e6
    return (jnp.sqrt(big * big + 1) - big) * x


HILBERT = scipy.linalg.hilbert(6)
CLOSE = np.array([900, 900.125], single)
# The function, its operand, the kind of the first finding, and a part of its line.
WRAPPED = {
    "float64 cancels too": (versine, single(1e-9), "cancellation", "1 - jnp.cos"),
    "a derivative cancels": (slope_of_sigmoid, single(45), "cancellation", "sigmoid"),
    "float64": (log_of_complement, np.float64(40), "cancellation", "1 - 1 /"),
    "mixed types": (mixed, single(3.3), "cancellation", "jnp.sqrt"),
    "a guard hides -inf": (guarded, CLOSE, "cancellation", "variance ="),
    "a guard hides a NaN": (guarded_factor, HILBERT.astype(single), None, "y ="),
    "a clip hides it": (layer_norm, CLOSE, "cancellation", "variance ="),
    "a tie": (tie, single(1e-9), "branch", "x + 1 > 1"),
    "solve": (solve, HILBERT.astype(single), "rounding", "solve"),
    "solve in float64": (solve, HILBERT, "rounding", "solve"),
    "inverse": (inverse, HILBERT.astype(single), "rounding", "inv"),
    "scatter": (before_a_scatter, np.array([1e-3, 2e-3], single), "cancellation", "gap ="),
}


def assert_true_and_remedied(fun, x, exact):
    report, error = diagnose(fun)(x), normwise_error(fun(x), exact)
    assert report.error == pytest.approx(error, rel=0.05), str(report)
    remedied = as_remedied(fun, report.findings[0].remedy)
    assert normwise_error(remedied(x), exact) <= min(error, 1) / 10, str(report)
    return report


@pytest.mark.parametrize("name", [*list(WRAPPED)[:1], *slow(*list(WRAPPED)[1:])])
def test_the_error_the_line_and_the_lines_to_wrap(name):
    fun, x, kind, code = WRAPPED[name]
    with x64(x.dtype == np.float64 or fun is mixed):
        x = jnp.asarray(x)
        first = assert_true_and_remedied(fun, x, in_mpmath(fun)(x)).findings[0]
    assert first.kind == (kind or first.kind)
    assert code in first.code


NOT_WRAPPED = ["running_sum", "clock", "root_of_a_negative", "nested"]


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", [name for name in faults.FAULTS if name not in NOT_WRAPPED])
def test_so_for_the_classic_faults(name):
    fun, x = faults.FAULTS[name]
    assert_true_and_remedied(fun, jnp.asarray(x), in_mpmath(fun)(x))


@pytest.mark.slow
def test_a_weakly_typed_double_and_a_callback(x64_on):
    assert diagnose(log_of_complement)(40.0).findings[0].kind == "cancellation"
    x = jnp.array([1e-3, 2e-3], single)
    report = assert_true_and_remedied(before_a_callback, x, in_mpmath(lambda x: jnp.cos(x) - 1)(x))
    assert report.findings[0].code.startswith("gap =")


@pytest.mark.slow
def test_accurate_is_not_taken_on_trust():
    report = diagnose(accurate(versine))(single(1e-9))
    assert report.error == 1
    assert "dtype=safenum.DoubleWord" in report.findings[0].remedy


# The function, its operand, the kind of fault, and the function as the remedy would have it.
BEYOND_PAIRS = {
    "overflow": (lambda x: jnp.log(1 + jnp.exp(x)), 800, "overflow", lambda x: jnp.logaddexp(0, x)),
    "underflow": (
        lambda p: jnp.log(jnp.prod(p)),
        [0.1] * 400,
        "underflow",
        lambda p: jnp.log(p).sum(),
    ),
    "cancellation": (
        lambda x: (jnp.exp(x) - 1) / x,
        1e-35,
        "cancellation",
        lambda x: jnp.expm1(x) / x,
    ),
    "no derivative shows it": (
        lambda x: (1 - jnp.cos(x)) ** 0.25,
        1e-30,
        "cancellation",
        lambda x: jnp.sqrt(jnp.sin(x / 2)) * 2**0.25,
    ),
    "a huge angle": (lambda x: jnp.sin(x * 1.1), 1e37, "rounding", None),
    "a subnormal": (lambda x: jnp.log(x), 3e-42, "underflow", None),
}


@pytest.mark.parametrize("name", ["overflow", *slow(*list(BEYOND_PAIRS)[1:])])
def test_where_no_shadow_holds_it_says_so_and_names_the_line(name):
    fun, x, kind, rewritten = BEYOND_PAIRS[name]
    x = np.array(x, single)
    report = diagnose(fun)(x)
    assert not math.isfinite(report.error)
    assert "No shadow holds" in str(report)
    assert "Wrap" not in str(report)
    assert (report.findings[0].kind, report.findings[0].line) == (kind, fun.__code__.co_firstlineno)
    if rewritten:
        assert normwise_error(rewritten(x), in_mpmath(fun, prec=999)(x)) < 1e-5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fun", "x", "is_a_tail"),
    [
        (lambda x: 1 - jax.scipy.stats.norm.cdf(x), 5, True),
        (lambda x: jnp.log(jax.scipy.stats.norm.cdf(x)), -20, True),
        (lambda x: jnp.log1p(-jax.scipy.special.gammainc(2.5, x)), 150, True),
        (lambda x: jax.scipy.stats.norm.cdf(x) * (1 - jnp.cos(x)), 1e-3, False),
    ],
)
def test_for_a_distributions_tail_it_names_ours(fun, x, is_a_tail):
    assert ("logsf" in diagnose(fun)(single(x)).findings[0].remedy) == is_a_tail


@pytest.mark.slow
def test_a_cut_off_that_drops_what_float64_keeps():
    years = np.arange(2000, 2025, dtype=single)
    a, b = np.stack([years, np.ones_like(years)], 1), 2 * years - 3000
    report = diagnose(lambda a, b: jnp.linalg.lstsq(a, b)[0])(a, b)
    assert report.error == pytest.approx(1, rel=0.01)
    assert (report.findings[0].kind, "rcond=1e-12" in report.findings[0].remedy) == ("branch", True)
    remedied = accurate(lambda a, b: jnp.linalg.lstsq(a, b, rcond=1e-12)[0])
    assert normwise_error(remedied(a, b), [2, -3000]) < 1e-6


def vectors(decompose, a):
    return (decompose(a) * np.arange(3)).sum()


def x_log_x(x):
    return x * jnp.log(x)


# The function, its operand, the first finding's kind, words of its remedy, and the mended function.
NOT_FINITE = {
    "sqrt": (jnp.sqrt, 0, "singularity", "Neither", None),
    "arccos": (jnp.arccos, 1, "singularity", "Neither", None),
    **{
        name: (fun, x, kind, "in safenum.accurate. That gives 0", accurate(fun))
        for name, (fun, x, kind) in {
            "norm": (jnp.linalg.norm, [0, 0], "singularity"),
            "a masked pole": (lambda x: jnp.where(x > 0, x_log_x(x), 0), 0, "branch"),
            "a masked NaN": (lambda x: jnp.where(x > 0, jnp.sqrt(x), 0).sum(), [-1, 4], "branch"),
            "a masked overflow": (lambda x: jnp.where(x < 50, jnp.exp(x), 0), 100, "branch"),
        }.items()
    },
    "eigh": (
        partial(vectors, lambda a: jnp.linalg.eigh(a)[1]),
        np.eye(3),
        "singularity",
        "Neither",
        None,
    ),
    "svd": (
        partial(vectors, lambda a: jnp.linalg.svd(a)[0]),
        np.eye(3),
        "singularity",
        "Neither",
        None,
    ),
    "an argument": (
        lambda x: (x * x).sum(),
        [1, np.nan],
        "input",
        "the argument `x`",
        lambda x: (jnp.nan_to_num(x) ** 2).sum(),
    ),
    "an overflow": (
        lambda x: jnp.log(1 + jnp.exp(x)),
        100,
        "overflow",
        "safenum.accurate",
        accurate(lambda x: jnp.log(1 + jnp.exp(x))),
    ),
}


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        pytest.param(name, dtype, marks=() if name == "a masked pole" else mark)
        for name in NOT_FINITE
        for dtype, mark in (("float32", pytest.mark.slow), ("float64", pytest.mark.exhaustive))
        if dtype == "float32" or "overflow" not in name
    ],
)
@pytest.mark.slow
def test_a_gradient_that_is_not_finite_is_traced_to_its_cause(name, dtype):
    fun, x, kind, words, mended = NOT_FINITE[name]
    report = diagnose(jax.grad(fun))(x := jnp.array(x, dtype))
    assert report.error == math.inf
    assert (report.findings[0].kind, words in report.findings[0].remedy) == (kind, True), str(
        report
    )
    assert ("would not help" in str(report)) == (
        "safenum.accurate." not in report.findings[0].remedy
    )
    assert mended is None or jnp.isfinite(jax.grad(mended)(x)).all()


def likelihood(theta):
    scale, length = jnp.exp(theta)
    distances = TIMES[:, None] - TIMES[None]
    kernel = scale * jnp.exp(-0.5 * (distances / length) ** 2)
    factor = jnp.linalg.cholesky(kernel + 1e-4 * jnp.eye(len(TIMES)))
    weights = jax.scipy.linalg.cho_solve((factor, True), READINGS)
    fit = READINGS @ weights
    return 0.5 * fit + jnp.log(jnp.diag(factor)).sum()


def its_gradient(theta):
    return jax.grad(likelihood)(theta)


TIMES = np.arange(32, dtype=single) / 32
READINGS = np.sin(6 * TIMES)


@pytest.mark.slow
def test_a_gaussian_process_is_wrapped_from_where_its_matrix_is_built():
    theta, start = jnp.array([0.1, -1]), likelihood.__code__.co_firstlineno
    report = assert_true_and_remedied(its_gradient, theta, in_mpmath(its_gradient)(theta))
    assert report.findings[0].remedy.startswith(f"Wrap lines {start + 3}-")


@pytest.mark.slow
def test_logits_are_kept_in_float32(rng):
    def probabilities(h, w, dtype=None):
        logits = jnp.matmul(h, w, preferred_element_type=dtype)
        return jax.nn.softmax(logits.astype(single))

    h, w = draw(rng, 32, "bfloat16"), draw(rng, (32, 50), "bfloat16")
    h[0], w[0] = 1, -70
    report, exact = diagnose(probabilities)(h, w), in_mpmath(probabilities)(h, w)
    line = probabilities.__code__.co_firstlineno + 1
    assert report.findings[0].remedy.startswith(f"Keep the result of dot_general at line {line} ")
    kept = jax.jit(probabilities, static_argnums=2)(h, w, single)
    assert normwise_error(kept, exact) < report.error / 10


@pytest.mark.slow
def test_a_running_total_is_kept_in_float32():
    fun, x = faults.FAULTS["running_sum"]
    report, exact = diagnose(fun)(x), in_mpmath(fun)(x)
    assert report.findings[0].remedy.startswith("Keep the result of add")
    assert normwise_error(fun(x.astype(single)), exact) < report.error / 10


@pytest.mark.slow
@pytest.mark.parametrize("wrap", [accurate, lambda f: f])
def test_a_table_that_was_rounded_outside_is_named(wrap):
    turns = jnp.asarray(np.exp(-0.01j * np.arange(33) ** 3), np.complex64)

    def stepper(u):
        def step(_, u):
            return jnp.fft.irfft(jnp.fft.rfft(u) * turns)

        return lax.fori_loop(0, 1000, step, u)

    text = str(diagnose(wrap(stepper))(np.sin(np.arange(64) * np.pi * 3 / 32).astype(single)))
    assert "If the table of shape (33,) that is used here was rounded to complex64" in text
    assert "argument" not in text
