"""Samplers whose parameters are the largest or the least normal numbers: values and gradients."""

import contextlib
from typing import NamedTuple

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from scipy import stats

from safenum import random, reference
from safenum._tracing.target import forms_for
from tests.samplers.random_bits import documented_bits
from tests.support import x64

KEY = jax.random.key(7)
SHAPE = (500,)


class Form(NamedTuple):
    dtype: np.dtype
    work: np.dtype  # of the parameters
    tiny: float
    huge: float
    rtol: float

    def compiled(self, sample):
        """A function of the parameters: samples, their Jacobian, and the gradient of the first."""

        @jax.jit
        def run(p):
            x, linear = jax.linearize(sample, p)
            first = jnp.zeros(x.size, x.dtype).at[0].set(1).reshape(x.shape)
            jacobian = jax.vmap(linear, out_axes=-1)(jnp.eye(p.size, dtype=p.dtype))
            return x, jacobian, jax.linear_transpose(linear, p)(first)[0]

        return lambda *p: [np.asarray(y).astype(float) for y in run(np.array(p, self.work))]

    def assert_close(self, actual, expected, atol=0):
        np.testing.assert_allclose(actual, expected, self.rtol, atol, equal_nan=False)


@pytest.fixture(
    params=[
        "float64",
        *(pytest.param(p, marks=pytest.mark.exhaustive) for p in ("float32", "bfloat16", "tpu")),
    ]
)
def form(request):
    dtype = jnp.dtype("float32" if request.param == "tpu" else request.param)
    info, work = jnp.finfo(dtype), np.dtype("f8" if dtype == "float64" else "f4")
    forms = forms_for("tpu") if request.param == "tpu" else contextlib.nullcontext()
    with x64(dtype == "float64"), forms:
        yield Form(dtype, work, float(info.tiny), float(info.max), 4 * float(info.eps))


def two_shares(name, form):
    if name == "beta":
        return lambda p: random.beta(KEY, *p, SHAPE, form.dtype)
    return lambda p: random.dirichlet(KEY, p, SHAPE, form.dtype)[:, 0]


@pytest.mark.slow
def test_ratios_of_gamma_variables(form):
    tiny, huge, shape = form.tiny, form.huge, (4000,)
    alpha = np.array([[huge, huge], [huge / 4, huge], [tiny, 3 * tiny], [tiny, huge], [0, tiny]])
    alpha = alpha.astype(form.work)
    shares = np.asarray(random.dirichlet(KEY, alpha, (*shape, 5), form.dtype)).astype(float)
    form.assert_close(shares.sum(-1), 1)
    betas = np.asarray(random.beta(KEY, *alpha.T, (*shape, 5), form.dtype)).astype(float)
    for x in (shares[..., 0], betas):
        form.assert_close(x[:, 0], 0.5)
        form.assert_close(x[:, 1], 0.2)
        assert abs(x[:, 2].mean() - 0.25) < 0.035  # five standard errors
        assert (x[:, 3] == tiny).all()
        assert (x[:, 4] == 0).all()


@pytest.mark.parametrize(
    "name",
    [
        pytest.param("beta", marks=pytest.mark.exhaustive),
        pytest.param("dirichlet", marks=pytest.mark.slow),
    ],
)
def test_gradients_of_shares(name, form):
    tiny, huge, run = form.tiny, form.huge, form.compiled(two_shares(name, form))
    for a, b in [(tiny, tiny), (1e-10, 1e-10), (tiny, 1), (1, tiny), (tiny, huge), (huge, tiny)]:
        _, jacobian, gradient = run(a, b)  # every sample is 0 or 1
        assert not jacobian.any(), (a, b)
        assert not gradient.any(), (a, b)
    _, jacobian, gradient = run(huge / 64, huge / 64)  # of a / (a + b)
    form.assert_close(np.vstack([jacobian, gradient]) * (huge / 16) * [1, -1], 1)


@pytest.mark.slow
def test_gamma(form):
    run = form.compiled(lambda p: random.gamma(KEY, p[0], SHAPE, form.dtype))
    for a, slope in [(form.tiny, 0), (form.huge, 1)]:
        for actual, expected in zip(run(a), (a, slope, slope), strict=True):
            form.assert_close(actual, expected)


@pytest.mark.exhaustive
def test_loggamma_and_chisquare(form):
    run = form.compiled(lambda p: random.loggamma(KEY, p[0], SHAPE, form.dtype))
    form.assert_close(run(form.huge)[0], np.log(form.huge))
    x, jacobian, gradient = run(form.tiny)
    assert abs(np.median(x * form.tiny) + np.log(2)) < 0.25  # of -E / a, for an exponential E
    assert (np.vstack([jacobian, gradient]) >= form.huge).all()
    run = form.compiled(lambda p: random.chisquare(KEY, p[0], SHAPE, form.dtype))
    tiny, huge = form.tiny, form.huge
    for df, x, slope in [(tiny, tiny, 0), (4 * tiny, tiny, 0), (huge, huge, 1)]:
        for actual, expected in zip(run(df), (x, slope, slope), strict=True):
            form.assert_close(actual, expected)


