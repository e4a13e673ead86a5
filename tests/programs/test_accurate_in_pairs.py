"""What `accurate` promises, for float64 programs and for platforms without float64."""

import re
import warnings
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from jax import lax
from jax.sharding import NamedSharding, PartitionSpec

import safenum
from safenum import DoubleWord, accurate, as_written
from safenum.testing import in_mpmath, normwise_error
from tests.contract import ROWS
from tests.programs.jax_calls import NEED_TRUE_DOUBLES, WITHOUT_RULES
from tests.programs.transformations import ON_ONE_DEVICE, TRANSFORMATIONS, in_shard_map
from tests.programs.words import BITS, assert_bits, bits, in_two_words, pairs_of
from tests.support import (
    JAX_VERSION,
    assert_all_same,
    assert_same,
    draw,
    export,
    mesh,
    needs_explicit_sharding,
    slow,
)

each_word = pytest.mark.parametrize("word", ["float64", *slow("float32")])
X = np.linspace(1, 2, 8)
HERE = r"test_accurate_in_pairs.py:\d+"


def cancels(x):
    """It loses 16 bits, which only a pair has to spare."""
    return (jnp.sin(x + 2.0**-16) - jnp.sin(x)) * 6553.6


def assert_rounded_once(actual, exact):
    for got, want in zip(jax.tree.leaves(actual), jax.tree.leaves(exact), strict=True):
        assert normwise_error(got, want) <= jnp.finfo(got.dtype).eps / 2


@each_word
@pytest.mark.one_in(6)
@pytest.mark.parametrize("name", TRANSFORMATIONS)
def test_inside_and_outside_each_transformation(name, word):
    transform, x = TRANSFORMATIONS[name], X.astype(word)
    exact = in_mpmath(ON_ONE_DEVICE[name](cancels))(x)
    with pairs_of(word):
        assert_rounded_once(transform(accurate(cancels))(x), exact)
        assert_rounded_once(accurate(transform(cancels))(x), exact)


def test_the_choice_of_arithmetic(x64_on):
    def rest(x):
        return (x + x * 2.0**-70) - x

    single = X.astype("f4")
    assert_same(accurate(rest)(X), X * 2.0**-70)
    assert_same(accurate(rest)(single), 0 * single)
    assert_same(accurate(rest, dtype=DoubleWord)(single), single * 2.0**-70)
    assert_same(accurate(lambda x: rest(x).astype("f4"))(X), 0 * single)
    assert_same(accurate(lambda x: rest(x).astype("f8"))(single), single.astype("f8") * 2.0**-70)
    assert accurate(lambda x: rest(x) > 0)(X).all()
    assert_same(accurate(rest, dtype=jnp.float64)(X), 0 * X)


def test_one_inside_another_runs_in_the_wider():
    def rest(x):
        return (x + x * 2.0**-70) - x

    x = X.astype("f4")
    for outer, inner in [(None, DoubleWord), (DoubleWord, None), (DoubleWord, "float64")]:
        assert_same(accurate(accurate(rest, dtype=inner), dtype=outer)(x), x * 2.0**-70)


@pytest.mark.guard
@each_word
def test_constants_and_a_callers_operations_are_not_folded_in(word, rng):
    def fun(x):
        return (0.3 + x + 0.7 + 3) * 3 * 0.7 / 0.1 - (5 - x) / 3

    a, b = draw(rng, (2, 64), word)
    exact, third = in_mpmath(fun)(a * b), in_mpmath(lambda x: x / 3)(a * b)
    with pairs_of(word):
        found = {
            "product": bits(*jax.jit(lambda a, b: in_two_words(fun)(a * b))(a, b), exact),
            "third": bits(*jax.jit(lambda a, b: in_two_words(lambda x: x / 3)(a * b))(a, b), third),
            "constant": bits(*jax.jit(lambda: in_two_words(fun)(jnp.asarray(a * b)))(), exact),
        }
    assert_bits(found, BITS[word])


@pytest.mark.slow
@each_word
def test_a_long_chain_of_steps_keeps_its_bits(word, rng):
    def fun(x):
        return sum(x * (1 + k / 7) for k in range(150))

    x = draw(rng, (30,), word)
    with pairs_of(word):
        assert_bits({"sum": bits(*in_two_words(fun)(x), in_mpmath(fun)(x))}, BITS[word])


