"""What the samplers share: checks of their arguments, and the step from a key to its bits."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import DTypeLike

from safenum._api.arguments import (
    array_like,
    check_choice,
    requested_dtype,
    single_key,
    static_shape,
)
from safenum._compat.sharding import aval_of, explicit_sharding, partitioned_by_compiler
from safenum._guards.debugging import always_jit
from safenum._guards.pin import cast
from safenum._kernels.random.threefry import Purpose, Words, random_words, stream_keys
from safenum._tracing.dtypes import working_type
from safenum._tracing.sealed import sealed

Shape = tuple[Any, ...]
Requirement = tuple[str, Callable[..., Any]]  # in words, and as a test of the parameters


def check_mode(mode: Any) -> None:
    check_choice("mode", mode, None, "low", "high", "highest")


def check_method(method: Any) -> None:
    check_choice("method", method, "exact", "approximate")


def requested_float(asked: DTypeLike | None, or_complex: bool = False) -> np.dtype:
    dtype = requested_dtype(asked)
    if not jnp.issubdtype(dtype, jnp.inexact if or_complex else jnp.floating):
        kind = "float or complex" if or_complex else "real float"
        raise ValueError(f"dtype must be a {kind} dtype, got {dtype}.")
    if jnp.finfo(dtype).bits < 8 or float(jnp.finfo(dtype).min) > 0:
        raise TypeError(
            f"dtype must be signed and have at least 8 bits, got {dtype}. Draw in float32 and cast."
        )
    return dtype


def parameter(label: str, x: Any, or_complex: bool = False) -> Any:
    """One array, or a scalar. Lists are converted, since JAX's samplers take some."""
    if isinstance(x, list | tuple):
        x = (jnp if any(isinstance(v, jax.Array) for v in jax.tree.leaves(x)) else np).asarray(x)
    x = array_like(x)
    if np.iscomplexobj(x) and not or_complex:
        raise ValueError(f"{label} must be real, got {jnp.result_type(x)}.")
    return x


def require(rule: str, holds: Callable[..., Any], dtype: DTypeLike, **parameters: Any) -> None:
    """Check Python and NumPy parameters, in the `dtype` that they will be used in.

    The values of a JAX array would need a wait.
    """
    if any(isinstance(x, jax.Array) for x in parameters.values()):
        return
    values = np.broadcast_arrays(*(np.asarray(x, np.float64) for x in parameters.values()))
    with np.errstate(over="ignore"):
        broken = ~holds(*(x.astype(dtype) for x in values))
    if broken.any():
        got = ", ".join(f"{k}={x[broken][0]}" for k, x in zip(parameters, values, strict=True))
        raise ValueError(f"{rule} in {np.dtype(dtype)}, got {got}.")


def sample_shape(shape: Sequence[int] | None, *batches: Shape) -> Shape:
    """`shape`, which the parameters' shapes must broadcast to, or else their common shape."""
    given = () if shape is None else static_shape(shape)
    try:
        common = lax.broadcast_shapes(given, *batches)
    except ValueError:
        common = None
    if common is None or (shape is not None and common != given):
        goal = "together" if shape is None else f"to shape {given}"
        listed = " and ".join(map(str, batches))
        raise ValueError(f"parameters of batch shape {listed} must broadcast {goal}.")
    return common


def bits_of(key: jax.Array, shape: Shape, streams: int = 1) -> list[Words]:
    return [random_words(s, shape) for s in stream_keys(key, Purpose.SAMPLING, streams)]


def in_working_type(x: jax.Array) -> jax.Array:
    return cast(x, working_type(x.dtype))


def with_rank(x: jax.Array, rank: int) -> jax.Array:
    return lax.expand_dims(x, range(rank - x.ndim))


def laid_out(fun: Callable[..., jax.Array], sharding: Any, shape: Shape, *like: jax.Array) -> Any:
    """`fun`, with a result of `shape` that is sharded as asked, or else as the arrays `like`."""
    if sharding is None and any(explicit_sharding(aval_of(x)) for x in like):
        zeros = (with_rank(jnp.zeros_like(x, np.int32), len(shape)) for x in like)
        sharding = explicit_sharding(aval_of(sum(zeros, jnp.zeros(shape, np.int32))))
    return partitioned_by_compiler(fun, sharding)


def elementwise(
    fun: Callable[..., jax.Array],
    key: jax.Array,
    shape: Shape,
    sharding: Any,
    parameters: Sequence[Any],
    streams: int = 1,
) -> jax.Array:
    """`fun` of each stream's bits, and then of the parameters, which get the rank of `shape`."""

    def sample(key: jax.Array, parameters: Sequence[Any]) -> jax.Array:
        return fun(*bits_of(key, shape, streams), *parameters)

    ranked = jax.tree.map(lambda x: with_rank(x, len(shape)), parameters)
    return laid_out(sample, sharding, shape, *jax.tree.leaves(ranked))(key, ranked)


@always_jit(static_argnums=(0, 2, 3, 4))
def draw(
    kernel: Callable[..., jax.Array],
    key: jax.Array,
    shape: Shape,
    dtype: np.dtype,
    sharding: Any,
    *parameters: Any,
) -> jax.Array:
    """Apply an elementwise kernel to the bits of a key, and parameters in the working type."""
    is_complex = dtype.kind == "c"
    work = dtype if is_complex else working_type(dtype)
    arrays = [cast(jnp.asarray(x), work) for x in parameters]
    arrays = [lax.convert_element_type(x, work) for x in arrays]  # no longer weakly typed
    sample = partial(sealed, partial(kernel, dtype=dtype))
    return elementwise(sample, key, shape, sharding, arrays, 2 if is_complex else 1)


def checked(
    shape: Sequence[int] | None, rule: Requirement, dtype: DTypeLike, parameters: dict[str, Any]
) -> tuple[Shape, list[Any]]:
    """The shape of the samples, and the parameters, which must follow the rule in `dtype`."""
    arrays = {name: parameter(name, x) for name, x in parameters.items()}
    shape = sample_shape(shape, *map(np.shape, arrays.values()))
    require(*rule, dtype, **arrays)
    return shape, list(arrays.values())


def draw_with(
    kernel: Callable[..., jax.Array],
    key: Any,
    shape: Sequence[int] | None,
    dtype: DTypeLike | None,
    out_sharding: Any,
    rule: Requirement,
    **parameters: Any,
) -> jax.Array:
    """`draw` for a real distribution, whose parameters must follow the rule."""
    granted = requested_float(dtype)
    shape, arrays = checked(shape, rule, working_type(granted), parameters)
    return draw(kernel, single_key(key), shape, granted, out_sharding, *arrays)


def draw_standard(
    kernel: Any, key: Any, shape: Any, dtype: Any, mode: Any, out_sharding: Any
) -> Any:
    """`draw` for a real distribution that has no parameters."""
    check_mode(mode)
    return draw(kernel, single_key(key), static_shape(shape), requested_float(dtype), out_sharding)
