"""Running a traced kernel on extended numbers.

A kernel is written once, in plain `jax.numpy`. JAX derives its batched forms and derivatives,
and this evaluates the resulting jaxpr with each float replaced by an `Extended`. An operation
without a rule is refused, never run in working precision.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn, Literal

from safenum._guards.sharding import varying_over
from safenum._kernels.arithmetic import paired
from safenum._kernels.extended.number import Extended, aligned, moved
from safenum._kernels.pair import Pair

Rule = Callable[..., Any]  # (equation, *operands) -> result


class Complex(NamedTuple):
    real: Extended
    imag: Extended


def lifted(x: jax.Array, word: np.dtype, exactly: bool = False) -> Extended | Complex:
    """An array of any numeric type as extended numbers; `exactly` keeps subnormals."""
    if x.dtype.kind == "c":
        return Complex(*(lifted(part, word, exactly) for part in (x.real, x.imag)))  # type: ignore[arg-type]
    if exactly and jnp.issubdtype(x.dtype, jnp.floating) and x.dtype.itemsize > 1:
        return Extended.exactly(x, word)
    return Extended(paired(x, word))


def parts(x: Extended | Complex) -> Complex:
    return x if isinstance(x, Complex) else Complex(x, Extended(Pair(jnp.zeros_like(x.hi))))


def interpret(closed: Any, operands: Sequence[Any], rules: Mapping[str, Rule]) -> list[Any]:
    """Evaluate a closed jaxpr. Integers and booleans stay arrays."""

    def entering(x: Any) -> Any:
        if isinstance(x, Extended | Complex) or not jnp.issubdtype(x.dtype, jnp.inexact):
            return x
        return lifted(jnp.asarray(x), jnp.finfo(x.dtype).dtype)

    def read(atom: Any) -> Any:
        if isinstance(atom, Literal):
            return entering(jnp.asarray(atom.val, getattr(atom.aval, "dtype", None)))
        return values[atom]

    jaxpr = closed.jaxpr
    values = dict(
        zip(jaxpr.constvars, (entering(jnp.asarray(c)) for c in closed.consts), strict=True)
    )
    values.update(zip(jaxpr.invars, operands, strict=True))
    for equation in jaxpr.eqns:
        name, inputs = equation.primitive.name, [read(atom) for atom in equation.invars]
        if name in ("jit", "pjit", "custom_jvp_call"):
            inner = equation.params.get("jaxpr") or equation.params["call_jaxpr"]
            results = interpret(inner, inputs, rules)
        elif name == "convert_element_type" or any(map(_is_number, inputs)):
            if name not in rules:
                raise NotImplementedError(
                    f"safenum has no extended-precision rule for JAX's {name!r} operation. "
                    'Please report it; accuracy="fast" does not need one.'
                )
            results = rules[name](equation, *inputs)
        else:
            results = equation.primitive.bind(*inputs, **equation.params)
        results = results if type(results) in (list, tuple) else [results]
        values.update(zip(equation.outvars, map(entering, results), strict=True))
    return [read(atom) for atom in jaxpr.outvars]


def _is_number(x: Any) -> bool:
    return isinstance(x, Extended | Complex)


def linear(rule: Rule) -> Rule:
    """Extend a real-linear rule to complex operands, part by part."""

    def on_parts(equation: JaxprEqn, *operands: Any) -> Any:
        if not any(isinstance(x, Complex) for x in operands):
            return rule(equation, *operands)
        real, imag = (
            rule(equation, *(parts(x)[i] if _is_number(x) else x for x in operands)) for i in (0, 1)
        )
        return list(map(Complex, real, imag)) if isinstance(real, list) else Complex(real, imag)

    return on_parts


@linear
def _move(equation: JaxprEqn, *operands: Any) -> Any:
    def bind(*words: jax.Array) -> Any:
        remaining = iter(words)
        arrays = [next(remaining) if _is_number(x) else x for x in operands]
        return equation.primitive.bind(*arrays, **equation.params)

    numbers = [x for x in operands if _is_number(x)]
    if not equation.primitive.multiple_results:
        return moved(bind, *numbers)
    return [moved(lambda *w, i=i: bind(*w)[i], *numbers) for i in range(len(equation.outvars))]


def _convert(equation: JaxprEqn, x: Any) -> Any:
    dtype = np.dtype(equation.params["new_dtype"])
    if not jnp.issubdtype(dtype, jnp.inexact):
        return parts(x).real.rounded(dtype) if _is_number(x) else x.astype(dtype)
    x = x if _is_number(x) else lifted(x, jnp.finfo(dtype).dtype)
    return parts(x) if dtype.kind == "c" else parts(x).real


def multiply(x: Any, y: Any) -> Any:
    if isinstance(x, Complex) or isinstance(y, Complex):
        (a, b), (c, d) = parts(x), parts(y)
        return Complex(a * c - b * d, a * d + b * c)
    return x * y


def _divide(x: Any, y: Any) -> Any:
    if isinstance(y, Complex):
        x, y = multiply(x, Complex(y.real, -y.imag)), y.real * y.real + y.imag * y.imag
    return Complex(x.real / y, x.imag / y) if isinstance(x, Complex) else x / y


def _integer_power(x: Any, power: int) -> Any:
    if power <= 0:
        one = Extended(Pair(jnp.ones_like(parts(x).real.hi)))
        return _divide(one, _integer_power(x, -power)) if power else one
    if power == 1:
        return x
    root = _integer_power(x, power // 2)
    root = root.rescaled() if isinstance(root, Extended) else root
    return multiply(multiply(root, root), x) if power % 2 else multiply(root, root)


def _compare(test: Callable[[Any, Any], jax.Array]) -> Rule:
    def rule(_: JaxprEqn, x: Any, y: Any) -> jax.Array:
        if isinstance(x, Complex):  # only equality is defined
            equal = [_compare(operator.eq)(_, a, b) for a, b in zip(x, y, strict=True)]
            return test(equal[0] & equal[1], True)
        a, b, _exponent = aligned(x, y)
        return test(a.hi, b.hi)

    return rule


_MOVES = (
    "broadcast_in_dim concatenate dynamic_slice dynamic_update_slice gather pad reshape rev "
    "select_n slice split squeeze stack tile transpose unstack"
)
# Those after "stop_gradient" only change a type; the words' own types are inferred anew.
_IDENTITIES = "copy copy_p stage stop_gradient pbroadcast reshard mesh_cast sharding_constraint"

ELEMENTWISE_RULES: dict[str, Rule] = {
    **dict.fromkeys(_MOVES.split(), _move),
    **dict.fromkeys(_IDENTITIES.split(), lambda _, *xs: list(xs)),
    **dict.fromkeys(("add", "add_any"), linear(lambda _, x, y: x + y)),
    **{name: _compare(getattr(operator, name)) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    "sub": linear(lambda _, x, y: x - y),
    "neg": linear(lambda _, x: -x),
    "mul": lambda _, x, y: multiply(x, y),
    "div": lambda _, x, y: _divide(x, y),
    "square": lambda _, x: multiply(x, x),
    "integer_pow": lambda equation, x: _integer_power(x, equation.params["y"]),
    "sqrt": lambda _, x: x.sqrt(),
    "abs": lambda _, x: abs(x),
    "real": lambda _, z: z.real,
    "imag": lambda _, z: z.imag,
    "conj": lambda _, z: Complex(parts(z).real, -parts(z).imag),
    "complex": lambda _, x, y: Complex(x, y),
    "is_finite": lambda _, x: jnp.isfinite(x.hi),
    "convert_element_type": _convert,
    "pvary": lambda equation, *xs: list(
        jax.tree.map(partial(varying_over, equation.params["axes"]), xs)
    ),
}
