"""Generated programs that put masks, lengths of 0 and ties together, for JAX and for mpmath.

Each piece takes a namespace `m`, three numbers of which the last two are 0 or tiny, their scale,
and a generator for its constants. It gives a number of order 1.
"""

import itertools
from types import SimpleNamespace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
from jax import lax

mp = mpmath.mp.clone()
mp.prec = 500


def _each(fun):
    def real(x):
        y = fun(x)
        return mp.nan if isinstance(y, mp.mpc) else y

    return np.frompyfunc(real, 1, 1)


def _array(matrix):
    return np.array(matrix.tolist(), object)


def _eigh(a):
    values, vectors = mp.eigh(mp.matrix(a.tolist()))
    return _array(values)[:, 0], _array(vectors)


def _svd(a):
    u, s, vh = mp.svd(mp.matrix(a.tolist()))
    return _array(u), _array(s)[:, 0], _array(vh)


def _nanmean(x):
    known = [y for y in x if not mp.isnan(y)]
    return sum(known) / len(known)


IN_MPMATH = SimpleNamespace(
    **{name: _each(getattr(mp, name)) for name in ("sqrt", "log", "exp", "cos", "sin")},
    real=np.frompyfunc(mp.re, 1, 1),
    conj=np.frompyfunc(mp.conj, 1, 1),
    where=lambda c, a, b: np.where(np.asarray(c, bool), a, b)[()],
    maximum=np.frompyfunc(max, 2, 1),
    inverse=_each(lambda x: 1 / x if x else mp.inf),
    norm=lambda x: mp.sqrt((x * x).sum()),
    det=lambda a: mp.det(mp.matrix(a.tolist())),
    eigh=_eigh,
    svd=_svd,
    nanmean=_nanmean,
    array=np.array,
)


def in_jax(np_):
    """With `jax.numpy`, or `safenum.numpy`."""
    names = (
        "sqrt",
        "log",
        "exp",
        "cos",
        "sin",
        "real",
        "conj",
        "where",
        "maximum",
        "nanmean",
        "array",
    )
    return SimpleNamespace(
        **{name: getattr(np_, name) for name in names},
        inverse=lambda x: 1 / x,
        norm=np_.linalg.norm,
        det=np_.linalg.det,
        eigh=np_.linalg.eigh,
        svd=lambda a: np_.linalg.svd(a, full_matrices=False),
    )


def numbers(rng, *shape):
    """They are exact in every type."""
    return rng.integers(-8, 9, shape) / 8


def linear(x, rng, *shape):
    """Of the two small numbers."""
    return x[1] * numbers(rng, *shape) + x[2] * numbers(rng, *shape)


# Masks


def chosen_side(m, x, scale, rng):
    y = (linear(x, rng, 3) + x[0] * np.array([1, -1, 0])) / scale
    return m.where(y > 0.5, m.log(y) * m.sqrt(y), y * y + y).sum()


def clipped_length(m, x, scale, rng):
    return m.maximum(m.sqrt((x[1:] * x[1:]).sum()), x[0] / 4) / scale


def unused_slice(m, x, scale, rng):
    y = m.sqrt((linear(x, rng, 4) + x[0] * np.array([-1, 1, 2, 0])) / scale)
    return y[1:3].sum() + y[np.array([2, 2])].sum()


def missing_data(m, x, scale, rng):
    errors = (x[0] + linear(x, rng, 3)) / scale - np.array([0.5, np.nan, 3])
    return m.nanmean(errors * errors)


def missing_row(m, x, scale, rng):
    rows = numbers(rng, 4, 3)
    rows[2] = np.nan
    return m.where(np.arange(4) != 2, m.sin(m.array(rows) @ x / scale), 0).sum()


def pair_potential(m, x, scale, rng):
    places = (x[0] * np.array([[0, 0], [1, 0], [0, 1.5]]) + linear(x, rng, 3, 2)) / scale
    gaps = places[:, None] - places[None]
    near = m.inverse(m.sqrt((gaps * gaps).sum(-1)))
    return m.where(np.eye(3, dtype=bool), 0, near**12 - near**6).sum() / 8


# Lengths of 0


def smooth_in_a_length(m, x, scale, rng):
    r = m.norm(linear(x, rng, 3)) / scale
    return m.cos(r) + r * r * r + x[1] / scale


def even_in_a_distance(m, x, scale, rng):
    r = m.sqrt(sum(y * y for y in x[1:])) / scale
    return (1 + r) * m.exp(-r) * (x[0] + x[2]) / scale


# Ties

RING = np.roll(np.eye(6), 1, 0) + np.roll(np.eye(6), -1, 0)
WITH_TIES = [
    np.ones((3, 3)) + np.eye(3),
    2 * np.eye(2),
    np.diag([1.0, 1, 3, 3]),
    RING + 3 * np.eye(6),
]


def hermitian(x, rng, base, is_complex=False):
    change = linear(x, rng, *base.shape)
    turn = linear(x, rng, *base.shape)
    a = x[0] * base.copy() + (change + change.T)
    return a + 1j * (turn - turn.T) if is_complex else a


