"""The table behind `test_contract.py`. A newly overridden function joins by adding a row."""

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import jax.scipy.fft
import numpy as np

import safenum
from safenum import reference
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


def transform(path, dtype="float32", shape=(3, 6), **arguments):
    """The oracle is the matrix of the mpmath definition, over the real and imaginary parts."""
    definition = getattr(reference, path.rpartition(".")[2])

    @functools.cache
    def columns(unit):
        basis = unit * np.eye(np.prod(shape)).reshape(-1, *shape)
        images = np.array([definition(x, **arguments, prec=64) for x in basis])
        return images.astype(complex if hasattr(images.flat[0], "_mpc_") else float)

    def oracle(x):
        y = jnp.tensordot(x.real.ravel(), columns(1), 1)
        return y + jnp.tensordot(x.imag.ravel(), columns(1j), 1) if x.dtype.kind == "c" else y

    return Row(path, lambda f, x: f(x, **arguments), (shape,), dtype, linear=True, oracle=oracle)


def sampler(name, call=lambda f, key, like: f(key, like.shape, like.dtype), shapes=((3, 6),)):
    return Row(f"random.{name}", call, (KEY, *shapes))


ROWS = [
    transform("numpy.fft.fft", "complex64", n=7),
    transform("numpy.fft.ifft", "float32", axis=0, norm="ortho"),
    transform("numpy.fft.rfft", n=5),
    transform("numpy.fft.irfft", "complex64"),
    transform("scipy.fft.dct", n=7, norm="ortho"),
    transform("scipy.fft.idct", axis=0),
    sampler("normal"),
]
