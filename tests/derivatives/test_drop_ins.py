"""No drop-in turns JAX's NaN into a wrong derivative."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import safenum.numpy as snp
from tests.contract import ROWS, rows
from tests.derivatives.programs import RING
from tests.support import draw, x64

CURVED = [r for r in ROWS if r.definition and r.stock_function and not (r.linear or r.is_double)]
# Vectors have a test below. A solver that cuts off a rank has the derivative at that rank.
CURVED = [r for r in CURVED if not r.path.endswith(("eigh", "svd", "lstsq", "polyfit"))]
CURVED = [r for r in CURVED if not r.path.endswith("gammainc")]  # JAX's has no second derivative


def special_operands(row, rng):
    for change in (
        lambda x: x * 0,
        lambda x: x * 0 + 1,
        np.round,
        lambda x: np.where(rng.random(x.shape) < 0.5, 0, x),
        lambda x: x * 0 + np.eye(*x.shape[-2:]) if x.ndim > 1 else x,
        lambda x: x * 0 + 1 + np.eye(*x.shape[-2:]) if x.ndim > 1 else x,
    ):
        yield [np.asarray(change(x), x.dtype) for x in row.operands(rng)]


@rows(CURVED)
def test_where_jax_has_nan_a_finite_derivative_is_that_of_the_points_nearby(row, rng):
    """But for the slope 0 of a norm or a standard deviation of 0."""
    direction = row.operands(rng)

    def derivatives(fun):
        def loss(xs):
            y = jnp.concatenate([jnp.ravel(y) for y in jax.tree.leaves(fun(*xs))])
            return (y + y * y * np.cos(np.arange(y.size))).real.sum()

        def both(xs):
            return jax.jvp(
                jax.grad(loss),
                (xs,),
                ([t.astype(x.dtype) for t, x in zip(direction, xs, strict=True)],),
            )

        compiled = jax.jit(both)
        return lambda xs: [np.concatenate([np.ravel(y) for y in ys]) for ys in compiled(xs)]

    ours, stock = derivatives(row.ours), derivatives(row.stock)
    for case, operands in enumerate(special_operands(row, rng)):
        if not all(np.isfinite(y).all() for y in jax.tree.leaves(row.ours(*operands))):
            continue
        if row.path.endswith("vector_norm") and operands[0].any() and not operands[0].all():
            continue  # a complex 0 among other numbers is flat, as in JAX's `abs`
        actual, jaxs = ours(operands), stock(operands)
        for order in (0, 1):
            is_ours = np.isfinite(actual[order]) & ~np.isfinite(jaxs[order])
            if not is_ours.any() or (not order and row.path.endswith(("norm", "std"))):
                continue
            for _ in range(2):
                with x64(True):
                    near = stock(
                        [x + 1e-5 * draw(rng, x.shape, np.result_type(x, float)) for x in operands]
                    )
                size = 1 + abs(actual[order][is_ours]).max()
                assert abs(actual[order] - near[order])[is_ours].max() < 0.01 * size, (case, order)


@pytest.mark.parametrize("dtype", ["float32", pytest.param("float64", marks=pytest.mark.slow)])
@pytest.mark.parametrize("length", [snp.linalg.norm, snp.std, lambda x: snp.linalg.norm(x, 2.5)])
def test_a_length_of_zero_has_the_slope_zero_and_no_curvature(length, dtype):
    x = jnp.zeros(3, dtype)
    assert not jax.grad(length)(x).any()
    for outer in (jax.jacfwd, jax.jacrev):
        assert not jnp.isfinite(outer(jax.grad(lambda x: length(x) ** 2))(x)).any()


def test_a_norm_of_low_order_is_steep_at_a_zero_element():
    slopes = jax.grad(lambda x: snp.linalg.norm(x, 0.5))(jnp.array([0.0, 4]))
    assert jnp.isfinite(slopes).tolist() == [False, True]


@pytest.mark.parametrize("matrix", [np.ones((3, 3)) + np.eye(3), RING + 3 * np.eye(6)])
@pytest.mark.parametrize("derivative", [jax.grad, jax.jacfwd])
def test_tied_vectors_have_no_finite_derivative_and_the_others_keep_theirs(matrix, derivative):
    def exponential(a):
        w, v = snp.linalg.eigh(a)
        return ((v * jnp.exp(w)) @ v.T)[0, 1]

    def polar(a):
        u, _, vh = snp.linalg.svd(a)
        return (u @ vh)[0, 1]

    a = matrix.astype("float32")
    for fun in (exponential, polar):
        assert not jnp.isfinite(derivative(fun)(a)[0, 1])
    assert not jnp.isfinite(
        jax.jacfwd(derivative(lambda a: jnp.exp(snp.linalg.eigvalsh(a)).sum()))(a)[0, 1, 0, 1]
    )
    top = np.linalg.eigh(matrix)[1][:, -1]
    largest = derivative(lambda a: snp.linalg.eigvalsh(a)[-1])(a)
    np.testing.assert_allclose(largest, np.outer(top, top), atol=1e-7)


@pytest.mark.slow
@pytest.mark.usefixtures("x64_on")
def test_an_entry_that_is_exactly_one_has_its_derivative_in_pairs():
    slopes = jax.grad(lambda a: snp.linalg.det(a, accuracy="highest"))(np.array([[1.0, 2], [3, 1]]))
    assert slopes.tolist() == [[1, -3], [-2, 1]]
