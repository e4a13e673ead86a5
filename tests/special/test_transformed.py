"""Second derivatives, the other arithmetics, and JAX's own functions under the wrappers."""

import inspect

import jax
import jax.numpy as jnp
import jax.scipy.special as stock
import numpy as np
import pytest
from jax import lax

from safenum import accurate, as_written, reference, reproducible
from safenum._api.by_record import by_record
from safenum._arithmetic.special.stand_ins import PRIMITIVES
from safenum._compat.jaxprs import equations_in
from safenum._tracing.target import forms_for
from safenum.scipy import special, stats
from safenum.testing import assert_max_ulp, in_mpmath
from tests.support import JAX_VERSION, assert_same, export, slow, standard_promotion, x64

POINTS = {
    "gamma.logsf": (800, 2, 0.5, 1.25),
    "betainc": (0.25, 3, 0.015625),
    "t.logcdf": (-1, 40, 0.125, 1.25),
    "log_kv": (1.5, 0.25),
    "log_iv": (2.25, 30),
    "gammaincinv": (2.5, 0.125),
    "stdtr": (3, 0),
    "polygamma": (2, -1.25),
    "digamma": (-9.25,),
    "lambertw": (-0.25, -1),
    "ellipe": (0.75,),
    "hyp1f1": (2.5, 0.625, -50),
    "hyp2f1": (1, 2, 1.5, -1.25),
}


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("log_kv", "float32"),
        *(pytest.param(x, "float32", marks=pytest.mark.slow) for x in [*list(POINTS)[:3], "stdtr"]),
        pytest.param("gammaincinv", "float64", marks=pytest.mark.slow),
        *(pytest.param(x, "float64", marks=pytest.mark.exhaustive) for x in POINTS),
    ],
)
def test_second_derivatives(name, dtype):
    xs = POINTS[name]
    moved = {"polygamma": (1,), "lambertw": (0,)}.get(name, tuple(range(len(xs))))
    with x64(dtype == "float64"):
        fun = jax.hessian(lambda *xs: by_record(name, "high", *xs), moved)
        actual = np.array(jax.jit(fun)(*np.array(xs, dtype)))
    exact = np.array(
        [[float(reference.special(name, *xs, order=(i, j))) for j in moved] for i in moved]
    )
    assert abs(actual - exact).max() <= abs(exact).max() * np.finfo(dtype).eps ** 0.5


# JAX's function, its arguments, and the record that says what it should be.
JAXS = {
    "gammaincc": (stock.gammaincc, (74476.04, 74572.125), "gammaincc"),
    "betainc": (stock.betainc, (3e5, 0.5, 0.99999), "betainc"),
    "zeta": (stock.zeta, (1.5, 1e-3), "zeta"),
    "digamma": (stock.digamma, (-9.5,), "digamma"),
    **{x: (getattr(stock, x, None), POINTS[x], x) for x in ("hyp1f1", "hyp2f1")},
    "betaincinv": (getattr(stock, "betaincinv", None), (2, 3, 1e-20), "betaincinv"),
}


@pytest.mark.parametrize("wrapper", [accurate, *slow(reproducible)])
@pytest.mark.parametrize(
    "case", ["gammaincc", "digamma", *slow("betainc", "zeta", "hyp1f1", "betaincinv")]
)
def test_jaxs_functions_become_ours_with_every_derivative(case, wrapper):
    fun, xs, name = JAXS[case]
    if fun is None or (case == "hyp1f1" and wrapper is reproducible):
        pytest.skip("this JAX lacks it, or it takes long to compile")
    xs, positions = np.float32(xs), tuple(range(len(xs)))
    with standard_promotion():
        y, slopes = jax.jit(jax.value_and_grad(wrapper(fun), positions))(*xs)
    assert_max_ulp(y, reference.special(name, *xs), 1)
    for i, slope in enumerate(slopes):
        assert_max_ulp(slope, reference.special(name, *xs, order=[i]), 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    "case", ["gammaincc", "hyp1f1", pytest.param("hyp2f1", marks=pytest.mark.exhaustive)]
)
def test_where_jax_has_differentiated_already(case):
    fun, xs, name = JAXS[case]
    if fun is None:
        pytest.skip("this JAX lacks it")
    with standard_promotion():
        slopes = accurate(jax.grad(fun, tuple(range(len(xs)))))(*np.float32(xs))
    for i, slope in enumerate(slopes):
        assert_max_ulp(slope, reference.special(name, *np.float32(xs), order=[i]), 1)


@pytest.mark.slow
def test_where_jax_has_differentiated_twice():
    if not hasattr(stock, "hyp1f1"):
        pytest.skip("this JAX lacks it")
    xs = np.float32([0.75, 1.25, 0.375])
    with standard_promotion():
        curvatures = accurate(jax.jacfwd(jax.grad(stock.hyp1f1, 1), (0, 1)))(*xs)
    for i, curvature in enumerate(curvatures):
        assert_max_ulp(curvature, reference.special("hyp1f1", *xs, order=[1, i]), 1)


