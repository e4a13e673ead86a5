import math
import runpy
import time
from functools import partial
from pathlib import Path

import jax
import optax

import safenum

from ._harness import Comparison, normal_array, suites

EXAMPLE = Path(__file__).parents[1] / "examples/bfloat16_training.py"
ADAMW = optax.adamw(1e-3)
WRAPPERS = {
    "stochastic_rounding": partial(safenum.optim.stochastic_rounding, seed=0),
    "kahan": safenum.optim.kahan,
}
WRAPPED = {name: wrap(ADAMW) for name, wrap in WRAPPERS.items()}
BLOCK = [(64, 192), (192,), (64, 64), (64,), (64, 256), (256,), (256, 64), (64,), (64,), (64,)]


def step(tx, params, state, grads):
    updates, state = tx.update(grads, state, params)
    return optax.apply_updates(params, updates), state


def start(tx, shapes):
    params = [normal_array(shape, "float32" if tx is ADAMW else "bfloat16") for shape in shapes]
    return params, tx.init(params), params


def training(tx):
    """Each call takes one more step, with its buffers donated."""
    donating, held = jax.jit(partial(step, tx), donate_argnums=(0, 1)), []

    def advance():
        if not held:
            held.extend(jax.tree.map(jax.numpy.array, start(tx, [2**22])))
        held[:2] = donating(*held)
        return held[0]

    return advance


def against_float32(tx):
    return Comparison(list, training(tx), training(ADAMW), "float32 optax.adamw", 3, eager=True)


COMPARISONS = {f"AdamW step 2^22, {name}": against_float32(tx) for name, tx in WRAPPED.items()}

Speed, Ratio = suites("rounding", COMPARISONS)[:2]


class ManyLeaves:
    """A donated step on ten transformer blocks of ten leaves, over float32's."""

    params = [list(WRAPPED), [1, 4]]
    param_names = ["method", "width over 64"]
    timeout = 600

    def compiled(self, tx, width):
        """The seconds that tracing and compiling take, and the peak bytes a parameter."""
        shapes = [tuple(width * n for n in shape) for shape in BLOCK * 10]
        operands = jax.eval_shape(lambda: start(tx, shapes))
        began = time.perf_counter()
        program = jax.jit(partial(step, tx), donate_argnums=(0, 1)).lower(*operands).compile()
        seconds, memory = time.perf_counter() - began, program.memory_analysis()
        held = memory.argument_size_in_bytes + memory.output_size_in_bytes
        peak = held - memory.alias_size_in_bytes + memory.temp_size_in_bytes
        return seconds, peak / sum(map(math.prod, shapes))

    def track_compile_time_over_float32(self, method, width):
        """At most 8."""
        return self.compiled(WRAPPED[method], width)[0] / self.compiled(ADAMW, width)[0]

    def track_peak_bytes_over_float32(self, method, width):
        """At most 0.65 for `stochastic_rounding`, and 1.1 for `kahan`."""
        return self.compiled(WRAPPED[method], width)[1] / self.compiled(ADAMW, width)[1]

    def track_peak_bytes_inside_apply_if_finite(self, method, width):
        """At most 15 for `stochastic_rounding`."""
        return self.compiled(optax.apply_if_finite(WRAPPED[method], 3), width)[1]

    def track_peak_bytes_around_apply_if_finite(self, method, width):
        return self.compiled(WRAPPERS[method](optax.apply_if_finite(ADAMW, 3)), width)[1]

    track_peak_bytes_inside_apply_if_finite.unit = "bytes"
    track_peak_bytes_around_apply_if_finite.unit = "bytes"
    track_compile_time_over_float32.unit = track_peak_bytes_over_float32.unit = "ratio"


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
