"""Faults of the compiler, most of which only some versions have."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
from jax import lax

T = TypeVar("T")

# Whether the CPU, like the GPU, deletes a cast to float32 that one back to float64 follows.
CPU_DELETES_CASTS = jax.__version_info__ < (0, 6, 2)
COMPILES_EQUAL_FUSIONS_ONCE = jax.__version_info__ >= (0, 5)
# Whether it may regroup sums, as it does those with constants.
REASSOCIATES = jax.__version_info__ < (0, 12)
# Whether the CPU's vectorised `atan` gives zeros or crashes, as it does on ARM.
BREAKS_ATAN = jax.__version_info__ == (0, 10, 2)
FMA = getattr(lax, "fma", None)  # from JAX 0.12


def unfolded(x: jax.Array) -> jax.Array:
    """Return `x`, kept from constant folding on the versions that get it wrong.

    They scramble the real and imaginary parts of a constant that has been gathered from.
    """
    folds_wrongly = (0, 5) <= jax.__version_info__ < (0, 8, 2)
    return lax.optimization_barrier(x) if folds_wrongly else x


def relaid(x: T) -> T:
    """Return `x`, in the layout that the compiler expects of it. Call it before reading its bits.

    XLA folds a transposed constant into one with another order in memory, and moves that into
    loops and branches. A bitcast there is folded byte by byte, which scrambles it. A select is
    folded element by element. This one changes no number.
    """
    if not isinstance(x, jax.core.Tracer):
        return x
    array: Any = x
    one = lax.full_like(array, 1)
    return cast(T, lax.select(lax.eq(array, one), one, array))


def general_atan2(y: jax.Array, x: Any = 1) -> jax.Array:
    """The compiler cannot see that `x` is 1, which would make it an `atan`."""
    return lax.atan2(y, jax.numpy.where(y != y, y, x))


def quick_jit(fun: Callable[..., T]) -> Callable[..., T]:
    """`jax.jit` that optimises little, on the versions where it can be told to."""
    options: Any = {"compiler_options": {"xla_backend_optimization_level": 0}}
    return jax.jit(fun, **options) if jax.__version_info__ >= (0, 5) else jax.jit(fun)


def compiled_once(fun: Callable[..., T]) -> Callable[..., T]:
    """`jax.jit` that XLA optimises once for all its calls, where it can. No fusion crosses it."""
    late = getattr(getattr(jax, "Inline", None), "XLA_LATE", False)
    return jax.jit(fun, inline=late)


def barrier(x: T) -> T:
    """`lax.optimization_barrier`, on the versions that have it and can batch it."""
    return lax.optimization_barrier(x) if jax.__version_info__ >= (0, 5) else x


def end_of_chain(arrays: T) -> T:
    """The same arrays. JAX 0.11's CPU compiler takes exponential time over long chains of steps."""
    if jax.__version_info__[:2] != (0, 11):
        return arrays
    return lax.platform_dependent(arrays, cpu=lax.optimization_barrier, default=lambda x: x)


def repeat(count: int | jax.Array, step: Callable[[jax.Array, T], T], state: T) -> T:
    """`lax.fori_loop` from 0. Under `jax_scan3` that becomes a scan, which `jit` drops as dead."""
    start = jax.numpy.int32(0), state
    return lax.while_loop(lambda s: s[0] < count, lambda s: (s[0] + 1, step(*s)), start)[1]
