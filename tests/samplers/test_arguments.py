"""The samplers' errors, shardings and compiled form."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import NamedSharding, PartitionSpec

from safenum import random
from tests.support import ON_CPU, assert_same, export, mesh, needs_explicit_sharding

KEY = jax.random.key(0)
ONES = np.ones(3, np.float32)
SPLIT = PartitionSpec("d")


def with_parameters(key, x, **options):
    """A sample of shape (16, 3) from each sampler that takes arrays, for x of that shape."""
    return [
        random.uniform(key, x.shape, x.dtype, x, 9, **options),
        random.truncated_normal(key, x, 9, dtype=x.dtype, **options),
        random.bernoulli(key, x, **options),
        random.multivariate_normal(key, x, np.eye(3, dtype="f4"), **options),
        random.categorical(key, x, shape=(4, 16), **transposed(options)).T,
        random.categorical(key, x, shape=(2, 16), replace=False, **transposed(options)).T,
    ]


def transposed(options):
    return {name: PartitionSpec(None, "d") for name in options}


@pytest.fixture(scope="module")
def unsharded():
    x = np.random.default_rng(0).random((16, 3), np.float32)
    return x, jax.jit(with_parameters)(KEY, x)


def assert_split_without_gathering(fun, x, expected):
    compiled = jax.jit(fun).lower(KEY, x).compile()
    assert "all-gather" not in compiled.as_text()
    for got, want in zip(compiled(KEY, x), expected, strict=True):
        assert got.sharding.shard_shape(got.shape)[0] == 16 // mesh().size
        assert_same(got, want)


@pytest.mark.slow
def test_automatic_sharding(unsharded):
    x, expected = unsharded
    x = jax.device_put(x, NamedSharding(mesh(), SPLIT))
    assert_split_without_gathering(with_parameters, x, expected)


@pytest.mark.slow
@needs_explicit_sharding
def test_explicit_sharding_follows_the_parameters_or_out_sharding(unsharded):
    x, expected = unsharded
    with jax.set_mesh(mesh(explicit=True)):
        assert_split_without_gathering(with_parameters, jax.device_put(x, SPLIT), expected)
        asked = jax.make_jaxpr(
            lambda key, x: [
                *with_parameters(key, x, out_sharding=SPLIT),
                random.gumbel(key, (16,), out_sharding=SPLIT),
                random.lognormal(key, x, out_sharding=SPLIT),
            ]
        )(KEY, x)
    assert [aval.sharding.spec[0] for aval in asked.out_avals] == ["d"] * 8


def test_no_float64_on_tpu():
    specs = jax.ShapeDtypeStruct((2,), np.uint32), jax.ShapeDtypeStruct((16, 3), np.float32)
    text = export(with_parameters, *specs, platforms=("tpu",)).mlir_module()
    assert "xf32>" in text
    assert "f64>" not in text


@pytest.mark.skipif(not ON_CPU, reason="reads the CPU compiler's buffer sizes")
def test_elementwise_samplers_need_no_buffer_but_their_result():
    def samples(key, shape=(2**16,)):
        a, b, c = jax.random.split(key, 3)
        return (
            random.normal(a, shape, jnp.bfloat16),
            random.gumbel(b, shape),
            random.truncated_normal(c, -2, 2, shape),
        )

    assert jax.jit(samples).lower(KEY).compile().memory_analysis().temp_size_in_bytes < 2**16


@pytest.mark.skipif(not ON_CPU, reason="reads the CPU compiler's buffer sizes")
def test_traced_bounds_need_at_most_one_more_buffer():
    sample = jax.jit(lambda key, a, b: random.truncated_normal(key, a, b, (2**16,)))
    assert sample.lower(KEY, 1.0, 2.0).compile().memory_analysis().temp_size_in_bytes < 5 * 2**16


@pytest.mark.parametrize(
    ("name", "arguments", "error", "message"),
    [
        ("uniform", {"dtype": int}, ValueError, "real float"),
        ("uniform", {"minval": ONES}, ValueError, "must broadcast to shape ()"),
        ("uniform", {"minval": 2}, ValueError, "minval=2.0, maxval=1.0"),
        ("uniform", {"maxval": np.inf}, ValueError, "finite"),
        ("uniform", {"maxval": 1j}, ValueError, "maxval must be real"),
        ("gumbel", {"mode": "best"}, ValueError, "mode 'best'"),
        ("laplace", {"dtype": complex}, ValueError, "real float"),
        ("logistic", {"shape": (1.5,)}, TypeError, "integer"),
        ("truncated_normal", {"lower": ONES, "upper": ONES[:2]}, ValueError, "together"),
        ("truncated_normal", {"lower": ONES, "upper": 0}, ValueError, "lower=1.0, upper=0.0"),
        ("lognormal", {"sigma": ONES, "shape": (2,)}, ValueError, "broadcast"),
        ("multivariate_normal", {"mean": ONES, "cov": ONES}, ValueError, "(..., n, n)"),
        ("multivariate_normal", {"mean": 0, "cov": 1, "method": "qr"}, ValueError, "method 'qr'"),
        ("bernoulli", {"p": 1}, TypeError, "float dtype"),
        ("bernoulli", {"p": 1.5}, ValueError, "p=1.5"),
        ("categorical", {"logits": ONES, "axis": 1}, ValueError, "axis 1"),
        ("categorical", {"logits": ONES[:0]}, ValueError, "at least one class"),
        ("categorical", {"logits": np.arange(3)}, ValueError, "float dtype"),
        ("categorical", {"logits": ONES, "shape": (4,), "replace": False}, ValueError, "4 of 3"),
        ("choice", {"a": 3, "p": ONES, "shape": 2}, TypeError, "sequence"),
        ("choice", {"a": 4, "p": ONES}, ValueError, "shape (4,)"),
        ("choice", {"a": 3, "p": -ONES}, ValueError, "p=-1.0"),
        ("choice", {"a": 3, "p": 0 * ONES}, ValueError, "positive weights, got 0"),
    ],
)
def test_bad_arguments(name, arguments, error, message):
    with pytest.raises(error, match=rf"safenum.random.{name}: .*{re.escape(message)}"):
        getattr(random, name)(KEY, **arguments)
