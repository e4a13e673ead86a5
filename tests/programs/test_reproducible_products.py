"""Every route that a narrow product, sum or function may take gives the same bits."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from examples.same_bits import decoded, forward, weights
from safenum import reproducible
from safenum._arithmetic.reproducible.fused import FUSED
from safenum._compat import tuning
from safenum._compat.compiler import FMA
from tests.programs.test_reproducible_operations import flushed, fractions, rounded, spread
from tests.support import assert_same, draw, slow, standard_promotion

DTYPES = ["float32", *slow("bfloat16"), pytest.param("float16", marks=pytest.mark.exhaustive)]


@pytest.fixture(autouse=True)
def _with_small_blocks(monkeypatch):
    monkeypatch.setattr(tuning, "DOUBLES_IN_A_BLOCK", 2**6)
    monkeypatch.setattr(tuning, "SHORTEST_BLOCK", 16)
    with standard_promotion(), np.errstate(all="ignore"):
        yield


def hard_rows(rng, shape, dtype):
    """Rows to multiply by ones: ordinary, a few near ties, all ties, cancelling, and wide."""
    info = jnp.finfo(dtype)
    eps, x = float(info.eps), draw(rng, shape, dtype)
    yield x
    for share in (0.03, 1):
        ties = np.zeros(shape)
        ties[..., :2] = 1, eps / 2
        ties[..., 2] = rng.integers(-1, 2, shape[:-1]) * 2.0 ** max(-120, info.minexp)
        ties[..., 3:5] = rng.choice([0, 2.0 ** (info.maxexp // 3), 2**-12], (*shape[:-1], 1))
        ties[..., 4] *= -1
        yield np.where(rng.random((*shape[:-1], 1)) < share, ties.astype(dtype), x)
    half = spread(rng, (*shape[:-1], shape[-1] // 2 - 1), dtype, info.maxexp // 3)
    yield np.concatenate([half, -half, x[..., 2 * half.shape[-1] :]], -1)
    yield spread(rng, shape, dtype, info.maxexp - 4)


def exactly(total, dtype):
    return flushed(rounded(total, dtype), dtype)


ROUTES = [
    ("ik,kj->ij", 1, 150),
    pytest.param("ik,jk->ij", 5, 70, marks=pytest.mark.slow),
    pytest.param("ik,kj->ij", 9, 40, marks=pytest.mark.slow),
    *(
        pytest.param(*route, marks=pytest.mark.exhaustive)
        for route in [
            ("ik,jk->ij", 1, 150),
            ("jk,ki->ji", 1, 150),
            ("kj,ki->ji", 6, 70),
            ("ik,jk->ij", 6, 7),
        ]
    ),
]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("is_likely", [False, True])
@pytest.mark.parametrize(("subscripts", "m", "n"), ROUTES)
def test_every_route_of_a_product(subscripts, m, n, is_likely, dtype, rng, monkeypatch):
    """With entries likely to be unsure, each gets a second try of its own."""
    monkeypatch.setattr(tuning, "LEAST_CHANCE_OF_A_SECOND_TRY", 0 if is_likely else np.inf)
    sides = subscripts.partition("->")[0].split(",")
    product = reproducible(lambda *xs: jnp.einsum(subscripts, *xs))
    for b in hard_rows(rng, (n, 48), dtype):
        a = draw(rng, (m, 48), dtype)
        a[0] = 1
        rows = {"i": a, "j": b}
        xs = [rows[s.strip("k")].T if s[0] == "k" else rows[s.strip("k")] for s in sides]
        expected = exactly(fractions(flushed(a, dtype)) @ fractions(flushed(b, dtype)).T, dtype)
        assert_same(product(*xs), expected if subscripts.endswith("ij") else expected.T)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("is_likely", [False, *slow(True)])
@pytest.mark.parametrize("axis", [2, *slow(0, 1)])
def test_sums_along_any_axis(axis, is_likely, dtype, rng, monkeypatch):
    monkeypatch.setattr(tuning, "LEAST_CHANCE_OF_A_SECOND_TRY", 0 if is_likely else np.inf)
    total = reproducible(lambda x: x.sum(axis, dtype))
    for x in hard_rows(rng, (3, 70, 40), dtype):
        expected = exactly(fractions(flushed(x, dtype)).sum(2), dtype)
        assert_same(total(np.moveaxis(x, 2, axis)), expected)


@pytest.mark.slow
def test_a_transposed_factor_is_not_copied(rng):
    x, w = draw(rng, (4, 256), "float32"), draw(rng, (2048, 256), "float32")
    product = reproducible(lambda x, w: x @ w.T)
    assert_same(product(x, w), reproducible(jnp.matmul)(x, w.T.copy()))
    if jax.default_backend() == "cpu":
        compiled = jax.jit(product).lower(x, w).compile()
        assert compiled.memory_analysis().temp_size_in_bytes < w.nbytes / 2


@pytest.mark.slow
def test_like_work_is_lowered_once():
    def size(fun, *operands):
        return jax.jit(reproducible(fun)).lower(*operands).as_text().count("stablehlo.while")

    tokens = np.zeros((1, 4), np.int32)
    assert size(forward, weights(layers=6), tokens) == size(forward, weights(layers=1), tokens)
    if jax.default_backend() == "cpu":
        leaves = [np.ones((n, 3), np.float32) for n in range(1, 20)]
        assert size(lambda xs: list(map(jnp.sum, xs)), leaves) == size(jnp.sum, leaves[0])


@pytest.mark.skipif(FMA is None, reason="this JAX has only the unfused formulas")
@pytest.mark.parametrize("name", FUSED)
@pytest.mark.parametrize(
    "dtype",
    [
        "bfloat16",
        *slow("float16", "float8_e4m3fn", "float8_e5m2"),
        pytest.param("float32", marks=pytest.mark.exhaustive),
    ],
)
def test_a_fused_function_gives_the_formulas_bits_for_every_operand(name, dtype, monkeypatch):
    bits = jnp.finfo(dtype).bits
    unsigned, count = f"uint{bits}", 2 ** min(bits, 22)

    def compiled():
        def run(start):
            x = (jnp.arange(count, dtype=np.uint32) + start).astype(unsigned).view(dtype)
            return reproducible(lambda x: getattr(jnp, name)(x))(x).view(unsigned)

        return jax.jit(run).lower(np.uint32(0)).compile()

    fused = compiled()
    monkeypatch.delitem(FUSED, name)
    formula = compiled()
    assert fused.as_text().count("\n") < formula.as_text().count("\n")
    for start in np.arange(0, 2**bits, count, np.uint32):
        np.testing.assert_array_equal(fused(start), formula(start))


@pytest.mark.exhaustive
def test_a_samplers_log_probabilities_are_the_trainers(rng):
    def model(*arguments):
        logits, caches = forward(*arguments)
        return jax.nn.log_softmax(logits), caches

    def loss(params):
        return (found := model(params, tokens)[0])[..., 0].sum(), found

    params, tokens = weights(layers=6), rng.integers(0, 96, (3, 6))
    trained = reproducible(jax.grad(loss, has_aux=True))(params)[1]
    assert_same(decoded(reproducible(model), params, tokens[:1], 10), trained[:1])
