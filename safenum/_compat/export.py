"""`jax.export`, which before JAX 0.6.2 imports absl-py, a package that JAX does not require.

So no module of safenum imports it at its top.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax


def is_symbolic(length: Any) -> bool:
    """No length is symbolic until someone has imported `jax.export`."""
    return hasattr(jax, "export") and jax.export.is_symbolic_dim(length)


def exported(fun: Callable[..., Any], arguments: Sequence[Any]) -> Any:
    """`fun` as an exported program that takes all its arguments, unused ones too."""
    from jax import export

    return export.export(jax.jit(fun, keep_unused=True))(*arguments)
