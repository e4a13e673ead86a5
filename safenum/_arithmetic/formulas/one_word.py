"""Marking the part of a program that is to run in plain floats."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import jax
from jax.extend.core import JaxprEqn

R = TypeVar("R")


def in_one_word(fun: Callable[..., R], *operands: Any) -> R:
    def safenum_one_word(*operands: Any) -> R:
        return fun(*operands)

    with jax.disable_jit(False):
        return jax.jit(safenum_one_word)(*operands)


def is_marked_for_one_word(equation: JaxprEqn) -> bool:
    return equation.params.get("name") == "safenum_one_word"
