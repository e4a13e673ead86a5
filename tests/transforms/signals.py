"""Transforms by name, their inputs and their bound in working precision."""

import numpy as np

import safenum
from tests.support import draw


def ours(name):
    return getattr(safenum.numpy.fft if "fft" in name else safenum.scipy.fft, name)


def signal(rng, name, rows, n, dtype):
    if "fft" in name and not name.startswith(("rfft", "ihfft")):
        dtype = np.result_type(dtype, np.complex64)
    return draw(rng, (rows, n // 2 + 1 if name in ("irfft", "hfft") else n), dtype)


def normwise_bound(n, dtype):
    return (2 + np.log2(n) / 2) * np.finfo(dtype).eps / 2
