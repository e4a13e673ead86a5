"""Pairing a function's narrow trace with its wide one, by place and by order.

Whole traces cannot be aligned, since JAX picks algorithms by type. But what the function's own code
does at one place comes in the same order in both.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn, Literal

from safenum._compat.jaxprs import Program, avals_of
from safenum._compat.source import Frame, frames_of, in_scope, scopes_of
from safenum._programs.constants import rounds_to
from safenum._programs.kinds import DROP_IN, is_explicit_bitcast
from safenum._programs.rewriting import Place, Rewriter, cast_equation, literal
from safenum._programs.stable_rules import COMPARISONS, NARROW_TYPE

_PAIRED = "safenum_paired"  # the name of a scope
_ON_ONE_TYPE = (*COMPARISONS, "add", "sub", "mul", "div", "rem", "max", "min", "concatenate")


class MismatchError(Exception):
    """The wide trace would not mean what the narrow one does."""

    def __init__(self, reason: str, frames: Sequence[Frame | None]) -> None:
        super().__init__(reason)
        self.frames = list(filter(None, frames))


class _Listing(Rewriter):
    """What a program holds, by kind and place."""

    def __init__(self, program: Program) -> None:
        self.found: dict[tuple[str, Place], list[Any]] = defaultdict(list)
        self.run(program)

    def constant(self, place: Place, value: Any, atom: Any) -> Any:
        self.found["constant", place].append(np.asarray(value).astype(atom.aval.dtype, copy=False))
        return atom

    def equation(self, place: Place, equation: JaxprEqn) -> Sequence[JaxprEqn]:
        avals = avals_of(equation.invars + equation.outvars)
        if equation.primitive.name in COMPARISONS:
            self.found["comparison", place].append(avals[0].dtype)
        if equation.primitive.name in _ON_ONE_TYPE:
            types = {aval.dtype.name for aval in avals[: len(equation.invars)]}
            if types == {"int32", "int64"}:
                self.found["integers", place].append(None)
        is_ours = place.site is None or place.site.is_safenums
        if place.is_callers and is_explicit_bitcast(equation) and not is_ours:
            self.found["bitcast", place].append([aval.dtype for aval in avals])
        return [equation]

    def group(self, place: Place, equation: JaxprEqn, constants: list[Any]) -> Sequence[JaxprEqn]:
        self.found["group", place].append((equation, constants))
        return [equation]


def _outline(kind: str, entry: Any) -> Any:
    """What an entry and its partner must have in common."""
    if kind == "group":
        atoms = *entry[0].invars, *entry[0].outvars
        return entry[0].primitive, [getattr(atom.aval, "shape", None) for atom in atoms]
    return entry.shape if kind == "constant" else entry if kind == "bitcast" else None


def _is_a_limit(x: np.ndarray) -> np.ndarray:
    """For each element, whether it is one of the numbers that `finfo` gives for its type."""
    info = jnp.finfo(x.dtype)
    eps, tiny, largest = map(float, (info.eps, info.tiny, info.max))
    return np.isin(abs(x).astype(float), [eps, 1 - eps, tiny, largest])


def _partners(own: Program, other: Program, is_strict: bool) -> dict[Any, Iterator[Any]]:
    """For each kind and place on which the programs agree, the entries of the other one."""
    ours, theirs, partners = _Listing(own).found, _Listing(other).found, {}
    for key in [*ours, *theirs]:
        kind, place = key
        if [_outline(kind, x) for x in ours[key]] == [_outline(kind, x) for x in theirs[key]]:
            partners[key] = iter(theirs[key])
        elif is_strict and kind == "constant" and place.is_callers and not place.has_own_limits:
            known = [x for x in theirs[key] if _is_a_limit(x).any()]
            if known and any(x.dtype != known[0].dtype and _is_a_limit(x).any() for x in ours[key]):
                raise MismatchError("how often it uses `finfo` depends on the types", [place.site])
        elif is_strict and kind == "integers":
            raise MismatchError("JAX keeps an int64 table as int32: use a copy", [place.site])
        elif is_strict and kind == "bitcast":
            raise MismatchError("it reads the bits of a float", [place.site])
        elif is_strict and kind == "group":
            # A drop-in's own float64 form will do, and so will what comes of an earlier pairing.
            equations = (equation for equation, _ in ours[key] or theirs[key])
            if needed := [e for e in equations if {DROP_IN, _PAIRED}.isdisjoint(scopes_of(e))]:
                reason = "work that has to stay narrow there differs between the types"
                raise MismatchError(reason, [*frames_of(needed[0]), place.site])
    return partners


class _Merger(Rewriter):
    def __init__(self, partners: dict[Any, Iterator[Any]], is_final: bool) -> None:
        self.partners, self.is_final = partners, is_final

    def constant(self, place: Place, value: Any, atom: Any) -> Any:
        """A caller's constant that does not round to the narrow one came from `finfo`."""
        is_jaxs = place.has_own_limits and not place.is_callers
        if is_jaxs or ("constant", place) not in self.partners:
            return atom
        narrow, wide = next(self.partners["constant", place]), np.asarray(value, atom.aval.dtype)
        agrees = rounds_to(wide, narrow) | (not place.is_callers and ~_is_a_limit(narrow))
        if agrees.all():
            return atom
        return literal(np.where(agrees, wide, narrow.astype(wide.dtype)), atom.aval)

    def equation(self, place: Place, equation: JaxprEqn) -> Sequence[JaxprEqn]:
        is_comparison = self.is_final and equation.primitive.name in COMPARISONS
        if not is_comparison or ("comparison", place) not in self.partners:
            return [equation]
        narrow = next(self.partners["comparison", place])
        return [equation.replace(params={**equation.params, NARROW_TYPE: narrow})]

    def group(self, place: Place, equation: JaxprEqn, constants: list[Any]) -> Sequence[JaxprEqn]:
        if ("group", place) not in self.partners:
            return [equation]
        narrow, values = next(self.partners["group", place])
        is_kept, operands = place.is_callers, list(equation.invars)
        for i, value in enumerate(values):
            if is_kept and value is not None:
                operands[i] = literal(value, narrow.invars[i].aval)
        return _in_place_of(equation, narrow, operands)


