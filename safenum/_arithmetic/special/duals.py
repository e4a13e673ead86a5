"""Dual numbers: values with their slopes in each argument that is differentiated.

JAX's forward mode would run a loop once for each argument, or else multiply an infinite slope by
another argument's tangent of 0. Here all slopes share one pass, and those that are 0 are absent.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from safenum._arithmetic.functions.fits import Fit


@functools.partial(
    jax.tree_util.register_dataclass, data_fields=["value", "slopes"], meta_fields=[]
)
@dataclass(frozen=True, eq=False)
class Dual:
    """The other operand of an operator may be an array or a Python number."""

    value: Array
    slopes: dict[int, Array] = field(default_factory=dict)  # by the argument's position

    __array_ufunc__ = None  # or a NumPy scalar would take the operation over

    def __add__(self, other: Any) -> Dual:
        return chain(self.value + value_of(other), (self, None), (other, None))

    def __neg__(self) -> Dual:
        return jax.tree.map(operator.neg, self)

    def __sub__(self, other: Any) -> Dual:
        return self + -other

    def __rsub__(self, other: Any) -> Dual:
        return -self + other

    def __mul__(self, other: Any) -> Dual:
        return chain(self.value * (y := value_of(other)), (self, y), (other, self.value))

    def __truediv__(self, other: Any) -> Dual:
        return _quotient(self, other)

    def __rtruediv__(self, other: Any) -> Dual:
        return _quotient(other, self)

    def __abs__(self) -> Dual:
        return where(self.value < 0, -self, self)

    def __getitem__(self, index: int) -> Dual:
        return jax.tree.map(lambda x: x[index], self)

    __radd__, __rmul__ = __add__, __mul__


def value_of(x: Any) -> Any:
    return x.value if isinstance(x, Dual) else x


def _slopes_of(x: Any) -> dict[int, Array]:
    return x.slopes if isinstance(x, Dual) else {}


def chain(value: Any, *terms: tuple[Any, Any], times: Any = operator.mul) -> Dual:
    """A function's value, given each operand with the function's slope in it. None stands for 1.

    A slope that is costly to trace may be a function of no arguments.
    """
    slopes: dict[int, Array] = {}
    for x, factor in (term for term in terms if _slopes_of(term[0])):
        factor = factor() if callable(factor) else factor
        for i, slope in x.slopes.items():
            term = slope if factor is None else times(slope, factor)
            slopes[i] = slopes[i] + term if i in slopes else term
    return Dual(value, slopes)


def _quotient(x: Any, y: Any) -> Dual:
    z = value_of(x) / value_of(y)
    return over(chain(z, (x, None), (y, lambda: -z)), value_of(y))


def over(x: Dual, size: Any) -> Dual:
    """With its slopes divided by `size`. Given its own value, they are those of its logarithm."""
    return Dual(x.value, {i: slope / size for i, slope in x.slopes.items()})


def strictly(a: Array, b: Array) -> Array:
    """The product in which 0 beats Inf and NaN. Its slope at a 0 is still the other factor."""
    return jnp.where((b == 0) & ~jnp.isfinite(a), 0, a) * jnp.where(
        (a == 0) & ~jnp.isfinite(b), 0, b
    )


def alike(like: Any, x: Any) -> Any:
    """Numbers as duals with the shape of those in `like`, and all the slopes that those have."""
    duals = jax.tree.leaves(like, is_dual)
    zero = jnp.zeros_like(value_of(duals[0]))
    positions = sorted({i for dual in duals for i in _slopes_of(dual)})

    def filled(x: Any) -> Dual:
        whole = Dual(value_of(x), dict.fromkeys(positions, zero) | _slopes_of(x))
        return jax.tree.map(lambda y: y if jnp.shape(y) == zero.shape else zero + y, whole)

    return jax.tree.map(filled, x, is_leaf=is_dual)


def fixed(tree: Any) -> Any:
    """Without its slopes."""
    return jax.tree.map(lambda x: Dual(value_of(x)), tree, is_leaf=is_dual)


def is_dual(x: Any) -> bool:
    return isinstance(x, Dual)


def where(test: Any, x: Any, y: Any) -> Dual:
    first, second = _slopes_of(x), _slopes_of(y)
    slopes = {i: jnp.where(test, first.get(i, 0), second.get(i, 0)) for i in first | second}
    return Dual(jnp.where(test, value_of(x), value_of(y)), slopes)


def select(*choices: Any) -> Dual:
    """From `(test, number), ..., default`, the first number whose test holds."""
    return functools.reduce(lambda y, choice: where(choice[0], choice[1], y), reversed(choices))


def stack(*xs: Dual) -> Dual:
    """So that one copy of a formula serves them all."""
    return jax.tree.map(lambda *words: jnp.stack(words), *alike(xs, xs))


def _function(fun: Callable[..., Array], slope: Callable[..., Array]) -> Callable[[Dual], Dual]:
    return lambda x: chain(y := fun(x.value), (x, lambda: slope(x.value, y)))


exp = _function(jnp.exp, lambda x, y: y)
expm1 = _function(jnp.expm1, lambda x, y: jnp.exp(x))
log1p = _function(jnp.log1p, lambda x, y: 1 / (1 + x))


def log(x: Dual) -> Dual:
    return Dual(jnp.log(x.value), over(x, x.value).slopes)


def fitted(fit: Fit, x: Dual, bits: int) -> Dual:
    return chain(fit(x.value, bits), (x, lambda: fit.derivative(x.value, bits)))