@each_word
def test_what_a_cancellation_leaves_is_one_number(word, rng):
    """Whatever noise it is, its square is not negative, and it makes a vector of length 1."""

    def length(x):
        noise = (x / 3 + x / 7) - x / 21 * 10
        return jnp.sqrt(((noise / jnp.sqrt((noise * noise).sum())) ** 2).sum())

    with pairs_of(word):
        found = bits(*in_two_words(length)(draw(rng, (64,), word)), np.array(1.0))
    assert_bits({"length": found}, BITS[word])


@each_word
def test_what_stays_as_written(word):
    def fun(x, key):
        seen = jax.pure_callback(np.cos, x, x)
        kept = as_written(lambda y: y + 1e-20 - y)(x), jnp.nextafter(x, 9), safenum.two_sum(x, 0.1)
        return jax.random.normal(key, (3,), x.dtype), safenum.random.uniform(key), seen, kept

    with pairs_of(word):
        operands = X.astype(word), jax.random.key(0)
        assert_all_same(accurate(fun)(*operands), jax.jit(fun)(*operands))


@pytest.mark.slow
@each_word
def test_loops_branches_and_callbacks(word):
    def fun(x, note=lambda _: None):
        y = lax.while_loop(lambda y: y < 9, lambda y: y + cancels(y) + 1, x[0])
        note(y)
        z = jax.vmap(lambda v: lax.while_loop(lambda y: y < 9, lambda y: y * 1.3, v))(x)
        return lax.cond(y > 0, cancels, lambda z: 0 * z, z) + y - y

    x, seen = X.astype(word), []
    with pairs_of(word):
        got = accurate(partial(fun, note=partial(jax.debug.callback, seen.append)))(x)
        jax.effects_barrier()
    assert_rounded_once(got, in_mpmath(fun)(x))
    assert [y.dtype for y in seen] == [word]


@pytest.mark.slow
@pytest.mark.skipif(JAX_VERSION < (0, 5), reason="this JAX's shard_map refuses pmax")
@each_word
def test_collectives(word):
    def spread(x, mean, largest, scatter):
        y = cancels(x)
        return (y - mean(y)) + (largest(y) - y) + scatter(y * X)

    def on_shards(x):
        scatter = partial(lax.psum_scatter, axis_name="d", tiled=True)
        return spread(x, lambda y: lax.pmean(y, "d"), lambda y: lax.pmax(y, "d"), scatter)

    x = X.astype(word)
    exact = in_mpmath(lambda x: spread(x, jnp.mean, jnp.max, lambda y: cancels(x).sum() * X))(x)
    with pairs_of(word):
        assert_rounded_once(accurate(in_shard_map(on_shards))(x), exact)
        assert_rounded_once(jax.jit(in_shard_map(accurate(on_shards)))(x), exact)
        mapped = jax.vmap(on_shards, axis_name="d")
        assert_rounded_once(accurate(mapped)(x[:, None])[:, 0], exact)


def with_a_batch(w, x):
    """Sums, products, a factorization, an FFT and a loop, along and across the first axis."""
    y = jnp.tanh(x @ w)
    factors = jnp.linalg.cholesky(jnp.eye(2)[None] + 0.1 * y[:, :2, None] * y[:, None, :2])
    y = lax.fori_loop(0, 2, lambda _, y: y * 0.9, y)
    return jnp.cumsum(y, 1).max(1).sum() + factors.sum() + jnp.fft.rfft(y).real.sum()


@pytest.mark.slow
@pytest.mark.parametrize(
    "how",
    ["automatic", "shard_map", "export", pytest.param("explicit", marks=needs_explicit_sharding)],
)
@pytest.mark.parametrize("word", ["float64", pytest.param("float32", marks=pytest.mark.exhaustive)])
def test_the_rules_under_sharding_and_with_a_symbolic_batch(how, word, rng):
    w, x = draw(rng, (48, 48), word) / 9, draw(rng, (64, 48), word)
    fun, rows = with_a_batch, PartitionSpec("d")
    exact = in_mpmath(fun)(w, x)
    with pairs_of(word):
        if how == "export":
            spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 48"), word)
            got = export(accurate(fun), w, spec).call(w, x)
        elif how == "shard_map":
            got = accurate(in_shard_map(lambda x: lax.psum(fun(w, x), "d"), ()))(x)
        elif how == "explicit":
            with jax.set_mesh(mesh(explicit=True)):
                got = accurate(fun)(w, jax.device_put(x, rows))
        else:
            got = accurate(fun)(w, jax.device_put(x, NamedSharding(mesh(), rows)))
    assert_rounded_once(got, exact)


