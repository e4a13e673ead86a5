import inspect
from functools import partial

import jax
import numpy as np

import safenum

from ._harness import Comparison, normal_array, suites

SHAPE = (2**22,)
SCALAR = ("uniform", "exponential", "gumbel", "laplace", "logistic", "lognormal")


def against_jax(name, dtype, target, *parameters, note="", **arguments):
    """`parameters` are traced, and `arguments` are constants."""
    if name not in ("bernoulli", "categorical", "choice"):
        arguments["dtype"] = dtype
    ours, peer = (
        partial(getattr(module, name), **{"shape": SHAPE, **arguments})
        for module in (safenum.random, jax.random)
    )
    return f"{name} {note or '2^22'} {dtype}", Comparison(
        lambda: [jax.random.key(0), *parameters],
        ours,
        peer,
        f"jax.random.{name}",
        target,
        dtype == "float64",
    )


def normal_against_numpy(dtype):
    return f"normal 2^22 {dtype}, NumPy", Comparison(
        lambda: [jax.random.key(0)],
        partial(safenum.random.normal, shape=SHAPE, dtype=dtype),
        lambda generator: generator.standard_normal(SHAPE, dtype),
        "numpy.random.Generator.standard_normal",
        x64=dtype == "float64",
        to_host=lambda key: np.random.default_rng(0),
    )


def comparisons():
    for dtype in ("float8_e4m3fn", "bfloat16", "float16", "float32"):
        yield against_jax("normal", dtype, 0.5)
    yield against_jax("normal", "float64", 1)
    yield from map(normal_against_numpy, ("float32", "float64"))
    if "mode" in inspect.signature(jax.random.normal).parameters:
        yield against_jax("normal", "float32", None, note='2^22 mode="highest"', mode="highest")
    for dtype in ("bfloat16", "float32"):
        for name in SCALAR:
            yield against_jax(name, dtype, 1, **({"sigma": 1.0} if name == "lognormal" else {}))
        yield against_jax("truncated_normal", dtype, 1, lower=-2.0, upper=2.0)
        yield against_jax("truncated_normal", dtype, 1, -2.0, 2.0, note="2^22 traced bounds")
        yield against_jax("bernoulli", dtype, 1, np.asarray(0.3, dtype))
    logits = normal_array((64, 2**15), "float32")
    few = logits[0, :1000]
    yield against_jax("categorical", "float32", None, few, note="2^14 of 1000", shape=(2**14,))
    yield against_jax("categorical", "float32", None, logits, note="64 rows of 2^15", shape=None)
    yield against_jax("choice", "float32", None, few, p=np.exp(few))


COMPARISONS = dict(comparisons())

Speed, Ratio, Compile, Error = suites("samplers", COMPARISONS)
