"""Hypothesis strategies for a call of any drop-in, by the names of its parameters."""

import inspect

import numpy as np
import pytest

from tests.contract import factorizations

assume = pytest.importorskip("hypothesis").assume
st = pytest.importorskip("hypothesis.strategies")

FLOATS = ["float32", "float64", "bfloat16", "float16"]
DTYPES = [*FLOATS, "complex64", "complex128", "int32", "int8", "uint8", "bool"]
LENGTHS = st.sampled_from([3, 2, 4, 5, 1, 0])
AXIS = st.integers(-2, 1)
AXES = st.lists(AXIS, max_size=2, unique=True).map(tuple)
SUBSCRIPTS = ["...i,...i", "i...,i...->...", "...,...->...", "...i,...j", "ij,jk", "ij,ij->i"]

OPTIONS = {
    **dict.fromkeys(
        ["keepdims", "include_initial", "returned", "density", "endpoint", "retstep", "replace"],
        st.booleans(),
    ),
    **dict.fromkeys(["n", "num", "minlength", "length", "num_segments", "bins"], st.integers(1, 6)),
    **dict.fromkeys(["axis1", "axis2", "offset"], AXIS),
    **dict.fromkeys(["ddof", "correction"], st.sampled_from([1, 0, 1.5, 3, np.array(1)])),
    **dict.fromkeys(["dtype", "preferred_element_type"], st.sampled_from([*FLOATS, "complex64"])),
    **dict.fromkeys(["initial", "fill_value"], st.sampled_from([2, 0.5])),
    "axis": AXIS | AXES | st.none(),
    "axes": AXES | st.integers(0, 2),
    "s": st.lists(st.integers(1, 5), min_size=1, max_size=2).map(tuple),
    "norm": st.sampled_from(["ortho", "forward", "backward"]),
    "ord": st.sampled_from([1, 2, 3, -1, 0.5, 0, np.inf, "fro"]),
    "d": st.sampled_from([0.25, 0.1, 3, np.float32(0.5)]),
    "precision": st.sampled_from(["highest", "default"]),
    "mode": st.sampled_from(["clip", "fill", "wrap", "same", "valid"]),
    "subscripts": st.sampled_from(SUBSCRIPTS),
    "shape": st.lists(LENGTHS, max_size=2).map(tuple),
}
POSITIVE = {"rayleigh", "pareto", "weibull_min", "triangular", "poisson", "binomial", "geometric"}
POSITIVE |= {"gamma", "loggamma", "beta", "dirichlet", "chisquare", "t"}
INDICES = {"indices", "segment_ids"}
OPTIONAL_ARRAYS = {"where", "weights", "mean", "p", "sigma", "maxval"}

# For the rows of `factorizations.py`, where random shapes and options would seldom be accepted.
MATRIX_OPTIONS = {
    **dict.fromkeys(["lower", "upper", "symmetrize_input", "hermitian"], st.booleans()),
    **dict.fromkeys(["full_matrices", "compute_uv", "eigvals_only", "pivoting"], st.booleans()),
    **dict.fromkeys(["unit_diagonal", "upper_triangular", "check_finite"], st.booleans()),
    "UPLO": st.sampled_from(["U", "L"]),
    "assume_a": st.sampled_from(["pos", "sym", "her", "gen"]),
    "mode": st.sampled_from(["r", "complete", "raw", "economic"]),
    "n": st.integers(-3, 5),
    "rtol": st.sampled_from([0.5, np.array(1e-3, np.float32)]),
    "trans": st.integers(0, 2),
    "type": st.integers(1, 3),
    "axes": st.sampled_from([(0,), (1, 0)]),
    "ind": st.just(1),
}
FREE_SIGNS = {"eigh", "svd"}


def calls(row):
    """The arguments by name. Numbers are small multiples of 1/4, which every float type holds."""
    takes_matrices = row in factorizations.ROWS and "linalg" in row.path
    return _matrix_calls(row) if takes_matrices else _array_calls(row)


@st.composite
def _matrix_calls(draw, row):
    """Square matrices with a dominant diagonal, whose eigenvalues are well apart."""
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    n, batch = draw(LENGTHS), () if "tensor" in row.path else draw(st.sampled_from([(), (2,)]))
    dtype = draw(st.sampled_from(["float32", "complex64", "float64", "int32", "bfloat16"]))

    def array(*shape):
        real, imaginary = rng.integers(-2, 3, (2, *batch, *shape)) / 4
        return real + 1j * imaginary if dtype == "complex64" else real

    a = (array(n, n) + np.diag(2.0 + 3 * np.arange(n))).astype(dtype)
    required = {
        **dict.fromkeys(["a", "A", "M", "x"], a),
        "b": array(n, *draw(st.sampled_from([(), (1,), (6,)]))).astype(dtype),
        "c_and_lower": (a, draw(st.booleans())),
        "lu_and_piv": (a, np.full((*batch, n), n - 1, np.int32)),
        "n": draw(MATRIX_OPTIONS["n"]),
    }
    arguments, ours = {}, inspect.signature(row.function).parameters
    for (name, mine), theirs in zip(ours.items(), _matching(ours, row), strict=True):
        if mine.default is mine.empty:
            arguments[name] = required[name]
        elif name == "b" and draw(st.booleans()):
            arguments[name] = (array(n, n) + 8 * np.eye(n)).astype(dtype)
        elif name in MATRIX_OPTIONS and theirs and (name == "ind" or draw(st.booleans())):
            arguments[name] = draw(MATRIX_OPTIONS[name])
    if arguments.get("upper_triangular"):  # a promise, and not a choice of triangle
        arguments["A"] = np.triu(a)
    return arguments


