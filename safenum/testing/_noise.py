"""Rounding with noise, for the run that checks `in_mpmath`'s results.

Two plain precisions can agree on a wrong result: both round 1 + 1e-200 to 1. So the check moves
each inexact result by a pseudorandom amount, which a later cancellation exposes. The amount is a
hash of what was computed, so equal computations stay equal.
"""

from __future__ import annotations

import zlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from safenum.reference._context import mp
from safenum.testing import _elementwise
from safenum.testing._values import each, is_float

NOISY_BITS = 24  # the last ones of an inexact result
_WIDEST_SPAN = 4096
# Inexact except at 0 and Inf, even where the result is short, as that of tanh(1000) is.
_TRANSCENDENTAL = {
    *("exp", "expm1", "log", "log1p", "logistic", "cumlogsumexp", "erf", "erfc", "erf_inv"),
    *(f"{a}{name}{h}" for a in ("", "a") for name in ("sin", "cos", "tan") for h in ("", "h")),
    *("atan2", "lgamma", "digamma", "polygamma", "zeta", "igamma", "igammac", "igamma_grad_a"),
    *("regularized_incomplete_beta", "bessel_i0e", "bessel_i1e", "safenum_special"),
}
_SUMS = {"add", "add_any", "sub", "reduce_sum", "cumsum", "dot_general"}
_SPECTRUM = {"eigh": 1, "svd": 0}  # which result it is


def rounded(equation: Any, rule: Callable[[], Any], operands: Any, is_noisy: bool) -> Any:
    """The results of `rule`, which works with enough extra bits to tell which are inexact."""
    name = equation.primitive.name
    is_one_step = name in _elementwise.RULES and name != "polynomial"
    if not is_noisy and (is_one_step or name in _TRANSCENDENTAL):
        return rule()
    span = 0 if name in _TRANSCENDENTAL else _span(operands)
    spare = mp.prec if is_one_step and name not in _TRANSCENDENTAL else 32
    with mp.extraprec(spare + 2 * min(span, _WIDEST_SPAN)):
        results = rule()

    def finished(i: int, y: Any) -> Any:
        if not is_noisy:
            return each(lambda t: +t, y)
        if name in _TRANSCENDENTAL and not _may_be_a_count(equation):
            function = zlib.crc32(f"{name} {equation.params.get('function')}".encode())
            return each(partial(_with_noise_of_call, function), y, *operands)
        if i == _SPECTRUM.get(name):  # equal eigenvalues move apart
            return each(_with_noise, y, np.arange(y.shape[-1]))
        return each(_with_noise, y, 0 if span > _WIDEST_SPAN and name in _SUMS else None)

    results = results if isinstance(results, list) else [results]
    return [finished(i, y) for i, y in enumerate(results)]


def ties(equation: Any, operands: Sequence[np.ndarray]) -> int:
    """How many operands lie exactly where the operation jumps. Noise takes a false tie off it."""
    name = equation.primitive.name
    if not operands or getattr(operands[0], "dtype", None) != np.dtype(object):
        return 0
    if name in ("eq", "ne", "lt", "le", "gt", "ge", "eq_to", "lt_to", "le_to"):
        return int(np.count_nonzero(operands[0] == operands[1]))
    if name in ("argmax", "argmin", "sort", "top_k"):
        return operands[0].size - len(set(map(_raw_parts, operands[0].flat)))
    if name == "rem":
        return sum(map(mp.isint, each(_elementwise.divide, *operands).flat))
    is_cast = name == "convert_element_type" and not is_float(equation.params["new_dtype"])
    if is_cast or name in ("floor", "ceil", "round", "sign"):
        return sum(mp.isint(2 * x) for x in operands[0].flat)
    return 0


def _may_be_a_count(equation: Any) -> bool:
    return equation.params.get("function", "").endswith(("ppf", "isf"))


def _raw_parts(x: Any) -> Sequence[tuple[int, int, int, int]]:
    """Each has a sign, a significand, an exponent and a length. That of 0, Inf or NaN is <= 0."""
    return (x._mpf_,) if type(x) is mp.mpf else getattr(x, "_mpc_", ())


def _span(operands: Sequence[np.ndarray]) -> int:
    """How many binades the operands and 1 lie across."""
    numbers = (x for array in operands if array.dtype == object for x in array.flat)
    sizes = [0, *(e + n for x in numbers for _, _, e, n in _raw_parts(x) if n > 0)]
    return int(max(sizes) - min(sizes))


def _with_noise_of_call(function: int, y: Any, *operands: Any) -> Any:
    """Mirrored operands share their noise, unless the result is too short to tell them apart."""
    parts = [part for x in operands for part in _raw_parts(x) if part[3] > 0]
    is_long = any(part[3] > mp.prec for part in _raw_parts(y))
    key = hash((function, *(part[is_long:] for part in parts)))
    return _with_noise(y, key if parts else None)


def _with_noise(x: Any, key: int | None) -> Any:
    """Without a key, a number that fits the precision is exact."""
    if type(x) is not mp.mpf:
        is_complex = type(x) is mp.mpc
        return mp.mpc(_with_noise(x.real, key), _with_noise(x.imag, key)) if is_complex else x
    negative, significand, exponent, length = x._mpf_
    if length <= (mp.prec if key is None else 0):
        return x
    noise = hash((key or 0, significand, length)) >> (64 - NOISY_BITS)
    moved = (significand << mp.prec >> length) + noise
    return mp.mpf((-moved if negative else moved, exponent + length - mp.prec))
