"""Both words of what `accurate` computes in pairs, and their error against `in_mpmath`."""

import contextlib
from unittest import mock

import jax
import jax.numpy as jnp
import mpmath
import numpy as np

from safenum import DoubleWord, accurate, as_written
from safenum._arithmetic.pairs.arithmetic import Pairs
from safenum._tracing.target import forms_for
from safenum.testing import in_mpmath
from tests.support import standard_promotion, x64

BITS = {"float64": 100, "float32": 44}

negated_in_one_word = as_written(jnp.negative)


@contextlib.contextmanager
def pairs_of(word, stores=True):
    """The settings of a float64 user, or of a float32 user on a platform with nothing wider.

    A TPU's form stores no values, and the CPU's compiler is very slow over a long one. So unless
    `stores` is off, it stores those that a CPU's form does.
    """

    def storing(self, *args, init=Pairs.__init__, **options):
        init(self, *args, **options)
        self.stores = True

    with contextlib.ExitStack() as stack:
        if word == "float32":
            stack.enter_context(forms_for("tpu"))
            if stores:
                stack.enter_context(mock.patch.object(Pairs, "__init__", storing))
        with x64(word == "float64"), standard_promotion():
            yield


def is_float(x):
    return jnp.issubdtype(x.dtype, jnp.inexact)


def in_two_words(fun):
    """`fun` in pairs: its results, and what their rounding has left of the floats among them."""

    def both(*operands):
        ys = jax.tree.map(jnp.asarray, fun(*operands))
        return ys, jax.tree.map(lambda y: y + negated_in_one_word(y) if is_float(y) else 0 * y, ys)

    return accurate(both, dtype=DoubleWord)


def two_words(x, rng):
    """Operands whose sum is near `x`, and needs two words."""
    return x, (x * rng.uniform(-0.2, 0.2, x.shape) * jnp.finfo(x.dtype).eps).astype(x.dtype)


def bits(hi, lo, exact, scale=None):
    """How many bits of a pytree are right, normwise. Integers, Inf and NaN must be equal."""
    errors, sizes = [], []
    for a, b, want in zip(*map(jax.tree.leaves, (hi, lo, exact)), strict=True):
        assert a.shape == np.shape(want), (a.shape, np.shape(want))
        for x, y, z in zip(np.ravel(a).tolist(), np.ravel(b).tolist(), np.ravel(want), strict=True):
            if is_float(a) and mpmath.isfinite(z) and np.isfinite(x):
                with mpmath.workprec(256):
                    errors.append(mpmath.mpmathify(x) + y - z)
                sizes.append(z)
            elif not np.array_equal(x, complex(z), equal_nan=True):
                return -np.inf
    error = mpmath.norm(errors or [0])
    return float(mpmath.log((scale or mpmath.norm(sizes)) / error, 2)) if error else np.inf


def bits_of(funs, operands, **jit_options):
    """For each of a dictionary's functions, on its own operands. They share one program."""

    def run(operands):
        return {name: fun(*operands[name]) for name, fun in funs.items()}

    his, los = jax.jit(in_two_words(run), **jit_options)(operands)
    exact = {name: in_mpmath(fun)(*operands[name]) for name, fun in funs.items()}
    return {name: bits(his[name], los[name], exact[name]) for name in funs}


def assert_bits(found, least):
    short = {name: round(n, 1) for name, n in found.items() if not n >= least}
    assert not short, short
