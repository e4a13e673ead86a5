"""`in_mpmath` takes the bits that a result needs, or says that it cannot tell."""

import re

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from jax import lax

from safenum.scipy import stats
from safenum.testing import in_mpmath

# Each has its argument, and its closed form. At 256 bits, and mostly at 512 too, all are wrong.
NEEDS_MORE_BITS = {
    "absorbed": (lambda x: (1 + x) - 1, 1e-200, lambda x: x),
    "absorbed, then hidden": (lambda x: ((1 + x) - 1) / x + 1, 1e-200, lambda x: 2),
    "absorbed alike": (lambda x: (1 / 3 + 2 * x) - (1 / 3 + x), 1e-200, lambda x: x),
    "half the digits": (lambda x: (1 + x / 3) - 1, 1e-60, lambda x: x / 3),
    "cosine": (lambda x: (1 - jnp.cos(x)) / x**2, 1e-100, lambda x: 0.5),
    "mirrored": (lambda x: (jnp.exp(x) - jnp.exp(-x)) / 2, 1e-200, mpmath.sinh),
    "two functions": (lambda x: (jnp.sinh(x) - jnp.sin(x)) * 3 / x**3, 1e-100, lambda x: 1),
    "product": (lambda x: (1 + x) * (1 - x) - 1, 2.0**-140, lambda x: -x * x),
    "saturated": (lambda x: jnp.log(1 - lax.erf(x)), 30.0, lambda x: mpmath.log(mpmath.erfc(x))),
    "logarithm": (lambda x: jnp.log(jnp.cosh(x)), 1e-100, lambda x: x * x / 2),
    "comparison": (lambda x: jnp.where(1 + x > 1, 1.0, 2.0), 1e-200, lambda x: 1),
    "sign": (lambda x: jnp.sign((1 + x) - 1), 1e-200, lambda x: 1),
    "floor": (lambda x: jnp.floor(2 - x), 1e-200, lambda x: 1),
    "argmax": (lambda x: jnp.argmax(jnp.array([1, 1 + x])), 1e-200, lambda x: 1),
    "complex": (lambda x: jnp.exp(lax.complex(x, x)).real - 1, 1e-200, lambda x: x),
    "running sum": (lambda x: jnp.cumsum(jnp.array([1, x, -1]))[2], 1e-200, lambda x: x),
    "eigenvalue": (
        lambda x: jnp.linalg.eigvalsh(jnp.array([[1, x], [x, 0]]))[0], 1e-100, lambda x: -x * x
    ),
    "distribution": (lambda x: 1 - stats.gamma.cdf(x, 1.0), 500.0, lambda x: mpmath.exp(-x)),
    "gradient": (jax.grad(lambda x: jnp.sin(x) / x), 1e-100, lambda x: -x / 3),
}  # fmt: skip


@pytest.mark.parametrize("name", NEEDS_MORE_BITS)
def test_it_takes_more_bits(name):
    fun, x, closed_form = NEEDS_MORE_BITS[name]
    for point in x * np.linspace(1, 1.1, 6):  # each draws other noise
        with mpmath.workprec(300):
            assert abs(in_mpmath(fun)(point) / closed_form(mpmath.mpf(point)) - 1) < 2.0**-120


@pytest.mark.parametrize(
    "fun",
    [
        lambda x: jnp.sin(x) ** 2 + jnp.cos(x) ** 2 - 1,
        jax.grad(lambda x: jax.nn.softmax(x).sum()),
        lambda x: jnp.fft.ifft(jnp.fft.fft(x)).imag,
        lambda x: x / 3 - x / 3,
    ],
)
def test_a_true_zero_is_zero(fun):
    assert in_mpmath(fun)(np.float32([0.3, 1.7, 20])).tolist() == [0, 0, 0]


def test_exact_steps_and_equal_computations_stay_so():
    def fun(x):
        ties = jnp.cos(x) == jnp.cos(-x), x / 7 + x == x + x / 7, abs(-x / 7) == x / 7
        return jnp.floor(jnp.sqrt(x * x) / 3), jnp.floor(x**2.0), 1 / (x - 6), *ties

    assert in_mpmath(fun)(6.0) == (2, 36, mpmath.inf, True, True, True)


def test_a_true_tie_of_inexact_numbers_is_a_tie():
    for x in np.arange(1.0, 9):
        assert in_mpmath(lambda x: (x / 3 * 3 >= x, jnp.floor(x / 3 * 3)))(x) == (True, x)


def test_an_iteration_to_a_fixed_point_ends():
    def root(a):
        return lax.while_loop(
            lambda s: s[0] != s[1], lambda s: ((s[0] + a / s[0]) / 2, s[0]), (a, 0 * a)
        )[0]

    with mpmath.workprec(256):
        assert abs(in_mpmath(root)(2.0) - mpmath.sqrt(2)) < 2.0**-250


def entry_of_cube(a):
    w, v = jnp.linalg.eigh(a)
    return ((v * w[None] ** 3) @ v.T)[0, 1]


@pytest.mark.parametrize("a", [np.eye(3) + 1, 2 * np.eye(3)], ids=["full", "diagonal"])
def test_a_gradient_at_equal_eigenvalues_is_refused_with_the_line(a):
    place = re.escape(f"{__file__}:{entry_of_cube.__code__.co_firstlineno + 1}.")
    with pytest.raises(ArithmeticError, match=f"cannot tell.* at {place}"):
        in_mpmath(jax.grad(entry_of_cube))(a)
    assert abs(in_mpmath(entry_of_cube)(a) - (a @ a @ a)[0, 1]) < 2.0**-200


def test_prec_reaches_further_than_the_extra_bits():
    def fun(x):
        return jnp.log(1 - 1 / (1 + jnp.exp(-x)))

    place = re.escape(f"{__file__}:{fun.__code__.co_firstlineno + 1}.")
    with pytest.raises(ArithmeticError, match=f"`log`, at {place}"):
        in_mpmath(fun)(1e4)
    assert float(in_mpmath(fun, prec=30000)(1e4)) == -1e4
