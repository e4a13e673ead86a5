"""Program text that stands alone."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal

from safenum._api.arguments import check_choice
from safenum._api.public import public
from safenum._compat import program_text
from safenum._compat.export import exported


@public("safenum.export")
def to_text(
    fn: Callable[..., Any], *example_args: Any, dialect: Literal["stablehlo", "hlo"] = "stablehlo"
) -> str:
    """The text of `fn` for the default platform, with every bit of every constant in it.

    Its entry point takes the flattened arguments, unused ones too, and no others. A program that
    calls back into Python cannot stand alone, and raises.

    Args:
        fn: A function that `jax.jit` accepts.
        example_args: Operands or `jax.ShapeDtypeStruct`s, or pytrees of them.
        dialect: "stablehlo" for MLIR, or "hlo" for XLA's own text.

    Examples:
        >>> import numpy as np, safenum
        >>> "stablehlo.fft" in safenum.export.to_text(safenum.fft.fft, np.ones(8, np.complex64))
        True
    """
    check_choice("dialect", dialect, "stablehlo", "hlo")
    program = exported(fn, example_args)
    is_hlo = dialect == "hlo"
    text = program_text.hlo_text(program, example_args) if is_hlo else program.mlir_module()
    if program_text.has_lost_a_constant(text):
        raise RuntimeError(
            f"this JAX left a constant out of the {dialect} text. "
            "Use jax.export.export(...).serialize(), which keeps them."
        )
    return text
