"""What a mask leaves unused adds nothing to a derivative. Any other zero is no mask."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import safenum
import safenum.numpy as snp
from tests.programs.transformations import TRANSFORMATIONS
from tests.support import slow

X = np.array([-1, 4, 9, 0], "float32")
USED = X > 0
SLOPES = [0, 1 / 4, 1 / 6, 0]


def plainly(fun):
    return safenum.accurate(fun, dtype="float32")


def in_a_loop(x):
    """Each step masks what the one before has made."""

    def step(state, _):
        y, total = state
        return (jnp.sqrt(x), total + jnp.where(USED, y, 0).sum()), None

    return lax.scan(step, (jnp.zeros(4), 0.0), length=2)[0][1]


def first_if(condition, *choices):
    return lax.cond(condition, lambda a, _: a, lambda _, b: b, *choices)


def through_products(x):
    hidden = jnp.tanh(jnp.sqrt(x)[:, None] @ jnp.full((1, 3), 2.0**-20)) @ jnp.ones(3)
    return jnp.where(USED, hidden, 0).sum() * 2.0**20 / 3


def of_weights_in_products(w):
    rows = jnp.array([[0, 1, 0, 0], [np.nan] * 4, [0, 0, 1, 0]])
    return jnp.where(jnp.isnan(y := rows @ w), 0, jnp.sqrt(y)).sum()


def through_a_convolution(x):
    y = lax.conv(jnp.sqrt(x).reshape(4, 1, 1), jnp.ones((1, 1, 1)), (1,), "VALID")
    return jnp.where(USED, y.ravel(), 0).sum()


def through_a_solve(x):
    y = jax.vmap(jnp.linalg.solve)(1 / jnp.sqrt(x).reshape(4, 1, 1), jnp.ones((4, 1)))
    return y[1:3].sum()


# Each is the sum of the roots of the positive elements.
MASKS = {
    "where": lambda x: jnp.where(x > 0, jnp.sqrt(x), 0).sum(),
    "clip": lambda x: jnp.clip(jnp.sqrt(jnp.abs(x) * USED), 1, 5).sum(),
    "relu": lambda x: jax.nn.relu(jnp.sqrt(x * USED) - 1).sum(),
    "slice": lambda x: jnp.sqrt(x)[1:3].sum(),
    "indices": lambda x: jnp.sqrt(x)[np.array([2, 1])].sum(),
    "dynamic slice": lambda x: lax.dynamic_slice(jnp.sqrt(x), (x.argmax() - 1,), (2,)).sum(),
    "overwritten": lambda x: jnp.sqrt(x).at[np.array([0, 3])].set(1).sum(),
    "comparison": lambda x: (jnp.sqrt(x) / 2 * ((x > 0) * jnp.full(4, 3.0) / 1.5)).sum(),
    "where of a sum": lambda x: jnp.sqrt(x).sum(where=USED),
    "nansum": lambda x: jnp.nansum(jnp.sqrt(x - (x == 0))),
    "top_k": lambda x: lax.top_k(jnp.sqrt(x * USED), 2)[0].sum(),
    "largest": lambda x: jnp.sqrt(x * USED).reshape(2, 2).max(1).sum(),
    "transposed": lambda x: jnp.sqrt(x).reshape(2, 2).T[::-1].diagonal().sum(),
    "prefix": lambda x: jnp.cumsum(jnp.sqrt(x[1:]))[1],
    "cond": lambda x: first_if(x[0] < 0, *jnp.split(jnp.sqrt(jnp.roll(x, -1)), 2)).sum(),
    "batched cond": lambda x: jax.vmap(first_if)(x > 0, jnp.sqrt(x), jnp.zeros(4)).sum(),
    "loop": in_a_loop,
    "last state": lambda x: lax.scan(lambda y, x: (jnp.sqrt(x), y), 0.0, x[1:])[1].sum(),
    "checkpoint": jax.checkpoint(lambda x: jnp.where(x > 0, jnp.sqrt(x), 0).sum()),
    "products": through_products,
    "weights in products": of_weights_in_products,
    "convolution": through_a_convolution,
    "solve": through_a_solve,
    "our where": lambda x: snp.sum(jnp.sqrt(x), where=USED),
    "our rows": lambda x: snp.linalg.norm(jnp.sqrt(x)[:, None], axis=1)[1:3].sum(),
}


@pytest.mark.parametrize("wrap", [plainly, *slow(safenum.accurate)])
@pytest.mark.parametrize("name", MASKS)
def test_first_derivative(name, wrap):
    assert not jnp.isfinite(jax.jit(jax.grad(MASKS[name]))(X)).all()
    np.testing.assert_allclose(wrap(jax.grad(MASKS[name]))(X), SLOPES, rtol=1e-6)


@pytest.mark.parametrize("name", MASKS)
@pytest.mark.one_in(6)
def test_second_derivative_from_outside(name):
    actual = jax.hessian(safenum.accurate(MASKS[name]))(X)
    np.testing.assert_allclose(actual, np.diag([0, -1 / 32, -1 / 108, 0]), rtol=1e-6, atol=1e-12)


@pytest.mark.parametrize("name", TRANSFORMATIONS)
@pytest.mark.one_in(4)
def test_under_each_transformation(name):
    def slopes(mask):
        return jax.grad(lambda x: jnp.where(x > 0, jnp.sqrt(mask(x)), 0).sum())

    x, transform = jnp.arange(-4.0, 4), TRANSFORMATIONS[name]
    actual = transform(safenum.accurate(slopes(lambda x: x)))(x)
    by_hand = transform(slopes(lambda x: jnp.where(x > 0, x, 1)))(x)
    np.testing.assert_allclose(actual, by_hand, rtol=1e-6)


def test_in_a_while_loop():
    def fun(x):
        root = lambda y: jnp.maximum(jnp.sqrt(y * USED), 1)  # noqa: E731
        return lax.while_loop(lambda y: y.max() > 5, root, x).sum()

    np.testing.assert_allclose(plainly(jax.jacfwd(fun))(X), SLOPES, rtol=1e-6)


@pytest.mark.parametrize(
    "fun",
    [
        lambda x: jnp.exp(jnp.log(x)),
        lambda x: jnp.sqrt(x) ** 2,
        lambda x: (jnp.sqrt(x) * jnp.array([0.0, 1]))[0],
        lambda x: jnp.sqrt(jnp.sqrt(x * x)),
        lambda x: jnp.sqrt(x + x * x),
        lambda x: jnp.log(jnp.sqrt(x * x)) / 2,
        lambda x: (x * x) ** 0.25,
        lambda x: jnp.sqrt((x + 1) * (x + 1) - 1),
    ],
)
@pytest.mark.parametrize("zero", [0.0, np.float32(0)])
def test_a_zero_that_only_happens_to_be_one_stays_visible(fun, zero):
    assert not jnp.isfinite(plainly(jax.grad(fun))(zero))


def test_a_constant_point_is_no_start_of_a_sum():
    fun = jax.grad(lambda x, y: jnp.sqrt(x + y * y))
    assert not jnp.isfinite(plainly(fun)(0.0, np.float32(0)))


def test_a_length_that_only_underflows_is_not_zero():
    assert not jnp.isfinite(plainly(jax.grad(jnp.linalg.norm))(jnp.array([1e-30, 0]))[0])


def test_the_programs_own_products_stay_as_they_are():
    value, _ = plainly(jax.value_and_grad(MASKS["comparison"]))(X)
    assert jnp.isnan(value)


LENGTHS = {
    "norm": jnp.linalg.norm,
    "third norm": lambda x: jnp.linalg.norm(x, 3),
    "complex": lambda x: jnp.linalg.norm(x * (1 + 2j)),
    "std": jnp.std,
    "dot": lambda x: jnp.sqrt(x @ x),
    "metric": lambda x: jnp.sqrt(x @ (1 + jnp.eye(6)) @ x),
    "power": lambda x: (x**2).mean() ** 0.5,
    "sum": lambda x: jnp.sqrt(sum(y**2 for y in x)),
    "written out": lambda x: jnp.sqrt(2 * x[0] ** 2 + x[1] * x[1]),
    "expanded": lambda x: jnp.sqrt(jnp.maximum((x + 1) @ (x + 1) - 2 * (x + 1).sum() + 6, 0)),
    "off a diagonal": lambda x: jnp.sqrt((x[:, None] - x) ** 2 + jnp.eye(6)).sum(),
    "chosen": lambda x: jnp.sqrt(jnp.where(jnp.eye(6, dtype=bool), 1, (x[:, None] - x) ** 2)).sum(),
}


@pytest.mark.parametrize("derivative", [jax.grad, *slow(jax.jacfwd)])
@pytest.mark.parametrize("name", LENGTHS)
def test_a_length_of_zero_has_the_slope_zero(name, derivative):
    slopes = plainly(derivative(lambda x: LENGTHS[name](x) + x[0]))(jnp.zeros(6))
    assert slopes.tolist() == [1, 0, 0, 0, 0, 0]


@pytest.mark.parametrize("name", LENGTHS)
@pytest.mark.one_in(4)
def test_its_square_gets_no_finite_curvature(name):
    curvature = plainly(jax.hessian(lambda x: LENGTHS[name](x) ** 2))(jnp.zeros(6))
    assert not jnp.isfinite(curvature[0, 0])


def test_a_derivative_with_no_cause_is_the_same_program():
    def loss(w, x):
        return lax.scan(lambda y, x: (jnp.tanh(y @ w + x),) * 2, x[0], x)[1].sum()

    def choices(fun):
        text = jax.jit(fun).lower(jnp.eye(3), jnp.ones((5, 3, 3))).compile().as_text()
        return len(re.findall(r" select\(", text))

    assert choices(plainly(jax.grad(loss))) == choices(jax.grad(loss))
