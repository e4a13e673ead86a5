"""Long products, covariances, convolutions, polynomials and spectra."""

import jax
import mpmath
import numpy as np
import pytest
import scipy.signal

import safenum.numpy as jnp
from safenum import reference
from safenum._tracing.target import forms_for
from safenum.scipy import signal
from safenum.testing import assert_max_ulp, ill_conditioned_dot, normwise_error
from tests.support import assert_same, draw, slow, standard_promotion

single_and_double = pytest.mark.parametrize("dtype", ["float32", *slow("float64")])


@pytest.mark.parametrize("dtype", ["float32", "float64", *slow("complex64", "complex128")])
def test_long_products_round_once_and_never_overflow_early(dtype, rng):
    x = (1 + draw(rng, (2, 2**14 + 3), dtype) / 100).astype(dtype)
    huge = 2.0 ** (np.finfo(dtype).maxexp - 30)
    x[1, 10:50], x[1, 60:100] = x[1, 10:50] * huge, x[1, 60:100] / huge
    total, prefixes = jax.jit(lambda x: (jnp.prod(x, 1), jnp.cumprod(x, 1)))(x)
    exact = reference.cumprod(x, 1)
    assert_max_ulp(total, exact[:, -1], 0.51)
    assert_max_ulp(prefixes[:, 99::97], exact[:, 99::97], 0.51)


@pytest.mark.slow
def test_complex_prefixes_of_many_rows_round_once(rng, x64_on):
    x = 1 + draw(rng, (20, 256), "complex128") / 100
    assert_max_ulp(jax.jit(lambda x: jnp.cumprod(x, 1))(x), reference.cumprod(x, 1), 0.51)


@single_and_double
@pytest.mark.slow
def test_zeros_and_infinities_in_products(dtype):
    x = np.array([[2, 0, 3], [2, np.inf, -1], [0, np.inf, 1], [-0.0, 1, 1], [0, 5, 0]], dtype)
    assert_same(jnp.cumprod(x, 1), jax.numpy.cumprod(x, 1))
    assert_same(jnp.prod(x, 1), jax.numpy.prod(x, 1))
    assert jax.grad(jnp.prod)(x[0]).tolist() == [0, 6, 0]
    assert jnp.prod(x[:, :0], 1).tolist() == [1] * 5


def test_a_few_extreme_factors():
    n = 9
    x = np.array([2.0**127] * n + [2.0**-126] * n, "f4")
    assert jnp.prod(x) == jnp.cumprod(x)[-1] == 2**n
    assert jnp.prod(x[n - 3 : n + 3]) == jnp.cumprod(x[n - 3 : n + 3])[-1] == 8


@single_and_double
def test_cov_agrees_with_var(dtype, rng):
    x = np.array([1000000.2, *[1000000.1, 1000000.3] * 500], dtype)
    assert_same(jnp.cov(x), jnp.var(x, ddof=1))
    assert jnp.cov(np.full(41, 1000000.1, dtype)) == jnp.cov(np.ones(49, dtype)) == 0
    rows = 1e4 + draw(rng, (3, 50), dtype)
    huge = np.ldexp(rows, np.finfo(dtype).maxexp - 20)
    assert_max_ulp(jnp.corrcoef(huge), reference.corrcoef(rows), 0.51)
    counts = np.arange(50, dtype="i4") % 3
    with standard_promotion():
        weighted = jnp.cov(rows, fweights=counts)
    assert_max_ulp(weighted, reference.cov(np.repeat(rows, counts, 1)), 0.51)


@single_and_double
def test_trapezoid_cross_and_multi_dot(dtype, rng):
    a = draw(rng, (5, 3), dtype)
    b, v = (
        a * (1 + draw(rng, (5, 3), dtype) * 1e-5),
        np.array([4, 0, -4], dtype) / np.finfo(dtype).eps + np.array([0, 1, 0], dtype),
    )
    assert_max_ulp(jnp.cross(a, b), reference.cross(a, b), 0.51)
    assert_max_ulp(jnp.trapezoid(a, b), reference.trapezoid(a, b), 0.51)
    assert_max_ulp(
        jnp.trapezoid(a, dx=0.25, axis=0), reference.trapezoid(a.T, np.arange(5) / 4), 0.51
    )
    assert jnp.trapezoid(v) == jnp.linalg.multi_dot([v, np.ones(3, dtype)]) == 1


