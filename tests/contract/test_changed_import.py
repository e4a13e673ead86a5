"""Programs that work with JAX, and that a more accurate function could break."""

import subprocess
import sys
from functools import partial

import jax
import numpy as np
import pytest
import scipy.fft

import safenum
import safenum.numpy as jnp
from tests.support import JAX_VERSION, ON_CPU, assert_same, slow, standard_promotion

V, ONES = np.array([1e8, 1, -1e8], "f4"), np.ones(3, "f4")


def is_whole(x):
    return np.asarray(x) % 1 == 0


@pytest.mark.parametrize("n", [150, *slow(49, 98, 103, 1001)])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_frequencies_for_a_spacing_of_1_over_n_are_whole(dtype, n):
    k = np.rint(np.fft.fftfreq(n, 1 / n)).astype(dtype)
    assert_same(jnp.fft.fftfreq(n, 1 / n), k)
    assert_same(jax.jit(partial(jnp.fft.rfftfreq, n))(1 / n), abs(k[: n // 2 + 1]))


def test_grids_are_whole_where_numpys_are(x64_on):
    tenths = np.arange(-30, 31) / 10
    start, stop = (x.ravel() for x in np.meshgrid(tenths, tenths))
    spacings = np.concatenate([np.arange(1, 500) / 600, 1 / np.arange(1, 500), tenths[31:] / 60])
    pairs = [
        (
            jnp.linspace(start, stop, 61, axis=1),
            np.array([np.linspace(*ends, 61) for ends in zip(start, stop, strict=True)]),
        ),
        (
            jax.vmap(partial(jnp.fft.fftfreq, 60))(spacings),
            np.array([np.fft.fftfreq(60, d) for d in spacings]),
        ),
    ]
    for ours, theirs in pairs:
        assert is_whole(theirs).sum() > 1000
        np.testing.assert_array_equal(np.asarray(ours)[is_whole(theirs)], theirs[is_whole(theirs)])


def test_a_point_that_is_one_ulp_from_a_whole_number_stays_there(x64_on):
    points = 1 + np.arange(-4, 1) * 2.0**-53
    assert_same(jnp.linspace(points[0], 1, 5), points)


@pytest.mark.parametrize("product", [jnp.dot, partial(jnp.einsum, "i,i")], ids=["dot", "einsum"])
def test_only_a_lower_precision_with_no_accuracy_goes_to_jax(product):
    def is_ours(**options):
        return "safenum_kernel" in str(jax.make_jaxpr(partial(product, **options))(V, ONES))

    highest = jax.lax.Precision.HIGHEST
    for precision in ("highest", "float32", highest, (highest, highest)):
        assert product(V, ONES, precision=precision) == 1
    for precision in ("default", "high", "tensorfloat32", (highest, jax.lax.Precision.DEFAULT)):
        assert not is_ours(precision=precision)
        assert is_ours(precision=precision, accuracy="high")


@pytest.mark.parametrize("dtype", ["float32", *slow("float64", "complex64")])
def test_gradients_at_zero_and_of_unused_elements(dtype):
    zeros, holes = np.zeros(4, dtype), np.array([[np.nan, 1], [1, 2]], dtype)

    @jax.jit
    def gradients(zeros, holes):
        norms = (partial(jnp.linalg.norm, ord=order) for order in (1, 2, 3, -1, np.inf))
        return (
            [jax.grad(f)(zeros) for f in (*norms, lambda x: jnp.std(x + 0.3))],
            jax.grad(lambda x: jnp.nanvar(x, 1, ddof=1)[1])(holes),
        )

    flat, spread = gradients(zeros, holes)
    assert not np.any(flat)
    assert spread.tolist() == [[0, 0], [-1, 1]]


def test_8_bit_factors_of_two_kinds():
    a, b = np.full((2, 3), 1.5, jnp.float8_e4m3fn), np.full((3, 2), 4, jnp.float8_e5m2)
    try:
        expected = jax.numpy.matmul(a, b, preferred_element_type="float32")
    except ValueError:
        pytest.skip("this JAX refuses them")
    assert_same(jnp.matmul(a, b, preferred_element_type="float32"), expected)


def test_a_new_scalar_argument_compiles_nothing(caplog):
    x = jnp.ones((3, 3))

    def run(k):
        return jnp.var(x, ddof=k), jnp.trace(x, k), jnp.sum(x, initial=k), jnp.linspace(0, k, 3)

    run(1)
    with jax.log_compiles():
        run(2)
    assert not caplog.records
    with jax.log_compiles():
        jnp.var(x, 1, keepdims=True, ddof=np.array(1))
    assert caplog.records


def test_the_gradient_of_sinc_keeps_a_weak_type():
    with standard_promotion():
        assert jax.grad(jnp.sinc)(0.0).weak_type == jax.grad(jax.numpy.sinc)(0.0).weak_type


def test_the_scipy_backend_serves_a_constant_inside_jit():
    with scipy.fft.set_backend(safenum.scipy.fft.backend):
        assert jax.jit(lambda x: x * scipy.fft.fft(V).real[0])(2.0) == 2


@pytest.mark.skipif(not ON_CPU, reason="reads the CPU compiler's buffer sizes")
def test_draws_under_vmap_share_their_weights():
    draw = jax.vmap(lambda key, p: safenum.random.choice(key, 50000, p=p), (0, None))
    compiled = jax.jit(draw).lower(np.ones((8192, 2), "u4"), np.ones(50000, "f4")).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 4 * 2**20


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda _: jnp.fft.fftfreq(4, 1j), TypeError, "fftfreq: d must be real"),
        (lambda k: safenum.random.uniform(k, maxval=1e39), ValueError, "finite.*in float32"),
        (lambda k: safenum.random.truncated_normal(k, [1e39], np.inf), ValueError, "in float32"),
        (lambda k: safenum.random.lognormal(k, 1e39), ValueError, "finite in float32"),
    ],
)
def test_what_cannot_be_served_is_refused(call, error, message):
    with pytest.raises(error, match=message):
        call(jax.random.key(0))


@pytest.mark.skipif(JAX_VERSION < (0, 10), reason="an older JAX takes both")
def test_an_error_of_jaxs_names_its_function_once():
    with pytest.raises(ValueError, match=r"^safenum.numpy.linalg.pinv: only one"):
        jnp.linalg.pinv(np.eye(2), 1.0, rcond=1.0)


def test_a_double_word_is_false_when_zero():
    assert [bool(safenum.DoubleWord(x)) for x in (0.0, 1e-30)] == [False, True]


@pytest.mark.slow
def test_the_report_exits_quietly_into_a_closed_pipe():
    command = [sys.executable, "-m", "safenum", "--only", "error-free"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as report:
        report.stdout.close()
        assert b"BrokenPipe" not in report.stderr.read()


def test_options_that_jax_takes_as_arrays_or_floats():
    for epsilon in (ONES, jnp.asarray(ONES), np.ones(3, "i4")):
        with standard_promotion():
            assert safenum.nn.standardize(V * 0, epsilon=epsilon).tolist() == [0, 0, 0]
    assert_same(jnp.fft.fftfreq(8.0), jnp.fft.fftfreq(8))
    assert_same(jnp.fft.rfftfreq(np.float32(8)), jnp.fft.rfftfreq(8))
    assert_same(safenum.scipy.fft.dct(V, 2.0), safenum.scipy.fft.dct(V))
    with pytest.raises(TypeError, match="n must be an integer"):
        jnp.fft.fftfreq(8.5)
