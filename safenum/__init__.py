"""The right digits for JAX.

`import safenum.numpy as jnp` stands in for `jax.numpy`. So does `import safenum as jnp`: a name
that is not defined here comes from `safenum.numpy`.
"""

from typing import TYPE_CHECKING

from safenum import nn as nn, numpy as numpy, ops as ops, random as random, scipy as scipy
from safenum._api.double_word import DoubleWord as DoubleWord
from safenum._api.error_free import (
    fast_two_sum as fast_two_sum,
    fma as fma,
    two_prod as two_prod,
    two_sum as two_sum,
)
from safenum._api.forward import forward
from safenum._api.programs import (
    accurate as accurate,
    as_written as as_written,
    diagnose as diagnose,
    limit as limit,
    reproducible as reproducible,
)
from safenum._api.rounding import (
    round_nearest as round_nearest,
    stochastic_add as stochastic_add,
    stochastic_round as stochastic_round,
    stochastic_round_bits as stochastic_round_bits,
)
from safenum._programs.diagnose.findings import Finding as Finding
from safenum._programs.diagnose.report import Report as Report

__version__ = "0.4.0"

if TYPE_CHECKING:
    from safenum import (
        export as export,
        optim as optim,
        quantization as quantization,
        reference as reference,
        testing as testing,
    )
    from safenum.numpy import *  # noqa: F403
else:
    forward(globals(), numpy)
