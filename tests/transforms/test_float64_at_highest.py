"""Float64 transforms at accuracy="highest"."""

from functools import partial

import jax
import numpy as np
import pytest

import safenum
from safenum import reference
from safenum._kernels.transforms.bluestein import MAX_LENGTH
from safenum.testing import correctly_rounded_share, normwise_error
from tests.support import assert_same, draw
from tests.transforms.signals import ours, signal

pytestmark = pytest.mark.usefixtures("x64_on")


def highest(name, **arguments):
    return partial(ours(name), **arguments, accuracy="highest")


@pytest.mark.parametrize(
    ("name", "n"),
    [
        *[("fft", n) for n in (1, 2, 3, 4, 15, 31, 1009, 4096)],
        *[(name, n) for name in ("ifft", "rfft", "irfft", "hfft", "ihfft") for n in (6, 101)],
    ],
)
@pytest.mark.one_in(5)
def test_ffts_are_correctly_rounded(name, n, rng):
    x = signal(rng, name, max(1000 // n, 1), n, "float64")
    share = correctly_rounded_share(highest(name, n=n)(x), getattr(reference, name)(x, n=n))
    assert share >= 0.99


@pytest.mark.parametrize("type", [1, 2, 3, 4])
@pytest.mark.parametrize(("name", "n", "norm"), [("dct", 128, None), ("idst", 101, "ortho")])
@pytest.mark.one_in(3)
def test_real_transforms_are_correctly_rounded(name, n, norm, type, rng):
    x = draw(rng, (8, n), "float64")
    y = highest(name, type=type, norm=norm)(x)
    assert correctly_rounded_share(y, getattr(reference, name)(x, type, norm=norm)) >= 0.98


@pytest.mark.parametrize("name", ["ifftn", "rfftn", "irfftn", "dctn"])
@pytest.mark.one_in(3)
def test_several_axes_round_once(name, rng):
    x = draw(rng, (7, 12, 5), "complex128" if name[0] == "i" else "float64")
    assert correctly_rounded_share(highest(name)(x), getattr(reference, name)(x)) >= 0.99


@pytest.mark.exhaustive
@pytest.mark.parametrize("n", [65521, 2**16])
@pytest.mark.parametrize(
    ("name", "share"), [("fft", 0.99), ("irfft", 0.99), ("dct", 0.98), ("idst", 0.98)]
)
def test_the_longest_promised_lengths(name, share, n, rng):
    x = signal(rng, name, 1, n, "float64")
    assert correctly_rounded_share(highest(name, n=n)(x), getattr(reference, name)(x, n=n)) >= share


def test_rows_at_either_end_of_the_exponent_range(rng):
    x = draw(rng, (3, 200), "complex128") * np.array([[2.0**-1005], [1], [2.0**1015]])
    for name in ("fft", "idct"):
        y, exact = highest(name)(x), getattr(reference, name)(x)
        assert min(map(correctly_rounded_share, y, exact)) >= 0.98
    top = np.full(4, np.finfo(float).max)
    assert highest("ifft")(top)[0].real == top[0]


@pytest.mark.parametrize("n", [1000, 1009])
def test_structured_input_keeps_the_normwise_bound(n):
    j = np.arange(n)
    m = n + 1 if n % 2 else 1
    own_chirp = np.exp(1j * np.pi * (m * j * j % (2 * n)) / n)
    x = np.array(
        [
            np.ones(n) * 0.1,
            np.exp(14j * np.pi * j / n),
            own_chirp,
            own_chirp.conj(),
            0.3 * (j == 5),
            0 * j,
        ]
    )
    errors = normwise_error(highest("fft")(x), reference.fft(x), axis=1)
    assert errors.max() <= 1.01 * 2.0**-53


def test_gradient_and_constant_operand(rng):
    x, cotangent = draw(rng, (2, 4, 100), "float64")
    gradient = jax.jit(lambda: jax.vjp(highest("dct", type=4), x)[1](cotangent)[0])()
    assert correctly_rounded_share(gradient, reference.dct(cotangent, 4)) >= 0.98


def test_int64_is_read_exactly():
    assert highest("fft")(np.array([2**60 + 1, 2**60]))[1] == 1


def test_a_non_finite_row_spoils_no_other(rng):
    x = draw(rng, (3, 12), "complex128")
    expected = highest("fft")(x)[1]
    x[0, 1], x[2, 2] = np.nan, np.inf
    y = highest("fft")(x)
    assert_same(y[1], expected)
    assert not np.isfinite(y[::2]).all(1).any()


def test_a_length_past_the_bound_is_refused():
    assert jax.eval_shape(highest("fft", n=2**24), np.ones(1)).shape == (2**24,)
    with pytest.raises(ValueError, match=f"up to {MAX_LENGTH} points"):
        safenum.fft.fft(np.ones(1), MAX_LENGTH + 1, accuracy="highest")
