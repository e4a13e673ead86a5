"""The rules for pairs that combine many numbers, against `in_mpmath`."""

from functools import partial

import jax
import jax.numpy as jnp
import jax.scipy.linalg
import numpy as np
import pytest
from jax import lax

from safenum._arithmetic.formulas import triangular, windows
from safenum.testing import in_mpmath
from tests.programs.words import BITS, assert_bits, bits, bits_of, in_two_words, pairs_of, two_words
from tests.support import assert_same, draw

pytestmark = pytest.mark.parametrize(
    "word", ["float64", pytest.param("float32", marks=pytest.mark.exhaustive)]
)
kinds = pytest.mark.parametrize("kind", [1, pytest.param(1j, marks=pytest.mark.exhaustive)])

PLACES = np.array([4, 0, 4, 9, 4, 1, 77], "i4")


def adjoint(a):
    return a.conj().swapaxes(-1, -2)


def gradient(fun):
    return jax.grad(lambda *xs: jnp.sum(fun(*xs) ** 2).real)


def pool(x, start=-np.inf, combine=lax.max):
    return lax.reduce_window(x, start, combine, (2, 3), (1, 2), "SAME")


def convolve(x, w, **options):
    options = {"window_strides": (1, 1), "padding": "SAME"} | options
    return lax.conv_general_dilated(x, w, **options)


def definite(a):
    return a @ adjoint(a) / a.shape[-1] + jnp.eye(a.shape[-1])


def solves(a, b):
    return [
        lax.linalg.triangular_solve(
            a / 4 + 2 * jnp.eye(len(a)), b if left else b.T, left_side=left, lower=lower,
            transpose_a=transposed, conjugate_a=transposed, unit_diagonal=left == lower,
        )
        for left in (True, False) for lower in (True, False) for transposed in (True, False)
    ]  # fmt: skip


