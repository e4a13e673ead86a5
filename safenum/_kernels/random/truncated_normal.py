"""The x with Phi(x) = (1 - u) Phi(a) + u Phi(b), for any a <= b.

No one formula serves every interval, so there are three:

- In the body, erf and erfc of x / sqrt 2 are the same mixture of their values at the ends, and the
  normal quantile takes the two together.
- Far out, where erfc underflows, Newton's method solves for (x^2 - a^2) / 2.
- A narrow interval holds too few floats to spare an ulp, but its density is an exponential.

The last two give x as an end plus a small offset, so that little more than the sum is rounded.
Special functions of the ends are taken in float64: in float32 their last bits depend on whether the
compiler sees a constant, a scalar or a vector.
"""

from __future__ import annotations

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from safenum._arithmetic.levels import via_float64
from safenum._guards.pin import pin
from safenum._kernels.random.clamp import nearest_within, predecessor, successor
from safenum._kernels.random.normal import normal_quantile
from safenum._kernels.random.threefry import Words
from safenum._kernels.random.uniform import Unit, log_with_excess
from safenum._numbers.divide import divide, square_root

_FAR = 7.0  # from here on, 2^-65 of the tail is close to underflow in float32
_HUGE = 2.0**40  # from here on, every offset is far below an ulp
_LEAST_BODY_TAIL = 2.0**-60  # erfc at 8.85 sigma, inside the range of the normal quantile
_FRACTION_TERMS = {"float32": 7, "float64": 18}
_NEWTON_STEPS = {"float32": 2, "float64": 3}


