"""A call of each drop-in on data of any size: `x` is a matrix, tall or wide."""

import jax.numpy as jnp
import numpy as np

KEY = np.array([1, 2], "u4")

# These make many temporaries, so CI checks them. The others are `exhaustive`.
HUNGRY = ("numpy.cov", "numpy.linalg.lstsq", "numpy.polyfit", "numpy.linalg.svdvals")


def _labels(x):
    return (x > 0).astype("i4")


def _square(x):
    """About as many elements, as one matrix or as a stack of small ones."""
    n = int(x.size**0.5)
    return x.reshape(-1, 4, 4) if len(x) > x.shape[1] else x.ravel()[: n * n].reshape(n, n)


def _short_side_first(x):
    return x.T if len(x) > x.shape[1] else x


def _with_one_parameter(f, x):
    return f(KEY, x, x.shape)


CALLS = {
    "sum nansum mean nanmean var nanvar std nanstd prod nanprod cumsum nancumsum cumprod "
    "nancumprod cumulative_sum cumulative_prod norm vector_norm logsumexp softmax log_softmax "
    "standardize": lambda f, x: (f(x, axis=0), f(x, axis=1)),
    "average": lambda f, x: f(x, 0, x[:, 0]),
    "trapezoid": lambda f, x: (f(x), f(x, x, axis=0)),
    "cov corrcoef": lambda f, x: f(_short_side_first(x)),
    "dot matmul": lambda f, x: (f(x, x[:8].T), f(x[:, :8].T, x)),
    "inner": lambda f, x: f(x, x[:8]),
    "vdot vecdot": lambda f, x: f(x, x[::-1]),
    "tensordot": lambda f, x: f(x, x[:8].T, axes=1),
    "matvec": lambda f, x: f(x, x[0]),
    "vecmat": lambda f, x: f(x[:, 0], x),
    "einsum": lambda f, x: f("ij,ik->jk", x, x[:, :8]),
    "multi_dot": lambda f, x: f([x[:, :8].T, x, x[:8].T]),
    "cross": lambda f, x: f(x[:, :3], x[:, 3:6]) if len(x) > 99 else f(x[:3], x[3:6], axis=0),
    "convolve correlate fftconvolve": lambda f, x: f(x.ravel(), x[0, :9]),
    "convolve2d correlate2d": lambda f, x: f(x, x[:3, :3]),
    "stft welch": lambda f, x: f(_short_side_first(x), nperseg=64),
    "csd": lambda f, x: f(*[_short_side_first(x)] * 2, nperseg=64),
    "istft": lambda f, x: f(_short_side_first(x) * 1j),
    "polyval": lambda f, x: f(x[0, :8], x),
    "polyfit": lambda f, x: f(x[:, 0], x, 2, full=True),
    "lstsq": lambda f, x: f(x, x[:, 0]),
    "solve solve_triangular": lambda f, x: f(_square(x), _square(x)[..., :1]),
    "cho_solve": lambda f, x: f((_square(x), True), _square(x)[..., :1]),
    "lu_solve": lambda f, x: f((s := _square(x), _labels(s[..., 0])), s[..., :1]),
    "inv det slogdet cholesky cho_factor lu_factor eigh eigvalsh expm": lambda f, x: f(_square(x)),
    "matrix_power": lambda f, x: f(_square(x), 5),
    "tensorinv": lambda f, x: f(_square(x.reshape(1, -1)), 1),
    "tensorsolve": lambda f, x: f(s := _square(x.reshape(1, -1)), s[0]),
    "svd": lambda f, x: f(x, full_matrices=False),
    "qr": lambda f, x: f(x, mode="r"),
    "take": lambda f, x: f(x, _labels(x[:, 0]), 0),
    "take_along_axis": lambda f, x: f(x, _labels(x), 0),
    "segment_sum": lambda f, x: f(x, _labels(x[:, 0]), 8),
    "bincount": lambda f, x: f(_labels(x).ravel(), x.ravel(), length=len(x)),
    "histogram": lambda f, x: f(x, 64, weights=x),
    "histogram2d": lambda f, x: f(x.ravel(), -x.ravel(), 8, weights=x.ravel()),
    "histogramdd": lambda f, x: f(x.reshape(-1, 2), 8, density=True),
    "gammainc kv logpdf": lambda f, x: (f(x, x), f(x, x[0, 0])),
    "linspace": lambda f, x: f(x[0], x[1], len(x)),
    "fftfreq rfftfreq": lambda f, x: f(x.size, x[0, 0]),
    "normal exponential gumbel laplace logistic cauchy": lambda f, x: f(KEY, x.shape, x.dtype),
    "rayleigh pareto gamma loggamma chisquare t poisson geometric lognormal "
    "bernoulli": _with_one_parameter,
    "weibull_min beta binomial truncated_normal": lambda f, x: f(KEY, x, x + 1, x.shape),
    "triangular": lambda f, x: f(KEY, x, x + 1, x + 2, x.shape),
    "uniform": lambda f, x: f(KEY, x.shape, x.dtype, x, x + 1),
    "randint": lambda f, x: f(KEY, x.shape, _labels(x), 99),
    "dirichlet categorical": lambda f, x: f(KEY, x),
    "choice": lambda f, x: f(KEY, x, (len(x),), p=x[:, 0]),
    "multivariate_normal": lambda f, x: f(KEY, x.reshape(-1, 8), jnp.eye(8, dtype=x.dtype)),
}
_BY_NAME = {name: call for names, call in CALLS.items() for name in names.split()}


def at_size(row, function):
    """The function of `x` that makes the row's call. Any other drop-in takes `x` alone."""
    call = _BY_NAME.get(row.path.rpartition(".")[2], lambda f, x: f(x))
    return lambda x: call(function, x)
