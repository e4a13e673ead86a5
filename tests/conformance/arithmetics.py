"""The arithmetics under test, and how to run a case in each."""

import contextlib
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from safenum import accurate, reproducible
from tests.conformance import arrays, elementwise, inputs
from tests.programs.words import in_two_words, pairs_of
from tests.support import JAX_VERSION, standard_promotion, x64

CASES = elementwise.CASES | arrays.CASES


@dataclass(frozen=True)
class Arithmetic:
    tool: str
    dtype: str  # of the operands
    has_low_words: bool = False  # whether each operand is a sum of two

    def __str__(self):
        return f"{self.tool} {self.dtype}" + " in two words" * self.has_low_words

    @contextlib.contextmanager
    def settings(self):
        with contextlib.ExitStack() as stack:
            if self.tool == "pairs":
                stack.enter_context(pairs_of(self.dtype))
            with x64(self.dtype == "float64"), standard_promotion():
                yield

    def wrapped(self, fun):
        """It gives the results, and their low words or None."""
        if self.tool == "pairs":
            return in_two_words(fun)
        tool = {"accurate": accurate, "reproducible": reproducible}[self.tool]
        return lambda *operands: (tool(fun)(*operands), None)

    def serves(self, name):
        """JAX has no complex type, transform or factorization in 16 bits."""
        case = CASES[name]
        if self.tool == "reproducible" and "tridiagonal" in name:
            return False  # it is refused
        return "16" not in self.dtype or not (case.is_complex or case.steps == 16)


WIDENED = [Arithmetic("accurate", "float32")]
PAIRS = [Arithmetic("pairs", word, two) for two in (False, True) for word in ("float64", "float32")]
REPRODUCIBLE = [
    Arithmetic("reproducible", dtype) for dtype in ("float32", "float64", "bfloat16", "float16")
]


def is_in_this_jax(case):
    """Each case is for the newest JAX, and runs on an older one that knows its calls."""
    if case.needs_two_devices and jax.device_count() < 2:
        return False
    if JAX_VERSION >= (0, 12, 2):
        return True
    try:
        with standard_promotion():
            jax.eval_shape(case.fun, *case.operands("float32")["ordinary"])
    except (AttributeError, TypeError, ImportError, NotImplementedError):
        return False
    return True


def sharded(x):
    """Along its first axis, over two devices."""
    spec = PartitionSpec("d") if x.shape[0] % 2 == 0 else PartitionSpec()
    return jax.device_put(x, NamedSharding(arrays.two_devices(), spec))


def _of_sums(fun, *words):
    return fun(*(hi + lo for hi, lo in zip(words[::2], words[1::2], strict=True)))


def _low_word(x, kind):
    if kind in ("ordinary", "graded"):
        return inputs.flushed(x * (jnp.finfo(x.dtype).eps / 7))
    return -np.zeros_like(x)


def calls(case, arithmetic):
    """The function, the same for mpmath, and its operands by kind."""
    funs, operands = (case.fun, case.twin or case.fun), case.operands(arithmetic.dtype)
    if arithmetic.tool != "reproducible":  # the others leave subnormal numbers to the device
        operands = {kind: list(map(inputs.flushed, xs)) for kind, xs in operands.items()}
    if not arithmetic.has_low_words:
        return *funs, operands
    words = {
        kind: [word for x in xs for word in (x, _low_word(x, kind))]
        for kind, xs in operands.items()
    }
    return *(partial(_of_sums, fun) for fun in funs), words


def results(case, arithmetic, across_devices=False):
    """By kind of input: the leaves of the results, and those of their low words."""
    fun, _, operands = calls(case, arithmetic)
    place = sharded if across_devices else jnp.asarray
    with arithmetic.settings():
        run = jax.jit(arithmetic.wrapped(fun))
        found = {kind: run(*map(place, xs)) for kind, xs in operands.items()}
    return {
        kind: [list(map(np.asarray, jax.tree.leaves(words))) for words in pair]
        for kind, pair in found.items()
    }
