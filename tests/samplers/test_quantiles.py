"""The continuous samplers' maps from bits to values, and their derivatives, against mpmath."""

import functools

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest

from safenum import random
from safenum._kernels.random import continuous
from safenum._kernels.random.truncated_normal import truncated_normal
from safenum.reference import random as exact
from safenum.testing import assert_max_ulp, ulp_error
from tests.samplers.random_bits import documented_bits, hard_bits, words
from tests.support import FLOATS, assert_same, export

every_float = pytest.mark.parametrize("dtype", FLOATS)
INF = np.inf
STANDARD = {"exponential": 4, "laplace": 4, "logistic": 4, "gumbel": 6}
EXTREMES = words(np.array([0, 1, 2**63 - 1, 2**63, 2**64 - 2, 2**64 - 1], np.uint64))
UNIFORM = np.array(
    [(0, 1), (-1, 0), (-1, 1), (1000, 1001), (0.1, 0.7), (-1, 3.3), (-3e38, 3e38), (1e-35, 3e-35)],
    np.float32,
)
TRUNCATED = np.array(
    [
        *[(-2, 2), (0, INF), (-INF, INF), (-1, 3), (0.3, 0.5), (5, INF), (6, 10), (6.99, 13.2)],
        *[(7, 7.1), (40, INF), (-41, -40), (-INF, 40), (1e4, INF), (40, 40.001), (1, 1.011)],
        *[(1, 1.00001), (-1e-9, 1e-9), (-3.00001, -3), (-5.117463e-4, 1.1244e-4)],
    ],
    np.float32,
)


@functools.cache
def bits(step=1):
    """Every binade of the distances to 0, 1/2, 1 and 1/e, where the Gumbel quantile vanishes."""
    rng = np.random.default_rng(2)
    near = rng.integers(-(2**62), 2**62, 124) >> np.arange(124) // 2
    with mpmath.workprec(99):
        zero = words((int(2**64 / mpmath.e) + near).astype(np.uint64))
    lower = hard_bits(rng, 2)
    return np.concatenate([EXTREMES, np.concatenate([lower, ~lower, zero])[::step]])


@functools.cache
def quantiles(name):
    if name == "uniform":
        return exact.uniform(bits(7), UNIFORM[:, :1], UNIFORM[:, 1:])
    if name == "truncated_normal":
        return exact.truncated_normal(bits(23), TRUNCATED[:, :1], TRUNCATED[:, 1:])
    return getattr(exact, name)(bits())


def work(dtype):
    return np.float64 if dtype == "float64" else np.float32


def bound(dtype, in_wide_types):
    return in_wide_types if jnp.finfo(dtype).bits >= 32 else 0.52


def on_intervals(kernel, bits, ends, dtype):
    ends = ends.astype(work(dtype))
    run = jax.jit(kernel, static_argnums=3)
    return np.asarray(run(tuple(bits.T[:, None]), ends[:, :1], ends[:, 1:], np.dtype(dtype)))


def first_above(x, dtype, strictly):
    """The least finite number of `dtype` from x up, or Inf."""
    with np.errstate(over="ignore"):
        near = np.array(max(x, -float(jnp.finfo(dtype).max))).astype(dtype)
        if float(near) < x or (strictly and float(near) == x):
            near = np.nextafter(near, np.array(INF, dtype))
    return float(near)


def assert_nearest_inside(x, want, a, b, open_below, max_ulp, floor):
    """Errors count in ulps of `floor` for results smaller than that."""
    least, most = first_above(a, x.dtype, open_below), -first_above(-b, x.dtype, True)
    if least <= most:
        assert least <= x.astype(float).min()
        assert x.astype(float).max() <= most
        want = np.clip(want, mpmath.mpf(least), mpmath.mpf(most))
    slack = max(floor * float(jnp.finfo(x.dtype).eps) * max_ulp, jnp.finfo(work(x.dtype)).tiny)
    far = (abs(x.astype(float) - want) > float(slack)).astype(bool)
    assert_max_ulp(x[far], want[far], max_ulp)


@every_float
def test_distributions_without_parameters(dtype):
    run = jax.jit(lambda w: {n: getattr(continuous, n)(w, np.dtype(dtype)) for n in STANDARD})
    for name, x in run(tuple(bits().T)).items():
        assert_max_ulp(x, quantiles(name), bound(dtype, STANDARD[name]))


def test_logistic_once_the_compiler_has_merged_its_equal_sums():
    """A symbolic batch is enough for that. Up to JAX 0.10 it then folds (1 + x) - 1 to x."""
    keys = np.arange(32, dtype=np.uint32).reshape(16, 2)
    spec = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("b"), 2), np.uint32)
    x = export(jax.vmap(lambda key: random.logistic(key, (3, 6))), spec).call(keys)
    stream = [documented_bits(jax.random.wrap_key_data(key), b"samp", 0, 18) for key in keys]
    assert_max_ulp(x.reshape(16, 18), exact.logistic(np.stack(stream)), STANDARD["logistic"])


