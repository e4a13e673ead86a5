from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import safenum

from ._harness import Comparison, normal_array, suites


def against_jax(name, shapes, dtype, target=None, accuracy="high", **options):
    ours, theirs = (safenum.linalg, jnp.linalg) if name == "norm" else (safenum, jnp)
    size = "2^22" if shapes == [2**22] * len(shapes) else "x".join(map(str, shapes[0]))
    notes = "".join(f" {key}={value}" for key, value in options.items())
    return f"{name} {size} {dtype} {accuracy}{notes}", Comparison(
        lambda: [normal_array(shape, dtype) for shape in shapes],
        partial(getattr(ours, name), accuracy=accuracy, **options),
        partial(getattr(theirs, name), **options),
        f"{theirs.__name__}.{name}",
        target,
        x64=dtype == "float64",
    )


def with_xsum(x):
    import xsum

    accumulator = xsum.xsum_large()
    accumulator.add(x)
    return accumulator.round()


def segments(dtype):
    return f"segment_sum 2^20 into 1024 {dtype} high", Comparison(
        lambda: [normal_array(2**20, dtype), np.random.default_rng(0).integers(0, 1024, 2**20)],
        partial(safenum.ops.segment_sum, num_segments=1024),
        partial(jax.ops.segment_sum, num_segments=1024),
        "jax.ops.segment_sum",
        x64=dtype == "float64",
    )


LONG, SQUARE, MATRIX = [2**22], [(2048, 2048)], [(1024, 1024)] * 2
BOTH = ("float32", "float64")

COMPARISONS = dict(
    [
        against_jax("sum", LONG, "float32", 2),
        against_jax("sum", LONG, "float64", 4),
        *(against_jax("sum", SQUARE, dtype, axis=axis) for dtype in BOTH for axis in (0, 1)),
        *(against_jax(name, LONG, dtype) for name in ("var", "norm", "cumsum") for dtype in BOTH),
        *(against_jax("dot", LONG * 2, dtype) for dtype in BOTH),
        against_jax("matmul", MATRIX, "bfloat16"),
        against_jax("matmul", MATRIX, "float32", 3),
        against_jax("matmul", MATRIX, "float64", 6),
        against_jax("matmul", MATRIX, "float64", accuracy="highest"),
        *map(segments, BOTH),
    ]
)
COMPARISONS["sum 2^22 float64 highest"] = Comparison(
    lambda: [normal_array(2**22, "float64")],
    partial(safenum.sum, accuracy="highest"),
    with_xsum,
    "xsum",
    5,
    x64=True,
    to_host=np.asarray,
)

Speed, Ratio, Compile, Error = suites("reductions", COMPARISONS)