def truncated_normal(words: Words, a: jax.Array, b: jax.Array, dtype: np.dtype) -> jax.Array:
    """Kept in (a, b). NaN unless a <= b with a finite number between them."""
    # So near 0 the density is flat. Magnified, the interval keeps its small offsets from flushing.
    least = jnp.finfo(a.dtype).minexp
    is_tiny = jnp.maximum(jnp.abs(a), jnp.abs(b)) < 2.0 ** (least // 2)
    up, down = (jnp.where(is_tiny, 2.0 ** (k * (-least // 4)), 1).astype(a.dtype) for k in (1, -1))
    anchor, offset = _quantile(words, a * up, b * up)
    x = jnp.where(holds_a_number(a, b), (anchor + offset) * down, np.nan)
    return nearest_within(x, successor(a), predecessor(b), dtype)


def holds_a_number(a: Any, b: Any) -> Any:
    return (a <= b) & (a < np.inf) & (b > -np.inf)


@jax.custom_jvp
def _quantile(words: Words, a: jax.Array, b: jax.Array) -> tuple[jax.Array, jax.Array]:
    """An anchor and an offset, whose sum is x."""
    mirrored = a < -b
    a, b = jnp.where(mirrored, -b, a), jnp.where(mirrored, -a, b)  # now |a| <= b
    unit = Unit.of(words, a.dtype)
    unit = unit._replace(upper=unit.upper ^ mirrored)

    start = jnp.where(a >= _FAR, a, 0)
    image = _mixture(unit, a, b, start)
    # The test of b is redundant, but lets the compiler drop the far formula for constant bounds.
    far = (b >= _FAR) & ((a >= _FAR) | (image.tail < _LEAST_BODY_TAIL))
    offset = jnp.where(far, image.signed(_far(image.tail, start)), normal_quantile(image))

    width = b - a
    # The chord is good to an eighth of an ulp, no digits cancel, and the density falls by under e.
    narrow = (width**3 <= 8 * float(jnp.finfo(a.dtype).eps) * b) & (width <= a) & (width * b < 1)
    anchor = jnp.where(narrow, jnp.where(unit.upper, b, a), start)
    offset = pin(jnp.where(narrow, _narrow(unit, a, width), offset))
    return jnp.where(mirrored, -anchor, anchor), jnp.where(mirrored, -offset, offset)


@_quantile.defjvp
def _quantile_jvp(primals: Any, tangents: Any) -> tuple[Any, Any]:
    """phi(x) dx = (1 - u) phi(a) da + u phi(b) db. The offset carries all of it."""
    anchor, offset = _quantile(*primals)

    def slope(end: jax.Array, share: jax.Array) -> jax.Array:
        finite = jnp.isfinite(end)
        end = jnp.where(finite, end, 0)
        power = ((anchor - end) + offset) * ((anchor + offset) / 2 + end / 2)
        return share * jnp.exp(jnp.where(finite, power, -np.inf))

    from_a, from_b = map(slope, primals[1:], Unit.of(primals[0], offset.dtype).shares())
    return (anchor, offset), (jnp.zeros_like(anchor), from_a * tangents[1] + from_b * tangents[2])


def _mixture(unit: Unit, a: jax.Array, b: jax.Array, start: jax.Array) -> Unit:
    """Phi(x) as a `Unit`, with its tail multiplied by exp(start^2 / 2)."""

    def tails(end: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Twice the mass above `end`, scaled, and twice the mass below it."""
        beyond = via_float64(_beyond, jnp.abs(end), start, dtype=end.dtype)
        return jnp.where(end > 0, beyond, 2 - beyond), jnp.where(end < 0, beyond, 2 - beyond)

    erf_a, erf_b = (via_float64(_between, end, dtype=end.dtype) for end in (a, b))
    half = (erf_b - erf_a) / 2
    # From the nearest of the ends and the middle, so that a zero at any of them is resolved.
    erf = jnp.where(
        unit.centre < 0.5,
        (erf_a + erf_b) / 2 + pin(unit.signed(unit.centre) * half),
        jnp.where(unit.upper, erf_b, erf_a) - pin(unit.signed(unit.tail) * half),
    )
    upper = erf > 0
    from_a, from_b = (
        pin(share * jnp.where(upper, *tails(end)))
        for share, end in zip(unit.shares(), (a, b), strict=True)
    )
    return Unit(upper, from_a + from_b, jnp.abs(erf))


def _between(x: jax.Array) -> jax.Array:
    """Twice the mass between 0 and x."""
    return lax.erf(pin(x * math.sqrt(0.5)))


def _beyond(x: jax.Array, start: jax.Array) -> jax.Array:
    """Twice the mass above x, times exp(start^2 / 2), for x >= start."""
    decay = jnp.exp((start - x) * (start / 2 + x / 2))
    scaled, _ = _scaled_tail(jnp.clip(x, _FAR, _HUGE) ** 2)
    return jnp.where(start > 0, decay * scaled, lax.erfc(pin(x * math.sqrt(0.5))))


def _scaled_tail(square: jax.Array, unit: jax.Array | float = 1) -> tuple[jax.Array, jax.Array]:
    """exp(x^2 / 2) erfc(x / sqrt 2) / unit, and x times Mills' ratio, from x^2 >= 49.

    The latter is Laplace's continued fraction 1 / (1 + y / (1 + 2y / (1 + ...))) in y = 1 / x^2.
    """
    y = divide(jnp.ones_like(square), square)
    p = q = jnp.ones_like(y)
    for j in range(_FRACTION_TERMS[y.dtype.name], 0, -1):
        p, q = p + j * y * q, p
    ratio = divide(q, p * unit)
    return ratio * square_root(y * (2 / math.pi)), ratio * unit


def _far(tail: jax.Array, start: jax.Array) -> jax.Array:
    """x - start, where exp(start^2 / 2) erfc(x / sqrt 2) = tail.

    The unknown is d = (x^2 - start^2) / 2, in which the logarithm of the tail is almost linear.
    """
    square = jnp.minimum(start, _HUGE) ** 2
    d = jnp.maximum(-jnp.log(tail), 0)  # the CPU ends a fusion at a logarithm with two users
    for _ in range(_NEWTON_STEPS[tail.dtype.name]):
        scaled, ratio = _scaled_tail(square + 2 * d, tail)
        d += (jnp.log(scaled) - d) * ratio
    return divide(d, start / 2 + jnp.maximum(square_root(square + 2 * d), start) / 2)


def _narrow(unit: Unit, a: jax.Array, width: jax.Array) -> jax.Array:
    """The offset from the nearer end, were the log density its chord. That errs by width^3/124."""
    rise = (a + width / 2) * width
    rise = jnp.maximum(rise, float(jnp.finfo(a.dtype).eps) / 16)  # as good as flat, and not 0 / 0
    up, down = (via_float64(jnp.expm1, x, dtype=x.dtype) for x in (rise, -rise))
    excess = pin(unit.tail / 2 * jnp.where(unit.upper, up, down))
    return -log_with_excess(1 + excess, excess) * divide(width, rise)
