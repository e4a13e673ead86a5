"""What one operation keeps for the pass backwards, and what it adds to its site's totals there."""

from __future__ import annotations

import contextlib
import operator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn

from safenum._arithmetic.sums import lanes
from safenum._programs.diagnose.shadow import Shadow
from safenum._programs.diagnose.sites import (
    ADDITIONS,
    has_shadow,
    is_a_long_function,
    is_elementwise,
)
from safenum._programs.stable_rules import WideValue

LEAST_GAIN = 8  # the condition number from which an operation is said to amplify errors
_LOST, _INFINITE, _NAN = 1, 2, 3  # what may happen to an element


class Totals(NamedTuple):
    """What a site adds up over its elements and steps, each weighted by the derivative."""

    own: Any  # its own rounding errors, and those of its constants
    inherited: Any  # the errors that came in with its operands
    taken: Any  # the sizes of its operands, and
    given: Any  # of its results. Their ratio is its condition number
    rounded: Any  # the sizes of its own errors,
    lost: Any  # of those where a result underflowed or a term vanished,
    infinite: Any  # and of those where a result became infinite
    nan: Any  # the sizes of the results that became NaN or infinite
    differences: Any  # not weighted: the decisions that the shadow would take otherwise
    overflows: Any  # nor this: the results that became infinite
    peak: Any  # the most that one step adds, and
    step: Any  # that step


class Kept(NamedTuple):
    """What the pass backwards needs of one operation."""

    operands: list[Any]
    wide_operands: list[Any]
    results: list[Any]
    wide_results: list[Any]
    without_noise: list[Any] | None  # the same, if there is noise
    exact: list[Any] | None  # those of its operands as written, if they are not to be found again
    step: Any
    is_live: Any
    is_traced: Any = None  # for a decision: whether its operands' errors are to be shared


class _Errors(NamedTuple):
    """The same in single doubles. The dicts are by the positions of the floats."""

    operands: list[Any]
    taken: dict[int, Any]  # the operands' errors
    results: dict[int, Any]
    given: dict[int, Any]  # the results' errors
    own: dict[int, Any]  # the part of those that is made here
    events: dict[int, Any]
    pivots: list[Any]
    differs: Any  # for a decision: where the shadow's differs
    is_traced: Any
    step: Any


def weigh(shadow: Shadow, equation: JaxprEqn, given: frozenset[int], *arrays: Any) -> Any:
    """From a site's totals, what it kept and its results' adjoints: the new totals, and the
    adjoints of its operands. The errors of those that are `given` count as its own.
    """
    row, kept, adjoints = arrays
    single = partial(_weigh, replace(shadow, in_pairs=False), equation, given)
    return shadow.plain(single, row, _errors(shadow, equation, kept), adjoints)


def _errors(shadow: Shadow, equation: JaxprEqn, kept: Kept) -> _Errors:
    operands, wide, narrow, noisy = kept[:4]
    found = _Errors(
        [shadow.high_and_low(x)[0] if has_shadow(x) else x for x in wide],
        {i: _error(shadow, x, wide[i]) for i, x in enumerate(operands) if has_shadow(x)},
        results={},
        given={},
        own={},
        events={},
        pivots=narrow if equation.primitive.name == "lu" else [],
        differs=None,
        is_traced=kept.is_traced,
        step=kept.step,
    )
    if kept.is_traced is not None:
        return found._replace(differs=differs(narrow[-1], noisy[-1]) & kept.is_live)
    exact = list(map(shadow.lift, kept.exact or narrow))
    if not shadow.is_whole(equation) and not kept.exact:
        exact = shadow.wide(equation, list(map(shadow.lift, operands)), narrow)[1]
    for i, y in enumerate(narrow):
        if has_shadow(y):
            found.results[i], found.given[i] = (
                shadow.high_and_low(noisy[i])[0],
                _error(shadow, y, noisy[i]),
            )
            found.own[i] = _error(shadow, y, exact[i].array)
            if kept.without_noise:  # where the shadow loses a term too, only its noise shows that
                found.own[i] += _error(shadow, kept.without_noise[i], noisy[i])
            found.events[i] = shadow.plain(partial(_events, equation), operands, y, exact[i].array)
    return found


def differs(decision: jax.Array, shadows: jax.Array) -> jax.Array:
    return (decision != shadows) & (shadows == shadows)


def _error(shadow: Shadow, x: jax.Array, exact: jax.Array) -> jax.Array:
    """A value that is not finite, where the other is, counts as wholly wrong."""

    def finite(error: jax.Array, exact: jax.Array) -> jax.Array:
        return jnp.where(jnp.isfinite(error), error, -_finite(exact))

    return shadow.plain(finite, shadow.lift(x).array - exact, exact)