@st.composite
def _array_calls(draw, row):
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    rank = draw(st.sampled_from([2, 1, 3, 0]))
    shape = tuple(draw(LENGTHS) for _ in range(rank))
    dtype, seen = draw(st.sampled_from(DTYPES)), []

    def array(name):
        related = [shape, shape[-1:], shape[::-1], shape[:1], ()] if seen else [shape]
        size, kind = draw(st.sampled_from(related)), dtype
        if seen:
            kind = draw(st.sampled_from([dtype, dtype, "float32", "python"]))
        seen.append(name)
        if name == "where":
            return rng.random(size) < 0.7
        if name in INDICES or (name, row.path) == ("x", "numpy.bincount"):
            return rng.integers(-1, 4, size, np.int32)
        if name == "cov":
            return np.eye(shape[-1] if shape else 1, dtype=np.float32)
        x = rng.integers(-8, 9, size) / 4
        x = 1 + np.abs(x) * (row.path != "random.bernoulli") if name in ("p", "weights") else x
        x = x + 5 if name in ("upper", "maxval") else x
        if row.path.partition(".")[2] in POSITIVE:
            x = {"p": 1 / (1 + abs(x)), "left": x - 5, "right": x + 5}.get(name, 1 + abs(x))
        if kind == "python":
            return float(np.append(x, 1)[0])
        if np.dtype(kind).kind == "c":
            x = x + 1j * rng.integers(-8, 9, size) / 4
        return np.asarray(np.abs(x) * 2 if np.dtype(kind).kind in "ub" else x).astype(kind)

    arguments, ours = {}, inspect.signature(row.function).parameters
    for (name, mine), theirs in zip(ours.items(), _matching(ours, row), strict=True):
        is_required = mine.default is mine.empty
        if name == "key":
            arguments[name] = np.array([1, 2], np.uint32)
        elif name == "operands":
            arguments[name] = (array("a"), array("b"))
        elif row.is_sampler and is_required and name != "shape":
            arguments[name] = array(name)
        elif name in OPTIONS and theirs and (is_required or draw(st.integers(0, 2)) == 2):
            arguments[name] = draw(OPTIONS[name])
        elif is_required or (name in OPTIONAL_ARRAYS and theirs and draw(st.booleans())):
            arguments[name] = array(name)
    assume(not _is_accepted_by_accident(row, arguments))
    return arguments


def _is_accepted_by_accident(row, arguments):
    """The calls that docs/index.md lists as refused, and those that JAX gets plainly wrong."""
    s, axes = arguments.get("s"), arguments.get("axes")
    bounds = (
        arguments.get(name)
        for name in ("lower", "upper", "maxval", "minval", "p", "logits", "sigma")
    )
    return (
        (s is not None and axes is not None and len(s) != np.size(axes))
        or (row.is_sampler and isinstance(arguments.get("mode"), str))
        or (row.path.partition(".")[2] in POSITIVE and _is_invalid(arguments))
        or any(map(np.iscomplexobj, bounds))
        or (row.path.startswith(("nn.", "scipy.special.")) and _has_small_integers(arguments))
    )


def held_fixed(row, arguments):
    """The arguments in which JAX's function is no oracle for the gradient."""
    if "histogram" in row.path:  # the edges are rounded first
        return {"a", "x", "y", "sample", "bins"}
    if arguments.get("assume_a") == "pos" and np.iscomplexobj(arguments["a"]):
        return {"a", "b"}  # JAX's gradient takes the Hermitian matrix for a symmetric one
    return {"A"} if arguments.get("upper_triangular") else set()


def _has_small_integers(arguments):
    """JAX's softmax family subtracts and squares them in their own type, which wraps around."""
    return any(getattr(x, "dtype", None) in (np.uint8, np.int8) for x in arguments.values())


def magnification(row, arguments):
    """How many times a solver of JAX's may magnify its roundoffs. It is 1 for other functions."""
    name = row.path.rpartition(".")[2]
    if name == "expm":  # JAX's approximant is applied beyond its range
        return 5000
    if name == "polyfit":
        matrix = np.vander(arguments["x"].astype(complex), int(np.real(arguments["deg"])) + 1)
    elif name in ("solve", "inv", "lstsq", "det", "slogdet"):
        matrix = arguments["a"].astype(complex)
    else:
        return 1
    power = 2 if name in ("lstsq", "polyfit") else 1
    return np.nan_to_num(np.linalg.cond(matrix), nan=np.inf).max() ** power if matrix.size else 1


def _is_invalid(arguments):
    """Integer types make 0 of a probability, and disorder the corners of a triangle."""
    arrays = [x for name, x in arguments.items() if name != "key" and isinstance(x, np.ndarray)]
    is_fragile = bool({"p", "left"} & set(arguments))
    return any(x.dtype.kind in ("ciub" if is_fragile else "c") for x in arrays)


def _matching(ours, row):
    theirs = inspect.signature(row.stock_function).parameters
    return [name in theirs or p.default is p.empty for name, p in ours.items()]


def apply(fun, row, arguments):
    """Required arguments go by position, and the others by name."""
    parameters = inspect.signature(row.function).parameters
    required = [name for name in arguments if parameters[name].default is inspect.Parameter.empty]
    positional = [arguments[name] for name in required if name != "operands"]
    keywords = {name: value for name, value in arguments.items() if name not in required}
    return fun(*positional, *arguments.get("operands", ()), **keywords)