def weighted(m, a, rng):
    weights = numbers(rng, *a.shape)
    return (m.real(a) * weights + m.real(1j * a) * weights[::-1]).sum()


def matrix_function(m, x, scale, rng):
    base = WITH_TIES[rng.integers(len(WITH_TIES))]
    w, v = m.eigh(hermitian(x, rng, base, rng.random() < 0.3))
    fun = [m.sqrt, m.log, lambda w: m.exp(-w), m.inverse][rng.integers(4)]
    return weighted(m, (v * fun(w / scale)) @ m.conj(v).T, rng)


def projector(m, x, scale, rng):
    base, count = [(RING, 3), (WITH_TIES[0], 2), (WITH_TIES[2], 2)][rng.integers(3)]
    v = m.eigh(hermitian(x, rng, base, rng.random() < 0.3))[1][:, :count]
    return weighted(m, v @ m.conj(v).T, rng)


def clipped_spectrum(m, x, scale, rng):
    w, v = m.eigh(hermitian(x, rng, np.ones((3, 3))))
    return weighted(m, (v * m.sqrt(m.maximum(w / scale, 2.0**-8))) @ v.T, rng)


def sum_over_values(m, x, scale, rng):
    w = m.eigh(hermitian(x, rng, WITH_TIES[rng.integers(3)]))[0]
    return m.log(w / scale).sum()


def polar_factor(m, x, scale, rng):
    base = [*WITH_TIES[:3], np.eye(3, 2), np.eye(2, 3)][rng.integers(5)]
    a = x[0] * base.copy() + linear(x, rng, *base.shape)
    u, _, vh = m.svd(a + 1j * linear(x, rng, *base.shape) if rng.random() < 0.3 else a)
    return weighted(m, u @ vh, rng)


def kabsch_rotation(m, x, scale, rng):
    """Of an octahedron, or of a flat square."""
    base = np.diag([2.0, 2, 2 * rng.integers(2)])[[1, 2, 0]]
    u, _, vh = m.svd(x[0] * base + linear(x, rng, 3, 3))
    last = m.where(np.arange(3) == 2, m.where(m.det(u @ vh) > 0, 1.0, -1.0), 1.0)
    return weighted(m, (u * last) @ vh, rng)


# What `accurate` does not mend


def zero_that_is_no_mask(m, x, scale, rng):
    square = (x[1] / scale) ** 2
    return m.exp(m.log(square) / 2) ** 2 + m.sqrt(square) ** 2 + x[2] / scale


# By the highest order of derivative that must be finite.
PIECES = {
    **dict.fromkeys([chosen_side, clipped_length, unused_slice, missing_data, missing_row], 2),
    **dict.fromkeys([pair_potential, matrix_function, projector, clipped_spectrum], 2),
    **dict.fromkeys([sum_over_values, polar_factor, kabsch_rotation], 2),
    **dict.fromkeys([smooth_in_a_length, even_in_a_distance], 1),
    zero_that_is_no_mask: 0,
}

AROUND = {
    "plain": lambda f: f,
    "jit": jax.jit,
    "checkpoint": jax.checkpoint,
    "vmap": lambda f: lambda x: jax.vmap(f)(jnp.stack([x, x])).mean(),
    "scan": lambda f: lambda x: lax.scan(lambda y, _: (y, f(y)), x, length=2)[1].mean(),
    "cond": lambda f: lambda x: lax.cond(x[0] > 0, f, lambda x: x[0], x),
}


class Program(NamedTuple):
    seed: int
    pieces: list
    around: list
    scale: float
    points: np.ndarray  # the special one, and two beside it

    @classmethod
    def of(cls, seed):
        rng = np.random.default_rng(seed)
        pieces = list(rng.choice(list(PIECES), rng.integers(1, 4), replace=False))
        scale = 10.0 ** rng.integers(-9, 10)
        nearly = np.append(0, 10.0 ** rng.uniform([-18, -11], [-11, -4]))
        points = scale * np.c_[np.ones(3), nearly, -nearly / 3]
        return cls(seed, pieces, list(rng.choice(list(AROUND), len(pieces))), scale, points)

    def __call__(self, m, x):
        """Each piece scales the numbers of the next, which leaves the point as special as it is."""
        total = 0
        for i, (piece, name) in enumerate(zip(self.pieces, self.around, strict=True)):

            def run(x, i=i, piece=piece):
                return piece(m, x, self.scale, np.random.default_rng([self.seed, i]))

            y = (run if m is IN_MPMATH else AROUND[name](run))(x * (1 + m.sin(total) / 16))
            total = total + y
        return total

    def differences(self, x, order):
        """The gradient or the Hessian, from values alone."""
        step, x = mp.mpf(self.scale) * 2**-150, np.array(list(map(mp.mpf, x.tolist())))
        result = np.zeros((3,) * order)
        for axes in itertools.combinations_with_replacement(range(3), order):
            total = 0
            for signs in itertools.product((1, -1), repeat=order):
                moved = x + step * (np.eye(3, dtype=int)[list(axes)].T @ signs).astype(object)
                total += int(np.prod(signs)) * self(IN_MPMATH, moved)
            result[axes] = result[axes[::-1]] = total / (2 * step) ** order
        return result
