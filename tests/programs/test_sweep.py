"""Every public function of JAX that takes floats, and its gradient, under `accurate`.

Dozens of functions share one compiled program. Only a batch that raises or warns is taken apart.
"""

import re
import warnings
from functools import partial
from itertools import groupby
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from safenum import accurate, diagnose, reproducible
from safenum.testing import in_mpmath
from tests.contract import ROWS
from tests.programs.jax_calls import (
    EXCEPTIONS,
    FUNCTIONS,
    NEED_TRUE_DOUBLES,
    NOT_ON_THE_CPU,
    TAKE_NO_FLOATS,
    WITHOUT_RULES,
    call_of,
)
from tests.programs.swept import EXCEPTED, SWEPT, calls_of, representatives, together, with_gradient
from tests.programs.twins import in_float64
from tests.programs.words import BITS, bits, is_float, pairs_of
from tests.support import JAX_VERSION, ON_CPU, standard_promotion

pytestmark = pytest.mark.skipif(
    JAX_VERSION < (0, 12) or not ON_CPU, reason="the calls are for the newest JAX, on the CPU"
)

SAMPLERS = [name for name in SWEPT if name.startswith("random.")]
OTHERS = [name for name in SWEPT if name not in SAMPLERS]
# Long series and rejection loops. They would treble the sweep's cost, so they are run weekly.
COSTLY = re.compile(
    r"special\.(bernoulli|betainc.*|exp[1in]|gammainc.*|hyp.*|iv|[jky]n|sph_harm_y|zeta)$"
    r"|stats\.((beta|chi2|gamma|poisson)\.(log)?(cdf|sf)|poisson.entropy|truncnorm.*)$"
    r"|random\.(ball|beta|binomial|chisquare|dirichlet|f|gener.*|loggamma|multinomial|t)$"
)
QUICKLY = {"xla_backend_optimization_level": 0}
FREE_SIGNS = re.compile(r"\.(eigh|svd|eigh_tridiagonal)$")
NOT_REPRODUCIBLE = [*WITHOUT_RULES, "tridiagonal_solve", "rng_uniform", "rng_bit_generator"]
NOT_REPRODUCIBLE += ["random_gamma", "random_poisson", "scaled_dot"]
SHARES = 12
OUT_OF_DOMAIN = "its x64 value is not finite, so the call needs other operands"


@pytest.fixture(autouse=True)
def _as_users_write():
    with standard_promotion():
        yield


def parts(names, size):
    """Each is of one module: `nn.scaled_matmul` cannot share a program with `lax`'s collectives."""
    modules = [list(group) for _, group in groupby(names, lambda name: name.split(".")[0])]
    return [module[i : i + size] for module in modules for i in range(0, len(module), size)]


def batches(names, size=48, mark=pytest.mark.exhaustive):
    return [pytest.param(part, id=f"from {part[0]}", marks=mark) for part in parts(names, size)]


def in_shares(test):
    """The representatives are known only once all are traced, so a case is a share of them."""
    return pytest.mark.exhaustive(pytest.mark.parametrize("share", range(SHARES))(test))


def float_of(share):
    """The shares take turns, since tests/conformance has each operation in each type."""
    return ("float32", "float64")[share % 2]


def share_of(names, share):
    cheap = [name for name in names if not COSTLY.search(name)]
    return np.array_split(representatives(cheap), SHARES)[share].tolist()


def by_cost(names):
    """CI runs every third of the cheap functions."""
    costly = list(filter(COSTLY.search, names))
    cheap = [name for name in names if name not in costly]
    others = [name for i, name in enumerate(cheap) if i % 3]
    return batches(cheap[::3], 48, pytest.mark.slow) + batches(others) + batches(costly, 9)


