"""Complex functions, from real ones. A zero's sign picks the side of a branch cut.

Kahan, "Branch cuts for complex elementary functions" (1987).
"""

from __future__ import annotations

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from safenum._arithmetic.formulas.real import hypot, times
from safenum._numbers.tables import precise


def _times_i(z: Array, sign: int = 1) -> Array:
    return lax.complex(-z.imag, z.real) if sign > 0 else lax.complex(z.imag, -z.real)


def _plus(z: Array, c: float) -> Array:
    """It keeps an imaginary part of -0."""
    return lax.complex(z.real + c, z.imag)


def _over(z: Array, x: Array) -> Array:
    return lax.complex(z.real / x, z.imag / x)


def _divide(z: Array, w: Array) -> Array:
    size = abs(w)
    return _over(z * jnp.conj(_over(w, size)), size)


def _exp(z: Array) -> Array:
    size = jnp.exp(z.real)
    return lax.complex(size * jnp.cos(z.imag), size * jnp.sin(z.imag))


def _expm1(z: Array) -> Array:
    real = jnp.expm1(z.real) * jnp.cos(z.imag) - 2 * jnp.square(jnp.sin(z.imag * 0.5))
    return lax.complex(real, jnp.exp(z.real) * jnp.sin(z.imag))


def _log(z: Array, less_one: Array) -> Array:
    near = jnp.log1p(less_one * (less_one + 2) + z.imag * z.imag) * 0.5
    real = jnp.where(abs((size := abs(z)) - 1) < 0.25, near, jnp.log(size))
    return lax.complex(real, lax.atan2(z.imag, z.real))


def _sqrt(z: Array) -> Array:
    large = jnp.sqrt((abs(z.real) + abs(z)) * 0.5)
    small, is_left = abs(z.imag) / jnp.where(large == 0, 1, 2 * large), z.real < 0
    imag = jnp.copysign(jnp.where(is_left, large, small), z.imag)
    return lax.complex(jnp.where(is_left, small, large), imag)


def _tanh(z: Array) -> Array:
    t, s = jnp.tan(z.imag), jnp.sinh(z.real)
    beta = 1 + t * t
    return _over(lax.complex(beta * jnp.sqrt(1 + s * s) * s, t), 1 + beta * s * s)


def _asin(z: Array) -> Array:
    a, b = jnp.sqrt(_plus(-z, 1)), jnp.sqrt(_plus(z, 1))
    return lax.complex(lax.atan2(z.real, (a * b).real), jnp.arcsinh((jnp.conj(a) * b).imag))


def _acos(z: Array) -> Array:
    a, b = jnp.sqrt(_plus(-z, 1)), jnp.sqrt(_plus(z, 1))
    return lax.complex(2 * lax.atan2(a.real, b.real), jnp.arcsinh((jnp.conj(b) * a).imag))


def _acosh(z: Array) -> Array:
    w = lax.acos(z)
    return lax.complex(abs(w.imag), jnp.copysign(w.real, z.imag))


def _is_less(z: Array, w: Array) -> Array:
    return jnp.where(z.real == w.real, z.imag < w.imag, z.real < w.real)


def _sinh_or_cosh(z: Array, f: Callable[[Array], Array], g: Callable[[Array], Array]) -> Array:
    return lax.complex(f(z.real) * jnp.cos(z.imag), g(z.real) * jnp.sin(z.imag))


def _turned(fun: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """As sin is to sinh."""
    return lambda z: _times_i(fun(_times_i(z)), -1)


FUNCTIONS: dict[str, Callable[..., Array]] = {
    "div": _divide,
    "abs": lambda z: hypot(z.real, z.imag),
    "sign": lambda z: _over(z, abs(z)),
    "max": lambda z, w: jnp.where(_is_less(z, w), w, z),
    "min": lambda z, w: jnp.where(_is_less(z, w), z, w),
    "clamp": lambda low, z, high: lax.min(lax.max(z, low), high),
    "sqrt": _sqrt,
    "rsqrt": lambda z: 1 / jnp.sqrt(z),
    "exp": _exp,
    "expm1": _expm1,
    "exp2": lambda z: jnp.exp(times(z, precise().ln2)),
    "log": lambda z: _log(z, z.real - 1),
    "log1p": lambda z: _log(_plus(z, 1), z.real),
    "log2": lambda z: times(jnp.log(z), 1 / precise().ln2),
    "pow": lambda z, w: jnp.exp(w * jnp.log(z)),
    "logistic": lambda z: 1 / (1 + jnp.exp(-z)),
    "sinh": lambda z: _sinh_or_cosh(z, jnp.sinh, jnp.cosh),
    "cosh": lambda z: _sinh_or_cosh(z, jnp.cosh, jnp.sinh),
    "tanh": _tanh,
    "sin": _turned(jnp.sinh),
    "cos": lambda z: jnp.cosh(_times_i(z)),
    "tan": _turned(jnp.tanh),
    "asin": _asin,
    "acos": _acos,
    "atan": _turned(lax.atanh),
    "asinh": _turned(lax.asin),
    "acosh": _acosh,
    "atanh": lambda z: _over(jnp.log1p(z) - jnp.log1p(-z), jnp.asarray(2.0)),
    "atan2": lambda y, x: _times_i(jnp.log((x + _times_i(y)) / jnp.sqrt(x * x + y * y)), -1),
}
