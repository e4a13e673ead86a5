"""Setting a context variable for the length of a block."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any


@contextlib.contextmanager
def setting(variable: ContextVar[Any], value: Any) -> Iterator[None]:
    """From Python 3.14, `variable.set(value)` is such a context itself."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
