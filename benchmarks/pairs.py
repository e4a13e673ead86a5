"""`accurate` on float64 programs, beside plain float64, NumPy's long double and a quad type."""

from functools import partial

import jax
import jax.numpy as jnp
import jax.scipy.linalg
import numpy as np
from jax import lax

import safenum

from ._harness import Comparison, normal_array, suites
from .programs import network


def lorenz_step(state, h=1e-3):
    def slope(x, y, z):
        return 10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z

    def moved(slopes, by):
        return [u + by * k for u, k in zip(state, slopes, strict=True)]

    a = slope(*state)
    b = slope(*moved(a, h / 2))
    c = slope(*moved(b, h / 2))
    d = slope(*moved(c, h))
    return moved([p + 2 * (q + r) + s for p, q, r, s in zip(a, b, c, d, strict=True)], h / 6)


def stencil_step(state):
    (u,) = state
    return [u + 0.2 * (jnp.roll(u, 1) - 2 * u + jnp.roll(u, -1)) + 0.01 * u * (1 - u * u)]


def gravity_step(state):
    x, v = state
    apart = x[None] - x[:, None]
    v += 1e-3 * (apart * ((apart**2).sum(-1, keepdims=True) + 0.1) ** -1.5).sum(1)
    return [x + 1e-3 * v, v]


def in_scan(step, steps, *state):
    return lax.scan(lambda state, _: (step(state), None), list(state), None, steps)[0]


def in_python(step, steps, *state):
    for _ in range(steps):
        state = step(state)
    return state


def tanh_network(weights, x):
    for w in weights:
        x = jnp.tanh(x @ w / 16)
    return jnp.mean(x**2)


def gaussian_process(scales, x, y):
    kernel = scales[0] * jnp.exp(-(((x[:, None] - x) / scales[1]) ** 2)) + 1e-6 * jnp.eye(len(x))
    factor = jnp.linalg.cholesky(kernel)
    z = jax.scipy.linalg.solve_triangular(factor, y, lower=True)
    return z @ z / 2 + jnp.log(factor.diagonal()).sum()


def normals(*shapes, dtype="float64"):
    return lambda: [normal_array(shape, dtype, seed) for seed, shape in enumerate(shapes)]


def fractions(count=1):
    return lambda: list(np.random.default_rng(0).uniform(0.05, 0.95, (count, 200_000)))


FUNCTIONS = ["exp", "log", "sin", "tanh", "atan", "sqrt", "erf", "lgamma"]
WORK = {
    "Lorenz, one orbit": (partial(in_scan, lorenz_step, 20_000), normals((), (), ()), 8),
    "Lorenz, 1000 orbits": (partial(in_scan, lorenz_step, 300), normals(*[1000] * 3), 8),
    "stencil": (partial(in_scan, stencil_step, 300), normals(10_000), 8),
    "gravity": (partial(in_scan, gravity_step, 50), normals((100, 3), (100, 3)), 8),
    "matmul 512": (jnp.matmul, normals((512, 512), (512, 512)), 16),
    "matmul 100 x 3000 x 70": (jnp.matmul, normals((100, 3000), (3000, 70)), 16),
    "matrix times vector": (jnp.matmul, normals((1000, 1000), 1000), 16),
    "fft 4096": (jnp.fft.fft, normals(4096, dtype="complex128"), 16),
    "fft 64 x 1000": (jnp.fft.fft, normals((64, 1000), dtype="complex128"), 16),
    "rfft 32 x 2048": (jnp.fft.rfft, normals((32, 2048)), 16),
    "tanh network's gradient": (jax.grad(tanh_network), normals((3, 256, 256), (512, 256)), 16),
    "gelu network's gradient": (jax.grad(network), normals((4, 256, 256), (1024, 256)), 16),
    **{name: (getattr(lax, name), fractions(), 20) for name in FUNCTIONS},
    "pow": (lax.pow, fractions(2), 20),
    "Gaussian process": (
        jax.value_and_grad(gaussian_process),
        lambda: [np.array([1.0, 0.5]), *normals(500, 500)()],
        30,
    ),
}
COMPARISONS = {
    name: Comparison(operands, safenum.accurate(fun), fun, "plain float64", target, x64=True)
    for name, (fun, operands, target) in WORK.items()
}


def as_quad(x):
    import numpy_quaddtype

    return x.astype(numpy_quaddtype.QuadPrecDType())


ON_THE_HOST = {
    "Lorenz, 1000 orbits": partial(in_python, lorenz_step, 300),
    "matmul 100 x 3000 x 70": np.matmul,
    "exp": np.exp,
}
for title, to_host in (("long double", np.longdouble), ("numpy-quaddtype", as_quad)):
    for name, peer in ON_THE_HOST.items():
        plain = COMPARISONS[name]
        COMPARISONS[f"{name}, beside {title}"] = Comparison(
            plain.operands, plain.ours, peer, title, x64=True, to_host=to_host
        )

Speed, Ratio, Compile, Error = suites("pairs", COMPARISONS)
