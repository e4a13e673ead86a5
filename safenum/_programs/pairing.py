"""Pairing a function's narrow trace with its wide one, by place and by order.

Whole traces cannot be aligned, since JAX picks algorithms by type. But what the function's own code
does at one place comes in the same order in both.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn, Literal

from safenum._arithmetic.pairs.elementwise import COMPARISONS
from safenum._compat.jaxprs import Program, all_avals, called_program, equations_in
from safenum._compat.origins import is_explicit_bitcast
from safenum._compat.source import Frame, frames_of, in_scope, scopes_of
from safenum._guards.debugging import is_float
from safenum._programs.constants import rounds_to
from safenum._programs.integers import is_long, marked_as_short
from safenum._programs.kinds import DROP_IN, names_own_format
from safenum._programs.rewriting import Place, Rewriter, cast_equation, literal
from safenum._programs.stable_rules import NARROW_TYPE
from safenum._tracing.primitive import kernel_p

_PAIRED = "safenum_paired"  # the name of a scope
_ON_ONE_TYPE = (*COMPARISONS, "add", "sub", "mul", "div", "rem", "max", "min", "concatenate")


class MismatchError(Exception):
    """The wide trace would not mean what the narrow one does."""

    def __init__(self, reason: str, frames: Sequence[Frame | None]) -> None:
        super().__init__(reason)
        self.frames = list(filter(None, frames))


class Listing(Rewriter):
    """What a program holds, by kind and place."""

    def __init__(self, program: Program) -> None:
        self.found: dict[tuple[str, Place], list[Any]] = defaultdict(list)
        self.on_bits: set[Frame | None] = set()  # the sites that read or write a number's bits
        self.on_longs: set[Frame | None] = set()  # those that have integers of 64 bits
        self.run(program)

    def entries(self, kind: str) -> list[tuple[Place, Any]]:
        return [(place, x) for (k, place), xs in self.found.items() if k == kind for x in xs]

    def constant(self, place: Place, value: Any, atom: Any) -> Any:
        self.found["constant", place].append(np.asarray(value).astype(atom.aval.dtype, copy=False))
        return atom

    def integer(self, place: Place, value: Any, atom: Any) -> Any:
        if place.is_callers and not place.has_own_limits:
            self.found["integer", place].append(np.asarray(value))
        return atom

    def array(self, place: Place, value: jax.Array, atom: Any) -> Any:
        self.found["array", place].append(value)
        return atom

    def equation(self, place: Place, equation: JaxprEqn) -> Sequence[JaxprEqn]:
        avals = all_avals(equation)
        if equation.primitive.name == "bitcast_convert_type" and place.is_callers:
            self.on_bits.add(place.site)
        if any(map(is_long, avals)):
            self.on_longs.add(place.site)
        if _callers_parameters(place, equation):
            self.found["parameters", place].append(equation)
        if place.is_callers and equation.primitive.name in ("scan", "iota"):
            self.found["count", place].append([*map(equation.params.get, ("length", "shape"))])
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


def _outline(kind: str, place: Place, entry: Any) -> Any:
    """What an entry and its partner must have in common.

    A drop-in may be JAX's own function for doubles. Batch axes and residuals of the same shapes can
    then mean something else, so a transformed one must hold the same kernels.
    """
    if kind == "group":
        e, inner = entry[0], called_program(entry[0])
        is_open = inner and place.is_transformed and DROP_IN in scopes_of(e)
        kernels = sum(x.primitive is kernel_p for x in equations_in(inner)) if is_open else 0
        return e.primitive, [getattr(x, "shape", None) for x in all_avals(e)], kernels
    if kind in ("constant", "integer", "array"):
        return entry.shape
    if kind == "parameters":
        return entry.primitive
    return entry if kind in ("bitcast", "count") else None


def _callers_parameters(place: Place, equation: JaxprEqn) -> tuple[str, ...]:
    """The names of those that hold a number which the caller may have from `finfo`."""
    name = equation.primitive.name
    if name == "gather":
        return ("fill_value",)
    if name == "reduce_precision" and place.is_callers:
        return "exponent_bits", "mantissa_bits"
    return ("y",) if name == "integer_pow" and place.is_callers else ()


def _is_a_limit(x: np.ndarray) -> np.ndarray:
    """For each element, whether it is one of the numbers that `finfo` gives for its type."""
    info = jnp.finfo(x.dtype)
    eps, tiny, largest = map(float, (info.eps, info.tiny, info.max))
    return np.isin(abs(x).astype(float), [eps, 1 - eps, tiny, largest])


def _scales_with_a_limit(wide: np.ndarray, narrow: np.ndarray) -> np.ndarray:
    """For each element, whether the two are one multiple of their types' limits, or of a root.

    Their distances from 1 count too. Other differences are the narrow type's rounding errors.
    """
    infos = jnp.finfo(wide.dtype), jnp.finfo(narrow.dtype)
    limits = np.log2([[float(x) for x in (info.eps, info.tiny, info.max)] for info in infos])
    steps = np.outer(limits[1] - limits[0], [1, -1, 1 / 2, -1 / 2]).ravel()
    found = _is_a_limit(narrow) & np.isinf(wide)
    with np.errstate(all="ignore"):
        for origin in (0, 1):
            long, short = (np.log2(abs(x.astype(complex) - origin)) for x in (wide, narrow))
            for step in steps[steps != 0]:
                found |= abs(short - long - step) < 4 * float(infos[1].eps)
    return found


def _are_far_apart(wide: np.ndarray, narrow: np.ndarray) -> bool:
    """By much more than rounding would explain, as the logarithms of two types' limits are."""
    with np.errstate(all="ignore"):
        gaps = abs(wide - narrow.astype(wide.dtype)).astype(float)
        return bool((np.isfinite(gaps) & (gaps > (1 + abs(wide).astype(float)) / 4)).any())


