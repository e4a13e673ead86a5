"""Quotients and square roots that round once."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from safenum._compat.x64 import default_float
from safenum._guards.pin import cast, pin, to_bits
from safenum._numbers.scaling import fields_of
from safenum._tracing.dtypes import FLOAT32
from safenum._tracing.kernel import Elementwise, Kernel
from safenum._tracing.primitive import evaluate
from safenum._tracing.target import Target

_UINT32 = np.dtype(np.uint32)


def divide(a: jax.Array, d: jax.Array | float) -> jax.Array:
    """`a / d` for real `d`, correctly rounded.

    Stops `a / constant` becoming `a * (1 / constant)`, `a / b / c` becoming `a / (b * c)`, and
    the approximate float32 quotient of a GPU or TPU.
    """
    if jnp.issubdtype(a.dtype, jnp.complexfloating):
        return lax.complex(divide(lax.real(a), d), divide(lax.imag(a), d))
    if isinstance(d, int | float):
        if math.frexp(d)[0] == 0.5 and jnp.finfo(a.dtype).tiny <= 1 / d <= jnp.finfo(a.dtype).max:
            return a * (1 / d)
        d = jnp.asarray(d, default_float())
    operands = jnp.broadcast_arrays(a, d)
    return evaluate(_QUOTIENT, *operands, level=_guarded, dtype=a.dtype)


def square_root(x: jax.Array) -> jax.Array:
    """Stops an accelerator's approximate root, and `a / sqrt(b)` becoming `a * rsqrt(b)`."""
    return evaluate(_ROOT, x, level=_guarded, dtype=x.dtype)


@dataclass(frozen=True)
class _RoundedOnce(Elementwise):
    operation: Callable[..., jax.Array]

    def __call__(self, *operands: jax.Array) -> jax.Array:
        return self.operation(*operands)


_QUOTIENT, _ROOT = _RoundedOnce(jnp.true_divide), _RoundedOnce(jnp.sqrt)


def is_rounded_once(kernel: object) -> bool:
    """Whether it is a quotient or a root, and not a derivative of one."""
    return isinstance(kernel, _RoundedOnce)


def _guarded(
    kernel: Kernel, operands: Sequence[jax.Array], dtype: np.dtype, target: Target
) -> jax.Array:
    """In float64, where every backend is exact; the CPU is so in float32 too.

    Without float64, the platform's result is replaced by one from integer arithmetic.

    Rounding a quotient or root twice is harmless when the wide format has 2p + 2 bits (Figueroa,
    "When is double rounding innocuous?", 1995).
    """
    is_plain = is_rounded_once(kernel)
    stays_narrow = is_plain and target.is_cpu and all(x.dtype == FLOAT32 for x in operands)
    word = FLOAT32 if stays_narrow else target.word
    words = [pin(x.astype(word) if x.dtype.kind in "iu" else x).astype(word) for x in operands]
    is_nan = words[0] != words[0]
    if is_plain and len(words) == 2:
        # A divisor that depends on each element is neither a constant nor a scalar to invert.
        words[1] = jnp.where(is_nan, words[0], words[1])
    result = kernel(*words)
    if is_plain and not target.has_float64:
        result = (_exact_quotient if len(words) == 2 else _exact_root)(result, *words)
    if is_plain:  # the CPU ends a fusion at a quotient with two users, as a pin is
        result = jnp.where(is_nan, words[0], result)
    return cast(pin(result), dtype)


def _exact_quotient(rough: jax.Array, a: jax.Array, d: jax.Array) -> jax.Array:
    """Float32 `a / d` by long division. `rough` serves unless all three numbers are normal."""
    x, y = fields_of(a, _UINT32), fields_of(d, _UINT32)
    is_less = x.significand < y.significand
    rest = jnp.where(is_less, 2 * x.significand, x.significand) - y.significand
    fraction = jnp.zeros_like(rest)
    for bits in (8, 8, 7):
        digit = lax.div(rest << bits, y.significand)
        fraction, rest = (fraction << bits) + digit, (rest << bits) - digit * y.significand
    fraction += (2 * rest > y.significand).astype(_UINT32)  # a quotient is never a tie
    field = x.exponent - y.exponent - is_less.astype(np.int32) + 127
    size = lax.bitcast_convert_type((field.astype(_UINT32) << 23) + fraction, FLOAT32)
    is_normal = _is_normal(a) & _is_normal(d) & (field > 0) & (field < 255)
    return jnp.where(is_normal, jnp.where(x.negative ^ y.negative, -size, size), rough)


def _exact_root(rough: jax.Array, x: jax.Array) -> jax.Array:
    """The float32 root of normal `x`, by a Newton step in integers from `rough`, within 16 ulp."""
    square, guess = fields_of(x, _UINT32), fields_of(rough, _UINT32)
    exponent = (square.exponent - 23) >> 1  # of the root's last bit
    # Squares have 48 bits, but their difference is small, so the low 32 give it.
    low = square.significand.astype(np.int32) << (square.exponent - 2 * exponent)
    root = (guess.significand.astype(np.int32) << (guess.exponent - exponent + 1)) >> 1
    root += (low - root * root + root) // (2 * root)
    root -= (low - root * root <= -root).astype(np.int32)  # Newton's method overshoots
    exact = lax.bitcast_convert_type(((exponent + 149) << 23) + root, FLOAT32)
    return jnp.where(_is_normal(x) & ~square.negative, exact, rough)


def _is_normal(x: jax.Array) -> jax.Array:
    field = (to_bits(x) >> 23) & 255
    return (field > 0) & (field < 255)
