"""Rules for reductions, windows, products, convolutions and FFTs, each by its definition."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from safenum.reference._context import mp
from safenum.testing._elementwise import log_add_exp, maximum, minimum
from safenum.testing._values import Rules, as_value

inf = mp.inf
Fold = Callable[[np.ndarray], Any]


def as_rows(x: np.ndarray, axes: Any) -> np.ndarray:
    """`x` with `axes` merged into one, which comes last."""
    kept = [i for i in range(x.ndim) if i not in axes]
    length = math.prod(x.shape[i] for i in axes)
    return x.transpose(*kept, *axes).reshape(*(x.shape[i] for i in kept), length)


def _by_rows(fold: Fold, rows: np.ndarray) -> np.ndarray:
    return np.vectorize(fold, [object], signature="(n)->()")(rows)


def _lowest(dtype: np.dtype) -> Any:
    return np.iinfo(dtype).min if dtype.kind in "iu" else False if dtype.kind == "b" else -inf


def _highest(dtype: np.dtype) -> Any:
    return np.iinfo(dtype).max if dtype.kind in "iu" else True if dtype.kind == "b" else inf


def _first_best(best: Fold, row: np.ndarray) -> int:
    """The index of the first NaN, or else of the first best element."""
    is_nan = row != row
    return is_nan.argmax() if is_nan.any() else best(row)


_FOLDS: dict[str, Fold] = {
    "reduce_sum": lambda row: mp.fsum(row) if row.dtype == object else row.sum(dtype=row.dtype),
    "reduce_prod": lambda row: row.prod(dtype=row.dtype),
    "reduce_max": lambda row: reduce(maximum, row, _lowest(row.dtype)),
    "reduce_min": lambda row: reduce(minimum, row, _highest(row.dtype)),
    "reduce_and": np.bitwise_and.reduce,
    "reduce_or": np.bitwise_or.reduce,
    "reduce_xor": np.bitwise_xor.reduce,
    "argmax": partial(_first_best, np.argmax),
    "argmin": partial(_first_best, np.argmin),
}


def _reduce(fold: Fold, x: np.ndarray, *, axes: Any) -> np.ndarray:
    return _by_rows(fold, as_rows(x, axes))


def _accumulate(step: Any, x: np.ndarray, *, axis: int, reverse: bool) -> np.ndarray:
    flipped = (axis,) if reverse else ()
    return np.flip(step.accumulate(np.flip(x, flipped), axis), flipped)


def windows(
    x: np.ndarray,
    fill: Any,
    *,
    window_dimensions: Any,
    window_strides: Any,
    padding: Any,
    base_dilation: Any = None,
    window_dilation: Any = None,
) -> np.ndarray:
    """The elements of each window, along a new last axis, with `fill` for padding and holes."""
    ones, n = (1,) * x.ndim, x.ndim
    layout = (window_dimensions, window_strides, base_dilation or ones, window_dilation or ones)
    indices = []
    for axis, (size, stride, spread, gap) in enumerate(zip(*layout, strict=True)):
        (low, high), length = padding[axis], max((x.shape[axis] - 1) * spread + 1, 0)
        starts = np.arange(-low, length + high - (size - 1) * gap, stride)
        at = starts[:, None] + gap * np.arange(size)
        at = np.where((at >= 0) & (at < length) & (at % spread == 0), at // spread, -1)
        indices.append(np.expand_dims(at, tuple(i for i in range(2 * n) if i % n != axis)))
    extended = np.full([length + 1 for length in x.shape], fill, x.dtype)
    extended[tuple(map(slice, x.shape))] = x
    return as_rows(np.asarray(extended[tuple(indices)]), range(n, 2 * n))


def _reduce_window(name: str, fill: Callable[[Any], Any], x: np.ndarray, **params: Any) -> Any:
    return _by_rows(_FOLDS[name], windows(x, fill(x.dtype), **params))


def _selected(x: np.ndarray, select_prim: Any, **params: Any) -> np.ndarray:
    """The flat position in `x` of each window's extreme, or -1 if it holds only padding."""
    best = _FOLDS["argmax" if select_prim.name == "ge" else "argmin"]

    def position(row: np.ndarray) -> int:
        inside = row[row >= 0]
        return inside[best(x.flat[inside])] if inside.size else -1

    return _by_rows(position, windows(np.arange(x.size).reshape(x.shape), -1, **params)).astype(int)


def _select_and_gather(tangent: np.ndarray, x: np.ndarray, **params: Any) -> np.ndarray:
    return np.append(tangent, 0)[_selected(x, **params)]


def _select_and_scatter(source: np.ndarray, x: np.ndarray, **params: Any) -> np.ndarray:
    result = np.zeros(x.size + 1, object)
    np.add.at(result, _selected(x, **params), source)
    return result[:-1].reshape(x.shape)


