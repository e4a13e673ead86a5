"""The operations that pairs get by walking a formula."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from safenum._arithmetic.extremes import total_order
from safenum._arithmetic.formulas import jacobi, orthogonal, scatters, sparse, triangular, windows
from safenum._arithmetic.special.stand_ins import PRIMITIVES
from safenum._arithmetic.sums.groups import scatter_names

# It also gets the first `result`'s abstract value, and the `roundoff` of the arithmetic.
Expansion = Callable[..., Any]


def of_matrices(fun: Expansion) -> Expansion:
    def batched(*operands: Array, **params: Any) -> Any:
        one = partial(fun, **params)
        return functools.reduce(lambda f, _: jax.vmap(f), operands[0].shape[2:], one)(*operands)

    return batched


def _polynomial(x: Array, *coefficients: Array, **_: Any) -> Array:
    y = functools.reduce(lambda y, c: y * x + c, coefficients[::-1])
    return jnp.broadcast_to(y, jnp.broadcast_shapes(y.shape, x.shape))


def product_in_type(x: Array, y: Array, *, out_dtype: Any, **_: Any) -> Array:
    """`mul` casts its operands first."""
    return lax.mul(lax.convert_element_type(x, out_dtype), lax.convert_element_type(y, out_dtype))


def _rounded(x: Array, *, rounding_method: int, **_: Any) -> Array:
    whole = jnp.floor(abs(x))
    rest, is_odd = abs(x) - whole, 2 * jnp.floor(whole * 0.5) != whole
    ties_go_up = is_odd if rounding_method == lax.RoundingMethod.TO_NEAREST_EVEN else True
    return jnp.copysign(jnp.where((rest > 0.5) | ((rest == 0.5) & ties_go_up), whole + 1, whole), x)


def _iota(*, shape: Any, dimension: int, dtype: np.dtype, **_: Any) -> Array:
    return lax.broadcasted_iota(int, shape, dimension).astype(dtype)


def _cumsum(x: Array, **params: Any) -> Array:
    return windows.running(operator.add, jnp.where(x == 0, 0, x), **params)  # it starts from +0


def _reduce(combine: Expansion, start: float, x: Array, *, axes: Any, **_: Any) -> Array:
    return lax.reduce(x, np.array(complex(start, start)), lambda a, b: combine(a, b), axes)


def _top_k(x: Array, *, k: int, axis: int = -1, **_: Any) -> list[Array]:
    axis %= x.ndim
    places = -lax.broadcasted_iota(np.int32, x.shape, axis)
    values, places = lax.sort((total_order(x), x, places), axis, num_keys=3)[1:]
    return [lax.slice_in_dim(jnp.flip(y, axis), 0, k, axis=axis) for y in (values, -places)]


def _reduce_scatter(x: Array, *, axis_name: Any, scatter_dimension: int, **params: Any) -> Array:
    options = {"axis_index_groups": params["axis_index_groups"], "tiled": params["tiled"]}
    axis, size = scatter_dimension, params["axis_size"]
    pieces = lax.all_to_all(x, axis_name, axis, axis, **options)
    pieces = pieces.reshape(*x.shape[:axis], size, x.shape[axis] // size, *x.shape[axis + 1 :])
    return pieces.sum(axis).reshape(params["result"].shape)


_POOLS: dict[str, Any] = {
    "sum": (jnp.sum, 0.0),
    "max": (jnp.max, -np.inf),
    "min": (jnp.min, np.inf),
}
_PREFIXES: dict[str, Expansion] = {"max": lax.max, "min": lax.min, "logsumexp": jnp.logaddexp}

FORMULAS: dict[str, Expansion] = {
    **{f"reduce_window_{name}": partial(windows.pool, *how) for name, how in _POOLS.items()},
    **{f"cum{name}": partial(windows.running, how) for name, how in _PREFIXES.items()},
    **PRIMITIVES,
    "cumsum": _cumsum,
    **dict.fromkeys(scatter_names("mul"), partial(scatters.combined, lax.mul)),
    "scatter": scatters.applied,
    "round": _rounded,
    "integer_pow": lambda x, y, **_: lax.integer_pow(1 / x, -y) if y else jnp.ones_like(x),
    "iota": _iota,
    "polynomial": _polynomial,
    "top_k": _top_k,
    "reduce_scatter": _reduce_scatter,
    "conv_general_dilated": windows.convolve,
    **dict.fromkeys(("ragged_dot", "ragged_dot_general"), sparse.ragged_dot),
    "bcoo_dot_general": sparse.bcoo_dot,
    "reduce_window": windows.reduce_window,
    "select_and_gather_add": windows.select_and_gather_add,
    "select_and_scatter_add": windows.select_and_scatter_add,
    "triangular_solve": of_matrices(triangular.solve),
    "tridiagonal_solve": triangular.tridiagonal_solve,
    "cholesky": of_matrices(triangular.cholesky),
    "lu": of_matrices(triangular.lu),
    "geqrf": of_matrices(orthogonal.householder),
    "householder_product": of_matrices(orthogonal.householder_product),
    "ormqr": of_matrices(orthogonal.times_q),
    "qr": of_matrices(orthogonal.qr),
    "eigh": of_matrices(jacobi.eigh),
    "svd": of_matrices(jacobi.svd),
}
# Those that differ for complex numbers.
COMPLEX_FORMULAS: dict[str, Expansion] = {
    **dict.fromkeys(scatter_names("max"), partial(scatters.combined, lax.max)),
    **dict.fromkeys(scatter_names("min"), partial(scatters.combined, lax.min)),
    "reduce_max": partial(_reduce, lax.max, -np.inf),
    "reduce_min": partial(_reduce, lax.min, np.inf),
}
