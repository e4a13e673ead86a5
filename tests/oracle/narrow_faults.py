"""Formulas that are bad only in a narrow region, each with an input from that region.

A formula takes its functions from `m`, so that mpmath can run it without JAX.
"""

from math import e, exp, log, pi, sqrt
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import mpmath

_SHARED = ["exp", "log", "sin", "cos", "tan", "tanh", "sqrt", "floor"]
JAX = SimpleNamespace(**{n: getattr(jnp, n) for n in _SHARED}, where=jnp.where, erf=jax.lax.erf)
MPMATH = SimpleNamespace(
    **{n: getattr(mpmath, n) for n in [*_SHARED, "erf"]}, where=lambda c, a, b: a if c else b
)


def rough(x):
    """x, less some five digits."""
    return (x + 300000) - 300000


def window(m, distance, width, x):
    """x, which is rough only within `width`."""
    return m.where(abs(distance) < width, rough(x), x)


# The formula, the bounds, and the input.
AT_A_ROOT = {
    "quartic": (lambda m, x: (x * x) * (x * x) - 2, [(1, 100)], [2**0.25]),
    "cubic": (lambda m, x: (x * x - 2) * x - 5, [(-100, 100)], [2.0945514815423265]),
    "exp": (lambda m, x: m.exp(x) - 3, [(-50, 50)], [log(3)]),
    "log": (lambda m, x: m.log(x) - 1, [(1e-30, 1e30)], [e]),
    "cosine": (lambda m, x: m.cos(x) - x, [(-100, 100)], [0.7390851332151607]),
    "omega": (lambda m, x: x * m.exp(x) - 1, [(-20, 20)], [0.5671432904097838]),
    "tangent": (lambda m, x: m.tan(x) - x, [(2, 4.7)], [4.493409457909064]),
    "erf": (lambda m, x: m.erf(x) - 0.5, [(-9, 9)], [0.4769362762044699]),
    "Wien": (lambda m, x: (x - 5) * m.exp(x) + 5, [(1, 60)], [4.965114231744276]),
    "a pole": (lambda m, x: 1 / (m.sqrt(x) - 1.7), [(0, 1e9)], [2.89]),
    "an inner root": (lambda m, x: m.log(abs(x * x * x - 7)), [(0, 1e6)], [7 ** (1 / 3)]),
    "a sine's": (lambda m, x: m.sin(x * x), [(1, 2)], [sqrt(pi)]),
    "a double root": (lambda m, x: 1 + m.cos(x), [(0, 6)], [pi + 1e-8]),
    "a double root of a log": (lambda m, x: x / 3 - 1 - m.log(x / 3), [(1, 1e4)], [3 + 3e-7]),
}
ALONG_A_RIDGE = {
    "logs": (lambda m, x, y: m.log(x) - m.log(y), [(2, 1e6)] * 2, [1e5, 1e5]),
    "roots": (lambda m, x, y: m.sqrt(x) - m.sqrt(y), [(1, 1e6)] * 2, [5, 5]),
    "quotient": (lambda m, x, y: m.log(x / y), [(1, 1e6)] * 2, [7, 7]),
    "hyperbola": (lambda m, x, y: m.log(x * y), [(1e-3, 1e3)] * 2, [3, 1 / 3]),
    "circle": (lambda m, x, y: m.log(x * x + y * y), [(0.1, 9)] * 2, [0.6, 0.8]),
    "exponential": (lambda m, x, y: m.exp(x) - y, [(1, 20), (1, 1e9)], [7, exp(7)]),
    "sines": (lambda m, x, y: m.sin(x) + m.sin(y), [(0.5, 1.5), (4, 6)], [1, 2 * pi - 1]),
    "log-sum-exp": (
        lambda m, x, y: m.log(m.exp(x) + m.exp(y)), [(-3, -0.1)] * 2, [log(0.3), log(0.7)]
    ),
    "discriminant": (lambda m, a, b, c: b * b - 4 * a * c, [(0.1, 99)] * 3, [1.1, 6.6, 9.9]),
    "sphere": (
        lambda m, x, y, z: m.sqrt(x * x + y * y + z * z) - 7, [(1, 50)] * 3, [2, 3, 6]
    ),
    "slope": (
        lambda m, x, y, z: (m.exp(x) - m.exp(y)) * z, [(1, 9)] * 3, [1.5, 1.5, 2]
    ),
    "determinant": (
        lambda m, a, b, c, d: a * d - b * c, [(0.1, 99)] * 4, [1.1, 3.3, 1.7, 5.1]
    ),
    "ratios": (lambda m, a, b, c, d: a / b - c / d, [(1, 1e3)] * 4, [1.1, 3.3, 1.7, 5.1]),
    "two ridges": (
        lambda m, a, b, c, d: abs(m.log(a / b)) + abs(m.log(c / d)), [(1, 99)] * 4, [3, 3, 7, 7]
    ),
}  # fmt: skip
BESIDE_A_BRANCH = {
    "a constant": (lambda m, x: m.where((x > 2.7) & (x < 2.700001), rough(x), x), [(1, 1e9)],
                   [2.7000005]),
    "a window": (lambda m, x: window(m, x - 3.3, 1e-6, x), [(1, 1e9)], [3.3]),
    "on a square": (lambda m, x: window(m, x * x - 11, 1e-5, x), [(1, 1e9)], [sqrt(11)]),
    "on an exp": (lambda m, x: window(m, m.exp(x) - 40, 1e-4, x), [(-80, 80)], [log(40)]),
    "on a sine": (lambda m, x: window(m, m.sin(x) - 0.3, 1e-7, x), [(0.1, 1)], [0.304692654015]),
    "on a fraction": (lambda m, x: window(m, x - m.floor(x) - 0.37, 1e-7, x), [(0.1, 1.2)], [0.37]),
    "on a sum": (lambda m, x, y: window(m, x + y - 7.7, 1e-6, x), [(1, 99)] * 2, [1.1, 6.6]),
    "on a product": (lambda m, x, y: window(m, x * y - 7.7, 1e-6, x), [(1, 99)] * 2, [1.1, 7]),
    "on a diagonal": (lambda m, x, y: window(m, x - 3 * y, 1e-6, y), [(1, 99)] * 2, [3.3, 1.1]),
    "in a square": (
        lambda m, x, y: m.where(abs(y * y - 5) < 1e-4, window(m, x * x - 3, 1e-4, x), y),
        [(1, 99)] * 2, [sqrt(3), sqrt(5)],
    ),
    "in a disc": (
        lambda m, x, y: window(m, (x - 1.3) ** 2 + (y - 4.1) ** 2, 1e-9, x), [(1, 99)] * 2,
        [1.3, 4.1],
    ),
    "in a cube": (
        lambda m, x, y, z: window(m, abs(x - 1.3) + abs(y - 4.1) + abs(z - 9.7), 1e-3, x),
        [(1, 99)] * 3, [1.3, 4.1, 9.7],
    ),
    "a gap between two branches": (
        lambda m, x: m.where(x**3 < 6, x, m.where(x**3 > 6.00001, x, rough(x))), [(1, 1e6)],
        [6.000005 ** (1 / 3)],
    ),
    "a guard": (
        lambda m, x, y: m.where(abs(x - y) < 1e-6, (m.exp(x) - m.exp(y)) * 1e6 + x, x),
        [(1, 9)] * 2, [8.5, 8.5],
    ),
}  # fmt: skip
FAULTS = AT_A_ROOT | ALONG_A_RIDGE | BESIDE_A_BRANCH
