"""`limit` is right, or NaN."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from safenum import accurate, limit
from tests.programs.transformations import TRANSFORMATIONS
from tests.support import slow

NAN = np.nan

# The function, and the limits at 0 of its value and its first two derivatives.
FUNCTIONS = [
    (lambda x: jnp.sin(x) / x, 1, 0, -1 / 3),
    (lambda x: (1 - jnp.cos(x)) / x**2, 1 / 2, 0, -1 / 12),
    (lambda x: (jnp.exp(x) - 1 - x) / x**2, 1 / 2, 1 / 6, 1 / 12),
    (lambda x: jnp.log(1 + x) / x, 1, -1 / 2, 2 / 3),
    (lambda x: jnp.where(x == 0, 0, x / jnp.where(x == 0, 1, jnp.expm1(x))), 1, -1 / 2, 1 / 6),
    (lambda x: jnp.cos(jnp.sqrt(jnp.maximum(x * x, 1e-12))), 1 - 5e-13, 0, -1),
    (lambda x: jnp.exp(-((x / 1e-6) ** 2)), 1, 0, -2e12),
    (lambda x: x * jnp.log(x), 0, NAN, NAN),
    (lambda x: 2 + jnp.sqrt(-x), 2, NAN, NAN),
    (abs, 0, NAN, 0),
    (jnp.sign, NAN, 0, 0),
    (lambda x: 1 / x, NAN, NAN, NAN),
    (lambda x: 1 + 1e-12 / x, NAN, NAN, NAN),
    (lambda x: jnp.sin(1 / x), NAN, NAN, NAN),
    (lambda x: jnp.exp(-((x / 1e-6) ** 2)) / x, NAN, NAN, NAN),
    (lambda x: jnp.maximum(abs(x) - 1e-5, 0), 0, 0, 0),
]


@pytest.mark.parametrize("dtype", ["float64", *slow("float32")])
@pytest.mark.parametrize("order", [0, *slow(1, 2)])
def test_each_element_has_its_own_verdict(order, dtype):
    def all_of(x):
        return jnp.stack([fun(x) for fun, *_ in FUNCTIONS])

    for _ in range(order):
        all_of = jax.jacfwd(all_of)
    exact, bound = [row[1 + order] for row in FUNCTIONS], max(1e-13, float(jnp.finfo(dtype).eps))
    np.testing.assert_allclose(limit(all_of)(jnp.zeros((), dtype)), exact, rtol=bound)


@pytest.mark.slow
@pytest.mark.usefixtures("x64_on")
def test_digits_that_fade_away_from_zero():
    assert limit(lambda x: (x - 1 - jnp.sin(x - 1)) / (x - 1) ** 3)(1.0) == pytest.approx(
        1 / 6, 1e-13
    )


@pytest.mark.slow
@pytest.mark.usefixtures("x64_on")
def test_at_every_scale():
    def fun(x, scale):
        u = x / scale - 1
        return u / jnp.expm1(u)

    scales = 10.0 ** np.arange(-9, 10)
    curvatures = jax.vmap(jax.hessian(limit(fun, argnums=0)))(scales, scales)
    np.testing.assert_allclose(curvatures, 1 / 6 / scales**2, rtol=1e-13)


@pytest.mark.slow
def test_a_matern_kernel_in_three_dimensions():
    def matern(x):
        r = 5**0.5 * jnp.linalg.norm(x)
        return (1 + r + r * r / 3) * jnp.exp(-r)

    np.testing.assert_allclose(
        jax.hessian(limit(matern))(jnp.zeros(3)), -5 / 3 * np.eye(3), 2.0**-23
    )


def test_a_limit_that_depends_on_the_direction_is_nan():
    assert jnp.isnan(limit(lambda x, y: x * y / (x * x + y * y))(0.0, 0.0))


@pytest.mark.parametrize("name", TRANSFORMATIONS)
@pytest.mark.slow
def test_under_each_transformation(name):
    x, transform = jnp.arange(-4.0, 4), TRANSFORMATIONS[name]
    actual = transform(limit(lambda x: (x**3 + x) / x))(x)
    np.testing.assert_allclose(actual, transform(lambda x: x**2 + 1)(x), rtol=1e-6, atol=1e-20)


def test_it_takes_what_accurate_takes():
    seen = []

    def fun(tree, power, *, name):
        jax.debug.callback(seen.append, tree["x"])
        return {
            name: jnp.sin(tree["x"]) ** power / tree["x"] ** power,
            "n": tree["n"] + 1,
            "is": tree["x"] == 0,
        }

    result = limit(fun)({"x": jnp.zeros(2, "bfloat16"), "n": jnp.int32(1)}, 2, name="y")
    jax.effects_barrier()
    assert (result["y"].dtype, result["y"].tolist(), result["n"]) == ("bfloat16", [1, 1], 2)
    assert (result["is"].tolist(), len(seen)) == ([True, True], 1)


@pytest.mark.slow
def test_complex_numbers_closures_and_other_wrappers():
    assert limit(lambda z: jnp.expm1(z) / z)(0j) == pytest.approx(1, 1e-20)
    assert jnp.isnan(limit(lambda z: z.conj() / z)(0j))
    assert jax.grad(lambda a: limit(lambda x: jnp.sin(a * x) / x)(0.0))(2.0) == 1
    assert accurate(lambda x: limit(lambda x: jnp.sin(x) / x)(x) - 1)(np.float32(0)) == 0


@pytest.mark.slow
def test_a_key_may_be_a_result():
    key = jax.random.key(0)
    assert limit(lambda x, key: (x / x, key))(0.0, key)[1] == key


def test_only_the_chosen_arguments_approach():
    def fun(label, x):
        return jnp.where(label == 1, jnp.sin(x) / x, 5)

    assert limit(fun, argnums=-1)(np.float32(1), 0.0) == 1


def test_refusals():
    with pytest.raises(ValueError, match=r"safenum.limit: argnums is \(1,\), but the call has 1"):
        limit(jnp.sin, argnums=1)(0.0)
    with pytest.raises(TypeError, match=r"safenum\.limit: no argument .* holds a float"):
        limit(jnp.sin)(jnp.arange(2))


def test_it_needs_float64(without_float64):
    with pytest.raises(ValueError, match=r"safenum\.limit: .* needs float64"):
        limit(lambda x: x / x)(0.0)
