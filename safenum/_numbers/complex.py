"""Complex numbers whose parts are real numbers of any kind."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NamedTuple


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


def on_parts(fun: Callable[..., Any], *numbers: Any) -> Any:
    """Apply a real function to real numbers, or to the real and then the imaginary parts."""
    if isinstance(numbers[0], Complex):
        return Complex(*map(fun, *numbers))
    return fun(*numbers)
