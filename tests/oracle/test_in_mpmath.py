"""What `in_mpmath` evaluates, how precisely, and what it refuses."""

import pickle
import re

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from jax import lax

import safenum
from safenum import reference, testing
from safenum.testing import assert_max_ulp, in_mpmath, normwise_error
from tests.support import draw, x64


def assert_digits(actual, expected, bits=240):
    with mpmath.workprec(2 * bits):
        difference = np.ravel(actual - np.asarray(expected))
        assert max(map(abs, difference)) <= mpmath.ldexp(max(map(abs, np.ravel(expected))), -bits)


IDENTITIES = {
    "exp": lambda x: (jnp.log(jnp.exp(x)), jnp.log1p(jnp.expm1(x))),
    "trigonometry": lambda x: (jnp.arctan2(jnp.sin(x), jnp.cos(x)), jnp.arcsinh(jnp.sinh(x))),
    "powers": lambda x: (jnp.cbrt(x**3), lax.rsqrt(x) ** -2, (x**x) ** (1 / x)),
    "erf": lambda x: (lax.erf_inv(lax.erf(x)), lax.erf_inv(lax.igamma(0.5, x * x))),
    "gamma": lambda x: (
        jnp.exp(lax.lgamma(x + 1) - lax.lgamma(x)),
        1 / (lax.digamma(x + 1) - lax.digamma(x)),
    ),
    "bits": lambda x: (3 * jnp.ldexp(*jnp.frexp(x / 3)), 3 * jnp.copysign(x / 3, 1 / x)),
    "casts": lambda x: (3 * (x / 3).astype(jnp.bfloat16).astype(x.dtype),),
    "gradient": lambda x: (-jnp.arcsin(jax.grad(lambda t: jnp.cos(t).sum())(x)),),
}


@pytest.mark.parametrize("name", IDENTITIES)
def test_an_identity_holds_to_the_precision_asked(name, rng):
    x = rng.uniform(0.1, 1, 3).astype(np.float32)
    for y in in_mpmath(IDENTITIES[name], prec=400)(x):
        assert_digits(y, reference.exact(x), 390)


@pytest.mark.parametrize(
    ("fun", "name"),
    [
        (jnp.fft.fft, "fft"),
        (jnp.fft.irfft, "irfft"),
        (jnp.linalg.inv, "inv"),
        (jnp.linalg.det, "det"),
        (jnp.linalg.cholesky, "cholesky"),
        (jnp.linalg.pinv, "pinv"),
        (lambda a: jnp.linalg.eigh(a)[0], "eigh"),
        (safenum.fft.fft, "fft"),
        (safenum.linalg.inv, "inv"),
        (lambda a: safenum.linalg.solve(a / 3, jnp.eye(6, dtype=a.dtype) / 3), "inv"),
        (safenum.cov, "cov"),
        (safenum.nn.softmax, "softmax"),
    ],
)
def test_it_agrees_with_the_definitions(fun, name, rng):
    a = draw(rng, (6, 6), "float32")
    a = a + a.T + 9 * np.eye(6, dtype=np.float32)
    expected = getattr(reference, name)(a, prec=300)
    assert_digits(in_mpmath(fun)(a), expected[0] if name == "eigh" else expected)


def test_drop_ins_and_accurate_functions_can_be_differentiated(rng):
    def loss(numpy, wrap, x):
        return numpy.sum(wrap(jnp.sin)(numpy.cumsum(x)) * numpy.var(x)) / numpy.linalg.norm(x)

    x = draw(rng, 5, "float32")
    ours = in_mpmath(jax.grad(lambda x: loss(safenum.numpy, safenum.accurate, x)))(x)
    assert_digits(ours, in_mpmath(jax.grad(lambda x: loss(jnp, jax.jit, x)))(x))


def test_an_accurate_function_is_evaluated_as_written():
    fun = safenum.accurate(lambda x: x.astype(np.float32) / 3 * 3)
    assert_digits(in_mpmath(fun)(np.float32(1)), mpmath.mpf(1))


@pytest.mark.parametrize("dtype", [np.float16, jnp.bfloat16, jnp.float8_e4m3fn])
def test_a_narrow_scalar_is_not_computed_with_in_its_own_type(dtype):
    x = np.dtype(dtype).type(2**-6)
    assert in_mpmath(lambda x: (x + 1) * (x - 1))(x) == 2**-12 - 1