def excess(actual, exact):
    """What is wrong, unless it is as near as `exact` rounded: within 1 roundoff, normwise."""
    if [x.shape for x in actual] != [x.shape for x in exact]:
        return "other shapes"
    if not actual or not jnp.issubdtype(actual[0].dtype, jnp.inexact):
        return None if all(map(np.array_equal, actual, exact)) else "other integers"
    rounded = [want.astype(got.dtype) for got, want in zip(actual, exact, strict=True)]
    got, best, want = (
        np.concatenate([np.ravel(x).astype(complex) for x in side])
        for side in (actual, rounded, exact)
    )
    finite, roundoff = np.isfinite(best), float(jnp.finfo(actual[0].dtype).eps) / 2
    if not np.array_equal(got[~finite], best[~finite], equal_nan=True):
        return "other infinities or NaNs"
    error, least, size = (np.linalg.norm(x - want[finite]) for x in (got[finite], best[finite], 0))
    # Float32 arithmetic is often within 1 roundoff too, but seldom as near as the rounding.
    if not error <= min(roundoff * size, least + roundoff * size / 100):
        return f"off by {error:.3g}, where a roundoff is {roundoff * size:.3g}"
    return None


def inside(fun):
    return jax.jit(accurate(with_gradient(fun)), compiler_options=QUICKLY)


def outside(fun):
    return jax.jit(with_gradient(accurate(fun)))


def drawn(fun):
    """With the compiler's usual options, since they decide the last bit of a normal draw."""
    return lambda operands: (accurate(fun)(operands), None)


def in_x64(fun, operands):
    return in_float64(jax.jit(with_gradient(fun), compiler_options=QUICKLY), operands)


def as_written(fun, operands):
    """A draw's gradient is partly ordinary arithmetic, so only the values have an oracle."""
    return jax.tree.map(np.asarray, jax.jit(fun)(operands)), None


def faults(calls, order=inside, oracle=in_x64):
    """What is wrong with each function that differs from the oracle, raises or warns."""
    operands = {name: x for name, (_, x) in calls.items()}
    try:
        fun = together(calls)
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "safenum")
            warnings.filterwarnings("error", category=RuntimeWarning)
            values, gradients = jax.tree.map(np.asarray, order(fun)(operands))
        exact_values, exact_gradients = oracle(fun, operands)
    except Exception as error:
        items, found = list(calls.items()), {}
        for half in (items[::2], items[1::2]) if len(items) > 1 else ():
            found |= faults(dict(half), order, oracle)
        return found or {" ".join(calls): f"{error!r:.400}"}
    found = {}
    for name in calls:
        pairs = zip(values[name], exact_values[name], strict=True)
        if oracle is in_x64 and not all(np.isfinite(y).all() for y in exact_values[name]):
            found[name] = OUT_OF_DOMAIN
        elif fault := next(filter(None, (excess([y], [exact]) for y, exact in pairs)), None):
            found[name] = f"value: {fault}"
        elif exact_gradients and (fault := excess(gradients[name], exact_gradients[name])):
            found[name] = f"gradient: {fault}"
    return found


def assert_none(found):
    assert not found, "\n".join(f"{name}: {fault}" for name, fault in found.items())


@pytest.mark.parametrize("names", by_cost(OTHERS))
def test_each_function_and_its_gradient_are_those_of_x64(names):
    found = faults(calls_of(names))  # a new name that needs a call is left to the weekly run
    assert_none({name: fault for name, fault in found.items() if fault != OUT_OF_DOMAIN})


@in_shares
def test_so_is_a_gradient_that_is_taken_outside(share):
    for names in parts(share_of(OTHERS, share), 24):
        assert_none(faults(calls_of(names), outside))


def crashes(calls, dtype):
    """What `diagnose` raises or warns of, for each function with its gradient."""
    operands = {name: [x.astype(dtype) for x in xs] for name, (_, xs) in calls.items()}
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "safenum")
            warnings.filterwarnings("error", category=RuntimeWarning)
            report = diagnose(with_gradient(together(calls)))(operands)
        assert "fault of diagnose" not in str(report)
    except Exception as error:
        items, found = list(calls.items()), {}
        for half in (items[::2], items[1::2]) if len(items) > 1 else ():
            found |= crashes(dict(half), dtype)
        return found or {" ".join(calls): f"{error!r:.400}"}
    return {}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@in_shares
