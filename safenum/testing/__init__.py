"""An oracle for any JAX function, measures of error against it, and ways to find hard inputs.

`exact` may hold mpmath numbers, fractions, integers or floats of any width. Nothing is rounded
before the subtraction. The measures take pytrees.
"""

from safenum.testing._measures import (
    assert_max_ulp,
    correctly_rounded_share,
    ill_conditioned_dot,
    ill_conditioned_sum,
    normwise_error,
    ulp_error,
)
from safenum.testing._oracle import in_mpmath
from safenum.testing._worst_input import worst_input

__all__ = [
    "assert_max_ulp",
    "correctly_rounded_share",
    "ill_conditioned_dot",
    "ill_conditioned_sum",
    "in_mpmath",
    "normwise_error",
    "ulp_error",
    "worst_input",
]

for _name in __all__:
    globals()[_name].__module__ = __name__
