"""Well-known special points, with the derivative inside the wrapper and outside it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from jax.scipy.spatial.transform import Rotation

import safenum.numpy as snp
from safenum import accurate, limit
from tests.derivatives.programs import RING

ONES = np.ones((3, 3)) + np.eye(3)
OCTAHEDRON = np.concatenate([np.eye(3), -np.eye(3)])


def along(matrix, fun):
    """The first row's second entry of `fun`, as two entries of the matrix change."""
    change = np.zeros_like(matrix)
    change[0, 1] = change[1, 0] = 1
    change[0, 2] = 0 if fun is not polar else 0.5
    return lambda t: fun(matrix.copy() + t * change.copy())[0, 1]


def of_values(fun, np_=jnp):
    def run(a):
        w, v = np_.linalg.eigh(a)
        return (v * fun(w)) @ v.T

    return run


def polar(a):
    u, _, vh = jnp.linalg.svd(a)
    return u @ vh


def lowest_three(a):
    v = jnp.linalg.eigh(a)[1][:, :3]
    return v @ v.T


def slope_of_polar(a):
    """At a definite matrix it solves a X + X a = E - E^T."""
    turn = np.zeros_like(a)
    turn[0, 2], turn[2, 0] = 0.5, -0.5
    return scipy.linalg.solve_sylvester(a, a, turn)[0, 1]


def two_atoms(x):
    r = jnp.sqrt((x[:, None] - x[None]) ** 2)
    return jnp.where(jnp.eye(2, dtype=bool), 0, r**-12 - r**-6).sum() / 2


def rate(v):
    u = (v + 40) / 10
    return u / (1 - jnp.exp(-u))


def matern(x, y):
    r = 5**0.5 * jnp.sqrt(jnp.maximum((x - y) ** 2, 1e-36))
    return (1 + r + r * r / 3) * jnp.exp(-r)


def mixed(fun):
    return lambda x: jax.grad(jax.grad(fun), 1)(x, x)


def missing(np_):
    return lambda w: np_.nanmean((w - jnp.array([1, np.nan, 3])) ** 2)


grad, hessian = jax.grad, jax.hessian
CURVATURE = 156 * 1.25**-14 - 42 * 1.25**-8
EXPONENTIAL = 2 / 9 * np.e**4 + 4 / 9 * np.e + 2 / 9 * (np.e**4 - np.e) / 3 + np.e / 9
SWAP = np.eye(6)[[1, 0, 2, 3, 4, 5]] - np.diag([0, 0, 1, 1, 1, 1])
DEFINITE = RING + 3 * np.eye(6)
ROOT = scipy.linalg.solve_sylvester(*[scipy.linalg.sqrtm(DEFINITE)] * 2, SWAP)[0, 1]
WAVES = np.exp(2j * np.pi * np.arange(6)[:, None] * np.arange(6) / 6) / 6**0.5
LEVELS = 2 * np.cos(2 * np.pi * np.arange(6) / 6)
with np.errstate(all="ignore"):
    FILLED = np.subtract.outer(1.0 * (LEVELS < 0), LEVELS < 0)
    QUOTIENTS = np.where(FILLED == 0, 0, FILLED / np.subtract.outer(LEVELS, LEVELS))
PROJECTOR = (WAVES @ (QUOTIENTS * (WAVES.conj().T @ SWAP @ WAVES)) @ WAVES.conj().T)[0, 1].real

# The tool, the derivative, the function, the point and the right result.
CASES = {
    "where": (accurate, grad, lambda x: jnp.where(x > 0, jnp.sqrt(x), 0).sum(), [-1, 0], [0, 0]),
    "maximum": (accurate, grad, lambda x: jnp.maximum(jnp.sqrt(x), 1e-3), 0, 0),
    "nanmean": (accurate, grad, missing(jnp), 0, -4),
    "our nanmean": (accurate, grad, missing(snp), 0, -4),
    "pair potential": (accurate, hessian, two_atoms, [0, 1.25], CURVATURE * (2 * np.eye(2) - 1)),
    "rotation vector": (
        accurate,
        grad,
        lambda v: Rotation.from_rotvec(v).apply(jnp.eye(3)[0])[1],
        [0, 0, 0],
        [0, 0, 1],
    ),
    "exponential": (accurate, grad, along(ONES, of_values(jnp.exp)), 0, EXPONENTIAL),
    "our exponential": (accurate, grad, along(ONES, of_values(jnp.exp, snp)), 0, EXPONENTIAL),
    "projector": (accurate, grad, along(RING, lowest_three), 0, PROJECTOR),
    "square root": (accurate, grad, along(DEFINITE, of_values(jnp.sqrt)), 0, ROOT),
    "polar factor": (accurate, grad, along(DEFINITE, polar), 0, slope_of_polar(DEFINITE)),
    "octahedron": (
        accurate,
        grad,
        lambda t: polar(OCTAHEDRON.T @ OCTAHEDRON + t * jnp.eye(3, k=1))[0, 1],
        0,
        1 / 4,
    ),
    "squared norm": (limit, hessian, lambda x: jnp.linalg.norm(x) ** 2, [0, 0], 2 * np.eye(2)),
    "our squared norm": (limit, hessian, lambda x: snp.linalg.norm(x) ** 2, [0, 0], 2 * np.eye(2)),
    "rate": (limit, grad, rate, -40, 0.05),
    "Matern": (limit, mixed, matern, 1, 5 / 3),
    "determinant": (
        limit,
        hessian,
        lambda p: jnp.linalg.det(jnp.diag(jnp.array([1, 1, p, p]))),
        0,
        2,
    ),
    "powers": (limit, hessian, lambda x: (x ** jnp.arange(4.0)).sum(), 0, 2),
}
QUICK = "where", "maximum", "nanmean", "our nanmean", "pair potential", "exponential", "rate"


def marks(name, dtype, is_inside):
    if dtype == "float32" and is_inside:
        return () if name in QUICK else pytest.mark.slow
    return pytest.mark.slow if name in QUICK else pytest.mark.exhaustive


@pytest.mark.parametrize(
    ("name", "dtype", "is_inside"),
    [
        pytest.param(name, dtype, is_inside, marks=marks(name, dtype, is_inside))
        for name in CASES
        for dtype in ("float32", "float64")
        for is_inside in (True, False)
    ],
)
def test_case(name, dtype, is_inside):
    tool, derivative, fun, point, exact = CASES[name]
    if tool is limit and derivative is mixed:  # both arguments must approach the point
        wrapped = limit(jax.grad(jax.grad(fun), 1))
        run = (lambda x: wrapped(x, x)) if is_inside else mixed(limit(fun))
    else:
        run = tool(derivative(fun)) if is_inside else derivative(tool(fun))
    bound = 2.0**-22 if dtype == "float32" else 1e-13  # the oracles here are in float64
    actual = run(jnp.asarray(point, dtype))
    np.testing.assert_allclose(actual, exact, rtol=0, atol=bound * np.abs(exact).max())
