import jax
import jax.numpy as jnp

import safenum
from safenum.report.rounding import noise_and_truncate

from ._harness import Comparison, normal_array, suites


def operands():
    return [jax.random.key(0), normal_array(2**22, "float32")]


def usual_recipe(key, x):
    return noise_and_truncate(jax.random.bits(key, x.shape, jnp.uint32), x)


COMPARISONS = {
    "stochastic_round 2^22 to bfloat16": Comparison(
        operands, safenum.stochastic_round, usual_recipe, "jax.random.bits, add, truncate", 0.25
    ),
}

Speed, Ratio, Error = suites("rounding", COMPARISONS)
