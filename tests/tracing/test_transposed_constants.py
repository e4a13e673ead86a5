"""XLA scrambles the bits of a transposed constant that it has moved into a loop."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import safenum
import safenum.numpy as snp
from safenum import DoubleWord, accurate, reproducible
from safenum._arithmetic.extremes import total_order
from safenum._arithmetic.pairs.elementwise import bitcast
from safenum._guards.pin import sign_bit
from safenum._numbers.products import split
from safenum.quantization import quantize
from tests.support import (
    ON_CPU,
    assert_all_same,
    draw,
    on_transposed_constants,
    standard_promotion,
)

KEY = np.array([1, 2], np.uint32)


def elementwise(x, y):
    functions = jnp.add, jnp.multiply, jnp.divide, jnp.arctan2, jnp.maximum, jnp.copysign
    return [f(x, y) for f in functions], -x, jnp.tanh(x), jnp.log(abs(x)), jnp.round(x)


def of_parts(x, y):
    return [f(lax.complex(x, y)) for f in (jnp.sqrt, jnp.tanh, jnp.arcsin)]


def products(x, y):
    return x @ y.T, lax.dot_general(x, y, (([0], [0]), ([1], [1]))), x.sum(0), x.max(0), x.sort()


def double_words(x, y):
    a, b = DoubleWord(x), DoubleWord(y)
    results = a + b, a * b, a / b, abs(a), abs(a).sqrt()
    # The signs of their zeros are not promised.
    return jax.tree.map(lambda word: jnp.where(word == 0, 0, word), results)


FUNCTIONS = {
    "error-free": lambda x, y: (
        safenum.two_sum(x, y),
        safenum.two_prod(x, y),
        safenum.fma(x, y, x),
    ),
    "double words": double_words,
    "rounding": lambda x, _: (
        safenum.round_nearest(x, "float8_e4m3fn"),
        safenum.stochastic_round(KEY, x),
    ),
    "quantize": lambda x, _: quantize(x, "mxfp8_e4m3").dequantize(),
    "highest": lambda x, y: (
        snp.sum(x, 0, accuracy="highest"),
        snp.matmul(x, y.T, accuracy="highest"),
    ),
    **{
        f"{wrapper.__name__} {fun.__name__}": wrapper(fun)
        for wrapper in (accurate, reproducible)
        for fun in (elementwise, of_parts, products)
    },
}


@pytest.mark.skipif(not ON_CPU, reason="it was seen on the CPU")
def test_stock_signbit_is_scrambled(rng):
    x = draw(rng, (3, 32), "float32")
    assert not np.array_equal(on_transposed_constants(jnp.signbit, x), x < 0)


@pytest.mark.guard
@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_results_are_those_for_arguments(name, dtype, rng):
    x, y = draw(rng, (2, 3, 32), dtype)
    x[0, 1], y[2, 5] = -0.0, 2.0**-100
    with standard_promotion():
        got, want = on_transposed_constants(FUNCTIONS[name], x, y), jax.jit(FUNCTIONS[name])(x, y)
    assert_all_same(got, want)


READERS_OF_BITS = {
    "total_order": total_order,
    "sign_bit": sign_bit,
    "split": lambda x: split(x, 12),
}


@pytest.mark.guard
@pytest.mark.parametrize("name", READERS_OF_BITS)
def test_each_reader_of_bits(name, rng):
    """Alone, since the guards of their callers would hide a fault."""
    x, read = draw(rng, (3, 32), "float32"), READERS_OF_BITS[name]
    assert_all_same(on_transposed_constants(read, x), jax.jit(read)(x))


@pytest.mark.guard
@pytest.mark.parametrize("word", ["float32", "float64"])
def test_the_bits_of_a_pair(word, x64_on, rng):
    x = draw(rng, (3, 32), "float64").view("uint64")
    program = jax.make_jaxpr(lambda x: lax.bitcast_convert_type(x, np.float64))(x)

    def read(bits):
        return bitcast(np.dtype(word), np.dtype("float64"), program.eqns[-1], bits).hi

    assert_all_same(on_transposed_constants(read, x), jax.jit(read)(x))
