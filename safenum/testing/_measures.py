"""Measures of error against exact values, and generators of hard inputs."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any

import ml_dtypes
import mpmath
import numpy as np

from safenum.reference import round_nearest
from safenum.reference._numbers import DEFAULT_PRECISION, each, rational, to_mpf, ulp

_LARGEST_DOUBLE = Fraction(np.finfo(np.float64).max)


def ulp_error(actual: Any, exact: Any) -> np.ndarray:
    """|actual - exact| for each element, in ulps of `actual`'s dtype at `exact`.

    A correctly rounded result has an error of at most 0.5. A complex element has the larger error
    of its two parts. Where either value is Inf or NaN, the error is 0 if `actual` is what `exact`
    rounds to, and Inf otherwise.

    Examples:
        >>> from fractions import Fraction
        >>> import numpy as np
        >>> round(float(ulp_error(np.float32(1) / np.float32(3), Fraction(1, 3))), 3)
        0.333
    """
    actual, exact, info = _checked("ulp_error", actual, exact)

    def error(got: float, number: Any) -> float:
        want = rational(number)
        if isinstance(want, float) or not math.isfinite(got):
            rounded = float(round_nearest(want, info.dtype))
            same = got == rounded or (math.isnan(got) and math.isnan(rounded))
            return 0.0 if same and not math.isfinite(got) else math.inf
        ulps = abs(Fraction(got) - want) / ulp(want, info)
        return float(ulps) if ulps < _LARGEST_DOUBLE else math.inf

    def of_both_parts(got: Any, want: Any) -> float:
        return max(
            error(got.real, want.real), error(got.imag, want.imag) if got.imag or want.imag else 0
        )

    return each(of_both_parts, actual, exact, dtype=np.float64)


def assert_max_ulp(actual: Any, exact: Any, max_ulp: float) -> None:
    """Raise AssertionError, naming the worst element, unless every `ulp_error` is in bound."""
    errors = ulp_error(actual, exact)
    if (errors <= max_ulp).all():
        return
    worst = tuple(int(i) for i in np.unravel_index(errors.argmax(), errors.shape))
    actual = np.asarray(actual)
    raise AssertionError(
        f"{np.count_nonzero(~(errors <= max_ulp))} of {errors.size} {actual.dtype} values are off "
        f"by more than {max_ulp} ulp. The worst, by {errors[worst]:.4g} ulp at index {worst}, is "
        f"{actual[worst]} for {np.broadcast_to(exact, errors.shape)[worst]}."
    )


def correctly_rounded_share(actual: Any, exact: Any) -> float:
    """The share of real and imaginary parts that equal `exact` rounded to nearest, ties to even."""
    actual, exact, _ = _checked("correctly_rounded_share", actual, exact)
    got, want = (_parts(x) for x in (actual, round_nearest(exact, actual.dtype)))
    return float(np.mean((got == want) | (np.isnan(got) & np.isnan(want))))


def normwise_error(actual: Any, exact: Any, axis: int | tuple[int, ...] | None = None) -> Any:
    """||actual - exact|| / ||exact|| in the 2-norm over `axis`; Inf where a value is not finite."""
    actual, exact, _ = _checked("normwise_error", actual, exact)

    def squared_distance(z: Any, w: Any) -> mpmath.mpf:
        parts = [rational(part) for part in (z.real, w.real, z.imag, w.imag)]
        if any(isinstance(part, float) for part in parts):
            return mpmath.inf
        return to_mpf((parts[0] - parts[1]) ** 2 + (parts[2] - parts[3]) ** 2)

    def ratio(error: mpmath.mpf, size: mpmath.mpf) -> float:
        if error == math.inf or (error and not size):
            return math.inf
        return float(mpmath.sqrt(error / size)) if error else 0.0

    with mpmath.workprec(DEFAULT_PRECISION):  # sums of squares do not cancel
        errors = each(squared_distance, actual, exact).sum(axis)
        sizes = each(squared_distance, exact, 0).sum(axis)
        return each(ratio, errors, sizes, dtype=np.float64)[()]


def ill_conditioned_dot(
    n: int, condition: float, dtype: Any = np.float32, *, seed: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Vectors x and y of length n for which sum |x y| / |sum x y| is about `condition`.

    Half of the terms are spread over the exponents. The others cancel the exact running total,
    a few bits at a time. This follows GenDot in Ogita, Rump and Oishi, "Accurate sum and dot
    product" (2005).
    """
    rng = np.random.default_rng(seed)
    return _cancelling(rng.uniform(0.5, 1, n).astype(dtype), condition, rng)


def ill_conditioned_sum(
    n: int, condition: float, dtype: Any = np.float32, *, seed: int = 0
) -> np.ndarray:
    """A vector x of length n for which sum |x| / |sum x| is about `condition`."""
    return _cancelling(np.ones(n, dtype), condition, np.random.default_rng(seed))[0]


def _cancelling(
    y: np.ndarray, condition: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    info, half = ml_dtypes.finfo(y.dtype), y.size // 2
    bits = math.log2(max(condition, 1))
    most = min(info.maxexp - info.minexp - 2 * y.size.bit_length(), (half - 1) * (info.nmant - 1))
    if half < 2 or not condition >= 1 or bits > most:
        raise ValueError(
            f"safenum.testing: {y.size} {y.dtype} terms cannot have a condition number of "
            f"{condition:g}. Use at least 4 terms and a condition between 1 and 2^{max(most, 0)}."
        )
    x = np.zeros_like(y)
    x[:half] = rng.uniform(-1, 1, half) * np.exp2(
        np.append(0.5, rng.uniform(-0.5, 0.5, half - 1)) * bits
    )
    products = each(lambda a, b: rational(a) * rational(b), x, y)
    total, size = products.sum(), np.abs(products).sum()
    for i, exponent in enumerate(np.linspace(0, -bits, y.size - half), half):
        # The last few aim at the final value, so that their rounding errors cancel too.
        settling = y.size - i <= bits / (info.nmant - 1) + 2
        aim = (
            size / Fraction(condition)
            if settling
            else Fraction(rng.uniform(-1, 1) * 2 ** (exponent + bits / 2))
        )
        weight = rational(float(y[i]))
        x[i] = float((aim - total) / weight)
        term = rational(float(x[i])) * weight
        total, size = total + term, size + abs(term)
    order = rng.permutation(y.size)
    return x[order], y[order]


def _checked(name: str, actual: Any, exact: Any) -> tuple[np.ndarray, np.ndarray, Any]:
    actual, exact = np.asarray(actual), np.asarray(exact)
    try:
        info = ml_dtypes.finfo(actual.dtype)
    except ValueError:
        info = None
    if info is None or info.bits > 64:
        raise TypeError(
            f"safenum.testing.{name}: actual must be floating-point of at most 64 bits, got "
            f"{actual.dtype}. The computed values come first and the exact ones second."
        )
    if exact.ndim and exact.shape != actual.shape:
        raise ValueError(
            f"safenum.testing.{name}: actual has shape {actual.shape} but exact has shape "
            f"{exact.shape}. Give one exact value for each element, or a single scalar."
        )
    return actual, np.broadcast_to(exact, actual.shape), info


def _parts(x: np.ndarray) -> np.ndarray:
    return np.stack([x.real, x.imag]) if x.dtype.kind == "c" else x.astype(np.float64)
