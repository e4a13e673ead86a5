"""The values that this arithmetic computes with. Whatever is no pair stays an array."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn

from safenum._numbers.complex import Complex
from safenum._numbers.pair import Pair
from safenum._tracing.arithmetic import Rule

Number = Pair | Complex


def is_number(x: Any) -> bool:
    return isinstance(x, Number)


def _is_pair(x: Any) -> bool:
    return isinstance(x, Pair)


def is_complex(atom: Any) -> bool:
    return np.iscomplexobj(atom.aval)


def takes_complex(equation: JaxprEqn) -> bool:
    return any(map(is_complex, equation.invars))


def lifted(x: Any, word: np.dtype) -> Any:
    """An array of any numeric type as a number, exactly. A number stays as it is."""
    if is_number(x):
        return x
    if x.dtype.kind == "c":
        return Complex(lifted(lax.real(x), word), lifted(lax.imag(x), word))
    return Pair.exactly(x, word)


def each(fun: Callable[[Pair], Any], x: Any) -> Any:
    """Apply a function to the pairs in a pytree, such as a complex number, and leave its arrays."""
    return jax.tree.map(lambda y: fun(y) if _is_pair(y) else y, x, is_leaf=_is_pair)


def pairs_in(tree: Any) -> list[Pair]:
    return list(filter(_is_pair, jax.tree.leaves(tree, _is_pair)))


def normalised(numbers: Any) -> Any:
    """Of a pytree of numbers and arrays. They lose their exponents."""
    return each(lambda x: x.plain().normalised(), numbers)


def high_words(x: Any) -> Any:
    """The number in one word."""
    x = each(lambda part: part.rounded(part.dtype), x)
    return lax.complex(*x) if isinstance(x, Complex) else x


def linear(rule: Rule) -> Rule:
    """Extend a real-linear rule to complex operands, part by part."""

    def part_by_part(equation: JaxprEqn, *operands: Any) -> Any:
        if not any(isinstance(x, Complex) for x in operands):
            return rule(equation, *operands)
        real, imag = (
            rule(_of_part(equation, i), *(x[i] if isinstance(x, Complex) else x for x in operands))
            for i in (0, 1)
        )
        if not isinstance(real, list):
            return Complex(real, imag)
        results = zip(real, imag, equation.outvars, strict=True)
        return [Complex(x, y) if is_complex(variable) else x for x, y, variable in results]

    return part_by_part


def _of_part(equation: JaxprEqn, i: int) -> JaxprEqn:
    if (fill := equation.params.get("fill_value")) is None:
        return equation
    return equation.replace(params={**equation.params, "fill_value": (fill.real, fill.imag)[i]})
