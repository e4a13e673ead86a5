"""Reading numbers of any kind without rounding them."""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import ml_dtypes
import numpy as np

from safenum.reference._context import mp

Axis = int | tuple[int, ...] | None
DEFAULT_PRECISION = 128
_LARGEST_EXPONENT = 2**22  # of a fraction. A far tail, such as exp(-1e20), would not fit in memory


def each(fun: Callable[..., Any], *arrays: Any, dtype: Any = object) -> np.ndarray:
    """Apply a scalar function to broadcast arrays, whose elements it gets as Python numbers."""
    with np.errstate(all="ignore"):
        return np.asarray(np.frompyfunc(fun, len(arrays), 1)(*map(_as_objects, arrays)), dtype)


def _as_objects(x: Any) -> np.ndarray:
    x = np.asarray(x)
    if x.dtype.type.__module__ == ml_dtypes.__name__:
        x = x.astype(np.float64)
    return x.astype(object)


def rational(x: Any) -> Fraction | float:
    """A real number as a fraction, or as a float if it is Inf or NaN."""
    if hasattr(x, "_mpf_"):
        if not mp.isfinite(x):
            return float(x)
        negative, significand, exponent, _ = x._mpf_
        exponent = max(min(exponent, _LARGEST_EXPONENT), -_LARGEST_EXPONENT)
        numerator = int(-significand if negative else significand) << max(exponent, 0)
        return Fraction(numerator, 1 << max(-exponent, 0))
    if x != x or abs(x) == math.inf:
        return float(x)
    return Fraction(int(x)) if isinstance(x, np.integer) else Fraction(*x.as_integer_ratio())


def to_mpf(x: Fraction | float, prec: int = DEFAULT_PRECISION) -> Any:
    """Exact for a binary fraction of any length, and otherwise good to `prec` bits."""
    if isinstance(x, float):
        return mp.mpf(x)
    return mp.fdiv(x.numerator, x.denominator, prec=max(prec, x.numerator.bit_length()))


def to_mpc(real: Any, imag: Any) -> Any:
    """Unlike `mp.mpc`, this does not round the parts to the working precision."""
    return mp.make_mpc((real._mpf_, imag._mpf_))


def is_complex(x: Any) -> bool:
    return isinstance(x, complex | np.complexfloating) or hasattr(x, "_mpc_")


def exact(x: Any, *, prec: int = DEFAULT_PRECISION) -> np.ndarray:
    """An array of any dtype as mpmath numbers. `prec` matters only for a non-binary fraction."""

    def cast(value: Any) -> Any:
        real = to_mpf(rational(value.real), prec)
        return to_mpc(real, to_mpf(rational(value.imag), prec)) if is_complex(value) else real

    return each(cast, x)


def binade(x: Fraction) -> int:
    """floor(log2 |x|), for nonzero x."""
    p, q = abs(x.numerator), x.denominator
    guess = p.bit_length() - q.bit_length()
    return guess - (p << max(-guess, 0) < q << max(guess, 0))


def ulp(x: Fraction, info: Any) -> Fraction:
    """The spacing at x of the format with `finfo` info, were there no largest exponent."""
    exponent = int(max(binade(x), info.minexp) if x else info.minexp) - int(info.nmant)
    return Fraction(1 << max(exponent, 0), 1 << max(-exponent, 0))