@pytest.mark.exhaustive
def test_t(form):
    run = form.compiled(lambda p: random.t(KEY, p[0], SHAPE, form.dtype))
    for df in (form.tiny, 1e-12):
        x, jacobian, gradient = run(df)
        assert set(x) == {-form.huge, form.huge}
        assert not np.vstack([jacobian, gradient]).any()
    x, jacobian, gradient = run(form.huge)
    assert abs(x.std() - 1) < 0.16
    assert not np.vstack([jacobian, gradient]).any()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["pareto", "lognormal"])
def test_powers_that_leave_the_range(name, form):
    run = form.compiled(lambda p: getattr(random, name)(KEY, p[0], SHAPE, form.dtype))
    wild, tame = (form.tiny, form.huge) if name == "pareto" else (form.huge, form.tiny)
    x, jacobian, gradient = run(wild)
    assert set(x) == ({form.huge} if name == "pareto" else {form.tiny, form.huge})
    assert not np.vstack([jacobian, gradient]).any()
    x, jacobian, gradient = run(tame)
    assert (x == 1).all()
    assert np.isfinite(np.vstack([jacobian, gradient])).all()


@pytest.mark.slow
def test_weibull(form):
    run = form.compiled(lambda p: random.weibull_min(KEY, *p, SHAPE, form.dtype))
    bits = documented_bits(KEY, b"samp", 0, *SHAPE)
    concentration = 2.0 ** -(10 if form.work == "f8" else 7)
    info = np.finfo(form.work)  # the parameters widen the result
    tiny, huge = float(info.tiny), float(info.max)
    for scale in (tiny, huge):
        exact = reference.random.weibull_min(bits, scale, concentration)
        exact = np.array([float(min(max(x, mpmath.mpf(tiny)), huge)) for x in exact])
        ulps = 2 + 8 / concentration + 4 * abs(np.log(exact) - np.log(scale))
        assert (abs(run(scale, concentration)[0] / exact - 1) <= ulps * info.eps).all()
        x, jacobian, gradient = run(scale, tiny)
        assert set(x) == {tiny, huge}
        assert not np.vstack([jacobian, gradient]).any()
        assert (run(scale, huge)[0] == scale).all()
    assert not run(0, concentration)[0].any()


def scaled_sampler(name, dtype):
    """A sampler, parameters below 16, and the power of their scale that its samples have."""
    if name == "triangular":
        return lambda p: random.triangular(KEY, *p, SHAPE, dtype), [1, 1.5, 15], 1
    if name == "uniform":
        return lambda p: random.uniform(KEY, SHAPE, dtype, *p), [1, 15], 1
    if name == "rayleigh":
        return lambda p: random.rayleigh(KEY, p[0], SHAPE, dtype), [2], 1

    def correlated(p):
        cov = jnp.array([[p[0], p[1]], [p[1], p[2]]])
        return random.multivariate_normal(KEY, jnp.zeros(2, p.dtype), cov, SHAPE, method=name)

    return correlated, [15, 2, 14], 0.5


@pytest.mark.parametrize(
    "name",
    [
        *(pytest.param(p, marks=pytest.mark.slow) for p in ("triangular", "cholesky")),
        *(pytest.param(p, marks=pytest.mark.exhaustive) for p in ("uniform", "rayleigh", "eigh")),
    ],
)
def test_samples_scale_with_their_parameters(name, form):
    sample, parameters, degree = scaled_sampler(name, form.dtype)
    run = form.compiled(sample)
    x, *slopes = run(*parameters)
    for scale in (form.tiny, 2.0 ** (np.finfo(form.work).maxexp - 4)):
        y, *scaled_slopes = run(*np.multiply(parameters, scale))
        form.assert_close(y / scale**degree, x, form.tiny / scale**degree)
        for actual, expected in zip(scaled_slopes, slopes, strict=True):
            form.assert_close(actual * scale ** (1 - degree), expected, form.rtol)


@pytest.mark.slow
def test_binomial_of_many_rare_trials(form):
    """It is Poisson's distribution, whose quantiles the same key gives."""
    x = random.binomial(KEY, form.huge, form.tiny, SHAPE, form.dtype)
    law = stats.poisson(form.huge * form.tiny)
    u = documented_bits(KEY, b"samp", 0, *SHAPE)[:, 0] / 2**32
    np.testing.assert_array_equal(np.asarray(x).astype(float), law.ppf(u))
