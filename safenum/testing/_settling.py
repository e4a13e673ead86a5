"""Evaluates a program at two precisions, with ever more bits until they agree."""

from __future__ import annotations

import traceback
from collections.abc import Sequence
from typing import Any

import numpy as np

from safenum.reference._context import mp
from safenum.testing._elementwise import in_range
from safenum.testing._evaluator import LIBRARIES, RUN, Run, evaluate, users_line
from safenum.testing._noise import NOISY_BITS
from safenum.testing._values import each

_EXTRA_BITS = (0, 384, 1280, 4096)
_AGREED_BITS = 32
_NEGLIGIBLE = mp.ldexp(1, -1150)  # 2^-76 of the least float64


def settled(program: Any, arrays: Sequence[Any], prec: int) -> list[Any]:
    """The results. Their check has `prec / 2` bits fewer, so they have that many more right."""
    called: dict[int, Any] = {}

    def once(run: Run, bits: int) -> list[Any]:
        token = RUN.set(run)
        try:
            with mp.workprec(bits):
                return list(map(_copied_in_range, evaluate(program, *arrays)))
        finally:
            RUN.reset(token)

    for extra in _EXTRA_BITS:
        is_last, bits, fewer = extra == _EXTRA_BITS[-1], prec + extra, prec // 2 + extra
        results = once(run := Run(called, log=[] if is_last else None), bits)
        check = Run(called, True, run.longest_loop, log=[] if is_last else None)
        checks = once(check, fewer + NOISY_BITS)
        if check.ties != run.ties:
            if not is_last:
                continue
            checks = once(Run(called), fewer)  # a tie that lasts so long is taken for a true one
        if all(map(_agree, results, checks)):
            return list(map(_without_noise, results, checks))
    raise ArithmeticError(
        f"safenum.testing.in_mpmath cannot tell the result: with {bits} bits it still depends on "
        f"rounding, first in {_first_difference(run.log, check.log)}. That happens at equal "
        "eigenvalues, or where a divisor cancels to 0. Move the arguments off that point. If it "
        "only needs more bits, raise `prec`."
    )


def _copied_in_range(x: Any) -> Any:
    if not isinstance(x, np.ndarray):
        return x
    return each(in_range, x) if x.dtype == object else x.copy()


def _is_close(x: Any, y: Any) -> bool:
    if not (mp.isfinite(x) and mp.isfinite(y)):
        return x._mpf_ == y._mpf_
    return mp.mag(x - y) <= mp.mag(x) - _AGREED_BITS


def _agree(result: Any, check: Any) -> bool:
    def agree(x: Any, y: Any) -> bool:
        if isinstance(x, mp.mpc):
            return agree(x.real, y.real) and agree(x.imag, y.imag)
        return _is_close(x, y) or (abs(x) < _NEGLIGIBLE and abs(y) < _NEGLIGIBLE)

    if not isinstance(result, np.ndarray) or result.dtype.kind == "V":
        return True
    return bool((each(agree, result, check) if result.dtype == object else result == check).all())


def _without_noise(result: Any, check: Any) -> Any:
    """A negligible result that has no digit in common with its check is 0."""

    def cleaned(x: Any, y: Any) -> Any:
        if isinstance(x, mp.mpc):
            return mp.make_mpc((cleaned(x.real, y.real)._mpf_, cleaned(x.imag, y.imag)._mpf_))
        return x if _is_close(x, y) else mp.zero

    is_float = isinstance(result, np.ndarray) and result.dtype == object
    return each(cleaned, result, check) if is_float else result


def _first_difference(log: Any, noisy_log: Any) -> str:
    """Inside a function of JAX's own, the line is that of the call."""
    operation, line = None, None
    for (equation, results), (other, checks) in zip(log, noisy_log, strict=False):
        if equation is not other:
            break
        if not all(map(_agree, results, checks)):
            operation = operation or f"`{equation.primitive.name}`"
            if line := users_line(equation):
                break
    callers = (f for f in traceback.extract_stack()[::-1] if not f.filename.startswith(LIBRARIES))
    line = line or next((f"{f.filename}:{f.lineno}" for f in callers), "an unknown line")
    return f"{operation or 'a loop'}, at {line}"
