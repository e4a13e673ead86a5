"""Evaluates a jaxpr in mpmath. It shares no code with safenum's interpreter, which it checks."""

from __future__ import annotations

import re
import site
import sysconfig
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any

import jax
import numpy as np

from safenum.reference._context import mp
from safenum.reference._special import special
from safenum.testing import _elementwise, _indexing, _linalg, _noise, _reductions
from safenum.testing._values import Rules, Unsupported, as_value, is_float

Values = list[np.ndarray]

_JAX = f"{Path(jax.__file__).parent}/"
LIBRARIES = (
    *(_JAX, f"{Path(__file__).parents[1]}/", sysconfig.get_path("stdlib")),
    *(*site.getsitepackages(), site.getusersitepackages()),
)
CALLS = {
    *("jit", "pjit", "closed_call", "core_call", "eval_jaxpr", "checkpoint", "remat", "remat2"),
    *("custom_jvp_call", "custom_vjp_call", "custom_vjp_call_jaxpr", "custom_vmap_call"),
}
# Parameters that an exact result does not depend on. A stable sort is an unstable one too.
_WITHOUT_MEANING = {
    *("sharding", "out_sharding", "memory_space", "weak_type", "dtype", "input_dtype"),
    *("index_dtype", "precision", "accuracy", "algorithm", "reduction_order", "unroll"),
    *("use_magma", "sort_eigenvalues", "is_stable", "indices_are_sorted", "unique_indices"),
    *("computation", "consts", "update_consts", "linear", "branches_platforms"),
}


@dataclass
class Run:
    """What an evaluation shares with the one that checks it."""

    called: dict[int, Any]  # by an equation's id, the program that it runs
    is_noisy: bool = False
    longest_loop: int = 0
    ties: int = 0
    log: list[tuple[Any, Values]] | None = None  # each equation that ran, and its results


RUN: ContextVar[Run] = ContextVar("run")


def evaluate(program: Any, *operands: Any) -> Values:
    """The results of a jaxpr, open or closed."""
    jaxpr = jaxpr_of(program)
    values = {v: _typed(x, v.aval) for v, x in inputs_of(program, operands).items()}

    def read(atom: Any) -> np.ndarray:
        return _typed(atom.val, atom.aval) if hasattr(atom, "val") else values[atom]

    for equation in jaxpr.eqns:
        try:
            inputs = [read(atom) for atom in equation.invars]
            if _fraction_is_unread(equation, jaxpr):
                inputs = [_elementwise.leading_bit(*inputs)]
            results = _apply(equation, inputs)
        except Unsupported as refusal:
            refusal.operation = refusal.operation or equation.primitive.name
            refusal.line = refusal.line or users_line(equation)
            raise
        results = results if isinstance(results, list) else [results]
        for variable, x in zip(equation.outvars, results, strict=True):
            values[variable] = _typed(x, variable.aval)
        if (log := RUN.get().log) is not None:
            log.append((equation, [values[variable] for variable in equation.outvars]))
    return [read(atom) for atom in jaxpr.outvars]


def jaxpr_of(program: Any) -> Any:
    return program.jaxpr if type(program).__name__ == "ClosedJaxpr" else program


def inputs_of(program: Any, operands: Sequence[Any]) -> dict[Any, Any]:
    """The value of each of the program's constants and parameters."""
    jaxpr, given = jaxpr_of(program), [*getattr(program, "consts", ()), *operands]
    return dict(zip([*jaxpr.constvars, *jaxpr.invars], given, strict=True))


def _fraction_is_unread(equation: Any, jaxpr: Any) -> bool:
    """Whether this takes a float's bits only for its exponent, or to compare them with a NaN's."""
    if equation.primitive.name != "bitcast_convert_type":
        return False
    (bits,), dtype = equation.outvars, equation.invars[0].aval.dtype

    def skips_fraction(user: Any) -> bool:
        literal = np.array(getattr(user.invars[-1], "val", 0), bits.aval.dtype)
        if user.primitive.name == "eq":
            return bool(np.isnan(literal.view(dtype)).all())
        shifts = user.primitive.name.startswith("shift_right")
        return shifts and bool((literal >= jax.numpy.finfo(dtype).nmant).all())

    if not is_float(dtype) or dtype.itemsize != bits.aval.dtype.itemsize:
        return False
    users = (user for user in jaxpr.eqns if any(atom is bits for atom in user.invars))
    return not any(atom is bits for atom in jaxpr.outvars) and all(map(skips_fraction, users))


def _typed(x: Any, aval: Any) -> Any:
    if not isinstance(getattr(aval, "dtype", None), np.dtype):
        return x  # a random key or a token, which is refused where it is used
    if aval.dtype == jax.dtypes.float0:
        return np.zeros(aval.shape, aval.dtype)
    return np.broadcast_to(as_value(x, aval.dtype), aval.shape)


