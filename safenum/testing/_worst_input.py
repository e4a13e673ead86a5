"""`worst_input`: scores points on the device against `accurate`, and confirms in mpmath."""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
from collections.abc import Callable, Iterator
from functools import partial
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import mpmath
import numpy as np

from safenum import accurate
from safenum.testing._measures import ulp_error
from safenum.testing._oracle import in_mpmath, x64_on
from safenum.testing._search import BATCH, Box, Scores, flushes, search
from safenum.testing._thresholds import landmarks, signs

_NAME = "safenum.testing.worst_input"


@dataclasses.dataclass(frozen=True, repr=False)
class WorstInput:
    """The arguments, the results there, their exact values, and the largest error in ulps."""

    args: tuple[Any, ...]
    actual: Any
    exact: Any
    ulp: float
    only_in_a_batch: bool = False

    def __repr__(self) -> str:
        def shown(tree: Any) -> str:
            def text(x: Any) -> str:
                x = np.asarray(x)
                return np.array2string(x, formatter={"all": lambda t: mpmath.nstr(t, 20)})

            return str(jax.tree.map(text, tree)).replace("'", "")

        return (
            f"{self.ulp:.4g} ulp at {self.args[0].dtype} ({', '.join(map(str, self.args))})"
            f"{', under vmap; a scalar call does better' * self.only_in_a_batch}\n"
            f"  actual: {shown(self.actual)}\n  exact:  {shown(self.exact)}"
        )


def worst_input(
    fun: Callable[..., Any],
    *bounds: tuple[float, float],
    dtype: Any = np.float32,
    exact: Callable[..., Any] | None = None,
    seed: int = 0,
) -> WorstInput:
    """Search for the scalar arguments at which the JAX function `fun` is least accurate.

    Each argument has its `(low, high)`, ends included. `exact` is a JAX function that says what
    `fun` should be, and is `fun` itself by default. The result has `args`, `actual`, `exact` and
    `ulp`, the largest error in any leaf. mpmath confirms it, but a worse input may exist.

    `fun` runs under `jit`, alone and under `vmap`, and the worse result counts. A NaN or an Inf
    in the place of a number is Inf ulp off. An exact NaN is not judged, nor the sign of an exact
    Inf. Except in float16, subnormal arguments are not tried, and a result may be flushed to 0
    below twice the least normal number.

    Examples:
        >>> import jax.numpy as jnp
        >>> worst_input(lambda x: jnp.exp(x) - 1, (-1, 1)).ulp > 1e6
        True
    """
    exact = fun if exact is None else exact
    if not (callable(fun) and callable(exact)):
        raise TypeError(f"{_NAME}: fun and exact must be JAX functions, got {fun!r} and {exact!r}.")
    with np.errstate(all="ignore"):
        box = _box(bounds, np.dtype(dtype))
        with x64_on() if box.dtype == np.float64 else contextlib.nullcontext():
            program = _checked_trace(fun, exact, box.floats(box.low))
            batched = jax.jit(jax.vmap(fun))
            measure = _measure(batched, None if exact is fun else exact, fun, program)
            points = search(measure, box, landmarks(program), np.random.default_rng(seed))
            return max(_confirmed(fun, batched, exact, points), key=lambda worst: worst.ulp)


def _box(bounds: Any, dtype: np.dtype) -> Box:
    if dtype.name not in ("float16", "bfloat16", "float32", "float64"):
        raise TypeError(f"{_NAME}: dtype must be a real float of 16, 32 or 64 bits, got {dtype}.")
    try:
        ends = np.array([(float(low), float(high)) for low, high in bounds])
    except (TypeError, ValueError):
        ends = np.array([])
    if not ends.size:
        raise TypeError(f"{_NAME}: give one (low, high) for each scalar argument, got {bounds}.")
    box = Box(ends, dtype)
    is_inside = (ends[:, 0] <= float(box.info.max)) & (ends[:, 1] >= float(box.info.min))
    for i in np.flatnonzero(~(is_inside & (box.low <= box.high))):
        raise ValueError(f"{_NAME}: argument {i} has no {dtype} to try in {bounds[i]}.")
    return box


def _checked_trace(fun: Any, exact: Any, point: np.ndarray) -> Any:
    try:
        inspect.signature(fun).bind(*point)
    except TypeError as error:
        raise TypeError(f"{_NAME}: {len(point)} bounds do not fit fun: {error}.") from None
    except ValueError:  # it has no signature
        pass
    program, results = jax.make_jaxpr(fun, return_shape=True)(*point)
    leaves = jax.tree.leaves(results)
    if not leaves or not all(jnp.issubdtype(y.dtype, jnp.inexact) for y in leaves):
        raise TypeError(f"{_NAME}: fun must return floats, got {results}.")
    shapes = [jax.tree.map(np.shape, y) for y in (results, jax.eval_shape(exact, *point))]
    if shapes[0] != shapes[1]:
        raise ValueError(f"{_NAME}: fun returns shapes {shapes[0]}, but exact {shapes[1]}.")
    return program


