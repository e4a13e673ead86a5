"""The normal sampler: its map from bits against mpmath, and its arguments."""

import functools

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from jax.sharding import PartitionSpec
from scipy import stats

from safenum import reference
from safenum.random import normal, normal_from_bits
from safenum.testing import assert_max_ulp
from tests.samplers.random_bits import bound, documented_bits, hard_bits
from tests.support import FLOATS, assert_same, mesh, needs_explicit_sharding

every_float = pytest.mark.parametrize("dtype", FLOATS)


@functools.cache
def bits_and_quantiles():
    bits = hard_bits(np.random.default_rng(1), 30)
    return bits, reference.normal_from_bits(bits)


@every_float
def test_within_the_bound_of_the_exact_quantile(dtype):
    bits, exact = bits_and_quantiles()
    assert_max_ulp(normal_from_bits(bits, dtype), exact, bound(dtype))
    constant = jax.jit(lambda: normal_from_bits(bits[::9], dtype))
    assert_max_ulp(constant(), exact[::9], bound(dtype))


@every_float
def test_symmetric_finite_and_past_9_sigma(dtype, rng):
    bits = hard_bits(rng, 2000)
    z = np.asarray(normal_from_bits(bits, dtype))
    assert_same(normal_from_bits(~bits, dtype), -z)
    assert np.isfinite(z).all()
    assert -9.2 < float(z.min()) < -9.1


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz"])
def test_float8_is_rounded_once_and_a_consumer_sees_it(dtype):
    bits, exact = bits_and_quantiles()
    widened = np.asarray(jax.jit(lambda b: normal_from_bits(b, dtype).astype("float32"))(bits))
    assert_same(widened.astype(dtype).astype("float32"), widened)
    assert_max_ulp(widened.astype(dtype), exact, bound(dtype))


@pytest.mark.exhaustive
def test_a_billion_normals_are_finite_with_the_right_tails():
    """At a level of 10^-4 for each count, this sees 3% too many or few beyond 4 sigma."""

    @jax.jit
    def counts(key):
        z = normal(key, (10**7,))
        beyond = [side * z > sigma for sigma in (4, 5, 6) for side in (-1, 1)]
        return jnp.stack([x.sum() for x in (~jnp.isfinite(z), *beyond)])

    not_finite, *found = sum(
        np.asarray(counts(k)) for k in jax.random.split(jax.random.key(0), 100)
    )
    assert not_finite == 0
    least, most = stats.poisson(1e9 * stats.norm.sf([4, 4, 5, 5, 6, 6])).interval(1 - 1e-4)
    assert ((least <= found) & (found <= most)).all(), found


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_complex_parts_have_variance_one_half(dtype):
    key = jax.random.key(1)
    z = normal(key, (2000,), dtype)
    exact = reference.normal_from_bits(documented_bits(key, b"samp", 1, 2000))
    with mpmath.workprec(128):
        assert_max_ulp(z.imag, exact * mpmath.sqrt(0.5), 4)


def test_float32_uses_no_float64(x64_on):
    text = jax.jit(lambda key: normal(key, (9,), np.float32)).lower(jax.random.key(0)).as_text()
    assert "f32" in text
    assert "f64" not in text


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_a_consumer_sees_the_rounded_sample(dtype):
    key = jax.random.key(0)
    fused = jax.jit(lambda key: normal(key, (999,), dtype).astype("float32") + 1)(key)
    assert_same(fused, np.asarray(normal(key, (999,), dtype)).astype("float32") + 1)


def test_shapes_and_default_dtype(either_x64):
    key = jax.random.key(0)
    assert normal(key).dtype == ("float64" if either_x64 else "float32")
    assert [normal(key, s).shape for s in ((), (0, 3), [2, 1], 4)] == [(), (0, 3), (2, 1), (4,)]
    assert normal(key, mode="low") == normal(key)


def test_float64_with_x64_off_warns():
    with pytest.warns(UserWarning, match="truncated to float32"):
        assert normal(jax.random.key(0), (), np.float64).dtype == np.float32


@needs_explicit_sharding
def test_out_sharding():
    key = jax.random.key(0)
    expected = normal(key, (8, 3))
    with jax.set_mesh(mesh(explicit=True)):
        z = normal(key, (8, 3), out_sharding=PartitionSpec("d"))
    assert z.sharding.spec[0] == "d"
    assert_same(z, expected)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda key: normal(0), TypeError, "key type"),
        (lambda key: normal(jax.random.split(key)), ValueError, "single key"),
        (lambda key: normal(key, (2.5,)), TypeError, "shape"),
        (lambda key: normal(key, (-1,)), TypeError, "negative"),
        (lambda key: normal(key, (), int), ValueError, "float or complex"),
        (lambda key: normal(key, mode="best"), ValueError, "mode 'best'"),
        (lambda key: normal_from_bits(np.zeros(2, "u8")), TypeError, "uint32, got uint64"),
        (lambda key: normal_from_bits(np.zeros(3, "u4")), ValueError, "length 2"),
        (lambda key: normal_from_bits(np.zeros(2, "u4"), complex), ValueError, "real float"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call(jax.random.key(0))
