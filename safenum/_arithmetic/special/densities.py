"""The densities of the gamma, beta and Student distributions, for shapes of any size.

Loader, "Fast and accurate computation of binomial probabilities" (2000), with Stirling's series
taken at the shape plus 1, so that one fit serves every shape.
"""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from safenum._arithmetic.functions.fits import Fit
from safenum._arithmetic.special.duals import Dual, chain, fitted
from safenum._arithmetic.special.exponents import Lifted, Scaled, log_and_excess
from safenum._arithmetic.special.precision import Precision, plain


def _stirling(mp: Any, t: Any) -> Any:
    a = 2 / (t + 1) - 1
    return ((a + 0.5) * mp.log1p(a) - a - mp.loggamma(a + 1)) * (a + 1) / a


def _student(mp: Any, t: Any) -> Any:
    a = 2 / (t + 1) - 1
    return mp.loggamma(a + 0.5) - mp.loggamma(a + 1) + mp.log((a + 1) / (2 * mp.pi)) / 2


# Both take 2 / (a + 1) - 1.
_STIRLING, _STUDENT = Fit(_stirling, -1, 1, 80), Fit(_student, -1, 1, 80)


def stirling_rest(p: Precision, a: Dual) -> Dual:
    """(a + 1/2) log(a + 1) - a - log a!, which rises from 0 to 0.08."""
    z = 1 / (a + 1)
    share = chain(a.value * z.value, (z, -1))
    return share * fitted(_STIRLING, 2 * z - 1, p.exponent_bits)


def _exponent(p: Precision, a: Dual, x: Lifted, excess: Array) -> tuple[Dual, Array]:
    """log(x^a exp(-x) sqrt(a + 1) / a!) + r, and r, which is x / (a + 1). `excess` is x - a - 1."""
    r, w = x.value / (a.value + 1), excess / (a.value + 1)
    logarithm, shortfall = log_and_excess(p, r, w)
    return chain(a.value * (x.lost - shortfall), (a, logarithm + x.lost)) + stirling_rest(p, a), r


def _with_root(exponent: Dual, square: Array, *counts: tuple[Dual, int]) -> Scaled:
    """The root's own slopes cancel most of the others, which leaves 1 / (2 (a + 1)) for each."""
    terms = ((a, 0.5 * sign / (a.value + 1)) for a, sign in counts)
    return Scaled(chain(exponent.value, (exponent, None), *terms), Dual(jnp.sqrt(square)))


def poisson_term(p: Precision, a: Dual, x: Array) -> Scaled:
    """x^a exp(-x) / a!, for a >= 0 and x > 0, with slopes in a."""
    exponent, r = _exponent(p, a, Lifted.of(x), x - a.value - 1)
    return _with_root(exponent - r, 1 / (a.value + 1), (a, 1))


@plain
def _log(p: Precision, x: Array, y: Array) -> Array:
    """That of x = 1 - y. With no successes or no failures, a tiny exponent is a multiple of it."""
    return jnp.where(x < 0.5, jnp.log(x), jnp.log1p(-y))


def binomial_term(p: Precision, a: Dual, b: Dual, x: Array, y: Array) -> Scaled:
    """x^a y^b (a + b)! / (a! b!), for x + y = 1, with slopes in a and b."""
    n, d = a + b, a.value * y - b.value * x
    (first, r), (second, s) = (
        _exponent(p, shape, (z := Lifted.of(part))._replace(value=z.value * (n.value + 1)), excess)
        for shape, part, excess in ((a, x, -d - y), (b, y, d - x))
    )
    exponent = first + second + (1 - r - s) - stirling_rest(p, n)
    is_simple = (jnp.minimum(a.value, b.value) == 0) & (exponent.value > -1)
    simple = n.value * _log(p, *(jnp.where(a.value == 0, *pair) for pair in ((y, x), (x, y))))
    exponent = Dual(jnp.where(is_simple, simple, exponent.value), exponent.slopes)
    square = (n.value + 1) / (a.value + 1) / (b.value + 1)
    return _with_root(exponent, square, (a, 1), (b, 1), (n, -1))


def student_point(df: Array, t: Array) -> tuple[Array, Lifted, Array]:
    """t >= 0, brought nearer if its square could overflow, x = df / (df + t^2), and 1 - x."""
    shift, far, step = jnp.zeros_like(t), *(int(np.finfo(t.dtype).maxexp * x) for x in (0.39, 0.23))
    for _ in range(3):
        is_far = t * 2.0**-far > jnp.sqrt(df)
        t, shift = t * jnp.where(is_far, 2.0**-step, 1), shift + 2 * step * is_far.astype(t.dtype)
    square = t * (t / df)
    return t, Lifted(x := 1 / (1 + square), shift), square * x


def student_density(p: Precision, df: Dual, x: Lifted, y: Array, root: float) -> Scaled:
    """With `root` for the 1/2 in the power of x. Its slopes are the density's, for a fixed t."""
    logarithm, shortfall = log_and_excess(p, x.value, -y)
    a, z = df * 0.5, 2 / (df + 2)
    slope = (y / df.value - shortfall + x.lost) * 0.5 + z.value * 0.5 / df.value
    power = chain((a.value + root) * (logarithm + x.lost), (df, slope))
    exponent = power + fitted(_STUDENT, 2 * z - 1, p.exponent_bits)
    return Scaled(exponent, Dual(jnp.sqrt(a.value * z.value)))
