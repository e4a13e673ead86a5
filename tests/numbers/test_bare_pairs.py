"""Scaled pairs whose high word is not the nearest, or whose low word is junk."""

import jax.numpy as jnp
import numpy as np
import pytest

import safenum
from safenum._arithmetic.scaled_pairs.elementwise import ELEMENTWISE_RULES
from safenum._numbers.pair import Pair
from safenum._numbers.scaled_pair import ScaledPair

pytestmark = pytest.mark.usefixtures("x64_on")
EPS = 2.0**-52


def number(*words):
    return ScaledPair(Pair(*(jnp.asarray(word, "float64") for word in words)))


def test_roundings_and_comparisons_see_both_words():
    assert number(1, 3 * EPS).rounded(np.dtype("float64")) == 1 + 3 * EPS
    assert number(2 - EPS, 2 * EPS).rounded(np.dtype("int64")) == 2
    assert ELEMENTWISE_RULES["round"](None, number(2**53, 4)).hi == 2.0**53 + 4
    assert ELEMENTWISE_RULES["eq"](None, number(1, EPS), number(1 + EPS))


def test_a_quotient_by_inf_is_a_plain_zero():
    zero = number(1e308) / number(np.inf)
    assert (zero + number(1, EPS**2) - number(1)).high_word() == EPS**2
    tiny = number(1).times_power_of_two(-1500)
    assert (zero + tiny).times_power_of_two(1500).high_word() == 1


def test_inf_passes_through_a_chain_of_products(rng):
    a, b, c = rng.uniform(1, 2, (3, 24, 24))
    b[0, 0] = np.inf
    assert (safenum.linalg.multi_dot([a, b, c]) == np.inf).all()