def _partners(own: Listing, other: Listing, is_strict: bool) -> dict[Any, Iterator[Any]]:
    """For each kind and place on which the programs agree, the entries of the other one."""
    ours, theirs, partners = own.found, other.found, {}
    for key in [*ours, *theirs]:
        kind, place = key
        if [_outline(*key, x) for x in ours[key]] == [_outline(*key, x) for x in theirs[key]]:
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
    def __init__(self, wide: Listing, narrow: Listing, is_final: bool) -> None:
        self.partners, self.is_final = _partners(wide, narrow, True), is_final
        self.on_bits, self.stay_long = wide.on_bits, wide.on_bits | narrow.on_longs
        self.counts = [  # of steps or elements, that depend on the types
            key[1].site for key in wide.found if key[0] == "count" and key not in self.partners
        ]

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

    def integer(self, place: Place, value: Any, atom: Any) -> Any:
        """A caller's integer that differs came from `finfo` or `iinfo`, unless it has wrapped."""
        if place.site in self.on_bits or ("integer", place) not in self.partners:
            return atom
        narrow, wide = next(self.partners["integer", place]), np.asarray(value)
        agrees = (wide.astype(narrow.dtype) == narrow) & (wide != np.iinfo(np.uint64).max)
        if agrees.all():
            return atom
        if abs(narrow[~agrees].astype(float)).min() < np.iinfo(np.int32).max:
            self._check_counts(place)
        return literal(np.where(agrees, wide, narrow.astype(wide.dtype)), atom.aval)

    def array(self, place: Place, value: jax.Array, atom: Any) -> Any:
        partner = next(self.partners.get(("array", place), iter([value])))
        if partner is value or not place.is_callers or is_float(partner) != is_float(value):
            return atom
        narrow, wide = np.asarray(partner), np.asarray(value)
        differs = _scales_with_a_limit(wide, narrow) if is_float(wide) else wide != narrow
        kept = np.where(differs, narrow.astype(wide.dtype), wide)
        if _are_far_apart(kept, narrow):
            reason = "an array that was computed while tracing depends on the types"
            raise MismatchError(reason, [place.site])
        return literal(kept, atom.aval) if differs.any() else atom

    def _check_counts(self, place: Place) -> None:
        """A shift by the narrow `nmant` would not undo a loop of as many steps as the wide one."""
        if self.counts:
            reason = "both a number and a length there depend on the types"
            raise MismatchError(reason, [place.site, *self.counts])

    def _with_narrow_parameters(self, place: Place, equation: JaxprEqn) -> JaxprEqn:
        names, params = _callers_parameters(place, equation), dict(equation.params)
        if not names or ("parameters", place) not in self.partners:
            return equation
        narrow = next(self.partners["parameters", place])
        if equation.primitive.name == "reduce_precision" and names_own_format(narrow):
            return equation
        for name in names:
            ours, theirs = params[name], narrow.params[name]
            if ours is None or theirs is None or ours == theirs:
                continue
            if name != "fill_value":
                self._check_counts(place)
            aval = narrow.outvars[0].aval
            is_a_float = name == "fill_value" and is_float(aval)
            if not (is_a_float and rounds_to(np.array(ours), np.array(theirs, aval.dtype))):
                params[name] = np.array(theirs).item()
        return equation.replace(params=params)

    def equation(self, place: Place, equation: JaxprEqn) -> Sequence[JaxprEqn]:
        equation = self._with_narrow_parameters(place, equation)
        is_foreign = place.is_callers and place.site and not place.site.is_safenums
        if self.is_final and is_foreign and place.site not in self.stay_long:
            equation = marked_as_short(equation)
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
    return _Merger(Listing(wide), Listing(narrow), is_final).run(wide)


class _RestoreWideConstants(Rewriter):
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
    return _RestoreWideConstants(_partners(Listing(narrow), Listing(wide), False)).run(narrow)