# By family: a function, and the shapes of its operands.
EITHER = {
    "sums": {
        "long": (lambda x: (x * x).sum(), (30_011,)),
        "short": (lambda x: x.sum(1), (9, 3)),
        "axes": (lambda x: x.sum((0, 2)), (50, 3, 41)),
        "empty": (
            lambda x: (
                x[:0].sum(0),
                x[:0].T @ x[:0],
                jnp.cumsum(x[:0]),
                x.at[PLACES[:0]].multiply(2),
            ),
            (2, 3),
        ),
        "prefixes": (lambda x: (lax.cumsum(x * x), lax.cumsum(x, 1, True)), (700, 2)),
        "products": (lambda x: (x.prod(0), lax.cumprod(x, 0, True)), (40, 2)),
    },
    "products": {
        "dot": (lambda x: jnp.vdot(x, x), (900,)),
        "thin": (jnp.matmul, (30, 90), (90,)),
        "small": (jnp.matmul, (5, 3, 3), (5, 3, 3)),
        "sliced": (partial(jnp.einsum, "kbi,jbk->bij"), (70, 2, 50), (45, 2, 70)),
    },
    "scatters": {
        "add": (lambda x, y: x.at[PLACES].add(y), (10, 2), (7, 2)),
        "many": (lambda x, y: x.at[jnp.arange(5000) % 2].add(y * y), (3,), (5000,)),
        "unique": (lambda x: x.at[::2].add(x[1::2]).at[1].set(x[0]), (10,)),
        "multiply": (lambda x, y: x.at[PLACES].multiply(y), (10, 2), (7, 2)),
        "fill": (lambda x: x.at[PLACES].get(mode="fill", fill_value=3), (10,)),
        "ordered": (lambda x: (jnp.sort(x), x.max(1), x[0].at[PLACES].min(x[1, :7])), (4, 10)),
    },
    "convolutions": {
        "taps": (jnp.convolve, (40,), (7,)),
        "strided": (
            partial(convolve, window_strides=(2, 1), rhs_dilation=(1, 2), feature_group_count=2),
            (2, 4, 6, 5),
            (6, 2, 3, 2),
        ),
        "gradient": (
            gradient(lambda w, x: convolve(x, w, window_strides=(2, 2), feature_group_count=2)),
            (4, 1, 2, 3),
            (2, 2, 5, 6),
        ),
        "transposed": (
            partial(convolve, padding=[(1, -1), (2, 0)], lhs_dilation=(2, 3)),
            (1, 2, 4, 3),
            (2, 2, 2, 2),
        ),
    },
    "ffts": {
        **{f"{n}": (jnp.fft.fft, (2, n)) for n in (1, 64, 210, 67)},
        "inverse": (jnp.fft.ifft2, (4, 9)),
    },
    "triangular": {
        "cholesky": (lambda a: jnp.linalg.cholesky(definite(a)), (2, 9, 9)),
        "indefinite": (lambda a: jnp.linalg.cholesky(-definite(a)), (3, 3)),
        "solves": (solves, (7, 7), (7, 5)),
        "tridiagonal": (
            lambda a, b: lax.linalg.tridiagonal_solve(
                a[0].at[0].set(0), a[1] + 9, a[2].at[5].set(0), b
            ),
            (3, 6),
            (6, 2),
        ),
        "lu": (lambda a: [lax.linalg.lu(x) for x in (a, a.T, a[:7])], (11, 7)),
    },
    "qr": {
        "tall": (lambda a: (jnp.linalg.qr(a), jnp.linalg.qr(a, "complete")), (9, 5)),
        "wide": (jnp.linalg.qr, (2, 3, 5)),
    },
}
ONLY_REAL = {
    "extremes": {
        "reduced": (lambda x: (x.max(0), x.min(), x.argmax(1), x.argmin(0)), (9, 7)),
        "prefixes": (lambda x: (lax.cummax(x), lax.cummin(x, 1), lax.cumlogsumexp(x)), (9, 7)),
        "scattered": (lambda x, y: (x.at[PLACES].max(y), x.at[PLACES].min(y)), (10,), (7,)),
        "applied": (lambda x: x.at[PLACES].apply(lambda v: v * v + 0.1), (10,)),
        "top": (lambda x: lax.top_k(x, 3), (2, 9)),
        "own": (lambda x: lax.reduce(x, 0.0, lambda a, b: a + b + a * b / 8, [1]), (3, 9)),
    },
    "pools": {
        "max": (lambda x: (pool(x), gradient(pool)(x), jax.jvp(pool, (x,), (x * x,))), (5, 8)),
        "sum": (partial(pool, start=0.0, combine=lax.add), (5, 8)),
        "own": (partial(pool, start=1.0, combine=lambda a, b: a * b), (5, 8)),
    },
    "real ffts": {
        **{f"{n}": (jnp.fft.rfft, (n,)) for n in (2, 32, 15, 22)},
        **{f"back {n}": (lambda x, n=n: jnp.fft.irfft(x + 1j / x, n), (9,)) for n in (16, 15)},
        "two axes": (lambda x: jnp.fft.irfft2(1j * jnp.fft.rfft2(x)), (3, 8)),
    },
    "bits": {"scaled": (lambda x: (jnp.frexp(x), jnp.ldexp(x, 5), jnp.copysign(x, -x)), (9,))},
}


@pytest.mark.exhaustive
@pytest.mark.skipif(not hasattr(lax.linalg, "ormqr"), reason="this JAX has no ormqr")
def test_q_from_either_side_and_pivoted_columns(word, rng):
    def run(a, x):
        reflectors, taus = jnp.linalg.qr(a, "raw")
        times_q = partial(lax.linalg.ormqr, reflectors.T, taus, x)
        sides = [times_q(left=left, transpose=t) for left in (True, False) for t in (False, True)]
        return *sides, lax.linalg.qr(a, pivoting=True)[1]

    def expected(a, x):
        q = jnp.linalg.qr(a, "complete")[0]
        return q @ x, adjoint(q) @ x, x @ q, x @ adjoint(q), lax.linalg.qr(a, pivoting=True)[1]

    operands = [draw(rng, shape, np.result_type(word, 1j)) for shape in ((5, 3), (5, 5))]
    with pairs_of(word):
        found = bits(*in_two_words(run)(*operands), in_mpmath(expected)(*operands))
    assert_bits({"all": found}, BITS[word])


