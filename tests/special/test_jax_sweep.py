"""All of `jax.scipy.special` and `jax.scipy.stats`: values and slopes within 1000 ulp."""

import functools
import inspect
import itertools
import types

import jax
import jax.numpy as jnp
import jax.scipy.special
import jax.scipy.stats
import mpmath
import numpy as np
import pytest
import scipy.stats

import safenum
import safenum.scipy.special
import safenum.scipy.stats
from safenum._api.mended import MENDED
from safenum._arithmetic.special.records import SPECIAL
from safenum._arithmetic.special.rewritten import REWRITTEN
from safenum._compat.jaxprs import opened
from safenum._programs.scipy_calls import jaxs_function, with_better_formulas
from tests.special.jax_cases import CASES, Draw, errors, function_in, points, results
from tests.support import JAX_VERSION, assert_same, slow, standard_promotion

BOUND = 1000  # in ulps
# Records of ours, and so in the other tests of this folder. JAX's become them under `accurate`.
RECORDS = "betainc betaincinv digamma gammainc gammaincc hyp1f1 hyp2f1 iv polygamma"
RECORDS += " gammaincinv gammainccinv"
OWN_TESTS = "bernoulli logsumexp softmax log_softmax wofz sph_harm_y gaussian_kde mode rankdata sem"
REMOVED_FROM_JAX = "bessel_jn lpmn lpmn_values sph_harm"

OURS = [f"{key}.{name}".lstrip(".") for key, names in MENDED.items() for name in names.split()]
QUICK = ["dawsn", "gumbel_l.ppf", "gumbel_r.logsf", "sici/ci", "wrapcauchy.logpdf"]
FORMULAS = [name for name in CASES if name.partition("/")[0] in REWRITTEN.keys() - SPECIAL.keys()]

newest = pytest.mark.skipif(JAX_VERSION < (0, 12), reason="it rests on JAX's newer algorithms")


def cases(names, quick, mark=pytest.mark.slow):
    return [name if name in quick else pytest.param(name, marks=mark) for name in names]


def exhaustive(count):
    return [pytest.param(t, count, marks=pytest.mark.exhaustive) for t in ("float32", "float64")]


def assert_within_bound(got, want):
    """A complex error is relative to the modulus."""
    info = np.finfo((got := np.asarray(got)).dtype)
    np.testing.assert_allclose(got, want, BOUND * float(info.epsneg), float(info.tiny) * 2**12)


def check(name, package, dtype, count, wrap=lambda f: f):
    with standard_promotion():
        found = results(name, function_in(package, name), dtype, count, wrap)
    for i, ulps in errors(name, found, dtype, count).items():
        assert ulps.max() <= BOUND, (i, [x[ulps.argmax()] for x in points(name, dtype, count)])


def test_every_public_function_is_in_a_list():
    listed = " ".join([RECORDS, OWN_TESTS, REMOVED_FROM_JAX]).split()

    def public(module):
        for name, x in vars(module).items():
            if isinstance(x, types.ModuleType) and name[0] != "_":
                yield from (f"{name}.{method}" for method in public(x))
            elif name[0] != "_" and callable(x):
                yield name

    swept = {name.partition("/")[0] for name in CASES}
    assert {*public(jax.scipy.special), *public(jax.scipy.stats)} - swept - {*listed} == set()


@newest
@pytest.mark.parametrize(
    ("name", "dtype"),
    [(name, "float32") for name in QUICK]
    # After a call with x64 on, JAX's own `owens_t` crashes with it off, on a table that it caches.
    + [
        pytest.param(name, "float32" if name == "owens_t" else "float64", marks=pytest.mark.slow)
        for name in FORMULAS
    ],
)
def test_what_we_mend(name, dtype):
    check(name, safenum.scipy, dtype, 40)


@newest
@pytest.mark.exhaustive
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", CASES)
def test_everything_in_our_modules_and_under_accurate(name, dtype):
    """What we mend is JAX's under `accurate` already, and a record of ours has its own test."""
    function = name.partition("/")[0]
    if function not in SPECIAL or function == "zeta":  # which only `accurate` takes
        check(name, safenum.scipy, dtype, 120)
    if function not in OURS:
        check(name, jax.scipy, dtype, 120, safenum.accurate)


def test_accurate_gives_jaxs_gamma_distribution_a_finite_logarithm():
    got = safenum.accurate(jax.scipy.stats.gamma.logsf)(np.float32(800), 2)
    assert got == np.float32(np.log(801) - 800)


