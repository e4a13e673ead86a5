"""Compiling a user's function once, with no stale result and nothing kept alive.

Whatever in a call is no array is static. Its key is a digest of its contents, so an object that
has changed is traced again. Code, and arrays inside objects, count by their identity as they do
for `jit`, and the compiled function goes when one of those does.
"""

from __future__ import annotations

import hashlib
import pickle
import types
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from safenum._guards.debugging import always_jit
from safenum._programs.calls import StaticArguments

_BY_IDENTITY = (type, types.FunctionType, types.ModuleType, jax.Array, np.ndarray)


@dataclass(unsafe_hash=True)
class _Key:
    """`jit` keeps its static arguments, so this one holds the call only while that runs."""

    digest: bytes
    call: Any = field(compare=False)


class _Digest(pickle.Pickler):
    def __init__(self, thing: Any) -> None:
        self.hash, self.by_identity = hashlib.blake2b(), list[Any]()
        super().__init__(types.SimpleNamespace(write=self.hash.update), pickle.HIGHEST_PROTOCOL)
        self.dump(thing)

    def reducer_override(self, thing: Any) -> Any:
        if thing is int:
            return NotImplemented
        is_a_wrapper = "__wrapped__" in getattr(thing, "__dict__", ())
        if not isinstance(thing, _BY_IDENTITY) and not is_a_wrapper:
            try:
                if not isinstance(contents := thing.__reduce_ex__(pickle.HIGHEST_PROTOCOL), str):
                    return int, contents[:2], *contents[2:]  # never loaded, so never called
            except Exception:  # such as a lock or a device, whose contents cannot be read
                pass
        self.by_identity.append(thing)
        return int, (id(thing),)


def compiled_by_call(title: str, run: Callable[..., Any]) -> Callable[[StaticArguments, Any], Any]:
    """`run(call, arrays)` under a `jit` of that title, for a call `(fun, args, kwargs)`."""
    compiled: dict[frozenset[int], tuple[Any, list[Any]]] = {}

    def cached(call: StaticArguments, arrays: Any) -> Any:
        digest = _Digest((call.structure, call.others))
        owners = [*digest.by_identity, *call.owner()]
        name = frozenset(map(id, owners))
        if (entry := compiled.get(name)) is None:

            def own(key: _Key, arrays: Any) -> Any:
                return run(key.call, arrays)

            own.__name__ = title
            watched = [_weakly(x, lambda _: compiled.pop(name, None)) for x in owners]
            entry = compiled[name] = always_jit(static_argnums=0)(own), watched
        key = _Key(digest.hash.digest(), call)
        try:
            return entry[0](key, arrays)
        finally:
            key.call = None

    return cached


def _weakly(thing: Any, forget: Callable[[Any], Any]) -> Any:
    """A weak reference if there can be one. Otherwise the thing, so that its id is not reused."""
    return weakref.ref(thing, forget) if type(thing).__weakrefoffset__ else thing
