"""Convolution by FFT. See `docs/transforms.md`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from safenum._api.arguments import array_like, check_choice, negative_axis, static_ints
from safenum._api.transforms.plan import as_an_fft, jax_fft_keeps_weak_types
from safenum._arithmetic.levels import Accuracy
from safenum._compat.sharding import keeping_marks
from safenum._guards.debugging import always_jit
from safenum._kernels.transforms.convolution import Convolution
from safenum._kernels.transforms.lengths import next_smooth
from safenum._kernels.transforms.transform import transform_level
from safenum._tracing.dtypes import with_parts, working_type
from safenum._tracing.primitive import evaluate


def fftconvolve(
    in1: ArrayLike,
    in2: ArrayLike,
    mode: str = "full",
    axes: Sequence[int] | int | None = None,
    *,
    accuracy: Accuracy = "high",
) -> jax.Array:
    """The convolution over `axes`, by FFT, rounded once at the end. Other axes broadcast.

    `accuracy` is as for the transforms, and the error is normwise: relative to the product of
    the inputs' norms.

    Examples:
        >>> import jax.numpy as jnp
        >>> fftconvolve(jnp.array([1.0, 2.0, 3.0]), jnp.array([1.0, 0.5])).tolist()
        [1.0, 2.5, 4.0, 1.5]
    """
    check_choice("mode", mode, "full", "same", "valid")
    operands = array_like(in1), array_like(in2)
    return _fftconvolve(*operands, mode, static_ints("axes", axes), accuracy)


@always_jit(static_argnums=(2, 3, 4))
def _fftconvolve(
    a: jax.Array, b: jax.Array, mode: str, axes: tuple[int, ...] | None, accuracy: Accuracy
) -> jax.Array:
    kernel = _plan(a.shape, b.shape, mode, axes)
    promoted, is_weak = jax.dtypes.result_type(a, b, return_weak_type_flag=True)
    dtype = with_parts(promoted, working_type(promoted))
    if not kernel.axes and jnp.issubdtype(promoted, jnp.inexact):
        dtype = promoted  # a plain product, as in JAX
    if any(isinstance(n, int) and n == 0 for n in (*a.shape, *b.shape)):
        return jnp.zeros(0, dtype)
    if dtype.kind == "c":
        a, b = (x if x.dtype.kind == "c" else x.astype(dtype) for x in (a, b))
    weak_type = (
        is_weak and promoted.kind in "fc" and (not kernel.axes or jax_fft_keeps_weak_types(None))
    )
    level = transform_level(kernel.sizes, dtype, accuracy)
    run = partial(evaluate, kernel, level=level, dtype=dtype, weak_type=weak_type)
    return keeping_marks(lambda a, b: as_an_fft(run(a, b)), a, b)


def _plan(
    first: tuple[int, ...], second: tuple[int, ...], mode: str, chosen: tuple[int, ...] | None
) -> Convolution:
    shapes, rank = f"shapes {first} and {second}", len(first)
    if rank != len(second):
        raise ValueError(f"in1 and in2 should have the same dimensionality, got {shapes}.")
    named = [negative_axis(i, rank) for i in (range(rank) if chosen is None else chosen)]
    if len(set(named)) != len(named) or chosen == ():
        raise ValueError(f"axes must be distinct and not empty, got {chosen}.")
    # Along an axis of length 1, convolving is broadcasting.
    axes = tuple(sorted(i for i in named if first[i] != 1 and second[i] != 1))
    full, valid = [], []
    for axis, (m, n) in enumerate(zip(first, second, strict=True), -rank):
        if axis not in axes and m != n and 1 not in (m, n):
            raise ValueError(f"{shapes} do not broadcast along axis {axis + rank}.")
        full.append(m + n - 1 if axis in axes else m if n == 1 else n)
        valid.append(abs(m - n) + 1 if axis in axes else full[-1])
    if mode == "valid" and {-1, 1} <= {np.sign(first[i] - second[i]) for i in axes}:
        raise ValueError(
            f'in "valid" mode, one input must be at least as large as the other along '
            f"every axis, got {shapes}."
        )
    lengths = {"full": full, "same": list(first), "valid": valid}[mode]
    windows = tuple(((whole - n) // 2, n) for whole, n in zip(full, lengths, strict=True))
    return Convolution(axes, tuple(next_smooth(max(full[i], 1), 5) for i in axes), windows)
