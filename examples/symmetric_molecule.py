"""The forces and vibrations of a ring of six atoms, in a tight-binding model.

python examples/symmetric_molecule.py

The energy is written as a textbook has it. It takes the root of each atom's distance from itself,
masks that, and fills levels that symmetry makes equal. JAX's derivatives of it are NaN.
"""

import jax
import jax.numpy as jnp
import numpy as np

import safenum

ATOMS = 6


def energy(places: jax.Array) -> jax.Array:
    """Two electrons in each of the lowest levels, ions that repel, and a Morse potential."""
    r = jnp.linalg.norm(places[:, None] - places[None], axis=-1)
    is_self = jnp.eye(ATOMS, dtype=bool)
    levels = jnp.linalg.eigvalsh(jnp.where(is_self, 0, -1 / r**2))
    decay = jnp.exp(5 * (1.2 - r))
    pairs = 5 / r + 3 * decay * (decay - 2)
    return 2 * levels[: ATOMS // 2].sum() + jnp.where(is_self, 0, pairs).sum()


def ring(radius: jax.Array) -> jax.Array:
    angles = 2 * jnp.pi * jnp.arange(ATOMS) / ATOMS
    return radius * jnp.stack([jnp.cos(angles), jnp.sin(angles)], 1)


def main() -> None:
    slope = safenum.accurate(jax.grad(lambda radius: energy(ring(radius))))
    radius = jnp.float32(1.2)
    for _ in range(6):  # Newton's method
        radius -= slope(radius) / jax.grad(slope)(radius)
    places = ring(radius)

    forces = -jax.grad(safenum.accurate(energy))(places)
    stiffness = jax.hessian(safenum.accurate(energy))(places).reshape(2 * ATOMS, -1)
    squares = np.linalg.eigvalsh(np.asarray(stiffness, float))
    print(f"radius {radius:.6f}, largest force {abs(forces).max():.1e}")
    print("force in JAX:", -jax.grad(energy)(places)[0])
    print("squared frequencies:", np.round(squares, 3) + 0)

    assert not jnp.isfinite(jax.grad(energy)(places)).any()
    assert abs(forces).max() < 1e-3
    assert (squares < 1e-2).sum() == 3  # it can move two ways, and turn
    assert (np.diff(squares[3:]) < 1e-2).sum() == 3  # pairs, by symmetry

    # A difference of forces agrees, with the few digits that it has.
    push = jnp.zeros_like(places).at[0, 1].set(2.0**-10)
    gradient = safenum.accurate(jax.grad(energy))
    difference = (gradient(places + push) - gradient(places - push)).ravel() / 2.0**-9
    assert abs(difference - stiffness[1]).max() < 1e-3 * abs(stiffness).max()


if __name__ == "__main__":
    main()
