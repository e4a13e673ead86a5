from functools import partial

import jax

import safenum

from ._harness import Comparison, suites


def against_jax(name, dtype, target, **arguments):
    ours, peer = (
        partial(getattr(module, name), shape=(2**22,), dtype=dtype, **arguments)
        for module in (safenum.random, jax.random)
    )
    return f"{name} 2^22 {dtype}", Comparison(
        lambda: [jax.random.key(0)], ours, peer, f"jax.random.{name}", target, dtype == "float64"
    )


COMPARISONS = dict([against_jax("normal", "float32", 0.5), against_jax("normal", "float64", 1)])

Speed, Ratio, Error = suites("samplers", COMPARISONS)
