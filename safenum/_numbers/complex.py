"""Complex numbers whose parts are real numbers of any kind."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax

from safenum._numbers.pair import Pair, moved


class Complex(NamedTuple):
    real: Any
    imag: Any

    def times(
        self,
        other: Complex,
        multiply: Callable[[Any, Any], Any] = operator.mul,
        add: Callable[[Any, Any], Any] = operator.add,
    ) -> Complex:
        (a, b), (c, d) = self, other
        return Complex(add(multiply(a, c), -multiply(b, d)), add(multiply(a, d), multiply(b, c)))


def real_parts(x: Any) -> list[Any]:
    """A real array alone, or both parts of a complex one."""
    return [x.real, x.imag] if x.dtype.kind == "c" else [x]


def parts(x: Any) -> Complex:
    """A real array or pair gets an imaginary part of 0."""
    if isinstance(x, Complex):
        return x
    return Complex(x, Pair(jnp.zeros_like(x.hi)) if isinstance(x, Pair) else jnp.zeros_like(x))


def by_parts(fun: Callable[[Any], Any], x: Any) -> Any:
    """Apply a real function to an array or pair, or to its real and imaginary parts."""
    if x.dtype.kind != "c":
        return fun(x)
    return moved(lax.complex, fun(moved(lax.real, x)), fun(moved(lax.imag, x)))


def scaled(z: Any, x: Any) -> Any:
    """A real or complex array times a real one. A complex product would make NaN of an Inf."""
    return by_parts(lambda part: part * x, z)


def on_parts(fun: Callable[..., Any], *numbers: Any) -> Any:
    """Apply a real function to real numbers, or to the real and then the imaginary parts."""
    if isinstance(numbers[0], Complex):
        return Complex(*map(fun, *numbers))
    return fun(*numbers)
