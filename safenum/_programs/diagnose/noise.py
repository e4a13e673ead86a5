"""Checking the shadow: if noise of the size of its own roundings moves a result, it does not hold.

That is the idea of Monte Carlo arithmetic (Parker, 1997). The noise is a hash of the operation and
its operands, so two results get the same only where they must round alike, as sin(x) and sin(-x)
do. An operation that is exact gets none, so counts stay whole.
"""

from __future__ import annotations

import functools
import operator
import zlib
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn

from safenum._arithmetic.sums.groups import scatter_names
from safenum._compat.compiler import relaid
from safenum._compat.jaxprs import bind_again
from safenum._guards.pin import sign_bit, to_bits
from safenum._programs.diagnose.sites import (
    ADDITIONS,
    PRODUCTS,
    STEPS,
    SUMS,
    has_shadow,
    is_elementwise,
    only_moves,
)

if TYPE_CHECKING:
    from safenum._programs.diagnose.shadow import Shadow

_SIZE = {False: 2.0**-51, True: 2.0**-100}  # in one word, and in pairs
_TINY, _HUGE = 2.0**-1012, 2.0**1012  # what stands in for an underflow and an overflow
_EXTREME = 2.0**450  # the product of two numbers beyond it may be near the end of the range
_HUGE_ANGLE = 2.0**49
_WEIGHTS = 2**16  # elements, from which the larger factor of a product gets no noise of its own
FOR_SUBNORMALS = -1  # as a shake, it changes only those
_ODD = np.uint64(0x9E3779B97F4A7C15)  # the golden ratio, as in Knuth's multiplicative hashing

_NEVER_ROUND = {*STEPS, "abs", "neg", "max", "min", "clamp", "real", "imag", "conj", "complex"}
_NEVER_ROUND |= {"convert_element_type", "reduce_precision", "iota", "sort", "top_k", "cummax"}
_NEVER_ROUND |= {"cummin", "reduce_max", "reduce_min", "reduce_window_max", "reduce_window_min"}
_NEVER_ROUND |= {*scatter_names("max", "min"), "pmax", "pmin"}
# A result of theirs that has few bits is exact. That of `cos` or `exp` may be a rounded 1.
_ALGEBRAIC = (*ADDITIONS, "mul", "div", "rem", "sqrt", "rsqrt", "square", "integer_pow")
_ODD_OR_EVEN = {*_ALGEBRAIC, "sin", "cos", "tan", "sinh", "cosh", "tanh", "asin", "atan", "asinh"}
_ODD_OR_EVEN |= {"atanh", "cbrt", "erf", "erf_inv", "bessel_i0e", "bessel_i1e"}


