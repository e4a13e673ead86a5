"""What a formula is told of the arithmetic that will run it."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from safenum._arithmetic.formulas.marks import in_one_word
from safenum._arithmetic.special.duals import alike, is_dual, where
from safenum._arithmetic.sums.lanes import materialize
from safenum._numbers.tables import Table, is_for_pairs
from safenum._tracing.target import Target

P = ParamSpec("P")
R = TypeVar("R")


class Precision(NamedTuple):
    """A result is exp(exponent) times a factor, and only the exponent needs extra bits."""

    bits: int  # of the sums and integrals in the factor
    exponent_bits: int
    word: np.dtype
    is_mixed: bool = False  # the formula runs in pairs, but its sums need only one word
    is_local: bool = False  # it runs on one CPU, where a loop may end early at no cost
    stores: bool = False  # all that a loop carries is best made in one fusion
    is_sharp: bool = False  # the result goes into a quantile, which may magnify its error

    @classmethod
    def on(cls, target: Target, bits: int, exponent_bits: int, is_mixed: bool = False) -> Precision:
        is_local = target.is_one_cpu
        return cls(bits, exponent_bits, target.word, is_mixed, is_local, is_local)

    @property
    def reach(self) -> float:
        """A term is negligible once it has fallen by a factor of exp(reach)."""
        return self.bits * math.log(2) + 1

    @property
    def word_bits(self) -> int:
        return int(jnp.finfo(self.word).nmant) + 1

    def roughly(self, bits: int, fun: Callable[..., R], *operands: Any) -> R:
        """`fun(precision, *operands)` in one word, for a guess that is not differentiated."""
        rough = self._replace(bits=bits, exponent_bits=self.word_bits, is_mixed=False)
        return in_one_word(functools.partial(fun, rough), *lax.stop_gradient(operands))

    def table(self, table: Table) -> Callable[[Array], Array]:
        """Its entry at an index."""
        words = table.pair(self.word)
        numbers = words.hi + words.low if is_for_pairs() else words.hi
        return lambda i: lax.dynamic_index_in_dim(numbers, i, keepdims=False)

    def stored(self, numbers: R) -> R:
        """Computed once, in one pass. The CPU's compiler would repeat their work for each use."""
        is_worth_it = self.stores and not is_for_pairs() and len(jax.tree.leaves(numbers)) > 1
        return materialize(numbers) if is_worth_it else numbers

    def loop(
        self, count: int, step: Callable[[Array, Any], R], state: Any, like: Any, needed: Any = None
    ) -> R:
        """`step(k, state)` for k from 0, on duals that get the slopes of all those in `like`.

        `needed(k, state)` says which elements take that step, and must then hold for no later one.
        Or it is a mask, and the results elsewhere are junk. The CPU stops once none is needed. An
        accelerator's host would have to wait to know that.
        """

        def goes_on(carry: tuple[Array, R]) -> Array:
            is_open = self.is_local and callable(needed)
            return (carry[0] < last) & (jnp.any(needed(*carry)) if is_open else True)

        def turn(carry: tuple[Array, R]) -> tuple[Array, R]:
            new = step(*carry)
            if callable(needed):
                pick = functools.partial(where, needed(*carry))
                new = jax.tree.map(pick, new, carry[1], is_leaf=is_dual)
            return carry[0] + 1, self.stored(alike(like, new))

        is_masked = self.is_local and isinstance(needed, Array)
        last = jnp.where(jnp.any(needed), count, 0) if is_masked else count
        return lax.while_loop(goes_on, turn, (jnp.int32(0), alike(like, state)))[1]


def plain(
    fun: Callable[Concatenate[Precision, P], R],
) -> Callable[Concatenate[Precision, P], R]:
    """Mark a function whose rounding errors are not magnified afterwards."""

    @functools.wraps(fun)
    def run(p: Precision, /, *args: P.args, **kwargs: P.kwargs) -> R:
        if not p.is_mixed:
            return fun(p, *args, **kwargs)
        inside = p._replace(exponent_bits=p.bits, is_mixed=False)
        return in_one_word(lambda: fun(inside, *args, **kwargs))

    return run
