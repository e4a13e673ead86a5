"""The cut-offs and clips that a program takes from its type's `finfo`.

`accurate` keeps them. The reference does not, since they can decide a result.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn, Literal

from safenum._compat.jaxprs import Program, avals_of, inner_programs, opened
from safenum._compat.source import site_of
from safenum._programs.diagnose.sites import Site, has_shadow, is_whole
from safenum._programs.kinds import decides_a_rank

_CLIPS = {"max", "min", "clamp", "clip", "maximum", "minimum", "fmax", "fmin", "_where", "select_n"}
_LEAST = 2.0**-500  # in the place of a bound near 0. Its square is a double too
_ROUNDOFF = {False: 2.0**-53, True: 2.0**-104}  # for one near 1. The shadow's noise can cross it


class Limit(NamedTuple):
    site: Site
    equations: frozenset[int]  # those of its line that take it, by `id`
    is_a_cut_off: bool  # of a rank


def limits_in(program: Program) -> list[Limit]:
    """One for each line. A tolerance or an offset is no limit."""
    lines: dict[Any, list[tuple[JaxprEqn, ...]]] = defaultdict(list)
    for chain in _chains(program, ()):
        constants: Any = (x for x in chain[0].invars if isinstance(x, Literal))
        if any(relaxed(x.val, x.aval.dtype, chain[0], False) for x in constants):
            frame = site_of(chain[0])
            lines[(frame.code, frame.line) if frame else id(chain[0])].append(chain)
    found = []
    for chains in lines.values():
        if chain := next((c for c in chains if decides_a_rank(c[0]) or _clips(c[0])), ()):
            equations = frozenset(id(c[0]) for c in chains)
            found.append(Limit(Site(-1, chain, ()), equations, decides_a_rank(chain[0])))
    return found


def relaxed(value: Any, dtype: Any, user: JaxprEqn, in_pairs: bool) -> tuple[float, float] | None:
    """If a constant is a limit of its type, the shadow's: 0, 1 or -1, and what is added to that."""
    if np.ndim(value) or not jnp.issubdtype(dtype, jnp.floating):
        return None
    x, types = float(value), {dtype, *(a.dtype for a in avals_of(user.invars) if has_shadow(a))}
    origin = float(np.sign(x)) * (abs(x) > 0.5)
    for info in map(jnp.finfo, types):
        multiple = abs(x - origin) / float(info.eps)
        if decides_a_rank(user):  # JAX's default `rcond`
            if info.bits < 64 and 0 < x < 2**-4 and multiple.is_integer():
                return 0, multiple * float(np.finfo(float).eps)
        elif abs(x) == info.tiny or multiple in (0.5, 1, 2) or _is_round(multiple, info):
            size = _ROUNDOFF[in_pairs] if origin else min(abs(x), _LEAST)
            return origin, float(np.copysign(size, x - origin))
    return None


def _is_round(multiple: float, info: Any) -> bool:
    """In 16 bits, most numbers are small multiples of `eps`."""
    return info.bits > 16 and multiple.is_integer() and 0 < multiple <= 1024


def _clips(equation: JaxprEqn) -> bool:
    is_one = equation.params.get("name", equation.primitive.name) in _CLIPS
    return is_one and site_of(equation) is not None


def _chains(program: Program, callers: tuple[JaxprEqn, ...]) -> Iterator[tuple[JaxprEqn, ...]]:
    """With those that no result needs, such as the clip itself in a gradient."""
    for equation in (e for e in opened(program)[0].eqns if not is_whole(e)):
        yield equation, *callers
        for inner in inner_programs(equation):
            yield from _chains(inner, (equation, *callers))
