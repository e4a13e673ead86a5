"""Sharing a result's error among the operations on a tape.

To first order, the error is the sum of each operation's own rounding error times the result's
derivative in that value (Linnainmaa, "Taylor expansion of the accumulated rounding error", BIT 16,
1976). One pass backwards through the shadow gives those derivatives. They are scaled so that the
shares add up to 1.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from safenum._guards.debugging import is_float
from safenum._programs.shadow import Operation, Shadowed, TapeEntry

# What a site adds up over its runs:
#   own        the share of its own rounding errors and of its constants'
#   inherited  the share of the errors that came in with its operands
#   in, out    the weighted sizes of its operands and results, whose ratio is its condition number
#   slack      the same for its own errors, in roundoffs
#   flushed, absorbed   the parts of `own` where a result underflowed, or an addend changed nothing
#   overflowed          the weighted size of the results that overflowed
TOTALS = ("own", "inherited", "in", "out", "slack", "flushed", "absorbed", "overflowed")

ADDITIONS = ("add", "add_any", "sub")


def error_of(x: Shadowed) -> np.ndarray:
    """A value that is not finite, where its shadow is, counts as wholly wrong."""
    wide = np.asarray(x.wide)
    with np.errstate(all="ignore"):
        error = np.asarray(x.narrow).astype(wide.dtype) - wide
    return np.where(np.isfinite(error), error, np.where(np.isfinite(wide), -wide, 0))


def blame(tape: list[TapeEntry], seeds: dict[Shadowed, Any]) -> None:
    """Fill in the totals of the sites. The tape is used up, which frees its memory."""
    weigh = functools.cache(lambda operation: jax.jit(functools.partial(_weigh, operation)))
    adjoints = dict(seeds)
    not_finite = {x for x in seeds if not _is_finite(x.narrow)}
    while tape:
        site, operands, results, splits = tape.pop()
        if not_finite.intersection(results):
            not_finite.difference_update(results)
            not_finite.update(_causes(site, operands, results, adjoints))
        found = [adjoints.pop(y, None) for y in results]
        if all(x is None for x in found):
            continue
        if site is None:
            given = [
                np.zeros_like(y.wide) if x is None else x
                for x, y in zip(found, results, strict=True)
            ]
            shares = [np.stack(given)] if splits else np.asarray(given[0])
        else:
            is_constant = [x.constant is not None for x in operands]
            values = ([(x.narrow, x.wide) for x in side] for side in (operands, results))
            shares, totals = weigh(site.operation)(*values, found, np.array(is_constant, bool))
            site.totals.update(dict(zip(TOTALS, np.asarray(totals).tolist(), strict=True)), runs=1)
        for x, share in zip(operands, shares, strict=True):
            if share is not None:
                adjoints[x] = adjoints[x] + share if x in adjoints else share


def _is_finite(x: Any) -> bool:
    return not is_float(x) or bool(np.isfinite(np.asarray(x)).all())


def _causes(
    site: Any,
    operands: Sequence[Shadowed],
    results: Sequence[Shadowed],
    adjoints: dict[Shadowed, Any],
) -> list[Shadowed]:
    """The operands that passed Inf or NaN on. If it began here, the site's totals say so."""
    passed_on = [x for x in operands if not _is_finite(x.narrow)]
    if site is None:
        return passed_on

    def has_nan(values: Sequence[Shadowed]) -> bool:
        return any(is_float(x.narrow) and np.isnan(np.asarray(x.narrow)).any() for x in values)

    if has_nan(results) and not has_nan(operands):
        site.totals["nan"] = 1
    elif not passed_on:
        site.totals["infinite"] = 1
    if not passed_on:  # an operand that is far off, such as a zero divisor, may be the real cause
        for x in (x for x in operands if x.has_shadow):
            error, size = error_of(x), np.linalg.norm(x.wide)
            if np.linalg.norm(error) > size / 2:
                adjoints[x] = np.conj(error) / np.linalg.norm(error) ** 2
    return passed_on


def _weigh(
    operation: Operation,
    operands: list[Any],
    results: list[Any],
    adjoints: list[Any],
    is_constant: Any,
) -> tuple[list[Any], jax.Array]:
    """The adjoints of the operands, and the totals of one run."""
    moving = {i: wide for i, (_, wide) in enumerate(operands) if wide is not None}
    live = [i for i, x in enumerate(adjoints) if x is not None]

    def run(values: dict[int, Any]) -> list[Any]:
        arrays = [values.get(i, narrow) for i, (narrow, _) in enumerate(operands)]
        if operation.equation.primitive.name == "stop_gradient":  # errors pass all the same
            return arrays
        every = operation.in_float64(arrays)
        return [every[i] for i in live]

    def total(weight: Any, x: Any, where: Any = True) -> jax.Array:
        terms = jnp.real(weight * x)
        return jnp.sum(jnp.where(jnp.isfinite(terms) & where, terms, 0))

    sums: dict[str, Any] = dict.fromkeys(TOTALS, 0.0)
    if operation.equation.effects:
        return [None] * len(operands), jnp.zeros(len(TOTALS))
    try:
        shares = jax.vjp(run, moving)[1]([adjoints[i] for i in live])[0]
    except (ValueError, NotImplementedError):  # it has no derivative, so the trail ends here
        shares = {}
    shares = {i: jnp.where(jnp.isfinite(x), x, 0) for i, x in shares.items()}
    rounded = {i: operands[i][0].astype(wide.dtype) for i, wide in moving.items()}
    for i, share in shares.items():
        sums["in"] += total(abs(share), abs(moving[i]))
        sums["own"] += total(share, rounded[i] - moving[i], is_constant[i])
        sums["inherited"] += total(share, rounded[i] - moving[i], ~is_constant[i])
    for i, exact in zip(live, run(rounded), strict=True):
        (narrow, wide), adjoint = results[i], adjoints[i]
        info, narrow = jnp.finfo(narrow.dtype), narrow.astype(wide.dtype)
        own = narrow - exact
        sums["own"] += total(adjoint, own)
        sums["out"] += total(abs(adjoint), abs(wide))
        sums["slack"] += total(abs(adjoint), abs(own)) / (float(info.eps) / 2)
        sums["flushed"] += total(adjoint, own, abs(exact) < float(info.tiny))
        sums["overflowed"] += total(
            abs(adjoint), abs(wide), jnp.isinf(narrow) & jnp.isfinite(exact)
        )
        if operation.equation.primitive.name in ADDITIONS and len(rounded) == 2:
            sums["absorbed"] += total(adjoint, own, (narrow == rounded[0]) | (narrow == rounded[1]))
    return [shares.get(i) for i in range(len(operands))], jnp.stack([sums[name] for name in TOTALS])
