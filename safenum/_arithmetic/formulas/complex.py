"""Complex functions, from real ones. A zero's sign picks the side of a branch cut.

None overflows or underflows before its result does, in pairs of either word.
Kahan, "Branch cuts for complex elementary functions" (1987).
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from safenum._arithmetic.functions.derived import LARGE, LARGE_EXPONENT, hypot
from safenum._arithmetic.functions.steps import times
from safenum._numbers.complex import by_parts, real_parts, scaled
from safenum._numbers.scaling import exponent_of, largest_part, power_of_two
from safenum._numbers.tables import precise


def times_i(z: Array, sign: int = 1) -> Array:
    return lax.complex(-z.imag, z.real) if sign > 0 else lax.complex(z.imag, -z.real)


def _plus(z: Array, c: float) -> Array:
    """It keeps an imaginary part of -0."""
    return lax.complex(z.real + c, z.imag)


def over(z: Array, x: Array) -> Array:
    """A real or complex number, over a real one. `/` rounds in another way before JAX 0.12."""
    return by_parts(lambda part: part / x, z)


def _times_real(z: Array, number: Any) -> Array:
    return lax.complex(times(z.real, number), times(z.imag, number))


def _two_to(exponent: Array) -> Array:
    return power_of_two(exponent, np.dtype(float))


def _shift(z: Array) -> Array:
    """An even exponent such that z times 2 to that is clear of both ends of the range."""
    size = largest_part(z)
    return jnp.where(size > LARGE**2, np.int32(-6), jnp.where(size < 1, np.int32(100), np.int32(0)))


def _to_unit(z: Array) -> Array:
    """The exponent that brings the larger part to between 2 and 8."""
    return 1 - exponent_of(jnp.where(z == 0, 1, largest_part(z)))


def _divide(z: Array, w: Array) -> Array:
    """Both are scaled exactly, so a part that cancels to 0 is 0."""
    of_z, of_w = _shift(z), _to_unit(w)
    z, w = scaled(z, _two_to(of_z)), scaled(w, _two_to(of_w))
    y = over(z * jnp.conj(w), w.real * w.real + w.imag * w.imag)
    half = (of_w - of_z) >> 1
    return scaled(scaled(y, _two_to(half)), _two_to(of_w - of_z - half))


def _times_exp(x: Array, z: Array) -> Array:
    """z exp(x). The exponential alone may overflow, so a large one goes in as two factors."""
    is_large = x > LARGE_EXPONENT
    size = jnp.exp(jnp.where(is_large, x * 0.5, x))
    y = scaled(scaled(z, size), jnp.where(is_large, size, 1))
    return lax.complex(y.real, jnp.where(z.imag == 0, z.imag, y.imag))


def _turn(angle: Array) -> Array:
    return lax.complex(jnp.cos(angle), jnp.sin(angle))


def _expm1(z: Array) -> Array:
    w = _times_exp(z.real, turn := _turn(z.imag))
    near = jnp.expm1(z.real) * turn.real - 2 * jnp.square(jnp.sin(z.imag * 0.5))
    return lax.complex(jnp.where(z.real > 1, w.real - 1, near), w.imag)


def _log(z: Array, less_one: Array) -> Array:
    is_large = largest_part(z) > LARGE
    size = abs(scaled(z, jnp.where(is_large, 0.5, 1)))
    is_steep = abs(z.imag) > abs(z.real)
    less_one, other = jnp.where(is_steep, z.imag - 1, less_one), jnp.where(is_steep, z.real, z.imag)
    near = jnp.log1p(less_one * (less_one + 2) + other * other) * 0.5
    far = jnp.log(size) + times(is_large.astype(float), precise().ln2)
    return lax.complex(jnp.where(abs(size - 1) < 0.25, near, far), lax.atan2(z.imag, z.real))


def _sqrt(z: Array) -> Array:
    w = scaled(z, _two_to(shift := _shift(z)))
    large = jnp.sqrt((abs(w.real) + abs(w)) * 0.5) * _two_to(-(shift >> 1))
    small, is_left = abs(z.imag) / jnp.where(large == 0, 1, 2 * large), z.real < 0
    imag = jnp.copysign(jnp.where(is_left, large, small), z.imag)
    return lax.complex(jnp.where(is_left, small, large), imag)


def _sinh_or_cosh(z: Array, is_sinh: bool) -> Array:
    x, turn, sign = abs(z.real), _turn(z.imag), jnp.where(jnp.signbit(z.real), -1.0, 1.0)
    sinh, cosh = jnp.sinh(x), jnp.cosh(x)
    first, second = (sinh, cosh) if is_sinh else (cosh, sinh)
    near = lax.complex(first * turn.real, second * turn.imag)
    far = _times_exp(x - 2, _times_real(turn, precise().e ** 2 / 2))
    real, imag = real_parts(jnp.where(x > LARGE_EXPONENT, far, near))
    return lax.complex(sign * real, imag) if is_sinh else lax.complex(real, sign * imag)


def _tanh(z: Array) -> Array:
    (cosine, sine), s = real_parts(_turn(z.imag)), jnp.sinh(z.real)
    near = over(lax.complex(s * jnp.sqrt(1 + s * s), sine * cosine), s * s + cosine * cosine)
    far = lax.complex(jnp.sign(z.real), sine * cosine / abs(s) / abs(s))
    return jnp.where(abs(z.real) > LARGE_EXPONENT, far, near)


def _logistic(z: Array) -> Array:
    decay = jnp.exp(jnp.where(z.real < 0, z, -z))
    return jnp.where(z.real < 0, decay, 1) / _plus(decay, 1)


def _arc(z: Array, is_sine: bool) -> Array:
    """asin or acos. Far out, dividing z by 4 only takes log 4 from the imaginary part."""
    is_large = largest_part(z) > LARGE**2
    z = scaled(z, jnp.where(is_large, 0.25, 1))
    a, b = jnp.sqrt(_plus(-z, 1)), jnp.sqrt(_plus(z, 1))
    size = jnp.arcsinh(abs((jnp.conj(a) * b).imag))
    imag = jnp.copysign(size + times(is_large.astype(float), 2 * precise().ln2), z.imag)
    if is_sine:
        return lax.complex(lax.atan2(z.real, (a * b).real), imag)
    return lax.complex(2 * lax.atan2(a.real, b.real), -imag)


def _atanh(z: Array) -> Array:
    x, y = abs(z.real), z.imag
    scale = jnp.where(largest_part(z) > LARGE**2, 0.25, 1)
    distance = hypot((1 - x) * scale, y * scale)  # from the pole at 1
    is_near = distance < 1 / LARGE
    ratio = 4 * scale * (x * scale / distance) / distance
    size = jnp.log1p(jnp.where(is_near, 2 / distance - 1, ratio)) * jnp.where(is_near, 0.5, 0.25)
    return lax.complex(
        jnp.copysign(size, z.real), (lax.atan2(y, 1 + x) + lax.atan2(y, 1 - x)) * 0.5
    )


def _atan2(y: Array, x: Array) -> Array:
    scale = _two_to(
        jnp.minimum(_to_unit(jnp.where(x == 0, y, x)), _to_unit(jnp.where(y == 0, x, y)))
    )
    x, y = scaled(x, scale), scaled(y, scale)
    return times_i(jnp.log((x + times_i(y)) / jnp.sqrt(x * x + y * y)), -1)


def _acosh(z: Array) -> Array:
    w = lax.acos(z)
    return lax.complex(abs(w.imag), jnp.copysign(w.real, z.imag))


def _is_less(z: Array, w: Array) -> Array:
    """It is false for a NaN in any part."""
    return jnp.where(z.real == w.real, z.imag < w.imag, z.real < w.real) & (z == z) & (w == w)


def _turned(fun: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """As sin is to sinh."""
    return lambda z: times_i(fun(times_i(z)), -1)


# They pick an operand, and so are right for Inf and NaN too.
SELECTIONS: dict[str, Callable[..., Array]] = {
    "max": lambda z, w: jnp.where(_is_less(z, w) | ((w != w) & (z == z)), w, z),
    "min": lambda z, w: jnp.where(_is_less(z, w) | (z != z), z, w),
    "clamp": lambda low, z, high: lax.min(lax.max(z, low), high),
}
FUNCTIONS: dict[str, Callable[..., Array]] = {
    **SELECTIONS,
    "div": _divide,
    "abs": lambda z: hypot(z.real, z.imag),
    "sign": lambda z: over(w := scaled(z, _two_to(_shift(z))), abs(w)),
    "sqrt": _sqrt,
    "rsqrt": lambda z: 1 / jnp.sqrt(z),
    "exp": lambda z: _times_exp(z.real, _turn(z.imag)),
    "expm1": _expm1,
    "exp2": lambda z: jnp.exp(_times_real(z, precise().ln2)),
    "log": lambda z: _log(z, z.real - 1),
    "log1p": lambda z: _log(_plus(z, 1), z.real),
    "log2": lambda z: _times_real(jnp.log(z), 1 / precise().ln2),
    "pow": lambda z, w: jnp.exp(w * jnp.log(z)),
    "logistic": _logistic,
    "sinh": lambda z: _sinh_or_cosh(z, True),
    "cosh": lambda z: _sinh_or_cosh(z, False),
    "tanh": _tanh,
    "sin": _turned(jnp.sinh),
    "cos": lambda z: jnp.cosh(times_i(z)),
    "tan": _turned(jnp.tanh),
    "asin": lambda z: _arc(z, True),
    "acos": lambda z: _arc(z, False),
    "atan": _turned(lax.atanh),
    "asinh": _turned(lax.asin),
    "acosh": _acosh,
    "atanh": _atanh,
    "atan2": _atan2,
}
