"""The bounds of docs/factorizations.md, and what a wider type could break."""

import re
from functools import partial

import jax
import jax.numpy as jnp
import jax.scipy.linalg
import jax.scipy.signal
import mpmath
import numpy as np
import pytest

import safenum
from safenum import reference
from safenum.numpy import linalg
from safenum.scipy import linalg as scipy_linalg
from safenum.testing import assert_max_ulp, in_mpmath, normwise_error
from tests.support import ON_CPU, assert_all_same, assert_same, draw, standard_promotion, x64

exhaustive = pytest.mark.exhaustive
VANDERMONDE = np.vander(np.arange(1.0, 9))


def assert_rounded_once(actual, exact):
    assert normwise_error(actual, exact) <= 1.01 * float(jnp.finfo(actual.dtype).eps) / 2


def definite(rng, n, dtype, condition):
    """Exactly Hermitian, with eigenvalues spread evenly over the decades."""
    q = np.linalg.qr(draw(rng, (n, n), np.result_type(dtype, "f8")))[0]
    a = (q * np.geomspace(1, 1 / condition, n)) @ q.conj().T
    return ((a + a.conj().T) / 2).astype(dtype)


def with_b(name, factors):
    return lambda a, **k: getattr(scipy_linalg, name)(factors(np.triu(a)), a[0], **k)


def upper_solve(a):
    return reference.solve(np.triu(a), a[0])


# Of a positive definite matrix. Magnitudes stand for results whose signs are free.
CASES = {
    "cholesky": (linalg.cholesky, reference.cholesky),
    "eigh": (lambda a, **k: linalg.eigh(a, **k).eigenvectors, lambda a: reference.eigh(a)[1]),
    "eigvalsh": (linalg.eigvalsh, lambda a: reference.eigh(a)[0]),
    "svd": (lambda a, **k: linalg.svd(a, **k).U, lambda a: reference.svd(a)[0]),
    "svdvals": (linalg.svdvals, lambda a: reference.svd(a)[1]),
    "qr": (lambda a, **k: linalg.qr(a, **k).Q, lambda a: reference.qr(a)[0]),
    "pinv": (partial(linalg.pinv, rtol=1e-14), reference.pinv),
    "matrix_power": (partial(linalg.matrix_power, n=-1), lambda a: reference.matrix_power(a, -1)),
    "lu_factor": (
        lambda a, **k: scipy_linalg.lu_factor(a, **k)[0],
        lambda a: reference.lu_factor(a)[0],
    ),
    "solve_triangular": (with_b("solve_triangular", lambda u: u), upper_solve),
    "lu_solve": (with_b("lu_solve", lambda u: (u, np.arange(len(u), dtype="i4"))), upper_solve),
    "cho_solve": (
        with_b("cho_solve", lambda u: (u, False)),
        lambda a: reference.solve(np.triu(a), reference.solve(np.triu(a).conj().T, a[0])),
    ),
}


@pytest.mark.parametrize(
    ("n", "dtype"),
    [
        *(
            pytest.param(n, "float32", marks=marks)
            for n, marks in [(6, pytest.mark.slow), (24, exhaustive)]
        ),
        pytest.param(12, "complex64", marks=exhaustive),
    ],
)
@pytest.mark.parametrize("name", CASES)
def test_bound_at_the_limit_of_condition(name, n, dtype, rng):
    a, (ours, exact) = definite(rng, n, dtype, 1e6), CASES[name]
    assert_near_up_to_phases(name, ours(a), exact(a))


def assert_near_up_to_phases(name, actual, expected):
    actual = np.asarray(actual)
    if name in ("eigh", "svd", "qr"):
        with mpmath.workprec(256):
            phases = (actual * expected.conj()).sum(0)
            expected = expected * (phases / abs(phases))
    assert_rounded_once(actual, expected)


