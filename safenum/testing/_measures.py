"""Measures of error against exact values, and generators of hard inputs."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any, NamedTuple

import jax
import ml_dtypes
import numpy as np

from safenum.reference import round_nearest
from safenum.reference._context import isolated, mp
from safenum.reference._numbers import DEFAULT_PRECISION, each, rational, to_mpf, ulp

_LARGEST_DOUBLE = Fraction(np.finfo(np.float64).max)


class _Leaf(NamedTuple):
    path: str
    actual: np.ndarray
    exact: np.ndarray


def ulp_error(actual: Any, exact: Any) -> Any:
    """|actual - exact| for each element, in ulps of `actual`'s dtype at `exact`.

    A correctly rounded result has an error of at most 0.5. A complex element has the larger error
    of its two parts. Where either value is Inf or NaN, the error is 0 if `actual` is what `exact`
    rounds to, and Inf otherwise. A pytree gives a pytree, but a list or a tuple of arrays of one
    shape and type counts as one array.

    Examples:
        >>> from fractions import Fraction
        >>> import numpy as np
        >>> round(float(ulp_error(np.float32(1) / np.float32(3), Fraction(1, 3))), 3)
        0.333
    """
    leaves, structure = _leaves("ulp_error", actual, exact)
    return structure.unflatten(map(_ulps, leaves))


def _ulps(leaf: _Leaf) -> np.ndarray:
    info = ml_dtypes.finfo(leaf.actual.dtype)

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

    return each(of_both_parts, leaf.actual, leaf.exact, dtype=np.float64)


def assert_max_ulp(actual: Any, exact: Any, max_ulp: float) -> None:
    """Raise AssertionError, naming the worst leaf and element, unless all are within the bound."""
    leaves, _ = _leaves("assert_max_ulp", actual, exact, may_stack=False)
    errors = list(map(_ulps, leaves))
    beyond = [np.count_nonzero(~(error <= max_ulp)) for error in errors]
    if not any(beyond):
        return
    i = max(np.flatnonzero(beyond), key=lambda i: errors[i].max())
    (path, actual, exact), error = leaves[i], errors[i]
    worst = tuple(int(j) for j in np.unravel_index(error.argmax(), error.shape))
    raise AssertionError(
        f"{beyond[i]} of {error.size} {actual.dtype} values{path and f' in leaf {path}'} are off "
        f"by more than {max_ulp} ulp. The worst, by {error[worst]:.4g} ulp at index {worst}, is "
        f"{actual[worst]} for {exact[worst]}."
    )


def correctly_rounded_share(actual: Any, exact: Any) -> float:
    """The share of real and imaginary parts that equal `exact` rounded to nearest, ties to even."""
    matches = []
    for leaf in _leaves("correctly_rounded_share", actual, exact)[0]:
        got, want = (
            _stacked_parts(x) for x in (leaf.actual, round_nearest(leaf.exact, leaf.actual.dtype))
        )
        matches.append(np.ravel((got == want) | (np.isnan(got) & np.isnan(want))))
    return float(np.mean(np.concatenate(matches)))


def normwise_error(actual: Any, exact: Any, axis: int | tuple[int, ...] | None = None) -> Any:
    """||actual - exact|| / ||exact|| in the 2-norm over `axis`; Inf where a value is not finite.

    A pytree counts as one vector. With an `axis`, each leaf has its own errors.
    """
    leaves, structure = _leaves("normwise_error", actual, exact)
    if axis is None:
        return _relative_norm(leaves, axis)
    return structure.unflatten(_relative_norm([leaf], axis) for leaf in leaves)


@isolated
def _relative_norm(leaves: list[_Leaf], axis: Any) -> Any:
    def squared_distance(z: Any, w: Any) -> Any:
        parts = [rational(part) for part in (z.real, w.real, z.imag, w.imag)]
        if any(isinstance(part, float) for part in parts):
            return mp.inf
        return to_mpf((parts[0] - parts[1]) ** 2 + (parts[2] - parts[3]) ** 2)

    def ratio(error: Any, size: Any) -> float:
        if error == math.inf or (error and not size):
            return math.inf
        return float(mp.sqrt(error / size)) if error else 0.0

    with mp.workprec(DEFAULT_PRECISION):  # sums of squares do not cancel
        errors = sum(each(squared_distance, x.actual, x.exact).sum(axis) for x in leaves)
        sizes = sum(each(squared_distance, x.exact, 0).sum(axis) for x in leaves)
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


def _leaves(name: str, actual: Any, exact: Any, may_stack: bool = True) -> tuple[list[_Leaf], Any]:
    """The pairs of arrays, and the structure of `actual`. A single exact scalar serves them all."""
    structure: Any = jax.tree.structure(actual)
    if (may_stack or structure != jax.tree.structure(exact)) and _is_one_array(actual):
        actual = np.asarray(actual)
    paths, structure = jax.tree_util.tree_flatten_with_path(actual)
    is_scalar = jax.tree_util.all_leaves([exact]) and not np.ndim(exact)
    try:
        exacts = [exact] * len(paths) if is_scalar else structure.flatten_up_to(exact)
    except ValueError:
        exacts = []
    if not exacts or any(map(_is_a_tree, exacts)):
        raise ValueError(
            f"safenum.testing.{name}: actual and exact must hold arrays in the same structure, got "
            f"{structure} and {jax.tree.structure(exact)}."
        )
    pairs = zip(paths, exacts, strict=True)
    return [_checked(name, jax.tree_util.keystr(p), x, y) for (p, x), y in pairs], structure


def _is_a_tree(x: Any) -> bool:
    return not (isinstance(x, list | tuple) or jax.tree_util.all_leaves([x]))


def _is_one_array(x: Any) -> bool:
    """Whether it is a list or a tuple of arrays of one shape and type."""
    if type(x) not in (list, tuple) or not all(map(_is_array_like, x)):
        return False
    return len({(a.shape, a.dtype) for a in map(np.asarray, x)}) <= 1


def _is_array_like(x: Any) -> bool:
    return jax.tree_util.all_leaves([x]) or _is_one_array(x)


def _checked(name: str, path: str, actual: Any, exact: Any) -> _Leaf:
    actual, exact = np.asarray(actual), np.asarray(exact)
    try:
        info = ml_dtypes.finfo(actual.dtype)
    except ValueError:
        info = None
    if info is None or info.bits > 64:
        raise TypeError(
            f"safenum.testing.{name}: actual{path} must be floating-point of at most 64 bits, got "
            f"{actual.dtype}. The computed values come first and the exact ones second."
        )
    if exact.ndim and exact.shape != actual.shape:
        raise ValueError(
            f"safenum.testing.{name}: actual{path} has shape {actual.shape} but exact{path} has "
            f"shape {exact.shape}. Give one exact value for each element, or a single scalar."
        )
    return _Leaf(path, actual, np.broadcast_to(exact, actual.shape))


def _stacked_parts(x: np.ndarray) -> np.ndarray:
    return np.stack([x.real, x.imag]) if x.dtype.kind == "c" else x.astype(np.float64)
