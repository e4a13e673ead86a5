"""The modules of `safenum.scipy.stats`. See `docs/special.md`."""

from __future__ import annotations

import importlib
import inspect
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import jax
import jax.scipy.stats

from safenum._api.by_record import by_record
from safenum._api.forward import forward
from safenum._api.mended import MENDED, mended
from safenum._api.public import signature_of
from safenum._arithmetic.special.records import CONTINUOUS, DISCRETE, SPECIAL

NAMES = [name for name in CONTINUOUS | DISCRETE | MENDED if hasattr(jax.scipy.stats, name)]
_DEFAULTS = {"loc": 0, "scale": 1}
_MEANINGS = {
    "pdf": "density",
    "pmf": "probability of k",
    "cdf": "probability of a value up to the first argument",
    "sf": "probability of a value above the first argument",
    "ppf": "least value whose `cdf` is at least q",
    "isf": "least value whose `sf` is at most q",
}


def _method(record: str) -> Callable[..., jax.Array]:
    names, method = SPECIAL[record].parameters.split(), record.partition(".")[2]
    parameter = inspect.Parameter

    def function(accuracy: Any, **given: Any) -> jax.Array:
        return by_record(record, accuracy, *(given[name] for name in names))

    vars(function)["__signature__"] = inspect.Signature(
        [
            *(
                parameter(
                    n, parameter.POSITIONAL_OR_KEYWORD, default=_DEFAULTS.get(n, parameter.empty)
                )
                for n in names
            ),
            parameter("accuracy", parameter.KEYWORD_ONLY, default="high"),
        ]
    )
    logarithm = "logarithm of the " * method.startswith("log")
    function.__doc__ = f"The {logarithm}{_MEANINGS[method.removeprefix('log')]}."
    function.__name__ = function.__qualname__ = method
    return signature_of(function)(function)


def distribution(package: str, name: str) -> ModuleType:
    """The module with our methods, and JAX's for any others."""
    module = sys.modules[f"{package}.{name}"] = ModuleType(
        f"{package}.{name}", f"SciPy's `{name}`."
    )
    methods = (_method(record) for record in SPECIAL if record.startswith(f"{name}."))
    vars(module).update({method.__name__: method for method in methods} | mended(name))
    forward(vars(module), importlib.import_module(f"jax.scipy.stats.{name}"))
    return module
