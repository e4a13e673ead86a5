"""Initializers of weights, drawn and scaled in float32 or wider, and rounded once."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.nn import initializers as stock
from jax.typing import DTypeLike

from safenum._api.arguments import check_choice, static_shape
from safenum._api.public import errors_of
from safenum._api.random import continuous
from safenum._guards.debugging import always_jit
from safenum._kernels.random.clamp import nearest, nearest_within, predecessor, successor
from safenum._tracing.dtypes import with_parts, working_type

Axes = int | Sequence[int]
Ends = tuple[Any, Any] | None
Initializer = Callable[..., jax.Array]

_MODULE = "safenum.nn.initializers"
# The variance of a standard normal variable, given that it lies in (-2, 2).
_TRUNCATED_VARIANCE = 1 - 4 * math.exp(-2) / (math.sqrt(2 * math.pi) * math.erf(math.sqrt(2)))
_FANS: dict[str, Callable[[float, float], float]] = {
    "fan_in": lambda inputs, outputs: inputs,
    "fan_out": lambda inputs, outputs: outputs,
    "fan_avg": lambda inputs, outputs: (inputs + outputs) / 2,
    "fan_geo_avg": lambda inputs, outputs: math.sqrt(inputs * outputs),
}
# Each has a sampler, its variance, and the ends of its support.
_STANDARD: dict[str, tuple[Callable[..., jax.Array], float, Ends]] = {
    "normal": (continuous.normal, 1, None),
    "truncated_normal": (
        partial(continuous.truncated_normal, lower=-2, upper=2),
        _TRUNCATED_VARIANCE,
        (-2, 2),
    ),
    "uniform": (partial(continuous.uniform, minval=-1), 1 / 3, (-1, 1)),
}


def _scaled(
    sampler: Any, scale: Callable[[Any], Any], ends: Ends, dtype: Any, if_complex: Any = None
) -> Initializer:
    """`scale(shape)` multiplies the samples, and the `ends` that they must stay between."""

    @errors_of(_MODULE, exact=True)
    def init(key: Any, shape: Any, dtype: Any = dtype, out_sharding: Any = None) -> jax.Array:
        granted = np.dtype(jax.dtypes.canonicalize_dtype(float if dtype is None else dtype))
        if granted.kind == "c" and if_complex:
            return if_complex(key, shape, granted)
        if not jnp.issubdtype(granted, jnp.inexact):
            raise ValueError(f"dtype must be a float or complex dtype, got {granted}.")
        work, shape = with_parts(granted, working_type(granted)), static_shape(shape)
        x = sampler(key, shape=shape, dtype=work, out_sharding=out_sharding)
        factor = scale(shape)
        x = x * jnp.asarray(factor, work)
        if ends is None:
            return nearest(x, granted)
        a, b = (_product(end, factor, work) for end in ends)
        return _nearest_between(x, a, b, granted)

    return init


@always_jit(static_argnums=3)
def _nearest_between(x: jax.Array, a: jax.Array, b: jax.Array, dtype: np.dtype) -> jax.Array:
    """The nearest number of `dtype` that lies strictly between a and b, in either order."""
    return nearest_within(x, successor(jnp.minimum(a, b)), predecessor(jnp.maximum(a, b)), dtype)


def _product(a: Any, b: Any, dtype: np.dtype) -> jax.Array:
    """Host numbers are multiplied before they are rounded, so that no float lies in the error."""
    if isinstance(a, jax.Array) or isinstance(b, jax.Array):
        return jnp.asarray(a, dtype) * jnp.asarray(b, dtype)
    with np.errstate(all="ignore"):
        return jnp.asarray((np.asarray(a, float) * np.asarray(b, float)).astype(dtype))


def uniform(scale: Any = 1e-2, dtype: DTypeLike | None = None) -> Initializer:
    """An initializer of numbers that are uniform between 0 and `scale`, and never `scale`."""
    # Rounding keeps the sign, so the end at 0 needs no guard, and 0 itself may be drawn.
    return _scaled(continuous.uniform, lambda _: scale, (-1, 1), dtype)


def normal(stddev: Any = 1e-2, dtype: DTypeLike | None = None) -> Initializer:
    """An initializer of normal numbers with mean 0."""
    return _scaled(continuous.normal, lambda _: stddev, None, dtype)


def truncated_normal(
    stddev: Any = 1e-2, dtype: DTypeLike | None = None, lower: Any = -2.0, upper: Any = 2.0
) -> Initializer:
    """An initializer of `stddev` times standard normal numbers that lie in (lower, upper)."""
    sampler = partial(continuous.truncated_normal, lower=lower, upper=upper)
    return _scaled(sampler, lambda _: stddev, (lower, upper), dtype)


def variance_scaling(
    scale: Any,
    mode: str,
    distribution: str,
    in_axis: Axes = -2,
    out_axis: Axes = -1,
    batch_axis: Axes = (),
    dtype: DTypeLike | None = None,
) -> Initializer:
    """An initializer of numbers with the variance `scale` over the fan that `mode` names.

    For a complex dtype, the uniform and the truncated distribution are JAX's own.
    """
    check_choice("mode", mode, *_FANS)
    check_choice("distribution", distribution, *_STANDARD)
    (sampler, variance, ends), axes = _STANDARD[distribution], (in_axis, out_axis, batch_axis)

    def deviation(shape: tuple[int, ...]) -> Any:
        if len(shape) < 2 and in_axis == -2:
            raise ValueError(
                f"weights of shape {shape} have no fan: they need two axes, or an in_axis."
            )
        inputs, outputs, batch = (
            math.prod(shape[i] for i in np.ravel(a).astype(int)) for a in axes
        )
        if not (size := math.prod(shape)):
            return 0
        return (
            scale / (variance * _FANS[mode](size / (outputs * batch), size / (inputs * batch)))
        ) ** 0.5

    jaxs: Any = stock.variance_scaling
    if_complex = None if distribution == "normal" else jaxs(scale, mode, distribution, *axes)
    return _scaled(sampler, deviation, ends, dtype, if_complex)


def _named(name: str, scale: float, mode: str, distribution: str) -> Callable[..., Initializer]:
    def make(
        in_axis: Axes = -2,
        out_axis: Axes = -1,
        batch_axis: Axes = (),
        dtype: DTypeLike | None = None,
    ) -> Initializer:
        return variance_scaling(scale, mode, distribution, in_axis, out_axis, batch_axis, dtype)

    make.__name__ = make.__qualname__ = name
    make.__doc__ = f"`variance_scaling({scale}, {mode!r}, {distribution!r})`."
    return make


glorot_normal = xavier_normal = _named("glorot_normal", 1, "fan_avg", "truncated_normal")
glorot_uniform = xavier_uniform = _named("glorot_uniform", 1, "fan_avg", "uniform")
he_normal = kaiming_normal = _named("he_normal", 2, "fan_in", "truncated_normal")
he_uniform = kaiming_uniform = _named("he_uniform", 2, "fan_in", "uniform")
lecun_normal = _named("lecun_normal", 1, "fan_in", "truncated_normal")
lecun_uniform = _named("lecun_uniform", 1, "fan_in", "uniform")

__all__ = [
    "glorot_normal", "glorot_uniform", "he_normal", "he_uniform", "kaiming_normal",
    "kaiming_uniform", "lecun_normal", "lecun_uniform", "normal", "truncated_normal", "uniform",
    "variance_scaling", "xavier_normal", "xavier_uniform",
]  # fmt: skip
