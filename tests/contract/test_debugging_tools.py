"""JAX's debugging tools and rarer transformations see through every drop-in."""

import contextlib
import io
import math
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.ad_checkpoint import print_saved_residuals
from jax.experimental import checkify, jet
from jax.sharding import PartitionSpec

import safenum
import safenum.numpy as snp
from tests.contract import ROWS, rows
from tests.released import public_objects
from tests.support import assert_all_same, mesh, needs_explicit_sharding, standard_promotion

SINGLE = [row for row in ROWS if not row.is_double]
KEY = np.array([1, 2], "u4")
PARAMS = {"w": np.ones(8, "bfloat16")}

# What safenum adds to JAX, on operands that make NaNs or infinities on the way.
OWN = {
    "two_sum": lambda: safenum.two_sum(np.float32(3e38), np.float32(1)),
    "fma": lambda: safenum.fma(np.float32(3e38), np.float32(2), np.float32(-3e38)),
    "DoubleWord": lambda: (safenum.DoubleWord(0.0).sqrt() / 3 + 1).hi,
    "stochastic_round": lambda: safenum.stochastic_round(KEY, np.ones(3, "f4")),
    "truncated_normal": lambda: safenum.random.truncated_normal(KEY, -2, 2, (64,)),
    "choice": lambda: safenum.random.choice(KEY, 3, (2,), False, jnp.array([0.5, 0, 0.5])),
    "kahan": lambda: safenum.optim.kahan(optax.adam(1.0)).init(PARAMS),
    "stochastic": lambda: safenum.optim.stochastic_rounding(optax.adam(1.0), seed=0).init(PARAMS),
}


def report(fun, *operands):
    """What `checkify` says, up to the details, which name an operation or an index."""
    checked = checkify.checkify(fun, checkify.index_checks | checkify.float_checks)
    with standard_promotion():
        message = jax.jit(checked)(*operands)[0].get()
    return message and message.split()[0]


@contextlib.contextmanager
def watching():
    with jax.debug_nans(True), jax.debug_infs(True), jax.debug_key_reuse(True):
        yield


@rows(SINGLE)
@pytest.mark.one_in(3)
def test_checks_are_silent_on_valid_input(row, rng):
    operands = row.operands(rng)
    assert report(row.ours, *operands) is None
    expected = row.ours(*operands)
    with watching():
        assert_all_same(row.ours(*operands), expected)
        with jax.disable_jit():
            assert_all_same(row.ours(*operands), expected)


@rows([row for row in SINGLE if row.stock_function and not row.is_sampler])
@pytest.mark.one_in(3)
def test_checks_report_a_nan_where_they_do_for_jax(row, rng):
    operands = [x * np.float32(np.nan) for x in row.operands(rng)]
    assert report(row.ours, *operands) == report(row.stock, *operands)
    if np.isnan(row.stock(*operands)).any():
        with jax.debug_nans(True), pytest.raises(FloatingPointError):
            row.ours(*operands)


@pytest.mark.parametrize("name", OWN)
@pytest.mark.one_in(3)
def test_checks_are_silent_on_what_jax_lacks(name):
    assert report(OWN[name]) is None
    with watching(), jax.disable_jit():
        assert jax.tree.leaves(OWN[name]())


@pytest.mark.parametrize(
    ("fun", "word"),
    [
        (lambda: safenum.take(jnp.arange(8.0), 11), "out-of-bounds"),
        (lambda: safenum.ops.segment_sum(jnp.ones(2), jnp.array([0, 5]), 2), "out-of-bounds"),
        (lambda: safenum.sum(jnp.array([np.inf, -np.inf])), "nan"),
        (lambda: safenum.average(jnp.ones(2), weights=jnp.array([1.0, -1])), "division"),
        (lambda: safenum.fft.fftfreq(4, jnp.zeros(())), "division"),
        (lambda: safenum.random.truncated_normal(KEY, jnp.ones(1), jnp.zeros(1)), "nan"),
        (lambda: safenum.two_sum(np.inf, -np.inf), "nan"),
    ],
)
def test_checkify_names_the_fault(fun, word):
    assert report(fun) == word


def test_debug_infs_finds_an_overflow():
    with jax.debug_infs(True), pytest.raises(FloatingPointError, match="inf"):
        safenum.sum(np.full(2, 3e38, "f4"))


@rows([row for row in SINGLE if row.is_sampler])
def test_a_key_used_twice_is_found(row, rng):
    x = row.operands(rng)[1]

    def twice(key):
        return row.ours(key, x), row.ours(key, x)

    with jax.debug_key_reuse(True):
        jax.jit(jax.grad(lambda x, key: row.ours(key, x).astype("f4").sum()))(x, jax.random.key(0))
        for run in (twice, jax.jit(twice)):
            with pytest.raises(jax.errors.KeyReuseError):
                run(jax.random.key(0))


