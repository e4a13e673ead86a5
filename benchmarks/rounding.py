import jax
import jax.numpy as jnp

import safenum
from safenum.report.rounding import noise_and_truncate

from ._harness import Comparison, normal_array, suites


def operands():
    return [jax.random.key(0), normal_array(2**22, "float32")]


def usual_recipe(key, x):
    return noise_and_truncate(jax.random.bits(key, x.shape, jnp.uint32), x)


def cast(key, x):
    return x.astype(jnp.bfloat16)


COMPARISONS = {
    "stochastic_round 2^22 to bfloat16": Comparison(
        operands, safenum.stochastic_round, usual_recipe, "jax.random.bits, add, truncate", 0.25
    ),
    "stochastic_round 2^22 to float8": Comparison(
        operands,
        lambda key, x: safenum.stochastic_round(key, x, jnp.float8_e4m3fn),
        usual_recipe,
        "jax.random.bits, add, truncate to bfloat16",
        0.5,
    ),
    "stochastic_round 2^22 to bfloat16, over a cast": Comparison(
        operands, safenum.stochastic_round, cast, "astype"
    ),
    "round_nearest 2^22 to bfloat16": Comparison(
        operands, lambda key, x: safenum.round_nearest(x, jnp.bfloat16), cast, "astype"
    ),
    "stochastic_add 2^22 of bfloat16 and float32": Comparison(
        lambda: [*operands(), normal_array(2**22, "bfloat16")],
        lambda key, b, a: safenum.stochastic_add(key, a, b),
        lambda key, b, a: usual_recipe(key, a + b),
        "float32 sum, jax.random.bits, add, truncate",
    ),
}

Speed, Ratio, Error = suites("rounding", COMPARISONS)
