"""What only the bytecode of a frame can tell. `tests/tracing/test_origins.py` has the canaries."""

from __future__ import annotations

import dis
import functools
from typing import Any

from safenum._compat.source import Frame


def calls_finfo(frame: Frame) -> bool:
    """Whether its function does so anywhere."""
    return "finfo" in frame.code.co_names


def calls_sum(frame: Frame) -> bool:
    """Whether the frame's current expression is a call of Python's `sum`."""
    steps = [s for s in dis.get_instructions(frame.code) if s.offset <= frame.offset]
    starts: list[Any] = [(p.lineno, p.col_offset) for s in steps if (p := s.positions)]
    names = [step.argval for step, start in zip(steps, starts, strict=True) if start == starts[-1]]
    return steps[-1].opname.endswith("CALL") and "sum" in names


@functools.lru_cache(4096)
def literal_operands(frame: Frame) -> list[float]:
    """The literal numbers that are operands or arguments of the frame's current expression."""
    spans = [
        ((p.lineno, p.col_offset), (p.end_lineno, p.end_col_offset), step)
        for step in dis.get_instructions(frame.code)
        if (p := step.positions) and None not in p and step.offset <= frame.offset
    ]
    if not spans:
        return []
    whole = spans[-1][:2]
    parts: list[Any] = [
        s for s in spans if whole[0] <= s[0] and s[1] <= whole[1] and s[:2] != whole
    ]  # type: ignore[operator]
    return [
        float(step.argval)
        for start, end, step in parts
        if step.opname == "LOAD_CONST"
        and type(step.argval) in (int, float)
        and abs(step.argval) < 2**1023
        and not any(a <= start and end <= b and (a, b) != (start, end) for a, b, _ in parts)
    ]
