"""Derivatives at special points, beside JAX's own of the same program, NaN or not."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import safenum

from ._harness import Comparison, normal_array, suites

WIDTH, HEADS, LAYERS = 256, 4, 2


def transformer(weights, x, lengths):
    """Causal, with padded rows and a loss that leaves those out."""
    is_token = jnp.arange(x.shape[1]) < lengths[:, None]
    mask = jnp.tri(x.shape[1], dtype=bool) & is_token[:, None, None, :]
    for mixing, out, up, down in weights:
        q, k, v = jnp.unstack(
            (jax.nn.standardize(x) @ mixing).reshape(*x.shape[:2], 3, HEADS, -1), axis=2
        )
        scores = jnp.where(mask, jnp.einsum("bqhd,bkhd->bhqk", q, k) / 8, -1e30)
        x += jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(scores), v).reshape(x.shape) @ out
        x += jax.nn.relu(jax.nn.standardize(x) @ up) @ down
    return jnp.where(is_token, jax.nn.logsumexp(x, -1), 0).mean()


def transformer_operands(batch, length):
    shapes = (WIDTH, 3 * WIDTH), (WIDTH, WIDTH), (WIDTH, 4 * WIDTH), (4 * WIDTH, WIDTH)
    weights = [[normal_array(s, "float32", i) / 32 for s in shapes] for i in range(LAYERS)]
    lengths = np.linspace(length // 2, length, batch).astype(np.int32)
    return weights, normal_array((batch, length, WIDTH), "float32"), lengths


def pair_potential(x):
    r = jnp.sqrt(((x[:, None] - x[None]) ** 2).sum(-1))
    return jnp.where(jnp.eye(len(x), dtype=bool), 0, r**-12 - r**-6).sum()


def square_root(a):
    w, v = jnp.linalg.eigh(a)
    return ((v * jnp.sqrt(w)) @ v.T)[0].sum()


def ring(n, noise):
    shift, change = np.roll(np.eye(n), 1, 0), noise * normal_array((n, n), "float64")
    return [(3 * np.eye(n) + shift + shift.T + change + change.T).astype(np.float32)]


def rate(u):
    return u / (1 - jnp.exp(-u))


def over_jax(fun, operands, target=None, dtype=jnp.float32):
    return Comparison(
        operands, safenum.accurate(jax.grad(fun), dtype=dtype), jax.grad(fun), "JAX", target
    )


COMPARISONS = {
    **{
        f"masked transformer's gradient, {batch}x{length}": over_jax(
            transformer, partial(transformer_operands, batch, length), 1.3
        )
        for batch, length in ((8, 128), (2, 32))
    },
    **{
        f"forces of {count} atoms": over_jax(
            pair_potential, lambda count=count: [8 * normal_array((count, 3), "float32")], 1.3
        )
        for count in (1000, 64)
    },
    **{
        f"gradient through eigh 128x128, {name}": over_jax(
            square_root, partial(ring, 128, noise), dtype=None
        )
        for name, noise in (("no ties", 0.01), ("ties", 0))
    },
    "limit of a slope at 1000 points": Comparison(
        lambda: [np.linspace(0, 1, 1000, dtype=np.float32)],
        safenum.limit(jax.vmap(jax.grad(rate))),
        jax.vmap(jax.grad(rate)),
        "JAX",
    ),
}

Speed, Ratio, Compile, Error = suites("derivatives", COMPARISONS)
