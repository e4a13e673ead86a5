"""Every record over its whole domain, with its slope in every real argument."""

import re

import ml_dtypes
import numpy as np
import pytest

from safenum import reference
from safenum._arithmetic.special.records import SPECIAL
from safenum.reference._special import FUNCTIONS
from safenum.scipy import special, stats
from safenum.testing import ulp_error, worst_input
from tests.special.domains import SEARCHED
from tests.special.judge import assert_within_bounds, real_arguments
from tests.special.points import points
from tests.support import standard_promotion, x64

NAMES = [name for name in SPECIAL if name in FUNCTIONS]
QUICK = [
    "log_gammaincc",
    "betainc",
    "stdtr",
    "log_kv",
    "polygamma",
    "exprel",
    "lambertw",
    "ellipe",
    "beta.logpdf",
]
SLOW = [
    "gammaincinv",
    "betainccinv",
    "stdtrit",
    "ive",
    "digamma",
    "hyp1f1",
    "hyp2f1",
    "ellipk",
    "t.logpdf",
    "gamma.logsf",
    "binom.logpmf",
    "nbinom.logcdf",
    "poisson.ppf",
]


# These call the formula of another record, which "highest" would compile once more.
SIBLINGS = re.compile(r"(log_)?(gamma|beta)incc.*|chi2\..*|.*\.(p[dm]f|cdf|sf|logcdf|isf)")


def cases():
    for name in NAMES:
        for kind in ("float32", "float64", "highest")[: 2 if SIBLINGS.fullmatch(name) else 3]:
            is_quick = name in QUICK and kind == ("float32", "float64")[QUICK.index(name) % 2]
            is_slow = (name in QUICK + SLOW and kind == "float64") or name in ("stdtr", "log_kv")
            marks = [] if is_quick else pytest.mark.slow if is_slow else pytest.mark.exhaustive
            yield pytest.param(name, kind, marks=marks)


def check(name, kind, count, seed=0):
    """The oracle finds a quantile by many evaluations."""
    is_quantile = name.endswith(("inv", "trit", "ppf", "isf"))
    is_a_count = name.partition(".")[0] in ("poisson", "binom", "nbinom")
    positions = real_arguments(name)
    if is_a_count:  # whose steps have no slope, and whose largest count is an end
        positions = [] if is_quantile else positions[name.startswith("binom") : -1]
    with x64(kind != "float32"):
        dtype = np.float32 if kind == "float32" else np.float64
        xs = points(name, dtype, count // 4 if is_quantile else count, seed)
        assert_within_bounds(name, xs, "highest" if kind == "highest" else "high", positions)


@pytest.mark.parametrize(("name", "kind"), list(cases()))
def test_values_and_slopes(name, kind):
    check(name, kind, 40)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", QUICK + SLOW)
def test_at_ten_times_the_points(name):
    check(name, "float64", 400, seed=1)


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16])
def test_sixteen_bits(dtype):
    rng = np.random.default_rng(0)
    assert_within_bounds("gammaincc", [rng.uniform(0.1, 9, 30).astype(dtype) for _ in range(2)])


HARD = {
    # Both shapes tiny; a tiny shape's larger tail; the pivot of the plateau; ends of the range.
    "betaincinv": [(1e-6, 2e-6, 0.66666), (1e-6, 3.0, 0.9995), (2e-3, 1e9, 0.3), (1e9, 1e9, 1e-99),
                   (7.682876594759195e-4, 7.766452399384185e-4, 0.5008378598677308)],
    "gammainccinv": [(1e-6, 5e-4), (1e-6, 1e-6), (0.002, 0.6), (1e12, 1e-300), (3.0, 1 - 1e-15)],
    "log_gammainc": [(1e12, 1e-300), (1e-6, 1e-300), (1e-6, 0.999), (1e-6, 1.001), (2.0, 650.0)],
    "betainc": [(13.7284, 11.6539, 0.538944), (11.4534, 14.5682, 0.443015), (15.1, 1.19, 0.9357)],
    "stdtr": [(24.0, 1.19), (15856.6, 0.92),
              (13.984041229330373, 0.7577349385889018), (19.657581150239604, 0.7998228076079582)],
    "t.logsf": [(1e305, 0.002, 0, 1), (1e308, 1.0, 0, 1), (0.95, 1e12, 0, 1), (1e-200, 3.0, 0, 1)],
    "binom.logpmf": [(0, 76, 1e-20, 0), (9, 9, 1 - 1e-15, 0), (5e11, 1e12, 0.5, 0)],
    "log_gammaincc": [(1e-6, 1e305), (2.0, 4e307), (5e11, 1e240)],
    "gammaincinv": [(0.02532925019479206, 0.510545227308914), (0.36584158517846416, 0.5)],
    "beta.logpdf": [(1 - 2e-9, 1.0, 1.5e-6, 0, 1), (6e-12, 1.6e-6, 3.79, 0, 1)],
    "log_kv": [(0.05682577562963321, 0.87472761666215), (0.06407882605015963, 0.911882530069525)],
    "gamma.pdf": [(3.8e-220, 0.6, 0, 1), (1e-300, 0.99, 0, 1), (1e-130, 1e-3, 0, 1)],
    "kve": [(0, 1e308), (0.3, 1e300), (7.0, 1e250)],
    "ive": [(0, 1.7e308), (2.5, 1e300)],
    "log_iv": [(0, 1e-9), (1e-6, 1e-3), (1e5, 1e-305), (-0.5, 1e-100), (-3, 0.1), (-1.5, 40.0),
               (1e-3, 2.3e-308)],
    "hyp2f1": [(1, 2, 1.5, -1.3), (50, 1, 1, -1e5), (1, 1, 2, 1 - 1e-15), (3.3, 9.1, 0.3, -100),
               (2.75, 1, -36.75, 0.506), (28, 7.2, -35.5, -2.96), (2, 47.28, -0.815, 0.239),
               (3.3, 9.1, 0.3, -1e9), (24.65, -17.15, 15.65, 0.99998), (8.45, 18.95, -2.55, -692.5),
               (-8.2767, -6.1745, -45.75, -7.7e11), (49.135, -32.133, -46.588, 0.39546),
               (-23.44, -27.43, -49.62, 0.9935), (-30.447, -31.3018, -48.8703, 0.9731),
               (-32.5, -4.259542000922334, -39.299953633583385, 0.9999999999999979),
               (-12.149999999999999, -9.149999999999999, -24.15, 0.9990761657931672)],
    "hyp1f1": [(2.5, 0.6, -50), (-50, 0.5, 400), (1e-30, 2, 300), (1, -43.6, -56.5), (3, 2, -600),
               (8.65, -1.35, -859.5), (21.15, 9.15, -171.4), (35.65, 24.65, -1.6e7)],
}  # fmt: skip


