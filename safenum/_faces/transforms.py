"""From the arguments of a NumPy or SciPy transform to a `Transform` and its arithmetic."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from safenum._faces.arguments import (
    array_like,
    check_accuracy,
    negative_axis,
    static_int,
    static_ints,
)
from safenum._guards.sharding import aval_of, with_whole_axes
from safenum._guards.wide import Arithmetic, evaluate
from safenum._kernels.arithmetic import in_working_precision
from safenum._kernels.transforms.bluestein import MAX_LENGTH
from safenum._kernels.transforms.fourier import Form, Fourier
from safenum._kernels.transforms.lengths import costs_the_backend_digits
from safenum._kernels.transforms.precision import rounded_once
from safenum._kernels.transforms.transform import Resize, Step, Transform
from safenum._kernels.transforms.trigonometric import TRANSPOSED_TYPE, Trigonometric, period

Ints = tuple[int, ...]


class UnknownTypeError(NotImplementedError, ValueError):
    """No such transform type. JAX raises the first of these classes and SciPy the second."""


def one_axis(name: str, n: Any, axis: Any) -> tuple[Ints | None, Ints | None]:
    """The `s` and `axes` that a 1-D transform's `n` and `axis` stand for."""
    if isinstance(axis, list | tuple):
        raise ValueError(f"{name} does not support multiple axes, got {axis!r}. Use {name}n.")
    if n is not None and (n := static_int(name, "n", n)) < 1:
        raise ValueError(f"{name}: invalid length n={n}; it should be positive.")
    return (
        None if n is None else (n,),
        None if axis is None else (static_int(name, "axis", axis),),
    )


def many_axes(name: str, s: Any, axes: Any) -> tuple[Ints | None, Ints | None]:
    """The `s` and `axes` of an n-D transform. -1 in `s` stands for the input's own length."""
    s, axes = static_ints(name, "s", s), static_ints(name, "axes", axes)
    if s is not None and any(n < 1 and n != -1 for n in s):
        raise ValueError(
            f"{name}: invalid number of data points in s={s}; each should be positive, or -1."
        )
    if s is not None and axes is not None and len(s) != len(axes):
        raise ValueError(f"{name}: s={s} and axes={axes} have different lengths.")
    return s, axes


def two_axes(name: str, s: Any, axes: Any) -> tuple[Ints | None, Ints | None]:
    s, axes = many_axes(name, s, axes)
    if axes is not None and len(axes) != 2:
        raise ValueError(f"{name} only supports 2 axes, got {axes}. Use {name[:-1]}n.")
    return s, axes


def fourier(
    name: str,
    a: Any,
    s: Ints | None,
    axes: Ints | None,
    norm: str | None,
    accuracy: str,
    form: Form,
    inverse: bool,
) -> jax.Array:
    _check_options(name, norm, accuracy)
    return _fourier(array_like(name, a), name, s, axes, norm, accuracy, form, inverse)


def trigonometric(
    name: str,
    x: Any,
    family: str,
    type: Any,
    s: Ints | None,
    axes: Ints | None,
    norm: str | None,
    orthogonalize: bool | None,
    accuracy: str,
    inverse: bool,
) -> jax.Array:
    _check_options(name, norm, accuracy)
    if (type := static_int(name, "type", type)) not in TRANSPOSED_TYPE:
        raise UnknownTypeError(f"{name}: invalid type {type}; it should be 1, 2, 3 or 4.")
    orthogonal = norm == "ortho" if orthogonalize is None else bool(orthogonalize)
    x = array_like(name, x)
    return _trigonometric(
        x, name, family == "dst", type, s, axes, norm, orthogonal, accuracy, inverse
    )


def _check_options(name: str, norm: Any, accuracy: Any) -> None:
    check_accuracy(name, accuracy)
    if norm not in (None, "backward", "ortho", "forward"):
        raise ValueError(
            f'{name}: invalid norm {norm!r}; it should be "backward", "ortho" or "forward".'
        )


