from functools import partial

import jax.numpy as jnp
import jax.scipy.linalg
import numpy as np

import safenum

from ._harness import Comparison, normal_array, suites

N = 512


def operands(with_right_side):
    """A positive definite matrix with a norm near 5, and perhaps a vector."""
    x = normal_array((N, N), "float32")
    a = x @ x.T / N + np.eye(N, dtype="float32")
    return [a, normal_array(N, "float32", 1)] if with_right_side else [a]


def against_jax(modules, name, use=lambda f, *xs: f(*xs), with_right_side=False):
    ours, theirs = (partial(use, getattr(module, name)) for module in modules)
    peer_name = f"{modules[1].__name__}.{name}"
    return f"{name} {N}x{N} float32", Comparison(
        partial(operands, with_right_side), ours, theirs, peer_name
    )


in_numpy = partial(against_jax, (safenum.numpy.linalg, jnp.linalg))
in_scipy = partial(against_jax, (safenum.scipy.linalg, jax.scipy.linalg))
solver = partial(in_scipy, with_right_side=True)

COMPARISONS = dict(
    [
        *map(in_numpy, ["cholesky", "eigh", "eigvalsh", "svd", "svdvals", "qr", "pinv"]),
        in_numpy("matrix_power", lambda f, a: f(a, 10)),
        *map(in_scipy, ["lu_factor", "expm"]),
        solver("solve", lambda f, a, b: f(a, b, assume_a="pos")),
        solver("solve_triangular"),
        solver("cho_solve", lambda f, c, b: f((c, True), b)),
        solver("lu_solve", lambda f, lu, b: f((lu, jnp.arange(N)), b)),
    ]
)

# The error of `cholesky` is tracked with the other checks of this family, in `numerics.py`.
Speed, Ratio, Compile = suites("numerics", COMPARISONS)[:3]
