"""Inf, NaN, the ends of a support, and what lies beyond a domain."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
import scipy.stats

from safenum import reference
from safenum._arithmetic.special.records import SPECIAL
from safenum.scipy import special, stats
from safenum.testing import ulp_error
from tests.special.judge import assert_within_bounds, value_and_slopes
from tests.special.points import spread
from tests.support import slow, x64

NUMBERS = [-np.inf, -2, -1, -0.5, 0, 0.25, 0.5, 1, 2, 3.5, np.inf, np.nan]
FINITE = [x for x in NUMBERS if not np.isinf(x)]
CHOICES = {"loc": [0, 1], "scale": [0, 1, 2], "v": FINITE[:-1]}


def scipys(name, xs):
    family, _, method = name.partition(".")
    if method:
        return getattr(getattr(scipy.stats, family), method)(*xs)
    y = getattr(scipy.special, name.removeprefix("log_"))(*xs)
    return np.log(y) if name.startswith("log_") else y


@pytest.mark.skipif(scipy.__version__ < "1.17", reason="its special values differ")
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "name",
    [
        *["log_gammaincc", "beta.pdf", "poisson.logpmf", "kv", "exprel", "ellipk", "ellipe"],
        *slow("gammainc", "betainc", "stdtr", "iv", "digamma", "beta.logpdf", "t.logsf", "t.pdf"),
        *slow("chi2.isf", "beta.ppf", "t.ppf", "poisson.sf", "binom.cdf", "nbinom.pmf"),
    ],
)
def test_special_values_follow_scipy_with_no_nan_in_a_gradient(name):
    """But for an infinite shape of a distribution, where SciPy's results are accidents."""
    names = SPECIAL[name].parameters.split()
    grids = [
        CHOICES.get(x, FINITE if x in "kz" or ("." in name and i) else NUMBERS)
        for i, x in enumerate(names)
    ]
    xs = np.array(list(itertools.product(*grids)), float).T
    if name == "betainc":  # with both shapes at a limit, it has a value only at one end
        xs = xs[:, ~np.isin(xs[:2], [0, np.inf]).all(0)]
    with x64(True):
        y, *slopes = value_and_slopes(name, "high", xs, range(len(names))).values()
    np.testing.assert_allclose(y, scipys(name, xs), 1e-11, 1e-15)
    assert not np.isnan(np.array(slopes)[:, ~np.isnan(y)]).any()


def test_exprel_overflows_at_the_largest_numbers(x64_on):
    assert special.exprel(np.finfo(float).max) == np.inf


@pytest.mark.parametrize(
    ("fun", "x", "slopes"),
    [
        (lambda x, a: stats.gamma.cdf(x, a, scale=2), 0, [np.inf, 0.5, 0, 0]),
        (lambda x, a: stats.beta.pdf(x, 3, a), 1, [np.inf, 6, -np.inf, -12]),
        *[
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                (lambda q, a: stats.gamma.ppf(q, a), 0, [0, 1, np.inf, np.inf]),
                (lambda x, v: special.iv(v, x), 0, [np.inf, 0.5, 0, 0]),
                (lambda p, k: stats.binom.pmf(2 * k - 1, 5, p), 0, [-5, 5, 0, 0]),
                (lambda t, a: stats.t.cdf(t, a), 0, scipy.stats.t.pdf(0, [0.5, 1, 1.5, 2])),
                (lambda q, a: stats.t.ppf(q, a), 0.5, 1 / scipy.stats.t.pdf(0, [0.5, 1, 1.5, 2])),
            ]
        ],
    ],
)
def test_the_slope_at_an_end_is_its_limit(fun, x, slopes):
    shapes = jnp.array([0.5, 1, 1.5, 2])
    got = jax.vmap(jax.grad(fun), (None, 0))(jnp.float32(x), shapes)
    np.testing.assert_allclose(got, slopes, 2**-23)


def test_a_masked_element_has_no_part_in_a_gradient():
    x = jnp.array([0, np.nan, 2])

    def total(loc):
        return jnp.where(x > 1, stats.gamma.pdf(x, 0.5, loc), 0).sum()

    assert jax.grad(total)(0.0) == jax.grad(lambda loc: stats.gamma.pdf(2.0, 0.5, loc))(0.0) > 0


@pytest.mark.parametrize("dtype", ["float32", *slow("float64")])
def test_a_discrete_quantile_is_exact_at_a_tie_and_beside_it(dtype):
    k = np.arange(20)
    with x64(dtype == "float64"):
        ties = np.cumsum(scipy.special.comb(20, k) / 2**20).astype(dtype)
        q = np.stack([np.nextafter(ties, ties * 0), ties, np.nextafter(ties, ties * 2)])
        np.testing.assert_array_equal(stats.binom.ppf(q, 20.0, 0.5), [k, k, k + 1])


@pytest.mark.slow
def test_a_beta_quantile_is_nan_where_both_shapes_are_too_small_for_its_digits():
    y = special.betaincinv(1e-9, 1e-9, jnp.array([0.25, 0.5, 0.75]))
    np.testing.assert_array_equal(y, [0, np.nan, 1])


def test_an_integer_is_not_rounded_to_float32():
    k = np.int32(2**24 + 4097)
    with jax.numpy_dtype_promotion("standard"):
        y = stats.poisson.pmf(k, 2.0**24)
    assert ulp_error(y, reference.special("poisson.pmf", k, 2.0**24, 0)) <= 1


@pytest.mark.slow
@pytest.mark.parametrize("name", ["log_gammaincc", "log_betainc", "log_kv", "hyp1f1", "hyp2f1"])
def test_beyond_the_domain_a_result_is_right_or_nan(name):
    rng, count = np.random.default_rng(0), len(SPECIAL[name].parameters.split())
    if name.startswith("hyp"):
        xs = [*rng.uniform(-200, 200, (count - 1, 60)), 1 - spread(rng, -2, 2, 60)]
    else:
        xs = [*spread(rng, -25, 25, (count - 1, 60)), rng.random(60) ** 9]
    with x64(True):
        is_given = ~np.isnan(getattr(special, name)(*xs))
        assert is_given.sum() > 20
        assert_within_bounds(name, [x[is_given] for x in xs], positions=[])


def test_a_complex_argument_is_refused():
    with pytest.raises(ValueError, match=r"safenum.scipy.special.kv: .* complex"):
        special.kv(1.0, 1j)
