"""The rules for pairs that are cheap: arithmetic, comparisons, casts and moves."""

from __future__ import annotations

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn, Literal

from safenum._arithmetic.pairs.operations import LAZY
from safenum._arithmetic.pairs.values import Number, each, is_number, lifted, linear
from safenum._compat.compiler import relaid
from safenum._compat.jaxprs import avals_of, bind_again
from safenum._guards.pin import to_bits
from safenum._numbers.complex import Complex, parts
from safenum._numbers.pair import Overlap, Pair, compare, moved, where
from safenum._numbers.scaling import power_of_two
from safenum._tracing.arithmetic import Rule
from safenum._tracing.dtypes import FLOAT32, with_parts


@linear
def move(equation: JaxprEqn, *operands: Any) -> list[Any]:
    """The operation on each word. Integers are among every set of operands."""
    numbers, params = list(filter(is_number, operands)), equation.params
    fills = iter([params.get("fill_value"), 0, 0])  # for the high words, and then the others

    def bind(*words: jax.Array) -> list[jax.Array]:
        remaining, changes = (
            iter(words),
            {"fill_value": next(fills)} if "fill_value" in params else {},
        )
        arrays = [next(remaining) if is_number(x) else x for x in operands]
        return bind_again(equation, arrays, **changes)

    ys = moved(bind, *numbers)
    is_unit = equation.primitive.name == "broadcast_in_dim" and numbers[0].is_unit
    avals = zip(avals_of(equation.invars), operands, strict=True)
    paired = {aval.dtype for aval, x in avals if is_number(x)}
    return [
        Pair(hi, ys.lo and ys.lo[i], ys.overlap, ys.exponent and ys.exponent[i], is_unit)
        if aval.dtype in paired
        else hi
        for i, (hi, aval) in enumerate(zip(ys.hi, avals_of(equation.outvars), strict=True))
    ]


def sets_elements(equation: JaxprEqn) -> bool:
    """Whether it is a scatter that combines nothing."""
    updates: Any = equation.invars[-1].aval if "update_jaxpr" in equation.params else None
    return updates is not None and (not equation.params["update_jaxpr"] or 0 in updates.shape)


def _complex(_: JaxprEqn, x: Pair, y: Pair) -> Complex:
    widen = functools.partial(jnp.broadcast_to, shape=jnp.broadcast_shapes(x.shape, y.shape))
    return Complex(*(z if x.shape == y.shape else moved(widen, z) for z in (x, y)))


def by_power_of_two(equation: JaxprEqn, *factors: Any) -> Pair | None:
    """A product with a literal one is exact. Before a tiny one, the low word is made small."""
    for atom, factor, x in zip(equation.invars, factors, factors[::-1], strict=True):
        value = atom.val if isinstance(atom, Literal) and isinstance(x, Pair) else 0
        if not np.ndim(value) and abs(math.frexp(value)[0]) == 0.5:
            x = x.normalised() if abs(value) < 2.0**-8 else x
            return x.map(functools.partial(lax.mul, factor.hi)).unchecked()
    return None


def _comparison(equation: JaxprEqn, x: Any, y: Any) -> jax.Array:
    test = functools.partial(compare, equation.primitive.bind)
    if not isinstance(x, Complex):
        return test(x, y)
    return jnp.where(compare(lax.eq, x.real, y.real), test(x.imag, y.imag), test(x.real, y.real))


def _extreme(of_words: Any, test: Any, x: Pair, y: Pair) -> Pair:
    x, y = x.normalised(), y.normalised()
    if x.exponent is not None or y.exponent is not None:
        return where(compare(test, x, y) | (x.hi != x.hi), x, y)
    return Pair(of_words(x.hi, y.hi), where(compare(test, x, y), x, y).lo)


_larger = functools.partial(_extreme, lax.max, lax.gt)
_smaller = functools.partial(_extreme, lax.min, lax.lt)


def convert(word: np.dtype, wide: np.dtype, equation: JaxprEqn, x: Any) -> Any:
    x, dtype = lifted(x, word), np.dtype(equation.params["new_dtype"])
    if not jnp.issubdtype(dtype, jnp.inexact) or dtype != with_parts(dtype, wide):
        return rounded(x, dtype)
    x = parts(x) if dtype.kind == "c" else x.real if isinstance(x, Complex) else x
    again = functools.partial(bind_again, equation, new_dtype=word)
    is_placed = equation.params.get("sharding") is not None
    return each(functools.partial(moved, lambda w: again([w])[0]), x) if is_placed else x