def assert_family(family, word, kind, rng):
    dtype = np.result_type(word, kind)
    funs = {
        name: lambda *pairs, fun=fun: fun(*(hi + lo for hi, lo in pairs))
        for name, (fun, *_) in family.items()
    }
    operands = {
        name: [two_words(draw(rng, shape, dtype), rng) for shape in shapes]
        for name, (_, *shapes) in family.items()
    }
    with pairs_of(word):
        assert_bits(bits_of(funs, operands), BITS[word])


@pytest.mark.slow
@kinds
@pytest.mark.parametrize("family", EITHER)
def test_real_and_complex(family, word, kind, rng):
    assert_family(EITHER[family], word, kind, rng)


@pytest.mark.slow
@pytest.mark.parametrize("family", ONLY_REAL)
def test_real(family, word, rng):
    assert_family(ONLY_REAL[family], word, 1, rng)


@pytest.mark.exhaustive
@kinds
@pytest.mark.parametrize("family", ["triangular", "convolutions"])
def test_in_several_blocks(family, word, kind, rng, monkeypatch):
    monkeypatch.setattr(triangular, "_WIDEST_BLOCK", 3)
    monkeypatch.setattr(windows, "_MOST_AT_ONCE", 100)
    assert_family(EITHER[family], word, kind, rng)


@pytest.mark.exhaustive
def test_ten_times_the_size(word, rng):
    family = {
        "sum": (lambda x: (x * x).sum(), (300_007,)),
        "product": (jnp.matmul, (40, 1100), (1100, 40)),
        "fft": (jnp.fft.fft, (1031,)),
        "cholesky": (lambda a: jnp.linalg.cholesky(definite(a)), (101, 101)),
        "qr": (jnp.linalg.qr, (90, 50)),
        "values": (lambda a: (jnp.linalg.eigvalsh(a), jnp.linalg.svdvals(a)), (60, 60)),
    }
    assert_family(family, word, 1, rng)


def test_extremes_and_sorts_see_the_low_word(word, rng):
    def run(x, dx):
        y = x + dx
        places = y.argmax(), y.argmin(), jnp.argsort(y), lax.top_k(y, 2)[1]
        return places, y.max() - 2, y.min() - 1, y[:1].at[0 * PLACES].max(y[:7]) - 2

    x, dx = two_words(np.repeat([2, 1], 6).astype(word), rng)
    with pairs_of(word):
        assert_bits(bits_of({"all": run}, {"all": (x, dx)}), np.inf)


def test_a_badly_scaled_product(word, rng):
    """(A D)(D^-1 B), with rows and columns of all sizes too. Each entry keeps its digits."""
    span = np.finfo(word).maxexp // 8
    inner, left, right = 2.0 ** rng.integers(-span, span, (3, 48))
    a, b = rng.standard_normal((2, 48, 48))
    a, b = (left[:, None] * a * inner).astype(word), (b * right / inner[:, None]).astype(word)
    with pairs_of(word):
        found = bits_of({"all": lambda a, b: a @ b / np.outer(left, right)}, {"all": (a, b)})
    assert_bits(found, BITS[word])