@newest
@pytest.mark.slow
@pytest.mark.parametrize("name", ["gammaincinv", "gammainccinv"])
def test_accurate_gives_our_quantiles_of_the_gamma_distribution(name, x64_on):
    a, y = np.array([1e-3, 2.5, 3e6]), np.array([0.9, 1e-200, 1e-30])
    got = safenum.accurate(jaxs_function(name))(a, y)
    np.testing.assert_array_max_ulp(got, getattr(safenum.scipy.special, name)(a, y), 16)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_bernoulli_numbers_are_rounded_once(dtype):
    want = np.array([float(mpmath.bernoulli(k)) for k in range(31)], dtype)
    with standard_promotion():
        assert_same(safenum.scipy.special.bernoulli(30), want)
        assert_same(safenum.accurate(lambda: jax.scipy.special.bernoulli(30))(), want)


@pytest.mark.parametrize("name", sorted(REWRITTEN.keys() - {"bernoulli", "kde.integrate_box_1d"}))
def test_each_call_is_found_whatever_its_shapes_and_defaults(name):
    if not (function := jaxs_function(name)):
        pytest.skip("this JAX lacks it")
    if isinstance(function, jax.custom_jvp) and JAX_VERSION < (0, 10):
        pytest.skip("this JAX does not name such a call")
    parameters = inspect.signature(function).parameters.values()
    required = [p.name for p in parameters if p.default is p.empty]
    operands = [np.ones((2, 1), "float32"), np.ones(3, "int32"), 2.5, 2][: len(required)]
    with standard_promotion():
        program = jax.make_jaxpr(lambda x: function(x, *operands[1:]))(operands[0])
    new = opened(with_better_formulas(program))[0].eqns
    assert new[-1] is not opened(program)[0].eqns[-1]


@pytest.mark.parametrize(
    "name", cases(["owens_t", "poch", "boxcox", "pareto.cdf", "zeta", "gammaincinv"], ["boxcox"])
)
@pytest.mark.parametrize("axes", [(0, None), (None, 1), *slow((0, 1), (1, 1))], ids=str)
@pytest.mark.filterwarnings("ignore:.*keeps JAX's method")
def test_vmap_inside_accurate_keeps_its_axes(name, axes, rng):
    if not (function := jaxs_function(name)):
        pytest.skip("this JAX lacks it")
    xs = [rng.uniform(1, 3, (3, 3)).astype("float32") for _ in axes]
    xs[1] /= 4 if name == "gammaincinv" else 1
    batched = jax.vmap(function, axes)
    with standard_promotion():
        np.testing.assert_allclose(safenum.accurate(batched)(*xs), batched(*xs), rtol=1e-4)


@newest
@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*keeps JAX's method")
@pytest.mark.parametrize("name", ["hyp1f1", "betaincinv"])
@pytest.mark.parametrize(("axes", "shape"), [((0, None), 3), (0, 3), ((0, 1), (3, 3))], ids=str)
def test_so_does_a_batched_call_that_has_a_record(name, axes, shape, rng):
    xs = [rng.uniform(0.2, 0.8, size).astype("float32") for size in (shape, (3, 3))]
    batched = jax.vmap(lambda a, x: jaxs_function(name)(a, 2.0, x), axes)
    with standard_promotion():
        np.testing.assert_allclose(safenum.accurate(batched)(*xs), batched(*xs), rtol=1e-4)


@newest
@pytest.mark.parametrize("name", cases(FORMULAS, ["comb", "pareto.logcdf"]))
def test_the_ends_of_a_domain_are_as_in_jax(name):
    """Unless JAX's result is NaN, or SciPy finds a distribution's parameters invalid."""
    count, function = len(points(name, "float32", 1)), function_in(jax.scipy, name)
    grid = [[-np.inf, -1, 0, 0.5, 1, 3, np.inf]] * min(count, 2) + [[-1, 0, 2]] * (count - 2)
    xs = np.array(list(itertools.product(*grid)), "float32").T
    with standard_promotion():
        want = jax.jit(lambda *xs: CASES[name].call(function, *xs))(*xs)
        got = safenum.accurate(lambda *xs: CASES[name].call(function, *xs))(*xs)
    differs = ~np.isclose(got, want, rtol=1e-4, atol=1e-6) & ~np.isnan(want)
    if "." in name:
        with np.errstate(all="ignore"):
            differs &= ~np.isnan(function_in(scipy, name)(*xs.astype(float)))
    assert np.vstack([xs, got, want]).T[differs].tolist() == []


@pytest.mark.parametrize("name", cases(OURS, ["expit", "comb", "gumbel_r.sf"]))
def test_signatures_and_types_are_jaxs(name):
    if not (stock := jaxs_function(name)):
        pytest.skip("this JAX lacks it")
    ours = function_in(safenum.scipy, name)
    parameters = inspect.signature(stock).parameters
    assert inspect.signature(ours).parameters == parameters
    count = sum(p.default is p.empty for p in parameters.values())
    for x in (2.0, 2, *(jnp.ones(2, t) for t in ("int32", "bfloat16", "float32", "complex64"))):
        with standard_promotion():
            try:
                want = jax.make_jaxpr(stock)(*[x] * count).out_avals
            except (TypeError, ValueError, IndexError, NotImplementedError):
                continue
            assert jax.make_jaxpr(ours)(*[x] * count).out_avals == want


