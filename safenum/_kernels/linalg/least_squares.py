"""Least squares, polynomial fits, the pseudoinverse and the rank."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from safenum._arithmetic import levels
from safenum._arithmetic.formulas.orthogonal import adjoint
from safenum._compat.sharding import varying_with, zeros_like
from safenum._kernels.linalg.augmented import Tall, Wide
from safenum._kernels.linalg.ranges import column_norms, excess_exponent, largest_exponent
from safenum._kernels.linalg.rank import (
    default_rank,
    default_rcond,
    least_norm,
    rank_at,
    singular_values,
)
from safenum._kernels.linalg.refinement import Goal
from safenum._numbers.pair import Pair
from safenum._numbers.scaling import times_two_to
from safenum._tracing.kernel import Formula
from safenum._tracing.primitive import evaluate


class _Factors(NamedTuple):
    system: Tall | Wide
    rank: Array
    rcond: Any
    is_full: Array


def _factored(a: Pair, goal: Goal, rcond: Any = None, norms: Any = 1.0) -> _Factors:
    """The one decision of a rank. A given `rcond` applies to the columns over their `norms`."""
    m, n = a.shape
    system = Tall(a, goal) if m >= n else Wide(a, goal)
    if rcond is None:
        rcond = default_rcond(a.hi, goal)
        rank = default_rank(lax.stop_gradient(a.hi), system.triangle, goal)
    else:
        reduced = system.triangle / system.scale if m >= n else a.hi
        rank = rank_at(singular_values(lax.stop_gradient(reduced / norms)), rcond)
    is_full = (rank == system.triangle.shape[0]) & (jnp.diagonal(system.triangle) != 0).all()
    return _Factors(system, rank, varying_with(a.hi, rcond), is_full)


def _fit(a: Pair, b: Pair, rcond: Any, norms: Any, goal: Goal) -> tuple[Array, ...]:
    """JAX's four results, for an `a` and a `b` that are clear of the ends of the range.

    The least norm and the singular values are those for the columns over their `norms`.
    """
    (m, n), relative, real = a.shape, a.hi / norms, jnp.finfo(a.dtype).dtype
    system, rank, cutoff, is_full = _factored(a, goal, rcond, norms)
    b = jax.tree.map(functools.partial(varying_with, a.hi), b)

    def of_full_rank() -> tuple[Array, Array]:
        if m < n:
            return (x := system.least_norm(b)), zeros_like(x[0], real)
        r, x = system.solve(b, Pair(jnp.zeros((n, b.shape[1]), b.dtype)))
        return x, evaluate(Formula(_squares), r, level=levels.TWICE, dtype=real)

    def truncated() -> tuple[Array, Array]:
        if rcond is None:
            x = least_norm(relative, b.hi, rank, cutoff, goal)
        else:
            x = jnp.linalg.lstsq(relative, b.hi, cutoff)[0]
        return (x.T / norms).T, _squares(b.hi - relative @ x)

    return *lax.cond(is_full, of_full_rank, truncated), rank, singular_values(relative)


def _in_range(a: Array, hermitian: bool) -> tuple[Array, Array]:
    """The matrix that JAX would read, over a power of two, and that power's exponent."""
    a = times_two_to(a, -(exponent := excess_exponent(a)))
    return (a + adjoint(a)) / 2 if hermitian else a, exponent


def matrix_rank(a: Array, *, hermitian: bool, goal: Goal) -> Array:
    def of_matrix(a: Array) -> Array:
        return _factored(Pair(_in_range(a, hermitian)[0]), goal).rank

    return jnp.vectorize(of_matrix, signature="(m,n)->()")(a)


def pinv(a: Array, hermitian: bool = False, *, goal: Goal) -> Array:
    """`lstsq` for the columns of the identity, without one of the longer side's size."""

    def of_matrix(a: Array) -> Array:
        (m, n), (a, exponent) = a.shape, _in_range(a, hermitian)
        system, rank, cutoff, is_full = _factored(Pair(a), goal)

        def of_full_rank() -> Array:
            x = system.least_norm(Pair(jnp.eye(n if m >= n else m, dtype=a.dtype)))
            return adjoint(x) if m >= n else x

        def truncated() -> Array:
            x = least_norm(a, None, rank, cutoff, goal)
            if not goal.always_refines or goal.bits <= 32:
                return x
            # That has working precision. JAX's formula runs in pairs, and serves at the same rank.
            sizes = singular_values(lax.stop_gradient(a))
            rtol = 10 * jnp.maximum(m, n) * jnp.finfo(a.dtype).eps
            in_pairs = evaluate(Formula(jnp.linalg.pinv), a, level=levels.lazy_pairs, dtype=a.dtype)
            return jnp.where(rank_at(sizes, rtol) == rank, in_pairs, x)

        return times_two_to(lax.cond(is_full, of_full_rank, truncated), -exponent)

    return jnp.vectorize(of_matrix, signature="(m,n)->(n,m)")(a)


