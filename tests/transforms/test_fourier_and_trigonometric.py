"""Transforms against mpmath, and against SciPy's own error."""

import itertools

import jax
import jax.numpy as jnp
import jax.scipy.fft
import numpy as np
import pytest
import scipy.fft
from jax.sharding import PartitionSpec

import safenum
from safenum import reference
from safenum.testing import assert_max_ulp, correctly_rounded_share, normwise_error
from tests.support import (
    JAX_VERSION,
    ON_CPU,
    ROUNDED_ONCE,
    assert_same,
    draw,
    export,
    mesh,
    needs_explicit_sharding,
    slow,
    standard_promotion,
    stock_bug,
)
from tests.transforms.signals import normwise_bound, ours, signal

NAMES = ["fft", "ifft", "rfft", "irfft", "dct", "idct"]
every_transform = pytest.mark.parametrize("name", NAMES)


@pytest.mark.parametrize("n", [1, 6, 31, 256, *slow(2, 3, 1009)])
@every_transform
def test_float32_is_correctly_rounded(name, n, rng):
    x = signal(rng, name, 2100 // n, n, "float32")
    assert correctly_rounded_share(ours(name)(x, n=n), getattr(reference, name)(x, n=n)) >= 0.999


@pytest.mark.parametrize("n", [101, 137, 4099])
def test_real_input_to_the_complex_transform_is_correctly_rounded(n, rng):
    x = draw(rng, (4100 // n, n), "float32")
    y = np.asarray(safenum.fft.fft(x))
    assert correctly_rounded_share(y, reference.fft(x)) >= 0.999
    assert not y[:, 0].imag.any()


@pytest.mark.parametrize("n", [30, *slow(137)])
@every_transform
def test_float32_gradients_are_correctly_rounded(name, n, rng):
    x = signal(rng, name, 40, n, "float32")
    y, pull_back = jax.vjp(lambda x: ours(name)(x, n=n), x)
    cotangent = draw(rng, y.shape, y.dtype)
    images = [
        (
            cotangent
            @ getattr(reference, name)(unit * np.eye(x.shape[1]), n=n, prec=64).astype(complex).T
        ).real
        for unit in ((1, 1j) if x.dtype.kind == "c" else (1,))
    ]
    exact = images[0] - 1j * images[1] if x.dtype.kind == "c" else images[0]
    assert correctly_rounded_share(pull_back(cotangent)[0], exact) >= 0.999


@pytest.mark.parametrize("n", [5, 31, 1009])
@pytest.mark.parametrize(("dtype", "accuracy"), [("float32", "fast"), ("float64", "high")])
@every_transform
@pytest.mark.one_in(5)
def test_working_precision_keeps_the_normwise_bound(name, dtype, accuracy, n, rng):
    x = signal(rng, name, 15 if n < 99 else 2, n, dtype)
    y = ours(name)(x, n=n, accuracy=accuracy)
    errors = normwise_error(y, getattr(reference, name)(x, n=n), axis=1)
    assert errors.max() <= normwise_bound(n, dtype)
    assert normwise_bound(31, "float64") <= 5e-16


beside_a_peer = pytest.mark.skipif(
    not ON_CPU or np.finfo(np.longdouble).nmant < 63, reason="needs the CPU and long double"
)


@beside_a_peer
@pytest.mark.parametrize("n", [31, 32, 157, 226, 1000, 1009])
@every_transform
@pytest.mark.one_in(5)
def test_float64_is_as_accurate_as_scipy(name, n, rng, x64_on):
    x = signal(rng, name, 30000 // n, n, "float64")
    peer = getattr(scipy.fft, name)
    exact = peer(x.astype(np.result_type(x, np.longdouble)), n=n)
    error = np.linalg.norm(np.asarray(ours(name)(x, n=n)) - exact)
    assert error <= 1.25 * np.linalg.norm(peer(x, n=n) - exact)


@beside_a_peer
def test_float64_is_as_accurate_as_numpy_where_the_backend_is_not(rng, x64_on):
    """From 1.18 on, SciPy loses as many digits as the backend at this length."""
    x = signal(rng, "fft", 100, 2 * 113, "float64")
    exact = scipy.fft.fft(x.astype(np.clongdouble))
    error = np.linalg.norm(np.asarray(ours("fft")(x)) - exact)
    assert error <= 1.25 * np.linalg.norm(np.fft.fft(x) - exact)


@pytest.mark.parametrize("norm", ["backward", "ortho", "forward"])
@every_transform
def test_norm_length_and_axis(name, norm, rng):
    x = signal(rng, name, 7, 3, "float32")
    n = {"backward": 4, "ortho": 11, "forward": 10}[norm]
    exact = getattr(reference, name)(x, n=n, axis=0, norm=norm)
    assert_max_ulp(ours(name)(x, n=n, axis=0, norm=norm), exact, ROUNDED_ONCE)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "int32"])
@pytest.mark.parametrize("name", ["rfft", "idct"])
def test_narrow_and_integer_input_is_read_exactly(name, dtype, rng):
    x = draw(rng, 9, dtype) + np.array(2**25 if dtype == "int32" else 0, dtype)
    assert_max_ulp(ours(name)(x), getattr(reference, name)(x), ROUNDED_ONCE)


def test_computed_bfloat16_input_is_rounded_first(rng):
    a, b = draw(rng, (2, 64), "bfloat16")
    assert_same(jax.jit(lambda a, b: safenum.fft.rfft(a + b))(a, b), safenum.fft.rfft(a + b))


def test_no_early_overflow():
    assert_same(safenum.fft.ifft(np.full(4, 1e38, "f4")).real, np.array([1e38, 0, 0, 0], "f4"))


@pytest.mark.parametrize("accuracy", ["fast", "high"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_inverse_divides_exactly(dtype, accuracy):
    """49 times the double nearest to 1/49 is not 1, and the same goes for 41 in float32."""
    n = 49 if dtype == "float64" else 41
    assert safenum.fft.ifft(np.ones(n, dtype), accuracy=accuracy)[0] == 1


@pytest.mark.parametrize("accuracy", ["fast", "high"])
@every_transform
def test_no_backend_inverse_on_a_gpu(name, accuracy, rng, x64_on):
    def with_gradient(x):
        y, pull_back = jax.vjp(lambda x: ours(name)(x, accuracy=accuracy), x)
        return y, pull_back(y)

    x = signal(rng, name, 15, 31, "float64")
    text = export(with_gradient, x, platforms=["cuda"]).mlir_module()
    assert "stablehlo.fft" in text
    assert "IFFT" not in text
    assert "IRFFT" not in text
    if stock_bug():
        assert "IFFT" in export(jnp.fft.ifft, x, platforms=["cuda"]).mlir_module()


@pytest.mark.skipif(JAX_VERSION > (0, 4, 33), reason="a bug of JAX before 0.4.34")
def test_stock_idct_loses_eight_digits(rng, x64_on):
    x = draw(rng, 31, "float64")
    with standard_promotion():
        assert normwise_error(jax.scipy.fft.idct(x), reference.idct(x)) > 1e-8
    assert normwise_error(safenum.scipy.fft.idct(x), reference.idct(x)) <= 5e-16


@every_transform
def test_a_non_finite_row_spoils_no_other(name, rng):
    x = signal(rng, name, 4, 12, "float32")
    expected = ours(name)(x)
    x[0, 1], x[2, 2] = np.nan, np.inf
    y = np.asarray(ours(name)(x))
    assert_same(y[1::2], expected[1::2])
    assert not np.isfinite(y[::2]).all(1).any()


@every_transform
def test_empty_arrays(name):
    assert (
        ours(name)(np.ones((0, 4), "f4")).shape == getattr(scipy.fft, name)(np.ones((0, 4))).shape
    )
    assert not ours(name)(np.ones((2, 0), "f4"), n=4).any()
    assert ours(name)(np.ones((2, 0), "f4")).shape == (2, 1 if name == "rfft" else 0)


@needs_explicit_sharding
@pytest.mark.parametrize("name", ["ifft", "rfft", "dct"])
def test_explicit_sharding_of_the_transformed_axis(name, rng):
    x = draw(rng, (2, 16), "float32")
    both = jax.jit(lambda x: (ours(name)(x), jax.grad(lambda x: ours(name)(x).real.sum())(x)))
    expected = both(x)
    with jax.set_mesh(mesh(explicit=True)):
        actual = both(jax.device_put(x, PartitionSpec(None, "d")))
    jax.tree.map(assert_same, actual, expected)
    assert actual[1].sharding.spec[1] == "d"


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"n": 0}, ValueError, "n=0"),
        ({"n": 2.0}, TypeError, "n must be an integer"),
        ({"axis": 1}, ValueError, "axis 1 is out of bounds"),
        ({"axis": (0,)}, ValueError, "multiple axes"),
        ({"norm": "unit"}, ValueError, "norm 'unit'"),
    ],
)
@pytest.mark.parametrize("name", ["fft", "idct"])
def test_bad_arguments(name, arguments, error, message):
    with pytest.raises(error, match=f"{name}.*{message}"):
        ours(name)(np.ones(4, "f4"), **arguments)


