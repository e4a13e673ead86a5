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


def test_the_measures_take_pytrees():
    actual = {"w": np.float32([3, 5]), "b": (np.float16(1), np.float32([0]))}
    exact = {"w": [3, 4], "b": (1 + 2**-12, np.zeros(1))}
    errors = ulp_error(actual, exact)
    assert (errors["w"].tolist(), errors["b"][0]) == ([0, 2**21], 0.25)
    assert correctly_rounded_share(actual, exact) == 0.75
    assert normwise_error(actual, exact) == pytest.approx(26**-0.5, rel=1e-4)
    assert normwise_error({"w": actual["w"]}, {"w": exact["w"]}, axis=0) == {"w": 0.2}
    assert_max_ulp(actual, exact, 2**21)
    assert_max_ulp({"w": np.float32([1, 1])}, 1, 0)
    with pytest.raises(AssertionError, match=r"1 of 2 float32 values in leaf \['w'\].*\(1,\)"):
        assert_max_ulp(actual, exact, 0.1)


def test_a_list_of_like_arrays_is_one_array_but_its_leaf_is_named():
    actual = [np.float32([1, 1]), np.float32([1, 2])]
    assert ulp_error(actual, np.ones((2, 2))).shape == (2, 2)
    with pytest.raises(AssertionError, match=r"in leaf \[1\].*index \(1,\)"):
        assert_max_ulp(actual, [np.ones(2), np.ones(2)], 1)


def test_bad_pytrees():
    one = np.float32(1)
    for actual, exact in [({"a": one}, {"b": 1}), (one, {"a": 1}), ({"a": one}, np.ones(1))]:
        with pytest.raises(ValueError, match="same structure"):
            assert_max_ulp(actual, exact, 1)
    with pytest.raises(TypeError, match=r"actual\['n'\] must be floating-point"):
        ulp_error({"n": np.int32(1), "x": one}, 1)
