"""The functions of `safenum.scipy.special`. See `docs/special.md` and `docs/softmax.md`."""

from __future__ import annotations

import jax
import jax.numpy as jnp
import jax.scipy.special
from jax import Array
from jax.typing import ArrayLike

from safenum._api import nn
from safenum._api.by_record import by_record
from safenum._api.reductions.sums import Axis
from safenum._arithmetic.levels import Accuracy
from safenum._arithmetic.special.rewritten import bernoulli_numbers


def softmax(x: ArrayLike, /, *, axis: Axis = None, accuracy: Accuracy = "high") -> jax.Array:
    """`safenum.nn.softmax`, by default over all axes."""
    return nn.softmax(x, axis, accuracy=accuracy)


def log_softmax(x: ArrayLike, /, *, axis: Axis = None, accuracy: Accuracy = "high") -> jax.Array:
    """`safenum.nn.log_softmax`, by default over all axes."""
    return nn.log_softmax(x, axis, accuracy=accuracy)


def gammainc(a: ArrayLike, x: ArrayLike, *, accuracy: Accuracy = "high") -> Array:
    """The regularized lower incomplete gamma function P(a, x)."""
    return by_record("gammainc", accuracy, a, x)


def gammaincc(a: ArrayLike, x: ArrayLike, *, accuracy: Accuracy = "high") -> Array:
    """1 - P(a, x)."""
    return by_record("gammaincc", accuracy, a, x)


def log_gammainc(a: ArrayLike, x: ArrayLike, *, accuracy: Accuracy = "high") -> Array:
    """log P(a, x), which is finite where P underflows."""
    return by_record("log_gammainc", accuracy, a, x)


def log_gammaincc(a: ArrayLike, x: ArrayLike, *, accuracy: Accuracy = "high") -> Array:
    """log(1 - P(a, x))."""
    return by_record("log_gammaincc", accuracy, a, x)


def gammaincinv(a: ArrayLike, y: ArrayLike, *, accuracy: Accuracy = "high") -> Array:
    """The x where P(a, x) = y."""
    return by_record("gammaincinv", accuracy, a, y)


def gammainccinv(a: ArrayLike, y: ArrayLike, *, accuracy: Accuracy = "high") -> Array:
    """The x where 1 - P(a, x) = y."""
    return by_record("gammainccinv", accuracy, a, y)


def betainc(a: ArrayLike, b: ArrayLike, x: ArrayLike, *, accuracy: Accuracy = "high") -> Array:
    """The regularized incomplete beta function I(a, b, x)."""
    return by_record("betainc", accuracy, a, b, x)


def betaincc(a: ArrayLike, b: ArrayLike, x: ArrayLike, *, accuracy: Accuracy = "high") -> Array:
    """1 - I(a, b, x)."""
    return by_record("betaincc", accuracy, a, b, x)


def log_betainc(a: ArrayLike, b: ArrayLike, x: ArrayLike, *, accuracy: Accuracy = "high") -> Array:
    """log I(a, b, x), which is finite where I underflows."""
    return by_record("log_betainc", accuracy, a, b, x)


def log_betaincc(a: ArrayLike, b: ArrayLike, x: ArrayLike, *, accuracy: Accuracy = "high") -> Array:
    """log(1 - I(a, b, x))."""
    return by_record("log_betaincc", accuracy, a, b, x)


def betaincinv(a: ArrayLike, b: ArrayLike, y: ArrayLike, *, accuracy: Accuracy = "high") -> Array:
    """The x where I(a, b, x) = y."""
    return by_record("betaincinv", accuracy, a, b, y)


def betainccinv(a: ArrayLike, b: ArrayLike, y: ArrayLike, *, accuracy: Accuracy = "high") -> Array:
    """The x where 1 - I(a, b, x) = y."""
    return by_record("betainccinv", accuracy, a, b, y)


def stdtr(df: ArrayLike, t: ArrayLike, *, accuracy: Accuracy = "high") -> Array:
    """The cdf of Student's distribution."""
    return by_record("stdtr", accuracy, df, t)


