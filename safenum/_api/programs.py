"""Transformations of whole functions. Each has a page in `docs/`."""

from __future__ import annotations

import functools
import math
import numbers
import operator
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

import numpy as np
from jax.typing import DTypeLike

from safenum._api.double_word import DoubleWord
from safenum._api.public import errors_of, public
from safenum._compat.source import counting_as_users, users_packages
from safenum._compat.x64 import x64_is_on
from safenum._numbers.doubles import to_words
from safenum._programs.accurate import When, accurately
from safenum._programs.cache import compiled_by_call
from safenum._programs.calls import (
    Outcome,
    StaticArguments,
    as_a_tree,
    on_arrays,
    taken_apart,
    write_back,
)
from safenum._programs.derivatives.approach import Argnums, in_the_limit, with_a_step
from safenum._programs.diagnose.diagnosis import diagnosis
from safenum._programs.diagnose.report import Report
from safenum._programs.kinds import AS_WRITTEN
from safenum._programs.reproducible import reproducibly
from safenum._tracing.dtypes import FLOAT32, FLOAT64, is_double

P = ParamSpec("P")
R = TypeVar("R")


@public("safenum")
def accurate(
    fun: Callable[P, R], *, dtype: DTypeLike | type[DoubleWord] | None = None
) -> Callable[P, R]:
    """`fun`, with its floats carried in a wider type, and results and derivatives rounded once.

    It has `fun`'s signature, shapes and dtypes, and works with x64 off. It compiles `fun` as `jit`
    does; arguments that are not arrays are static. Random draws, thresholds from `finfo`, bit
    manipulation and anything under `as_written` keep their original precision. Otherwise it gives
    what `fun` gives with x64 on, which can be worse where `fun` branches on rounding noise.

    It also mends derivatives at masks, at a length of 0, and at equal eigenvalues or singular
    values. With `dtype=float32` a float32 function gets the first two, and is not widened.

    Args:
        fun: A function of pytrees.
        dtype: The wider type: float32, float64, or `DoubleWord` for pairs of the platform's widest
            float. By default it is pairs if a result is float64 or the platform has no float64,
            and otherwise float64.

    Examples:
        >>> import jax.numpy as jnp, safenum
        >>> f = lambda x: (1 - jnp.cos(x)) / x**2
        >>> x = jnp.float32(1e-4)
        >>> float(f(x)), round(float(safenum.accurate(f)(x)), 6)
        (0.0, 0.5)
    """
    choice = dtype if dtype is None or dtype is DoubleWord else np.dtype(dtype).name
    if choice not in _COMPILED:
        raise ValueError(f"dtype must be float32, float64, DoubleWord or None, got {dtype}.")
    return _wrapped(fun, "accurate", functools.partial(_accurately, choice))


@public("safenum")
def limit(fun: Callable[P, R], *, argnums: int | Sequence[int] | None = None) -> Callable[P, R]:
    """`fun`'s limit at its arguments, and that of each derivative. NaN where there is none.

    It serves a removable singularity such as 0/0, and a guard that makes a derivative 0 there.
    `fun` runs in pairs at 81 points nearby, so wrap little. It takes what `accurate` takes.

    Args:
        fun: A function of pytrees.
        argnums: The positional arguments that approach their values. By default all arrays of
            floats do, and Python floats only if there is no such array.

    Examples:
        >>> import jax, jax.numpy as jnp, safenum
        >>> sinc = safenum.limit(lambda x: jnp.sin(x) / x)
        >>> float(sinc(0.0)), round(float(jax.hessian(sinc)(0.0)), 6)
        (1.0, -0.333333)
    """
    chosen = None if argnums is None else tuple(map(operator.index, np.atleast_1d(argnums)))
    return _wrapped(fun, "limit", functools.partial(_in_the_limit, chosen))


@public("safenum")
def reproducible(fun: Callable[P, R]) -> Callable[P, R]:
    """`fun`, with the same bits however it is batched, compiled or sharded.

    Each operation is rounded once, in the type that it was written in. Sums and products of
    matrices are exact until then, and functions are safenum's own. Subnormals count as zeros. It
    takes what `accurate` takes, but traces Python numbers where it can, as `jit` would. It refuses
    a callback, a vendor's kernel or an `einsum` of three arrays unless that is under `as_written`.

    Examples:
        >>> import jax.numpy as jnp, safenum
        >>> x = jnp.array([1e8, 1, -1e8])
        >>> total = safenum.reproducible(jnp.sum)
        >>> float(total(x)), float(total(x[::-1])), float(total(jnp.roll(x, 1)))
        (1.0, 1.0, 1.0)
    """
    return _wrapped(fun, "reproducible", _reproducibly)


