"""A cache for tables, of bounded size."""

from __future__ import annotations

import functools
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import jax

T = TypeVar("T")

CACHE_BYTES = 256 * 2**20
_cache: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
_cache_lock = threading.Lock()


def cached(build: Callable[..., T]) -> Callable[..., T]:
    """Memoise a builder of pytrees of tables. All builders share `CACHE_BYTES`."""

    @functools.wraps(build)
    def lookup(*args: Hashable) -> T:
        key = (build, *args)
        with _cache_lock:
            if key in _cache:
                _cache.move_to_end(key)
                return _cache[key][0]
        tables = build(*args)
        size = sum(getattr(leaf, "nbytes", 0) for leaf in jax.tree.leaves(tables))
        if size <= CACHE_BYTES:
            with _cache_lock:
                _cache[key] = tables, size
                while cached_bytes() > CACHE_BYTES:
                    _cache.popitem(last=False)
        return tables

    return lookup


def cached_bytes() -> int:
    return sum(size for _, size in _cache.values())
