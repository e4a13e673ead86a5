"""`reproducible`, beside the same function in plain JAX."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np

import safenum
from examples.same_bits import HEADS, SYMBOLS, forward, weights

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


def slopes(params, tokens):
    return jax.grad(lambda params: jax.nn.log_softmax(logits(params, tokens))[..., 0].sum())(params)


def model(fun, dtype, width, layers, tokens, target=None, symbols=SYMBOLS):
    def operands():
        params = weights(width, layers, dtype)
        params["table"] = normal_array((symbols, width), dtype) * np.array(width**-0.5, dtype)
        return params, np.random.default_rng(0).integers(0, symbols, tokens)

    return against_plain(fun, operands, target)


def like_distilgpt2(fun, dtype, tokens):
    return model(fun, dtype, 768, 6, tokens, 3, 50257)


def decoding(dtype, batch):
    """One token, with a cache of 128."""
    comparison = like_distilgpt2(lambda p, t, caches: forward(p, t, 64, caches), dtype, (batch, 1))
    caches = [[normal_array((batch, 128, HEADS, 768 // HEADS), dtype)] * 2] * 6
    return replace(comparison, operands=lambda: (*comparison.operands(), caches))


def cancelling(rows):
    def operands():
        a, b = normal_array((rows, N // 2), "float32"), normal_array((N // 2, N), "float32", 1)
        return np.tile(a, 2), np.concatenate([b, -b])

    return against_plain(jnp.matmul, operands, 30)


def norm(leaves):
    return jnp.sqrt(sum((x * x).sum() for x in leaves))


NARROW = "bfloat16", "float32"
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
    **{
        f"product {rows}x1024x4096 {dtype}": product(dtype, FACTORS[""], 4, ((rows, N), (N, 4096)))
        for rows in (1, 8)
        for dtype in NARROW
    },
    **{f"cancelling product of {rows} rows": cancelling(rows) for rows in (8, N)},
    **{f"decoding {batch} {dtype}": decoding(dtype, batch) for batch in (1, 8) for dtype in NARROW},
    **{f"prefill {dtype}": like_distilgpt2(logits, dtype, (1, 128)) for dtype in NARROW},
    "gradient on 64 tokens": like_distilgpt2(slopes, "bfloat16", (1, 64)),
    "12 layers": model(logits, "bfloat16", 256, 12, (2, 64)),
    "gradient of 12 layers": model(slopes, "bfloat16", 256, 12, (1, 64)),
    "norm of 100 leaves": against_plain(
        norm, lambda: [[normal_array((8 + 3 * i, 5 + i), "float32") for i in range(100)]]
    ),
    **{f"transformer {dtype}": transformer(dtype, logits, 8) for dtype in NARROW},
    "sum 1e6 float32": against_plain(jnp.sum, lambda: [normal_array(10**6, "float32")], 5),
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