@pytest.mark.parametrize(("dtype", "condition"), [("float32", 1e6), ("float64", 1e13)])
def test_a_direct_convolution_is_as_accurate_as_a_dot(dtype, condition):
    x, y = ill_conditioned_dot(300, condition, dtype)
    result = jnp.correlate(x, y, "full")
    exact = [reference.dot(x[:n], y[-n:]) for n in (1, 200, 300)]
    assert_max_ulp(result[np.array([0, 199, 299])], exact, 0.51)
    assert_same(jnp.correlate(x, y, accuracy="highest"), jnp.dot(x, y, accuracy="highest")[None])


def test_an_infinite_tap_does_not_meet_the_padding(x64_on):
    assert jnp.convolve(np.ones(3), np.array([1, np.inf])).tolist() == [1, *[np.inf] * 3]


@pytest.mark.parametrize(
    "case",
    [
        ((3, 9001), (2, 5), "full"),
        *slow(((301, 77), (4, 3), "same"), ((5, 6, 7), (2, 3, 2), "valid")),
    ],
)
def test_a_convolution_of_many_blocks_and_its_gradients(case, rng, x64_on):
    first, second, mode = case

    def results(module, a, b):
        y, pull_back = jax.vjp(lambda a, b: module.convolve(a, b, mode, "direct"), a, b)
        return y, *pull_back(y)

    a, b = (rng.integers(-9, 10, shape).astype(float) for shape in (first, second))
    for ours, exact in zip(results(signal, a, b), results(jax.scipy.signal, a, b), strict=True):
        np.testing.assert_array_equal(ours, exact)  # whole numbers


def test_every_method_of_convolve_agrees():
    x = np.array([3000, 1, 0], "f4")
    assert signal.convolve(x, x, method="fft")[2] == signal.convolve(x, x)[2] == 1


@pytest.mark.parametrize("degree", [4, *slow(20)])
@pytest.mark.parametrize(("dtype", "near"), [("float32", 1.02), ("float64", 1.001)])
def test_polyval_near_a_multiple_root(dtype, near, degree):
    p = np.append(np.array([1, -4, 6, -4, 1], dtype), np.zeros(degree - 4, dtype))
    x = np.array([near, 2 - near, 3], dtype)
    assert_max_ulp(jnp.polyval(p, x), reference.polyval(p, x), 0.51)
    assert jnp.polyval(p, np.array(np.inf, dtype)) == np.inf


@pytest.mark.guard
@pytest.mark.parametrize(("platform", "dtype"), [("cpu", "float64"), ("tpu", "float32")])
def test_polyval_near_underflow(platform, dtype, rng):
    p = (np.finfo(dtype).tiny * rng.uniform(1, 2, 3) * 64).astype(dtype)
    x = rng.uniform(1e9, 2e9, 50).astype(dtype)
    with forms_for(platform):
        for y in jnp.polyval(p, x), jax.jit(lambda x: jnp.polyval(p, x))(x):
            assert_max_ulp(y, reference.polyval(p, x), 0.51)
        # Here a larger scale could overflow, so only Horner's own bound holds.
        x = (np.finfo(dtype).max ** 0.97 * rng.uniform(1, 2, 50)).astype(dtype)
        assert_max_ulp(jnp.polyval(p, x), reference.polyval(p, x), 4)


@pytest.mark.parametrize(
    "dtype", ["float64", pytest.param("complex128", marks=pytest.mark.exhaustive)]
)
def test_polyval_cancels_at_both_ends_of_the_range(dtype):
    """By its coefficients or by x, and each beside the others."""
    p = np.array([[-2e-296, 1.2e-295, -1.1e-295], [1, -1.01e-150, 0], [-2e306, 1.2e307, -1.1e307]])
    p, x = p.T.astype(dtype), np.array([1.1, 1e-150, 1.1], dtype)
    exact = [reference.polyval(c.real, y.real) for c, y in zip(p.T, x, strict=True)]
    assert_max_ulp(jnp.polyval(p, x).real, np.array(exact), 0.51)


