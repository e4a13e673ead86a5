"""From the arguments of a NumPy or SciPy transform to a `Transform`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from safenum._api.arguments import (
    array_like,
    check_choice,
    negative_axis,
    static_int,
    static_ints,
    static_whole,
)
from safenum._arithmetic.levels import Accuracy
from safenum._compat.sharding import aval_of, with_whole_axes
from safenum._guards.debugging import always_jit, show_to_checks
from safenum._kernels.transforms.fourier import Form, Fourier
from safenum._kernels.transforms.transform import Resize, Step, Transform, transform_level
from safenum._kernels.transforms.trigonometric import TRANSPOSED_TYPE, Trigonometric, period
from safenum._tracing.dtypes import working_type
from safenum._tracing.primitive import evaluate

Ints = tuple[int, ...]

# Function name without its suffix: form and direction of the sum.
FOURIER: dict[str, tuple[Form, bool]] = {
    "fft": ("full", False),
    "ifft": ("full", True),
    "rfft": ("to_half", False),
    "irfft": ("from_half", True),
    "hfft": ("from_half", False),
    "ihfft": ("to_half", True),
}


class UnknownTypeError(NotImplementedError, ValueError):
    """No such transform type. JAX raises the first of these classes and SciPy the second."""


def one_axis(n: Any, axis: Any, **_: Any) -> tuple[Ints | None, Ints | None]:
    """The `s` and `axes` that a 1-D transform's `n` and `axis` stand for."""
    if isinstance(axis, list | tuple):
        raise ValueError(f"it does not support multiple axes, got {axis!r}. Use its n-D form.")
    if n is not None and (n := static_int("n", n)) < 1:
        raise ValueError(f"invalid length n={n}; it should be positive.")
    return static_ints("n", n), None if axis is None else (static_int("axis", axis),)


def many_axes(s: Any, axes: Any, **_: Any) -> tuple[Ints | None, Ints | None]:
    """The `s` and `axes` of an n-D transform. -1 in `s` stands for the input's own length."""
    s, axes = static_ints("s", s), static_ints("axes", axes)
    if s is not None and any(n < 1 and n != -1 for n in s):
        raise ValueError(f"invalid number of data points in s={s}; each should be positive, or -1.")
    if s is not None and axes is not None and len(s) != len(axes):
        raise ValueError(f"s={s} and axes={axes} have different lengths.")
    return s, axes


def two_axes(s: Any, axes: Any) -> tuple[Ints | None, Ints | None]:
    s, axes = many_axes(s, axes)
    if axes is not None and len(axes) != 2:
        raise ValueError(f"it only supports 2 axes, got {axes}. Use its n-D form.")
    return s, axes


def fourier(name: str, read: Any, a: Any, norm: Any, accuracy: Accuracy, **given: Any) -> jax.Array:
    """`read` takes the lengths and the axes from the other arguments."""
    s, axes = read(**given)
    return _fourier(array_like(a), name, s, axes, _checked_norm(norm), accuracy)


def trigonometric(
    name: str, read: Any, x: Any, type: Any, norm: Any, orthogonalize: Any, accuracy: Any, **k: Any
) -> jax.Array:
    if (type := static_whole("type", type)) not in TRANSPOSED_TYPE:
        raise UnknownTypeError(f"invalid type {type}; it should be 1, 2, 3 or 4.")
    norm = _checked_norm(norm)
    form = type, norm, norm == "ortho" if orthogonalize is None else bool(orthogonalize)
    s, axes = read(**k)
    return _trigonometric(array_like(x), name, s, axes, form, accuracy)


def _checked_norm(norm: Any) -> str | None:
    check_choice("norm", norm, None, "backward", "ortho", "forward")
    return norm


