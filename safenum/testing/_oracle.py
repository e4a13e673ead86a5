"""`in_mpmath`: traces a function in float64, and hands the program to the evaluator."""

from __future__ import annotations

import functools
import inspect
import warnings
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.experimental
import mpmath
import numpy as np

from safenum.reference._context import isolated
from safenum.testing._evaluator import jaxpr_of, widened
from safenum.testing._settling import settled
from safenum.testing._values import Unsupported


def in_mpmath(fun: Callable[..., Any], *, prec: int = 256) -> Callable[..., Any]:
    """Return a function that evaluates the JAX function `fun` in mpmath, with `prec` bits.

    Float results are NumPy object arrays of mpmath numbers, which `ulp_error` and the other
    measures take as `exact`. Integer and boolean results are plain NumPy arrays.

    `fun` is traced with x64 on and float64 arguments, so a constant such as 0.1 is the nearest
    float64. It then runs on the exact values of the arguments, and casts between floats change
    nothing. Arrays and Python floats are traced; other arguments are passed as they are. There is
    no -0, and no overflow or underflow on the way.

    A second run with fewer bits checks the results. Both take up to 4096 more bits, until about
    half of `prec` are right. A result that cancels to below 2^-1150 is 0.

    Raises:
        ArithmeticError: if the result still depends on rounding, as at a tie. It has your line.
        NotImplementedError: for an operation with no exact meaning, such as a callback or a random
            draw. The message has its name and your line.

    Examples:
        >>> import jax.numpy as jnp
        >>> import numpy as np
        >>> def f(x):
        ...     return jnp.sqrt(x + 1) - jnp.sqrt(x)
        >>> x = np.float32(2**30)
        >>> float(f(x)), round(float(in_mpmath(f)(x)), 10)
        (0.0, 1.52588e-05)
    """
    if not callable(fun):
        raise TypeError(f"safenum.testing.in_mpmath: fun must be callable, got {fun!r}.")
    if not isinstance(prec, int | np.integer) or prec < 64:
        raise ValueError(
            f"safenum.testing.in_mpmath: prec must be a whole number of bits, at least 64, got "
            f"{prec!r}."
        )

    def evaluated(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = jax.tree.flatten((args, kwargs))
        if any(isinstance(x, jax.core.Tracer) for x in leaves):
            raise TypeError(
                "safenum.testing.in_mpmath needs concrete arguments. Put the transformation "
                "inside it, as in in_mpmath(jax.grad(f))."
            )
        arrays = {i: x for i, x in enumerate(leaves) if _is_traced(x)}

        @functools.wraps(fun, updated=())
        def named(*args: Any, **kwargs: Any) -> Any:
            return of_arrays(*jax.tree.leaves((args, kwargs)))

        def of_arrays(*values: Any) -> Any:
            traced = dict(zip(arrays, values, strict=True))
            args, kwargs = jax.tree.unflatten(
                structure, (dict(enumerate(leaves)) | traced).values()
            )
            return fun(*args, **kwargs)

        for x in arrays.values():
            if isinstance(x, np.ndarray) and not _holds_numbers(x):
                raise TypeError(
                    f"safenum.testing.in_mpmath: {getattr(fun, '__name__', 'the function')} got an "
                    f"array of {x.dtype} as `{_name_of_leaf(fun, args, kwargs, x)}`, which JAX "
                    "does not take. Pass numbers, or a tuple, which is static."
                )
        try:
            results, layout = _run(of_arrays, list(arrays.values()), int(prec))
            return layout.unflatten(results)
        except jax.errors.JAXTypeError as error:
            failure = error
        # The same fault again, in a trace for which JAX knows the names of `fun` and its arguments.
        examples = (_example(arrays[i]) if i in arrays else None for i in range(len(leaves)))
        args, kwargs = jax.tree.unflatten(structure, examples)
        jax.make_jaxpr(named)(*args, **kwargs)
        raise failure

    return evaluated


def _is_traced(x: Any) -> bool:
    if isinstance(x, np.generic):  # a bfloat16 or float8 scalar is no `np.number`
        return x.dtype == bool or jax.dtypes.issubdtype(x.dtype, np.number)
    return isinstance(x, jax.Array | np.ndarray | float | complex | mpmath.mpf | mpmath.mpc)


def _holds_numbers(x: np.ndarray) -> bool:
    if x.dtype == object:
        return not any(isinstance(element, str | bytes) for element in x.flat)
    return x.dtype.kind not in "SUTMm"


def _name_of_leaf(fun: Any, args: Any, kwargs: Any, leaf: Any) -> str:
    try:
        arguments = inspect.signature(fun).bind(*args, **kwargs).arguments
    except (TypeError, ValueError):  # it has no signature, or the call does not fit
        arguments = {"args": args, **kwargs}
    paths = jax.tree_util.tree_leaves_with_path(dict(arguments))
    first, *rest = next(path for path, x in paths if x is leaf)
    return f"{first.key}{jax.tree_util.keystr(tuple(rest))}"


def x64_on() -> Any:
    owner: Any = jax if hasattr(jax, "enable_x64") else jax.experimental
    return owner.enable_x64(True)


@isolated
def _run(fun: Callable[..., Any], arrays: list[Any], prec: int) -> Any:
    program, structure = _trace(fun, arrays)
    x64_is_off = jax.dtypes.canonicalize_dtype(np.float64) != np.float64
    wide_tables = _tables(program, ("float64", "complex128", "int64", "uint64") * x64_is_off)
    try:
        with x64_on(), np.errstate(all="ignore"):
            return settled(program, arrays, prec), structure
    except Unsupported as refusal:
        operation = f"`{refusal.operation}` {refusal}".strip()
        message = f"{operation}, at {refusal.line or 'an unknown line'}"
    finally:
        del program
        _release(wide_tables)
    raise NotImplementedError(
        f"safenum.testing.in_mpmath cannot evaluate {message}. Compute that part outside the "
        "function, and pass its result as an argument."
    )


def _trace(fun: Callable[..., Any], arrays: Sequence[Any]) -> tuple[Any, Any]:
    """The program in float64, or else as the caller would run it, and its results' structure."""

    def trace(arguments: Sequence[Any]) -> tuple[Any, Any]:
        # A new function each time, so that JAX does not keep the trace.
        program, shapes = jax.make_jaxpr(lambda *xs: fun(*xs), return_shape=True)(*arguments)
        return program, jax.tree.structure(shapes)

    def trace_wide() -> tuple[Any, Any]:
        with x64_on(), jax.numpy_dtype_promotion("standard"), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # they would be about types that the caller never used
            avals = jax.make_jaxpr(lambda *_: None)(*examples).in_avals
            return trace([widened(aval) for aval in avals])

    examples = [_example(x) for x in arrays]
    try:
        traced = trace_wide()
        if narrow_tables := _tables(traced[0], ("float32", "complex64")):
            del traced
            _release(narrow_tables)
            traced = trace_wide()
        return traced
    except Exception as error:
        reason = f"{type(error).__name__}: {error}".splitlines()[0]
    if _KEEPS_TABLES:
        jax.clear_caches()  # of whatever tables the failed trace converted
    traced = trace(examples)
    warnings.warn(
        f"safenum.testing.in_mpmath: the function cannot be traced in float64 ({reason}). It is "
        "traced in its own types, so its constants are rounded to those.",
        stacklevel=5,
    )
    return traced


def _example(x: Any) -> Any:
    """An argument of the same type that JAX accepts, and whose conversion it cannot keep."""
    if isinstance(x, jax.Array) or type(x) in (float, complex):
        return x
    x = np.asarray(x)
    if x.dtype != object:
        return x.copy()
    return np.zeros(
        x.shape, complex if any(isinstance(z, mpmath.mpc | complex) for z in x.flat) else float
    )


# JAX converts a NumPy array once, and while any cached trace holds that copy it uses it whether
# x64 is on or off. A float32 copy would round our constants, and a float64 one would break the
# caller's float32 code.
_KEEPS_TABLES = jax.__version_info__ >= (0, 7)


def _tables(program: Any, dtypes: Sequence[str]) -> list[weakref.ref[Any]]:
    """JAX's copies of the NumPy arrays that the program holds, if they have one of the dtypes."""
    copies = (x for x in constants(program) if type(x).__name__ == "TypedNdArray")
    return [weakref.ref(x) for x in copies if x.ndim and x.dtype.name in dtypes]


def constants(program: Any) -> Iterator[Any]:
    yield from getattr(program, "consts", ())
    for equation in jaxpr_of(program).eqns:
        yield from (atom.val for atom in equation.invars if hasattr(atom, "val"))
        for parameter in jax.tree.leaves(list(equation.params.values())):
            if hasattr(parameter, "eqns"):
                yield from constants(parameter)


def _release(tables: Sequence[weakref.ref[Any]]) -> None:
    if any(table() is not None for table in tables):
        jax.clear_caches()
