"""Matrix functions for pairs, whose low words underflow long before a float64 does.

Each takes a function's arguments and `run`, which computes the function. It scales the arguments
exactly into the middle of the range, and the results back. Most matrices are there already.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from safenum._arithmetic.formulas.marks import in_one_word
from safenum._kernels.linalg.ranges import excess_exponent
from safenum._numbers.complex import by_parts
from safenum._numbers.products import power_by_squaring

Run = Callable[..., Any]

_MATRIX = (-2, -1)
_REACH = 256  # of the middle of the range
_OUT_OF_RANGE = 2**12


def _excess(x: Array, axis: Any = _MATRIX) -> Array:
    """`excess_exponent` of the finite entries, with the axes kept."""

    def of_words(x: Array) -> Array:
        return jnp.expand_dims(excess_exponent(jnp.where(jnp.isfinite(x), x, 0), axis), axis)

    return in_one_word(of_words, lax.stop_gradient(x))


def _ldexp(x: Array, exponent: Any) -> Array:
    return by_parts(lambda part: jnp.ldexp(part, exponent), x)


def _triangle(a: Array, lower: bool) -> Array:
    """Where the lower or the upper triangle is, with the diagonal."""
    rows, columns = (lax.broadcasted_iota(np.int32, a.shape, a.ndim + axis) for axis in _MATRIX)
    return rows >= columns if lower else rows <= columns


class Scaled(NamedTuple):
    """matrix * 2^exponent, for repeated products. With an exponent of None, nothing is scaled."""

    matrix: Array
    exponent: Any

    def times(self, other: Scaled) -> Scaled:
        product = self.matrix @ other.matrix
        if self.exponent is None:
            return Scaled(product, None)
        excess = _excess(product)
        total = self.exponent + other.exponent + excess.reshape(self.exponent.shape)
        return Scaled(_ldexp(product, -excess), jnp.clip(total, -_OUT_OF_RANGE, _OUT_OF_RANGE))

    def value(self) -> Array:
        return self.matrix if self.exponent is None else _ldexp(*self)


def matrix_power(a: Array, n: int, run: Run) -> Array:
    if n == 0:
        return run(a, n)
    excess = _excess(a)
    power = Scaled(run(_ldexp(a, -excess), 1 if n > 0 else -1), excess if n > 0 else -excess)
    return power_by_squaring(power, abs(n), Scaled.times).value()


def cholesky(a: Array, run: Run, **options: Any) -> Array:
    half = _excess(jnp.diagonal(a, 0, *_MATRIX), -1)[..., None] // 2
    return _ldexp(run(_ldexp(a, -2 * half), **options), half)


def eigh(a: Array, run: Run, b: Any = None, **options: Any) -> Any:
    read = a
    if not options.get("symmetrize_input", True):
        read = jnp.where(_triangle(a, options.get("UPLO") != "U"), a, 0)
    of_values = of_a = _excess(read)
    of_vectors: Any = 0
    if b is not None:
        half, kind = _excess(b) // 2, options.get("type", 1)
        options["b"] = _ldexp(b, -2 * half)
        of_values, of_vectors = of_a + (-2 if kind == 1 else 2) * half, half if kind == 3 else -half
    values, *vectors = jax.tree.leaves(run(_ldexp(a, -of_a), **options))
    return _ldexp(values, of_values[..., 0]), *(_ldexp(v, of_vectors) for v in vectors)


def svd(a: Array, run: Run, **options: Any) -> Any:
    results = jax.tree.leaves(run(_ldexp(a, -(excess := _excess(a))), **options))
    return [_ldexp(x, excess[..., 0]) if x.ndim < a.ndim else x for x in results]


def pinv(a: Array, run: Run, **options: Any) -> Array:
    return _ldexp(run(_ldexp(a, -(excess := _excess(a))), **options), -excess)


def qr(a: Array, run: Run, **options: Any) -> Any:
    results = jax.tree.leaves(run(_ldexp(a, -(excess := _excess(a))), **options))
    if (mode := options.get("mode")) == "raw":  # R and the reflectors, transposed
        excess = jnp.where(_triangle(results[0], True), excess, 0)
    r = 0 if mode in ("r", "raw") else 1
    return [_ldexp(x, excess) if i == r else x for i, x in enumerate(results)]


def lu_factor(a: Array, run: Run, **options: Any) -> Any:
    lu, pivots = run(_ldexp(a, -(excess := _excess(a))), **options)
    return _ldexp(lu, jnp.where(_triangle(lu, False), excess, 0)), pivots


def _solved(solve: Run, a: Array, is_read: Array, b: Array, factors: int = 1) -> Array:
    """`solve(a, b)`, which divides so many times by the part of `a` that `is_read`."""
    is_vector = b.ndim == 1 or (a.ndim == b.ndim + 1 and a.shape[-1] == b.shape[-1])
    of_a, of_b = _excess(jnp.where(is_read, a, 0)), _excess(b, -1 if is_vector else -2)
    x = solve(_ldexp(a, jnp.where(is_read, -of_a, 0)), _ldexp(b, -of_b))
    return _ldexp(x, of_b - factors * (of_a[..., 0] if is_vector else of_a))


def solve_triangular(a: Array, b: Array, run: Run, **options: Any) -> Array:
    is_scaled = not options.get("unit_diagonal")  # such a matrix has no scale to change
    is_read = _triangle(a, options.get("lower", False)) & is_scaled
    return _solved(partial(run, **options), a, is_read, b, int(is_scaled))


def cho_solve(c: Array, b: Array, lower: bool, run: Run) -> Array:
    return _solved(lambda c, b: run(c, b, lower), c, _triangle(c, lower), b, 2)


def lu_solve(lu: Array, pivots: Array, b: Array, trans: int, run: Run) -> Array:
    return _solved(lambda lu, b: run(lu, pivots, b, trans), lu, _triangle(lu, False), b)


def _balanced(a: Array) -> Array:
    """An exponent for each entry, which is its row's plus its column's."""
    rows = _excess(a, -1)
    return rows + _excess(_ldexp(lax.stop_gradient(a), -rows), -2)


def slogdet(a: Array, run: Run, **options: Any) -> Any:
    sign, log = run(_ldexp(a, -(excess := _balanced(a))), **options)
    total = jnp.trace(excess, 0, *_MATRIX).astype(log.dtype)
    return sign, log + total * jnp.log(jnp.asarray(2, log.dtype))


def det(a: Array, run: Run) -> Array:
    """A product of many ordinary pivots can be near an end too, so the rows share its excess."""
    excess, n = _balanced(a), a.shape[-1]

    def estimate(a: Array) -> Array:
        bits = jnp.linalg.slogdet(a)[1] / np.log(2)
        bits = jnp.where(jnp.isfinite(bits), bits, 0).astype(np.int32)
        return bits - jnp.clip(bits, -_REACH, _REACH)

    rest = in_one_word(estimate, _ldexp(lax.stop_gradient(a), -excess))
    excess += ((rest[..., None] + jnp.arange(n, dtype=np.int32)) // n)[..., None]
    return _ldexp(run(_ldexp(a, -excess)), jnp.trace(excess, 0, *_MATRIX))
