"""The doubles that a program's constants were rounded from.

Tracing rounds 0.1, pi and NumPy tables to the type that they meet. Tracing again on wider arguments
would change the program's meaning: its thresholds from `finfo` would move, and so would its random
draws. So that second trace only lends its constants, each to the one that it rounds to.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import itertools
import threading
import types
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn, Literal

from safenum._compat.jaxprs import Program, expanded, opened
from safenum._compat.source import Frame, frames_of, site_of
from safenum._compat.x64 import x64, x64_is_on
from safenum._guards.debugging import is_float
from safenum._programs.kinds import is_narrower, stays_as_written, widened
from safenum._tracing.walk import programs_in

_MOST_OBJECTS_SEARCHED = 20_000


class _Candidate(NamedTuple):
    value: np.ndarray
    equation: JaxprEqn | None  # that uses it; None for a table that the function can reach


class Constants:
    def __init__(self, dtype: np.dtype, wide: Program | None, known: Iterable[_Candidate]) -> None:
        self.dtype, self._wide = dtype, wide
        with _x64_for(dtype):
            uses = () if wide is None else _uses(expanded(wide))
        self._candidates = [*known, *itertools.starmap(_Candidate, uses)]
        self._by_rounding = functools.cache(self._index)

    @classmethod
    def of(cls, fun: Callable[..., Any], avals: Sequence[Any], dtype: np.dtype) -> Constants:
        """From JAX 0.10, a table that was ever traced comes rounded, so the original is sought."""
        tables = [_Candidate(table, None) for table in _reachable_tables(fun)]
        return cls(dtype, _attempt(fun, [widened(aval, dtype) for aval in avals], dtype), tables)

    @functools.cached_property
    def of_derivative(self) -> Constants:
        """With those that the rules for derivatives bring, such as the 2 / sqrt(pi) of `erf`."""
        if self._wide is None:
            return self
        jaxpr, constants = opened(self._wide)
        avals = [variable.aval for variable in (*jaxpr.constvars, *jaxpr.invars)]

        def run(operands: Sequence[Any]) -> list[Any]:
            results = jax.core.eval_jaxpr(
                jaxpr, operands[: len(constants)], *operands[len(constants) :]
            )
            return list(filter(is_float, results))

        def backward(*operands: Any) -> Any:
            results, pull_back = jax.vjp(run, operands)
            return list(filter(is_float, pull_back(results)[0]))

        def forward(*operands: Any) -> Any:
            moves = tuple(
                x if is_float(x) else np.zeros(x.shape, jax.dtypes.float0) for x in operands
            )
            return jax.jvp(run, (operands,), (moves,))[1]

        wide = _attempt(backward, avals, self.dtype) or _attempt(forward, avals, self.dtype)
        return Constants(self.dtype, wide, self._candidates)

    def without_trace(self) -> Constants:
        """For code that the second trace did not reach."""
        return Constants(self.dtype, None, self._candidates)

    def _index(self, dtype: np.dtype) -> dict[Any, list[_Candidate]]:
        index: dict[Any, list[_Candidate]] = {}
        for candidate in self._candidates:
            index.setdefault(_key(candidate.value, dtype), []).append(candidate)
        return index

    def original(self, x: np.ndarray, equation: JaxprEqn) -> np.ndarray | None:
        """What `x` stands for in that equation, or None if it is rounded from nobody knows what."""
        found = self._by_rounding(x.dtype).get(_key(x, x.dtype), [])
        if not found and self._wide is not None:
            return x  # it depends on the type, as `finfo` does
        if len(_distinct(c.value for c in found)) > 1:
            site = site_of(equation)
            found = [c for c in found if not c.equation or site_of(c.equation) == site] or found
        known = [c.value for c in found if not c.equation or not is_narrower(c.value, self.dtype)]
        if not known and _looks_rounded(x):  # a cast in the program rounds it in both traces
            written = (np.array(v) for frame in frames_of(equation) for v in _numbers_in(frame))
            known = [v for v in written if _key(v, x.dtype) == _key(x, x.dtype)]
        values = _distinct(known)
        return values[0] if len(values) == 1 else None if values or _looks_rounded(x) else x

    def unknown(self, program: Program) -> Iterator[JaxprEqn]:
        """The equations that use a constant which has to stay rounded."""
        for x, equation in _uses(program):
            if is_narrower(x, self.dtype) and self.original(x, equation) is None:
                yield equation


def on_host(value: Any, dtype: Any) -> np.ndarray | None:
    """A float constant as a NumPy array. One that is on a device is data, and is left there."""
    if isinstance(value, jax.Array) or not jnp.issubdtype(dtype, jnp.inexact):
        return None
    return np.asarray(value).astype(dtype, copy=False)


def _uses(program: Program) -> Iterator[tuple[np.ndarray, JaxprEqn]]:
    for inner in programs_in(program, stays_as_written):
        jaxpr, constants = opened(inner)
        held = dict(zip(map(id, jaxpr.constvars), constants, strict=False))
        for equation in itertools.filterfalse(stays_as_written, jaxpr.eqns):
            atom: Any
            for atom in equation.invars:
                value = atom.val if isinstance(atom, Literal) else held.get(id(atom))
                if value is not None and (x := on_host(value, atom.aval.dtype)) is not None:
                    yield x, equation


def _attempt(fun: Callable[..., Any], avals: Sequence[Any], dtype: np.dtype) -> Program | None:
    """A function may refuse other types than it was written for, and in any way."""
    with _x64_for(dtype), _quietly():
        try:
            with jax.numpy_dtype_promotion("standard"):
                return jax.make_jaxpr(fun)(*avals)
        except Exception:
            return None


def _x64_for(dtype: np.dtype) -> contextlib.AbstractContextManager[Any]:
    return x64(dtype == np.float64 or x64_is_on())


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Ignore this thread's warnings. `catch_warnings` would swap the filters of all threads."""
    threads, filters = {threading.get_ident()}, cast(list[Any], warnings.filters)
    here = types.SimpleNamespace(match=lambda _: threading.get_ident() in threads)
    filters.insert(0, entry := ("ignore", here, Warning, None, 0))
    try:
        yield
    finally:
        threads.clear()  # for any copy of the filters
        filters.remove(entry)


