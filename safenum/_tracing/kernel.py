"""What safenum's primitive evaluates, and how JAX's transformations rewrite it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from safenum._compat.jaxprs import any_promotion, zeros_of
from safenum._compat.x64 import x64
from safenum._tracing.dtypes import FLOAT64, retyped
from safenum._tracing.target import Target

# An array's type as JAX traces it. Its class has no stable public name.
Aval = Any


def call_with(fun: Callable[..., Any], operands: Sequence[Any], changed: dict[int, Any]) -> Any:
    """`fun(*operands)`, with those at some positions changed."""
    return fun(*(changed.get(i, x) for i, x in enumerate(operands)))


def tangent_of(fun: Callable[..., Any], primals: Sequence[Any], moves: dict[int, Any]) -> Any:
    """That of `fun(*primals)`, for tangents of the operands at some positions."""
    start = {i: primals[i] for i in moves}
    return jax.jvp(partial(call_with, fun, primals), (start,), (moves,))[1]


class Traits(NamedTuple):
    """What the transformations and the levels may assume of a kernel."""

    indices: int = 0  # leading operands that are indices or masks, and are not converted
    tangents: int = 0  # trailing operands of a derivative, in which it is linear
    linear: bool = False  # in all operands but the indices, together
    snaps: bool = False  # it is linear but for moving a result by roundoffs
    only_moves: bool = False  # it copies elements, and so needs no arithmetic
    scatters: bool = False  # it is a scatter or a gather, which floats of any width can run
    keeps_axes: bool = False  # the result has the axes of the one operand, and is sharded alike


class Kernel:
    """A hashable function from arrays to one array, written for operands of any float type.

    Its batching and derivative rules are kernels too, so that they run in the same arithmetic and
    are rounded once. JAX derives them from `__call__`. Most kernels are a `Formula`; one that knows
    better rules is a frozen dataclass that overrides them.
    """

    traits = Traits()

    def __call__(self, *operands: jax.Array) -> jax.Array:
        raise NotImplementedError

    def natively(self, operands: Sequence[jax.Array], dtype: Any, target: Target) -> Kernel:
        """Its form for the target, in native floats."""
        return self

    def result(self, *avals: Aval) -> Aval:
        """The result's abstract value, in any dtype."""
        with x64(True):
            return jax.make_jaxpr(self)(*self.with_numbers(retyped, avals, FLOAT64)).out_avals[0]

    def with_numbers(self, fun: Callable[..., Any], operands: Any, *more: Any) -> list[Any]:
        """The operands, with `fun(x, *more)` in the place of each that is no index."""
        return [x if i < self.traits.indices else fun(x, *more) for i, x in enumerate(operands)]

    def batched(
        self, operands: Sequence[jax.Array], axes: Sequence[int | None]
    ) -> tuple[Kernel, Sequence[jax.Array]]:
        """The kernel and operands that map this one over `axes`, into a leading axis."""
        return Formula(_batched, self.traits, inner=self, axes=tuple(axes)), operands

    def tangent(self, perturbed: tuple[int, ...]) -> Kernel:
        """The derivative: it takes the operands, then tangents of the `perturbed` ones."""
        traits = self.traits._replace(tangents=len(perturbed), snaps=False)
        return Formula(_tangent, traits, inner=self, perturbed=perturbed)

    def transposed(self, unknown: tuple[tuple[int, Aval], ...], wanted: int) -> Kernel:
        """The transpose in the `unknown` (position, abstract value) operands.

        It takes the other operands, then a cotangent, and gives that of `unknown[wanted]`.
        """
        traits = self.traits._replace(tangents=1, only_moves=False, snaps=False)
        return Formula(_transposed, traits, inner=self, unknown=unknown, wanted=wanted)


class Elementwise(Kernel):
    """A kernel of operands that all have one shape. Batched, it is still itself."""

    def batched(
        self, operands: Sequence[jax.Array], axes: Sequence[int | None]
    ) -> tuple[Kernel, Sequence[jax.Array]]:
        pairs = zip(operands, axes, strict=True)
        leading = (x[None] if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in pairs)
        return self, jnp.broadcast_arrays(*leading)


@dataclass(unsafe_hash=True)
class Formula(Kernel):
    """`function(*operands, **options)`, which is written in `jax.numpy` and is often JAX's own."""

    function: Callable[..., Any]
    options: tuple[tuple[str, Any], ...]
    traits: Traits = field(repr=False)

    def __init__(self, function: Any, traits: Traits = Kernel.traits, /, **options: Any) -> None:
        self.function, self.traits, self.options = function, traits, tuple(options.items())

    def __call__(self, *operands: jax.Array, **more: Any) -> jax.Array:
        # Never TF32, whatever the caller's default. The API has checked the caller's promotion.
        with jax.default_matmul_precision("float32"), any_promotion():
            return self.function(*operands, **dict(self.options), **more)


def _batched(*operands: jax.Array, inner: Kernel, axes: tuple[int | None, ...]) -> jax.Array:
    return jax.vmap(inner, axes)(*operands)


def _tangent(*operands: jax.Array, inner: Kernel, perturbed: tuple[int, ...]) -> jax.Array:
    count = len(operands) - len(perturbed)
    return tangent_of(inner, operands[:count], dict(zip(perturbed, operands[count:], strict=True)))


def _transposed(*operands: jax.Array, inner: Kernel, unknown: Any, wanted: int) -> jax.Array:
    *known, cotangent = operands

    def of_unknown(*values: jax.Array) -> jax.Array:
        merged = list(known)
        for (position, _), value in zip(unknown, values, strict=True):
            merged.insert(position, value)
        y = inner(*merged)  # real or complex, whichever the caller's `dtype` was
        return y.astype(cotangent.dtype) if cotangent.dtype.kind == "c" else jnp.real(y)

    # A ShapeDtypeStruct would lose the axes that the operand varies over in shard_map.
    avals = (retyped(aval, jnp.finfo(cotangent.dtype).dtype) for _, aval in unknown)
    if inner.traits.snaps:
        return jax.vjp(of_unknown, *map(zeros_of, avals))[1](cotangent)[wanted]
    return jax.linear_transpose(of_unknown, *avals)(cotangent)[wanted]
