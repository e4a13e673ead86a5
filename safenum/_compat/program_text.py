"""Program text with its constants in it.

`Lowered.as_text` prints a constant of over 10 elements as `{...}` in HLO on older versions, and
JAX 0.12 turns one of over 1,024 bytes into an extra argument. `jax.export` keeps them in place.
"""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from typing import Any

import jax

_SIGNS_OF_LOSS = ("constant({...})", "__elided__", "jax.const ")


def hlo_text(program: Any, arguments: Sequence[Any]) -> str:
    """Calling an exported program inlines its module as it is, constants and all."""
    lowered: Any = jax.jit(program.call, keep_unused=True).lower(*arguments)
    if jax.__version_info__ >= (0, 6) or not has_lost_a_constant(lowered.as_text("hlo")):
        return lowered.as_text("hlo")
    # Only these old versions need jaxlib's printer, and newer ones do not have it there.
    options = importlib.import_module("jaxlib.xla_client")._xla.HloPrintOptions.short_parsable()
    options.print_large_constants = True
    return lowered.compiler_ir("hlo").get_hlo_module().to_string(options)


def has_lost_a_constant(text: str) -> bool:
    return any(sign in text for sign in _SIGNS_OF_LOSS)
