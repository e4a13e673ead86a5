"""Rules for elementwise operations, with IEEE 754's results where mpmath has none."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from safenum.reference._context import mp
from safenum.testing._values import Rules, Unsupported, as_value, each, is_float

inf, nan, mpc, mpf = mp.inf, mp.nan, mp.mpc, mp.mpf
isfinite, isinf, isnan = mp.isfinite, mp.isinf, mp.isnan
# Far outside every float format. The measures would need 2^exponent as an integer.
_LARGEST_EXPONENT = 2**16
Scalar = Callable[..., Any]


def in_range(x: Any) -> Any:
    """Inf or 0 in the place of a number beyond 2^±65536."""
    if isinstance(x, mpc):
        return mpc(in_range(x.real), in_range(x.imag))
    if not isfinite(x) or x == 0 or abs(mp.mag(x)) <= _LARGEST_EXPONENT:
        return x
    return x * (inf if abs(x) > 1 else 0)


def divide(x: Any, y: Any) -> Any:
    """mpmath has only one zero, which counts as +0."""
    return x / y if y != 0 else x * inf


def maximum(x: Any, y: Any) -> Any:
    return x if x != x or (y == y and (x.real, x.imag) >= (y.real, y.imag)) else y


def minimum(x: Any, y: Any) -> Any:
    return x if x != x or (y == y and (x.real, x.imag) <= (y.real, y.imag)) else y


def log_add_exp(x: Any, y: Any) -> Any:
    top = maximum(x, y)
    return top + mp.log1p(mp.exp(minimum(x, y) - top)) if isfinite(top) else top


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
    return x if isinf(y) else mp.sign(x) * (abs(x) % abs(y))


def _round(x: Any, rounding_method: int) -> Any:
    if rounding_method:  # ties to even
        return mp.nint(x)
    return mp.sign(x) * mp.floor(abs(x) + 0.5)


def _atan2(y: Any, x: Any) -> Any:
    if isinstance(x, mpc):
        return -1j * mp.log(divide(x + 1j * y, mp.sqrt(x * x + y * y)))
    if isinf(x) and isinf(y):
        x, y = mp.sign(x), mp.sign(y)
    return mp.atan2(y, x)


def _above_the_cut(fun: Scalar) -> Scalar:
    """On a branch cut a zero part counts as +0, whereas mpmath goes counterclockwise."""

    def continued(z: Any) -> Any:
        w = fun(z)
        if isinstance(z, mpc) and fun in (mp.atan, mp.asinh):
            return -w.conjugate() if z.real == 0 and z.imag < -1 else w
        return w.conjugate() if z.imag == 0 and z.real > 1 else w

    return continued


def _igamma(a: Any, x: Any, upper: bool = False) -> Any:
    if a < 0 or x < 0 or a == x == 0:
        return nan
    if x in (0, inf) or a in (0, inf):
        return int((x > a) != upper)
    return mp.gammainc(a, *((x, inf) if upper else (0, x)), regularized=True)


def _igamma_grad_a(a: Any, x: Any) -> Any:
    upper = x > a  # the smaller tail keeps its digits
    return (-1) ** upper * mp.diff(lambda t: _igamma(t, x, upper), a)


def _betainc(a: Any, b: Any, x: Any) -> Any:
    return mp.betainc(a, b, 0, x, regularized=True) if min(a, b) > 0 <= x <= 1 else nan


def _is_pole(x: Any) -> bool:
    return x <= 0 and mp.isint(x)


def _digamma(x: Any) -> Any:
    return -inf if x == 0 else nan if x == -inf or _is_pole(x) else mp.digamma(x)


def _scaled_bessel(order: int, x: Any) -> Any:
    return 0 if isinf(x) else mp.besseli(order, x) * mp.exp(-abs(x))


def _cbrt(x: Any) -> Any:
    return mp.cbrt(x) if isinstance(x, mpc) else mp.sign(x) * mp.cbrt(abs(x))


def _integer_power(x: Any, y: int) -> Any:
    return 1 if y == 0 else x**y if y > 0 else divide(1, x**-y)


# Each is NaN if an operand is, or if it has no real value for real operands.
_FUNCTIONS: dict[str, Scalar] = {
    **{n: getattr(mp, n) for n in ("exp", "expm1", "log", "log1p", "sqrt", "erf", "erfc")},
    **{n: getattr(mp, n) for n in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "acosh")},
    **{n: getattr(mp, n) for n in ("sinpi", "cospi", "floor", "ceil", "sign")},
    **{n: _above_the_cut(getattr(mp, n)) for n in ("asin", "acos", "atan", "asinh", "atanh")},
    "atan2": _atan2,
    "tanpi": lambda x: divide(mp.sinpi(x), mp.cospi(x)),
    "asinpi": lambda x: _FUNCTIONS["asin"](x) / mp.pi,
    "acospi": lambda x: _FUNCTIONS["acos"](x) / mp.pi,
    "atanpi": lambda x: _FUNCTIONS["atan"](x) / mp.pi,
    "atan2pi": lambda y, x: _atan2(y, x) / mp.pi,
    "exp2": lambda x: _power(mpf(2), x),
    "exp2m1": lambda x: mp.powm1(2, x) if isfinite(x) else mp.expm1(x),
    "log2": lambda x: mp.log(x, 2),
    "log2p1": lambda x: mp.log1p(x) / mp.ln2,
    "logistic": lambda x: divide(1, 1 + mp.exp(-x)),
    "rsqrt": lambda x: nan if isinstance(x, mpf) and x < 0 else divide(1, mp.sqrt(x)),
    "cbrt": _cbrt,
    "erf_inv": lambda x: mp.erfinv(x) if abs(x) <= 1 else nan,
    "lgamma": lambda x: inf if isinf(x) or _is_pole(x) else mp.loggamma(x).real,
    "digamma": _digamma,
    "polygamma": lambda n, x: nan if _is_pole(x) else mp.psi(int(n), x),
    "zeta": lambda s, q: nan if s < 1 else inf if s == 1 or _is_pole(q) else mp.zeta(s, q),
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
    "conj": mp.conj,
    "one_minus_square": lambda x: (1 - x) * (1 + x),
    **dict.fromkeys(["fma", "fmuladd"], lambda a, b, c: mp.fmul(a, b, exact=True) + c),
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


_REDUCING = ("exp", "expm1", "logistic", "sin", "cos", "tan", "sinh", "cosh", "tanh", "erfc")


def _with_bounded_argument(fun: Scalar, x: np.ndarray) -> np.ndarray:
    return each(lambda t: _in_its_domain(fun, in_range(t) if mp.mag(t) > 0 else t), x)


def _power_in_its_domain(x: Any, y: Any) -> Any:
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
        return mp.ldexp(mp.sign(t), mp.frexp(t)[1] - 1) if isfinite(t) else t

    return each(of, x)


def _frexp(x: np.ndarray) -> list[np.ndarray]:
    exponent = each(lambda t: mp.frexp(t)[1] if isfinite(t) else 0, x)
    return [each(mp.ldexp, x, -exponent), exponent]


def _ldexp(x: np.ndarray, n: np.ndarray) -> list[np.ndarray]:
    return [each(lambda t, k: mp.ldexp(t, int(k)), x, n)]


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
    # Reducing an argument such as exp(1e30) would take more bits than there is memory.
    **{n: partial(_with_bounded_argument, _FUNCTIONS[n]) for n in _REDUCING},
    "mul": _multiply,
    "pow": lambda x, y: each(_power_in_its_domain, x, y),
    "integer_pow": lambda x, y: each(partial(_integer_power, y=y), x),
    "round": lambda x, rounding_method: each(lambda t: _round(t, rounding_method), x),
    "convert_element_type": _convert,
}

# On integers these truncate, wrap around or work on bits, so JAX itself runs them.
INTEGER_OPERATIONS = {
    *("div", "rem", "sign", "integer_pow", "polynomial", "mulhi", "clz", "population_count"),
    *("shift_left", "shift_right_arithmetic", "shift_right_logical", "lu_pivots_to_permutation"),
}
