"""Ragged and sparse products under `reproducible` and `accurate`, against sums of fractions."""

from fractions import Fraction
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from safenum import accurate, reproducible
from tests.support import assert_all_same, assert_same, draw, standard_promotion

sparse = pytest.importorskip("jax.experimental.sparse")  # which may need absl-py

exhaustive = partial(pytest.param, marks=pytest.mark.exhaustive)
with_each_tool = pytest.mark.parametrize(
    ("tool", "dtype"),
    [
        pytest.param(reproducible, "float32", marks=pytest.mark.slow),
        pytest.param(accurate, "float64", marks=pytest.mark.slow),
        (accurate, "float32"),
        exhaustive(reproducible, "float64"),
        exhaustive(lambda f: reproducible(accurate(f)), "float32"),
        exhaustive(lambda f: reproducible(accurate(f)), "float64"),
    ],
)
has_every_form = hasattr(lax, "ragged_dot_general")
fractions = np.vectorize(lambda x: Fraction(float(x)), [object])


@pytest.fixture(autouse=True)
def _promotion_that_jax_needs():
    with standard_promotion():
        yield


def assert_nearest(actual, exact, dtype):
    assert_all_same(actual, [y.astype(float).astype(dtype) for y in exact])


@with_each_tool
@pytest.mark.skipif(not has_every_form, reason="this JAX has no such gradient")
def test_experts_and_their_gradients(rng, tool, dtype):
    """The sizes are traced. They take each padded length, and leave rows in no group."""
    x, w, ct = (draw(rng, shape, dtype) for shape in [(40, 5), (8, 5, 3), (40, 3)])

    def fun(x, w, ct, sizes):
        y, back = jax.vjp(lambda x, w: lax.ragged_dot(x, w, sizes), x, w)
        return y, *back(ct)

    run, (a, b, c) = tool(fun), map(fractions, (x, w, ct))
    for sizes in ([5] * 8, [0, 0, 40, 0, 0, 0, 0, 0], [1, 11, 0, 10, 6, 1, 1, 2], [0] * 8):
        exact = [0 * c, 0 * a, 0 * b]
        for row, group in enumerate(np.repeat(range(8), sizes)):
            exact[0][row], exact[1][row] = a[row] @ b[group], b[group] @ c[row]
            exact[2][group] += np.outer(a[row], c[row])
        assert_nearest(run(x, w, ct, np.array(sizes, "i4")), exact, dtype)


@pytest.mark.exhaustive
def test_a_token_meets_no_other_token_or_expert(rng):
    x, w = draw(rng, (9, 30), "bfloat16"), draw(rng, (3, 30, 4), "bfloat16")
    x[3], w[0] = np.nan, np.inf
    dot = reproducible(lax.ragged_dot)
    together, alone = (
        dot(x, w, np.array([2, 6, 1], "i4")),
        dot(x[4:5], w, np.array([0, 1, 0], "i4")),
    )
    assert np.isfinite(alone).all()
    assert_same(together[4:5], alone)


RAGGED = [  # shapes of the operands and the sizes; summed, batch, ragged and group axes
    ((2, 7, 3), (4, 2, 3, 5), (2, 4), ([2], [2]), ([0], [1]), 1, [0]),
    ((3, 2, 7, 2), (5, 3, 4), (2, 4), ([0], [1]), ([], []), 2, [2]),
    ((3, 2, 7), (5, 3, 4), (4,), ([0], [1]), ([], []), 2, [2]),
    ((2, 3, 7), (7, 2, 5), (2, 4), ([2], [0]), ([0], [1]), 2, []),
    ((2, 7, 3, 2), (2, 5, 7, 2), (2, 4), ([0, 1, 3], [3, 2, 0]), ([], []), 1, []),
    ((7, 2, 3), (7, 3, 5), (4,), ([2], [1]), ([0], [0]), 0, []),
    ((0, 3), (4, 3, 5), (4,), ([1], [1]), ([], []), 0, [0]),
    ((2, 3), (9, 3, 5), (9,), ([1], [1]), ([], []), 0, [0]),
]


def integers(rng, shape):
    """With these, plain JAX is exact."""
    return rng.integers(-9, 9, shape).astype("f8")


