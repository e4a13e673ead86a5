"""Every elementwise rule for pairs: its bits, and what it does at special and extreme values."""

import itertools
from functools import partial

import jax
import jax.numpy as jnp
import jax.scipy.special
import mpmath
import numpy as np
import pytest
from jax import lax

from safenum import accurate
from safenum._arithmetic.formulas import complex as complex_formulas
from safenum._arithmetic.functions.records import FUNCTIONS
from safenum._arithmetic.pairs.elementwise import ELEMENTWISE_RULES
from safenum.testing import in_mpmath
from tests.programs.words import BITS, assert_bits, bits, bits_of, in_two_words, pairs_of, two_words
from tests.support import assert_same, slow

each_word = pytest.mark.parametrize("word", ["float64", *slow("float32")])
float32_weekly = pytest.mark.parametrize(
    "word", ["float64", pytest.param("float32", marks=pytest.mark.exhaustive)]
)

ANY = [(-6, 6)]
DOMAINS = {
    **dict.fromkeys(["neg", "abs", "sign", "floor", "ceil", "square", "one_minus_square"], ANY),
    **dict.fromkeys(["add", "sub", "mul", "div", "max", "min", "rem"], ANY * 2),
    **dict.fromkeys(["fma", "fmuladd", "clamp"], ANY * 3),
    "sqrt": [(0, 30)],
    **{name: record.domain for name, record in FUNCTIONS.items()},
}
REAL = {name: getattr(lax, name) for name in DOMAINS if hasattr(lax, name)}
for power in (-3, 0, 1, 7):
    DOMAINS[f"power {power}"], REAL[f"power {power}"] = ANY, partial(lax.integer_pow, y=power)
for method in lax.RoundingMethod:
    DOMAINS[method.name], REAL[method.name] = ANY, partial(lax.round, rounding_method=method)
COMPLEX = [n for n in REAL if n in complex_formulas.FUNCTIONS or n.startswith(("mul", "power"))]


def groups(names, size):
    names = list(names)
    return [pytest.param(names[i : i + size], id=names[i]) for i in range(0, len(names), size)]


def of_sums(fun):
    return lambda *pairs: fun(*(hi + lo for hi, lo in pairs))


def test_each_function_is_in_these_tests():
    tested_below = {"real", "imag", "conj", "complex", "select_n", "is_finite", "integer_pow"}
    tested_below |= {"add_any", "eq", "ne", "lt", "le", "gt", "ge", "eq_to", "lt_to", "le_to"}
    names = {*ELEMENTWISE_RULES, *FUNCTIONS, "rem", *complex_formulas.FUNCTIONS}
    assert names - tested_below <= set(DOMAINS)


@pytest.mark.one_in(8)
@pytest.mark.parametrize("names", groups(REAL, 8))
@each_word
def test_real_functions_of_two_words(names, word, rng):
    operands = {
        name: [two_words(rng.uniform(*span, 60).astype(word), rng) for span in DOMAINS[name]]
        for name in names
    }
    with pairs_of(word):
        assert_bits(bits_of({name: of_sums(REAL[name]) for name in names}, operands), BITS[word])


SPELLINGS = {
    f"{module.__name__}.{name}": (name, getattr(module, name))
    for module in (lax, jnp, jax.scipy.special)
    for name in FUNCTIONS
    if hasattr(module, name) and (module is lax or FUNCTIONS[name].derivative_factor)
    if name != "digamma"  # whose derivative is a special function, with a bound of its own
}


def derivative_in_mpmath(name, order, xs):
    """From values alone. `in_mpmath` of a gradient would share the constants of JAX's rule."""
    fun, step = in_mpmath(REAL[name], prec=600), 2.0**-100

    def shifted(k):
        return in_mpmath(lambda x, *rest: REAL[name](x + k * step, *rest), prec=600)(*xs)

    with mpmath.workprec(600):
        if order == 1:
            return (shifted(1) - shifted(-1)) / (2 * step)
        return (shifted(1) - 2 * fun(*xs) + shifted(-1)) / step**2