def test_diagnose_runs_each_operation_and_its_gradient(share, dtype):
    served = [name for name in SWEPT + EXCEPTED if name != "lax.rng_uniform"]
    for names in parts(share_of(served, share), 12):
        assert_none(crashes(calls_of(names), dtype))


@pytest.mark.slow
def test_diagnose_runs_an_operation_whose_body_has_no_rule(x64_on):
    assert_none(crashes(calls_of(["nn.scaled_matmul"]), "float64"))


def not_reproduced(calls, dtype, *, compiled=True):
    """What is wrong with each function whose bits follow the compiler, or are far from JAX's.

    The bound of each operation in it is the subject of tests/conformance.
    """
    found = {}
    for name, (fun, operands) in calls.items():
        if FREE_SIGNS.search(name):
            fun = partial(lambda f, *xs: jax.tree.map(jnp.square, f(*xs)), fun)
        operands = {name: [x.astype(dtype) for x in operands]}
        both = with_gradient(together({name: (fun, operands[name])}))
        try:
            if not compiled:
                jax.eval_shape(reproducible(both), operands)
                continue
            ours = jax.jit(reproducible(both), compiler_options=QUICKLY)(operands)
        except Exception as error:
            refusals = f"bits of ({'|'.join(NOT_REPRODUCIBLE)}) at|product of three or more"
            if not re.search(refusals, str(error)):
                found[name] = f"{error!r:.400}"
            continue
        folded = jax.jit(reproducible(partial(both, operands)))()  # and optimised
        plain = jax.jit(both, compiler_options=QUICKLY)(operands)
        leaves = zip(*map(jax.tree.leaves, (ours, folded, plain)), strict=True)
        for i, (got, again, want) in enumerate(leaves):
            if got.dtype == jax.dtypes.float0:
                continue
            if np.asarray(got).tobytes() != np.asarray(again).tobytes():
                found[name] = "its bits depend on how it is compiled"
            eps = jnp.finfo(got.dtype if is_float(got) else dtype).eps
            got, want = (np.asarray(y).astype(complex) for y in (got, want))
            size = 1 + np.max(abs(want), initial=0, where=np.isfinite(want))
            if not np.allclose(got, want, 0, 2**8 * float(eps) * size, equal_nan=True):
                exact = np.asarray(jax.tree.leaves(accurate(both)(operands))[i])
                if not abs(got - exact).max() <= abs(want - exact).max():
                    found[name] = "it is far from JAX's, and further from the exact result"
    return found


@in_shares
def test_reproducible_has_the_same_bits_for_each_operation_and_its_gradient(share):
    assert_none(not_reproduced(calls_of(share_of(SWEPT + EXCEPTED, share)), float_of(share)))


@pytest.mark.parametrize("names", batches(SWEPT + EXCEPTED, 96))
def test_reproducible_serves_or_refuses_each_function_and_its_gradient(names):
    assert_none(not_reproduced(calls_of(names), "float32", compiled=False))


def in_pairs(calls, word):
    """What is wrong with each function that raises, warns or is not `in_mpmath`'s rounded."""
    found, in_one_word = {}, WITHOUT_RULES + (NEED_TRUE_DOUBLES if word == "float32" else [])
    for name, (fun, operands) in calls.items():
        operands = {name: [x.astype(word) for x in operands]}
        if FREE_SIGNS.search(name):
            fun = partial(lambda f, *xs: jax.tree.map(jnp.square, f(*xs)), fun)
        with warnings.catch_warnings(record=True) as caught, pairs_of(word):
            jax.clear_caches()  # or a table that was traced before would come in float32
            warnings.simplefilter("always")
            both = with_gradient(together({name: (fun, operands[name])}))
            try:
                lowered = jax.jit(accurate(both)).lower(operands)
                got = jax.tree.map(np.asarray, lowered.compile(QUICKLY)(operands))
            except Exception as error:
                found[name] = f"{error!r:.400}"
                continue
            plain = jax.jit(both, compiler_options=QUICKLY)(operands) if caught else None
        messages = [str(w.message) for w in caught if str(w.message).startswith("safenum")]
        if word == "float32" and "f64>" in lowered.as_text():
            found[name] = "it holds float64"
        elif unexpected := [m for m in messages if m.split()[1] not in in_one_word]:
            found[name] = unexpected[0]
        elif fault := far_from_exact(both, operands, got, plain if messages else None):
            found[name] = fault
    return found