@pytest.mark.parametrize("dtype", ["float64", pytest.param("complex128", marks=exhaustive)])
@pytest.mark.parametrize(
    "name", [n if n == "lu_factor" else pytest.param(n, marks=exhaustive) for n in CASES]
)
def test_float64_at_highest_at_the_limit_of_condition(name, dtype, rng):
    a, (ours, exact) = definite(rng, 6, dtype, 1e12), CASES[name]
    assert_near_up_to_phases(name, ours(a, accuracy="highest"), exact(a))


def of_a_and_b(name, factors=lambda a: a, **options):
    return lambda a, b, **k: getattr(scipy_linalg, name)(factors(a), b, **options, **k)


def of_a(function, **options):
    return lambda a, _, **k: function(a, **options, **k)


UPPER = np.triu(np.ones((4, 4), bool))
PIVOTS = np.array([1, 3, 2, 3], "i4")
# A function of two matrices, and for each result, its degrees in the two.
HOMOGENEOUS = {
    "eigvalsh": (of_a(linalg.eigvalsh), [(1, 0)]),
    "svdvals": (of_a(linalg.svdvals), [(1, 0)]),
    "pinv": (of_a(linalg.pinv), [(-1, 0)]),
    "pinv rtol": (of_a(linalg.pinv, rtol=1e-9), [(-1, 0)]),
    "cholesky": (of_a(linalg.cholesky), [(0.5, 0)]),
    "eigh": (of_a(linalg.eigh, symmetrize_input=False), [(1, 0), (0, 0)]),
    "svd": (of_a(scipy_linalg.svd), [(0, 0), (1, 0), (0, 0)]),
    "qr": (of_a(linalg.qr), [(0, 0), (1, 0)]),
    "qr r": (of_a(scipy_linalg.qr, mode="r"), [(1, 0)]),
    "qr raw": (of_a(linalg.qr, mode="raw"), [(UPPER.T, 0), (0, 0)]),
    "lu_factor": (of_a(scipy_linalg.lu_factor), [(UPPER, 0), (0, 0)]),
    "matrix_power": (of_a(linalg.matrix_power, n=-1), [(-1, 0)]),
    "solve": (of_a_and_b("solve"), [(-1, 1)]),
    "solve_triangular": (
        of_a_and_b("solve_triangular", lambda a: np.where(UPPER, a, 1)),
        [(-1, 1)],
    ),
    "unit_diagonal": (
        of_a_and_b("solve_triangular", lambda a: a / a.max(), unit_diagonal=True),
        [(0, 1)],
    ),
    "lu_solve": (of_a_and_b("lu_solve", lambda a: (np.where(UPPER, a, 0.3), PIVOTS)), [(-1, 1)]),
    "cho_solve": (of_a_and_b("cho_solve", lambda a: (np.sqrt(abs(a)), True)), [(-1, 1)]),
    "eigh of two": (of_a_and_b("eigh"), [(1, -1), (0, -0.5)]),
}


def near_one(rng):
    """Positive definite. Times 2^-1016, no entry is subnormal, nor any of its factors'."""
    a = rng.uniform(0.5, 1, (4, 4))
    return a + a.T + np.diag([2.0, 3, 4, 5])


@pytest.mark.parametrize(
    "name", [n if n == "matrix_power" else pytest.param(n, marks=exhaustive) for n in HOMOGENEOUS]
)
@pytest.mark.slow
def test_float64_at_highest_at_the_ends_of_the_range(name, x64_on, rng):
    """A power of two changes no digit of the exact answer."""
    (function, degrees), a, b = HOMOGENEOUS[name], near_one(rng), near_one(rng)
    with standard_promotion():
        try:
            middle = jax.tree.leaves(function(a, b, accuracy="highest"))
        except NotImplementedError:
            assert name == "eigh of two"
            pytest.skip("this JAX has no generalized problem")
        for e, f in [(-1014, -1014), (1010, 1014), (0, -1008), (1004, 0), (-1014, 0)]:
            ends = function(np.ldexp(a, e), np.ldexp(b, f), accuracy="highest")
            for y, x, (i, j) in zip(jax.tree.leaves(ends), middle, degrees, strict=True):
                exponent = np.asarray(np.multiply(i, e) + j * f, int)
                assert normwise_error(np.ldexp(y, -exponent), np.asarray(x, float)) <= 2.0**-53