@pytest.mark.one_in(12)
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_derivatives_keep_their_bits(spelling, rng):
    name, fun = SPELLINGS[spelling]
    xs = [rng.uniform(*span, 12) for span in DOMAINS[name]]

    def slope(f):
        return lambda *xs: jax.grad(lambda *xs: f(*xs).sum())(*xs)

    orders = {1: slope(fun)} | ({} if name == "lgamma" else {2: slope(slope(fun))})
    with pairs_of("float64"):
        his, los = jax.jit(in_two_words(lambda *xs: {k: f(*xs) for k, f in orders.items()}))(*xs)
        exact = {k: derivative_in_mpmath(name, k, xs) for k in orders}
        assert_bits({k: bits(his[k], los[k], exact[k]) for k in orders}, BITS["float64"])
        if FUNCTIONS[name].derivative_factor:  # with `grad` outside, a cancellation shows the bits
            rough = exact[1].astype(float)
            rest = slope(accurate(lambda x, *others: fun(x, *others) - rough * x))(*xs)
            assert bits(rough, rest, exact[1]) >= BITS["float64"]


def test_the_callers_own_constants_stay_doubles():
    def slope(x):
        return jax.grad(lambda x: jnp.cbrt(x) + x * (1 / 3))(x) - jax.grad(jnp.cbrt)(x) - 1 / 3

    with pairs_of("float64"):
        assert abs(accurate(slope)(np.float64(1.7))) < 2.0**-100