def _dot(
    a: np.ndarray, b: np.ndarray, *, dimension_numbers: Any, preferred_element_type: Any = None
) -> np.ndarray:
    def as_matrices(x: np.ndarray, summed: Any, batch: Any) -> tuple[np.ndarray, list[int]]:
        if x.dtype != object and preferred_element_type is not None:
            x = as_value(x, preferred_element_type)
        free = [i for i in range(x.ndim) if i not in (*summed, *batch)]
        sizes = [math.prod(x.shape[i] for i in axes) for axes in (batch, free, summed)]
        return x.transpose(*batch, *free, *summed).reshape(sizes), [x.shape[i] for i in free]

    (a_summed, b_summed), (a_batch, b_batch) = dimension_numbers
    left, rows = as_matrices(a, a_summed, a_batch)
    right, columns = as_matrices(b, b_summed, b_batch)
    return _products(left, right).reshape([*(a.shape[i] for i in a_batch), *rows, *columns])


def _products(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Each row of left[k] times each row of right[k]."""
    if left.dtype != object:
        return left @ right.swapaxes(1, 2)
    dot = np.vectorize(mp.fdot, [object], signature="(n),(n)->()")
    return dot(left[:, :, None], right[:, None])


class _Padding:
    """It is no term of a sum, whatever it is multiplied by."""

    def __mul__(self, _: Any) -> int:
        return 0


def _convolve(
    x: np.ndarray,
    kernel: np.ndarray,
    *,
    dimension_numbers: Any,
    window_strides: Any,
    padding: Any,
    lhs_dilation: Any,
    rhs_dilation: Any,
    batch_group_count: int,
    feature_group_count: int,
    preferred_element_type: Any = None,
) -> np.ndarray:
    x_axes, kernel_axes, result_axes = dimension_numbers
    x, kernel = x.transpose(x_axes), kernel.transpose(kernel_axes)
    if x.dtype != object and preferred_element_type is not None:
        x, kernel = (as_value(y, preferred_element_type) for y in (x, kernel))
    patches = windows(  # batch, group of features, *positions, element of the window
        x,
        _Padding() if x.dtype == object else 0,
        window_dimensions=(1, *kernel.shape[1:]),
        window_strides=(1, kernel.shape[1], *window_strides),
        padding=((0, 0), (0, 0), *padding),
        base_dilation=(1, 1, *lhs_dilation),
        window_dilation=(1, 1, *rhs_dilation),
    )
    batches = np.split(patches, batch_group_count)
    groups = [batch[:, i] for batch in batches for i in range(feature_group_count)]
    filters = np.split(as_rows(kernel, range(1, kernel.ndim)), len(groups))
    result = np.concatenate([g @ f.T for g, f in zip(groups, filters, strict=True)], -1)
    return np.moveaxis(result, -1, 1).transpose(np.argsort(result_axes))


def _dft(x: np.ndarray, roots: np.ndarray) -> np.ndarray:
    """The transform of the last axis, by Cooley and Tukey. `roots` are those of unity, in order."""
    n = len(roots)
    if n <= 1:
        return x
    radix, k = next(p for p in range(2, n + 1) if n % p == 0), np.arange(n)
    parts = (_dft(x[..., j::radix], roots[::radix]) for j in range(radix))
    return reduce(
        np.add, (y[..., k % (n // radix)] * roots[j * k % n] for j, y in enumerate(parts))
    )


def _fft(x: np.ndarray, *, fft_type: Any, fft_lengths: Any) -> np.ndarray:
    is_inverse, is_real = fft_type.name.startswith("I"), "R" in fft_type.name
    for axis, n in enumerate(fft_lengths, -len(fft_lengths)):
        if is_inverse and is_real and axis == -1:
            x = np.concatenate([x, np.conj(x[..., (n - 1) // 2 : 0 : -1])], -1)
        turns = (mp.mpf(2 * k if is_inverse else -2 * k) / n for k in range(n))
        roots = np.array([mp.expjpi(t) for t in turns], object)
        x = _dft(x.swapaxes(axis, -1), roots).swapaxes(axis, -1) / (n if is_inverse and n else 1)
    if is_inverse or not is_real:
        return x
    n = fft_lengths[-1]
    return x[..., : n // 2 + 1] if n else x.sum(-1, keepdims=True)  # bin 0 is an empty sum


RULES: Rules = {
    **{name: partial(_reduce, fold) for name, fold in _FOLDS.items()},
    "cumsum": partial(_accumulate, np.add),
    "cumprod": partial(_accumulate, np.multiply),
    "cummax": partial(_accumulate, np.frompyfunc(maximum, 2, 1)),
    "cummin": partial(_accumulate, np.frompyfunc(minimum, 2, 1)),
    "cumlogsumexp": partial(_accumulate, np.frompyfunc(log_add_exp, 2, 1)),
    "reduce_window_sum": partial(_reduce_window, "reduce_sum", lambda _: 0),
    "reduce_window_max": partial(_reduce_window, "reduce_max", _lowest),
    "reduce_window_min": partial(_reduce_window, "reduce_min", _highest),
    "select_and_gather_add": _select_and_gather,
    "select_and_scatter_add": _select_and_scatter,
    "dot_general": _dot,
    "conv_general_dilated": _convolve,
    "fft": _fft,
}