def _real_leaves(results: Any) -> list[Any]:
    """Each real leaf, and the two parts of each complex one."""
    leaves = jax.tree.leaves(results)
    return [x for y in leaves for x in ((y.real, y.imag) if np.iscomplexobj(y) else (y,))]


def _is_excused(actual: np.ndarray, exact: np.ndarray) -> np.ndarray:
    """`exact` is rounded to a double."""
    tiny = float(jnp.finfo(actual.dtype).tiny) * flushes(actual.dtype)
    actual = actual.astype(float)
    is_flushed = (actual == 0) & (abs(exact) < 2 * tiny)
    return np.isnan(exact) | (np.isinf(exact) & np.isinf(actual)) | is_flushed


def _measure(batched: Any, exact: Any, fun: Any, program: Any) -> Callable[[np.ndarray], Scores]:
    """The wide run may be wrong too. The kinds keep apart the points where that is likely."""

    def misses(args: Any, actual: Any) -> Any:
        for got, want in zip(actual, _real_leaves((exact or fun)(*args)), strict=True):
            wide = got.dtype if got.dtype.itemsize > 2 else np.float32
            tiny = float(jnp.finfo(got.dtype).tiny)
            x, y = got.astype(wide), jnp.asarray(want).astype(wide)
            yield y.astype(got.dtype), abs(x - y) / jnp.maximum(abs(y), tiny)

    widely = jax.jit(jax.vmap(accurate(lambda args, actual: list(misses(args, actual)))))
    signs_of = jax.jit(jax.vmap(partial(signs, program)))
    narrowly = exact and jax.jit(jax.vmap(exact))

    def measure(points: np.ndarray) -> Scores:
        args, columns = list(np.ascontiguousarray(points.T)), []
        actual = _real_leaves(jax.device_get(batched(*args)))
        narrow = _real_leaves(jax.device_get(narrowly(*args))) if narrowly else actual
        for got, rough, wide in zip(actual, narrow, widely(args, actual), strict=True):
            info, (want, relative) = jnp.finfo(got.dtype), (np.asarray(x, float) for x in wide)
            significand = 2 * np.frexp(np.maximum(abs(want), float(info.tiny)))[0]
            ulps = np.where(np.isnan(relative), np.inf, relative * significand / float(info.eps))
            ulps[_is_excused(got, want)] = 0
            is_doubtful = ~(abs(rough.astype(float) - want) <= abs(want) / 64)
            cases = [np.isnan(want), np.isinf(want), np.isinf(ulps), want == 0, is_doubtful]
            kind = np.select(cases, range(len(cases), 0, -1))
            columns.append([x.reshape(len(points), -1) for x in (ulps, kind, want > 0)])
        ulps, kind, is_positive = map(np.hstack, zip(*columns, strict=True))
        # A NaN or a 0 in one leaf does not hide the error of another.
        worst = np.arange(len(points)), np.argmax(ulps + (kind > 2), 1)
        return Scores(ulps.max(1), kind[worst], np.hstack([signs_of(*args), is_positive[:, :8]]))

    return measure


def _confirmed(fun: Any, batched: Any, exact: Any, points: np.ndarray) -> Iterator[WorstInput]:
    """The points at which mpmath has a value."""
    in_a_batch = jax.device_get(batched(*np.resize(points, (BATCH, points.shape[1])).T))
    alone, oracle = jax.jit(fun), in_mpmath(lambda *args: (y := exact(*args), _real_leaves(y)))
    failure: Exception | None = ValueError(
        f"{_NAME}: the exact result is NaN at every point tried."
    )
    for i, args in enumerate(points):
        try:
            value, parts = oracle(*args)
        except (ArithmeticError, NotImplementedError) as error:
            failure = failure and error
            continue
        if all(np.isnan(y.astype(float)).all() for y in parts):
            continue
        failure = None
        for is_batched in (False, True):
            actual = jax.tree.map(itemgetter(i), in_a_batch) if is_batched else alone(*args)
            actual = jax.tree.map(lambda y: np.asarray(y)[()], actual)
            errors = (
                np.where(_is_excused(x, y.astype(float)), 0, ulp_error(x, y)).max(initial=0)
                for x, y in zip(_real_leaves(actual), parts, strict=True)
            )
            exactly = jax.tree.map(itemgetter(()), value)
            yield WorstInput(tuple(args), actual, exactly, float(max(errors)), is_batched)
    if failure:
        raise failure
