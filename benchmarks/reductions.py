import time
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import safenum

from ._harness import Comparison, normal_array, suites


def against_jax(name, shapes, dtype, target=None, accuracy="high", **options):
    ours, theirs = (safenum.linalg, jnp.linalg) if name == "norm" else (safenum, jnp)
    size = "2^22" if shapes == [2**22] * len(shapes) else "x".join(map(str, shapes[0]))
    size += " by a vector" * (len(shapes[-1]) < len(shapes[0]) if name == "matmul" else 0)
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
        3 if dtype == "float32" else 5,
        x64=dtype == "float64",
    )


def gram():
    return "x.T @ x of 150000x10 float64 high", Comparison(
        lambda: [normal_array((150000, 10), "float64")],
        lambda x: safenum.matmul(x.T, x),
        lambda x: x.T @ x,
        "jax.numpy.matmul",
        6,
        x64=True,
    )


def gradient(name, fun, shapes, dtype, target):
    """Of `fun(module, x)`. The shapes are those of x and of the result."""

    def of(module):
        return lambda x, cotangent: jax.vjp(partial(fun, module), x)[1](cotangent)

    return f"gradient of {name} {dtype} high", Comparison(
        lambda: [normal_array(shape, dtype) for shape in shapes],
        of(safenum),
        of(jnp),
        "jax.numpy",
        target,
        x64=dtype == "float64",
    )


def lookup(module, table):
    return module.take(table, np.random.default_rng(0).integers(0, 20000, 512), 0)


def layer_norm(module, x):
    centred = x - module.mean(x, -1, keepdims=True)
    return centred * jax.lax.rsqrt(module.var(x, -1, keepdims=True) + 1e-5)


def with_a_factor(name, make):
    product = partial(safenum.matmul, accuracy="highest")
    return f"matmul 1024x1024 float64 highest, {name} factor", Comparison(
        lambda: [make(1024), *normal_array((2, 1024, 1024), "float64")],
        lambda special, dense, b: product(special, b),
        lambda special, dense, b: product(dense, b),
        "a dense factor",
        2,
        x64=True,
    )


def headline(dtype, limits):
    """The limits are those of sum, var, norm and the gradient of a layer norm."""
    yield from (
        against_jax(n, LONG, dtype, t) for n, t in zip(("sum", "var", "norm"), limits, strict=False)
    )
    yield against_jax("dot", LONG * 2, dtype, 3)
    yield against_jax("matmul", [(2048, 2048), (2048,)], dtype, 5)
    yield against_jax("matmul", [(10**5, 3, 3)] * 2, dtype, 3)
    yield segments(dtype)
    yield gradient("take 512 of 20000x128", lookup, [(20000, 128), (512, 128)], dtype, 4)
    yield gradient("layer norm 4096x768", layer_norm, [(4096, 768)] * 2, dtype, limits[3])


LONG, MATRIX = [2**22], [(1024, 1024)] * 2
BOTH = ("float32", "float64")

COMPARISONS = dict(
    [
        *headline("float32", (2, 3, 3, 4)),
        *(
            (f"{name}, x64 on", replace(c, x64=True))
            for name, c in headline("float32", (2, 3, 3, 4))
        ),
        *headline("float64", (3, 5, 5, 8)),
        *(against_jax("cumsum", LONG, dtype) for dtype in BOTH),
        against_jax("matmul", MATRIX, "bfloat16"),
        against_jax("matmul", MATRIX, "float32", 3),
        against_jax("matmul", MATRIX, "float64", 6),
        against_jax("matmul", MATRIX, "float64", accuracy="highest"),
        gram(),
        with_a_factor("identity", np.eye),
        with_a_factor("triangular", np.tri),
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


class CompileRatio:
    timeout = 300

    def track_compile_time_over_jax(self):
        """Eight float64 functions of 300 x 300, after one to warm up. The target is 4."""
        jax.config.update("jax_enable_x64", True)
        x, seconds = normal_array((300, 300), "float64"), []
        for m in (safenum, jnp):
            jax.jit(m.nansum).lower(x[0]).compile()
            start = time.perf_counter()
            for fun in (m.sum, m.mean, m.var, m.linalg.norm, jax.grad(m.std), m.cumsum):
                jax.jit(fun).lower(x).compile()
            for fun in (m.matmul, m.vdot):
                jax.jit(fun).lower(x, x).compile()
            seconds.append(time.perf_counter() - start)
        return seconds[0] / seconds[1]

    track_compile_time_over_jax.unit = "ratio"