@partial(jax.jit, static_argnums=range(1, 8))
def _fourier(
    x: jax.Array,
    name: str,
    s: Ints | None,
    axes: Ints | None,
    norm: str | None,
    accuracy: str,
    form: Form,
    inverse: bool,
) -> jax.Array:
    if form == "to_half" and jnp.iscomplexobj(x):
        raise ValueError(
            f"{name}: only real input is supported, got {x.dtype}. Use the complex transform."
        )
    axes, lengths = axes_and_lengths(name, x, s, axes)
    real = precision_of(x.dtype)
    dtype = real if form == "from_half" else np.result_type(real, np.complex64)
    if not axes:
        return x.astype(real if form == "to_half" else np.result_type(real, np.complex64))
    taken = lengths
    if form == "from_half":
        if s is None:
            lengths = (*lengths[:-1], max(0, 2 * (lengths[-1] - 1)))
        taken = (*lengths[:-1], lengths[-1] // 2 + 1)
    divisor_squared = _divisor_squared(math.prod(lengths), norm, inverse)
    step = Fourier(axes, lengths, form, inverse, divisor_squared, doubled=form == "from_half")
    weak_type = aval_of(x).weak_type and jax_fft_keeps_weak_types(norm)
    return _apply(name, [step], x, axes, taken, dtype, accuracy, weak_type)


@partial(jax.jit, static_argnums=range(1, 10))
def _trigonometric(
    x: jax.Array,
    name: str,
    sine: bool,
    type: int,
    s: Ints | None,
    axes: Ints | None,
    norm: str | None,
    orthogonal: bool,
    accuracy: str,
    inverse: bool,
) -> jax.Array:
    axes, lengths = axes_and_lengths(name, x, s, axes)
    if type == 1 and not sine and 1 in lengths:
        raise ValueError(f"{name}: type 1 needs at least 2 points along each axis, got {lengths}.")
    dtype = x.dtype if jnp.iscomplexobj(x) else precision_of(x.dtype)
    type = TRANSPOSED_TYPE[type] if inverse else type
    # SciPy halves an edge input. The orthogonal forms put sqrt(1/2) on each edge instead.
    edges = (Fraction(1, 2), Fraction(1, 2)) if orthogonal else (Fraction(1, 4), Fraction(1))
    steps = []
    for axis, n in zip(axes, lengths, strict=True):
        scale = Fraction(1, _divisor_squared(max(period(sine, type, n), 1), norm, inverse))
        steps.append(Trigonometric((axis,), n, sine, type, scale, *edges))
    return _apply(name, steps, x, axes, lengths, dtype, accuracy)


def axes_and_lengths(name: str, x: Any, s: Ints | None, axes: Ints | None) -> tuple[Ints, Ints]:
    if axes is None:
        if s is not None and len(s) > x.ndim:
            raise ValueError(f"{name}: s={s} requires more axes than are present ({x.ndim}).")
        axes = tuple(range(-(x.ndim if s is None else len(s)), 0))
    axes = tuple(negative_axis(name, axis, x.ndim) for axis in axes)
    if len(set(axes)) != len(axes):
        raise ValueError(f"{name} does not support repeated axes; all axes must be unique.")
    present = tuple(x.shape[axis] for axis in axes)
    if not all(isinstance(n, int) for n in present):
        raise NotImplementedError(
            f"{name}: the transformed axes have symbolic lengths {present}. "
            "Export with static lengths there; other axes may be symbolic."
        )
    if s is None:
        return axes, present
    return axes, tuple(old if n == -1 else n for old, n in zip(present, s, strict=True))


def precision_of(dtype: np.dtype) -> np.dtype:
    """The real type of a transform's result: float64 for 64-bit input, integers too."""
    bits = jnp.finfo(dtype).bits if dtype.kind == "c" else 8 * dtype.itemsize
    return np.dtype(np.float64 if bits == 64 else np.float32)


def _divisor_squared(size: int, norm: str | None, inverse: bool) -> int:
    if norm == "ortho":
        return size
    return size**2 if inverse != (norm == "forward") else 1


def jax_fft_keeps_weak_types(norm: str | None) -> bool:
    with jax.numpy_dtype_promotion("standard"):
        return (
            jax.make_jaxpr(lambda: jnp.fft.fft(jnp.full(2, 1.0), norm=norm))()
            .out_avals[0]
            .weak_type
        )


def _apply(
    name: str,
    steps: Sequence[Step],
    x: jax.Array,
    axes: Ints,
    taken: Ints,
    dtype: np.dtype,
    accuracy: str,
    weak_type: bool = False,
) -> jax.Array:
    """Run `steps` on `x`, cropped or padded to the lengths `taken` along `axes`."""
    present = tuple(x.shape[axis] for axis in axes)
    if present != taken:
        steps = [Resize(axes, present, taken), *steps]
    transform = Transform(tuple(steps))
    shape = transform.result_shape(x.shape)
    if any(isinstance(n, int) and n == 0 for n in (*x.shape, *shape)):
        return jnp.zeros(shape, dtype)
    arithmetic = _arithmetic(name, transform.fft_lengths, dtype, accuracy)
    run = partial(evaluate, transform, arithmetic=arithmetic, dtype=dtype, weak_type=weak_type)
    return with_whole_axes(run, x, axes)


def _arithmetic(name: str, lengths: Ints, dtype: np.dtype, accuracy: str) -> Arithmetic:
    if accuracy == "fast":
        return in_working_precision
    if accuracy == "high" and jnp.finfo(dtype).bits == 64:
        needs_help = any(map(costs_the_backend_digits, lengths)) and max(lengths) <= MAX_LENGTH
        return rounded_once if needs_help else in_working_precision
    check_length(name, lengths, dtype)
    return rounded_once


def check_length(name: str, lengths: Ints, dtype: np.dtype) -> None:
    """Refuse an FFT that is too long to round once."""
    if jnp.finfo(dtype).bits == 64 and max(lengths, default=0) > MAX_LENGTH:
        raise ValueError(
            f'{name}: the bound of accuracy="highest" covers FFTs of up to {MAX_LENGTH} points, '
            f'and this one has {max(lengths)}. Pass accuracy="high".'
        )
