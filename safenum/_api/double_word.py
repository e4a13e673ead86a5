"""The public double-word number."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from safenum._api.arguments import array_like
from safenum._api.error_free import promoted, two_sum
from safenum._api.public import errors_of
from safenum._guards.debugging import always_jit
from safenum._guards.pin import sign_bit
from safenum._numbers.double_word import over_the_whole_range
from safenum._numbers.pair import Pair
from safenum._tracing.sealed import sealed

_COMPARISONS = operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne


def _method(operation: Any, reflected: bool = False) -> Callable[[DoubleWord, Operand], DoubleWord]:
    return lambda x, y: _apply(operation, *((y, x) if reflected else (x, y)))


def _comparison(operation: Any) -> Callable[[DoubleWord, Any], Any]:
    def compare(x: DoubleWord, y: Any) -> Any:
        is_operand = isinstance(y, DoubleWord | jax.Array | np.ndarray | np.generic | int | float)
        is_equality = operation in (operator.eq, operator.ne)
        return NotImplemented if is_equality and not is_operand else _apply(operation, x, y)

    return compare


@jax.tree_util.register_pytree_with_keys_class
class DoubleWord:
    """A real array held as `hi + lo`, with twice the precision of its dtype.

    `hi` is the value rounded to that dtype. It is a pytree, so it can be a carry in `lax.scan`.
    The other operand of an operator may be a `DoubleWord` or an array, which is converted as JAX
    converts it. Relative errors, with u the dtype's unit roundoff and while `lo` stays normal:
    3 u^2 for + and -, 7 u^2 for *, 15 u^2 for /, and 25/8 u^2 for `sqrt`, to second order.

    Examples:
        >>> import jax, safenum
        >>> start = safenum.DoubleWord(1.0)
        >>> float(jax.lax.fori_loop(0, 2**20, lambda _, t: t + 2.0**-30, start).hi)
        1.0009765625
    """

    __module__ = "safenum"
    __array_ufunc__ = None  # so that a NumPy array on the left defers to the reflected operator
    __array_priority__ = 1000

    @errors_of("safenum.DoubleWord", exact=True)
    def __init__(self, hi: ArrayLike, lo: ArrayLike = 0) -> None:
        a, b = (jnp.asarray(array_like(x)) for x in (hi, lo))
        a = a * 1.0 if a.weak_type and a.dtype.kind == "i" else a
        self.hi, self.lo = (word.astype(word.dtype) for word in two_sum(*_real(a, b)))

    def tree_flatten_with_keys(self) -> tuple[Any, None]:
        key = jax.tree_util.GetAttrKey
        return ((key("hi"), self.hi), (key("lo"), self.lo)), None

    @classmethod
    def tree_unflatten(cls, _: None, words: Any) -> DoubleWord:
        number = object.__new__(cls)
        number.hi, number.lo = words
        return number

    @property
    def dtype(self) -> np.dtype:
        return self.hi.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self.hi.shape

    def __repr__(self) -> str:
        return f"DoubleWord({self.hi!r}, {self.lo!r})"

    def __bool__(self) -> bool:
        return bool(self.hi)

    def __neg__(self) -> DoubleWord:
        return jax.tree.map(jnp.negative, self)

    def __abs__(self) -> DoubleWord:
        return jax.tree.map(lambda word: jnp.where(sign_bit(self.hi), -word, word), self)

    def sqrt(self) -> DoubleWord:
        return _apply(jnp.sqrt, self)

    __add__ = __radd__ = _method(operator.add)
    __mul__ = __rmul__ = _method(operator.mul)
    __sub__, __rsub__ = _method(operator.sub), _method(operator.sub, reflected=True)
    __truediv__, __rtruediv__ = _method(operator.truediv), _method(operator.truediv, reflected=True)
    __lt__, __le__, __gt__, __ge__, __eq__, __ne__ = map(_comparison, _COMPARISONS)  # type: ignore[assignment]


Operand = DoubleWord | ArrayLike


def _real(*words: Any) -> list[jax.Array]:
    converted = promoted(*words)
    if converted[0].dtype.kind == "c":
        raise TypeError("safenum.DoubleWord is real. Keep one for each part of a complex number.")
    return converted


def _pairs(operands: tuple[Any, ...]) -> list[Pair]:
    pairs = [Pair(x.hi, x.lo) if isinstance(x, DoubleWord) else Pair(x) for x in operands]
    words, structure = jax.tree.flatten(pairs)
    converted = jax.tree.unflatten(structure, _real(*words))
    # Widened words no longer have hi = RN(hi + lo).
    return [
        new if old.lo is None or old.dtype == new.dtype else Pair(*two_sum(new.hi, new.lo))
        for old, new in zip(pairs, converted, strict=True)
    ]


@errors_of("safenum.DoubleWord", exact=True)
def _apply(operation: Callable[..., Any], *operands: Any) -> Any:
    checked = (x if isinstance(x, DoubleWord) else array_like(x) for x in operands)
    return _applied(operation, tuple(checked))


@always_jit(static_argnums=0)
def _applied(operation: Callable[..., Any], operands: tuple[Any, ...]) -> Any:
    if operation in _COMPARISONS:
        x, y = (pair.dense() for pair in _pairs(operands))
        return jnp.where(x.hi == y.hi, operation(x.lo, y.lo), operation(x.hi, y.hi))
    return DoubleWord.tree_unflatten(None, _words_of(operation, _pairs(operands)))


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _words_of(operation: Callable[..., Any], pairs: list[Pair]) -> tuple[jax.Array, jax.Array]:
    result = sealed(partial(over_the_whole_range, operation), *pairs)
    return result.hi, result.lo


@_words_of.defjvp
def _words_jvp(operation: Callable[..., Any], primals: Any, tangents: Any) -> Any:
    """The whole tangent goes to the high word, in working precision."""
    hi, lo = _words_of(operation, *primals)
    changes = [t.hi + t.low for t in tangents[0]]
    change = jax.jvp(operation, [x.hi for x in primals[0]], changes)[1]
    return (hi, lo), (change, jnp.zeros_like(lo))
