"""The augmented system r + B x = f, B* r = g, for a tall B of full rank.

With g = 0, x is the solution of least squares. With f = 0, r is that of least norm for B*.
Bjorck, "Iterative refinement of linear least squares solutions I" (BIT 7, 1967).
"""

from __future__ import annotations

from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from safenum._arithmetic.formulas.orthogonal import adjoint
from safenum._compat.sharding import varying_with
from safenum._kernels.linalg.echelon import echelon
from safenum._kernels.linalg.ranges import largest_exponent
from safenum._kernels.linalg.refinement import Goal, Residual, in_pieces, is_long, relative_size
from safenum._numbers.pair import Pair, moved
from safenum._numbers.scaling import power_of_two


class Augmented:
    """A subclass factors B. Low words have no derivative."""

    row_sizes: Any = 1.0
    q: Array
    r: Array
    triangle: Array  # it has a zero on its diagonal if B is singular

    def __init__(self, tall: Pair, goal: Goal) -> None:
        self.scale = power_of_two(-largest_exponent(tall.hi, 0), jnp.finfo(tall.dtype).dtype)
        self.tall, self.goal = moved(lambda word: word * self.scale, tall), goal

    def inverse(self, f: Array, g: Array, is_correction: bool) -> tuple[Array, Array]:
        d = adjoint(self.q) @ f - solve_triangular(self.r, g, "C")
        return f - self.q @ d, solve_triangular(self.r, d)

    def solve(self, f: Pair, g: Pair) -> tuple[Array, Array]:
        m, scale, b = f.shape[0], self.scale[:, None], self.tall.hi
        sides = moved(lambda f, g: varying_with(b, jnp.concatenate([f, g * scale])), f, g)

        def times(z: Array, diagonal: int = 1, b: Array = b) -> Array:
            return jnp.concatenate([diagonal * z[:m] + b @ z[m:], adjoint(b) @ z[:m]])

        def inverse(is_correction: bool, z: Array) -> Array:
            r, x = self.inverse(z[:m], z[m:], is_correction)
            if is_correction and self.goal.is_near_the_noise(b.dtype) and is_long(r):
                # The factors' errors grow with the rows, and would magnify the rounding of x.
                fixed = lax.stop_gradient(b)
                rest = z[:m] - r - fixed @ x, z[m:] - in_pieces(adjoint(fixed), r)
                r, x = map(jnp.add, (r, x), self.inverse(*rest, True))
            return jnp.concatenate([r, x])

        def refined(_: Any, sides: Array) -> Array:
            (fixed, low), sizes = lax.stop_gradient((b, self.tall.lo)), self.row_sizes
            refinement = self.goal.refinement(b.dtype, sides.shape[1])

            def residual(of: Residual, z: Array) -> Array:
                top = of(fixed, z[m:], sides[:m], -z[:m])
                # Balanced, since a product by slices errs by the largest entries of its factors.
                bottom = of(adjoint(fixed * (1 / sizes)), z[:m] * sizes, sides[m:])
                both = jnp.concatenate([top, bottom])
                return both if low is None else both - times(z, 0, low)

            def change_of(dz: Array, z: Array) -> Array:
                """Each of the two unknowns has to converge at its own scale."""
                of_top = relative_size(*(v[:m] * sizes for v in (dz, z, sides)))
                return jnp.maximum(of_top, relative_size(dz[m:], z[m:]))

            first = inverse(False, sides)
            return refinement.solution(partial(inverse, True), residual, sides, change_of, first)

        def solved(sides: Array) -> Array:
            return lax.custom_linear_solve(
                times, sides, refined, lambda _, z: refined(_, z.conj()).conj()
            )

        z = solved(sides.hi)
        z = z if sides.lo is None else z + solved(lax.stop_gradient(sides.lo))
        return z[:m], z[m:] * scale

    def least_norm(self, g: Pair) -> Array:
        """The shortest r with B* r = g."""
        return self.solve(Pair(jnp.zeros((self.tall.shape[0], g.shape[1]), g.dtype)), g)[0]


class Tall(Augmented):
    """B is the matrix of a fit. Its `triangle` is its R."""

    def __init__(self, a: Pair, goal: Goal) -> None:
        super().__init__(a, goal)
        fixed = lax.stop_gradient(self.tall.hi)
        self.q, self.r = jnp.linalg.qr(fixed)
        self.triangle = self.r  # for the rank: unlike the next, it holds for singular B too
        if goal.is_near_the_noise(a.dtype):
            # The error of QR grows with the rows, and that of B / R does not.
            self.q, again = jnp.linalg.qr(lax.linalg.triangular_solve(self.r, fixed))
            self.r = again @ self.r


class Wide(Augmented):
    """B is the adjoint of a wide matrix, whose columns may have any lengths.

    One that is within `noise` of the span of longer ones may be taken to lie in it.
    """

    def __init__(self, a: Pair, goal: Goal, noise: Any = None) -> None:
        super().__init__(moved(adjoint, a), goal)
        m, info, fixed = a.shape[0], jnp.finfo(a.dtype), adjoint(lax.stop_gradient(a.hi))
        self.row_sizes = power_of_two(largest_exponent(fixed, 1), info.dtype)[:, None]
        # Elimination also takes the ill condition out of QR, whose error grows with the rows.
        self.echelon = echelon(fixed, noise, always=goal.is_near_the_noise(a.dtype))
        # Below a square of zeros no row is a pivot, so a small one is not lost in a large one:
        # Bjorck and Paige, SIAM J. Matrix Anal. Appl. 13 (1992).
        q, self.r = jnp.linalg.qr(jnp.pad(self.echelon.lower, ((m, 0), (0, 0))))
        self.q, self.triangle = q[m:], self.r

    def inverse(self, f: Array, g: Array, is_correction: bool) -> tuple[Array, Array]:
        t, f = self.echelon.reduced(f)
        if is_correction:
            f = jnp.where(self.echelon.is_swamped(lax.stop_gradient(self.tall.hi)), 0, f)
        mixing = self.echelon.mixing / self.scale[:, None]
        r, x = super().inverse(f, adjoint(mixing) @ g, is_correction)
        return r, mixing @ (t + x)