def far_from_exact(fun, operands, got, plain):
    """Within 1 roundoff of mpmath. Without a rule or an oracle, near the plain result."""
    try:
        exact, slack = (in_mpmath(fun)(operands), 1) if plain is None else (plain, 2**10)
    except NotImplementedError:
        exact, slack = in_x64(lambda x: fun(x)[0], operands), 2**10
    for part, ours, theirs in zip(("value", "gradient"), got, exact, strict=True):
        pairs = zip(*map(jax.tree.leaves, (ours, theirs)), strict=True)
        pairs = [(y, np.asarray(z)) for y, z in pairs if y.dtype != jax.dtypes.float0]
        ours, theirs = [y for y, _ in pairs], [z for _, z in pairs]
        found = bits(ours, list(map(np.zeros_like, ours)), theirs)
        floats = [jnp.finfo(y.dtype).nmant + 1 for y in ours if is_float(y)]
        if not found >= min(floats, default=np.inf) - np.log2(slack):
            return f"{part}: {found:.1f} bits"
    return None


@pytest.mark.parametrize("word", BITS)
@in_shares
def test_in_pairs_they_are_exact_ones_rounded(share, word):
    # The oracle skips the first, and has JAX's rounded 1 / pi in the others' derivatives.
    names = [n for n in OTHERS if n not in ("lax.reduce_precision", "lax.acospi", "lax.asinpi")]
    assert_none(in_pairs(calls_of(share_of(names, share)), word))


@pytest.mark.exhaustive
def test_each_name_has_a_call_or_is_in_a_list():
    assert [name for name in SWEPT + EXCEPTED if call_of(name) is None] == []
    assert set(FUNCTIONS) >= TAKE_NO_FLOATS | NOT_ON_THE_CPU


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", EXCEPTED)
def test_each_exception_is_needed(name):
    assert faults({name: call_of(name)})


def test_the_manual_shows_the_exceptions():
    manual = (Path(__file__).parents[2] / "docs/accurate.md").read_text()
    section = manual.partition("## Where JAX's functions differ from x64")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| (`.*`) \| (.*) \|$", section, re.MULTILINE)
    assert {re.sub("[`,]", "", names): reason for names, reason in rows} == EXCEPTIONS


def test_the_sweep_notices_float32_arithmetic():
    calls = calls_of(["numpy.sinc", "numpy.negative"])
    assert list(faults(calls, lambda fun: jax.jit(with_gradient(fun)))) == ["numpy.sinc"]


@pytest.mark.parametrize("names", by_cost(SAMPLERS))
@pytest.mark.parametrize(
    "dtype", ["float32", pytest.param("bfloat16", marks=pytest.mark.exhaustive)]
)
def test_each_sampler_draws_the_same(names, dtype):
    calls = {
        name: (fun, [x.astype(dtype) for x in operands])
        for name, (fun, operands) in calls_of(names).items()
        if dtype == "float32" or not name.endswith(("orthogonal", "multivariate_normal"))  # LAPACK
    }
    assert_none(faults(calls, drawn, as_written))


@pytest.mark.parametrize("names", batches(sorted({str(r) for r in ROWS if not r.is_double}), 12))
def test_safenums_own_functions(names, rng):
    functions, samplers = {}, {}
    for i, row in enumerate(row for row in ROWS if str(row) in names):
        operands = row.operands(rng)
        if row.is_sampler:
            samplers[str(row)] = partial(row.ours, operands[0]), operands[1:]
        else:
            functions[f"{row} {i}"] = row.ours, operands
    found = faults(functions) if functions else {}
    assert_none(found | (faults(samplers, drawn, as_written) if samplers else {}))
