"""exp and log of scaled pairs, to about 2^-70 in float64: enough for a p-norm."""

from __future__ import annotations

import functools
import math

import jax.numpy as jnp
import numpy as np

from safenum._guards.pin import pin
from safenum._numbers.pair import Pair, normalised, wordwise
from safenum._numbers.scaled_pair import ScaledPair, map_words
from safenum._numbers.tables import Table, precise
from safenum._numbers.two_sum import fast_two_sum

_STEPS = 256  # to an octave
_LARGEST_ARGUMENT = 2.0**17


@functools.cache
def _table() -> Table:
    """2^(j / _STEPS) for each j of an octave, and then log(2)."""
    mp = precise()
    return Table.of([*(2 ** (mp.mpf(j) / _STEPS) for j in range(_STEPS)), +mp.ln2])


def _constants(like: ScaledPair, index: int | slice) -> Pair:
    return wordwise(jnp.asarray, Pair.of_table(_table()[index], like.hi.dtype))


def exp(x: ScaledPair) -> ScaledPair:
    """2^(n / _STEPS) exp(r). All but the first terms of that series need no low word.

    Tang, "Table-driven implementation of the exponential function" (ACM TOMS 15, 1989).
    """
    t, step = x.plain().dense(), wordwise(lambda word: word / _STEPS, _constants(x, -1))
    t = Pair(jnp.clip(t.hi, -_LARGEST_ARGUMENT, _LARGEST_ARGUMENT), t.lo)
    n = jnp.rint(t.hi * (_STEPS / math.log(2)))
    r = (t - Pair(n) * step).dense()
    series = functools.reduce(lambda rest, k: (1 + rest) * r.hi * (1 / k), range(7, 1, -1), 0 * n)
    one_and_r, error = fast_two_sum(pin(jnp.ones_like(n)), r.hi)
    near_one = normalised(one_and_r, error + (r.lo + r.hi * (r.lo + series)))
    octave = jnp.floor(n * (1 / _STEPS))
    j = (n - octave * _STEPS).astype(np.int32)
    power = wordwise(lambda word: jnp.take(word, j, mode="clip"), _constants(x, slice(_STEPS)))
    return _unless(jnp.isinf(x.hi), jnp.maximum(x.hi, 0), ScaledPair(power * near_one, octave))


def log(x: ScaledPair) -> ScaledPair:
    """The backend's logarithm, and one Newton step."""
    x = x.rescaled()
    guess = jnp.log(x.hi)
    near_one = (ScaledPair(x.pair) * exp(ScaledPair(Pair(-guess)))).plain()
    total = (
        Pair(guess) + (near_one - Pair(jnp.ones_like(guess))) + Pair(x.exponent) * _constants(x, -1)
    )
    return _unless(~jnp.isfinite(guess), guess, ScaledPair(total))


def rough_power(x: ScaledPair, y: ScaledPair) -> ScaledPair:
    """x^y for x >= 0, to about 40 bits in float64: a first guess for Newton's method."""
    x = x.rescaled()
    octaves = y.plain().hi * x.exponent
    whole = jnp.floor(octaves)
    return ScaledPair(
        Pair(jnp.exp(y.plain().hi * jnp.log(x.hi) + (octaves - whole) * math.log(2))), whole
    )


def _unless(special: jnp.ndarray, value: jnp.ndarray, x: ScaledPair) -> ScaledPair:
    return map_words(lambda a, b: jnp.where(special, a, b), ScaledPair(Pair(value)), x)
