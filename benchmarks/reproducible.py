"""`reproducible`, beside the same function in plain JAX."""

import jax.numpy as jnp
import numpy as np

import safenum
from examples.same_bits import SYMBOLS, forward, weights

from ._harness import Comparison, normal_array, suites

N = 1024
FACTORS = {
    "": lambda x: x,
    ", half zeros": lambda x: np.maximum(x, 0),
    ", all zeros": np.zeros_like,
    ", an identity": lambda x: np.eye(N, dtype=x.dtype),
    ", small integers": lambda x: np.rint(3 * x),
}


def against_plain(fun, operands, target=None, x64=False):
    return Comparison(operands, safenum.reproducible(fun), fun, "plain JAX", target, x64)


def product(dtype, form, target, shapes=((N, N), (N, N))):
    def operands():
        a, b = (normal_array(shape, dtype, seed) for seed, shape in enumerate(shapes))
        b = form(b) if form is FACTORS[", small integers"] else b
        return form(a).astype(dtype), b.astype(dtype)

    return against_plain(jnp.matmul, operands, target, dtype == "float64")


def transformer(dtype, fun, target):
    tokens = np.random.default_rng(0).integers(0, SYMBOLS, (8, 128))
    return against_plain(fun, lambda: [weights(256, 4, dtype), tokens], target)


def logits(params, tokens):
    return forward(params, tokens)[0]


COMPARISONS = {
    **{
        f"product 1024^2 {dtype}{name}": product(dtype, form, target)
        for dtype, target in (("bfloat16", 4), ("float32", 8))
        for name, form in FACTORS.items()
    },
    "product 1024^2 float64": product("float64", FACTORS[""], None),
    "product 256x4096x1024 float32": product(
        "float32", FACTORS[""], None, ((256, 4096), (4096, N))
    ),
    "product 1x1024x4096 bfloat16": product("bfloat16", FACTORS[""], None, ((1, N), (N, 4096))),
    **{f"transformer {dtype}": transformer(dtype, logits, 8) for dtype in ("bfloat16", "float32")},
    "sum 1e6 float32": against_plain(jnp.sum, lambda: [normal_array(10**6, "float32")]),
    "fft 64x1024 float32": against_plain(jnp.fft.fft, lambda: [normal_array((64, N), "complex64")]),
    **{
        f"{fun.__name__} 1e6 {dtype}": against_plain(
            fun, lambda dtype=dtype: [normal_array(10**6, dtype)], x64=dtype == "float64"
        )
        for fun in (jnp.exp, jnp.sin)
        for dtype in ("float32", "float64")
    },
}

Speed, Ratio, Compile, Error = suites("reproducible", COMPARISONS)
