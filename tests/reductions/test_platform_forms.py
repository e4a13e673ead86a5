"""The forms that long sums take on the CPU, and those of a GPU, run here against the reference."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import safenum
from safenum import reference
from safenum._arithmetic.sums import lanes
from safenum._tracing.target import forms_for
from safenum.testing import (
    assert_max_ulp,
    ill_conditioned_dot,
    ill_conditioned_sum,
    in_mpmath,
    normwise_error,
)
from tests.support import (
    JAX_VERSION,
    ON_CPU,
    any_floats,
    assert_same,
    draw,
    on_transposed_constants,
    slow,
)
from tests.transforms.signals import normwise_bound, ours, signal


@pytest.fixture(scope="class", params=["cpu", "cuda"])
def platform(request):
    with forms_for(request.param):
        yield request.param


@pytest.mark.usefixtures("platform")
class TestOnEachPlatform:
    def test_bfloat16_operands_keep_their_values(self, rng):
        """Subnormals are left out, since the CPU flushes them."""
        bits = rng.permutation(2**16).astype(np.uint16)
        x = bits[(bits & 0x7F80) != 0].view(jax.numpy.bfloat16).reshape(255, 256)

        def alone(x):
            return safenum.sum(jax.numpy.stack([x, jax.numpy.zeros_like(x)]), 0, dtype="float32")

        for got in (jax.jit(alone)(x), on_transposed_constants(alone, x)):
            assert_same(got, x.astype("float32"))

    @pytest.mark.parametrize("shape", [(3, 11003), *slow((2, 2**14))], ids=str)
    @pytest.mark.parametrize(("dtype", "condition"), [("float32", 1e6), ("float64", 1e13)])
    @pytest.mark.one_in(3)
    def test_long_sums(self, dtype, condition, shape):
        """Long enough for lanes: of even length, of a prime one, and along either axis."""
        z = ill_conditioned_sum(shape[1], condition, dtype)
        x, y = ill_conditioned_dot(shape[1], condition, dtype)

        @partial(jax.jit, static_argnums=0)
        def run(axis, z, x, y):
            return safenum.sum(z, axis), safenum.var(x, axis), safenum.vecdot(x, y, axis=axis)

        exact = reference.sum(z), reference.var(x), reference.dot(x, y)
        for axis in (0, 1):
            results = run(axis, *(np.stack([v] * shape[0], 1 - axis) for v in (z, x, y)))
            for got, want in zip(results, exact, strict=True):
                assert_max_ulp(got, want, 0.51)

    def test_each_row_gets_the_range_that_suits_it(self, x64_on, rng):
        ups, others = np.array([[0, 990, -525, -1025, -1025, 1000], [0, 5, -490, 990, -900, -990]])
        a, b = 1e6 + draw(rng, 40, float), draw(rng, 40, float)
        b[-1] -= (a @ b) / a[-1] * (1 - 1e-9)
        x, y = np.ldexp(a, ups[:, None]), np.ldexp(b, others[:, None])

        @jax.jit
        def run(x, y):
            spread = safenum.std(x, 1), safenum.linalg.norm(x, 2, 1), safenum.mean(x, 1)
            return *spread, safenum.vecdot(x, y), safenum.average(y, 1, x)

        dots = np.array([reference.dot(p, q) for p, q in zip(x, y, strict=True)])
        exact = reference.std(x, 1), reference.norm(x, 2, 1), reference.mean(x, 1)
        for got, want in zip(run(x, y), (*exact, dots, dots / reference.sum(x, 1)), strict=True):
            normal = (abs(want) > np.finfo(float).tiny) & (abs(want) < np.finfo(float).max)
            assert normal.sum() >= 4
            assert_max_ulp(np.asarray(got)[normal], want[normal], 0.51)

    def test_a_sum_that_a_gradient_leaves_unused_compiles(self, x64_on, rng):
        x, weights = rng.uniform(1, 2, (2, 12))
        gradient = jax.jit(jax.grad(lambda x, w: safenum.average(x, 0, w)))(x, weights)
        assert_max_ulp(gradient, in_mpmath(lambda w: w / w.sum())(weights), 0.51)

    def test_an_unused_reduction_with_a_call_in_its_step_compiles(self):
        """Without the guard, the process ends in a segmentation fault."""
        step = jax.jit(lambda a, b: jnp.where(a > b, a + b, a - b))

        def first(x):
            y, _ = lanes.reduced((x, x), (np.float32(0),) * 2, lambda *p: (*map(step, *p),), (0,))
            return jax.lax.select(jnp.array(False), y, x[0])

        assert jax.jit(first)(np.ones(12, np.float32)) == 1

    def test_a_tiny_row_among_ordinary_ones_is_noticed(self, x64_on):
        x = np.ldexp([[3.0, 4], [3, 4], [0, 0]], [[0], [-1000], [0]])
        assert_same(safenum.linalg.norm(x, 2, 1), np.ldexp([5.0, 5, 0], [0, -1000, 0]))
        assert_same(safenum.average(x[:2], 1, x[:2, :1] + 0 * x[:2]), np.ldexp(3.5, [0, -1000]))

    def test_the_variance_of_neighbours(self, x64_on):
        x = 1 + np.array([0, 0, 1]) * 2.0**-52
        assert_max_ulp(safenum.var(x), reference.var(x), 0.51)

    def test_segments(self, x64_on):
        x, ids = ill_conditioned_sum(100, 1e12, float), np.zeros(100, int)
        assert_max_ulp(safenum.ops.segment_sum(x, ids, 1), reference.sum(x), 0.51)

    def test_prefix_sums(self, x64_on):
        x = np.stack([ill_conditioned_sum(700, 1e13, float)] * 2)
        x[1, 300:303] = np.finfo(float).max * np.array([1, 1, -1.0])
        expected, got = reference.cumsum(x, 1), np.array(safenum.cumsum(x, 1))
        assert got[1, 301] == np.inf
        got[1, 301] = expected[1, 301] = 0
        assert_max_ulp(got, expected, 0.51)

    @pytest.mark.parametrize("size", [3, 40], ids=["thin", "by slices"])
    @pytest.mark.one_in(3)
    def test_matrix_products(self, size, x64_on, rng):
        big, inf, nan = np.finfo(float).max / 2, np.inf, np.nan
        a, b = rng.random((2, size, size))
        assert_max_ulp(safenum.matmul(a, b), reference.dot(a, b), 0.51)
        scales = np.exp2(rng.integers(-900, 900, size))
        error = normwise_error(safenum.matmul(a * scales, b / scales[:, None]), reference.dot(a, b))
        assert error <= size * 2.0**-53
        a = np.array([[big, big, 0], [inf, 1, 1], [1, nan, 1], [big, -inf, 0], [1, 2, 3]])
        b = np.array([[8, 0, 8], [-7, 1, 8], [1, 1, 1.0]])
        expected = [[big, big, inf], [inf, nan, inf], [nan] * 3, [inf, -inf, -inf], [-3, 5, 27]]
        a, b = (np.pad(z, (0, size - 3)) for z in (a, b))
        both = safenum.matmul(a, b)[:5, :3], safenum.matmul(b.T, a.T)[:3, :5].T
        assert_same(np.stack(both), np.array([expected] * 2))

    @pytest.mark.parametrize("dtype", ["float32", *slow("bfloat16", "float16")])
    def test_long_exact_sums(self, dtype, rng):
        x = any_floats(rng, 6 * 1100, dtype).reshape(6, -1)
        x[~np.isfinite(x)] = 0
        x[:, 550:-3] = -x[:, :547]
        x[2:, 547:550] = x[3:, -3:] = 0
        x[3, -2:] = safenum.finfo(dtype).smallest_subnormal
        expected = reference.round_nearest(reference.sum(x, 1), dtype)
        x[4, :2], x[5, :2], expected[4:] = (1, -np.inf), (np.inf, -np.inf), (-np.inf, np.nan)
        assert_same(safenum.sum(x, 1, accuracy="highest"), expected)

    def test_bfloat16_columns(self, rng):
        x = draw(rng, (300, 5), "float32")
        got = jax.jit(lambda x: safenum.sum(x.astype("bfloat16"), 0))(x)
        assert_max_ulp(got, reference.sum(x.astype("bfloat16"), 0), 0.51)

    @pytest.mark.parametrize("dtype", ["bfloat16", "float64"])
    def test_a_few_rows_into_a_large_table(self, dtype, rng):
        ids = rng.integers(-2, 6, (4, 30)).astype("i4") * 90  # 450 is out of range
        table, shares = np.zeros((2, 400, 3), dtype), rng.random((4, 2, 30, 3)).astype(dtype)
        lookups = lambda t: jax.vmap(lambda i: safenum.take(t, i, 1))(ids)  # noqa: E731
        (gradient,) = jax.vjp(lookups, table)[1](shares)
        rows = shares.swapaxes(1, 2).reshape(120, 6)
        exact = reference.segment_sum(rows, np.where(ids < 0, ids + 400, ids).ravel(), 400)
        assert_max_ulp(gradient, exact.reshape(400, 2, 3).swapaxes(0, 1), 0.51)


@pytest.mark.skipif(not ON_CPU, reason="reads the CPU compiler's buffer sizes")
@pytest.mark.skipif(JAX_VERSION < (0, 5), reason="this JAX stores what two reductions share")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_no_wide_copy_of_an_operand_is_stored(dtype):
    def temporary(fun, *shapes):
        specs = (jax.ShapeDtypeStruct(shape, dtype) for shape in shapes)
        memory = jax.jit(fun).lower(*specs).compile().memory_analysis()
        return memory.temp_size_in_bytes / (2**22 * np.dtype(dtype).itemsize)

    def gradient_of_a_lookup(table, rows):
        return jax.vjp(lambda t: safenum.take(t, np.arange(512) // 3, 0), table)[1](rows)

    assert temporary(safenum.var, (2**22,)) < 0.6
    assert temporary(safenum.matmul, (2048, 2048), (2048,)) < 0.6
    assert temporary(gradient_of_a_lookup, (2**15, 128), (512, 128)) < 0.2


def test_highest_products_with_an_identity_or_a_triangle(x64_on, rng):
    b = draw(rng, (40, 40), float) * np.exp2(rng.integers(-60, 0, (40, 1)))
    assert_same(safenum.matmul(np.eye(40), b, accuracy="highest"), b)
    a, b = np.tri(40) * rng.random((40, 40)), abs(b)
    assert_max_ulp(safenum.matmul(a, b, accuracy="highest"), reference.dot(a, b), 0.501)


def check_that_rows_stay_apart(name, n, dtype, accuracy, rng):
    x = signal(rng, name, 6, n, dtype)
    exact = getattr(reference, name)(x[1::2], n=n)
    x[0, 1], x[2], x[4, 2] = np.nan, x[2] * 2.0**100, np.inf
    y = np.asarray(ours(name)(x, n=n, accuracy=accuracy))
    assert (normwise_error(y[1::2], exact, axis=-1) <= normwise_bound(n, dtype)).all()
    assert not np.isfinite(y[[0, 4]]).all(1).any()


@pytest.mark.parametrize("n", [15, *slow(31, 226)])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["fft", "rfft", *slow("irfft", "dct")])
def test_rows_of_a_batch_do_not_leak(name, dtype, n, rng):
    """This means the most on a GPU."""
    for accuracy in ("fast", "high"):
        check_that_rows_stay_apart(name, n, dtype, accuracy, rng)


def test_a_gpus_rows_stay_apart_if_its_fft_mixes_them(monkeypatch, x64_on, rng):
    fft = jax.lax.fft

    def two_at_a_time(x, *options):
        first, second = fft(x[::2], *options), fft(x[::2] + x[1::2], *options)
        return jax.numpy.stack([first, second - first], 1).reshape(len(x), *first.shape[1:])

    monkeypatch.setattr(jax.lax, "fft", two_at_a_time)
    with forms_for("cuda"):
        check_that_rows_stay_apart("fft", 16, "float32", "high", rng)
        check_that_rows_stay_apart("rfft", 16, "float64", "high", rng)
