import functools

import jax.numpy as jnp
import numpy as np

from safenum import reference
from tests.contract.row import Row


def transform(path, dtype="float32", shape=(3, 6), **arguments):
    """The oracle is the matrix of the mpmath definition, over the real and imaginary parts."""
    definition = getattr(reference, path.rpartition(".")[2].replace("2", "n"))

    @functools.cache
    def columns(unit):
        basis = unit * np.eye(np.prod(shape)).reshape(-1, *shape)
        images = np.array([definition(x, **arguments, prec=64) for x in basis])
        return images.astype(complex if hasattr(images.flat[0], "_mpc_") else float)

    def oracle(x):
        y = jnp.tensordot(x.real.ravel(), columns(1), 1)
        return y + jnp.tensordot(x.imag.ravel(), columns(1j), 1) if x.dtype.kind == "c" else y

    return Row(path, lambda f, x: f(x, **arguments), (shape,), dtype, linear=True, oracle=oracle)


def frequencies(name, n):
    """In float32 with x64 on too, since the oracle could not judge a float64 result."""
    cycles = getattr(np.fft, name)(n)
    return Row(
        f"numpy.fft.{name}",
        lambda f, d: f(n, d, dtype=np.float32),
        ((),),
        oracle=lambda d: cycles / d,
    )


ROWS = [
    transform("numpy.fft.fft", "complex64", n=7),
    transform("numpy.fft.ifft", "float32", axis=0, norm="ortho"),
    transform("numpy.fft.rfft", n=5),
    transform("numpy.fft.irfft", "complex64"),
    transform("scipy.fft.dct", n=7, norm="ortho"),
    transform("scipy.fft.idct", axis=0),
    transform("numpy.fft.hfft", "complex64", n=7),
    transform("numpy.fft.ihfft", norm="forward"),
    transform("numpy.fft.fftn", s=(4, 5), axes=(1, 0)),
    transform("numpy.fft.ifftn", "complex64"),
    transform("numpy.fft.rfftn", norm="ortho"),
    transform("numpy.fft.irfftn", "complex64", s=(2, 7)),
    transform("numpy.fft.fft2", "complex64"),
    transform("numpy.fft.ifft2"),
    transform("numpy.fft.rfft2", axes=(1, 0)),
    transform("numpy.fft.irfft2", "complex64"),
    transform("scipy.fft.dst", type=1),
    transform("scipy.fft.idst", type=4, axis=0),
    transform("scipy.fft.dctn"),
    transform("scipy.fft.idctn", norm="ortho"),
    transform("scipy.fft.dstn", type=3, s=(4, 5)),
    transform("scipy.fft.idstn", type=4),
    Row("scipy.signal.fftconvolve", lambda f, a, b: f(a, b, "same"), ((3, 6), (2, 3))),
    Row("numpy.sinc", oracle=lambda x: jnp.sin(np.pi * x) / (np.pi * x)),
    Row("numpy.linspace", lambda f, a, b: f(a, b, 7, axis=1), ((3,), (3,)), linear=True),
    frequencies("fftfreq", 7),
    frequencies("rfftfreq", 6),
]
