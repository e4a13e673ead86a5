"""The steps between exponents and results, in forms that neither cancel nor leave the range."""

from __future__ import annotations

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from safenum._arithmetic.formulas.marks import in_one_word
from safenum._arithmetic.functions.fits import Fit
from safenum._arithmetic.functions.steps import leading, times
from safenum._arithmetic.special import duals
from safenum._arithmetic.special.duals import Dual, chain, strictly
from safenum._arithmetic.special.precision import Precision, plain
from safenum._numbers.tables import precise

EXPREL = Fit(lambda mp, x: mp.expm1(x) / x, -1, 2, 40)
_NEAR_ONE = 2.0**-6
_LOG_EXCESS = Fit(lambda mp, w: (w - mp.log1p(w)) / w**2, -_NEAR_ONE, _NEAR_ONE)
_COSH, _SINH = (
    Fit(rest, 0, 3.5**2, is_in_a_loop=True)
    for rest in (
        lambda mp, z: (mp.cosh(z**0.5) - 1) / z,
        lambda mp, z: (mp.sinh(z**0.5) / z**0.5 - 1) / z,
    )
)


class Scaled(NamedTuple):
    """factor * exp(exponent), which has no limit of range."""

    exponent: Dual
    factor: Dual

    def number(self, p: Precision) -> Dual:
        """The factor and the slopes go in between the two halves of the exponential."""
        power = self.exponent.value * 0.5
        if p.is_mixed:
            power = jnp.clip(power, -1024, 1024)
            half = in_one_word(
                lambda x, rest: jnp.exp(x) * (1 + rest), leading(power), power - leading(power)
            )
        else:
            half = jnp.exp(power)
        factor, most = self.factor, np.finfo(p.word).maxexp
        if self.exponent.slopes:  # one of them times a huge factor would overflow too early
            is_huge, shift = abs(factor.value) > 2.0 ** (0.4 * most), most // 2 - 2
            down, up = (jnp.where(is_huge, 2.0**n, 1).astype(p.word) for n in (-2 * shift, shift))
            factor, half = factor * down, half * up
        unit = chain(factor.value, (self.exponent, factor.value), (factor, None), times=strictly)
        slopes = {i: strictly(strictly(x, half), half) for i, x in unit.slopes.items()}
        return Dual(strictly(strictly(unit.value, half), half), slopes)

    def log(self) -> Dual:
        return self.exponent + duals.log(self.factor)

    def moving(self, x: Dual, slope: Any) -> Scaled:
        """With one more dependence, by the slope of its logarithm."""
        return self._replace(exponent=chain(self.exponent.value, (self.exponent, None), (x, slope)))

    def times(self, x: Dual) -> Scaled:
        """For a positive x. Its slopes go into the exponent, where they keep to the range."""
        return self.moving(duals.over(x, x.value), None)._replace(factor=self.factor * x.value)

    def over(self, x: Dual) -> Scaled:
        return self.moving(duals.over(x, -x.value), None)._replace(factor=self.factor / x.value)


def exprel(p: Precision, x: Dual) -> Dual:
    """(exp(x) - 1) / x."""
    # The inverse of the largest numbers would be flushed, and meet an infinite exponential.
    half, inverse = jnp.exp(0.5 * x.value), 1 / jnp.minimum(x.value, 2.0**20)
    lead = half * inverse
    y = chain(lead * half - inverse, (x, lambda: lead * (1 - inverse) * half + inverse * inverse))
    is_near = (x.value > EXPREL.start) & (x.value < EXPREL.stop)
    return duals.select((is_near, duals.fitted(EXPREL, x, p.bits)), (x.value == np.inf, np.inf), y)


def exp_parts(s: Array, bits: int) -> tuple[Array, Array]:
    """cosh(s) - 1 and sinh(s) - s. They lose bits beyond 3.5, where an integrand is tiny."""
    square = s * s
    return square * _COSH(square, bits + 1), square * s * _SINH(square, bits)


def log_and_excess(p: Precision, r: Array, w: Array) -> tuple[Array, Array]:
    """log r, and w - log r, where w is r - 1 with all its digits."""
    is_near, small = abs(w) < _NEAR_ONE, w * w * _LOG_EXCESS(w, p.exponent_bits + 4)
    logarithm = jnp.log(r)
    return jnp.where(is_near, w - small, logarithm), jnp.where(is_near, small, w - logarithm)


def plain_log(p: Precision, x: Dual) -> Dual:
    """For a logarithm that cancels nothing. Its slopes may."""
    return Dual(plain(lambda _: jnp.log(x.value))(p), duals.log(x).slopes)


class Lifted(NamedTuple):
    """value * 2^-shift. A number is shifted only if it is too small to count in any sum."""

    value: Array
    shift: Array

    @classmethod
    def of(cls, x: Array, shift: Array | int = 0) -> Lifted:
        step = np.finfo(x.dtype).maxexp // 4
        is_tiny = x < 2.0 ** (-3 * step)
        return cls(x * jnp.where(is_tiny, 2.0**step, 1), shift + step * is_tiny.astype(x.dtype))

    @property
    def lost(self) -> Array:
        """What its logarithm has beyond that of `value`."""
        return times(self.shift, -precise().ln2)