def test_other_refusals():
    with pytest.raises(ValueError, match="only real input"):
        safenum.fft.rfft(np.ones(4, "c8"))
    for error in (ValueError, NotImplementedError):
        with pytest.raises(error, match="type 5"):
            safenum.scipy.fft.dct(np.ones(4, "f4"), 5)
    with pytest.raises(NotImplementedError, match="symbolic lengths"):
        export(safenum.fft.fft, jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), "f4"))


@pytest.mark.parametrize("type", [1, 2, 3, 4])
@pytest.mark.parametrize("name", ["dct", "idst", *slow("idct", "dst")])
@pytest.mark.one_in(3)
def test_every_real_transform_and_its_gradient(name, type, rng):
    options = itertools.product([None, "ortho", "forward"], [None, False, True])
    # Odd lengths cover every residue mod 8, on which type 4 depends.
    lengths = [2 if type == 1 and "dct" in name else 1, 2, 3, 4, 5, 6, 7, 9, 16]
    cases = [
        {"n": n, "norm": norm, "orthogonalize": o}
        for n, (norm, o) in zip(lengths, options, strict=True)
    ]
    x = draw(rng, (2, 16), "float32")

    def with_gradient(x, case):
        y, pull_back = jax.vjp(lambda x: ours(name)(x, type, **case), x)
        return y, pull_back(x[:, : case["n"]])[0]

    results = jax.jit(lambda x: [with_gradient(x, case) for case in cases])(x)
    for case, (y, gradient) in zip(cases, results, strict=True):
        matrix = getattr(reference, name)(np.eye(16), type, **case)
        assert_max_ulp(y, reference.exact(x) @ matrix, ROUNDED_ONCE)
        assert_max_ulp(gradient, reference.exact(x[:, : case["n"]]) @ matrix.T, ROUNDED_ONCE)