def _apply(equation: Any, operands: Values) -> Any:
    primitive, params, name = equation.primitive, equation.params, equation.primitive.name
    if not all(isinstance(x, np.ndarray) for x in operands):
        raise Unsupported("on a random key or a token")
    if name in _elementwise.INTEGER_OPERATIONS and operands[0].dtype != object:
        return primitive.bind(*map(np.array, operands), **params)
    run, avals = RUN.get(), [v.aval for v in equation.outvars]
    run.ties += _noise.ties(equation, operands)
    if name in _RULES or name in _linalg.RULES:
        shapes = [getattr(aval, "shape", ()) for aval in avals]
        rule = _RULES.get(name) or partial(_linalg.over_batch, _linalg.RULES[name], shapes)
        if name not in _ROUNDING or not is_float(avals[0].dtype):
            return _by_rule(rule, operands, params)
        rule = partial(_by_rule, rule, operands, params)
        return _noise.rounded(equation, rule, operands, run.is_noisy)
    if name in _indexing.MOVES:
        return _indexing.move(primitive, *operands, **params)
    if name == "bitcast_convert_type":
        return _elementwise.bitcast(operands[0], equation.invars[0].aval.dtype, params["new_dtype"])
    if name == "scan":
        return _scan(equation, operands)
    if (program := run.called.get(id(equation))) is None:
        program = run.called[id(equation)] = called_by(equation)
    return (_bit_function(equation, program) or partial(evaluate, program))(*operands)


def _by_rule(rule: Callable[..., Any], operands: Values, params: dict[str, Any]) -> Any:
    """A rule's signature names the parameters that it understands. None stands for a default."""
    given = {k: x for k, x in params.items() if x is not None and k not in _WITHOUT_MEANING}
    try:
        return rule(*operands, **given)
    except TypeError as error:
        if not (found := re.search(r"unexpected keyword argument '(\w+)'", str(error))):
            raise
        raise Unsupported(f"with {found[1]}={params.get(found[1])!r}") from None


def called_by(equation: Any) -> Any:
    """The program that the equation runs once on its operands."""
    primitive, params = equation.primitive, equation.params
    avals = [atom.aval for atom in equation.invars]
    if primitive.name in CALLS:
        return next(params[k] for k in ("jaxpr", "call_jaxpr", "fun_jaxpr", "call") if k in params)
    if primitive.name == "safenum_kernel":
        return jax.make_jaxpr(lambda *xs: params["kernel"](*xs))(*map(widened, avals))
    if primitive.name == "safenum_sealed":
        return jax.make_jaxpr(lambda *xs: params["traced"](*xs))(*avals)
    if primitive.name == "call_hi_primitive":
        return jax.make_jaxpr(partial(primitive.to_lojax, **params))(*avals)
    raise Unsupported


def widened(aval: Any) -> Any:
    """The same abstract value, in float64 or complex128 if it is a float."""
    if not is_float(aval.dtype):
        return aval
    return aval.update(dtype=np.dtype(np.complex128 if aval.dtype.kind == "c" else np.float64))


def _bit_function(equation: Any, program: Any) -> Callable[..., Values] | None:
    """The exact rule, if the call is of one of JAX's functions that take a float's bits apart."""

    def kinds(atoms: Sequence[Any]) -> str:
        dtypes = (atom.aval.dtype for atom in atoms)
        return "".join("f" if is_float(t) else "b" if t == np.bool_ else "i" for t in dtypes)

    called = equation.params.get("name") or type(equation.params.get("_prim")).__name__.lower()
    if called not in _elementwise.BIT_FUNCTIONS:
        return None
    signature, rule = _elementwise.BIT_FUNCTIONS[called]
    is_jaxs = any(  # and not a user's function of the same name
        called in frame.function_name and frame.file_name.startswith(_JAX)
        for inner in jaxpr_of(program).eqns
        for frame in _frames(inner)
    )
    matches = signature == f"{kinds(equation.invars)}->{kinds(equation.outvars)}"
    return rule if is_jaxs and matches else None


def _frames(equation: Any) -> list[Any]:
    return getattr(equation.source_info.traceback, "frames", [])


def users_line(equation: Any) -> str | None:
    """Frames beyond the start of a trace may be those of another caller, whose trace JAX cached."""
    frames = takewhile(lambda f: not f.function_name.startswith("trace_to_"), _frames(equation))
    foreign = (f for f in frames if not f.file_name.startswith(LIBRARIES[:2]))
    users_first = sorted(foreign, key=lambda f: f.file_name.startswith(LIBRARIES))
    return next((f"{f.file_name}:{f.line_num}" for f in users_first), None)