@exhaustive
def test_products_at_highest_near_the_ends_of_the_range(x64_on, rng):
    """Determinants, powers and exponentials get there from ordinary entries."""
    a = definite(rng, 4, "float64", 1e6)
    with standard_promotion():
        for n, rows in (2, [-505, -505]), (4, [-245] * 4), (4, [-1010, 0, 1000, 0]), (4, [264] * 4):
            scaled = np.ldexp(a[:n, :n], np.array(rows)[:, None])
            with mpmath.workprec(256):
                exact = reference.det(a[:n, :n]) * mpmath.ldexp(1, sum(rows))
                log = mpmath.log(exact)
            for x in scaled, scaled.T:
                assert_rounded_once(linalg.det(x, accuracy="highest"), exact)
                assert_rounded_once(linalg.slogdet(x, accuracy="highest")[1], log)
        small = np.ldexp(near_one(rng), -104)
        power = linalg.matrix_power(small, 10, accuracy="highest")
        assert_rounded_once(power, reference.matrix_power(small, 10))
        for shift in -706, 706:
            x = a + shift * np.eye(4)
            assert_rounded_once(scipy_linalg.expm(x, accuracy="highest"), reference.expm(x))


@exhaustive
def test_a_gradient_at_highest_at_the_ends_of_the_range(x64_on, rng):
    a = near_one(rng)
    gradient = jax.jit(jax.grad(lambda a: linalg.eigvalsh(a, accuracy="highest")[0]))
    with standard_promotion(), mpmath.workprec(256):
        vector = reference.eigh(a)[1][:, 0]
        for exponent in -1016, 1016:
            assert_rounded_once(gradient(np.ldexp(a, exponent)), np.outer(vector, vector))


@pytest.mark.slow
def test_float64_at_highest_of_other_functions(x64_on, rng):
    a, x = definite(rng, 5, "float64", 1e12), 1e6 + draw(rng, (64,), "float64")
    turn = np.array([[0, 7.5], [-7.5, 0]])
    assert_rounded_once(scipy_linalg.expm(turn, accuracy="highest"), reference.expm(turn))
    with standard_promotion():
        for ours, stock, operand in [
            (linalg.det, jnp.linalg.det, a),
            (safenum.scipy.signal.welch, jax.scipy.signal.welch, x),
        ]:
            options = {"nperseg": 16} if operand is x else {}
            exact = jax.tree.leaves(in_mpmath(partial(stock, **options))(operand))[-1]
            got = jax.tree.leaves(ours(operand, **options, accuracy="highest"))[-1]
            assert_rounded_once(got, exact)
        gradient = jax.grad(lambda a: linalg.slogdet(a, accuracy="highest")[1])(a)
    assert_rounded_once(gradient, reference.inv(a))


@pytest.mark.parametrize("angle", [0, 0.01, 7.5, 10.7, 31.4, 43790, 5e5])
def test_expm_at_the_ends_of_each_scaling(angle):
    """At 43790, JAX's own formula misses the bound even in float64."""
    a = np.array([[0, angle], [-angle, 0]], "f4")
    assert_rounded_once(scipy_linalg.expm(a), reference.expm(a))


