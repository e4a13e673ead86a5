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

from safenum._faces.arguments import array_like, check_accuracy, negative_axis, static_int
from safenum._guards.sharding import aval_of, with_whole_axes
from safenum._guards.wide import Arithmetic, evaluate
from safenum._kernels.arithmetic import in_working_precision
from safenum._kernels.transforms.bluestein import MAX_LENGTH
from safenum._kernels.transforms.fourier import Form, Fourier
from safenum._kernels.transforms.lengths import costs_the_backend_digits
from safenum._kernels.transforms.precision import rounded_once
from safenum._kernels.transforms.transform import Resize, Step, Transform
from safenum._kernels.transforms.trigonometric import TRANSPOSED_TYPE, Trigonometric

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
    type: Any,
    s: Ints | None,
    axes: Ints | None,
    norm: str | None,
    orthogonalize: bool | None,
    accuracy: str,
    inverse: bool,
) -> jax.Array:
    _check_options(name, norm, accuracy)
    if (type := static_int(name, "type", type)) not in (2, 3):
        raise UnknownTypeError(f"{name}: type {type} is not implemented; it should be 2 or 3.")
    orthogonal = norm == "ortho" if orthogonalize is None else bool(orthogonalize)
    x = array_like(name, x)
    return _trigonometric(x, name, type, s, axes, norm, orthogonal, accuracy, inverse)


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
    axes, lengths = _axes_and_lengths(name, x, s, axes)
    real = _precision(x.dtype)
    dtype = real if form == "from_half" else np.result_type(real, np.complex64)
    if not axes:
        return x.astype(np.result_type(real, np.complex64))
    taken = lengths
    if form == "from_half":
        if s is None or s[-1] == -1:
            lengths = (*lengths[:-1], max(0, 2 * (lengths[-1] - 1)))
        taken = (*lengths[:-1], lengths[-1] // 2 + 1)
    divisor_squared = _divisor_squared(math.prod(lengths), norm, inverse)
    step = Fourier(axes, lengths, form, inverse, divisor_squared, doubled=form == "from_half")
    weak_type = aval_of(x).weak_type and _jax_fft_keeps_weak_types(norm)
    return _apply(name, [step], x, axes, taken, dtype, accuracy, weak_type)


@partial(jax.jit, static_argnums=range(1, 9))
def _trigonometric(
    x: jax.Array,
    name: str,
    type: int,
    s: Ints | None,
    axes: Ints | None,
    norm: str | None,
    orthogonal: bool,
    accuracy: str,
    inverse: bool,
) -> jax.Array:
    axes, lengths = _axes_and_lengths(name, x, s, axes)
    dtype = x.dtype if jnp.iscomplexobj(x) else _precision(x.dtype)
    type = TRANSPOSED_TYPE[type] if inverse else type
    # SciPy halves an edge input. The orthogonal forms put sqrt(1/2) on each edge instead.
    edges = (Fraction(1, 2), Fraction(1, 2)) if orthogonal else (Fraction(1, 4), Fraction(1))
    steps = [
        Trigonometric(
            (axis,), n, type, Fraction(1, _divisor_squared(max(2 * n, 1), norm, inverse)), *edges
        )
        for axis, n in zip(axes, lengths, strict=True)
    ]
    return _apply(name, steps, x, axes, lengths, dtype, accuracy)


def _axes_and_lengths(
    name: str, x: jax.Array, s: Ints | None, axes: Ints | None
) -> tuple[Ints, Ints]:
    if axes is None:
        axes = tuple(range(-(x.ndim if s is None else len(s)), 0))
    axes = tuple(negative_axis(name, axis, x.ndim) for axis in axes)
    present = tuple(x.shape[axis] for axis in axes)
    if not all(isinstance(n, int) for n in present):
        raise NotImplementedError(
            f"{name}: the transformed axes have symbolic lengths {present}. "
            "Export with static lengths there; other axes may be symbolic."
        )
    if s is None:
        return axes, present
    return axes, tuple(old if n == -1 else n for old, n in zip(present, s, strict=True))


def _precision(dtype: np.dtype) -> np.dtype:
    """The real type of a transform's result: float64 for 64-bit input, integers too."""
    bits = jnp.finfo(dtype).bits if dtype.kind == "c" else 8 * dtype.itemsize
    return np.dtype(np.float64 if bits == 64 else np.float32)


def _divisor_squared(period: int, norm: str | None, inverse: bool) -> int:
    if norm == "ortho":
        return period
    return period**2 if inverse != (norm == "forward") else 1


def _jax_fft_keeps_weak_types(norm: str | None) -> bool:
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
    if jnp.finfo(dtype).bits < 64:
        return rounded_once
    longest = max(lengths, default=0)
    if accuracy == "high":
        needs_help = longest <= MAX_LENGTH and any(map(costs_the_backend_digits, lengths))
        return rounded_once if needs_help else in_working_precision
    if longest > MAX_LENGTH:
        raise ValueError(
            f'{name}: accuracy="highest" is proven for FFTs of up to {MAX_LENGTH} points, and this '
            f'one has {longest}. Pass accuracy="high".'
        )
    return rounded_once
