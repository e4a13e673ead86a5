"""What `worst_input` finds, what it reports, and what it refuses."""

import itertools
from functools import partial

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import optax
import pytest
from jax import lax

import safenum
from safenum.testing import _search, _worst_input, in_mpmath, ulp_error, worst_input
from tests.oracle.narrow_faults import FAULTS, JAX, MPMATH, rough
from tests.support import x64

ALL = (-np.inf, np.inf)


def known_worst(name, dtype):
    """At the given input or a neighbour, by mpmath alone."""
    formula, _, point = FAULTS[name]
    around = [x + np.spacing(x) * np.array([-1, 0, 1], dtype) for x in np.array(point, dtype)]
    points = np.array(list(itertools.product(*around)))
    with x64(dtype == np.float64), mpmath.workprec(500):
        actual = jax.jit(jax.vmap(partial(formula, JAX)))(*points.T)
        exact = [formula(MPMATH, *map(mpmath.mpf, row)) for row in points.tolist()]
    return max(error for error, y in zip(ulp_error(actual, exact), exact, strict=True) if y)


def found(name, dtype):
    formula, bounds, _ = FAULTS[name]
    return worst_input(partial(formula, JAX), *bounds, dtype=dtype).ulp


def at_random(rounds, measure, box, _landmarks, rng):
    """In the place of the search: points that are uniform in value, or over the binades."""
    shape, best = (_search.BATCH, len(box.low)), []
    for i in range(rounds):
        points = box.floats(rng.integers(box.low, box.high, shape, endpoint=True))
        if i % 2:
            points = rng.uniform(box.floats(box.low), box.floats(box.high), shape).astype(box.dtype)
        scores = measure(points).score
        best.append((scores.max(), points[scores.argmax()]))
    return np.array([point for _, point in sorted(best, key=lambda pair: -pair[0])[:32]])


@pytest.mark.exhaustive
@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_it_finds_nine_in_ten_narrow_faults_and_random_points_do_not(kind, monkeypatch):
    known, calls = {name: known_worst(name, kind) for name in FAULTS}, []
    assert len(known) >= 40
    assert [name for name in known if known[name] < 1000] == []  # or rounding would pass

    def counted(measure, *rest):
        calls.clear()
        return _search.search(lambda points: calls.append(1) or measure(points), *rest)

    def missed(search):
        monkeypatch.setattr(_worst_input, "search", search)
        return [name for name in FAULTS if found(name, kind) < known[name] / 100]

    ours = missed(counted)
    by_chance = missed(partial(at_random, len(calls)))
    print(f"Of {len(known)}, missed {ours}; at random, {len(by_chance)}: {by_chance}")
    assert len(ours) <= len(known) / 10
    assert len(by_chance) >= len(ours) + len(known) / 4


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("on an exp", np.float32),
        pytest.param("omega", np.float64, marks=pytest.mark.slow),
        pytest.param("determinant", np.float64, marks=pytest.mark.slow),
        pytest.param("in a square", np.float32, marks=pytest.mark.slow),
    ],
)
def test_it_finds_a_narrow_fault(name, kind):
    assert found(name, kind) >= known_worst(name, kind) / 100


def test_the_report_is_true_and_seeded():
    worst = worst_input(optax.log_cosh, (-50, 50))
    (x,) = worst.args
    with mpmath.workprec(400):
        exact = mpmath.log(mpmath.cosh(float(x)))
    assert (x.dtype, worst.actual) == (np.float32, jax.jit(optax.log_cosh)(x))
    assert worst.ulp == ulp_error(worst.actual, worst.exact) > 1e6
    assert abs(worst.exact - exact) < 1e-16  # the formula's log(2) is a float64
    assert all(str(part) in repr(worst) for part in (x, worst.actual, mpmath.nstr(worst.exact, 20)))
    assert worst_input(optax.log_cosh, (-50, 50)).args == worst.args


SOUND = {
    "a quotient": (lambda x, y: x / y, [(-1e9, 1e9), (1, 1e9)], {}),
    "a root, with NaNs": (jnp.sqrt, [ALL], {}),
    "overflow and underflow": (lambda x: x * x, [ALL], {}),
    "a pole at -0": (lambda x: 1 / -x, [(-1, 1)], {}),
    "float64": (lambda x, y: x * y, [ALL, ALL], {"dtype": np.float64}),
    "float64 cancels in `exact`": (lambda x: x / 3, [ALL], {"exact": lambda x: (1 + x / 3) - 1}),
    "`exact` has a hole": (lambda x: x / 3, [(-9, 9)], {"exact": lambda x: x * x / (3 * x)}),
}


