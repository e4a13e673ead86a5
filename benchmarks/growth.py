"""Rules of `reproducible` and of pairs whose cost must grow as the job does, at two sizes."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import sparse

import safenum

from ._harness import Comparison, normal_array, suites


def adds_in_a_loop(x):
    return lax.fori_loop(0, len(x), lambda i, y: y.at[7 * i % len(x)].add(x[i]), x)


def moving_sum(x):
    return lax.reduce_window(x, 0.0, lax.add, [1000], [1], "VALID")


def slope_of_maxima(x):
    return jax.vjp(lambda x: lax.reduce_window(x, -np.inf, lax.max, [100], [1], "SAME"), x)[1](x)


def rows_into_a_table(table, rows):
    return table.at[jnp.arange(len(rows)) // 2 * 7].add(rows)


def experts(x, w):
    sizes = np.random.default_rng(0).multinomial(len(x), np.ones(len(w)) / len(w)).astype("i4")
    y, back = jax.vjp(lambda x, w: lax.ragged_dot(x, w, sizes), x, w)
    return y, back(y)


def sparse_product(data, x):
    indices = np.random.default_rng(0).integers(0, len(x), (len(data), 2), "i4")
    return sparse.BCOO((data, indices), shape=(len(x), len(x))) @ x


JOBS = {  # the shapes of the operands, at a scale
    adds_in_a_loop: lambda n: [2000 * n],
    moving_sum: lambda n: [10**4 * n],
    slope_of_maxima: lambda n: [10**4 * n],
    rows_into_a_table: lambda n: [(5000 * n, 128), (64, 128)],
    experts: lambda n: [(256 * n, 256), (4 * n, 256, 256)],
    sparse_product: lambda n: [10**5 * n, 10**4 * n],
}
TOOLS = {"reproducible": (safenum.reproducible, "float32"), "pairs": (safenum.accurate, "float64")}


def against_plain(job, scale, tool, dtype):
    def operands():
        return [normal_array(shape, dtype, seed) for seed, shape in enumerate(JOBS[job](scale))]

    return Comparison(operands, tool(job), job, "plain JAX", x64=dtype == "float64")


COMPARISONS = {
    f"{job.__name__.replace('_', ' ')} x{scale}, {name}": against_plain(job, scale, *tool)
    for job in JOBS
    for name, tool in TOOLS.items()
    for scale in (1, 10)
}

Speed, Ratio, Compile = suites("reproducible", COMPARISONS)[:3]