def _squares(r: Array) -> Array:
    return (r * r.conj()).real.sum(0) if r.dtype.kind == "c" else (r * r).sum(0)


def squared_residuals(a: Array, b: Array, x: Array) -> Array:
    """The error in a solution of least squares counts here only to second order."""
    return _squares(_as_columns(b) - a @ _as_columns(x))


def _as_columns(b: Array) -> Array:
    return b[:, None] if b.ndim == 1 else b


def lstsq(a: Array, b: Array, rcond: Any = None, *, eps: float, goal: Goal) -> tuple[Array, ...]:
    """`eps` is that of the caller's type."""
    dtype = jnp.result_type(a, b)
    a, b = a.astype(dtype), _as_columns(b).astype(dtype)
    rcond = None if rcond is None else jnp.where(rcond < 0, eps, rcond)
    of_a, of_b = excess_exponent(a), excess_exponent(b, 0)
    x, squares, rank, sizes = _fit(
        Pair(times_two_to(a, -of_a)), Pair(times_two_to(b, -of_b)), rcond, 1.0, goal
    )
    return (
        times_two_to(x, of_b - of_a),
        times_two_to(squares, 2 * of_b),
        rank,
        times_two_to(sizes, of_a),
    )


def polyfit(
    x: Array,
    y: Array,
    deg: int,
    rcond: float | None = None,
    full: bool = False,
    w: Any = None,
    cov: Any = False,
    *,
    eps: float,
    goal: Goal,
) -> Any:
    dtype = jnp.result_type(x, y, 1.0 if w is None else w)
    x, y, deg = x.astype(dtype), _as_columns(y).astype(dtype), int(deg)
    weights = zeros_like(x) + (1 if w is None else w)
    of_x, of_y, of_w = largest_exponent(x), excess_exponent(y, 0), largest_exponent(weights)
    x, y, weights = times_two_to(x, -of_x), times_two_to(y, -of_y), times_two_to(weights, -of_w)
    of_powers = of_x * jnp.arange(deg, -1, -1, dtype=of_x.dtype)[:, None]

    a = _unrounded(goal, _weighted_powers, x, weights, degree=deg)
    b = Pair(y) if w is None else _unrounded(goal, jnp.multiply, y, weights[:, None])
    # JAX leaves out the conjugates, which decides what its `rcond` and singular values mean.
    norms = jnp.sqrt((a.hi * a.hi).sum(0)) if dtype.kind == "c" else column_norms(a.hi)
    cutoff = eps if rcond is not None and rcond < 0 else rcond
    if x.shape[0] <= deg:  # the solution of least norm is that for columns of norm 1
        unit = _unrounded(goal, _weighted_powers, x, weights, 1 / norms, degree=deg)
        c, squares, *rest = _fit(unit, b, cutoff, 1.0, goal)
        c *= (1 / norms)[:, None]
    else:
        c, squares, *rest = _fit(a, b, cutoff, norms, goal)
    c = times_two_to(c, of_y - of_powers)
    if full or not cov:
        used = default_rcond(a.hi, goal) if rcond is None else jnp.asarray(rcond, squares.dtype)
        return c, times_two_to(squares, 2 * (of_y + of_w)), *rest, used
    if dtype.kind == "c" or x.shape[0] <= deg:
        unscaled = jnp.linalg.inv(a.hi.T @ a.hi)
    else:
        sides = jnp.zeros_like(a.hi), -jnp.eye(deg + 1, dtype=dtype)
        unscaled = Tall(a, goal).solve(*map(Pair, sides))[1]
    of_entries = -(of_powers + of_powers.T)[..., None]
    if cov == "unscaled":
        return c, times_two_to(unscaled[..., None], of_entries - 2 * of_w)
    variances = squares / (x.shape[0] - deg - 1)
    return c, times_two_to(unscaled[..., None] * variances, of_entries + 2 * of_y)


def _weighted_powers(x: Array, weights: Array, *factors: Array, degree: int) -> Array:
    powers = lax.scan(lambda power, _: (power * x, power), weights, length=degree + 1)
    return functools.reduce(jnp.multiply, factors, powers[1][::-1].T)


def _unrounded(goal: Goal, function: Any, *operands: Array, **options: Any) -> Pair:
    """Its result in two words, unless one has bits to spare."""
    if goal.has_spare_bits(operands[0].dtype) and not goal.always_refines:
        return Pair(function(*operands, **options))
    run = functools.partial(evaluate, level=levels.COMPENSATED, dtype=operands[0].dtype)
    kernel = Formula(function, **options)
    hi = run(kernel, *operands)
    return Pair(hi, run(Formula(_rest, kernel=kernel), *lax.stop_gradient((hi, *operands))))


def _rest(hi: Array, *operands: Array, kernel: Formula) -> Array:
    return kernel(*operands) + -hi
