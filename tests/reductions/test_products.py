"""Dot and matrix products against exact rational arithmetic."""

from functools import partial

import jax
import numpy as np
import pytest

import safenum.numpy as jnp
from safenum import reference
from safenum.testing import assert_max_ulp, ill_conditioned_dot
from tests.support import FLOATS, assert_same, draw, export, standard_promotion

single_and_double = pytest.mark.parametrize("dtype", ["float32", "float64"])


def assert_within(result, a, b, share_of_terms):
    """Half an ulp, and the given share of the sum of the terms' magnitudes."""
    exact, size = reference.dot(a, b), reference.dot(abs(a), abs(b))
    error = abs(reference.sum(np.asarray(result)[None], 0) - exact)
    rounding = abs(exact) * float(jnp.finfo(result.dtype).eps) / 2
    assert (error <= rounding + size * share_of_terms).all()


@pytest.mark.parametrize("dtype", FLOATS)
def test_matrix_products_round_once(dtype, rng):
    a, b = rng.random((6, 200)).astype(dtype), rng.random((200, 5)).astype(dtype)
    y, gradient = jax.jit(
        lambda a: (jnp.matmul(a, b), jax.vjp(partial(jnp.matmul, a), b)[1](a[:, :5])[0])
    )(a)
    assert_max_ulp(y, reference.dot(a, b), 0.51)
    assert_max_ulp(gradient, reference.dot(a.T, a[:, :5]), 0.51)


@single_and_double
@pytest.mark.one_in(3)
def test_high_has_12_extra_bits_and_highest_twice_the_precision(dtype):
    u = float(np.finfo(dtype).eps) / 2
    rng = np.random.default_rng(0)
    a, b = draw(rng, (5, 64), dtype), draw(rng, (64, 4), dtype)
    a[0], b[:, 0] = np.tile(a[0, :32], 2), np.concatenate([b[:32, 0], -b[:32, 0] * (1 + 8 * u)])
    assert_within(jnp.matmul(a, b), a, b, u * 2.0**-12)
    assert_within(jnp.matmul(a, b, accuracy="highest"), a, b, 64 * u * u)


def test_small_terms_in_rows_with_a_large_entry(rng, x64_on):
    a, b = rng.standard_normal((2, 48, 48))
    a[:, 0], b[0] = 2.0**100, 0
    assert_within(jnp.matmul(a, b, accuracy="highest")[:2], a[:2], b, 48 * 2.0**-106)


def test_inf_times_entries_that_fit_in_one_slice(x64_on):
    a, b = np.ones((2, 48, 48))
    b[0, 0] = np.inf
    np.testing.assert_array_equal(jnp.matmul(a, b), (a[:, :, None] * b).sum(1))


def test_badly_scaled_rows(rng, x64_on):
    scales = np.exp2(rng.integers(-900, 900, 30))
    a, b = draw(rng, (5, 30), float) * scales, draw(rng, (30, 4), float) / scales[:, None]
    assert_within(jnp.matmul(a, b), a, b, 30 * 2.0**-53)
    assert_within(jnp.matmul(a, b, accuracy="highest"), a, b, 30 * 2.0**-106)


@single_and_double
def test_range_and_non_finite_entries(dtype):
    big, inf, nan = np.finfo(dtype).max / 2, np.inf, np.nan
    a = np.array([[big, big, 0], [inf, 1, 1], [1, nan, 1], [big, -inf, 0], [1, 2, 3]], dtype)
    b = np.array([[8, 0, 8], [-7, 1, 8], [1, 1, 1]], dtype)
    expected = [[big, big, inf], [inf, nan, inf], [nan] * 3, [inf, -inf, -inf], [-3, 5, 27]]
    assert_same(jnp.matmul(a, b), np.array(expected, dtype))


@pytest.mark.parametrize(
    ("dtype", "accuracy", "condition"),
    [
        ("float32", "high", 1e6),
        ("float64", "high", 1e13),
        ("float32", "highest", 1e40),
        ("float64", "highest", 1e200),
    ],
)
@pytest.mark.one_in(3)
def test_vector_dots_keep_their_accuracy_under_vmap(dtype, accuracy, condition):
    x, y = ill_conditioned_dot(200, condition, dtype)
    dot = partial(jnp.dot, accuracy=accuracy)
    every_pair = jax.vmap(jax.vmap(dot, (0, None)), (None, 0))
    single, grid = jax.jit(
        lambda x, y: (dot(x, y), every_pair(jnp.stack([x] * 3), jnp.stack([y] * 2)))
    )(x, y)
    for result in (single, grid):
        assert_max_ulp(result, reference.dot(x, y), 0.5 if accuracy == "highest" else 0.51)


def test_complex_dot_is_exact_at_highest(x64_on):
    x, y = ill_conditioned_dot(100, 1e100, float)
    z = jnp.vdot(x[:50] + 1j * x[50:], y[:50] + 1j * y[50:], accuracy="highest")
    assert_max_ulp(z.real, reference.dot(x, y), 0.5)
    assert_max_ulp(z.imag, reference.dot(x[:50], y[50:]) - reference.dot(x[50:], y[:50]), 0.5)


CALLS = [
    lambda m, x: m.einsum(x, [0, 1, 2], x, [0, 3, 2], [3, 1]),
    lambda m, x: m.einsum("bii->b", x),
    lambda m, x: m.einsum("...i,...j,j", x, x, x[0, 0], optimize=False),
    lambda m, x: m.dot(2, x),
    lambda m, x: m.matmul(x[:, :, :0], x[:, :0]),
    lambda m, x: m.matmul(x * 1j, x[0]),
    lambda m, x: m.tensordot(x, x, [[0, 2], [0, 1]]),
    lambda m, x: m.dot(x.astype(int), x[0].astype(int)),
    lambda m, x: m.matmul(
        x.astype("bfloat16"), x.astype("bfloat16"), preferred_element_type="float32"
    ),
]


@single_and_double
@pytest.mark.one_in(3)
def test_arguments_mean_what_they_mean_in_jax(dtype, rng):
    x = rng.integers(1, 9, (2, 3, 3)).astype(dtype)
    with standard_promotion(), jax.default_matmul_precision("float32"):
        results = [jax.jit(lambda x, m=m: [c(m, x) for c in CALLS])(x) for m in (jnp, jax.numpy)]
    jax.tree.map(np.testing.assert_array_equal, *results)
    assert [y.dtype for y in results[0]] == [y.dtype for y in results[1]]


def test_precision_is_the_callers_choice_but_the_default_is_not():
    x = np.ones((2, 2), "f4")

    def text(**options):
        with jax.default_matmul_precision("tensorfloat32"):
            return export(partial(jnp.matmul, **options), x, x, platforms=["cuda"]).mlir_module()

    assert "f64" in text()
    assert "HIGHEST" in text(accuracy="fast")
    assert "f64" not in text(accuracy="fast") + text(precision="default")


def test_terms_of_a_matrix_product_are_never_built(x64_on):
    x = jax.ShapeDtypeStruct((256, 256), float)
    memory = (
        jax.jit(partial(jnp.matmul, accuracy="highest")).lower(x, x).compile().memory_analysis()
    )
    assert memory.temp_size_in_bytes <= 16 * memory.argument_size_in_bytes