@newest
def test_options_and_integers():
    special = safenum.scipy.special
    with standard_promotion():
        assert special.comb(10, 3, repetition=True) == 220
        assert special.poch(m=2, z=-3) == 6
        assert jax.grad(special.xlogy, 1)(3, 2.0) == 1.5


@newest
def test_poch_has_a_slope_at_the_poles_of_its_denominator():
    z, m = np.float32([[0, 0, 0, -1, -2, -3, -3], [1, 2.5, -0.5, 4, 0.25, 2, 0]])
    with mpmath.workprec(200):
        want = [
            float(mpmath.diff(lambda z, m=b: mpmath.rf(z, m), a)) for a, b in np.c_[z, m].tolist()
        ]
    with standard_promotion():
        in_z, in_m = jax.vmap(jax.grad(safenum.scipy.special.poch, (0, 1)))(z, m)
    assert_within_bound(in_z, want)
    assert not in_m[:5].any()


@pytest.mark.parametrize("dtype", ["float32", *slow("float64")])
def test_a_normal_density_whose_variance_is_out_of_range(dtype):
    scale = np.finfo(dtype).max ** np.array([-0.75, 0.75], dtype)
    with standard_promotion():
        got = jax.vmap(jax.value_and_grad(safenum.scipy.stats.norm.logpdf, 2))(
            2 * scale, 0 * scale, scale
        )
    wide = scale.astype(float)
    assert_within_bound(got, [scipy.stats.norm.logpdf(2 * wide, 0, wide), 3 / wide])


def faddeeva(z):
    if abs(z) > 1e4:
        return 1j / mpmath.sqrt(mpmath.pi) / z * mpmath.hyp2f0(0.5, 1, 1 / z**2)
    return mpmath.exp(-z * z) * mpmath.erfc(-1j * z)


@newest
@pytest.mark.parametrize(("dtype", "count"), [("float32", 20), *exhaustive(300)])
def test_wofz_and_its_slope(dtype, count):
    d = Draw("wofz", dtype, count)
    x = d.mixed(d.even(-8, 8), d.even(-30, 30), d.real())
    z = x + 1j * d.mixed(d.even(-6, 8), d.positive(), d.signed(d.small()), 0)
    z = z.astype(np.result_type(dtype, "complex64"))
    with standard_promotion():
        got = jax.jvp(safenum.scipy.special.wofz, (z,), (np.ones_like(z),))
    with mpmath.workprec(2200 if dtype == "float64" else 320):
        values = [(mpmath.mpc(x), faddeeva(mpmath.mpc(x))) for x in z.tolist()]
        want = [(y, 2j / mpmath.sqrt(mpmath.pi) - 2 * x * y) for x, y in values]
    assert_within_bound(got, np.array(want, complex).T)


@newest
@pytest.mark.parametrize(
    ("dtype", "count"), [pytest.param("float32", 4, marks=pytest.mark.slow), *exhaustive(30)]
)
def test_spherical_harmonics_and_their_slopes(dtype, count):
    d = Draw("sph_harm_y", dtype, count)
    n = d.even(0, 41 if count > 4 else 6).astype("int32")
    m = d.signed(d.mixed(d.even(0, n + 1), np.minimum(n, 1))).astype("int32")
    angles = d.mixed(d.even(0, 3.14), d.spread(-20, 0), np.pi - d.spread(-5, 0)), d.even(-7, 7)
    theta, phi = np.array(angles, dtype)
    function = functools.partial(safenum.scipy.special.sph_harm_y, n, m)
    with standard_promotion():
        value, change = jax.linearize(function, theta, phi)
        got = value, change(0 * phi + 1, 0 * phi), change(0 * phi, 0 * phi + 1)
    orders = [(0, 0), (1, 0), (0, 1)]
    with mpmath.workprec(200):
        want = [
            [
                mpmath.diff(functools.partial(mpmath.spherharm, int(a), int(b)), xs, k)
                for k in orders
            ]
            for a, b, *xs in np.c_[n, m, theta, phi].tolist()
        ]
    assert_within_bound(got, np.array(want, complex).T)


@newest
def test_a_spherical_harmonic_has_its_slope_at_a_pole():
    with standard_promotion():
        slope = jax.grad(lambda theta: safenum.scipy.special.sph_harm_y(1, 1, theta, 0.0).real)(0.0)
    assert_within_bound(slope, -np.sqrt(3 / (8 * np.pi)))


