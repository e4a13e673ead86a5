import functools

import jax.numpy as jnp
import numpy as np

from safenum import reference
from tests.contract.row import Row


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


ROWS = [
    transform("numpy.fft.fft", "complex64", n=7),
    transform("numpy.fft.ifft", "float32", axis=0, norm="ortho"),
    transform("numpy.fft.rfft", n=5),
    transform("numpy.fft.irfft", "complex64"),
    transform("scipy.fft.dct", n=7, norm="ortho"),
    transform("scipy.fft.idct", axis=0),
]