def _scan(equation: Any, operands: Values) -> Values:
    """What is scanned over, or stacked, has one axis more outside the body than inside."""
    body, length = equation.params["jaxpr"], equation.params["length"]

    def unstacked(outer: Sequence[Any], inner: Sequence[Any]) -> int:
        return sum(a.aval.ndim == b.aval.ndim for a, b in zip(outer, inner, strict=True))

    carried = unstacked(equation.outvars, jaxpr_of(body).outvars)
    whole = unstacked(equation.invars, jaxpr_of(body).invars)
    constants, carry = operands[: whole - carried], operands[whole - carried : whole]
    stacks = [_typed(0, v.aval).copy() for v in equation.outvars[carried:]]
    for i in reversed(range(length)) if equation.params["reverse"] else range(length):
        results = evaluate(body, *constants, *carry, *(x[i] for x in operands[whole:]))
        carry = results[:carried]
        for stack, y in zip(stacks, results[carried:], strict=True):
            stack[i, ...] = y
    return [*carry, *stacks]


def _while(
    *operands: np.ndarray, cond_nconsts: int, body_nconsts: int, cond_jaxpr: Any, body_jaxpr: Any
) -> Values:
    """Under `vmap` each member of the batch has its own condition, and stops when that fails."""
    split = cond_nconsts + body_nconsts
    carry, run, steps = list(operands[split:]), RUN.get(), 0
    while (going := evaluate(cond_jaxpr, *operands[:cond_nconsts], *carry)[0]).any():
        results = evaluate(body_jaxpr, *operands[cond_nconsts:split], *carry)
        carry = [np.where(going.T, y.T, x.T).T for x, y in zip(carry, results, strict=True)]
        steps += 1
        if not run.is_noisy:
            run.longest_loop = max(run.longest_loop, steps)
        elif steps > 2 * run.longest_loop + 64:  # noise may keep an iteration from a fixed point
            break
    return carry


def _cond(index: np.ndarray, *operands: np.ndarray, branches: Any) -> Values:
    return evaluate(branches[int(index)], *operands)


def _platform_index(*, platforms: Any, has_default: bool = False) -> int:
    """The CPU's branch, or else the default, which is last."""
    matches = (i for i, names in enumerate(platforms) if names is None or "cpu" in names)
    if (index := next(matches, len(platforms) if has_default else None)) is None:
        raise Unsupported("with no branch for the CPU")
    return index


def _linear_solve(*operands: np.ndarray, const_lengths: Any, jaxprs: Any) -> Values:
    start = const_lengths.matvec + const_lengths.vecmat
    constants = operands[start : start + const_lengths.solve]
    return evaluate(jaxprs.solve, *constants, *operands[sum(const_lengths) :])


def _scatter(*operands: np.ndarray, update_jaxpr: Any = None, **params: Any) -> np.ndarray:
    def combine(old: Any, new: Any) -> Any:
        return new if update_jaxpr is None else evaluate(update_jaxpr, old, new)[0][()]

    return _indexing.scatter(combine, *operands, **params)


def _fold(program: Any, rows: Values, initial: Sequence[np.ndarray]) -> Values:
    """Reduce the last axes of `rows` together, with the user's function."""
    results = [np.empty(x.shape[:-1], x.dtype) for x in rows]
    for i in np.ndindex(results[0].shape):
        totals = initial
        for elements in zip(*(x[i] for x in rows), strict=True):
            totals = evaluate(program, *totals, *elements)
        for result, total in zip(results, totals, strict=True):
            result[i] = total[()]
    return results


def _custom_reduce(*operands: np.ndarray, jaxpr: Any, dimensions: Any) -> Values:
    n = len(operands) // 2
    return _fold(jaxpr, [_reductions.as_rows(x, dimensions) for x in operands[:n]], operands[n:])


def _custom_reduce_window(*operands: np.ndarray, jaxpr: Any, **params: Any) -> Values:
    n = len(operands) // 2
    pairs = zip(operands[:n], operands[n:], strict=True)
    return _fold(jaxpr, [_reductions.windows(*pair, **params) for pair in pairs], operands[n:])


def _special(*operands: np.ndarray, function: str, orders: Any, level: Any = None) -> Values:
    try:
        return [special(function, *operands, order=x, prec=mp.prec) for x in orders]
    except (ValueError, TypeError, ZeroDivisionError, mp.NoConvergence):
        raise Unsupported(f"for {function} outside its domain") from None


_ROUNDING = {*_elementwise.RULES, *_reductions.RULES, *_linalg.RULES, "safenum_special"}
_RULES: Rules = {
    **_elementwise.RULES,
    **_indexing.RULES,
    **_reductions.RULES,
    **{f"scatter{s}{op}": _scatter for s in "-_" for op in ("add", "sub", "mul", "min", "max")},
    "scatter": _scatter,
    "safenum_special": _special,
    "while": _while,
    "cond": _cond,
    "platform_index": _platform_index,
    "custom_linear_solve": _linear_solve,
    "reduce": _custom_reduce,
    "reduce_window": _custom_reduce_window,
}