def _events(equation: JaxprEqn, operands: list[Any], y: jax.Array, exact: jax.Array) -> jax.Array:
    operands = list(filter(has_shadow, operands))
    was_finite: Any = True
    is_outside = jnp.isnan(y)  # its domain, or at a pole
    for x in operands:
        was_finite &= jnp.isfinite(x) if is_elementwise(equation) else jnp.isfinite(x).all()
        is_outside |= is_elementwise(equation) and (x == 0) | (abs(x) == 1)
    is_lost = abs(exact) < float(jnp.finfo(y.dtype).tiny)
    if equation.primitive.name in ADDITIONS:
        is_lost = (y == operands[0]) | (abs(y) == abs(operands[-1]))
    broken = jnp.where(was_finite, jnp.where(is_outside, _NAN, _INFINITE), 0)
    return jnp.where(jnp.isfinite(y), is_lost * _LOST, broken).astype(np.int8)


def _weigh(
    shadow: Shadow, equation: JaxprEqn, given: Any, row: jax.Array, found: _Errors, adjoints: Any
) -> tuple[jax.Array, dict[int, jax.Array]]:
    sums: dict[str, Any] = dict.fromkeys(Totals._fields[:-2], 0.0)
    shares = _passed_back(shadow, equation, given, found, adjoints)
    for i, adjoint in adjoints.items():
        own, size, event = adjoint * found.own[i], abs(adjoint * found.results[i]), found.events[i]
        terms = {
            "own": own,
            "given": size,
            "rounded": abs(own),
            "lost": abs(own) * (event == _LOST),
            "infinite": abs(own) * (event == _INFINITE),
            "nan": size * (event >= _INFINITE),
            "overflows": 1.0 * ((event == _INFINITE) & jnp.isfinite(found.results[i])),
        }
        for name, total in zip(terms, _sums(*terms.values()), strict=True):
            sums[name] += total
    for i, share in shares.items() if adjoints else ():
        x, error = found.operands[i], found.taken[i]
        passed, size, flushed = _sums(share * error, abs(share * x), abs(share * x) * (error == -x))
        sums["own" if i in given else "inherited"] += passed
        sums["lost"] += flushed if i in given else 0
        sums["taken"] += size
    if found.differs is not None:
        sums["differences"] = found.differs.sum().astype(float)
    peak = abs(sums["own"]) + sums["infinite"] + sums["nan"] + jnp.minimum(sums["differences"], 1)
    peak += jnp.where(sums["taken"] >= LEAST_GAIN * sums["given"], abs(sums["inherited"]), 0)
    column = np.arange(len(row))  # to stack them would take a kernel for each
    added = sum(jnp.where(column == i, total, 0) for i, total in enumerate(sums.values()))
    is_replaced = (column >= len(sums)) & (peak >= row[-2])
    row = jnp.where(is_replaced, jnp.where(column == len(sums), peak, found.step), row + added)
    return row, {i: x for i, x in shares.items() if i not in given}


def _passed_back(
    shadow: Shadow, equation: JaxprEqn, given: Any, found: _Errors, adjoints: Any
) -> Any:
    def run(floats: dict[int, jax.Array]) -> dict[int, jax.Array]:
        operands = [WideValue(floats.get(i, x)) for i, x in enumerate(found.operands)]
        results = shadow.wide(equation, operands, found.pivots)[1]
        return {i: results[i].array for i in adjoints}

    if found.differs is not None:
        where = found.is_traced & (
            found.differs if is_elementwise(equation) else found.differs.any()
        )
        errors = {i: _where(where, e) for i, e in found.taken.items() if i not in given}
        return _in_proportion(errors, 1.0)
    if adjoints and not shadow.is_whole(equation) and not is_a_long_function(equation):
        with contextlib.suppress(Exception):  # each library has its own way to have no derivative
            floats = {i: found.operands[i] for i in found.taken}
            return jax.tree.map(_finite, jax.vjp(run, floats)[1](adjoints)[0])
    # Without one, the share of its results' errors goes to its operands' errors.
    share = sum(_sums(adjoints[i] * found.given[i])[0] for i in adjoints)
    return _in_proportion(found.taken, share)


def _seed(error: jax.Array, weight: Any) -> jax.Array:
    """The adjoint whose product with the error is `weight`."""
    largest = jnp.max(abs(error), initial=0)
    scaled = error / largest
    return _finite(jnp.conj(scaled) * (weight / jnp.sum(abs(scaled) ** 2) / largest))


def _in_proportion(errors: dict[int, jax.Array], share: Any) -> dict[int, jax.Array]:
    """Adjoints whose products with the errors add up to `share`. The largest errors get most."""
    sizes = {i: jnp.max(abs(error), initial=0) for i, error in errors.items()}
    return {i: _seed(x, share * (sizes[i] / sum(sizes.values()))) for i, x in errors.items()}


def _where(where: jax.Array, error: jax.Array) -> jax.Array:
    """An operand may be a scalar, or have axes of length 1."""
    axes = [i for i in range(where.ndim) if not error.ndim or error.shape[i] != where.shape[i]]
    return error * where.any(axes, keepdims=bool(error.ndim))


def _finite(x: jax.Array) -> jax.Array:
    return jnp.where(jnp.isfinite(x), x, 0)


def _sums(*terms: jax.Array) -> Any:
    """In one pass."""
    terms, axes = tuple(_finite(jnp.real(x)) for x in terms), tuple(range(terms[0].ndim))
    return lanes.together(operator.add, terms, axes) if axes else terms