@rows([row for row in SINGLE if row.stock_function and not row.is_sampler])
def test_jet_gives_the_derivatives_along_a_line(row, rng):
    operands, directions = (tuple(map(jnp.asarray, row.operands(rng))) for _ in range(2))
    series = [[t, jnp.zeros_like(t)] for t in directions]
    if not hasattr(jet, "jet2") and "dot_general" in str(jax.make_jaxpr(row.ours)(*operands)):
        pytest.skip("this JAX's rule for a product has inexact factorials")

    def slope(*operands):
        return jax.jvp(row.ours, operands, directions)[1]

    with standard_promotion():
        try:
            jax.eval_shape(lambda: jet.jet(row.stock, operands, series))
        except (KeyError, AttributeError, TypeError, NotImplementedError, AssertionError):
            pytest.skip("jet lacks a rule for JAX's function")
        # `jet2` gives Taylor coefficients, without the inexact factorials of `jet`.
        _, terms = jax.jit(lambda: getattr(jet, "jet2", jet.jet)(row.ours, operands, series))()
    first, second = jax.jit(lambda: jax.jvp(slope, operands, directions))()
    expected = first, second / 2 if hasattr(jet, "jet2") else second
    for got, want in zip(terms, expected, strict=True):
        np.testing.assert_allclose(got, want, 2.0**-23, 2.0**-48)  # each is rounded once


def test_jet_of_a_curve_to_third_order():
    """x(t) = exp(t), so the dot is 2 exp(2t)."""
    x = jnp.ones(2)
    with standard_promotion():
        _, terms = jet.jet(lambda x: safenum.dot(x, x), (x,), ([x] * 3,))
    for k, term in enumerate(terms, 1):
        assert math.isclose(term, 2 * 2**k, rel_tol=2.0**-20)  # jet's own factorials are inexact


@pytest.mark.parametrize("policy", ["dots_saveable", "dots_with_no_batch_dims_saveable"])
@pytest.mark.parametrize("shape", [(4, 4), (2, 4, 4)])
def test_checkpoint_policies_find_our_products(policy, shape):
    def residuals(module):
        def layers(x, w):
            return jnp.sin(module.matmul(jnp.sin(module.matmul(x, w)), w))

        saving = jax.checkpoint(layers, policy=getattr(jax.checkpoint_policies, policy))
        with contextlib.redirect_stdout(io.StringIO()) as text:
            print_saved_residuals(saving, jnp.ones(shape), jnp.ones(shape))
        return len(text.getvalue().splitlines())

    assert residuals(safenum) == residuals(jnp)


def test_sparsify_refuses_and_the_documented_way_round_works():
    sparse = pytest.importorskip("jax.experimental.sparse")  # which may need absl-py
    matrix = sparse.BCOO.fromdense(jnp.array([[1e8, 1, -1e8], [0, 2, 0]]))
    with standard_promotion(), pytest.raises(NotImplementedError, match="sparse rule"):
        sparse.sparsify(safenum.sum)(matrix)
    assert safenum.ops.segment_sum(matrix.data, matrix.indices[:, 0], 2).tolist() == [1, 2]


@needs_explicit_sharding
@rows(SINGLE)
@pytest.mark.one_in(3)
def test_an_eager_call_on_a_sharded_array(row, rng):
    batched = row.operands(rng, batch=(8,))
    expected = jax.vmap(row.ours)(*batched)
    with jax.set_mesh(mesh(explicit=True)):
        sharded = jax.device_put(batched, PartitionSpec("d"))
        assert_all_same(row.unless_jax_refuses(lambda f: jax.vmap(f)(*sharded)), expected)


@rows([row for row in SINGLE if hasattr(row.stock_function, "lower")])
def test_a_function_that_jax_jits_can_be_lowered(row, rng):
    def lowered(*args, **kwargs):
        texts.append(row.function.lower(*args, **kwargs).as_text())
        return row.stock_function(*args, **kwargs)

    texts = []
    row.call(lowered, *row.operands(rng))
    assert "stablehlo" in texts[0]


@pytest.mark.parametrize("name", ["lower", "trace", "eval_shape"])
def test_a_transformed_function_does_not_inherit_the_methods_of_a_jitted_one(name):
    assert not [path for path, f in public_objects().items() if name in vars(f)]


def test_a_gradient_that_is_compiled_ahead_of_time_is_the_gradient():
    x = jnp.array([1.0, 3.0])
    assert jax.jit(jax.grad(snp.var)).lower(x).compile()(x).tolist() == [-1, 1]
    assert jax.eval_shape(jax.vmap(snp.var), x[None]).shape == (1,)


def test_public_functions_are_pickled_by_name():
    for path, f in public_objects().items():
        assert pickle.loads(pickle.dumps(f)) is f, path
