"""The few steps of a formula that work on the words of its numbers.

In a program for pairs each is a primitive. Anywhere else it is its plain form.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad

from safenum._arithmetic.formulas.marks import in_one_word
from safenum._arithmetic.pairs.values import each
from safenum._guards.pin import pin, to_bits, ungrouped
from safenum._numbers.pair import Overlap, Pair, where, words_of
from safenum._numbers.products import split
from safenum._numbers.scaling import power_of_two
from safenum._numbers.tables import for_pairs, is_for_pairs, precise

STEPS: dict[str, Callable[..., Any]] = {}  # the rules for pairs


def step(
    name: str,
    on_pairs: Callable[..., Any],
    plainly: Any = None,
    gives_integer: bool = False,
    slope: Any = None,
) -> Callable[..., Any]:
    """The step as a function for formulas. Each result has the first operand's shape and type, but
    an integer that comes first is an int32. By default the plain form rounds the results of pairs.
    `slope` is the derivative of a step from one number to one.
    """
    primitive = Primitive(f"safenum_{name}")
    primitive.multiple_results = True
    STEPS[primitive.name] = on_pairs

    def types(x: Any, *_: Any, **__: Any) -> list[Any]:
        dtypes = [np.dtype(np.int32)] * gives_integer + [x.dtype]
        return [x.update(dtype=dtype, weak_type=False) for dtype in dtypes]

    def bind(*operands: Array, **params: Any) -> Any:
        if not is_for_pairs():
            return (plainly or partial(_by_pairs, on_pairs))(*operands, **params)
        results = primitive.bind(*operands, **params)
        return results if gives_integer else results[0]

    def tangent(xs: Any, changes: Any, **params: Any) -> Any:
        with for_pairs():
            return primitive.bind(*xs, **params), [changes[0] * slope(*xs, **params)]

    primitive.def_abstract_eval(types)
    if slope:
        ad.primitive_jvps[primitive] = tangent
    return bind


def _by_pairs(on_pairs: Callable[..., Any], x: Array, *others: Array) -> Any:
    return each(lambda y: y.normalised().hi, on_pairs(Pair(x), *others))


def times(x: Array, number: Any) -> Array:
    """For an mpmath number, to twice the precision of a program's constants."""
    return x * constant(number, x)


def constant(number: Any, like: Array) -> Array:
    hi, lo = words_of(number, like.dtype, 2)
    return jnp.asarray(hi) + lo


def leading(x: Array) -> Array:
    """`x` rounded to one word."""
    return in_one_word(lambda x: x * 1, x)  # an older `jit` would hand back its operand


def nearest_whole(x: Array) -> Array:
    """Judged by the high word."""
    return in_one_word(jnp.rint, x)


# Powers of two

_EXTRA_EXPONENT_BITS = 7  # for numbers with an exponent of their own


def less_multiple(x: Pair, period: Any, bits: int = 0) -> tuple[Array, Pair]:
    """n and x - n period, with that in three words (Cody and Waite, 1980).

    If n has at most `bits` bits, the first word is made so short that its product is exact.
    """
    n = jnp.rint(x.hi * float(1 / period))
    first = _without_bits(period, x.dtype, bits)
    second, third = words_of(period - float(first), x.dtype, 2)
    product = Pair(n * first) if bits else Pair(n) * Pair(first)
    rest = Pair(x.hi - product.hi)  # which is exact
    for term in (x.lo, None if bits else -product.lo):
        rest = rest if term is None else rest + Pair(term)
    return n.astype(np.int32 if bits else n.dtype), rest - Pair(n) * Pair(second, third)


def _without_bits(number: Any, word: np.dtype, bits: int) -> Any:
    return split(np.array(float(number), word), bits)[0] if bits else word.type(float(number))


def _less_doublings(x: Pair) -> tuple[Array, Pair]:
    info, x = jnp.finfo(x.dtype), x.plain().normalised()
    most = info.maxexp << _EXTRA_EXPONENT_BITS
    lo = None if x.lo is None else jnp.where(abs(x.hi) > most, 0, x.lo)
    bits = info.nexp + 1 + _EXTRA_EXPONENT_BITS
    n, r = less_multiple(Pair(jnp.clip(x.hi, -most, most), lo), precise().ln2, bits)
    return n, r.normalised()


def _less_doublings_plainly(x: Array) -> tuple[Array, Array]:
    info, ln2 = jnp.finfo(x.dtype), precise().ln2
    x, first = jnp.clip(x, -info.maxexp, info.maxexp), _without_bits(ln2, x.dtype, info.nexp + 1)
    n = jnp.rint(x * float(1 / ln2))
    return n.astype(np.int32), (x - n * first) - n * float(ln2 - float(first))


def _times_two_to(x: Pair, n: Array) -> Pair:
    """A subnormal low word is dropped. A GPU rounds it, perhaps to a tie that is not there."""
    info = jnp.finfo(x.dtype)
    y = x.normalised().scaled(jnp.clip(n, 4 - 2 * info.maxexp, 2 * info.maxexp - 4))
    return y if y.lo is None else Pair(y.hi, jnp.where(abs(y.lo) < info.tiny, 0, y.lo), y.overlap)


def with_exponent(x: Pair, n: Array) -> Pair:
    """`times_two_to`, for an arithmetic with more range than its words have."""
    is_beyond = abs(n) > jnp.finfo(x.dtype).maxexp << _EXTRA_EXPONENT_BITS
    limit = Pair(jnp.where(n > 0, np.inf, 0).astype(x.dtype))
    return where(is_beyond, limit, x).times_two_to(n.astype(x.dtype))


def _near_one(x: Pair) -> tuple[Array, Pair]:
    info, x = jnp.finfo(x.dtype), x.rescaled().normalised()
    pattern = to_bits(abs(x.hi)).view(f"int{info.bits}")
    k = (pattern - x.dtype.type(math.sqrt(0.5)).view(pattern.dtype)) >> info.nmant
    k = jnp.clip(k.astype(np.int32), -info.bits, 2)
    down = power_of_two(-k, x.dtype)
    return k + x.exponent.astype(np.int32), x.words().map(lambda word: word * down)


def _over(x: Pair, y: Pair) -> Pair:
    """At a division the CPU's compiler would end its fusion, and repeat all the work before it.

    The reciprocal starts from the bits of y, within 1/8, and each Newton step doubles its own.
    """
    info, x, y = jnp.finfo(y.dtype), x.as_a_factor(), y.normalised()
    bits = to_bits(y.hi)
    twice_one = bits.dtype.type(2 * (info.maxexp - 1) << info.nmant)
    inverse = lax.bitcast_convert_type(twice_one - bits, y.dtype)
    for _ in range(math.ceil(math.log2((info.nmant + 1) / 3))):
        inverse += inverse * (1 - y.hi * inverse)
    back = Pair(hi := pin(x.hi * inverse)) * y
    rest = ungrouped(x.hi - back.hi) - back.lo
    return Pair(hi, (rest if x.lo is None else rest + x.lo) * inverse, Overlap.SLIGHT)


# n and x - n log 2, or else two such that the power of 2 is far out of range.
less_doublings = step("less_doublings", _less_doublings, _less_doublings_plainly, True)
# x 2^n, for x near 1.
times_two_to = step("times_two_to", _times_two_to)
# k and m, for x = 2^k m with |m| between the roots of 1/2 and 2. A special x is m itself.
near_one = step("near_one", _near_one, gives_integer=True)
# The quotient by a positive number in the middle of the range.
over = step("over", _over, lax.div)
