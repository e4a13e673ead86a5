"""`linspace`, the frequency grids and `sinc`."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple, overload

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike, DTypeLike

from safenum._api.arguments import (
    array_like,
    negative_axis,
    requested_dtype,
    static_int,
    static_shape,
    static_whole,
)
from safenum._api.like_jax import by_kernel, like_jax
from safenum._arithmetic import levels
from safenum._compat.export import is_symbolic
from safenum._guards.debugging import always_jit, show_nans, show_to_checks
from safenum._kernels import grids
from safenum._kernels.sinc import Sinc
from safenum._numbers.doubles import to_words
from safenum._tracing.dtypes import inexact_type, working_type
from safenum._tracing.kernel import Formula, Traits
from safenum._tracing.primitive import evaluate


@overload
def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = ...,
    endpoint: bool = ...,
    retstep: Literal[False] = ...,
    dtype: DTypeLike | None = ...,
    axis: int = ...,
    *,
    device: Any = ...,
) -> jax.Array: ...
@overload
def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = ...,
    endpoint: bool = ...,
    retstep: bool = ...,
    dtype: DTypeLike | None = ...,
    axis: int = ...,
    *,
    device: Any = ...,
) -> Any: ...
def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DTypeLike | None = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Any:
    """Evenly spaced points, each correctly rounded; rounded down for an integer `dtype`.

    End points are exact, and so is a point that NumPy gives as a whole number. A Python or
    NumPy `start` or `stop` counts as a double, with x64 off too.

    Examples:
        >>> import safenum.numpy as jnp
        >>> float(jnp.linspace(-1, 1, 101)[50])
        0.0
    """
    start, stop = array_like(start), array_like(stop)
    if not is_symbolic(num) and static_int("num", num) < 0:
        raise ValueError(f"the number of samples, {num}, must be non-negative.")
    granted = (
        inexact_type(jnp.result_type(start, stop)) if dtype is None else requested_dtype(dtype)
    )
    (count,), axis = static_shape(num), static_int("axis", axis)
    ends = _as_double(start), _as_double(stop)
    points, step = _linspace(ends, count, bool(endpoint), bool(retstep), granted, axis)
    return (_placed(points, device), step) if retstep else _placed(points, device)


@always_jit(static_argnums=range(1, 6))
def _linspace(
    ends: tuple[Any, Any], count: Any, endpoint: bool, with_step: bool, dtype: np.dtype, axis: int
) -> tuple[jax.Array, jax.Array | None]:
    steps = count - 1 if endpoint else count
    has_steps = not isinstance(steps, int) or steps > 0
    stop_is_first = isinstance(ends[1], _HostDouble) and not isinstance(ends[0], _HostDouble)
    options = {"steps": steps if has_steps else 1, "stop_is_first": stop_is_first}

    def run(count: Any, dtype: np.dtype) -> jax.Array:
        operands = ends[::-1] if stop_is_first else ends
        return show_nans(_exactly(grids.linspace, operands, dtype, count=count, **options))

    points = run(count, dtype)
    points = jnp.moveaxis(points, 0, negative_axis(axis, points.ndim))
    if not with_step:
        return points, None
    dtype = inexact_type(dtype)
    return points, run(None, dtype) if has_steps else jnp.full((), np.nan, dtype)


def fftfreq(
    n: int, d: ArrayLike = 1.0, *, dtype: DTypeLike | None = None, device: Any = None
) -> jax.Array:
    """The frequencies k / (n d) of `fft`'s bins, correctly rounded.

    One within 3 roundoffs of a whole number is that number. A concrete `d` is a double.
    """
    return _frequency_grid(n, d, dtype, device, half=False)


def rfftfreq(
    n: int, d: ArrayLike = 1.0, *, dtype: DTypeLike | None = None, device: Any = None
) -> jax.Array:
    """The frequencies k / (n d) of `rfft`'s bins, correctly rounded.

    One within 3 roundoffs of a whole number is that number. A concrete `d` is a double.
    """
    return _frequency_grid(n, d, dtype, device, half=True)


def _frequency_grid(n: Any, d: Any, dtype: Any, device: Any, half: bool) -> jax.Array:
    for parameter, value in (("n", n), ("d", d)):
        if isinstance(value, list | tuple):
            raise ValueError(f"{parameter} takes a single value, got {value!r}.")
    if (n := static_whole("n", n)) < 0:
        raise ValueError(f"invalid length n={n}; it should not be negative.")
    if jnp.iscomplexobj(d):
        raise TypeError(f"d must be real, got {jnp.result_type(d)}.")
    granted = inexact_type(requested_dtype(dtype)) if half else requested_dtype(dtype)  # as in JAX
    return _placed(_frequencies(_as_double(array_like(d)), n, half, granted), device)


@always_jit(static_argnums=(1, 2, 3))
def _frequencies(d: Any, n: int, half: bool, dtype: np.dtype) -> jax.Array:
    is_single = not isinstance(d, _HostDouble) and d.dtype == working_type(dtype) == np.float32
    if not isinstance(d, _HostDouble) and d.dtype != bool:
        show_to_checks(lambda d: lax.div(jnp.ones_like(d), d), d)
    options = {"n": n, "half": half, "roundoff": 2.0**-24 if is_single else 2.0**-53}
    return _exactly(grids.frequencies, [d], inexact_type(dtype), **options).astype(dtype)


@like_jax(jnp.sinc, "x")
def sinc(x: ArrayLike, /) -> jax.Array:
    """sin(pi x) / (pi x), within 2 ulp for real x: exactly 1 at 0, and 0 at the other integers.

    Its first and second derivatives are accurate near 0 as well.
    """
    return by_kernel(Sinc(), [x], levels.extra_where_needed)


class _HostDouble(NamedTuple):
    """A double from the host, which `jit` would round."""

    words: Any


def _as_double(x: Any) -> Any:
    if isinstance(x, jax.Array):
        return x
    return _HostDouble(to_words(np.asarray(x, np.complex128 if np.iscomplexobj(x) else np.float64)))


def _exactly(function: Any, operands: Any, dtype: np.dtype, **options: Any) -> jax.Array:
    traits = Traits(
        sum(isinstance(x, _HostDouble) for x in operands), snaps=function is grids.linspace
    )
    kernel = Formula(function, traits, **options)
    return evaluate(kernel, *jax.tree.leaves(operands), level=levels.EXACT, dtype=dtype)


def _placed(x: jax.Array, device: Any) -> jax.Array:
    return x if device is None else jax.device_put(x, device)