@pytest.mark.slow
@each_word
def test_atan2_of_huge_operands(word, rng):
    xs = list((np.finfo(word).max * rng.uniform(0.3, 0.9, (2, 20))).astype(word))
    with pairs_of(word):
        assert_bits(bits_of({"all": jnp.arctan2}, {"all": xs}), BITS[word])


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", [name for name in REAL if len(DOMAINS[name]) == 1])
@each_word
def test_each_binade_of_a_function(name, word, rng):
    """Normwise, the large results would hide the others."""
    (low, high), info = DOMAINS[name][0], np.finfo(word)
    exponents = [*range(info.minexp // 3, -6, -info.minexp // 24), *range(-6, info.nmant - 4)]
    xs = []
    for exponent, sign in itertools.product(exponents, (1, -1) if low < 0 else (1,)):
        is_steep = exponent > 8 and name.startswith(("exp", "sinh", "cosh", "erf", "logi", "tanh"))
        if not is_steep and (high > 1 or exponent < 0) and (low < 1 or exponent >= 0):
            xs.append(sign * 2.0**exponent * rng.uniform(1, 2, 12))
    with pairs_of(word, stores=False):
        his, los = jax.jit(in_two_words(REAL[name]))(xs := np.array(xs, word))
    found = {
        float(x[0]): bits(hi, lo, exact)
        for x, hi, lo, exact in zip(xs, his, los, in_mpmath(REAL[name])(xs), strict=True)
        if all(y == 0 or info.tiny / info.eps**2 < abs(y) < info.max for y in exact)
    }
    assert found
    assert_bits(found, BITS[word])


@pytest.mark.slow
@pytest.mark.parametrize("names", groups(COMPLEX, 8))
@float32_weekly
def test_complex_functions(names, word, rng):
    def draw():
        z = rng.uniform(-2, 2, 40) + 1j * rng.uniform(-2, 2, 40)
        return two_words(z.astype(np.result_type(word, 1j)), rng)

    operands = {name: [draw() for _ in DOMAINS[name]] for name in names}
    with pairs_of(word):
        assert_bits(bits_of({name: of_sums(REAL[name]) for name in names}, operands), BITS[word])


def edges(word):
    info = np.finfo(word)
    sizes = [0, 1, 2, 0.5, 2.5, 3, 100, 1000, np.inf, 1 / info.eps**2, info.max, info.max / 3]
    sizes += [info.tiny * f for f in (1, 2.7, 1.1e3, 1.3e6, 1.7e9)] + [np.sqrt(info.max) * 1.7]
    sizes += [
        np.sqrt(info.tiny) * 1.3,
        np.log(info.max) - 0.1,
        np.log(info.max) + 0.3,
        0.37 / info.eps,
    ]
    return np.array([*sizes, *np.negative(sizes), np.nan], word)


@pytest.mark.slow
@pytest.mark.parametrize("names", groups((n for n in REAL if len(DOMAINS[n]) < 3), 12))
@float32_weekly
def test_special_values_are_plain_and_extreme_ones_no_worse(names, word):
    info, x = np.finfo(word), edges(word)
    grids = {1: [x], 2: [y.ravel() for y in np.meshgrid(x, x)]}
    operands = {name: grids[len(DOMAINS[name])] for name in names}

    def run(operands):
        return {name: REAL[name](*xs) for name, xs in operands.items()}

    with pairs_of(word):
        ours, plain = jax.jit(in_two_words(run))(operands)[0], jax.jit(run)(operands)
    faults = []
    for name in names:
        got, usual = np.asarray(ours[name]), np.asarray(plain[name])
        is_same = ((got == usual) & (np.signbit(got) == np.signbit(usual))) | np.isnan(
            got + usual
        ) & (np.isnan(got) == np.isnan(usual))
        for i in np.flatnonzero(~is_same):
            xs = [y[i] for y in operands[name]]
            exact = in_mpmath(REAL[name], prec=1200)(*xs)[()]
            errors = [abs(mpmath.mpf(float(y)) - exact) for y in (got[i], usual[i])]
            is_no_worse = errors[0] <= max(errors[1], abs(exact) * 0.501 * float(info.eps))
            if not is_no_worse or got[i] == usual[i]:
                faults.append((name, *map(float, xs), float(got[i]), float(usual[i])))
    assert not faults


@each_word
def test_comparisons_rounding_and_casts_see_the_low_word(word):
    tiny = float(np.finfo(word).eps) ** 1.5
    wholes = [0, 1, 0.5, 1.5, 2.5, 2**31, 2**24, 2**53, 2**63, 2**64, 1e30]
    hi, lo = np.meshgrid([*wholes, *np.negative(wholes)], [0, tiny, -tiny])
    hi, lo = hi.ravel().astype(word), (lo * np.maximum(abs(hi), 1) * 77).ravel().astype(word)
    integers = ["int32", "uint32", "int16", "bool"] + ["int64", "uint64"] * (word == "float64")
    roundings = [lax.floor, lax.ceil, *(REAL[method.name] for method in lax.RoundingMethod)]

    def run(hi, lo):
        x = hi + lo
        tests = [test(x, hi) for test in (lax.eq, lax.ne, lax.lt, lax.le, lax.gt, lax.ge)]
        return [
            [*tests, jnp.isfinite(x), jnp.searchsorted(jnp.sort(hi), x), jnp.argsort(x)],
            [x.astype(dtype) for dtype in integers],
            [y - jnp.trunc(hi) for y in (jnp.maximum(x, hi), *(f(x) for f in roundings))],
        ]

    with pairs_of(word):
        assert_bits(bits_of({"all": run}, {"all": (hi, lo)}), np.inf)


@each_word
def test_a_narrower_result_is_rounded_once(word):
    """Its high word alone would be a tie."""
    tie, tiny = np.array([1 + 2.0**-8, 1 + 3 * 2.0**-8], word), np.array([1, -1], word) * 2.0**-70
    with pairs_of(word):
        y = in_two_words(lambda x, dx: (x + dx).astype("bfloat16"))(tie, tiny)[0]
    assert_same(y, np.full(2, 1 + 2.0**-7, "bfloat16"))


CANCELLED = {
    "polynomial": (lambda x: jnp.polyval(np.poly([1.0] * 6), x), 1 + 1e-4 * np.arange(1, 9)),
    "fft": (lambda x: jnp.fft.irfft(x, 16), np.fft.rfft(np.eye(16))),
    "floor": (lambda x: jnp.floor(1 - x) / jnp.exp(x + 3 / 7), np.array([1e-20])),
}


@pytest.mark.parametrize("name", CANCELLED)
def test_a_result_that_has_cancelled_is_normalised_before_its_next_use(name):
    fun, x = CANCELLED[name]
    with pairs_of("float64"):
        size, square = accurate(lambda x: (2 * abs(fun(x)), fun(x) ** 2))(x)
        y = np.asarray(accurate(fun)(x))
    np.testing.assert_array_equal(size, 2 * abs(y))
    np.testing.assert_allclose(square, y * y, 2.0**-51)
    assert name != "floor" or not y.any()
