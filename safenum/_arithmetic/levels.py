"""What `accuracy=` means. Nothing else branches on it.

A level picks an arithmetic for the result's type and the target, and runs a kernel in it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from safenum._arithmetic.formulas.marks import inlined
from safenum._arithmetic.kernels import (
    SelfExtending,
    program_for_pairs,
    program_of,
)
from safenum._arithmetic.native.arithmetic import AsWritten, Native, Unpinned
from safenum._arithmetic.native.rules import EXACT_QUOTIENTS, for_narrower_operands
from safenum._arithmetic.native.sparse_scatter import is_sparse, sparse_scatters
from safenum._arithmetic.pairs import operations as by
from safenum._arithmetic.pairs.arithmetic import Pairs
from safenum._arithmetic.pairs.drop_ins import in_pairs
from safenum._arithmetic.pairs.reductions import Grade
from safenum._arithmetic.pairs.storage import computes, is_one_step
from safenum._arithmetic.special.level import SpecialLevel
from safenum._arithmetic.sums.contractions import Layout
from safenum._arithmetic.sums.exact_products import contracted
from safenum._compat.compiler import barrier
from safenum._compat.jaxprs import trace
from safenum._guards.pin import pin
from safenum._numbers.scaling import largest_part, room_for_a_low_word
from safenum._tracing.dtypes import FLOAT32, is_double, with_parts, working_type
from safenum._tracing.kernel import Formula, Kernel
from safenum._tracing.primitive import Level, evaluate
from safenum._tracing.target import Target
from safenum._tracing.walk import Walker, operations

Accuracy = Literal["fast", "high", "highest"]
Row = dict[Accuracy, Level]


@dataclass(frozen=True)
class NativeFloats:
    """Native floats: the target's widest, or else the result's, and at least float32."""

    is_widest: bool
    has_rules: bool = True
    arithmetic: type[Native] = Native

    def __call__(
        self, kernel: Kernel, operands: Sequence[jax.Array], dtype: np.dtype, target: Target
    ) -> jax.Array:
        word = target.word if self.is_widest else working_type(dtype)
        rules = EXACT_QUOTIENTS if word == working_type(dtype) else for_narrower_operands(target)
        arithmetic = self.arithmetic(rules if self.has_rules else {}, word, target)
        program = program_of(kernel.natively(operands, dtype, target), operands, word)
        (y,) = Walker(arithmetic).run(program, kernel.with_numbers(arithmetic.lift, operands))
        return arithmetic.round(y, dtype)


@dataclass(frozen=True)
class TwiceAsWide:
    """At least twice the result's precision, and no overflow or underflow on the way.

    That is float64 for narrower types. Otherwise it is two words, of float64, or of float32 on a
    platform that has no others. The "exact" grade always takes two words.
    """

    grade: Grade
    steps: by.Operations = by.SCALED

    def __call__(
        self, kernel: Kernel, operands: Sequence[jax.Array], dtype: np.dtype, target: Target
    ) -> jax.Array:
        if isinstance(kernel, SelfExtending):
            return kernel.with_extra_bits(operands[0], dtype, target)
        types = {dtype, *(x.dtype for x in operands[kernel.traits.indices :])}
        is_exact = self.grade == "exact"
        if not is_exact and kernel.traits.scatters and types == {dtype}:
            program = trace(kernel, *operands)
            if is_one_step(program) and any(map(is_sparse, operations(program))):
                rules = sparse_scatters(lambda kernel, rows: self(kernel, rows, dtype, target))
                return Walker(AsWritten(rules)).run(program, operands)[0]
        if target.has_float64 and not any(map(is_double, types)) and not is_exact:
            y = WIDEST(kernel, operands, dtype, target)
            if kernel.traits.linear:  # which is cheap to repeat, as a sum's gradient is
                return y
        else:
            y = in_pairs(kernel, operands, dtype, target, self.grade, self.steps)
        return barrier(y) if target.is_cpu else y  # or the next kernel repeats it for each use


def extra_where_needed(
    kernel: Kernel, operands: Sequence[jax.Array], dtype: np.dtype, target: Target
) -> jax.Array:
    """The widest float, unless the kernel knows that it would lose digits in that."""
    if isinstance(kernel, SelfExtending) and kernel.loses_digits(dtype, target):
        return kernel.with_extra_bits(operands[0], dtype, target)
    return WIDEST_AS_WRITTEN(kernel, operands, dtype, target)


def lazy_pairs(
    kernel: Kernel, operands: Sequence[jax.Array], dtype: np.dtype, target: Target
) -> jax.Array:
    """As `accurate` runs a float64 program."""
    program = inlined(program_for_pairs(kernel, dtype, operands))
    return Pairs(target).between_arrays(program, operands)[0]


def compensated(
    kernel: Kernel, operands: Sequence[jax.Array], dtype: np.dtype, target: Target
) -> jax.Array:
    """Pairs with no exponents. A derivative takes tiny tangents at a larger scale."""
    run = partial(TwiceAsWide("twice", by.COMPENSATED), kernel, dtype=dtype, target=target)
    first, word = len(operands) - kernel.traits.tangents, target.word
    types = {jnp.finfo(x).dtype for x in (dtype, *(t.dtype for t in operands[first:]))}
    if not kernel.traits.tangents or types != {word} or target.spans_devices:
        return run(operands)  # devices would have to agree on a scale
    tiny, lift = 2.0 ** (jnp.finfo(word).minexp // 2), room_for_a_low_word(word)
    are_tiny = jnp.stack([(largest_part(t) < tiny).all() for t in operands[first:]]).all()

    def scaled(x: jax.Array, exponent: int) -> jax.Array:
        return jnp.where(are_tiny, pin(x) * 2.0**exponent, x)

    return scaled(run([*operands[:first], *(scaled(t, lift) for t in operands[first:])]), -lift)


def nearest(
    kernel: Kernel, operands: Sequence[jax.Array], dtype: np.dtype, target: Target
) -> jax.Array:
    """One product of matrices of up to 32 bits, correctly rounded. Others go by `SLICES`."""
    types = dtype, *(x.dtype for x in operands)
    if target.has_float64 and all(
        jnp.issubdtype(t, jnp.inexact) and not is_double(t) for t in types
    ):
        program = program_of(kernel, operands, FLOAT32)
        steps = [e for e in operations(program) if computes(e)]
        if [e.primitive.name for e in steps] == ["dot_general"]:
            rules = {"dot_general": lambda e, a, b: contracted(Layout(e), a, b, dtype, target)}
            singles = [x.astype(with_parts(x.dtype, FLOAT32)) for x in operands]
            return Walker(AsWritten(rules)).run(program, singles)[0].astype(dtype)
    return SLICES(kernel, operands, dtype, target)


WORKING, WIDEST, WIDEST_AS_WRITTEN = (
    NativeFloats(False),
    NativeFloats(True),
    NativeFloats(True, has_rules=False),
)
PLAIN, PLAIN_64 = (NativeFloats(is_widest, False, Unpinned) for is_widest in (False, True))
FUSED_64 = NativeFloats(True, True, Unpinned)
EXTRA_BITS, TWICE, EXACT = TwiceAsWide("matrix"), TwiceAsWide("twice"), TwiceAsWide("exact")
SLICES, COMPENSATED = TwiceAsWide("twice by slices"), compensated

# fmt: off
SUM: Row                   = {"fast": WORKING, "high": TWICE,              "highest": EXACT}
MATRIX_PRODUCT: Row        = {"fast": WORKING, "high": EXTRA_BITS,         "highest": nearest}
MATRIX_PRODUCT_16_BIT: Row = {"fast": WORKING, "high": WORKING,            "highest": nearest}
RESIDUAL: Row              = {"fast": WORKING, "high": TWICE,              "highest": SLICES}
ROUNDED_ONCE: Row          = {"fast": WORKING, "high": TWICE,              "highest": TWICE}
POLYNOMIAL: Row            = {"fast": WORKING, "high": COMPENSATED,        "highest": COMPENSATED}
PREFIX_PRODUCTS: Row       = {"fast": WORKING, "high": COMPENSATED,        "highest": TWICE}
UP_TO_FLOAT64: Row         = {"fast": WORKING, "high": WIDEST,             "highest": WIDEST}
SHARED_PARAMETER: Row      = {"fast": WORKING, "high": WIDEST,             "highest": TWICE}
SOFTMAX: Row               = {"fast": PLAIN,   "high": PLAIN_64,           "highest": PLAIN_64}
LOG_SOFTMAX: Row           = {"fast": PLAIN,   "high": FUSED_64,           "highest": FUSED_64}
SOFTMAX_16_BIT: Row        = {"fast": PLAIN,   "high": PLAIN,              "highest": PLAIN_64}
TRANSFORM_64_BIT: Row      = {"fast": WORKING, "high": extra_where_needed, "highest": TWICE}
FACTORS_64_BIT: Row        = {"fast": WORKING, "high": WORKING,            "highest": lazy_pairs}
# fmt: on
SPECIAL_LEVELS = {
    "fast": SpecialLevel(0, False),
    "high": SpecialLevel(1),
    "highest": SpecialLevel(11),
}


def for_factors(accuracy: Accuracy, dtype: np.dtype) -> Level:
    """For factorizations, determinants and spectra, which cost too much in pairs for a default."""
    return (FACTORS_64_BIT if is_double(dtype) else UP_TO_FLOAT64)[accuracy]


def via_float64(fun: Any, *operands: jax.Array, dtype: np.dtype, **options: Any) -> jax.Array:
    """`fun(*operands, **options)` in float64 where there is one, rounded once."""
    return pin(evaluate(Formula(fun, **options), *operands, level=WIDEST_AS_WRITTEN, dtype=dtype))
