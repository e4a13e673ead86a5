"""A function's plain run in float64, as the oracle for `accurate`."""

import jax
import jax.numpy as jnp
import numpy as np

from tests.support import standard_promotion, x64


def in_float64(fun, *operands):
    def widened(x):
        is_float = hasattr(x, "dtype") and jnp.issubdtype(x.dtype, jnp.floating)
        return jnp.asarray(np.asarray(x).astype(float)) if is_float else x

    jax.clear_caches()  # or a NumPy table that was traced before would come in float32
    with x64(True), standard_promotion():
        results = jax.tree.map(np.asarray, fun(*jax.tree.map(widened, operands)))
    jax.clear_caches()
    return results


def roundoffs(actual, exact):
    """The normwise error of a pytree, in roundoffs of its first leaf's type."""
    leaves = jax.tree.leaves(actual)
    got, want = (
        np.concatenate([np.ravel(x).astype(complex) for x in side])
        for side in (leaves, jax.tree.leaves(exact))
    )
    return (
        np.linalg.norm(got - want)
        / np.linalg.norm(want)
        / float(jnp.finfo(leaves[0].dtype).eps / 2)
    )


def assert_rounded_once(actual, exact):
    """Each result is narrow, and within 1 roundoff."""
    for got, want in zip(jax.tree.leaves(actual), jax.tree.leaves(exact), strict=True):
        assert jnp.finfo(got.dtype).bits < 64
        assert roundoffs(got, want) <= 1