@pytest.mark.slow
def test_a_tiny_row_beside_a_huge_one(word, rng):
    """Balancing the factors must not flush its low words."""
    (a, b), top = rng.uniform(1, 2, (2, 48, 48)).astype(word), np.finfo(word).maxexp
    a[0] *= 2.0 ** (top * 7 // 8)
    a[1] *= 2.0 ** -(top * 35 // 64)
    with pairs_of(word):
        assert_bits(bits_of({"row": lambda a, b: (a / 3 @ b)[1]}, {"row": (a, b)}), BITS[word])


@pytest.mark.slow
def test_qr_with_a_column_whose_squares_underflow(word, rng):
    a = (rng.standard_normal((4, 3)) * [1, np.finfo(word).tiny ** 0.6, 1]).astype(word)
    with pairs_of(word):
        assert_bits(bits_of({"q": lambda a: jnp.linalg.qr(a)[0]}, {"q": (a,)}), BITS[word])


def test_an_integer_of_a_difference(word):
    x, large = np.array([-3.7, -0.5, 0.5, 3.7], word), 64 / np.finfo(word).eps
    with pairs_of(word):
        found = in_two_words(lambda x, y: ((x + y) - y).astype("int32"))(x, large)[0]
    assert found.tolist() == [-3, 0, 0, 3]


@pytest.mark.slow
def test_special_values_in_sums_and_products(word, rng):
    a, info = rng.integers(-3, 4, (48, 48)).astype(word), np.finfo(word)
    a[0, 0], a[1, 1], a[2, 2], a[3], a[6] = np.inf, -np.inf, np.nan, -0.0, info.tiny * 4
    b = rng.integers(-3, 4, (48, 48)).astype(word)
    a[5], a[7], b[:, 0] = 2.0 ** (info.maxexp - 9), info.tiny * 2.0 ** (info.nmant + 9), 100

    def run(a, b):
        scattered = a.at[PLACES].add(a[::-1][:7])
        return a @ b, a @ b[1], a.sum(0), a.sum(1), a.max(1), a.argmin(1), a.cumsum(1), scattered

    with pairs_of(word):
        for ours, plain in zip(in_two_words(run)(a, b)[0], jax.jit(run)(a, b), strict=True):
            assert_same(ours, plain)


def with_values(rng, values, m, dtype):
    n = len(values)
    u, v = (np.linalg.qr(draw(rng, (size, n), np.result_type(dtype, "f8")))[0] for size in (m, n))
    return ((u * values) @ adjoint(u if m == n else v)).astype(dtype)


def spectra(word):
    eps = float(np.finfo(word).eps)
    return [
        np.linspace(-3, 5, 9),
        1 + np.array([0, 0, 0, 1, 2, 30, 1e3, 1e5, 1e5]) * eps,
        np.array([-1, -1, -1, 0, 0, 0, 1, 1, 1]),
        eps ** np.linspace(0, 2, 9),
        np.zeros(9),
        np.arange(9) / 64 * float(np.finfo(word).max),
    ]


@pytest.mark.slow
@kinds
def test_eigh_of_clustered_and_graded_values(word, kind, rng):
    dtype = np.result_type(word, kind)
    matrices = [with_values(rng, values, 9, dtype) for values in spectra(word)]

    def run(a):
        w, v = jnp.linalg.eigh(a)
        return w, (v * w) @ adjoint(v), adjoint(v) @ v

    def expected(a):
        return jnp.linalg.eigvalsh(a), (a + adjoint(a)) / 2, jnp.eye(9)

    assert_parts(run, expected, [*matrices, np.ones((9, 9), dtype)], word)


@pytest.mark.slow
@kinds
@pytest.mark.parametrize("is_wide", [False, pytest.param(True, marks=pytest.mark.exhaustive)])
def test_svd_of_clustered_and_graded_values(word, kind, is_wide, rng):
    dtype = np.result_type(word, kind)
    matrices = [with_values(rng, values, 12, dtype) for values in spectra(word)]
    matrices = [a.T if is_wide else a for a in (*matrices, np.ones((12, 9), dtype))]

    def run(a):
        u, s, vh = jnp.linalg.svd(a)
        return s, (u[:, :9] * s) @ vh[:9], adjoint(u) @ u, adjoint(vh) @ vh

    def expected(a):
        return jnp.linalg.svdvals(a), a, *map(jnp.eye, a.shape)

    assert_parts(run, expected, matrices, word)


def assert_parts(run, expected, matrices, word):
    with pairs_of(word):
        his, los = jax.tree.map(np.asarray, in_two_words(jax.vmap(run))(np.array(matrices)))
        found = {
            (i, j): bits(his[j][i], los[j][i], exact)
            for i, a in enumerate(matrices)
            for j, exact in enumerate(in_mpmath(expected)(a))
        }
    assert_bits(found, BITS[word])