@every_float
def test_uniform(dtype):
    x = on_intervals(continuous.uniform, bits(7), UNIFORM, dtype)
    extra_bits = jnp.finfo(work(dtype)).nmant * 2 - 2 - jnp.finfo(dtype).nmant
    for row, want, (a, b) in zip(x, quantiles("uniform"), UNIFORM.tolist(), strict=True):
        floor = (b - a) * 2.0**-extra_bits if a < 0 < b else 0
        assert_nearest_inside(row, want, a, b, False, bound(dtype, 0.51), floor)


@every_float
@pytest.mark.one_in(3)
def test_truncated_normal(dtype):
    x = on_intervals(truncated_normal, bits(23), TRUNCATED, dtype)
    eps = float(jnp.finfo(work(dtype)).eps)
    for row, want, (a, b) in zip(x, quantiles("truncated_normal"), TRUNCATED.tolist(), strict=True):
        largest = max(-a, b)
        narrow = (b - a) ** 3 <= 8 * eps * largest < INF
        floor = 2 * min(-a, b, 1) * eps / float(jnp.finfo(dtype).eps) if a < 0 < b else 0
        max_ulp = 1 if max(a, -b) >= 7 or (narrow and b - a < largest / 64) else 6
        assert_nearest_inside(row, want, a, b, True, bound(dtype, max_ulp), floor)


@every_float
def test_lognormal(dtype):
    sigma = np.array([[0.25], [-1], [1000]], work(dtype))
    run = jax.jit(continuous.lognormal, static_argnums=2)
    x = np.asarray(run(tuple(bits(23).T[:, None]), sigma, np.dtype(dtype)))
    assert ((x.astype(float) > 0) & (x.astype(float) < INF)).all()
    want = exact.lognormal(bits(23), sigma[:2])
    assert (ulp_error(x[:2], want) <= bound(dtype, 2 + 9 * abs(np.log(want.astype(float))))).all()


