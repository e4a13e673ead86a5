"""The primitive that gives a special function and some of its derivatives from one evaluation.

Its JVP is the same primitive with more derivatives, times the tangents. So reverse mode stores only
those, and never goes back through a loop.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad

from safenum._arithmetic.special.derivatives import Orders
from safenum._compat.jaxprs import register_batching
from safenum._compat.sharding import allow_in_shard_map, without_value
from safenum._guards.debugging import run_compiled
from safenum._tracing.jet import register_jet
from safenum._tracing.kernel import Aval, Elementwise, Kernel, Traits
from safenum._tracing.primitive import evaluate
from safenum._tracing.target import Target, lower_function, register_lowering

special_p = Primitive("safenum_special")
special_p.multiple_results = True


def special(
    name: str,
    *operands: Array,
    level: Any,
    dtype: Any,
    weak_type: bool = False,
    order: tuple[int, ...] = (),
) -> Array:
    """The function of that record, or its derivative in the operands at these positions.

    The operands have one shape.
    """
    types = {"dtype": np.dtype(dtype), "weak_type": weak_type}
    return special_p.bind(*operands, function=name, orders=(order,), level=level, **types)[0]


@special_p.def_abstract_eval
def _abstract_eval(
    x: Aval, *_: Aval, orders: Orders, dtype: np.dtype, weak_type: bool, **__: Any
) -> Any:
    return [without_value(x).update(dtype=dtype, weak_type=weak_type)] * len(orders)


def _lower(
    target: Target,
    ctx: Any,
    *operands: Any,
    function: str,
    orders: Orders,
    level: Any,
    dtype: np.dtype,
    **_: Any,
) -> Any:
    def run(target: Target, *arrays: Array) -> list[Array]:
        return level(function, orders, arrays, dtype, target)

    return lower_function(run, target, ctx, operands)


def _batch(_: Any, operands: Sequence[Array], axes: Sequence[Any], **params: Any) -> Any:
    results = special_p.bind(*Elementwise().batched(operands, axes)[1], **params)
    return results, [0] * len(results)


@dataclass(frozen=True)
class _TimesTangent(Elementwise):
    """A slope times a tangent. One of 0, as for a masked element, beats a slope of Inf or NaN."""

    traits = Traits(tangents=1)

    def __call__(self, *operands: Array) -> Array:
        slope, tangent = operands
        return jnp.where((tangent == 0) & ~jnp.isfinite(slope), 0, slope) * tangent

    def transposed(self, unknown: Any, wanted: int) -> Kernel:
        return self


def _without_widening(
    kernel: Kernel, operands: Sequence[Array], dtype: np.dtype, _: Target
) -> Array:
    return kernel(*operands).astype(dtype)


def _jvp(
    primals: Sequence[Array], tangents: Sequence[Any], *, orders: Orders, **params: Any
) -> Any:
    moved = [
        i for i, t in enumerate(tangents) if type(t) is not ad.Zero and t.dtype != jax.dtypes.float0
    ]
    raised = {(order, i): tuple(sorted((*order, i))) for order in orders for i in moved}
    every = tuple(sorted({*orders, *raised.values()}))
    found = dict(zip(every, special_p.bind(*primals, orders=every, **params), strict=True))
    types = {name: params[name] for name in ("dtype", "weak_type")}
    product = functools.partial(evaluate, _TimesTangent(), level=_without_widening, **types)
    changes = [[product(found[raised[order, i]], tangents[i]) for i in moved] for order in orders]
    return [found[order] for order in orders], [functools.reduce(operator.add, x) for x in changes]


register_lowering(special_p, _lower)
allow_in_shard_map(special_p)
run_compiled(special_p, lambda function, **_: function)
register_batching(special_p, _batch)
register_jet(special_p, lambda **_: False)
ad.primitive_jvps[special_p] = _jvp