def _key(x: np.ndarray, dtype: np.dtype) -> Any:
    if x.dtype.kind == "c" and dtype.kind != "c":
        return None
    with np.errstate(all="ignore"):
        return x.shape, x.astype(dtype).tobytes()


def _distinct(values: Iterable[np.ndarray]) -> list[np.ndarray]:
    return list({_key(x, np.dtype(complex)): x for x in values}.values())


def _looks_rounded(x: np.ndarray) -> bool:
    """Whether some element is no whole number, and fills more than half of its significand."""
    parts = np.stack([x.real, x.imag]).astype(float)
    parts = parts[np.isfinite(parts)]
    leading = np.ldexp(np.frexp(parts)[0], jnp.finfo(x.dtype).nmant // 2 + 1)
    return bool(((parts % 1 != 0) & (leading % 1 != 0)).any())


def _numbers_in(frame: Frame) -> list[float]:
    return [value for value in frame.code.co_consts if isinstance(value, float)]


def _reachable_tables(root: Any) -> Iterator[np.ndarray]:
    """NumPy arrays of floats in closures, attributes, containers and the globals in use."""
    seen, queue = {id(root)}, [root]
    for thing in itertools.islice(queue, _MOST_OBJECTS_SEARCHED):
        if type(thing) is np.ndarray and is_float(thing):
            yield thing
        if isinstance(thing, types.FunctionType):
            names = _names_in(thing.__code__) if Frame(thing.__code__, 0).is_users else ()
            near = [thing.__closure__, thing.__defaults__, *map(thing.__globals__.get, names)]
        else:
            is_shared = isinstance(thing, type | types.ModuleType | jax.Array)
            near = [] if is_shared else gc.get_referents(thing)
        queue += [x for x in near if id(x) not in seen]
        seen.update(map(id, near))


def _names_in(code: types.CodeType) -> list[str]:
    inner = (value for value in code.co_consts if isinstance(value, types.CodeType))
    return [*code.co_names, *itertools.chain.from_iterable(map(_names_in, inner))]
