from functools import partial

import jax.numpy as jnp
import jax.scipy.fft
import numpy as np
import scipy.fft

import safenum

from ._harness import Comparison, normal_array, suites


def against_jax(name, shape, dtype, accuracy, target=None, eager=False):
    ours, theirs = (
        (safenum.numpy.fft, jnp.fft) if "fft" in name else (safenum.scipy.fft, jax.scipy.fft)
    )
    label = f"{name} {'x'.join(map(str, shape))} {dtype} {accuracy}{' eager' * eager}"
    return label, Comparison(
        lambda: [normal_array(shape, dtype)],
        partial(getattr(ours, name), accuracy=accuracy),
        getattr(theirs, name),
        f"{theirs.__name__}.{name}",
        target,
        x64=dtype in ("float64", "complex128"),
        eager=eager,
    )


def highest_against_long_double(n, target):
    return f"fft {2**18 // n}x{n} complex128 highest", Comparison(
        lambda: [normal_array((2**18 // n, n), "complex128")],
        partial(safenum.fft.fft, accuracy="highest"),
        partial(scipy.fft.fft, workers=2),
        "scipy.fft.fft in long double",
        target,
        x64=True,
        to_host=lambda x: x.astype(np.clongdouble),
    )


def dct_against_scipy(type):
    return f"dct type {type} 1024x1024 float64", Comparison(
        lambda: [normal_array((1024, 1024), "float64")],
        partial(safenum.scipy.fft.dct, type=type),
        partial(scipy.fft.dct, type=type, workers=2),
        "scipy.fft.dct",
        2,
        x64=True,
        to_host=np.asarray,
    )


COMPARISONS = dict(
    [
        against_jax("fft", (256, 1024), "complex64", "high", 2.7),
        against_jax("fft", (256, 1024), "complex64", "fast", 1.15),
        against_jax("fft", (64,), "complex64", "high", 2, eager=True),
        against_jax("fft", (1024, 226), "complex128", "high"),
        against_jax("ifft", (256, 1024), "complex128", "high", 1.5),
        against_jax("rfft", (256, 1024), "float32", "high"),
        against_jax("irfft", (256, 513), "complex64", "high"),
        against_jax("dct", (1024, 1024), "float32", "high", 0.9),
        against_jax("dct", (1024, 1024), "float32", "fast", 0.5),
        against_jax("dct", (1024, 1024), "float64", "high", 0.5),
        *map(dct_against_scipy, (2, 3, 4)),
        *map(highest_against_long_double, (1009, 1024, 65536), (0.6, 2, 2.5)),
    ]
)

Speed, Ratio, Compile, Error = suites("transforms", COMPARISONS)