class Noise(NamedTuple):
    """Its fields are operands of a run, so that one compiled program serves for all."""

    scale: Any  # a double, in units of the shadow's roundings. It is 0 for no noise
    salt: Any  # a uint64

    def factor(self, key: Any) -> jax.Array:
        """A number between 1 and 2 in size for each key."""
        fraction = _mixed(key + self.salt).astype(np.int64) * 2.0**-63
        return fraction + jnp.sign(fraction)

    def on_input(self, narrow: jax.Array, shake: Any) -> jax.Array:
        """The change of an input: as by its own rounding, if `shake` is 1 and it looks rounded.

        A subnormal may be read as 0 by the shadow too. It gets the least normal number as noise.
        """
        info, x = jnp.finfo(narrow.dtype), narrow.astype(jnp.promote_types(narrow.dtype, "f8"))
        has_low_bits = to_bits(abs(x)) << (12 + info.nmant // 2) != 0
        is_rounded = has_low_bits & jnp.isfinite(x) & (x != jnp.round(x))
        size = (0.15 * float(info.eps) * (shake > 0)) * self.factor(_key(abs(x)))
        is_lost = (x == 0) & (to_bits(narrow.real) % 2**info.nmant != 0)
        least = max(float(info.tiny), _TINY) * ((self.scale != 0) | (shake == FOR_SUBNORMALS))
        return jnp.where(is_lost, least, jnp.where(is_rounded, x * size, 0))


QUIET = Noise(np.float64(0), np.uint64(1))
# The last is loud, since noise of a few units is often the same for two results by chance.
NOISES = [Noise(np.float64(k), np.uint64(salt)) for k, salt in ((1, 1), (-1, 1), (2**10, 2**40))]


def can_round(equation: JaxprEqn) -> bool:
    return equation.primitive.name not in _NEVER_ROUND and not only_moves(equation)


def rounds_inside(equation: JaxprEqn) -> bool:
    """Whether its terms may cancel, as in a sum, a factorisation or a complex product."""
    name, aval = equation.primitive.name, equation.outvars[0].aval if equation.outvars else None
    is_a_product = name in _ALGEBRAIC and name not in ADDITIONS and jnp.iscomplexobj(aval)
    return is_a_product or not is_elementwise(equation)


def noisy_operands(
    shadow: Shadow, equation: JaxprEqn, noise: Noise, operands: list[Any]
) -> list[Any]:
    """The roundings inside such an operation amount to changes of its operands."""

    def change(noise: Noise, x: jax.Array, floats: list[jax.Array]) -> jax.Array:
        # By place, or the noise would cancel where the terms do.
        places = jnp.arange(x.size, dtype=np.uint64).reshape(x.shape) * _ODD + _salt(equation)
        size = noise.scale * _SIZE[shadow.in_pairs]

        def of_part(x: jax.Array, salt: int) -> jax.Array:
            is_exact = _fits_float32(x) if is_elementwise(equation) else is_a_count
            factor = noise.factor(_key(abs(x)) + places + salt)
            return jnp.where(jnp.isfinite(x) & ~is_exact, x * (size * factor), 0)

        is_a_count = _is_a_count(equation, floats)
        return _by_parts(of_part, x)

    floats = list(filter(has_shadow, operands))
    return [
        _plus(x, shadow.plain(change, noise, x, floats))
        if has_shadow(x) and not _holds_weights(equation, x, floats)
        else x
        for x in operands
    ]


def noisy_result(
    shadow: Shadow, equation: JaxprEqn, noise: Noise, floats: list[Any], y: jax.Array
) -> jax.Array:
    name, is_exact, lows = equation.primitive.name, jnp.array(False), []
    if name in _ALGEBRAIC:
        is_exact = y == shadow.high_and_low(y)[0] if shadow.in_pairs else _fits_float32(y)
    elif shadow.in_pairs and is_elementwise(equation):
        lows = [shadow.high_and_low(x)[1] for x in floats]
    if name in ADDITIONS:  # unless a part of a term has vanished in it
        floats = [floats[0], -floats[1] if name == "sub" else floats[1]]
        is_exact &= (y - floats[0] == floats[1]) & (y - floats[1] == floats[0])
    if name in ("mul", "div") and floats:  # by 1 or -1
        is_exact |= (y == floats[0]) | (y == -floats[0])
    how = partial(_change, equation, _SIZE[shadow.in_pairs])
    change, overflows = shadow.plain(how, noise, y, floats, lows, is_exact)
    if shadow.in_pairs and name in ("sin", "cos", "tan"):  # they drop the low word of a huge angle
        change += jnp.where(abs(floats[0]) > _HUGE_ANGLE, jnp.sign(noise.scale) * lows[0], 0)
    return jnp.where(overflows, change, _plus(y, change))


def _change(
    equation: JaxprEqn, size: float, noise: Noise, y: Any, arrays: Any, lows: Any, is_exact: Any
) -> tuple[jax.Array, jax.Array]:
    """What to add to a result, and whether that takes its place."""
    name = equation.primitive.name
    if is_elementwise(equation):
        key = _key_of_operands(name, arrays or [y]) + sum(_key(abs(low)) for low in lows)
        is_rounded = _all([_is_ordinary(x) for x in arrays]) & ~is_exact
        special = [] if name == "div" else [abs(x) != 1 for x in arrays]  # log(1) is 0
        may_leave_range = _all([*map(_is_ordinary, arrays), *special])
    else:
        is_rounded = ~_is_a_count(equation, arrays)
        arrays = [x for x in arrays if not _holds_weights(equation, x, arrays)]
        key = _key(abs(y)) + sum(map(_digest, arrays))
        may_leave_range = is_rounded & _may_leave_range(equation, arrays)
    key += _salt(equation)

    def of_part(y: jax.Array, salt: int) -> jax.Array:
        factor = noise.scale * size * noise.factor(key + salt)
        return jnp.where(is_rounded & jnp.isfinite(y), y * factor, 0)

    change, may_leave_range = _by_parts(of_part, y), may_leave_range & (noise.scale != 0)
    overflows = may_leave_range & jnp.isinf(y)
    is_low = may_leave_range & (abs(y) < _EXTREME**-2)
    if name in (*ADDITIONS, "rem"):
        is_low &= y != 0
    edge = jnp.where(overflows, _HUGE, _TINY) * noise.factor(key)
    edge = _by_parts(lambda part, _: jnp.copysign(edge, relaid(part)), y)
    return jnp.where(overflows | is_low, change + edge, change), overflows


def _may_leave_range(equation: JaxprEqn, arrays: list[jax.Array]) -> Any:
    """Whether a result of 0 or Inf may be an underflow or an overflow, and not come from a zero."""
    if equation.primitive.name in ("reduce_prod", "cumprod"):
        return bind_again(equation, [_is_ordinary(arrays[0]).astype(arrays[0].dtype)])[0] != 0
    extremes = ((abs(x) > _EXTREME) | ((abs(x) < 1 / _EXTREME) & (x != 0)) for x in arrays)
    is_extreme = functools.reduce(operator.or_, (x.any() for x in extremes), np.False_)
    return _all([(jnp.isfinite(x) & ((x != 0) | is_extreme)).all() for x in arrays])


def _mixed(bits: Any) -> Any:
    return (bits ^ (bits >> 32)) * _ODD


def _key(x: jax.Array) -> jax.Array:
    """A hash of each element. A complex number shares it with its conjugate."""
    bits = _mixed(to_bits(x.real.astype(np.float64)))
    return _mixed(bits + _key(abs(x.imag))) if x.dtype.kind == "c" else bits


def _key_of_operands(name: str, arrays: list[jax.Array]) -> Any:
    is_blind = name in _ODD_OR_EVEN and not any(map(jnp.iscomplexobj, arrays))
    keys = [_key(abs(x) if is_blind else x) for x in arrays]
    if name in ADDITIONS and is_blind:
        keys.append((sign_bit(arrays[0]) != sign_bit(arrays[1])).astype(np.uint64) << 40)
    if name in (*ADDITIONS, "mul"):
        return sum(keys)
    return functools.reduce(lambda first, second: _mixed(first) + second, keys)


def _digest(x: jax.Array) -> jax.Array:
    """One hash of a whole array, which it shares with its negative."""
    keys = _key(abs(x)).astype(np.int64)
    return abs(jnp.where(x.real < 0, -keys, keys).sum()).astype(np.uint64)


def _salt(equation: JaxprEqn) -> np.uint64:
    name = equation.primitive.name
    return np.uint64(0 if name in ADDITIONS else zlib.crc32(name.encode()))


def _by_parts(fun: Callable[[jax.Array, int], jax.Array], x: jax.Array) -> jax.Array:
    """`fun` also gets a salt, which is another for an imaginary part."""
    return lax.complex(fun(x.real, 0), fun(x.imag, 2**30)) if x.dtype.kind == "c" else fun(x, 0)


def _plus(x: jax.Array, change: jax.Array) -> jax.Array:
    return jnp.where(change == 0, x, x + change)  # which keeps the sign of a zero


def _holds_weights(equation: JaxprEqn, x: jax.Array, floats: list[jax.Array]) -> bool:
    """Noise on the smaller factor reaches every term of a product, and costs far less."""
    is_larger = any(x.size > other.size for other in floats)
    return equation.primitive.name in PRODUCTS and is_larger and x.size >= _WEIGHTS


def _is_a_count(equation: JaxprEqn, arrays: list[jax.Array]) -> Any:
    """Whether it adds or multiplies only small whole numbers."""
    if equation.primitive.name not in (*SUMS, "reduce_prod", "cumprod"):
        return np.False_
    largest = 2**20 if equation.primitive.name in SUMS else 1

    def is_whole(x: jax.Array) -> jax.Array:
        return ((x == jnp.round(x)) & (abs(x) <= largest)).all()

    found = _all([is_whole(x) for x in arrays if not _holds_weights(equation, x, arrays)])
    for x in (x for x in arrays if _holds_weights(equation, x, arrays)):
        found = lax.cond(found, is_whole, lambda x: is_whole(x[:0]) & False, x)
    return found


def _is_ordinary(x: jax.Array) -> jax.Array:
    return jnp.isfinite(x) & (x != 0)


def _fits_float32(y: jax.Array) -> jax.Array:
    return (to_bits(y.real) | to_bits(y.imag)) << 35 == 0


def _all(tests: list[Any]) -> Any:
    return functools.reduce(operator.and_, tests, np.True_)