def test_arguments_and_results_are_any_pytrees():
    def fun(tree, axis, *, scale, name):
        y = tree["x"].sum(axis) * scale * scale
        return {name: y, "count": tree["n"] + 1, "mask": [y > 0, None]}

    tree = {"x": jnp.ones((2, 3), jnp.bfloat16), "n": np.int8(127)}
    result = in_mpmath(fun)(tree, 1, scale=0.1, name="y")
    with mpmath.workprec(256):
        assert result["y"].tolist() == [3 * mpmath.mpf(0.1) ** 2] * 2
    assert (result["count"].dtype, result["count"]) == (np.int8, -128)
    assert result["mask"][0].dtype == bool


def test_the_measures_take_its_results_and_so_does_it():
    third = in_mpmath(lambda x: 1 / x)(np.float32(3))
    assert_max_ulp(np.float64(1 / 3), third, 0.34)
    assert 0 < normwise_error(np.float64(1 / 3), third) < 2.0**-53
    assert_digits(in_mpmath(lambda x: 3 * x)(third), mpmath.mpf(1))
    far = in_mpmath(jnp.exp)(np.float32([-1e30, 1e30]))
    assert_max_ulp(np.float32([0, np.inf]), far, 0)


def test_constants_are_float64_in_a_float32_function(either_x64):
    exact = in_mpmath(lambda x: [x * 0.1, x * np.pi])(np.float32(1))
    assert exact == [0.1, np.pi]


@pytest.mark.parametrize("is_run_first", [False, True])
def test_a_numpy_table_is_float64_here_and_float32_for_the_caller(is_run_first):
    table, x = np.array([0.1, 0.2]), np.ones(2, np.float32)
    fun = jax.jit(lambda x: x * jnp.asarray(table))
    if is_run_first:
        fun(x)
    assert in_mpmath(fun)(x).tolist() == [0.1, 0.2]
    for y in (fun(x), jnp.asarray(x) * table, jax.jit(lambda x: x * table)(x)):
        assert y.dtype == np.float32
        assert (y == table.astype(np.float32)).all()


def test_a_function_that_refuses_float64_is_traced_in_its_own_types():
    def fun(x):
        return lax.scan(lambda total, t: (total + t / 3, None), np.float32(0), x)[0], 0.1 * x[0]

    with pytest.warns(UserWarning, match="constants are rounded") as caught:
        total, tenth = in_mpmath(fun)(np.ones(3, np.float32))
    assert caught[0].filename == __file__
    assert_digits(total, mpmath.mpf(1))
    assert tenth == float(np.float32(0.1))


def test_a_function_named_like_one_of_jaxs_is_evaluated_as_written():
    @jax.jit
    def signbit(x):
        return x > 0

    assert in_mpmath(signbit)(1.0)


REFUSED = {
    "pure_callback": lambda x: jax.pure_callback(np.sin, jax.ShapeDtypeStruct((), x.dtype), x),
    "bitcast_convert_type": lambda x: lax.bitcast_convert_type(x / 3, np.int64),
    "bitcast_convert_type` from": lambda x: lax.bitcast_convert_type(x, np.int32),
    "nextafter": lambda x: jnp.nextafter(x, 2),
    "random_": lambda x: x + jax.random.normal(jax.random.key(0)),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_refusal_names_the_operation_and_the_line(name):
    fun, before = REFUSED[name], mpmath.mp.prec
    place = re.escape(f"{__file__}:{fun.__code__.co_firstlineno}.")
    with pytest.raises(NotImplementedError, match=f"`{name}.*, at {place}"):
        in_mpmath(jax.jit(fun))(np.float32(1))
    assert mpmath.mp.prec == before


def test_mistakes_are_explained():
    with pytest.raises(TypeError, match="callable"):
        in_mpmath(np.ones(2))
    with pytest.raises(ValueError, match="at least 64"):
        in_mpmath(jnp.sin, prec=30)
    with pytest.raises(TypeError, match=r"in_mpmath\(jax.grad"):
        jax.grad(in_mpmath(jnp.sin))(1.0)
    with pytest.raises(TypeError, match="incompatible shapes"):
        in_mpmath(lax.add)(np.ones(2), np.ones(3))


def test_no_setting_is_changed():
    with mpmath.workprec(20), x64(False):
        assert in_mpmath(lambda x: x + 2.0**-100)(1.0) > 1
        assert (mpmath.mp.prec, jnp.ones(1).dtype) == (20, np.float32)


def test_the_public_functions_pickle_by_their_public_names():
    for name in testing.__all__:
        assert pickle.dumps(getattr(testing, name), 0).startswith(b"csafenum.testing\n")
