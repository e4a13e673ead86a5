"""A small transformer whose logits have the same bits in any batch, and when it decodes."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import safenum

SYMBOLS, HEADS = 96, 4


def weights(width: int = 64, layers: int = 2, dtype: Any = jnp.bfloat16) -> dict[str, Any]:
    rng = np.random.default_rng(0)

    def matrix(m: int, n: int) -> np.ndarray:
        return (rng.uniform(-1.7, 1.7, (m, n)) / np.sqrt(m)).astype(dtype)

    shapes = (width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)
    blocks = [[matrix(*shape) for shape in shapes] for _ in range(layers)]
    return {"table": matrix(SYMBOLS, width), "blocks": blocks}


def normalised(x: jax.Array) -> jax.Array:
    return x * jax.lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + 1e-5)


def forward(params: Any, tokens: jax.Array, start: Any = 0, caches: Any = None) -> Any:
    """The logits for tokens[batch, place] from the place `start` on, and the keys and values."""
    x, filled = jnp.asarray(params["table"])[tokens], []
    for i, (mix, out, up, down) in enumerate(params["blocks"]):
        q, *kv = (
            y.reshape(*tokens.shape, HEADS, -1) for y in jnp.split(normalised(x) @ mix, 3, -1)
        )
        if caches is not None:
            kv = list(
                map(
                    partial(jax.lax.dynamic_update_slice_in_dim, start_index=start, axis=1),
                    caches[i],
                    kv,
                )
            )
        scores = jnp.einsum("bqhd,bkhd->bhqk", q, kv[0]) * q.shape[-1] ** -0.5
        is_seen = jnp.arange(kv[0].shape[1]) <= start + jnp.arange(q.shape[1])[:, None]
        attention = jax.nn.softmax(jnp.where(is_seen, scores, -jnp.inf))
        x += jnp.einsum("bhqk,bkhd->bqhd", attention, kv[1]).reshape(x.shape) @ out
        x += jax.nn.gelu(normalised(x) @ up) @ down
        filled.append(kv)
    return normalised(x) @ params["table"].T, filled


def decoded(model: Any, params: Any, tokens: np.ndarray, room: int) -> jax.Array:
    """The same logits, one token at a time, with a cache that has room to spare."""
    width, logits = params["table"].shape[1], []
    empty = jnp.zeros((len(tokens), room, HEADS, width // HEADS), params["table"].dtype)
    caches = [[empty, empty] for _ in params["blocks"]]
    for place in range(tokens.shape[1]):
        latest, caches = model(params, tokens[:, place : place + 1], np.int32(place), caches)
        logits.append(latest)
    return jnp.concatenate(logits, 1)


def main() -> None:
    params, tokens = (
        weights(dtype=np.float32),
        np.random.default_rng(1).integers(0, SYMBOLS, (8, 16)),
    )
    for name, model in (("jit", jax.jit(forward)), ("reproducible", safenum.reproducible(forward))):
        differ = model(params, tokens)[0][:1] != decoded(model, params, tokens[:1], 40)
        print(f"{name}: {differ.mean():.0%} of the logits differ between a batch and decoding")
    assert not differ.any()


if __name__ == "__main__":
    main()
