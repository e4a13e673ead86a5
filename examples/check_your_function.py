"""Measure a function of your own in ulps, against the same function in mpmath."""

import jax
import jax.numpy as jnp
import numpy as np

from safenum import testing


def naive(x: jax.Array) -> jax.Array:
    return (1 - jnp.cos(x)) / x**2


def stable(x: jax.Array) -> jax.Array:
    return 2 * (jnp.sin(x / 2) / x) ** 2


def main() -> None:
    x = np.geomspace(1e-6, 3, 1000).astype(np.float32)
    exact = testing.in_mpmath(naive)(x)  # with 256 bits, the cancellation does no harm

    for fun in (naive, stable):
        y = jax.jit(fun)(x)
        worst, share = testing.ulp_error(y, exact).max(), testing.correctly_rounded_share(y, exact)
        print(f"{fun.__name__}: at most {worst:.3g} ulp, {share:.0%} correctly rounded")

    testing.assert_max_ulp(jax.jit(stable)(x), exact, 16)
    try:
        testing.assert_max_ulp(jax.jit(naive)(x), exact, 16)
    except AssertionError as failure:
        print(f"A test of naive would say: {failure}")
    else:
        raise AssertionError("the naive formula should cancel")


if __name__ == "__main__":
    main()
