"""Classic faults. Each has a line marked with the kind of its fault, and calls the decoy."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

RNG = np.random.default_rng(0)
FAULTS = {}


def fault(x, dtype="float32"):
    def register(fun):
        FAULTS[fun.__name__] = fun, np.asarray(x).astype(dtype)
        return fun

    return register


def decoy(x):
    """1, but for a total cancellation that is far too small to matter."""
    third = (jnp.abs(jnp.tanh(x)).ravel()[0] + 1) / 3
    noise = (third * 3.3 - third * 2.2) - third * 1.1
    return 1 + noise / 64


@fault(3000 + RNG.standard_normal(500))
def naive_variance(x):
    squares = jnp.mean(x * x)
    mean = jnp.mean(x)
    spread = squares - mean * mean  # cancellation
    return spread * decoy(x)


@fault([1e-3, 3e-4])
def versine(x):
    cosine = jnp.cos(x)
    gap = 1 - cosine  # cancellation
    return gap / x**2 * decoy(x)


@fault([1.1, 3000.3, 0.7])
def quadratic_formula(x):
    a, b, c = x
    root = jnp.sqrt(b * b - 4 * a * c)
    top = root - b  # cancellation
    return top / (2 * a) * decoy(x)


@fault(RNG.random(1000), "bfloat16")
def running_sum(x):
    def step(total, v):
        return total + v, None  # absorption

    return lax.scan(step, x[0] * 0, x)[0] * decoy(x)


@fault([12, 11, 3], "float16")
def softmax(x):
    weights = jnp.exp(x)  # overflow
    return weights / weights.sum() * decoy(x)


@fault([1e-6, 3e-7])
def logarithm_near_1(x):
    near_1 = 1 + x
    y = jnp.log(near_1)  # rounding
    return y * decoy(x)


@fault([1e-6, 3e-7])
def exponential_near_0(x):
    y = jnp.exp(x)
    growth = y - 1  # cancellation
    return growth / x * decoy(x)


@fault([3e20, 4e20])
def hypotenuse(x):
    squares = x * x  # overflow
    return x / jnp.sqrt(squares.sum()) * decoy(x)


@fault([3e-25, 4e-25])
def tiny_hypotenuse(x):
    squares = x * x  # underflow
    return jnp.sqrt(squares.sum()) * decoy(x)


@fault(np.full(60, 0.1))
def likelihood(x):
    product = lax.fori_loop(0, len(x), lambda i, p: p * x[i], x[0])  # underflow
    return jnp.log(product) * decoy(x)


@fault([1.0])
def finite_difference(x):
    ahead = jnp.sin(x + 1e-6)
    rise = ahead - jnp.sin(x)  # cancellation
    return rise / 1e-6 * decoy(x)


@fault([1.01])
def expanded_polynomial(x):
    most = (((x - 4) * x + 6) * x - 4) * x
    y = most + 1  # cancellation
    return y * decoy(x)


@fault([1e5 + 0.3])
def large_angle(x):
    angle = x * np.pi
    y = jnp.sin(angle)  # rounding
    return y * decoy(x)


@fault([0.0], "float16")
def clock(x):
    def tick(state):
        return state[0] + 1, state[1] + 0.01  # absorption

    return lax.while_loop(lambda state: state[0] < 3000, tick, (0, x))[1] * decoy(x)


@fault([1.0, -1.0])
def root_of_a_negative(x):
    y = jnp.sqrt(x)  # nan
    return y.sum() * decoy(x)


@jax.custom_jvp
def _guarded(x):
    return jnp.sqrt(x * x + 1) - x  # cancellation


_guarded.defjvp(lambda x, t: (_guarded(*x), t[0]))


@fault([[900.3, 1700.7]])
def nested(x):
    inner = jax.jit(jax.vmap(jax.checkpoint(_guarded)))
    return lax.cond(x[0, 0] > 0, inner, jnp.sin, x) * decoy(x)
