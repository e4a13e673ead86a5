"""`bernoulli`, `categorical` and `choice`: their maps from bits, against exact arithmetic."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from safenum import random
from safenum._kernels.random import discrete
from safenum.reference import random as exact
from tests.samplers.random_bits import documented_bits, words
from tests.support import assert_same

KEY = jax.random.key(9)
INF, NAN, NO_CLASS = np.inf, np.nan, -(2**31)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_bernoulli_switches_at_exactly_the_right_bits(dtype, rng):
    p = np.concatenate([2.0 ** -rng.uniform(0, 70, 500), [0, 2**-65, 2**-60, 1 - 2**-24, 1]])
    p = p.astype(dtype)[:, None]
    k = [[min(max(int(float(x) * 2**64) + i, 0), 2**64 - 1) for i in (-1, 0, 1)] for x in p[:, 0]]
    bits = words(np.array(k, np.uint64))
    for chance in (jax.jit(discrete.threshold)(p), discrete.threshold(p.astype(float))):
        hits = jax.jit(discrete.bernoulli)((bits[..., 0], bits[..., 1]), *chance)
        assert_same(hits, exact.bernoulli(bits, p))


def test_python_and_numpy_probabilities_count_as_doubles():
    """Each p is within a float32 ulp of the u that it meets, so only a double tells the side."""
    bits = documented_bits(KEY, b"samp", 0, 1)
    u = float(exact.uniform(bits)[0])
    for p in (u * (1 - 2.0**-40), u * (1 + 2.0**-40)):
        assert random.bernoulli(KEY, p) == (u < p)
        assert random.choice(KEY, 2, p=np.array([p, 1 - p]) * 1e-50) == int(u > p)
    order = random.choice(KEY, 3, (3,), False, np.array([1e-300, 1e300, 1]))
    assert order.tolist() == [1, 2, 0]


def test_bernoulli_maps_stream_0_and_clamps_traced_p():
    p = np.array([0.3, 0.9, -1, 2, NAN, INF], jnp.bfloat16)
    bits = documented_bits(KEY, b"samp", 0, 600).reshape(100, 6, 2)
    assert_same(random.bernoulli(KEY, jnp.asarray(p), (100, 6)), exact.bernoulli(bits, p))


@pytest.mark.parametrize("small", [[], [3e-9, 5e-10, 7e-10, 9e-11]], ids=["sparse", "carrying"])
def test_each_class_gets_its_exact_share_of_the_bits(small):
    """Just inside both edges of every class, at the extremes, and at either end of the range."""
    p = np.array([0, 2**-55, 0, 0.75, 2**-50, 0, 0, *small, 0.1, 0.6, 2**-56, 0], np.float32)
    sums = np.cumsum([int(float(x) * 2**80) for x in p], dtype=object)
    k = [s * 2**64 // sums[-1] + i for s in sums for i in (-32, 32)] + [0, 2**64 - 1]
    bits = words(np.array([min(max(i, 0), 2**64 - 1) for i in k], np.uint64))
    want = exact.choice(bits, p)
    assert set(want) == set(np.flatnonzero(p))
    run = jax.jit(discrete.with_replacement)
    for scale in (1, 2.0**-60, 2.0**127):
        weights = (p * np.float32(scale) * (1 + (scale > 1)))[None]
        for shares in (jax.jit(discrete.shares)(weights), discrete.shares(weights.astype(float))):
            np.testing.assert_array_equal(run(tuple(bits.T), *shares), want)


def test_categorical_and_choice_map_stream_0(rng):
    logits = (rng.standard_normal((37, 2)) * 3 + 1000).astype("f4")
    logits[::3] = -INF
    p, table = np.exp(logits[:, 0] - 1000), rng.standard_normal((2, 37, 3)).astype("f4")
    bits = documented_bits(KEY, b"samp", 0, 600)
    classes, picks = jax.jit(
        lambda k: (
            random.categorical(k, logits, 0, (100, 3, 2)),
            random.choice(k, table, (20, 30), p=p, axis=1),
        )
    )(KEY)
    for row in range(2):
        want = exact.categorical(bits.reshape(100, 3, 2, 2)[:, :, row], logits[:, row])
        np.testing.assert_array_equal(classes[..., row], want)
    assert_same(picks, table[:, exact.choice(bits, p).reshape(20, 30)])


def test_without_replacement_orders_exact_gumbel_sums(rng):
    logits = rng.standard_normal((3, 12)).astype("f4")
    logits[1, 2:] = -1e9  # float32 sums would tie here
    logits[2, 4:] = -INF
    p = np.abs(logits[0])
    noise = exact.gumbel(documented_bits(KEY, b"samp", 0, 36)).astype(float).reshape(3, 12)
    want = np.argsort(-(logits + noise), axis=1)[:, :6]
    want[2, 4:] = NO_CLASS
    got = random.categorical(KEY, logits, shape=(2, 3, 3), replace=False)
    np.testing.assert_array_equal(got, want.T.reshape(2, 3, 3))
    got = random.choice(KEY, 12, (5,), False, p)
    np.testing.assert_array_equal(got, np.argsort(-(np.log(p) + noise[0]))[:5])


def test_draws_that_do_not_exist_are_visible():
    logits = np.array([[0, NAN, 0], [-INF, -INF, -INF], [0, INF, 0]], np.float32)
    weights = np.array([[1, -1, 1], [0, 0, 0], [1, INF, 1], [1, NAN, 1]], np.float32)

    @jax.jit
    def draws(logits, weights, replace=(True, False)):
        return [
            (
                random.categorical(KEY, logits, replace=r),
                jax.vmap(lambda p, r=r: random.choice(KEY, jnp.ones(3), (2,), r, p))(weights),
            )
            for r in replace
        ]

    for classes, picks in draws(logits, weights):
        assert classes.tolist() == [NO_CLASS, NO_CLASS, 1]
        assert np.isnan(picks).all()


def test_many_draws_need_memory_for_draws_plus_classes():
    draws, classes = 2**20, 2**16
    sample = jax.jit(lambda logits: random.categorical(KEY, logits, shape=(draws,)))
    lowered = sample.lower(jax.ShapeDtypeStruct((classes,), np.float32))
    assert f"{draws}x{classes}" not in lowered.as_text()
    assert lowered.compile().memory_analysis().temp_size_in_bytes < 40 * (draws + classes)


def test_empty_single_and_unweighted():
    assert random.choice(KEY, 0, (0, 2), p=np.ones(0)).shape == (0, 2)
    assert random.choice(KEY, np.ones((3, 0)), (0, 2), p=np.ones(0), axis=1).shape == (3, 0, 2)
    assert jax.eval_shape(random.categorical, KEY, np.ones((0, 3), "f4")).shape == (0,)
    assert random.categorical(KEY, np.ones(1, "f4"), shape=(2,)).tolist() == [0, 0]
    assert_same(random.choice(KEY, 9, (4,)), random.randint(KEY, (4,), 0, 9))
