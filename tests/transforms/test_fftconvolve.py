"""`fftconvolve`."""

import jax
import numpy as np
import pytest
import scipy.signal

from safenum import reference
from safenum.scipy.signal import fftconvolve
from safenum.testing import assert_max_ulp, correctly_rounded_share
from tests.support import ROUNDED_ONCE, draw, slow
from tests.transforms.signals import normwise_bound


@pytest.mark.parametrize("dtype", ["float32", "complex128", *slow("complex64", "float64")])
def test_rounds_once(dtype, rng):
    a, b = draw(rng, (20, 17), dtype), draw(rng, (3, 5), dtype)
    share = correctly_rounded_share(fftconvolve(a, b, accuracy="highest"), reference.convolve(a, b))
    assert share >= (0.999 if np.finfo(dtype).bits == 32 else 0.99)


@pytest.mark.slow
def test_float64_at_the_ends_of_the_range_with_its_gradient(rng, x64_on):
    a, b, cotangent = (
        draw(rng, 200, float) * 1e-300,
        draw(rng, 9, float) * 1e300,
        draw(rng, 208, float),
    )
    y, pull_back = jax.vjp(lambda b: fftconvolve(a, b, accuracy="highest"), b)
    assert correctly_rounded_share(y, reference.convolve(a, b)) >= 0.99
    exact = reference.convolve(cotangent, a[::-1])[199:208]
    assert_max_ulp(pull_back(cotangent)[0], exact, 0.51)


def test_working_precision(rng, x64_on):
    a, b = draw(rng, (2, 100), float)
    error = np.linalg.norm((np.asarray(fftconvolve(a, b)) - reference.convolve(a, b)).astype(float))
    assert error <= 3 * normwise_bound(200, float) * np.linalg.norm(a) * np.linalg.norm(b)


@pytest.mark.parametrize(
    ("first", "second", "mode", "axes"),
    [
        ((1, 6), (2, 3), "full", -1),
        ((1, 6), (2, 3), "same", [1]),
        ((3, 2), (4, 5), "valid", None),
        ((4, 1, 5), (2, 3, 5), "valid", (0, 1)),
        ((2, 3), (5, 4), "same", None),
        ((1, 3), (2, 1), "full", None),
        ((), (), "full", None),
    ],
)
def test_modes_and_broadcasting_are_scipys(first, second, mode, axes, rng):
    a, b = draw(rng, first, "float32"), draw(rng, second, "float32")
    expected = scipy.signal.fftconvolve(a.astype(float), b.astype(float), mode, axes)
    assert_max_ulp(fftconvolve(a, b, mode, axes), expected, ROUNDED_ONCE)


@pytest.mark.parametrize(
    ("second", "arguments", "message"),
    [
        ((3,), {}, "dimensionality"),
        ((3, 2), {"mode": "valid"}, "at least as large"),
        ((3, 2), {"axes": 1}, "do not broadcast along axis 0"),
        ((2, 3), {"axes": (0, 0)}, "distinct"),
        ((2, 3), {"mode": "wrap"}, "mode 'wrap'"),
    ],
)
def test_bad_arguments(second, arguments, message):
    with pytest.raises(ValueError, match=message):
        fftconvolve(np.ones((2, 3), "f4"), np.ones(second, "f4"), **arguments)