@pytest.mark.parametrize("n", [64, 101])
@pytest.mark.parametrize("type", [1, 2, 3, 4])
@pytest.mark.one_in(3)
def test_real_transforms_of_float64_and_complex_input(type, n, rng, x64_on):
    x = draw(rng, (4, n), "complex128")
    for name in ("dct", "dst"):
        errors = normwise_error(ours(name)(x, type), getattr(reference, name)(x, type), axis=1)
        assert errors.max() <= normwise_bound(n, "float64")


@pytest.mark.parametrize(
    ("name", "dtype", "arguments"),
    [
        ("fftn", "complex64", {}),
        ("fftn", "bfloat16", {"s": (-1, 7), "axes": (3, 0), "norm": "ortho"}),
        ("ifftn", "float32", {"s": (2, 6, 3, 4), "norm": "forward"}),
        ("rfftn", "int16", {}),
        ("irfftn", "complex64", {}),  # not Hermitian, so the order of the axes matters
        ("irfftn", "complex64", {"s": (5, -1, 7), "axes": (0, 4, 1)}),
        ("dctn", "float16", {"type": 1, "axes": (0, 2, 3)}),
        ("idstn", "complex64", {"type": 3, "s": (-1, 4), "norm": "ortho"}),
    ],
)
@pytest.mark.one_in(3)
def test_several_axes_round_once(name, dtype, arguments, rng):
    x = draw(rng, (3, 4, 2, 5, 3), dtype)
    y = ours(name)(x, **arguments)
    assert correctly_rounded_share(y, getattr(reference, name)(x, **arguments)) >= 0.999


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: safenum.fft.fftn(x, (2,), (0, 1)), "different lengths"),
        (lambda x: safenum.fft.fftn(x, (2, 0)), r"s=\(2, 0\)"),
        (lambda x: safenum.fft.fftn(x, (2, 2, 2)), "more axes"),
        (lambda x: safenum.fft.rfftn(x, axes=(1, -1)), "repeated axes"),
        (lambda x: safenum.fft.fft2(x, axes=(0,)), "only supports 2 axes"),
        (lambda x: safenum.scipy.fft.dctn(x, 1), "at least 2 points"),
        (lambda x: safenum.scipy.fft.next_fast_len(-1), "positive"),
    ],
)
def test_bad_axes_and_lengths(call, message):
    with pytest.raises(ValueError, match=message):
        call(np.ones((1, 4), "f4"))


@pytest.mark.parametrize("real", [False, True])
def test_next_fast_len_is_scipys(real):
    for n in [*range(300), 1009, 65537, 10**9 + 7]:
        assert safenum.scipy.fft.next_fast_len(n, real) == scipy.fft.next_fast_len(n, real)