def test_where_jax_has_no_derivative_the_error_says_where_to_put_grad():
    remedy = r"Put grad outside, as in grad\(safenum.accurate\(f\)\)"
    with pytest.raises(ValueError, match=remedy):
        accurate(jax.grad(stock.betainc))(2.0, 3.0, 0.5)
    with pytest.raises(NotImplementedError, match=remedy):
        accurate(jax.hessian(stock.gammainc))(2.0, 3.0)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", PRIMITIVES)
def test_each_of_jaxs_primitives_has_a_rule_for_pairs(name):
    fun = lax.betainc if "beta" in name else getattr(lax, name)
    with x64(True):
        xs = np.array([[2, 3, 40], [1.5, 7, 30], [0.125, 0.5, 0.75]])
        xs = list(xs[: len(inspect.signature(fun).parameters)])
        assert_max_ulp(reproducible(fun)(*xs), in_mpmath(fun)(*xs), 0.501)


@pytest.mark.slow
def test_numpyros_cdf_gets_a_derivative_in_its_shape():
    student = pytest.importorskip("numpyro.distributions").StudentT
    with standard_promotion():
        slope = jax.grad(accurate(lambda df: student(df).cdf(1.25)))(np.float32(3))
    assert_max_ulp(slope, reference.special("stdtr", 3, 1.25, order=[0]), 1)


@pytest.mark.slow
def test_a_vmap_inside_accurate_gets_our_function_too():
    a, x = np.float32([2.5, 1]), np.float32([-50, -60, -70])
    with standard_promotion():
        y = accurate(jax.vmap(lambda a: stock.hyp1f1(a, 0.5, x), out_axes=1))(a)
    assert_max_ulp(y, reference.special("hyp1f1", a, 0.5, x[:, None]), 1)


def test_what_is_as_written_stays_jaxs():
    a, x = np.float32(JAXS["gammaincc"][1])
    assert_same(accurate(as_written(stock.gammaincc))(a, x), jax.jit(stock.gammaincc)(a, x))


@pytest.mark.slow
def test_in_pairs_a_difference_keeps_its_digits():
    def slope(a, x):
        return (special.gammainc(a + 2.0**-30, x) - special.gammainc(a, x)) * 2.0**30

    with x64(True):
        a, x = np.array([[0.25, 7, 1e4], [0.5, 9, 1e4]])
        assert_max_ulp(accurate(slope)(a, x), in_mpmath(slope)(a, x), 1)


def test_a_loop_that_ends_early_gives_the_bits_of_any_batch():
    a, q = np.float32([[1e-4, 2, 1e9], [0.999, 0.5, 1e-30]])
    fun = reproducible(special.gammaincinv)
    assert_same(fun(a, q)[1], fun(np.full(3, a[1]), np.full(3, q[1]))[0])


@pytest.mark.parametrize("name", ["gammaincinv", *slow("log_iv", "hyp2f1")])
def test_an_accelerator_gets_loops_of_known_length_and_the_same_results(name):
    xs = np.float32(POINTS[name])
    with forms_for("cuda"):
        fun = jax.jit(lambda *xs: by_record(name, "high", *xs))
        text, y = fun.lower(*xs).compile().as_text(), fun(*xs)
    assert JAX_VERSION < (0, 6) or 0 < text.count(" while(") == text.count("known_trip_count")
    assert " conditional(" not in text
    assert_max_ulp(y, reference.special(name, *xs), 1)


@pytest.mark.slow
def test_without_float64():
    k = np.float32([3, 1e3, 1e6])
    with forms_for("tpu"):
        assert "f64" not in export(stats.poisson.cdf, k, k).mlir_module()
        assert_max_ulp(stats.poisson.cdf(k, k), reference.special("poisson.cdf", k, k, 0), 1)


@pytest.mark.slow
def test_a_constant_shape_compiles_quietly(capfd):
    with x64(True):
        jax.jit(lambda x: special.polygamma(1, x))(np.ones(9))
    assert "simplif" not in capfd.readouterr().err


def test_a_gradient_is_one_evaluation():
    program = jax.make_jaxpr(jax.value_and_grad(stats.beta.logcdf, (0, 1, 2)))(0.5, 2.0, 3.0)
    calls = [e for e in equations_in(program) if e.primitive.name == "safenum_special"]
    assert [len(e.outvars) for e in calls] == [4]


def test_a_shared_parameters_gradient_is_summed_accurately():
    x = jnp.full(4096, 1.5, jnp.bfloat16)
    slope = jax.grad(lambda df, x: stats.t.logpdf(x, df).astype(np.float32).sum())
    assert slope(jnp.bfloat16(3), x) == 4096 * slope(jnp.bfloat16(3), x[:1])
