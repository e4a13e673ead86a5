"""Stochastic rounding, against the definition and by enumerating the random bits."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import safenum
from safenum import reference
from tests.support import any_floats, assert_same

TINY = [0, 1, 0x7FFF, 0x8000, 0x7FFFFF, 0x800000]
HUGE = [0x7F7EFFFF, 0x7F7F0000, 0x7F7F7FFF, 0x7F7F8000, 0x7F7FFFFF]
NOT_FINITE = [0x7F800000, 0x7F800001, 0x7FC00000, 0x7FFFFFFF]
SPECIAL = np.array([*TINY, 0x3F7FFFFF, *HUGE, *NOT_FINITE], np.uint32)
SPECIAL = np.concatenate([SPECIAL, SPECIAL | np.uint32(1 << 31)]).view(np.float32)


def random_bits(rng, shape):
    return rng.integers(0, 2**32, shape, dtype=np.uint32)


@pytest.mark.parametrize("saturate", [False, True])
def test_matches_the_definition(rng, saturate):
    x = np.concatenate([np.tile(SPECIAL, 20), any_floats(rng, 3000, "float32")])
    bits = random_bits(rng, x.shape)
    bits[: SPECIAL.size], bits[SPECIAL.size : 2 * SPECIAL.size] = 0, 2**32 - 1
    expected = reference.stochastic_round_bits(bits, x, saturate=saturate)
    assert_same(safenum.stochastic_round_bits(bits, x, saturate=saturate), expected)
    constant = jax.jit(lambda: safenum.stochastic_round_bits(bits, x, saturate=saturate))
    assert_same(constant(), expected)


def test_exactly_unbiased_over_all_bits(rng):
    """16 bits are discarded, so only the upper 16 random bits can matter."""
    x = np.concatenate([SPECIAL, any_floats(rng, 60, "float32")])
    x = x[np.abs(x) <= float(jnp.finfo(jnp.bfloat16).max)]
    upper = np.arange(2**16, dtype=np.uint32)[:, None] << 16
    down, up = reference.neighbours(x, jnp.bfloat16)
    for lower in (0, 0xFFFF):
        y = np.asarray(safenum.stochastic_round_bits(*np.broadcast_arrays(upper | lower, x)))
        assert ((y.view("u2") == down.view("u2")) | (y.view("u2") == up.view("u2"))).all()
        np.testing.assert_array_equal(y.astype(float).mean(0), x)


def test_every_representable_value_is_kept():
    values = np.arange(2**16, dtype=np.uint16).view(jnp.bfloat16)
    x = (values.view("u2").astype("u4") << 16).view("f4")
    for bits in (0, 2**32 - 1):
        assert_same(safenum.stochastic_round_bits(np.full(x.shape, bits, "u4"), x), values)


def test_computed_operand_and_widened_result(rng):
    a, b = rng.standard_normal((2, 999)).astype("f4")
    bits = random_bits(rng, 999)
    y = jax.jit(lambda a, b: safenum.stochastic_round_bits(bits, a * b).astype("f4"))(a, b)
    assert_same(y, reference.stochastic_round_bits(bits, a * b).astype("f4"))


def test_a_host_double_is_read_exactly_with_x64_off():
    x = 1 + 2.0**-39  # 2^-32 of an ulp above 1
    results = [safenum.stochastic_round_bits(np.uint32(2**32 - k), x) for k in (1, 2)]
    assert [float(y) for y in results] == [1 + 2**-7, 1]


def test_keys_give_independent_fair_draws():
    x, keys = jnp.full(2**16, 1 + 2.0**-9), jax.random.split(jax.random.key(0))
    first, second = np.asarray(jax.vmap(safenum.stochastic_round, (0, None))(keys, x)) > 1
    for events, p in ((first, 1 / 4), (first & second, 1 / 16), (first[::2] & first[1::2], 1 / 16)):
        assert abs(events.mean() - p) < 5 * np.sqrt(p * (1 - p) / events.size)


def test_gradient_is_that_of_a_cast(rng):
    x, t = rng.standard_normal((2, 9)).astype("f4")
    key = jax.random.key(0)
    assert_same(
        jax.jvp(lambda x: safenum.stochastic_round(key, x), (x,), (t,))[1], t.astype("bfloat16")
    )
    cotangent = t.astype("bfloat16")
    (gradient,) = jax.vjp(lambda x: safenum.stochastic_round(key, x), x)[1](cotangent)
    assert_same(gradient, cotangent.astype("f4"))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((np.zeros(2, "u8"), np.ones(2, "f4")), TypeError, "bits must be uint32, got uint64"),
        ((np.zeros(2, "i4"), np.ones(2, "f4")), TypeError, "bits must be uint32, got int32"),
        ((np.zeros(1, "u4"), np.ones(2, "f4")), ValueError, r"shape \(1,\) but x has shape \(2,\)"),
        ((np.zeros(2, "u4"), np.ones(2, "c8")), TypeError, "real floating-point, got complex64"),
        ((np.zeros(2, "u4"), np.ones(2, "f4"), "int8"), ValueError, "cannot round into int8"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        safenum.stochastic_round_bits(*arguments)
