"""What safenum's primitive evaluates, and how JAX's transformations rewrite it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from safenum._compat.x64 import x64
from safenum._tracing.dtypes import FLOAT64, with_parts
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


class Kernel:
    """A hashable function from arrays to one array, written for operands of any float type.

    A subclass is a frozen dataclass that defines `__call__`. Its batching and derivative rules
    are kernels too, so that they run in the same arithmetic and are rounded once. By default
    JAX derives them from `__call__`; a subclass overrides those that it knows better.
    """

    @property
    def index_operand_count(self) -> int:
        """How many leading operands are indices or masks, to be passed on unconverted."""
        return 0

    @property
    def linear(self) -> bool:
        """Whether the result is linear in all the other operands together."""
        return False

    @property
    def tangent_count(self) -> int:
        """How many trailing operands of a derivative are the tangents that it is linear in."""
        return 0

    @property
    def only_moves(self) -> bool:
        """Whether it just copies elements, and so needs no arithmetic."""
        return False

    @property
    def scatters(self) -> bool:
        """Whether it is a scatter or a gather, which a float type of any width can run."""
        return False

    @property
    def keeps_axes(self) -> bool:
        """Whether the result has the axes of its one operand, and so should be sharded alike."""
        return False

    @property
    def smooth(self) -> Kernel:
        """The kernel whose derivatives it has: itself, without any step that only tidies values."""
        return self

    def __call__(self, *operands: jax.Array) -> jax.Array:
        raise NotImplementedError

    def natively(self, operands: Sequence[jax.Array], dtype: Any, target: Target) -> Kernel:
        """Its form for the target, in native floats."""
        return self

    def result(self, *avals: Aval) -> Aval:
        """The result's abstract value, in any dtype."""
        numbers = avals[self.index_operand_count :]
        with x64(True):
            doubles = (
                a.update(dtype=with_parts(a.dtype, FLOAT64), weak_type=False) for a in numbers
            )
            return jax.make_jaxpr(self)(*avals[: self.index_operand_count], *doubles).out_avals[0]

    def batched(
        self, operands: Sequence[jax.Array], axes: Sequence[int | None]
    ) -> tuple[Kernel, Sequence[jax.Array]]:
        """The kernel and operands that map this one over `axes`, into a leading axis."""
        return _Batched(self, tuple(axes)), operands

    def tangent(self, perturbed: tuple[int, ...]) -> Kernel:
        """The derivative: it takes the operands, then tangents of the `perturbed` ones."""
        return _Tangent(self, perturbed)

    def transposed(self, unknown: tuple[tuple[int, Aval], ...], wanted: int) -> Kernel:
        """The transpose in the `unknown` (position, abstract value) operands.

        It takes the other operands, then a cotangent, and gives that of `unknown[wanted]`.
        """
        return _Transposed(self, unknown, wanted)


class Elementwise(Kernel):
    """A kernel of operands that all have one shape. Batched, it is still itself."""

    def batched(
        self, operands: Sequence[jax.Array], axes: Sequence[int | None]
    ) -> tuple[Kernel, Sequence[jax.Array]]:
        pairs = zip(operands, axes, strict=True)
        leading = (x[None] if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in pairs)
        return self, jnp.broadcast_arrays(*leading)


@dataclass(frozen=True)
class _Derived(Kernel):
    inner: Kernel

    @property
    def index_operand_count(self) -> int:
        return self.inner.index_operand_count

    @property
    def linear(self) -> bool:
        return self.inner.linear

    @property
    def scatters(self) -> bool:
        return self.inner.scatters

    @property
    def smooth(self) -> Kernel:
        return replace(self, inner=self.inner.smooth)

    @property
    def only_moves(self) -> bool:
        return self.inner.only_moves and not isinstance(self, _Transposed)


@dataclass(frozen=True)
class _Batched(_Derived):
    axes: tuple[int | None, ...]

    @property
    def tangent_count(self) -> int:
        return self.inner.tangent_count

    def __call__(self, *operands: jax.Array) -> jax.Array:
        return jax.vmap(self.inner, self.axes)(*operands)


@dataclass(frozen=True)
class _Tangent(_Derived):
    perturbed: tuple[int, ...]

    @property
    def tangent_count(self) -> int:
        return len(self.perturbed)

    def __call__(self, *operands: jax.Array) -> jax.Array:
        count = len(operands) - len(self.perturbed)
        moves = dict(zip(self.perturbed, operands[count:], strict=True))
        return tangent_of(self.inner, operands[:count], moves)


@dataclass(frozen=True)
class _Transposed(_Derived):
    unknown: tuple[tuple[int, Aval], ...]
    wanted: int

    @property
    def tangent_count(self) -> int:
        return 1

    def __call__(self, *operands: jax.Array) -> jax.Array:
        *known, cotangent = operands

        def of_unknown(*values: jax.Array) -> jax.Array:
            merged = list(known)
            for (position, _), value in zip(self.unknown, values, strict=True):
                merged.insert(position, value)
            y = self.inner(*merged)  # real or complex, whichever the caller's `dtype` was
            return y.astype(cotangent.dtype) if cotangent.dtype.kind == "c" else jnp.real(y)

        # A ShapeDtypeStruct would lose the axes that the operand varies over in shard_map.
        real = jnp.finfo(cotangent.dtype).dtype
        avals = [
            aval.update(dtype=with_parts(aval.dtype, real), weak_type=False)
            for _, aval in self.unknown
        ]
        return jax.linear_transpose(of_unknown, *avals)(cotangent)[self.wanted]
