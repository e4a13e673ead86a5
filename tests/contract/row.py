"""One row of the contract table."""

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.scipy.fft
import numpy as np

import safenum
from tests.support import ROUNDED_ONCE, draw

KEY = "key"


@dataclass(frozen=True)
class Row:
    """`call(f, *operands)` uses the function at `path`, on operands of the given shapes.

    `oracle(*operands)` is the same in float64, differentiable, and free of safenum's kernels. It
    defaults to JAX's function. Samplers have none: their values are tested elsewhere.
    """

    path: str
    call: Callable = lambda f, *operands: f(*operands)
    shapes: tuple = ((3, 6),)
    dtype: str = "float32"
    linear: bool = False
    oracle: Callable | None = None
    ulp: float = ROUNDED_ONCE

    def __str__(self):
        return self.path

    @property
    def function(self):
        return operator.attrgetter(self.path)(safenum)

    @property
    def stock_function(self):
        """None if this JAX lacks it."""
        return functools.reduce(lambda m, n: getattr(m, n, None), self.path.split("."), jax)

    @property
    def is_sampler(self):
        return KEY in self.shapes

    def ours(self, *operands):
        return self.call(self.function, *operands)

    def stock(self, *operands):
        return self.call(self.stock_function, *operands)

    def exact(self, *operands):
        return (self.oracle or self.stock)(*operands)

    def operands(self, rng, dtype=None, batch=()):
        return [
            rng.integers(0, 2**32, (*batch, 2), dtype=np.uint32)
            if shape is KEY
            else draw(rng, (*batch, *shape), dtype or self.dtype)
            for shape in self.shapes
        ]
