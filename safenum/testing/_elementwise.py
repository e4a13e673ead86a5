"""Rules for elementwise operations, with IEEE 754's results where mpmath has none."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import mpmath
import numpy as np
from mpmath import inf, isfinite, isinf, isnan, mpc, mpf, nan

from safenum.testing._values import Rules, Unsupported, as_value, each, is_float

Scalar = Callable[..., Any]


def divide(x: Any, y: Any) -> Any:
    """mpmath has only one zero, which counts as +0."""
    return x / y if y != 0 else x * inf


def maximum(x: Any, y: Any) -> Any:
    return x if x != x or (y == y and (x.real, x.imag) >= (y.real, y.imag)) else y


def minimum(x: Any, y: Any) -> Any:
    return x if x != x or (y == y and (x.real, x.imag) <= (y.real, y.imag)) else y


def log_add_exp(x: Any, y: Any) -> Any:
    top = maximum(x, y)
    return top + mpmath.log1p(mpmath.exp(minimum(x, y) - top)) if isfinite(top) else top


def _power(x: Any, y: Any) -> Any:
    if y == 0 or x == 1:
        return 1
    if isinstance(x, mpf) and isinstance(y, mpf) and not (x != 0 and isfinite(x) and isfinite(y)):
        # Only the side of 1 that x is on matters, and the size and parity of y.
        base = x if x in (0, -1) or not isfinite(x) else 2 if abs(x) > 1 else 0.5
        return np.float_power(float(base), float(y))
    if x == 0:
        return 0 if y.real > 0 else nan
    return x**y


def _remainder(x: Any, y: Any) -> Any:
    if y == 0 or isnan(y) or not isfinite(x):
        return nan
    return x if isinf(y) else mpmath.sign(x) * (abs(x) % abs(y))


def _round(x: Any, rounding_method: int) -> Any:
    if rounding_method:  # ties to even
        return mpmath.nint(x)
    return mpmath.sign(x) * mpmath.floor(abs(x) + 0.5)


def _atan2(y: Any, x: Any) -> Any:
    if isinstance(x, mpc):
        return -1j * mpmath.log(divide(x + 1j * y, mpmath.sqrt(x * x + y * y)))
    if isinf(x) and isinf(y):
        x, y = mpmath.sign(x), mpmath.sign(y)
    return mpmath.atan2(y, x)


def _above_the_cut(fun: Scalar) -> Scalar:
    """On a branch cut a zero part counts as +0, whereas mpmath goes counterclockwise."""

    def continued(z: Any) -> Any:
        w = fun(z)
        if isinstance(z, mpc) and fun in (mpmath.atan, mpmath.asinh):
            return -w.conjugate() if z.real == 0 and z.imag < -1 else w
        return w.conjugate() if z.imag == 0 and z.real > 1 else w

    return continued


def _igamma(a: Any, x: Any, upper: bool = False) -> Any:
    if a < 0 or x < 0 or a == x == 0:
        return nan
    if x in (0, inf) or a in (0, inf):
        return int((x > a) != upper)
    return mpmath.gammainc(a, *((x, inf) if upper else (0, x)), regularized=True)


def _igamma_grad_a(a: Any, x: Any) -> Any:
    upper = x > a  # the smaller tail keeps its digits
    return (-1) ** upper * mpmath.diff(lambda t: _igamma(t, x, upper), a)


def _betainc(a: Any, b: Any, x: Any) -> Any:
    return mpmath.betainc(a, b, 0, x, regularized=True) if min(a, b) > 0 <= x <= 1 else nan


def _is_pole(x: Any) -> bool:
    return x <= 0 and mpmath.isint(x)


def _digamma(x: Any) -> Any:
    return -inf if x == 0 else nan if x == -inf or _is_pole(x) else mpmath.digamma(x)


def _scaled_bessel(order: int, x: Any) -> Any:
    return 0 if isinf(x) else mpmath.besseli(order, x) * mpmath.exp(-abs(x))


def _cbrt(x: Any) -> Any:
    return mpmath.cbrt(x) if isinstance(x, mpc) else mpmath.sign(x) * mpmath.cbrt(abs(x))


def _integer_power(x: Any, y: int) -> Any:
    return 1 if y == 0 else x**y if y > 0 else divide(1, x**-y)


# Each is NaN if an operand is, or if it has no real value for real operands.
_FUNCTIONS: dict[str, Scalar] = {
    **{n: getattr(mpmath, n) for n in ("exp", "expm1", "log", "log1p", "sqrt", "erf", "erfc")},
    **{n: getattr(mpmath, n) for n in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "acosh")},
    **{n: getattr(mpmath, n) for n in ("sinpi", "cospi", "floor", "ceil", "sign")},
    **{n: _above_the_cut(getattr(mpmath, n)) for n in ("asin", "acos", "atan", "asinh", "atanh")},
    "atan2": _atan2,
    "tanpi": lambda x: divide(mpmath.sinpi(x), mpmath.cospi(x)),
    "asinpi": lambda x: _FUNCTIONS["asin"](x) / mpmath.pi,
    "acospi": lambda x: _FUNCTIONS["acos"](x) / mpmath.pi,
    "atanpi": lambda x: _FUNCTIONS["atan"](x) / mpmath.pi,
    "atan2pi": lambda y, x: _atan2(y, x) / mpmath.pi,
    "exp2": lambda x: _power(mpf(2), x),
    "exp2m1": lambda x: mpmath.powm1(2, x) if isfinite(x) else mpmath.expm1(x),
    "log2": lambda x: mpmath.log(x, 2),
    "log2p1": lambda x: mpmath.log1p(x) / mpmath.ln2,
    "logistic": lambda x: divide(1, 1 + mpmath.exp(-x)),
    "rsqrt": lambda x: nan if isinstance(x, mpf) and x < 0 else divide(1, mpmath.sqrt(x)),
    "cbrt": _cbrt,
    "erf_inv": lambda x: mpmath.erfinv(x) if abs(x) <= 1 else nan,
    "lgamma": lambda x: inf if isinf(x) or _is_pole(x) else mpmath.loggamma(x).real,
    "digamma": _digamma,
    "polygamma": lambda n, x: nan if _is_pole(x) else mpmath.psi(int(n), x),
    "zeta": lambda s, q: nan if s < 1 else inf if s == 1 or _is_pole(q) else mpmath.zeta(s, q),
    "igamma": _igamma,
    "igammac": partial(_igamma, upper=True),
    "igamma_grad_a": _igamma_grad_a,
    "regularized_incomplete_beta": _betainc,
    "bessel_i0e": partial(_scaled_bessel, 0),
    "bessel_i1e": partial(_scaled_bessel, 1),
    "rem": _remainder,
}

# These deal with special values themselves.
_ARITHMETIC: dict[str, Scalar] = {
    "div": divide,
    "max": maximum,
    "min": minimum,
    "clamp": lambda low, x, high: minimum(maximum(x, low), high),
    "is_finite": isfinite,
    "complex": mpc,
    "real": operator.attrgetter("real"),
    "imag": operator.attrgetter("imag"),
    "conj": mpmath.conj,
    "one_minus_square": lambda x: (1 - x) * (1 + x),
    "fma": lambda a, b, c: mpmath.fmul(a, b, exact=True) + c,
    "fmuladd": lambda a, b, c: a * b + c,
    "polynomial": lambda x, *coefficients: reduce(lambda y, c: y * x + c, coefficients[::-1]),
    # The total order, which sorting uses, has NaN last.
    "eq_to": lambda x, y: sort_key(x) == sort_key(y),
    "lt_to": lambda x, y: sort_key(x) < sort_key(y),
    "le_to": lambda x, y: sort_key(x) <= sort_key(y),
}

# NumPy's functions, which serve for mpmath numbers, integers and booleans alike.
_UFUNCS: dict[str, Scalar] = {
    **{"add": np.add, "add_any": np.add, "sub": np.subtract},
    **{"neg": np.negative, "abs": np.abs, "square": np.square},
    **{"eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal},
    **{"gt": np.greater, "ge": np.greater_equal},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "not": np.invert},
}


def sort_key(x: Any) -> tuple[Any, ...]:
    return tuple((1, 0) if part != part else (0, part) for part in (x.real, x.imag))


def _in_its_domain(fun: Scalar, *xs: Any) -> Any:
    y = nan if any(map(isnan, xs)) else fun(*xs)
    return nan if y.imag != 0 and not isinstance(xs[0], mpc) else y


def _pow(x: Any, y: Any) -> Any:
    z = _power(x, y)
    return nan if z.imag != 0 and not isinstance(x, mpc) else z


def _convert(x: np.ndarray, *, new_dtype: Any) -> np.ndarray:
    """A cast between floats changes nothing. One to an integer truncates and saturates."""
    if x.dtype != object or is_float(new_dtype):
        return x
    if new_dtype == np.bool_:
        return x != 0
    info = np.iinfo(new_dtype)
    return each(lambda t: 0 if isnan(t) else int(max(info.min, min(t.real, info.max))), x)


def _multiply(x: np.ndarray, y: np.ndarray, out_dtype: Any = None) -> np.ndarray:
    if out_dtype is not None:
        x, y = (as_value(_convert(z, new_dtype=out_dtype), out_dtype) for z in (x, y))
    return x * y


def bitcast(x: np.ndarray, old_dtype: Any, new_dtype: Any) -> np.ndarray:
    """Only a number that its type holds exactly has bits."""
    if np.dtype(old_dtype).itemsize != np.dtype(new_dtype).itemsize:
        raise Unsupported(f"from {old_dtype} to {new_dtype}, which differ in width")
    if x.dtype != object:
        return x.view(new_dtype)
    rounded = np.where(x == x, x.astype(np.float64), np.nan).astype(old_dtype)
    if ((as_value(rounded, old_dtype) != x) & (x == x)).any():
        raise Unsupported(f"of a value that {old_dtype} does not hold exactly")
    return rounded.view(new_dtype)


def leading_bit(x: np.ndarray) -> np.ndarray:
    """The power of two with the sign and the exponent of x."""

    def of(t: Any) -> Any:
        return mpmath.ldexp(mpmath.sign(t), mpmath.frexp(t)[1] - 1) if isfinite(t) else t

    return each(of, x)


def _frexp(x: np.ndarray) -> list[np.ndarray]:
    exponent = each(lambda t: mpmath.frexp(t)[1] if isfinite(t) else 0, x)
    return [each(mpmath.ldexp, x, -exponent), exponent]


def _ldexp(x: np.ndarray, n: np.ndarray) -> list[np.ndarray]:
    return [each(lambda t, k: mpmath.ldexp(t, int(k)), x, n)]


# JAX writes these with bit tricks. By name: the kinds of the operands and results, and the rule.
BIT_FUNCTIONS: dict[str, tuple[str, Callable[..., list[np.ndarray]]]] = {
    "frexp": ("f->fi", _frexp),
    "ldexp": ("fi->f", _ldexp),
    "signbit": ("f->b", lambda x: [x < 0]),
}


RULES: Rules = {
    **_UFUNCS,
    **{n: partial(each, f) for n, f in _ARITHMETIC.items()},
    **{n: partial(each, partial(_in_its_domain, f)) for n, f in _FUNCTIONS.items()},
    "mul": _multiply,
    "pow": lambda x, y: each(_pow, x, y),
    "integer_pow": lambda x, y: each(partial(_integer_power, y=y), x),
    "round": lambda x, rounding_method: each(lambda t: _round(t, rounding_method), x),
    "convert_element_type": _convert,
}

# On integers these truncate, wrap around or work on bits, so JAX itself runs them.
INTEGER_OPERATIONS = {
    *("div", "rem", "sign", "integer_pow", "polynomial", "mulhi", "clz", "population_count"),
    *("shift_left", "shift_right_arithmetic", "shift_right_logical", "lu_pivots_to_permutation"),
}