@newest
@pytest.mark.parametrize("axis", [0, 1])
def test_jaxs_spherical_harmonics_become_ours_unless_vmap_has_moved_their_axes(axis):
    n, m = np.array([[1, 3, 5], [1, -1, 2]], "int32")  # JAX takes a degree of 5 as its `n_max`
    theta = np.linspace(0.1, 0.9, 9, dtype="float32").reshape(3, 3) * (1 if axis else 1e-12)
    each = jax.vmap(lambda x: jax.scipy.special.sph_harm_y(n, m, x, x + 1, n_max=4), axis, axis)
    with standard_promotion():
        got = safenum.accurate(each)(theta.T if axis else theta)
    want = scipy.special.sph_harm_y(np.minimum(n, 4), m, theta.astype(float), theta + 1.0)
    assert_within_bound(got.T if axis else got, want)


@newest
def test_jaxs_spherical_harmonic_has_its_slope_at_a_pole_under_accurate():
    one = np.ones(1, "int32")
    real = safenum.accurate(lambda x: jax.scipy.special.sph_harm_y(one, one, x, 0 * x).real.sum())
    with standard_promotion():
        assert_within_bound(jax.grad(real)(np.zeros(1, "float32")), -np.sqrt(3 / (8 * np.pi)))


def sem_by_definition(*xs):
    mean = mpmath.fsum(xs) / len(xs)
    return mpmath.sqrt(mpmath.fsum((x - mean) ** 2 for x in xs) / (len(xs) - 1) / len(xs))


def kde_by_definition(kernel, *xs):
    """With Scott's bandwidth. The last argument is the point, and the others the sample."""
    *sample, x = xs
    width = sem_by_definition(*sample) * mpmath.mpf(len(sample)) ** (mpmath.mpf(3) / 10)
    return mpmath.fsum(kernel(x, centre, width) for centre in sample) / len(sample)


def kde(method):
    return safenum.accurate(lambda xs: method(jax.scipy.stats.gaussian_kde(xs[:-1]), xs[-1]).sum())


OF_SAMPLES = {
    "sem": (safenum.scipy.stats.sem, sem_by_definition),
    "kde.pdf": (kde(lambda k, x: k.pdf(x)), functools.partial(kde_by_definition, mpmath.npdf)),
    "kde.logpdf": (
        kde(lambda k, x: k.logpdf(x)),
        lambda *xs: mpmath.log(kde_by_definition(mpmath.npdf, *xs)),
    ),
    "kde.integrate_box_1d": (
        kde(lambda k, x: k.integrate_box_1d(x, x + 1)),
        functools.partial(
            kde_by_definition, lambda x, *rest: mpmath.ncdf(x + 1, *rest) - mpmath.ncdf(x, *rest)
        ),
    ),
}


@pytest.mark.parametrize("name", cases(OF_SAMPLES, ["sem"], pytest.mark.exhaustive))
@pytest.mark.parametrize("dtype", ["float32", *slow("float64")])
def test_a_sample_far_from_the_origin(name, dtype, rng):
    function, definition = OF_SAMPLES[name]
    for offset, point in itertools.product((0, np.finfo(dtype).eps ** -0.85), (-4, 4, 7)):
        xs = (offset + np.append(rng.normal(size=9), point)).astype(dtype)
        with standard_promotion():
            value, slopes = jax.value_and_grad(function)(xs)
        with mpmath.workprec(600):
            orders = np.eye(11, 10, -1, int).tolist()
            want = np.array([mpmath.diff(definition, xs.tolist(), k) for k in orders], float)
        assert_within_bound(np.append(value, slopes), want)


@newest
def test_the_options_of_sem(rng):
    xs = rng.normal(size=(3, 5)).astype("float32")
    xs[1, 2], options = np.nan, {"axis": 1, "ddof": 2, "nan_policy": "omit", "keepdims": True}
    with standard_promotion():
        got = safenum.scipy.stats.sem(xs, **options)
    assert_within_bound(got, scipy.stats.sem(xs.astype(float), **options))


@pytest.mark.exhaustive
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("wrap", [lambda f: f, safenum.accurate], ids=["plain", "accurate"])
def test_ranks_and_modes_are_exact(dtype, wrap, rng):
    info, stats = np.finfo(dtype), safenum.scipy.stats
    values = np.array([-np.inf, -info.max, -0.0, 0, info.tiny, 1, 1 + info.eps, np.inf], dtype)
    xs = rng.choice(values, (20, 30))
    with standard_promotion():
        for method in ("average", "min", "max", "dense", "ordinal"):
            got = wrap(functools.partial(stats.rankdata, method=method, axis=1))(xs)
            np.testing.assert_array_equal(got, scipy.stats.rankdata(xs, method, axis=1))
        np.testing.assert_array_equal(wrap(stats.mode)(xs), scipy.stats.mode(xs))
