"""One record for each function. The rules of every arithmetic come from it, and so do its tests."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from jax import Array

from safenum._arithmetic.functions import derived, elementary, special
from safenum._arithmetic.functions.steps import times
from safenum._numbers.tables import precise

Constant = Callable[[Any], Any]  # of an mpmath context


class Function(NamedTuple):
    """`formula(*operands, bits)` errs by a few times 2^-bits of what it is `relative_to`.

    Unless it `is_whole`, it may be NaN at special operands and at the ends of the range, where the
    backend's result is taken. So is the sign of a zero.
    """

    formula: Callable[..., Array]
    domain: tuple[tuple[float, float], ...]  # for each operand, a range that has all its regions
    relative_to: Literal["result", "terms", "angle", "exponent"] = "result"
    derivative_factor: Constant | None = None  # which JAX's rule rounds to a double
    is_whole: bool = False
    is_linear_at_zero: bool = False


def _of_both(pick: Callable[[Array, Array], Array], both: Callable[..., Any]) -> Any:
    return lambda x, bits: pick(*both(x, bits))


def _over(constant: Constant, formula: Callable[..., Array]) -> Any:
    return lambda *xs, bits: times(formula(*xs, bits), 1 / constant(precise()))


def _pi(mp: Any) -> Any:
    return mp.pi


def _ln2(mp: Any) -> Any:
    return mp.ln2


def _of_erf(mp: Any) -> Any:
    return 2 / mp.sqrt(mp.pi)


_PICKS = (lambda sine, _: sine), (lambda _, cosine: cosine), operator.truediv
_sin, _cos, _tan = (_of_both(pick, elementary.sin_and_cos) for pick in _PICKS)
_sinpi, _cospi, _tanpi = (_of_both(pick, elementary.sin_and_cos_of_pi_times) for pick in _PICKS)
_ANY, _UNIT, _POSITIVE = ((-6.0, 6.0),), ((-1.0, 1.0),), ((0.0, 30.0),)
_WHOLE: Any = {"is_whole": True}
_LINEAR: Any = {"is_linear_at_zero": True}

FUNCTIONS: dict[str, Function] = {
    "exp": Function(elementary.exp, _ANY, **_WHOLE),
    "expm1": Function(elementary.expm1, _ANY, **_WHOLE),
    "exp2": Function(elementary.exp2, _ANY, **_WHOLE),
    "exp2m1": Function(derived.exp2m1, _ANY, derivative_factor=_ln2, **_LINEAR),
    "logistic": Function(derived.logistic, _ANY, **_WHOLE),
    "log": Function(elementary.log, _POSITIVE, **_WHOLE),
    "log1p": Function(elementary.log1p, _UNIT, **_WHOLE),
    "log2": Function(elementary.log2, _POSITIVE, **_WHOLE),
    "log2p1": Function(_over(_ln2, elementary.log1p), _UNIT, derivative_factor=_ln2, **_LINEAR),
    "pow": Function(elementary.power, _POSITIVE + _ANY, "exponent"),
    "rsqrt": Function(derived.rsqrt, _POSITIVE, **_WHOLE),
    "cbrt": Function(elementary.cbrt, _ANY, derivative_factor=lambda mp: mp.mpf(3)),
    "sin": Function(_sin, _ANY, "angle", **_WHOLE, **_LINEAR),
    "cos": Function(_cos, _ANY, "angle", **_WHOLE),
    "tan": Function(_tan, _ANY, "angle", **_WHOLE, **_LINEAR),
    "sinpi": Function(_sinpi, _ANY, derivative_factor=_pi, **_LINEAR),
    "cospi": Function(_cospi, _ANY, derivative_factor=_pi),
    "tanpi": Function(_tanpi, ((-0.45, 0.45),), derivative_factor=_pi, **_LINEAR),
    "asin": Function(derived.asin, _UNIT),
    "acos": Function(derived.acos, _UNIT),
    "atan": Function(derived.atan, _ANY),
    "atan2": Function(elementary.atan2, _ANY * 2, **_LINEAR),
    "asinpi": Function(_over(_pi, derived.asin), _UNIT, derivative_factor=_pi, **_LINEAR),
    "acospi": Function(_over(_pi, derived.acos), _UNIT, derivative_factor=_pi),
    "atanpi": Function(_over(_pi, derived.atan), _ANY, derivative_factor=_pi, **_LINEAR),
    "atan2pi": Function(_over(_pi, elementary.atan2), _ANY * 2, derivative_factor=_pi, **_LINEAR),
    "sinh": Function(derived.sinh, _ANY, **_LINEAR),
    "cosh": Function(derived.cosh, _ANY),
    "tanh": Function(elementary.tanh, _ANY, **_WHOLE, **_LINEAR),
    "asinh": Function(derived.asinh, _ANY, **_LINEAR),
    "acosh": Function(derived.acosh, ((1.0, 9.0),)),
    "atanh": Function(derived.atanh, _UNIT, **_LINEAR),
    "erf": Function(special.erf, _ANY, derivative_factor=_of_erf, **_WHOLE, **_LINEAR),
    "erfc": Function(special.erfc, _ANY, derivative_factor=_of_erf, **_WHOLE),
    "erf_inv": Function(special.erf_inv, _UNIT, derivative_factor=_of_erf, **_LINEAR),
    "lgamma": Function(special.lgamma, _ANY, "terms"),
    "digamma": Function(special.digamma, _ANY, "terms"),
}
