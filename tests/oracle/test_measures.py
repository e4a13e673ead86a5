"""The error measures."""

from fractions import Fraction

import jax.numpy as jnp
import mpmath
import numpy as np
import pytest

from safenum.testing import assert_max_ulp, correctly_rounded_share, normwise_error, ulp_error
from tests.support import FLOATS


@pytest.mark.parametrize("name", [*FLOATS, "float8_e4m3fn", "float8_e5m2"])
def test_ulps_are_those_of_the_dtype_at_the_exact_value(name):
    info, one = jnp.finfo(name), np.ones((), name)
    eps, least = Fraction(float(info.eps)), Fraction(float(info.smallest_subnormal))
    assert ulp_error(one, 1 + eps / 4) == 0.25
    assert ulp_error(one, 1 - eps / 4) == 0.5  # the ulp below 1 is half as large
    assert ulp_error(np.zeros((), name), 3 * least) == 3
    assert ulp_error(np.array(info.smallest_subnormal, name), 0) == 1


def test_exact_values_are_not_rounded():
    with mpmath.workprec(200):
        exact = 1 + mpmath.ldexp(1, -152)
    assert ulp_error(np.float64(1), exact) == 2.0**-100
    assert ulp_error(np.float64(2**60), np.int64(2**60 + 64)) == 0.25
    assert ulp_error(np.float64(1), 1 + np.longdouble(2.0**-52)) == 1


def test_non_finite_values():
    actual = np.array([np.inf, np.nan, np.inf, np.inf, np.nan, 1, -np.inf, 1], "f4")
    exact = [np.inf, np.nan, 1e39, 1e38, 1, np.nan, np.inf, np.inf]
    assert list(ulp_error(actual, exact)) == [0, 0, 0] + [np.inf] * 5
    assert normwise_error(actual[4:6], [1, 1]) == np.inf


def test_complex_takes_the_worse_part():
    assert ulp_error(np.complex64(1 + 1j), complex(1 + 2**-24, 1 + 2**-22)) == 2
    assert correctly_rounded_share(np.complex64(1 + 1j), complex(1 + 2**-25, 1 + 2**-22)) == 0.5


def test_a_tie_is_correct_only_when_even():
    assert correctly_rounded_share(np.array([1, 1 + 2**-23], "f4"), 1 + 2**-24) == 0.5


def test_normwise_error():
    actual, exact = np.array([[3, 5], [0, 0]], "f4"), np.array([[3, 4], [0, 0]])
    assert list(normwise_error(actual, exact, axis=1)) == [0.2, 0]


def test_assert_max_ulp_names_the_worst_element():
    actual = np.array([1, 1 + 2**-22, 1 + 2**-23], "f4")
    assert_max_ulp(actual, 1, 2)
    with pytest.raises(AssertionError, match=r"2 of 3 float32.*by 2 ulp at index \(1,\)"):
        assert_max_ulp(actual, 1, 0.5)
    with pytest.raises(AssertionError):
        assert_max_ulp(actual, 1, np.nan)


def test_bad_arguments():
    with pytest.raises(TypeError, match="floating-point"):
        ulp_error(np.ones(2, int), np.ones(2))
    with pytest.raises(ValueError, match="shape"):
        ulp_error(np.ones((2, 1)), np.ones(2))
