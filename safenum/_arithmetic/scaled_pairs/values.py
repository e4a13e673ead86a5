"""The values that this arithmetic computes with."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeGuard

import jax
import jax.numpy as jnp
import numpy as np

from safenum._numbers.complex import Complex
from safenum._numbers.pair import Pair
from safenum._numbers.scaled_pair import ScaledPair


@dataclass(frozen=True)
class Deferred:
    """A real product or difference that is not computed yet, since a sum may have a cheaper way."""

    operation: Callable[[ScaledPair, ScaledPair], ScaledPair]
    left: ScaledPair | Deferred
    right: ScaledPair | Deferred


def force(x: Any) -> Any:
    """`x`, with any deferred operation done."""
    if not isinstance(x, Deferred):
        return x
    left = force(x.left)
    return x.operation(left, left if x.right is x.left else force(x.right))


def map_operands(fun: Callable[[ScaledPair], ScaledPair], x: Any) -> Any:
    """The same deferred operations, on other numbers. Those that were one number stay so."""
    done: dict[int, Any] = {}

    def mapped(x: Any) -> Any:
        if id(x) not in done:
            is_number = isinstance(x, ScaledPair)
            done[id(x)] = (
                fun(x) if is_number else Deferred(x.operation, mapped(x.left), mapped(x.right))
            )
        return done[id(x)]

    return mapped(x)


Number = ScaledPair | Complex


Value = Number | Deferred | jax.Array  # integers and booleans stay arrays


def lifted(x: jax.Array, word: np.dtype, exactly: bool = False) -> Number:
    """An array of any numeric type as scaled pairs; `exactly` keeps subnormals."""
    if x.dtype.kind == "c":
        return Complex(*(lifted(part, word, exactly) for part in (x.real, x.imag)))
    if exactly and jnp.issubdtype(x.dtype, jnp.floating) and x.dtype.itemsize > 1:
        return ScaledPair.exactly(x, word)
    return ScaledPair(Pair.exactly(x, word))


def parts(x: Value) -> Complex:
    x = force(x)
    assert is_number(x)
    return x if isinstance(x, Complex) else Complex(x, ScaledPair(Pair(jnp.zeros_like(x.hi))))


def shape_of(x: Value) -> tuple[Any, ...]:
    if isinstance(x, Deferred):
        return jnp.broadcast_shapes(shape_of(x.left), shape_of(x.right))
    return jax.tree.leaves(x)[0].shape


def is_number(x: Value) -> TypeGuard[Number]:
    return isinstance(x, Number)