def rounded(x: Number, dtype: np.dtype, nearest: Any = Pair.rounded) -> jax.Array:
    """A cast to a type of one word."""
    real, imag = parts(x)
    if dtype.kind == "b":
        return (real.normalised().hi != 0) | (imag.normalised().hi != 0)
    if dtype.kind == "c":
        return lax.complex(*(nearest(part, jnp.finfo(dtype).dtype) for part in (real, imag)))
    return (nearest if jnp.issubdtype(dtype, jnp.inexact) else _to_integer)(real, dtype)


def _to_integer(x: Pair, dtype: np.dtype) -> jax.Array:
    """Towards zero, and no further than the type's limits."""
    x = x.plain().normalised()
    if x.lo is None:
        return x.hi.astype(dtype)
    x, info = where(x.hi < 0, -(-x).floor(), x.floor()).normalised(), jnp.iinfo(dtype)
    least, beyond = float(info.min), float(info.max + 1)
    rest = jnp.where((least <= x.hi) & (x.hi < beyond), x.lo, 0)
    rest = jnp.where(x.hi == least, jnp.maximum(rest, 0), rest)
    rest = jnp.where(x.hi == beyond, jnp.minimum(x.lo + 1, 0), rest)
    return x.hi.astype(dtype) + rest.astype(f"int{max(info.bits, 32)}").astype(dtype)


def bitcast(word: np.dtype, wide: np.dtype, equation: JaxprEqn, x: Any) -> Any:
    """The bits are those of the nearest double. Float32 words have their own exponents' range."""
    dtype = equation.params["new_dtype"]
    if is_number(x) and dtype == wide:
        return x
    x = each(Pair.plain, x)
    if word == wide:
        y = lax.bitcast_convert_type(relaid(x.normalised().hi if is_number(x) else x), dtype)
        return y if is_number(x) else Pair(y)
    if is_number(x):
        return lax.bitcast_convert_type(_bits_of_double(x.normalised()), dtype)
    return _of_bits(lax.bitcast_convert_type(relaid(x), np.int64))


def _bits_of_double(x: Pair) -> jax.Array:
    bits = to_bits(x.hi).astype(np.int64)
    field, size = bits >> 23 & 255, abs(x)
    bias = jnp.where(field == 255, 2047 - 255, 1023 - 127)
    pattern = jnp.where(field == 0, 0, ((bits & 2**31 - 1) << 29) + (bias << 52))
    is_in_binade_below = (size.low < 0) & (bits & 2**23 - 1 == 0)
    units = Pair(size.low).scaled((127 + 52 - field + is_in_binade_below).astype(np.int32))
    return (pattern + jnp.rint(units.hi).astype(np.int64)) | bits >> 31 << 63


def _of_bits(bits: jax.Array) -> Pair:
    exponent, fraction = (bits >> 52 & 2047).astype(np.int32) - 1023, bits & 2**52 - 1
    head, tail = (fraction >> 29) + 2**23, fraction & 2**29 - 1
    x = Pair(head.astype(FLOAT32) * 2.0**-23, tail.astype(FLOAT32) * 2.0**-52, Overlap.ANY)
    scale = power_of_two(jnp.clip(exponent, -127, 128), FLOAT32)  # from 0 to Inf
    x = where((exponent == 1024) & (fraction != 0), np.nan, x.map(lambda word: word * scale))
    return where(bits < 0, -x, x)


_MOVES = """
    all_gather all_gather_invariant all_to_all broadcast_in_dim concatenate copy device_put
    dynamic_slice dynamic_update_slice gather layout_constraint mesh_cast name optimization_barrier
    pad pbroadcast ppermute preduced pvary reduced_vary_cast relayout reshape reshard rev
    sharding_constraint slice split squeeze stack stage stop_gradient tile transpose unstack
    with_memory_space_constraint xla_metadata_value
"""
MOVES = frozenset(_MOVES.split())
COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge", "eq_to", "lt_to", "le_to")

# These leave the high word as it is, and XLA can repeat them at no cost.
FREE_RULES: dict[str, Rule] = {
    "neg": linear(lambda _, x: -x),
    "real": lambda _, z: z.real,
    "imag": lambda _, z: z.imag,
    "conj": lambda _, z: Complex(parts(z).real, -parts(z).imag),
    "complex": _complex,
}

ELEMENTWISE_RULES: dict[str, Rule] = {
    **FREE_RULES,
    **dict.fromkeys(COMPARISONS, _comparison),
    **LAZY.rules(),
    "select_n": move,
    "abs": lambda _, x: abs(x),
    "sign": lambda _, x: Pair(lax.sign(x.normalised().hi)),
    "max": lambda _, x, y: _larger(x, y),
    "min": lambda _, x, y: _smaller(x, y),
    "clamp": lambda _, low, x, high: _smaller(_larger(x, low), high),
    "floor": lambda _, x: x.floor(),
    "ceil": lambda _, x: -(-x).floor(),
    "is_finite": lambda _, x: lax.is_finite(x.hi),
}