in_both = pytest.mark.parametrize("tool", [accurate, reproducible])


@in_both
@pytest.mark.exhaustive
@pytest.mark.skipif(not has_every_form, reason="this JAX has one form")
@pytest.mark.parametrize("form", RAGGED)
def test_each_ragged_form(rng, x64_on, tool, form):
    numbers = lax.RaggedDotDimensionNumbers(form[3:5], [form[5]], form[6])
    fun = partial(lax.ragged_dot_general, ragged_dot_dimension_numbers=numbers)
    operands = integers(rng, form[0]), integers(rng, form[1]), rng.integers(0, 4, form[2])
    np.testing.assert_array_equal(tool(fun)(*operands), fun(*operands), strict=True)


@with_each_tool
def test_a_sparse_product_and_its_gradients(rng, tool, dtype):
    """In any order of the entries, with duplicates and padding."""
    indices = np.vstack([rng.integers(0, (5, 7), (60, 2)), [(5, 7)]]).astype("i4")
    data, x, ct = (draw(rng, shape, dtype) for shape in [61, (7, 3), (5, 3)])

    def fun(data, indices, x, ct):
        y, back = jax.vjp(lambda data, x: sparse.BCOO((data, indices), shape=(5, 7)) @ x, data, x)
        return y, *back(ct)

    run = tool(fun)
    for order in (np.arange(61), rng.permutation(61)):
        a, b, c = map(fractions, (data[order], x, ct))
        exact = [0 * c, 0 * a, 0 * b]
        for entry, (i, j) in enumerate(indices[order]):
            if i < 5:
                exact[0][i] += a[entry] * b[j]
                exact[1][entry] = c[i] @ b[j]
                exact[2][j] += a[entry] * c[i]
        assert_nearest(run(data[order], indices[order], x, ct), exact, dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_sparse_product_is_rounded_once(dtype):
    """Two products overflow and cancel, and one that underflows breaks a tie."""
    info = np.finfo(dtype)
    data = np.array([info.max, -info.max, 1, info.eps / 2, info.tiny], dtype)
    x = np.array([info.max, info.max, 1, 1, info.tiny], dtype)
    vector = sparse.BCOO((data, np.arange(5, dtype="i4")[:, None]), shape=(5,))
    assert reproducible(lambda a, x: a @ x)(vector, x) == 1 + info.eps


SPARSE = [  # the sparse array's batch and dense axes; the other's shape; summed and batch axes
    (0, 0, (4, 2, 3), ([1, 2], [2, 0]), ([], [])),
    (1, 0, (4, 2, 5), ([2], [0]), ([0], [1])),
    (1, 0, (2, 5), ([0], [0]), ([], [])),
    (1, 1, (3,), ([1], [0]), ([], [])),
    (0, 0, (2,), ([], []), ([], [])),
    (0, 0, (4, 0), ([2], [0]), ([], [])),
    (3, 0, (4,), ([2], [0]), ([], [])),
]


@in_both
@pytest.mark.exhaustive
@pytest.mark.parametrize("form", SPARSE)
def test_each_sparse_form(rng, x64_on, tool, form):
    dense, x = integers(rng, (2, 3, 4)) * rng.integers(0, 2, (2, 3, 4)), integers(rng, form[2])
    a = sparse.BCOO.fromdense(dense, n_batch=form[0], n_dense=form[1])
    y = tool(partial(sparse.bcoo_dot_general, dimension_numbers=form[3:]))(a, x)
    np.testing.assert_array_equal(y, lax.dot_general(dense, x, form[3:]), strict=True)


@in_both
@pytest.mark.exhaustive
def test_under_vmap(rng, x64_on, tool):
    a = sparse.BCOO.fromdense(integers(rng, (3, 4)))

    def fun(data, indices, x):
        return sparse.BCOO((data, indices), shape=a.shape) @ x

    for axes in [(0, None, 0), (None, 0, None)]:
        operands = a.data, a.indices, jnp.asarray(integers(rng, 4))
        xs = [
            x if i is None else jnp.stack([x, x[::-1]]) for x, i in zip(operands, axes, strict=True)
        ]
        np.testing.assert_array_equal(jax.vmap(tool(fun), axes)(*xs), jax.vmap(fun, axes)(*xs))