def test_expm_keeps_its_digits_in_float64(x64_on):
    for angle in (5.3, 10.7, 21.4, 7e5):
        a = np.array([[0, angle], [-angle, 0]])
        assert normwise_error(scipy_linalg.expm(a), reference.expm(a)) < 4 * angle * 2.0**-53


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "limit"), [("float32", 15.7), ("float64", 21.48)])
def test_expm_gives_up_where_jax_does(dtype, limit):
    norms = np.array([7, limit, limit + 0.01, 1e38], dtype)
    a = np.array([[0, 1], [-1, 0]], dtype) * norms[:, None, None]
    with standard_promotion():
        expected = np.isnan(jax.scipy.linalg.expm(a, max_squarings=1))
    assert_same(np.isnan(scipy_linalg.expm(a, max_squarings=1)), expected)
    assert expected.any((1, 2)).tolist() == [False, False, True, True]


def test_pinv_does_not_invert_the_rounding_errors_of_its_input(rng):
    u, v = (np.linalg.qr(rng.standard_normal((6, 2)))[0] for _ in range(2))
    a = (u @ v.T).astype("f4")
    assert abs(np.linalg.norm(linalg.pinv(a), 2) - 1) < 1e-6
    assert np.linalg.norm(linalg.pinv(a, 1e-12), 2) > 1e7


@pytest.mark.slow
def test_pinv_of_16_bits_keeps_the_rank_that_lstsq_does():
    a = np.diag([1, 0.125, *[2.0**-9] * 14]).astype(jnp.bfloat16)
    try:
        jax.eval_shape(jnp.linalg.pinv, a)
    except TypeError:
        pytest.skip("this JAX refuses 16 bits")
    assert np.diag(linalg.pinv(a)).tolist() == [1, 8, *[512] * 14]


def test_matrix_power_of_integers():
    a = np.array([[1, 1], [1, 0]], "i4")
    fibonacci = np.array([[165580141, 102334155], [102334155, 63245986]], "i4")
    dtype = jax.eval_shape(lambda a: jnp.linalg.matrix_power(a, 40), a).dtype  # float in JAX 0.4
    assert_same(linalg.matrix_power(a, 40), fibonacci.astype(dtype))
    assert_same(linalg.matrix_power(a, -4), np.array([[2, -3], [-3, 5]], "f4"))


def test_pivots_come_from_the_wide_factors_and_lead_to_the_solution():
    """In float32, the two candidates for the second pivot are equal."""
    a = np.array([[1, 2.0**-30, 0], [0.5, 1, 1], [0, 1, 3]], "f4")
    lu, pivots = scipy_linalg.lu_factor(a.tolist())
    assert_same(pivots, np.array([0, 2, 2], "i4"))
    assert_same(scipy_linalg.lu_solve((lu, pivots), (1, 1.5, 3)), np.array([1, 0, 1], "f4"))


@pytest.mark.slow
def test_cholesky_factors_whatever_jax_does(rng):
    x = rng.standard_normal((64, 3, 2))
    a = (x @ x.transpose(0, 2, 1)).astype("f4")
    is_lucky = np.isfinite(jnp.linalg.cholesky(a)).all((1, 2))
    is_definite = np.linalg.eigvalsh(a.astype("f8"))[:, 0] > 0
    assert (is_lucky & ~is_definite).any()
    assert (is_definite & ~is_lucky).any()
    factor, pull_back = jax.vjp(linalg.cholesky, a)
    for y in (factor, *pull_back(jnp.ones_like(a))):
        assert_same(np.isfinite(y).all((1, 2)), is_lucky | is_definite)


@pytest.mark.skipif(not ON_CPU, reason="it counts the calls of LAPACK")
@pytest.mark.parametrize(
    ("function", "routine"),
    [
        (linalg.eigh, "dsyevd"),
        *(
            pytest.param(*case, marks=exhaustive)
            for case in [
                (lambda a: scipy_linalg.eigh(a, a @ a.T), "dsyevd"),
                (linalg.svd, "dgesdd"),
                (linalg.qr, "dgeqrf"),
                (linalg.cholesky, "dpotrf"),
                (scipy_linalg.lu_factor, "dgetrf"),
            ]
        ),
    ],
)
def test_results_and_gradients_share_one_factorization(function, routine):
    def loss(a):
        return sum((y**3).sum().astype("f4") for y in jax.tree.leaves(function(a)))

    for fun in (function, jax.value_and_grad(loss)):
        with standard_promotion():
            text = jax.jit(fun).lower(np.eye(4, dtype="f4")).compile().as_text()
        assert len(re.findall(f'custom_call_target="lapack_{routine}', text)) == 1


