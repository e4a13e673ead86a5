"""A record's value and slopes, held to their bounds against the oracle."""

import jax
import jax.numpy as jnp
import mpmath
import numpy as np

from safenum import reference
from safenum._api.by_record import by_record
from safenum._arithmetic.special.records import SPECIAL
from safenum.testing import ulp_error

BOUNDS = {"high": (16, 64), "highest": (1, 2)}  # in float64, of a value and of a slope


def real_arguments(name):
    whole = {"k", "n"} if name == "polygamma" else {"k"}
    return [i for i, x in enumerate(SPECIAL[name].parameters.split()) if x not in whole]


def value_and_slopes(name, accuracy, xs, positions):
    """By the order of the derivative, as `reference.special` takes it."""

    def both(*xs):
        y, back = jax.vjp(lambda *xs: by_record(name, accuracy, *xs), *xs)
        slopes = back(jnp.ones_like(y))
        return {(): y} | {(i,): slopes[i] for i in positions}

    return jax.tree.map(np.asarray, jax.jit(both)(*xs))


def _terms(name, row, order, exact):
    """Near a zero, the size that the result has a little further from it."""
    is_in_an_order = name.removeprefix("log_")[:2] in ("kv", "iv") and order == (0,)
    if is_in_an_order and abs(row[0]) < 1 / 16:
        return abs(reference.special(name, 1 / 16, row[1], order=order)[()])
    for step in (2.0**-30, 2.0**-16, 2.0**-8, 2.0**-3):
        for i in real_arguments(name):
            moved = [*row[:i], row[i] * np.array([1 - step, 1 + step]), *row[i + 1 :]]
            around = reference.special(name, *moved, order=order)
            if min(around * exact) < 0:
                if is_in_an_order and row[0] < 0:  # I(-v) is I(v) plus a multiple of K(v)
                    around = np.append(
                        around, reference.special(name, -row[0], row[1], order=order)
                    )
                return max(abs(around))
    return abs(exact)


def assert_within_bounds(name, xs, accuracy="high", positions=None):
    """A result near the least normal number may be flushed, and one that overflows has no slope."""
    positions = real_arguments(name) if positions is None else positions
    info, value = jnp.finfo(xs[0].dtype), reference.special(name, *xs)
    found = value_and_slopes(name, accuracy, xs, positions).items() if positions else ()
    alone = jax.jit(lambda *xs: by_record(name, accuracy, *xs))(*xs)  # which is another program
    for order, actual in [((), np.asarray(alone)), *found]:
        bound = BOUNDS[accuracy][len(order)] if info.bits == 64 else 1
        exact = reference.special(name, *xs, order=order) if order else value
        for j in np.flatnonzero(ulp_error(actual, exact) > bound):
            row, miss = [float(x[j]) for x in xs], abs(mpmath.fsub(float(actual[j]), exact[j]))
            if order and not abs(value[j]) < float(info.max):
                continue
            unseen = abs(value[j]) * 2.0**-128 / (abs(row[order[0]]) or 1) if order else 0
            if miss <= 4 * float(info.tiny) + unseen * 2.0**40:  # by the oracle's differences
                continue
            allowed = bound * float(info.eps) * _terms(name, row, order, exact[j])
            assert miss <= allowed / 2, f"{name}{row} {order}: {actual[j]}, not {exact[j]}"
