"""Train one small regression network four ways, and plot the losses.

python examples/bfloat16_training.py training.png  # needs safenum[optim,plot]
"""

import argparse
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

import safenum

STEPS, STEPS_PER_POINT, BATCH = 6000, 100, 64
WIDTHS = (8, 64, 64, 1)

ADAMW = optax.adamw(optax.cosine_decay_schedule(1e-3, STEPS), weight_decay=1e-2)
METHODS = {
    "float32": (jnp.float32, ADAMW),
    "plain bfloat16": (jnp.bfloat16, ADAMW),
    "stochastic_rounding": (jnp.bfloat16, safenum.optim.stochastic_rounding(ADAMW, seed=0)),
    "kahan": (jnp.bfloat16, safenum.optim.kahan(ADAMW)),
}


def loss(params: Any, x: jax.Array, y: jax.Array) -> jax.Array:
    """In float32 for every method, so that they differ only in what they store."""
    *hidden, last = jax.tree.map(lambda p: p.astype(jnp.float32), params)
    for layer in hidden:
        x = jnp.tanh(x @ layer["w"] + layer["b"])
    return jnp.mean((x @ last["w"] + last["b"] - y) ** 2)


def train(method: str, seed: int = 0) -> tuple[np.ndarray, float]:
    """The loss on held-out data as training goes on, and the bytes stored for each parameter."""
    dtype, tx = METHODS[method]
    rng = np.random.default_rng(seed)
    params = [
        {"w": rng.normal(0, m**-0.5, (m, n)).astype(dtype), "b": np.zeros((1, n), dtype)}
        for m, n in pairwise(WIDTHS)
    ]
    directions = rng.normal(0, WIDTHS[0] ** -0.5, (WIDTHS[0], 4))

    def examples(*shape: int) -> tuple[np.ndarray, np.ndarray]:
        x = rng.standard_normal((*shape, WIDTHS[0]))
        return x.astype(np.float32), np.sin(x @ directions).sum(-1, np.float32, keepdims=True)

    def step(carry: Any, batch: Any) -> tuple[Any, None]:
        params, state = carry
        updates, state = tx.update(jax.grad(loss)(params, *batch), state, params)
        return (optax.apply_updates(params, updates), state), None

    @jax.jit
    def advance(carry: Any, batches: Any, held_out: Any) -> tuple[Any, jax.Array]:
        carry, _ = jax.lax.scan(step, carry, batches)
        return carry, loss(carry[0], *held_out)

    carry, held_out, losses = (params, jax.jit(tx.init)(params)), examples(4096), []
    for _ in range(STEPS // STEPS_PER_POINT):
        carry, value = advance(carry, examples(STEPS_PER_POINT, BATCH), held_out)
        losses.append(value)
    stored = sum(x.nbytes for x in jax.tree.leaves(carry))
    return np.array(losses), stored / sum(p.size for p in jax.tree.leaves(params))


def plot(curves: dict[str, np.ndarray], path: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4), dpi=120, layout="constrained")
    axes = figure.subplots()
    styles = [("0.75", "-", 5), ("tab:red", "-", 1.5), ("tab:blue", "-", 1.5), ("black", ":", 1.5)]
    for (label, losses), (colour, dashes, width) in zip(curves.items(), styles, strict=True):
        steps = STEPS_PER_POINT * np.arange(1, losses.size + 1)
        axes.semilogy(steps, losses, dashes, color=colour, linewidth=width, label=label)
    axes.set(xlabel="AdamW step", ylabel="Mean squared error on held-out data", xlim=(0, STEPS))
    axes.legend(title="Final loss over float32's, and storage", frameon=False, alignment="left")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("output", nargs="?", help="where to save a plot of the losses")
    output = parser.parse_args().output

    runs, ratios, curves = {method: train(method) for method in METHODS}, {}, {}
    for method, (losses, size) in runs.items():
        ratios[method] = losses[-1] / runs["float32"][0][-1]
        label = f"{method}: {ratios[method]:.2f}x, {size:.0f} bytes a parameter"
        print(f"{label}, final loss {losses[-1]:.3g}")
        curves[label] = losses
    if output:
        plot(curves, output)
    assert ratios["stochastic_rounding"] < 1.2 < 3 < ratios["plain bfloat16"]


if __name__ == "__main__":
    main()
