"""The right digits for JAX.

`import safenum.numpy as jnp` stands in for `jax.numpy`. So does `import safenum as jnp`: a name
that is not defined here comes from `safenum.numpy`.
"""

from typing import TYPE_CHECKING

from safenum import numpy as numpy
from safenum import random as random
from safenum import scipy as scipy
from safenum._faces.error_free import fast_two_sum as fast_two_sum
from safenum._faces.error_free import two_sum as two_sum
from safenum._faces.forward import forward
from safenum._faces.rounding import round_nearest as round_nearest
from safenum._faces.rounding import stochastic_add as stochastic_add
from safenum._faces.rounding import stochastic_round as stochastic_round
from safenum._faces.rounding import stochastic_round_bits as stochastic_round_bits

__version__ = "0.1.0"

if TYPE_CHECKING:
    from safenum import optim as optim
    from safenum import reference as reference
    from safenum import testing as testing
    from safenum.numpy import *  # noqa: F403
else:
    forward(
        globals(),
        numpy,
        own=[
            "fast_two_sum",
            "round_nearest",
            "stochastic_add",
            "stochastic_round",
            "stochastic_round_bits",
            "two_sum",
        ],
        submodules=["numpy", "optim", "random", "reference", "scipy", "testing"],
    )
