"""Filling a module with the names of the JAX module that it stands in for."""

from __future__ import annotations

import functools
import importlib
import inspect
import pkgutil
import sys
from types import ModuleType
from typing import Any

from safenum._api.public import public

# What Python keeps about a module itself, beside the names that every module has.
_MACHINERY = {"__all__", "__annotations__", "__getattr__", "__path__", "__warningregistry__"}


def forward(
    namespace: dict[str, Any], stock: ModuleType, exact: bool = False, unlisted: Any = ()
) -> None:
    """Let the module whose globals are `namespace` fall back on `stock` for public names.

    The functions of `_api` that it has imported become its `public` ones, and perhaps `exact`.
    A star import brings its own names and JAX's, but for the `unlisted` ones.
    Submodules are imported on first use, and it leaves those out, as it does names such
    as `__array_api_version__`. Lookups are lazy, so that JAX's deprecation warnings work.
    """
    module = namespace["__name__"]
    publish = functools.cache(public(module, exact=exact))  # once, for a function with two names
    for name, x in namespace.items():
        origin = x.__module__ if inspect.isfunction(x) else ""
        if origin.startswith("safenum._api") and origin != __name__:
            namespace[name] = publish(x)
    own = {name for name, x in namespace.items() if getattr(x, "__module__", None) == module}
    names = own.union(getattr(stock, "__all__", None) or dir(stock)).difference(unlisted)
    listed = sorted(name for name in names if not name.startswith("_"))
    children = pkgutil.iter_modules(namespace.get("__path__", ()))
    submodules = {child.name for child in children if not child.name.startswith("_")}
    dunders = {name for name in dir(stock) if name[:2] == name[-2:] == "__"}
    dunders -= {*_MACHINERY, *namespace}

    def __getattr__(name: str) -> Any:
        if name in submodules:
            return importlib.import_module(f"{module}.{name}")
        if name.startswith("_") and name not in dunders:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        try:
            return getattr(stock, name)
        except AttributeError as error:
            raise AttributeError(f"module {module!r} has no attribute {name!r}: {error}") from None

    def __dir__() -> list[str]:
        return sorted({*listed, *submodules, *dunders})

    namespace.update(__all__=listed, __getattr__=__getattr__, __dir__=__dir__)


def alias(name: str) -> None:
    """Make the module `name`, which is being imported, and its children JAX's of the same path."""
    sys.modules[name] = alias_children(name)


def alias_children(name: str) -> ModuleType:
    module = importlib.import_module(name.replace("safenum", "jax", 1))
    for child in pkgutil.iter_modules(getattr(module, "__path__", ())):
        alias(f"{name}.{child.name}")
    return module