@public("safenum")
def as_written(fun: Callable[P, R]) -> Callable[P, R]:
    """`fun`, which `accurate`, `diagnose` and `reproducible` leave as it is.

    Its arguments are rounded to the types that it was written in. Elsewhere it is `fun`, compiled
    as by `jit`.

    Examples:
        >>> import jax.numpy as jnp, safenum
        >>> to_bfloat16 = safenum.as_written(lambda x: x.astype("bfloat16").astype("float32"))
        >>> float(safenum.accurate(lambda x: to_bfloat16(x + 1))(jnp.float32(0.001)))
        1.0
    """
    return _wrapped(fun, "as_written", _as_written)


@public("safenum")
def diagnose(fun: Callable[P, Any], *, threshold: float = 8) -> Callable[P, Report]:
    """A function that runs `fun` beside a wider shadow, and reports the lines that lose digits.

    Call it on values, outside `jit`, and print what it returns. That gives the rounding error of
    each result, the lines behind it or behind a NaN, and a remedy that has been tried.

    Args:
        fun: A function of pytrees. Its state, such as an NNX module's, is left as it was.
        threshold: The error from which there are findings, in roundoffs of the result's type.
            With 0 it reports whatever there is.

    Examples:
        >>> import jax.numpy as jnp, safenum
        >>> report = safenum.diagnose(lambda x: (1 - jnp.cos(x)) / x**2)(jnp.float32(1e-3))
        >>> report.findings[0].kind, round(report.error, 2)
        ('cancellation', 0.05)
    """
    _check_callable(fun)
    if not isinstance(threshold, numbers.Real) or not 0 <= float(threshold) < math.inf:
        raise ValueError(f"threshold must be a number of roundoffs, 0 or more, got {threshold!r}.")
    packages = users_packages()  # and not `fun`'s, since a remedy must not be to edit a library

    @functools.wraps(fun, updated=())
    @errors_of("safenum.diagnose")
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> Report:
        with counting_as_users(packages):
            return diagnosis(float(threshold), *taken_apart((as_a_tree(fun), args, kwargs)))

    return wrapper


def _check_callable(fun: Any) -> None:
    if not callable(fun):
        raise TypeError(f"it takes a function, got {type(fun).__name__}.")


def _wrapped(fun: Callable[P, R], name: str, run: Callable[..., Any]) -> Callable[P, R]:
    _check_callable(fun)
    packages = users_packages(fun)

    @functools.wraps(fun, updated=())
    @errors_of(f"safenum.{name}")
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        with counting_as_users(packages):
            outcome = run(*taken_apart(call := (as_a_tree(fun), args, kwargs)))
            write_back(call, outcome.changes)
        return outcome.static.filled(outcome.arrays)

    return wrapper


def _accurately(choice: Any, call: StaticArguments, arrays: list[Any]) -> Outcome:
    return _COMPILED[choice](call, (arrays, {} if choice == "float32" else _doubles(arrays)))


def _in_the_limit(argnums: Argnums, call: StaticArguments, arrays: list[Any]) -> Outcome:
    call, arrays = with_a_step(argnums, call, arrays)
    return _limited(argnums)(call, (arrays, _doubles(arrays)))


@functools.cache
def _limited(argnums: Argnums) -> Callable[..., Outcome]:
    return compiled_by_call("limit", functools.partial(in_the_limit, argnums))


def _doubles(arrays: list[Any]) -> dict[int, Any]:
    """A NumPy double goes in as words too, since `jit` would round it."""
    rounded = {} if x64_is_on() else {i: x for i, x in enumerate(arrays) if is_double(x.dtype)}
    return {i: to_words(np.asarray(x)) for i, x in rounded.items()}


_as_written = compiled_by_call(AS_WRITTEN, lambda call, arrays: on_arrays(call)(*arrays))
_reproducibly = compiled_by_call("reproducible", reproducibly)
_CHOICES: dict[Any, tuple[np.dtype, When]] = {
    "float32": (FLOAT32, "never"),
    "float64": (FLOAT64, "never"),
    None: (FLOAT64, "without float64"),
    DoubleWord: (FLOAT64, "always"),
}
_COMPILED = {
    choice: compiled_by_call("accurate", functools.partial(accurately, *how))
    for choice, how in _CHOICES.items()
}