def test_values_and_vectors_belong_together_where_values_repeat(rng):
    v = draw(rng, (5, 1), "f4").round()
    a = np.eye(5, dtype="f4") + v @ v.T
    values, vectors = (np.asarray(y, "f8") for y in linalg.eigh(a))
    assert normwise_error((vectors * values) @ vectors.T, a) < 3 * 2.0**-24  # one for each factor
    assert np.isfinite(
        jax.grad(lambda a: linalg.eigh(a).eigenvalues.sum())(np.eye(5, dtype="f4"))
    ).all()


@pytest.mark.slow
@pytest.mark.parametrize("function", [linalg.eigh, linalg.svd, linalg.qr])
def test_float64_and_fast_are_jaxs(function, rng):
    a, stock = definite(rng, 4, "float64", 10), getattr(jnp.linalg, function.__name__)
    with x64(True), standard_promotion():
        assert type(function(a)) is type(stock(a))
        assert_all_same(function(a), stock(a))
        assert_all_same(function(a.astype("f4"), accuracy="fast"), stock(a.astype("f4")))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_matrix_power_of_16_bits(dtype, rng):
    a = definite(rng, 5, "float32", 10).astype(dtype)
    assert_rounded_once(linalg.matrix_power(a, 7), reference.matrix_power(a, 7))


@pytest.mark.parametrize("dtype", ["float32", pytest.param("float64", marks=exhaustive)])
def test_siblings_agree(dtype):
    a = VANDERMONDE.astype(dtype)
    b, tensor = a.sum(1), a.reshape(2, 4, 4, 2)
    assert_same(scipy_linalg.solve(a, b), np.ones(8, dtype))
    assert_same(linalg.tensorsolve(tensor, b.reshape(2, 4)), np.ones((4, 2), dtype))
    assert_same(scipy_linalg.inv(a), linalg.inv(a))
    assert_same(linalg.tensorinv(tensor), linalg.inv(a).reshape(4, 2, 2, 4))
    assert_same(scipy_linalg.det(a), linalg.det(a))
    large = 8 / np.finfo(dtype).eps
    assert safenum.scipy.integrate.trapezoid(np.array([0, large, 1, -large, 0], dtype)) == 1


@pytest.mark.parametrize(
    ("dtype", "lower"),
    [
        pytest.param("float32", True, marks=pytest.mark.slow),
        pytest.param("complex128", False, marks=exhaustive),
    ],
)
def test_solve_of_a_positive_definite_matrix_reads_one_triangle(dtype, lower, rng):
    a, b = definite(rng, 5, dtype, 1e5), draw(rng, (2, 5), dtype)
    read = np.tri(5, dtype=bool) if lower else np.tri(5, dtype=bool).T
    x = scipy_linalg.solve(np.where(read, [a, -a], np.nan).astype(dtype), b, lower, assume_a="pos")
    exact = reference.solve(a, b[0])
    for part in ("real", "imag"):
        assert_max_ulp(getattr(x[0], part), np.array([getattr(z, part) for z in exact]), 1)
    assert np.isnan(x[1]).all()


@exhaustive
def test_solve_of_a_positive_definite_matrix_has_the_gradient_of_the_general_one(rng):
    a, b = definite(rng, 4, "float32", 100), draw(rng, (4,), "float32")

    def gradient(a, assume_a):
        return jax.grad(lambda *xs: scipy_linalg.solve(*xs, assume_a=assume_a)[0], (0, 1))(a, b)

    assert_all_same(gradient(np.triu(a), "pos"), gradient(a, "gen"))
