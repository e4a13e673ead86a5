import runpy
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import optax

import safenum

from ._harness import Comparison, normal_array, suites

EXAMPLE = Path(__file__).parents[1] / "examples/bfloat16_training.py"
ADAMW = optax.adamw(1e-3)
WRAPPED = {
    "stochastic_rounding": safenum.optim.stochastic_rounding(ADAMW, seed=0),
    "kahan": safenum.optim.kahan(ADAMW),
}
BLOCK = [(64, 192), (192,), (64, 64), (64,), (64, 256), (256,), (256, 64), (64,), (64,), (64,)]


def step(tx, params, state, grads):
    updates, state = tx.update(grads, state, params)
    return optax.apply_updates(params, updates), state


def start(tx, shapes):
    params = [normal_array(shape, "float32" if tx is ADAMW else "bfloat16") for shape in shapes]
    return params, tx.init(params), params


def against_float32(tx):
    """Each side ignores the other's operands."""
    return Comparison(
        lambda: [start(tx, [2**22]), start(ADAMW, [2**22])],
        lambda narrow, wide: step(tx, *narrow),
        lambda narrow, wide: step(ADAMW, *wide),
        "float32 optax.adamw",
        3,
    )


COMPARISONS = {f"AdamW step 2^22, {name}": against_float32(tx) for name, tx in WRAPPED.items()}

Speed, Ratio, Compile = suites("rounding", COMPARISONS)[:3]


class ManyLeaves:
    """Thirty transformer blocks of ten leaves."""

    params = [["float32", *WRAPPED]]
    param_names = ["method"]
    timeout = 600

    def track_compile_seconds(self, method):
        tx = WRAPPED.get(method, ADAMW)
        operands = jax.tree.map(jnp.asarray, start(tx, BLOCK * 30))
        began = time.perf_counter()
        jax.jit(step, static_argnums=0).lower(tx, *operands).compile()
        return time.perf_counter() - began

    track_compile_seconds.unit = "seconds"


class Example:
    params = [["plain bfloat16", *WRAPPED]]
    param_names = ["method"]
    timeout = 300

    def setup(self, method):
        self.train = runpy.run_path(EXAMPLE)["train"]

    def track_loss_over_float32(self, method):
        """At most 1.2 for the wrappers."""
        return float(self.train(method)[0][-1] / self.train("float32")[0][-1])

    def track_bytes_per_parameter(self, method):
        return self.train(method)[1]

    track_loss_over_float32.unit = "ratio"
    track_bytes_per_parameter.unit = "bytes"
