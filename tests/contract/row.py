"""One row of the contract table."""

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.scipy.fft
import numpy as np
import pytest

import safenum
from tests.support import ROUNDED_ONCE, draw

KEY = "key"


@dataclass(frozen=True)
class Row:
    """`call(f, *operands)` uses the function at `path`, on operands of the given shapes.

    `definition(*operands)` is the same on arrays of mpmath numbers, with no code from JAX or the
    kernels. Samplers have none: their values are tested elsewhere. Operands are standard normal,
    or else uniform in their `ranges`.
    """

    path: str
    call: Callable = lambda f, *operands: f(*operands)
    shapes: tuple = ((3, 6),)
    dtype: str = "float32"
    linear: bool = False
    definition: Callable | None = None
    ulp: float = ROUNDED_ONCE
    ranges: tuple = ()

    def __str__(self):
        return f"{self.path} {self.dtype}" if self.is_double else self.path

    @property
    def is_double(self):
        return self.dtype in ("float64", "complex128")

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

    def unless_jax_refuses(self, use):
        """`use(ours)`. If that fails, `use(stock)` must fail alike, and the test is skipped."""
        try:
            return use(self.ours)
        except Exception as error:
            with pytest.raises(type(error)):
                use(self.stock)
        pytest.skip("JAX's own function cannot do this")

    def operands(self, rng, dtype=None, batch=()):
        if self.ranges:
            return [
                np.asarray(rng.uniform(*ends, (*batch, *shape))).astype(dtype or self.dtype)
                for shape, ends in zip(self.shapes, self.ranges, strict=True)
            ]
        return [
            rng.integers(0, 2**32, (*batch, 2), dtype=np.uint32)
            if shape is KEY
            else draw(rng, (*batch, *shape), dtype or self.dtype)
            for shape in self.shapes
        ]
