"""What runs in the place of JAX's special functions under `accurate` and `reproducible`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from safenum._arithmetic.special.primitive import special

# It takes JAX's operands, and the `level` of a special function.
StandIn = Callable[..., Any]


def record(name: str, *xs: Any, level: Any = None, order: tuple[int, ...] = (), **_: Any) -> Array:
    """The result has the type of the last operand."""
    zero = sum(jnp.zeros_like(x, xs[-1].dtype) for x in xs)
    operands = [jnp.where(zero == 0, x, zero) for x in xs]
    return special(name, *operands, level=level, dtype=xs[-1].dtype, order=order)


def _in_a_parameter(name: str, *xs: Array, level: Any) -> Array:
    """The last operand says in which. JAX negates the result for the last parameter."""
    *parameters, x, which = jnp.broadcast_arrays(*xs)
    *tops, bottom = ((which == i).astype(x.dtype) for i in range(len(parameters)))
    return jax.jvp(lambda *ps: record(name, *ps, x, level=level), parameters, [*tops, -bottom])[1]


PRIMITIVES: dict[str, StandIn] = {
    "igamma": partial(record, "gammainc"),
    "igammac": partial(record, "gammaincc"),
    "igamma_grad_a": partial(record, "gammainc", order=(0,)),
    "regularized_incomplete_beta": partial(record, "betainc"),
    "polygamma": partial(record, "polygamma"),
    "zeta": partial(record, "zeta"),
    "bessel_i0e": lambda x, **options: record("ive", 0, x * lax.sign(x), **options),
    "bessel_i1e": partial(record, "ive", 1),
}
_LETTERS = {"hyp1f1": "abx", "hyp2f1": "abcx"}
# By the name of a function in `jax.scipy`, less a leading underscore, that is compiled or has a
# custom derivative. Those of derivatives stand where JAX has differentiated already. The key has
# the number of operands too, since a call keeps its name when JAX adds tangents to it.
CALLS: dict[tuple[str, int], StandIn] = {
    **{(name, len(letters)): partial(record, name) for name, letters in _LETTERS.items()},
    **{(name, 3): partial(record, "betaincinv") for name in ("betaincinv", "betaincinv_impl")},
    ("zeta", 2): partial(record, "zeta"),
    **{
        (f"{name}_param_derivative", len(letters) + 1): partial(_in_a_parameter, name)
        for name, letters in _LETTERS.items()
    },
    **{
        (f"{name}_{letter}_derivative", len(letters)): partial(record, name, order=(i,))
        for name, letters in _LETTERS.items()
        for i, letter in enumerate(letters)
    },
}
