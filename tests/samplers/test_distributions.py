"""Statistical tests with fixed seeds, each at the level 10^-6, and stock JAX failing them."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from safenum import random
from tests.samplers.statistics import DRAWS, fits, plausible
from tests.support import slow, standard_promotion, stock_bug

KEY = jax.random.key(2011)
CONTINUOUS = {
    "normal": (stats.norm(), {}),
    "uniform": (stats.uniform(), {}),
    "exponential": (stats.expon(), {}),
    "gumbel": (stats.gumbel_r(), {}),
    "laplace": (stats.laplace(), {}),
    "logistic": (stats.logistic(), {}),
    "lognormal": (stats.lognorm(1), {"sigma": 1.0}),
    "truncated_normal": (stats.truncnorm(-1, 3), {"lower": -1, "upper": 3}),
    "cauchy": (stats.cauchy(), {}),
    "rayleigh": (stats.rayleigh(scale=2), {"scale": 2.0}),
    "pareto": (stats.pareto(1.5), {"b": 1.5}),
    "weibull_min": (stats.weibull_min(1.5, scale=2), {"scale": 2.0, "concentration": 1.5}),
    "triangular": (stats.triang(0.25, -1, 4), {"left": -1.0, "mode": 0.0, "right": 3.0}),
    "gamma": (stats.gamma(2), {"a": 2.0}),
    "beta": (stats.beta(0.5, 2), {"a": 0.5, "b": 2.0}),
    "t": (stats.t(3), {"df": 3.0}),
}


@functools.cache
def samples(module, name, dtype):
    with standard_promotion():
        sampler = getattr(module, name)
        return np.asarray(sampler(KEY, shape=(DRAWS,), dtype=dtype, **CONTINUOUS[name][1]))


def fits_every_value(module, name, dtype):
    """One cell for each number of the dtype inside the support: the reals nearest to it."""
    law = CONTINUOUS[name][0]
    with np.errstate(invalid="ignore"):
        values = np.unique(np.arange(2**16, dtype=np.uint16).view(dtype).astype(float))
    low, high = law.support()
    closed = name in ("uniform", "exponential", "pareto", "triangular")
    above, below = values > low, (values < high) | ((name == "triangular") & (values == high))
    values = values[(above | (closed & (values == low))) & below]
    edges = (values[1:] + values[:-1]) / 2
    cells = np.searchsorted(edges, samples(module, name, dtype).astype(float))
    with np.errstate(over="ignore"):
        probabilities = np.diff(law.cdf(edges), prepend=0, append=1)
    return fits(np.bincount(cells, minlength=len(values)), probabilities)


@pytest.mark.parametrize("dtype", ["bfloat16", *slow("float16")])
@pytest.mark.parametrize("name", [*list(CONTINUOUS)[:8], *slow(*list(CONTINUOUS)[8:])])
@pytest.mark.one_in(3)
def test_every_16_bit_value_has_its_probability(name, dtype):
    assert fits_every_value(random, name, dtype)


@pytest.mark.parametrize("name", ["normal", "exponential", "gumbel", "laplace", "logistic"])
def test_tail_counts(name):
    """With 105 expected, a tail that is half or twice as heavy fails more often than not."""
    x = samples(random, name, "bfloat16").astype(float)
    law = CONTINUOUS[name][0]
    assert plausible((x < law.ppf(1e-4)).sum(), 1e-4 * DRAWS)
    assert plausible((x > law.isf(1e-4)).sum(), 1e-4 * DRAWS)


@pytest.mark.parametrize(
    "name", ["normal", "exponential", "gumbel", "cauchy", "rayleigh", *slow("gamma")]
)
@pytest.mark.skipif(not stock_bug(), reason="not known of this JAX")
def test_stock_bfloat16_is_rejected(name):
    assert not fits_every_value(jax.random, name, "bfloat16")
    if name == "gamma":
        return
    x = samples(jax.random, name, "bfloat16").astype(float)
    assert not plausible((x > CONTINUOUS[name][0].isf(1e-4)).sum(), 1e-4 * DRAWS)


def rare_bfloat16_events(module):
    p = jnp.asarray(1e-4, jnp.bfloat16)
    return plausible(np.sum(module.bernoulli(KEY, p, (DRAWS,))), float(p) * DRAWS)


def events_below_float32_resolution(module):
    """None is expected, but a 23- or 24-bit uniform gives about 8 or 4."""
    hits = jax.jit(lambda key: module.bernoulli(key, 1e-12, (2**24,)).sum())
    return sum(int(hits(key)) for key in jax.random.split(KEY, 4)) == 0


def equal_bfloat16_logits(module):
    x = module.categorical(KEY, jnp.zeros(1000, jnp.bfloat16), shape=(2**12,))
    return plausible(np.sum(np.asarray(x) < 500), 2**11)


def far_tails(module):
    def fits_deciles(a, b):
        x = np.asarray(module.truncated_normal(KEY, a, b, (DRAWS,)), float)
        edges = stats.truncnorm(a, b).ppf(np.arange(1, 10) / 10)
        return fits(np.bincount(np.searchsorted(edges, x), minlength=10), np.full(10, 0.1))

    verdicts = {fits_deciles(*ends) for ends in [(6.0, 10.0), (5.0, np.inf), (-np.inf, -40.0)]}
    assert len(verdicts) == 1
    return verdicts.pop()


def uniform_excludes_its_upper_end(module):
    return module.uniform(KEY, (DRAWS,), np.float32, 1000, 1001).max() < 1001


def zero_weights_are_never_chosen(module):
    rng = np.random.default_rng(0)
    p = (rng.random(10**6) * (rng.random(10**6) < 0.5)).astype("f4")
    return p[np.asarray(module.choice(KEY, 10**6, (DRAWS,), p=p / p.sum()))].all()


@pytest.mark.parametrize(
    "holds",
    [
        rare_bfloat16_events,
        *slow(events_below_float32_resolution),
        equal_bfloat16_logits,
        far_tails,
        uniform_excludes_its_upper_end,
        zero_weights_are_never_chosen,
    ],
)
@pytest.mark.one_in(3)
def test_holds_here_and_not_in_stock_jax(holds):
    assert holds(random)
    if stock_bug():
        with standard_promotion():
            assert not holds(jax.random)


def test_classes_have_their_probabilities(rng):
    logits = (rng.standard_normal(1000) * 2).astype(jnp.bfloat16)
    weights = np.exp(logits.astype(float))
    x = random.categorical(KEY, logits, shape=(DRAWS,))
    assert fits(np.bincount(x, minlength=1000), weights / weights.sum())


@pytest.mark.slow
def test_ordered_pairs_without_replacement():
    p = np.array([0.5, 0.3, 0.15, 0.05])
    logits = jnp.log(p)[None]
    first, second = np.asarray(random.categorical(KEY, logits, shape=(2, DRAWS), replace=False))
    pairs = list(itertools.permutations(range(4), 2))
    counts = np.array([np.sum((first == i) & (second == j)) for i, j in pairs])
    assert counts.sum() == DRAWS
    assert fits(counts, np.array([p[i] * p[j] / (1 - p[i]) for i, j in pairs]))


def test_neighbours_split_keys_and_folded_keys_are_independent():
    """Pairs of uniform numbers fill a 32 by 32 grid evenly."""
    n = 2 * DRAWS
    one_each = jax.jit(jax.vmap(random.uniform))
    split = np.asarray(one_each(jax.random.split(KEY, n)))
    folded = np.asarray(one_each(jax.vmap(jax.random.fold_in, (None, 0))(KEY, np.arange(n))))
    x, y = (np.asarray(random.uniform(k, (n,))) for k in (KEY, jax.random.fold_in(KEY, 0)))
    stock = np.asarray(jax.random.uniform(KEY, (n,)))
    neighbours = [v.reshape(-1, 2).T for v in (x, split, folded)]
    for a, b in [*neighbours, x.reshape(2, -1), (x, y), (x, split), (x, folded), (x, stock)]:
        cells = (a * 32).astype(int) * 32 + (b * 32).astype(int)
        assert fits(np.bincount(cells, minlength=1024), np.full(1024, 1 / 1024))