@pytest.mark.parametrize("degree", [*slow(3), pytest.param(19, marks=pytest.mark.exhaustive)])
def test_the_derivatives_of_polyval_near_underflow(degree, x64_on, rng):
    p = rng.uniform(1, 2, degree + 1) * rng.choice([-1, 1], degree + 1)
    x, ones, powers = rng.uniform(-1.2, 1.2, 50), np.ones(50), np.arange(degree, -1, -1)
    tiny, cotangent = np.ldexp(p, -1005), np.ldexp(rng.uniform(1, 2, 50), -1005)
    pull_back = jax.jit(lambda p, c: jax.vjp(jnp.polyval, p, x)[1](c))
    with mpmath.workprec(256):
        slope = reference.polyval(reference.exact(tiny[:-1]) * powers[:-1], x)
        sums = reference.exact(cotangent) @ reference.exact(x)[:, None] ** powers
    assert_max_ulp(pull_back(tiny, ones)[1], slope, 0.51)
    assert_max_ulp(pull_back(p, cotangent)[0], sums, 0.51)
    tangent = jax.jvp(lambda p: jnp.polyval(p, x), (p,), (tiny,))[1]
    assert_max_ulp(tangent, reference.polyval(tiny, x), 0.51)


@pytest.mark.parametrize(
    "product",
    [
        pytest.param(lambda x: jnp.prod(x, 1), marks=pytest.mark.slow),
        pytest.param(
            lambda x: jnp.cumprod(x, 1, accuracy="highest")[:, -1], marks=pytest.mark.exhaustive
        ),
    ],
    ids=["prod", "cumprod"],
)
def test_the_gradient_of_a_product_at_the_ends_of_the_range(product, x64_on, rng):
    exponents = [[-510, -505, 0, 0], [-600, 600, -600, 600], [600, 600, -600, -600]]
    x = np.ldexp(rng.uniform(1, 2, (60, 4)), np.tile(exponents, (20, 1)))
    with mpmath.workprec(256):
        exact = reference.exact(x).prod(1)[:, None] / reference.exact(x)
    assert_max_ulp(jax.grad(lambda x: product(x).sum())(x), exact, 0.51)


@pytest.mark.parametrize(
    "window", [("kaiser", 8.0), np.hamming(32).astype("f4")], ids=["name", "array"]
)
@pytest.mark.slow
def test_spectra_round_once_with_any_window(window, rng):
    x = 1000 + draw(rng, 400, "float32")
    for name, options in (("stft", {}), ("welch", {"average": "median", "detrend": "linear"})):
        with standard_promotion():
            ours = getattr(signal, name)(x, 0.1, window, 32, **options)
        exact = getattr(scipy.signal, name)(
            x.astype(float),
            0.1,
            window if type(window) is tuple else window.astype(float),
            32,
            **options,
        )
        for got, want in zip(ours, exact, strict=True):
            assert normwise_error(got, want) <= 2.0**-24


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64"])
def test_equal_values_have_no_covariance_at_fast_either(dtype):
    for n in (41, 49, 55):
        assert not jnp.cov(np.ones((2, n), dtype), accuracy="fast").any()


@pytest.mark.exhaustive
@pytest.mark.parametrize("shape", [(100, 50021), (3001, 1501)])
def test_a_large_float64_cov_holds_a_small_multiple_of_its_data(shape, x64_on, rng):
    x = 1e6 + draw(rng, shape, float)
    compiled = jax.jit(jnp.cov).lower(x).compile()
    covariances, sizes = np.asarray(compiled(x)), compiled.memory_analysis()
    assert sizes.temp_size_in_bytes < 6 * (x.nbytes + covariances.nbytes)
    ends = [0, -1]
    assert_max_ulp(covariances[np.ix_(ends, ends)], reference.cov(x[ends]), 0.501)