@pytest.mark.one_in(3)
@pytest.mark.parametrize("name", SOUND)
def test_it_reports_no_more_than_a_sound_function_has(name):
    """Each is one rounded operation, or XLA's product with a rounded 1 / 3."""
    fun, bounds, options = SOUND[name]
    assert 0.49 < worst_input(fun, *bounds, **options).ulp <= (1 if "exact" in options else 0.5)


def test_one_16_bit_argument_is_tried_in_full():
    def fun(x):
        return jnp.where(lax.bitcast_convert_type(x, np.int16) * 77 == 77 * 321, 2 * x, x)

    worst = worst_input(fun, ALL, dtype=np.float16, exact=lambda x: x)
    assert (worst.args[0].view(np.int16), worst.ulp) == (321, 321)  # a subnormal


@pytest.mark.one_in(3)
@pytest.mark.parametrize(
    ("fun", "kind"),
    [
        (lambda x: jnp.log1p(jnp.exp(x)), np.float32),
        (lambda x: jnp.log1p(jnp.exp(x)), np.float64),  # where the wide run overflows too
        (lambda x: jnp.exp(x) / (1 + jnp.exp(x)), jnp.bfloat16),
    ],
)
def test_a_needless_inf_or_nan_is_infinitely_wrong(fun, kind):
    worst = worst_input(fun, (0, 1000), dtype=kind)
    assert worst.ulp == np.inf
    assert not np.isfinite(worst.actual)


@pytest.mark.slow
def test_an_underflow_on_the_way_is_an_error():
    assert worst_input(lambda x: jnp.sqrt(x * x + x * x), (0, 1)).ulp > 1e6


@pytest.mark.slow
def test_a_constant_in_a_branch_of_cond_is_tried():
    def fun(x):
        return lax.cond(x > 0, lambda: jnp.where(x == 1234.5677490234375, rough(x), x), lambda: x)

    assert worst_input(fun, (-1e30, 1e30), exact=lambda x: x).args == (1234.5677490234375,)


@pytest.mark.slow
def test_results_are_any_pytrees():
    def fun(x, y):
        slopes = jax.grad(lambda x, y: jnp.sin(x) * y - x, (0, 1))(x, y)
        return {"slopes": slopes, "rest": [lax.complex(x, y), jnp.stack([x, y])]}

    worst = worst_input(fun, (0.1, 1), (1, 9))
    errors = ulp_error(worst.actual, in_mpmath(fun)(*worst.args))
    assert worst.ulp == errors["slopes"][0] > 1e6


@pytest.mark.slow
def test_a_fault_of_batches_alone_is_called_so():
    fun = jax.custom_batching.custom_vmap(lambda x: x)
    fun.def_vmap(lambda _, is_batched, x: (x * 1.001, True))
    worst = worst_input(fun, (1, 2), exact=lambda x: x)
    assert worst.ulp > 1e3
    assert "under vmap" in repr(worst)


@pytest.mark.slow
def test_an_exponent_beyond_all_formats_is_no_obstacle():
    assert worst_input(safenum.accurate(lambda x: jnp.exp(-jnp.exp(x))), ALL).ulp < 0.51


def test_mistakes_are_explained():
    for error, message, fun, bounds, options in [
        (TypeError, "must be JAX functions", 1.0, [(0, 1)], {}),
        (TypeError, r"one \(low, high\) for each", jnp.sin, [], {}),
        (TypeError, r"one \(low, high\) for each", jnp.sin, [0, 1], {}),
        (TypeError, "1 bounds do not fit fun.*'y'", lambda x, y: x, [(0, 1)], {}),
        (TypeError, "real float.*int32", jnp.sin, [(0, 1)], {"dtype": np.int32}),
        (TypeError, "must return floats", jnp.isnan, [(0, 1)], {}),
        (ValueError, "argument 1 has no float32", jnp.add, [(0, 1), (1, 0)], {}),
        (ValueError, "argument 0 has no float32", jnp.sin, [(0.1, 0.1)], {}),
        (ValueError, "argument 0 has no float32", jnp.sin, [(0, np.nan)], {}),
        (ValueError, "argument 0 has no float16", jnp.sin, [(1e5, 1e6)], {"dtype": "float16"}),
        (ValueError, "returns shapes", jnp.sin, [(0, 1)], {"exact": lambda x: (x, x)}),
        (ValueError, "NaN at every point", jnp.log, [(-2, -1)], {"dtype": "float16"}),
        (NotImplementedError, "nextafter", lambda x: lax.nextafter(x, x), [ALL], {"dtype": "f2"}),
    ]:
        with pytest.raises(error, match=message):
            worst_input(fun, *bounds, **options)
