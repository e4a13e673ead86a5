"""Other ways to write a value, and a value for every parameter of every drop-in.

A spelling need not be valid, or mean the same. JAX's own function decides both.
"""

import contextlib
import inspect
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from tests.contract.row import KEY


class Late(NamedTuple):
    """A value that is made anew for each call, inside any trace."""

    make: Any
    value: Any


class Custom:
    """An array type of another library's."""

    def __init__(self, x):
        self.x = x

    def __jax_array__(self):
        return jnp.asarray(self.x)


def traced(x):
    return jax.jit(lambda x: x)(x)


def made(value):
    return value.make(value.value) if isinstance(value, Late) else value


def dtype_spellings(dtype):
    python = {"float32": float, "int32": int, "complex64": complex}.get(dtype.name)
    forms = [dtype.type, getattr(jnp, dtype.name), dtype.name, np.str_(dtype.name)]
    codes = [dtype.char, dtype.str, python, python.__name__] if python else []
    return [*forms, *codes]


def _scalar_spellings(x):
    if isinstance(x, bool):
        kinds = [np.bool_, int]
    elif isinstance(x, int):
        kinds = [np.int64, float, *[np.int8] * (abs(x) < 128), *[np.uint8] * (0 <= x < 256)]
    else:
        kinds = [np.float32, np.float64, np.float16, *[int] * x.is_integer()]
    exact = [kind(x) for kind in kinds if float(kind(x)) == x]
    return [*exact, *map(np.asarray, exact[:1]), np.asarray(x), jnp.asarray(x), Late(traced, x)]


def _string_spellings(text):
    forms = [np.str_(text)]
    for enum in (lax.Precision, lax.GatherScatterMode.from_any):
        with contextlib.suppress(ValueError):
            forms.append(enum(text))
    if text == "highest":
        forms += ["float32", (text, text), [text, text], (lax.Precision.HIGHEST,) * 2]
    return forms


def _sequence_spellings(items):
    forms = [list(items), tuple(items)]
    if all(isinstance(x, int | float) for x in items):
        array = np.array(items, None if items else int)
        forms += [array, jnp.asarray(array), Late(traced, array), *items[:1]]
    if items and all(type(x) is int for x in items):
        forms += [set(items), range(items[0], items[0] + len(items))]
    for each in zip(*map(spellings, items), strict=False):
        forms.append(Late(lambda xs: type(items)(map(made, xs)), each))
    return forms


def spellings(value):
    if isinstance(value, np.dtype):
        return dtype_spellings(value)
    if isinstance(value, str):
        return _string_spellings(value)
    if isinstance(value, bool | int | float):
        return _scalar_spellings(value)
    if isinstance(value, tuple | list):
        return _sequence_spellings(value)
    if isinstance(value, np.ndarray):
        lists = [value.tolist(), tuple(np.atleast_1d(value))]
        return [jnp.asarray(value), Late(traced, value), Custom(value), *lists]
    return []


VECTORS = [np.arange(1, n + 1, dtype="f4") for n in (2, 3, 4, 6)]

VALUES = {
    name: values
    for names, values in {
        "dtype preferred_element_type": list(map(np.dtype, ["f4", "bfloat16", "i4", "c8"])),
        "axis": [0, (-1,), (0, -1)],
        "axes": [1, (1, 0), (0,), ((1,), (0,))],
        "s shape": [(4, 5), (3, 6), (6,)],
        "n nfft nperseg length minlength num_segments bucket_size unroll lwork": [4],
        "noverlap ddof correction offset trans ind": [1],
        "initial fill_value mean variance epsilon rcond rtol tol d dx fs b": [0.25],
        "minval sigma p": [0.25],
        "density orthogonalize wrap_negative_indices debug": [True],
        "where fweights": [np.array([1, 0, 1], "i4"), np.array([True])],
        "weights aweights w x y": VECTORS,
        "window": [np.array([0.5, 1, 1, 0.5], "f4"), ("tukey", 0.5)],
        "bins": [2, (0.0, 1.0, 4.0)],
        "range": [(0, 4), (0.5, 4.0), ((0, 4), (0.5, 4.0))],
        "ord": [1, 3, np.inf, "fro"],
        "norm": ["ortho"],
        "mode": ["clip"],
        "method": ["lu"],
        "precision": ["highest", "default"],
        "optimize": [True, [(0, 1), (0, 1)]],
        "UPLO": ["U"],
        "subset_by_index": [(0, 2)],
    }.items()
    for name in names.split()
}
# These take only None, or an object that has one spelling.
UNSPELLED = {"out", "out_sharding", "device", "reduction_order", "_dot_general", "eigvals"}


class _Called(Exception):
    pass


def arguments_of(row, rng, dtype):
    """Those that the row passes to its function, by name."""

    def record(*args, **kwargs):
        raise _Called(inspect.signature(row.function).bind(*args, **kwargs).arguments)

    def short(x):
        """Exact in every float type, and for a sampler a probability."""
        x = np.round(x * 8) / 8 + 1 / 16
        return (x % 1 if row.is_sampler else x).astype(dtype)

    operands = [
        x if shape is KEY else short(x)
        for x, shape in zip(row.operands(rng, dtype), row.shapes, strict=True)
    ]
    try:
        row.call(record, *operands)
    except _Called as called:
        return {n: jax.tree.map(_on_host, x) for n, x in called.args[0].items()}


def _on_host(x):
    return np.asarray(x) if isinstance(x, jax.Array) else x


def values_for(row, parameter, arguments):
    """The row's own or the default, the opposite of a flag, and those of the table."""
    given = arguments.get(parameter.name, parameter.default)
    values = [given, *([not given] if isinstance(given, bool) else [])]
    is_quality = row.is_sampler and parameter.name == "mode"  # JAX's `choice` takes any
    values += ["low"] if is_quality else VALUES.get(parameter.name, [])
    return list({repr(x): x for x in values if x is not None}.values())