def test_only_a_platform_that_has_float64_gets_it():
    def text(x, *platforms):
        return export(
            jax.grad(accurate(lambda x: cancels(x).sum())), x, platforms=platforms
        ).mlir_module()

    assert "f64>" not in text(X.astype("f4"), "tpu")
    assert "f64>" not in text(X.astype("bfloat16"), "mlx")
    assert "f64>" in text(X.astype("f4"), "cpu", "tpu")


@pytest.mark.slow
def test_a_numpy_double_keeps_two_words_without_float64():
    with pairs_of("float32"):
        assert abs(accurate(lambda x: x - 4300)(np.float64(4300.0001)) / 1e-4 - 1) < 1e-6


@each_word
def test_an_operation_without_a_rule_warns_and_runs(word):
    x = X.astype(word)

    def largest(x):
        return lax.approx_max_k(x, 1)[0]

    with pairs_of(word):
        with pytest.warns(UserWarning, match=f"approx_top_k at .*{HERE} has no rule for pairs"):
            assert_same(accurate(largest)(x), largest(x))
        with warnings.catch_warnings(action="error"):
            accurate(lambda x: as_written(largest)(x))(x)


@pytest.mark.skipif(JAX_VERSION < (0, 12, 2), reason="this JAX computes them in another way")
@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=pytest.mark.slow if name == "gamma" else pytest.mark.exhaustive)
        for name in NEED_TRUE_DOUBLES
    ],
)
def test_functions_that_need_true_doubles_keep_their_float32_results(name):
    special = partial(getattr(jax.scipy.special, name), *([] if name == "gamma" else [2]))
    x = np.geomspace(1e-3, 30, 200, dtype="f4")

    def fun(x):
        return special(x), (x + 1e-9) - x

    with pairs_of("float32"):
        for wrapped in (accurate(fun), accurate(lambda x: accurate(fun)(x))):
            with pytest.warns(UserWarning, match=f"{name} at .*{HERE} has no rule for pairs"):
                y, rest = wrapped(x)
            np.testing.assert_array_max_ulp(y, special(x), 1)
            np.testing.assert_allclose(rest, 1e-9, 0, 30 * 2.0 ** -BITS["float32"])
        with warnings.catch_warnings(action="error"):
            accurate(as_written(special))(x)


@pytest.mark.exhaustive
@pytest.mark.skipif(JAX_VERSION < (0, 12, 2), reason="this JAX has no gammaincinv")
def test_a_gamma_quantile_in_float32_words():
    inverse, y = partial(jax.scipy.special.gammaincinv, 0.6), np.float32([0.1, 0.4, 0.7])
    with pairs_of("float32"):
        np.testing.assert_allclose(accurate(inverse)(y), inverse(y), 1e-5)


def test_the_manual_shows_the_operations_without_a_rule():
    manual = (Path(__file__).parents[2] / "docs/pairs.md").read_text()
    section = manual.partition("These have none:")[2].partition("\n\n")[0]
    assert sorted(re.findall(r"`(\w+)`", section)) == WITHOUT_RULES


@pytest.mark.exhaustive
@pytest.mark.parametrize("word", BITS)
@pytest.mark.parametrize("row", [r for r in ROWS if r.definition and not r.is_double], ids=str)
def test_safenums_own_functions(row, word, rng):
    """A condition number costs its bits, so this asks for 8 fewer than one operation has."""
    dtype = np.result_type(word, 1j if np.dtype(row.dtype).kind == "c" else 1)
    operands = row.operands(rng, dtype)
    with pairs_of(word):
        hi, lo = in_two_words(row.ours)(*operands)
    with mpmath.workprec(256):
        exact = row.definition(*map(safenum.reference.exact, operands))
    least = min(BITS[word] - 8, BITS[jnp.finfo(hi.dtype).dtype.name])  # as `fftfreq` may ask
    assert_bits({"all": bits(hi, lo, np.asarray(exact))}, least)
