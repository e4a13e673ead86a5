"""One call from each kernel family, on a raw key and a float32 matrix."""

import numpy as np

import safenum
from tests.support import draw

FAMILIES = {
    "fft": lambda key, x: safenum.fft.irfftn(safenum.fft.rfftn(x)),
    "dct": lambda key, x: safenum.scipy.fft.idct(x, 4),
    "fftconvolve": lambda key, x: safenum.scipy.signal.fftconvolve(x[0], x[1]),
    "linspace": lambda key, x: safenum.linspace(x[0], 0.1, 5),
    "sinc": lambda key, x: safenum.sinc(x),
    "two_sum": lambda key, x: safenum.two_sum(x, 1.0)[1],
    "fma": lambda key, x: safenum.fma(x, x, 1.0),
    "double_word": lambda key, x: (safenum.DoubleWord(x) / 3).lo,
    "std": lambda key, x: safenum.std(x, 1),
    "cumsum": lambda key, x: safenum.cumsum(x, 1),
    "exact_sum": lambda key, x: safenum.sum(x, 0, accuracy="highest"),
    "matmul": lambda key, x: safenum.matmul(x, x.T),
    "segment_sum": lambda key, x: safenum.ops.segment_sum(x, np.arange(8, dtype="i4") % 3, 3),
    "cumprod": lambda key, x: safenum.cumprod(x, 1),
    "convolve": lambda key, x: safenum.convolve(x[0], x[1]),
    "polyval": lambda key, x: safenum.polyval(x[0, :4], x[1]),
    "special": lambda key, x: safenum.scipy.special.gammainc(abs(x[0, 0]), abs(x)),
    "quantization": lambda key, x: safenum.quantization.fake_quantize(x, "nvfp4", key=key),
    "rounding": lambda key, x: safenum.stochastic_round(key, x),
    "normal": lambda key, x: safenum.random.normal(key, x.shape, x.dtype),
    "truncated_normal": lambda key, x: safenum.random.truncated_normal(
        key, x, x + 1, dtype=x.dtype
    ),
    "pairs": lambda key, x: safenum.accurate(
        lambda x: x / (x @ x.T).sum(), dtype=safenum.DoubleWord
    )(x),
    "categorical": lambda key, x: safenum.random.categorical(key, x),
}


ROWS = np.arange(64, dtype="i4") % 7

# Of a matrix with 64 rows.
AT_THE_DEFAULT = {
    "mean": safenum.nanmean,
    "average": lambda x: safenum.average(x, 1, x),
    "std": lambda x: safenum.std(x, 0),
    "cumsum": lambda x: safenum.cumsum(x, 1),
    "3-norm": lambda x: safenum.linalg.norm(x, 3, 1),
    "dots": lambda x: safenum.vecdot(x[:, None], x[None]),
    "matmul": lambda x: safenum.matmul(x, x.T),
    "matvec": lambda x: safenum.matmul(x, x[0]),
    "segment_sum": lambda x: safenum.ops.segment_sum(x, ROWS, 7),
    "take": lambda x: safenum.take(x, ROWS[:9], 0),
    "prod": lambda x: safenum.prod(x[:, :9], 1),
    "cov": safenum.cov,
    "convolve": lambda x: safenum.convolve(x[0], x[1]),
    "softmax": safenum.nn.softmax,
    "gammainc": lambda x: safenum.scipy.special.gammainc(x[0, 0], x),
    "rfft": safenum.fft.rfft,
    "dct": safenum.scipy.fft.dct,
}


def family_operands(rng):
    return np.array([1, 2], "u4"), draw(rng, (8, 16), "float32")
