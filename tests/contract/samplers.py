import jax.numpy as jnp
import numpy as np

from tests.contract.row import KEY, Row

COVARIANCE = np.array([[2, 1], [1, 3]])


def sampler(name, call=lambda f, key, like: f(key, like.shape, like.dtype), shapes=((3, 6),)):
    return Row(f"random.{name}", call, (KEY, *shapes))


ROWS = [
    *map(sampler, ["normal", "exponential", "gumbel", "laplace", "logistic"]),
    sampler("uniform", lambda f, key, x: f(key, (3, 6), x.dtype, x, 9), [(6,)]),
    sampler("truncated_normal", lambda f, key, x: f(key, x, 9, (3, 6), x.dtype), [(6,)]),
    sampler("lognormal", lambda f, key, x: f(key, x, (3, 6), x.dtype), [(6,)]),
    sampler(
        "multivariate_normal",
        lambda f, key, x: f(key, x, COVARIANCE.astype(x.dtype), (3,)),
        [(2,)],
    ),
    sampler("bernoulli", lambda f, key, x: f(key, jnp.abs(x), (3, 6)), [(6,)]),
    sampler("categorical", lambda f, key, x: f(key, x, 0, (4, 6))),
    sampler("choice", lambda f, key, x: f(key, x, (2, 3), p=jnp.abs(x)), [(6,)]),
]