def stdtrit(df: ArrayLike, p: ArrayLike, *, accuracy: Accuracy = "high") -> Array:
    """The quantile of Student's distribution."""
    return by_record("stdtrit", accuracy, df, p)


def kv(v: ArrayLike, z: ArrayLike, *, accuracy: Accuracy = "high") -> Array:
    """The modified Bessel function of the second kind, of real order."""
    return by_record("kv", accuracy, v, z)


def kve(v: ArrayLike, z: ArrayLike, *, accuracy: Accuracy = "high") -> Array:
    """kv(v, z) exp(z)."""
    return by_record("kve", accuracy, v, z)


def log_kv(v: ArrayLike, z: ArrayLike, *, accuracy: Accuracy = "high") -> Array:
    """log kv(v, z), which is finite where that overflows or underflows."""
    return by_record("log_kv", accuracy, v, z)


def iv(v: ArrayLike, z: ArrayLike, *, accuracy: Accuracy = "high") -> Array:
    """The modified Bessel function of the first kind. For a complex z it is JAX's."""
    if jnp.iscomplexobj(z) and hasattr(jax.scipy.special, "iv"):
        return jax.scipy.special.iv(v, z)  # type: ignore[arg-type]
    return by_record("iv", accuracy, v, z)


def ive(v: ArrayLike, z: ArrayLike, *, accuracy: Accuracy = "high") -> Array:
    """iv(v, z) exp(-|z|)."""
    return by_record("ive", accuracy, v, z)


def log_iv(v: ArrayLike, z: ArrayLike, *, accuracy: Accuracy = "high") -> Array:
    """log iv(v, z), which is finite where that overflows or underflows."""
    return by_record("log_iv", accuracy, v, z)


def digamma(x: ArrayLike, *, accuracy: Accuracy = "high") -> Array:
    """The derivative of log |gamma(x)|."""
    return by_record("digamma", accuracy, x)


def polygamma(n: ArrayLike, x: ArrayLike, *, accuracy: Accuracy = "high") -> Array:
    """The nth derivative of digamma."""
    return by_record("polygamma", accuracy, n, x)


def hyp1f1(a: ArrayLike, b: ArrayLike, x: ArrayLike, *, accuracy: Accuracy = "high") -> Array:
    """Kummer's confluent hypergeometric function."""
    return by_record("hyp1f1", accuracy, a, b, x)


def hyp2f1(
    a: ArrayLike, b: ArrayLike, c: ArrayLike, x: ArrayLike, *, accuracy: Accuracy = "high"
) -> Array:
    """Gauss's hypergeometric function. Above 1 it is Inf, unless it is rational."""
    return by_record("hyp2f1", accuracy, a, b, c, x)


def exprel(x: ArrayLike, *, accuracy: Accuracy = "high") -> Array:
    """(exp(x) - 1) / x, and 1 at 0."""
    return by_record("exprel", accuracy, x)


def lambertw(
    z: ArrayLike, k: ArrayLike = 0, tol: float = 1e-8, *, accuracy: Accuracy = "high"
) -> Array:
    """The real w where w exp(w) = z, on branch 0 or -1, or else NaN. `tol` is not needed."""
    return by_record("lambertw", accuracy, z, k)


def ellipk(m: ArrayLike, *, accuracy: Accuracy = "high") -> Array:
    """The complete elliptic integral of the first kind."""
    return by_record("ellipk", accuracy, m)


def ellipe(m: ArrayLike, *, accuracy: Accuracy = "high") -> Array:
    """The complete elliptic integral of the second kind."""
    return by_record("ellipe", accuracy, m)


def bernoulli(n: int) -> Array:
    """The Bernoulli numbers from the 0th to the nth, each rounded once."""
    like = jax.eval_shape(lambda: jax.scipy.special.bernoulli(n))
    return bernoulli_numbers(like.size, like.dtype)


__all__ = [name for name, x in globals().items() if getattr(x, "__module__", None) == __name__]