@pytest.mark.slow
@pytest.mark.parametrize("name", HARD)
def test_hard_points(name):
    with x64(True):
        positions = [2] if name.startswith("binom") else None
        assert_within_bounds(name, list(np.array(HARD[name], float).T), positions=positions)


BEFORE_A_POLE = {
    "hyp1f1": [(-50, -50, -5.788), (-45, -47, -14.11), (-3, -5, 2)],
    "hyp2f1": [(-49, -6.42, -49, -0.49), (-47, -8.5, -47, -2.85)],
}


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", BEFORE_A_POLE)
def test_a_series_that_ends_just_before_a_pole(name, x64_on):
    rows = BEFORE_A_POLE[name]
    assert_within_bounds(name, list(np.array(rows, float).T), positions=[len(rows[0]) - 1])


@pytest.mark.slow
def test_a_quantile_beside_a_binomials_last_count():
    """The tail changes by a factor of e within one count, which is far below a count's ulp."""
    rows = [(1.2382196e-38, 7.131966e8, 0.99999976, 0), (6e-8, 1.0207227e8, 0.9999997, 0)]
    rows += [(2.267754e-15, 78096480, 0.9999994, 0), (6.097754e-26, 340032096, 0.9999995, 0)]
    for row in np.float32(rows):  # alone, since a search goes on while any of its elements does
        assert ulp_error(stats.binom.isf(*row), reference.special("binom.isf", *row)) <= 0.5, row


@pytest.mark.slow
def test_a_quantile_of_tiny_shapes_that_is_searched_alone(x64_on):
    row = 6.858255613615717e-4, 7.507507067809552e-4, 0.5208529836368817
    assert_within_bounds("betaincinv", list(np.array([row]).T), positions=[])


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", SEARCHED)
def test_a_search_finds_no_error_beyond_the_bound(name):
    fun, bounds = SEARCHED[name]
    with standard_promotion():
        assert (worst := worst_input(fun, *bounds)).ulp <= 1, worst


@pytest.mark.parametrize(
    "name",
    [
        pytest.param("hyp1f1", marks=pytest.mark.slow),
        pytest.param("hyp2f1", marks=pytest.mark.exhaustive),
    ],
)
def test_without_the_shortcut(name, monkeypatch):
    """As on a GPU. There is no NaN for a negative c or beside a polynomial, and the two agree."""
    rng, n = np.random.default_rng(0), 1500
    parameters = np.round(rng.uniform(-25, 25, (int(name[3]) + 1, 2 * n)), 1) + 0.05
    parameters[0, :n] = parameters[-1, :n] + rng.integers(-3, 20, n)
    parameters[-1, n:] = rng.uniform(-50, -25, n)
    x = 1 - 10 ** rng.uniform(-4, 4, 2 * n)
    with x64(True):
        both = getattr(special, name)(*parameters, x)
        monkeypatch.setitem(SPECIAL, name, SPECIAL[name]._replace(shortcut=None))
        alone = getattr(special, name)(*parameters, x[None])[0]  # a new shape compiles anew
    assert not np.isnan(alone).any()
    np.testing.assert_allclose(both, alone, 32 * 2.0**-52, 2.0**-1000)