@always_jit(static_argnums=range(1, 6))
def _fourier(
    x: jax.Array, name: str, s: Ints | None, axes: Ints | None, norm: str | None, accuracy: Accuracy
) -> jax.Array:
    form, inverse = FOURIER[name]
    if form == "to_half" and jnp.iscomplexobj(x):
        raise ValueError(f"only real input is supported, got {x.dtype}. Use the complex transform.")
    axes, lengths = axes_and_lengths(x, s, axes)
    real = working_type(x.dtype)
    dtype = real if form == "from_half" else np.result_type(real, np.complex64)
    if not axes:
        # Whether that is real or complex differs between JAX versions.
        stock = {"to_half": jnp.fft.rfftn, "from_half": jnp.fft.irfftn}.get(form, jnp.fft.fftn)
        is_complex = jax.eval_shape(lambda: stock(np.zeros((), real), axes=())).dtype.kind == "c"
        return x.astype(np.result_type(real, np.complex64)) if is_complex else x.real.astype(real)
    taken = lengths
    if form == "from_half":
        if s is None:
            lengths = (*lengths[:-1], max(0, 2 * (lengths[-1] - 1)))
        taken = (*lengths[:-1], lengths[-1] // 2 + 1)
    divisor_squared = _divisor_squared(math.prod(lengths), norm, inverse)
    step = Fourier(axes, lengths, form, inverse, divisor_squared, doubled=form == "from_half")
    weak_type = aval_of(x).weak_type and jax_fft_keeps_weak_types(norm)
    return _apply([step], x, axes, taken, dtype, accuracy, weak_type)


@always_jit(static_argnums=range(1, 6))
def _trigonometric(
    x: jax.Array, name: str, s: Ints | None, axes: Ints | None, form: Any, accuracy: Accuracy
) -> jax.Array:
    type, norm, orthogonal = form
    inverse, sine = name.startswith("i"), name.endswith("dst")
    axes, lengths = axes_and_lengths(x, s, axes)
    if not axes:
        return x
    if type == 1 and not sine and 1 in lengths:
        raise ValueError(f"type 1 needs at least 2 points along each axis, got {lengths}.")
    dtype = x.dtype if jnp.iscomplexobj(x) else working_type(x.dtype)
    type = TRANSPOSED_TYPE[type] if inverse else type
    # SciPy halves an edge input. The orthogonal forms put sqrt(1/2) on each edge instead.
    edges = (Fraction(1, 2), Fraction(1, 2)) if orthogonal else (Fraction(1, 4), Fraction(1))
    steps = []
    for axis, n in zip(axes, lengths, strict=True):
        scale = Fraction(1, _divisor_squared(max(period(sine, type, n), 1), norm, inverse))
        steps.append(Trigonometric((axis,), n, sine, type, scale, *edges))
    return _apply(steps, x, axes, lengths, dtype, accuracy)


def axes_and_lengths(x: Any, s: Ints | None, axes: Ints | None) -> tuple[Ints, Ints]:
    if axes is None:
        if s is not None and len(s) > x.ndim:
            raise ValueError(f"s={s} requires more axes than are present ({x.ndim}).")
        axes = tuple(range(-(x.ndim if s is None else len(s)), 0))
    axes = tuple(negative_axis(axis, x.ndim) for axis in axes)
    if len(set(axes)) != len(axes):
        raise ValueError("it does not support repeated axes; all axes must be unique.")
    present = tuple(x.shape[axis] for axis in axes)
    if not all(isinstance(n, int) for n in present):
        raise NotImplementedError(
            f"the transformed axes have symbolic lengths {present}. "
            "Export with static lengths there; other axes may be symbolic."
        )
    if s is None:
        return axes, present
    return axes, tuple(old if n == -1 else n for old, n in zip(present, s, strict=True))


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
    steps: Sequence[Step],
    x: jax.Array,
    axes: Ints,
    taken: Ints,
    dtype: np.dtype,
    accuracy: Accuracy,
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
    level = transform_level(transform.fft_lengths, dtype, accuracy)
    run = partial(evaluate, transform, level=level, dtype=dtype, weak_type=weak_type)
    return as_an_fft(with_whole_axes(run, x, axes))


def as_an_fft(y: jax.Array) -> jax.Array:
    """Show `checkify` the result as that of an FFT, of length 1, for it to find NaNs in."""
    spectral = np.result_type(working_type(y.dtype), np.complex64)
    show_to_checks(lambda y: lax.fft(y[..., None].astype(spectral), "fft", (1,)), y)
    return y
