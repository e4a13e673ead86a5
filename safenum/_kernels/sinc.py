"""sin(pi x) / (pi x).

With n the integer nearest to x and r = x - n, which is exact, it is (-1)^n (r / x) S(r^2), where S
is the Taylor series of sinc. For n = 0 the quotient is left out, so derivatives at and near 0 are
those of a polynomial, with no cancellation.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from safenum._arithmetic.functions.fits import horner
from safenum._arithmetic.kernels import SelfExtending
from safenum._guards.pin import cast, pin
from safenum._numbers.pair import Pair
from safenum._numbers.tables import Table, is_for_pairs, precise
from safenum._tracing.kernel import Elementwise
from safenum._tracing.target import Target

# For |r| <= 1/2, the first one left out is below 2^-75. For pairs, and complex r, 2^-107.
_TERMS, _TERMS_FOR_PAIRS = 14, 19


def _series() -> Table:
    powers = range(_TERMS_FOR_PAIRS if is_for_pairs() else _TERMS)
    return Table.of((-(precise().pi ** 2)) ** k / math.factorial(2 * k + 1) for k in powers)


def _reduced(x: Any) -> tuple[Any, Any, Any]:
    """r, whether n is 0, and (-1)^n x where it is not. At infinity, r is 0."""
    n = jnp.rint(lax.stop_gradient(x.real))
    odd = jnp.rint(n / 2) * 2 != n
    r = jnp.where(jnp.isinf(n), 0, x - n.astype(x.dtype))
    return r, n == 0, jnp.where(n == 0, 1, jnp.where(odd, -x, x))


@dataclass(frozen=True)
class Sinc(Elementwise, SelfExtending):
    def loses_digits(self, dtype: np.dtype, target: Target) -> bool:
        return dtype == target.word

    def with_extra_bits(self, x: jax.Array, dtype: np.dtype, target: Target) -> jax.Array:
        return _compensated(pin(cast(x, dtype)))

    def __call__(self, *operands: jax.Array) -> jax.Array:
        r, central, divisor = _reduced(operands[0])
        # Only a complex r can lie beyond the reach of the series.
        far = jnp.abs(lax.stop_gradient(r).imag) > 0.5
        s = horner(jnp.where(far, 0, r) ** 2, list(_series().constant(r.dtype))[::-1])
        if r.dtype.kind == "c":
            angle = Table.of([+precise().pi]).constant(r.dtype)[0] * jnp.where(far, r, 1)
            s = jnp.where(far, jnp.sin(angle) / angle, s)
        return jnp.where(central, s, r * s / divisor)


def _compensated(x: jax.Array) -> jax.Array:
    """Within 1 ulp: the terms left in working precision make up under a tenth of the sum."""
    r, central, divisor = _reduced(x)
    series, t = _series(), Pair(r) * Pair(r)
    one, first = (series[k].pair(x.dtype) for k in (0, 1))
    s = one + t * (first + Pair(t.hi * horner(t.hi, series.hi[:1:-1].tolist())))
    return jnp.where(central, s.rounded(x.dtype), (s * Pair(r) / Pair(divisor)).rounded(x.dtype))
