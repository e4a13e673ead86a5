"""Pairs with exponents, whose high word is not the nearest, or whose low word is junk."""

import jax.numpy as jnp
import numpy as np
import pytest

import safenum
from safenum._arithmetic.pairs.elementwise import rounded
from safenum._numbers.pair import Overlap, Pair, compare
from safenum._numbers.subnormals import round_with_subnormals

pytestmark = pytest.mark.usefixtures("x64_on")
EPS, DOUBLE = 2.0**-52, np.dtype("float64")


def number(*words):
    return Pair(*map(jnp.float64, words)).overlapping(Overlap.SLIGHT).times_two_to(0)


def test_roundings_and_comparisons_see_both_words():
    assert round_with_subnormals(number(1, 3 * EPS), DOUBLE) == 1 + 3 * EPS
    assert rounded(number(2 - EPS, 2 * EPS), np.dtype("int64")) == 2
    assert number(2**53, 4).rounded(DOUBLE) == 2.0**53 + 4
    assert compare(jnp.equal, number(1, EPS), number(1 + EPS))


def test_a_quotient_by_inf_is_a_plain_zero():
    zero = number(1e308) / number(np.inf)
    assert (zero + number(1, EPS**2) - number(1)).rounded(DOUBLE) == EPS**2
    tiny = number(1).times_two_to(-1500)
    assert (zero + tiny).times_two_to(1500).rounded(DOUBLE) == 1


def test_inf_passes_through_a_chain_of_products(rng):
    a, b, c = rng.uniform(1, 2, (3, 24, 24))
    b[0, 0] = np.inf
    assert (safenum.linalg.multi_dot([a, b, c]) == np.inf).all()
