"""Whole programs have the same bits under `reproducible`, where in plain JAX they differ."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import safenum
from examples import same_bits, wave_solver
from safenum import accurate, as_written, diagnose, reproducible
from safenum._tracing.target import forms_for
from safenum.report.same_bits import PROGRAMS, digest, operand
from safenum.testing import assert_max_ulp, in_mpmath
from tests.programs.test_state import Clock
from tests.programs.transformations import TRANSFORMATIONS, in_shard_map
from tests.support import (
    JAX_VERSION,
    assert_all_same,
    assert_same,
    draw,
    export,
    mesh,
    slow,
    standard_promotion,
    x64,
)

pytestmark = pytest.mark.usefixtures("_as_users_write")
TOKENS = np.random.default_rng(1).integers(0, same_bits.SYMBOLS, (8, 12))


@pytest.fixture
def _as_users_write():
    with standard_promotion():
        yield


def differ(*results):
    leaves = [[np.asarray(y).tobytes() for y in jax.tree.leaves(each)] for each in results]
    return any(each != leaves[0] for each in leaves)


def on_four_devices(x, *spec):
    if jax.device_count() < 4:
        pytest.skip("it needs four devices")
    return jax.device_put(x, NamedSharding(Mesh(jax.devices()[:4], ("d",)), PartitionSpec(*spec)))


def ways_to_logits(model, params):
    """Those of the first row of tokens."""
    padded = np.pad(TOKENS[:3], [(0, 0), (0, 21)])
    split = jax.tree.map(lambda w: on_four_devices(w, "d"), params)
    return {
        "a batch": model(params, TOKENS)[0][0],
        "alone": model(params, TOKENS[:1])[0][0],
        "padded": model(params, padded)[0][0, :12],
        "decoded": same_bits.decoded(model, params, TOKENS[:1], 40)[0],
        "split weights": model(split, TOKENS)[0][0],
    }


@pytest.mark.parametrize(
    "dtype",
    [
        *slow("float32"),
        *(pytest.param(t, marks=pytest.mark.exhaustive) for t in ("bfloat16", "float64")),
    ],
)
def test_a_transformers_logits(dtype):
    params = same_bits.weights(64, 1, dtype)
    assert not differ(*ways_to_logits(reproducible(same_bits.forward), params).values())
    assert differ(*ways_to_logits(jax.jit(same_bits.forward), params).values())


@pytest.mark.exhaustive
def test_its_gradients_on_one_device_and_four_and_in_either_order():
    def loss(params, tokens):
        scores = jax.nn.log_softmax(same_bits.forward(params, tokens[:, :-1])[0])
        return -jnp.take_along_axis(scores, tokens[:, 1:, None], -1).mean()

    params, split = same_bits.weights(16, 1, np.float32), on_four_devices(TOKENS, "d")
    inside, outside = reproducible(jax.grad(loss)), jax.jit(jax.grad(reproducible(loss)))
    assert not differ(inside(params, TOKENS), inside(params, TOKENS[::-1]), outside(params, split))
    assert differ(*(jax.jit(jax.grad(loss))(params, tokens) for tokens in (TOKENS, split)))


def particles_step(state):
    x, v = state
    apart = x[:, None] - x[None]
    v = v - 0.01 * (apart * lax.rsqrt((apart * apart).sum(-1, keepdims=True) + 0.01) ** 3).sum(1)
    return x + 0.01 * v, v


@pytest.mark.parametrize("dtype", slow("float32", "float64"))
def test_600_steps_of_particles(dtype, rng):
    start = tuple(jnp.asarray(draw(rng, (9, 3), dtype)) for _ in range(2))

    def one_by_one(step, state):
        for _ in range(600):
            state = step(state)
        return state

    def in_a_loop(state):
        return lax.fori_loop(0, 600, lambda _, state: particles_step(state), state)

    assert not differ(
        one_by_one(reproducible(particles_step), start), jax.jit(reproducible(in_a_loop))(start)
    )
    assert differ(one_by_one(particles_step, start), jax.jit(in_a_loop)(start))


@pytest.mark.parametrize(
    "module", [*slow(jnp), pytest.param(safenum.numpy, marks=pytest.mark.exhaustive)]
)
def test_the_wave_solver(module, monkeypatch, rng):
    monkeypatch.setattr(wave_solver, "N", 16)
    x, solve = draw(rng, (2, 16, 16, 16), "float32"), partial(wave_solver.solve, module)

    def ways(solve):
        return solve(x[0]), jax.jit(lambda: solve(x[0]))(), jax.jit(jax.vmap(solve))(x)[0]

    assert not differ(*ways(reproducible(solve)))
    assert module is not jnp or differ(*ways(solve))


def elementwise(x):
    return jnp.tanh(x * 0.3 + x / 7) * x


@pytest.mark.parametrize("name", TRANSFORMATIONS)
@pytest.mark.one_in(6)
def test_a_transformation_outside_gives_what_it_gives_inside(name, rng):
    x, transform = draw(rng, 8, "float32"), TRANSFORMATIONS[name]
    outside = jax.jit(transform(reproducible(elementwise)))(x)
    assert_all_same(outside, reproducible(transform(elementwise))(x))


@pytest.mark.slow
def test_sums_across_devices_and_explicit_sharding(rng):
    x, w = (
        draw(rng, (16, 8), "float32") * np.float32(1e3) ** np.arange(8, dtype="f4"),
        draw(rng, (8, 8), "float32"),
    )

    def fun(x):
        return jnp.tanh(x @ w).sum(0), x.sum()

    def in_shards(x):
        return lax.psum(x[:1], "d"), lax.psum(x @ w, "d")

    total, of_products = reproducible(in_shard_map(in_shards, ()))(x[:8])
    assert_same(total[0], reproducible(partial(jnp.sum, axis=0))(x[:8]))
    assert_same(of_products[0], reproducible(lambda x: (x @ w).sum(0))(x[:8]))
    if JAX_VERSION >= (0, 7):
        with jax.set_mesh(mesh(explicit=True)):
            split = jax.tree.map(
                np.asarray, reproducible(fun)(jax.device_put(x, PartitionSpec("d")))
            )
        assert_all_same(split, reproducible(fun)(x))


@pytest.mark.slow
def test_a_long_chain_and_an_export_for_any_batch(rng):
    def chain(x):
        for _ in range(700):
            x = x * np.float32(0.999) + np.float32(0.001)
        return x

    assert_same(reproducible(chain)(x := draw(rng, 4, "float32")), chain(x))
    fun, x = reproducible(lambda x: jnp.exp(x.T @ x).sum(0)), draw(rng, (5, 3), "float32")
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 3"), np.float32)
    assert_same(export(fun, spec).call(x), fun(x))


@pytest.mark.parametrize("dtype", slow("float32", "float64"))
def test_it_composes_with_accurate_in_either_order(dtype, rng):
    def fun(x):
        return (x * x).mean(0) - x.mean(0) ** 2, (x.T @ x)[0] - x[:, 0] @ x

    x = (1e4 + draw(rng, (30, 2), dtype)).astype(dtype)
    for both in (reproducible(accurate(fun)), accurate(reproducible(fun))):
        assert_max_ulp(both(x)[0], in_mpmath(fun)(x)[0], 1 if dtype == "float64" else 4)
        assert not both(x)[1].any()
        assert_all_same(both(x), both(x[::-1]))


@pytest.mark.parametrize("dtype", slow("float32", "float64"))
def test_our_own_functions_and_draws_keep_their_accuracy(dtype, rng):
    def fun(x):
        key = jax.random.key(0)
        return safenum.var(x), safenum.two_sum(x, x[::-1] / 3), jax.random.normal(key, (9,), dtype)

    x = (1e6 + draw(rng, 30, dtype)).astype(dtype)
    variance, (_, error), draws = reproducible(fun)(x)
    assert_max_ulp(variance, in_mpmath(jnp.var)(x), 0.51)
    assert_same(error, safenum.two_sum(x, x[::-1] / x.dtype.type(3))[1])
    assert_max_ulp(draws, np.asarray(fun(x)[2]), 8)


def test_state_and_callbacks():
    clock, heard = Clock(np.float32(1)), []
    assert [reproducible(clock)(np.float32(1)) for _ in range(2)] == [4, 6]
    jax.grad(reproducible(lambda x: jax.debug.callback(heard.append, x) or x * x))(np.float32(3))
    jax.effects_barrier()
    assert heard == [3]


def negated_outside(x):
    return jax.pure_callback(np.negative, x, x)


@pytest.mark.parametrize(
    "fun",
    [
        negated_outside,
        lambda x: lax.approx_max_k(x[None], 1)[0][0],
        lambda x: x * jax.random.uniform(jax.random.key(0, impl="rbg")),
    ],
)
def test_what_is_not_ours_is_refused_with_its_line_unless_as_written(fun):
    def calling(x):
        return jax.jit(fun)(x)

    with pytest.raises(
        NotImplementedError,
        match=r"reproducible: the bits of \w+ at .*test_reproducible.py:\d+ .*as_written",
    ):
        reproducible(calling)(np.float32(2))
    assert reproducible(as_written(calling))(np.float32(2)) == calling(np.float32(2))


def test_an_operation_that_cannot_run_eagerly_is_refused_in_the_same_words():
    def refuse(x):
        raise RuntimeError("only under jit")

    compiled_only = jax.extend.core.Primitive("compiled_only")
    compiled_only.def_abstract_eval(lambda x: x)
    compiled_only.def_impl(refuse)
    with pytest.raises(NotImplementedError, match="the bits of compiled_only"):
        reproducible(compiled_only.bind)(np.float32(2))


@pytest.mark.slow
def test_a_derivative_is_checked_too_and_so_is_the_platform():
    fun = jax.custom_jvp(lambda x: x)
    fun.defjvps(lambda t, _, x: t * lax.approx_max_k(x[None], 1)[0][0])
    with pytest.raises(NotImplementedError, match="approx_top_k"):
        jax.grad(reproducible(fun))(np.float32(2))
    with forms_for("tpu"), pytest.raises(ValueError, match="needs float64"):
        reproducible(jnp.exp)(np.float32(2))


@pytest.mark.slow
def test_diagnose_takes_it():
    assert diagnose(reproducible(lambda x: 1 - jnp.cos(x)))(np.float32(1e-3)).error > 0.01


@pytest.mark.guard
def test_nothing_is_fused_inside_functions(x64_on, rng):
    z = draw(rng, (99, 2), "complex128")
    a, b = z.T
    product = (a.real * b.real - a.imag * b.imag) + 1j * (a.real * b.imag + a.imag * b.real)
    assert_same(reproducible(partial(jnp.prod, axis=1))(z), product)


@pytest.mark.guard
@pytest.mark.parametrize("name", PROGRAMS)
def test_every_version_gives_these_digests(name):
    fun, dtype, expected = PROGRAMS[name]
    with x64(dtype == np.float64):
        assert digest(reproducible(fun)(operand(dtype))) == expected