def _in_place_of(wide: JaxprEqn, narrow: JaxprEqn, operands: list[Any]) -> list[JaxprEqn]:
    """The narrow equation, between casts from these operands and to the wide one's results."""
    before, after = [], []
    results: list[Any] = list(wide.outvars)
    with narrow.ctx.manager:
        for i, (x, like) in enumerate(zip(operands, narrow.invars, strict=True)):
            if _dtype(x) != _dtype(like):
                before.append(cast_equation(x.aval, _dtype(like)).replace(invars=[x]))
                operands[i] = before[-1].outvars[0]
        for i, (y, like) in enumerate(zip(narrow.outvars, wide.outvars, strict=True)):
            if _dtype(y) != _dtype(like):
                fresh = cast_equation(y.aval, _dtype(like))
                results[i] = fresh.invars[0]
                after.append(fresh.replace(outvars=[like]))
    return [*before, in_scope(_PAIRED, narrow.replace(invars=operands, outvars=results)), *after]


def _dtype(atom: Any) -> Any:
    return getattr(atom.aval, "dtype", None)


def merged(wide: Program, narrow: Program, is_final: bool = False) -> Program:
    """The wide program, with the narrow one's draws, thresholds and other work for one type.

    If it `is_final`, each comparison names its narrow type, and only a walker can run it.
    """
    return _Merger(_partners(wide, narrow, True), is_final).run(wide)


class _Lender(Rewriter):
    def __init__(self, partners: dict[Any, Iterator[Any]]) -> None:
        self.partners = partners

    def constant(self, place: Place, value: Any, atom: Any) -> Any:
        if ("constant", place) not in self.partners:
            return atom
        narrow, wide = np.asarray(value, atom.aval.dtype), next(self.partners["constant", place])
        is_wider = wide.dtype.itemsize > narrow.dtype.itemsize
        return Literal(wide, atom.aval) if is_wider and rounds_to(wide, narrow).all() else atom


def with_doubles(narrow: Program, wide: Program) -> Program:
    """The narrow program, whose constants hold what they were rounded from, for a walker."""
    return _Lender(_partners(narrow, wide, False)).run(narrow)