@pytest.mark.slow
def test_float32_against_float64_on_millions_of_points(rng, x64_on):
    """The float64 maps, which mpmath vouches for above, stand in for it."""
    n = 2**22
    k = rng.integers(0, 2**64, n, dtype=np.uint64)
    k[: n // 4] >>= rng.integers(0, 64, n // 4, dtype=np.uint64)
    k[: n // 8] = ~k[: n // 8]
    a = (rng.choice([-1, 1], n) * np.exp(rng.uniform(-8, 5, n))).astype("f4")
    b = (a + abs(a) * np.exp(rng.uniform(-14, 5, n))).astype("f4")

    def error(kernel, *parameters, floor=0):
        run = jax.jit(kernel, static_argnums=len(parameters) + 1)
        x, y = (
            np.asarray(run(tuple(words(k).T), *(p.astype(t) for p in parameters), t), float)
            for t in map(np.dtype, ("f4", "f8"))
        )
        return (abs(x - y) / np.spacing(np.maximum(abs(y), floor).astype("f4"))).max()

    for name, max_ulp in STANDARD.items():
        assert error(getattr(continuous, name)) <= max_ulp
    assert error(truncated_normal, a, b, floor=2 * np.minimum(-a, b).clip(0, 1)) <= 6


def test_float8_tails_stay_finite():
    """This type ends at 30, and has no Inf."""
    x = continuous.exponential(tuple(EXTREMES.T), np.dtype(jnp.float8_e4m3b11fnuz))
    assert float(x[-1]) == 30


def test_public_samplers_map_stream_0_with_constant_parameters():
    key = jax.random.key(5)
    stream = documented_bits(key, b"samp", 0, 40).reshape(5, 8, 2)
    cases = {name: ({}, max_ulp) for name, max_ulp in STANDARD.items()} | {
        "uniform": ({"minval": 0.125, "maxval": 7}, 0.51),
        "truncated_normal": ({"lower": 40, "upper": INF}, 1),
        "lognormal": ({"sigma": 0.125}, 5),
    }
    results = jax.jit(
        lambda k: {n: getattr(random, n)(k, shape=(5, 8), **cases[n][0]) for n in cases}
    )(key)
    for name, (arguments, max_ulp) in cases.items():
        assert_max_ulp(results[name], getattr(exact, name)(stream, **arguments), max_ulp)


def test_constant_bounds_give_the_same_truncated_normals():
    def sample(key):
        return random.truncated_normal(key, 0.3, 1.7, (999,))

    assert_same(jax.jit(sample)(jax.random.key(0)), sample(jax.random.key(0)))


def test_derivatives_in_the_parameters():
    key, n = jax.random.key(3), 8
    stream = documented_bits(key, b"samp", 0, n)
    a = np.array([-1, 0.5, 6, 40, -41, 1, 1e4, -INF], np.float32)
    b = np.array([2, INF, 10, INF, -40, 1.0001, INF, 1], np.float32)

    @jax.jit
    def derivatives(a, b):
        def total(a, b):
            return random.truncated_normal(key, a, b).sum()

        low, high = jnp.zeros(n), jnp.ones(n)
        return (
            *jax.grad(total, (0, 1))(a, b),
            jax.grad(lambda a: jax.grad(total)(a, b).sum())(a),
            *jax.grad(lambda *e: random.uniform(key, (n,), float, *e).sum(), (0, 1))(low, high),
            jax.grad(lambda s: random.lognormal(key, s).sum())(high),
        )

    da, db, daa, dlow, dhigh, dsigma = derivatives(a, b)
    with mpmath.workprec(200):
        h = mpmath.ldexp(1, -40)
        at, right, left, up = (
            exact.truncated_normal(stream, a.astype(object) + i * h, b.astype(object) + j * h)
            for i, j in ((0, 0), (1, 0), (-1, 0), (0, 1))
        )
        wanted = (right - at) / h, (up - at) / h, (right - 2 * at + left) / h**2
    x, (slope_a, slope_b, curvature) = at.astype(float), (w.astype(float) for w in wanted)

    def relative_bound(slope):
        with np.errstate(divide="ignore"):
            logarithm = np.where(slope == 0, 0, np.abs(np.log(slope)))
        return (16 + 4 * logarithm + 8 * np.minimum(x * x, 81)) * 2.0**-23

    assert (abs(da - slope_a) <= relative_bound(slope_a) * slope_a).all()
    assert (abs(db - slope_b) <= relative_bound(slope_b) * slope_b).all()
    # The second derivative is x da^2 - a da, with three such factors in its first term.
    terms = (abs(x) * slope_a**2)[:2] + abs(a[:2]) * slope_a[:2]
    assert (abs(daa - curvature)[:2] <= 3 * relative_bound(slope_a)[:2] * terms).all()
    assert np.isfinite(daa).all()
    u, z = exact.uniform(stream), exact.normal(stream)
    assert_max_ulp(dlow, 1 - u, 2)
    assert_max_ulp(dhigh, u, 2)
    assert (ulp_error(dsigma, z * exact.lognormal(stream)) <= 2 * (7 + 9 * abs(z))).all()


def test_invalid_and_degenerate_traced_parameters():
    a = np.array([2, np.nan, 0, INF, -INF, 3, 0, 1e30], np.float32)
    b = np.array([1, 1, np.nan, INF, -INF, 3, 0, 1e30], np.float32)
    key = jax.random.key(0)
    results = jax.jit(
        lambda a, b: (
            random.uniform(key, (8,), float, a, b),
            random.truncated_normal(key, a, b),
            random.lognormal(key, a),
        )
    )(a, b)
    for x in results[:2]:
        assert_same(x, np.where(np.arange(8) < 5, np.float32(np.nan), a))
    assert_same(np.isnan(results[2]), ~np.isfinite(a))


def test_complex_lognormal():
    key = jax.random.key(0)
    z = np.asarray(random.normal(key, (9,), complex), np.complex128)
    error = abs(np.asarray(random.lognormal(key, 0.5, (9,), complex)) / np.exp(z / 2) - 1)
    assert (error <= (2 + 9 * abs(z / 2)) * 2.0**-23).all()


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_multivariate_normal_is_rounded_once(dtype, rng):
    root = rng.standard_normal((2, 3, 3))
    cov = (root @ root.swapaxes(1, 2) + np.eye(3)).astype(dtype)
    mean, key = rng.standard_normal(3).astype(dtype), jax.random.key(1)
    z = np.asarray(random.normal(key, (50, 2, 3)), float)
    want = mean.astype(float) + np.einsum("bij,nbj->nbi", np.linalg.cholesky(cov.astype(float)), z)
    assert_max_ulp(random.multivariate_normal(key, mean, cov, (50, 2)), want, 0.501)


def test_multivariate_normal_singular_indefinite_and_differentiated():
    key, line = jax.random.key(1), np.array([0.1, 0.7, -0.3], np.float32)
    covs = np.stack([np.outer(line, line), np.diag(line)])
    x = np.asarray(random.multivariate_normal(key, np.zeros(3, "f4"), covs, (4096, 2), None, "svd"))
    np.testing.assert_allclose(np.cov(x[:, 0].T), covs[0], rtol=5 * np.sqrt(2 / 4096))
    assert np.isnan(x[:, 1]).all()

    def total(mean, variance):
        return random.multivariate_normal(key, mean, jnp.diag(variance)).sum()

    dmean, dvariance = jax.jit(jax.grad(total, (0, 1)))(line, np.full(3, 4, "f4"))
    assert_same(dmean, np.ones(3, "f4"))
    assert_same(dvariance, random.normal(key, (3,)) / 4)
